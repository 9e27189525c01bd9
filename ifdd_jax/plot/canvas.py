"""Figures that need no pyplot, and so leave its global state alone."""

import io
import math
import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.figure import Figure


class Picture(Figure):
    def _repr_png_(self) -> bytes:
        buffer = io.BytesIO()
        self.savefig(buffer, format="png")
        return buffer.getvalue()


def canvas(width: float, height: float, rows: int = 1, columns: int = 1) -> tuple[Figure, Any]:
    """A figure of that size in inches, and its axes."""
    figure = Picture((width, height), dpi=100, layout="constrained")
    return figure, figure.subplots(rows, columns)


def plain(text: object) -> str:
    """Keep Matplotlib from reading a name as mathematics."""
    return str(text).replace("$", r"\$")


def wrapped(text: str, width: int) -> str:
    """A long name on several lines, so that none of it is clipped."""
    return "\n".join(textwrap.fill(line, width) for line in text.splitlines())


def side_legend(figure: Figure, handles: Sequence[Artist], labels: Sequence[str]) -> None:
    """A legend on the right, for which the figure grows."""
    lines = sum(label.count("\n") + 1.4 for label in labels)
    columns = math.ceil(lines / 60)
    legend = figure.legend(handles, labels, loc="outside right upper", fontsize=8, ncols=columns)
    size, (width, height) = (
        np.array(legend.get_window_extent().size) / figure.dpi,
        figure.get_size_inches(),
    )
    figure.set_size_inches(width + size[0], max(height, size[1] + 0.3))
