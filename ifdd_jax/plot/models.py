"""A picture of a learned model."""

import numpy as np
from matplotlib.figure import Figure

from ..model.environment import Model
from .canvas import canvas, plain, wrapped

CELL, NAME_WIDTH = 0.27, 28  # inches, and letters


def dependencies(model: Model) -> Figure:
    """A dot where a row's rules ask about a column, and how well each row is predicted."""
    if not isinstance(model, Model):
        raise ValueError(f"dependencies draws a run's `model`, and this is {type(model).__name__}")
    causes = model.causes
    asked = dict.fromkeys(name for names in causes.values() for name in names)
    columns = list(dict.fromkeys([*(variable.name for variable in model.variables), *asked]))
    dots = [(columns.index(x), y) for y, names in enumerate(causes.values()) for x in names]
    across, down = ([plain(wrapped(x, NAME_WIDTH)) for x in names] for names in (columns, causes))
    longest = 0.075 * min(NAME_WIDTH, max(map(len, [*columns, *causes])))
    cell = CELL * max(1, 0.6 * (1 + max(name.count("\n") for name in across + down)))
    figure, axes = canvas(1.6 + longest + cell * len(across), 0.8 + longest + cell * len(down))
    axes.scatter(*np.reshape(dots, (-1, 2)).T, s=70, zorder=3)
    axes.set_xticks(range(len(across)), across, rotation=90, size=9)
    axes.set_yticks(range(len(down)), down, size=9)
    axes.set(xlim=(-0.6, len(across) - 0.4), ylim=(len(down) - 0.4, -0.6), xlabel="depends on")
    axes.xaxis.set(ticks_position="top", label_position="top")
    axes.grid(alpha=0.25)
    shares = axes.secondary_yaxis("right", ylabel="predicted")
    shares.set_yticks(range(len(down)), [f"{x:.0%}" for x in model.accuracy["share"]], size=9)
    return figure
