"""Learning curves."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import numpy.typing as npt
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from ..report.statistics import interval
from .canvas import canvas, plain, side_legend, wrapped
from .series import Series, series_of

if TYPE_CHECKING:
    from ..results.run import Run


def band(axes: Axes, steps: npt.ArrayLike, values: np.ndarray, **style: Any) -> Any:
    """Draw the mean of `values[seed, checkpoint]` with its 95% interval."""
    mean, margin = np.array([interval(column)[:2] for column in np.asarray(values).T]).T
    (line,) = axes.plot(steps, mean, marker="o", markersize=3, **style)
    axes.fill_between(steps, mean - margin, mean + margin, color=line.get_color(), alpha=0.15, lw=0)
    axes.set_xlabel("steps")
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.grid(alpha=0.25)
    return line


def learning_curves(runs: "Run | Mapping[str, Run]", *, score: str = "returns") -> Figure:
    """The `score` and the feature count of a run, or of several by name, with 95% bands.

    Seeds with different settings have curves of their own.
    """
    return drawn(series_of(runs, score))


def drawn(shown: list[Series]) -> Figure:
    figure, panels = canvas(10, 3.8, 1, 2)
    for number, axes in enumerate(panels):
        lines = [band(axes, each.steps, each.panels[number][1]) for each in shown]
        axes.set_ylabel(shown[0].panels[number][0])
        axes.set_xlabel(shown[0].unit)
    if shown[0].name:
        side_legend(figure, lines, [plain(wrapped(each.name, 40)) for each in shown])
    return figure
