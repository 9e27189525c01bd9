"""Learning curves."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import numpy.typing as npt
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator

from ..report.statistics import interval
from ..results.run import Run
from .canvas import canvas, plain, side_legend, wrapped

LABELS = {
    "returns": "greedy return",
    "discounted_returns": "discounted greedy return",
    "lengths": "episode length",
    "feature_counts": "features",
    "td_errors": "mean |δ|",
}


def band(axes: Axes, steps: npt.ArrayLike, values: np.ndarray, **style: Any) -> Any:
    """Draw the mean of `values[seed, checkpoint]` with its 95% interval."""
    mean, margin = np.array([interval(column)[:2] for column in np.asarray(values).T]).T
    (line,) = axes.plot(steps, mean, marker="o", markersize=3, **style)
    axes.fill_between(steps, mean - margin, mean + margin, color=line.get_color(), alpha=0.15, lw=0)
    axes.set_xlabel("steps")
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.grid(alpha=0.25)
    return line


def learning_curves(runs: Run | Mapping[str, Run], *, score: str = "returns") -> Figure:
    """The `score` and the feature count of a run, or of several by name, with 95% bands.

    Seeds with different settings have curves of their own.
    """
    if score not in LABELS:
        raise ValueError(f"score must be one of {', '.join(LABELS)}, not {score!r}")
    (figure, panels), lines, names = canvas(10, 3.8, 1, 2), [], []
    for name, given in (runs if isinstance(runs, Mapping) else {"": runs}).items():
        for settings, seeds in (run := given.flattened()).groups():
            for axes, what in zip(panels, (score, "feature_counts"), strict=True):
                line = band(axes, run.checkpoints, np.asarray(getattr(run, what))[seeds])
                axes.set(xlabel="rounds" if run.kind == "fit" else "steps", ylabel=LABELS[what])
                axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True, min_n_ticks=1))
            words = [str(name), *(f"{k}={x:.4g}" for k, x in settings.items())]
            lines.append(line)
            names.append(plain(wrapped(", ".join(filter(None, words)), 40)))
    if names[0]:
        side_legend(figure, lines, names)
    return figure
