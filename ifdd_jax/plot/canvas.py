"""Figures that need no pyplot, and so leave its global state alone."""

import io
from typing import Any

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
