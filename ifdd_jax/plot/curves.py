"""Learning curves."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import numpy.typing as npt
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from ..results.run import Run
from ..results.statistics import interval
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
    named = {"": runs} if isinstance(runs, Run) else runs
    shown = [
        (
            ", ".join(filter(None, [str(name), *(f"{k}={x:.4g}" for k, x in settings.items())])),
            run,
            seeds,
        )
        for name, run in named.items()
        for settings, seeds in run.groups()
    ]
    figure, panels = canvas(10, 3.8, 1, 2)
    for axes, curve in zip(panels, (score, "feature_counts"), strict=True):
        lines = [band(axes, run.checkpoints, getattr(run, curve)[seeds]) for _, run, seeds in shown]
        axes.set_ylabel(LABELS[curve])
        axes.set_xlabel("rounds" if shown[0][1].kind == "fit" else "steps")
    if shown[0][0]:
        labels = [plain(wrapped(label, 40)) for label, _, _ in shown]
        side_legend(figure, lines, labels)
    return figure
