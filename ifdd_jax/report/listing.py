"""Tables that print in a terminal, display in a notebook, and go into pandas or a CSV file."""

import csv
import html
import re
import sys
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from ..saving.archive import PathLike
from .statistics import Interval

if TYPE_CHECKING:
    import pandas

SHOWN_ROWS = 60
_ASCII = {"∧": "&", "≤": "<=", "≥": ">=", "≠": "!=", "∈": "in", "∉": "not in", "→": "->", "±": "+-"}


def _text(value: object) -> str:
    if isinstance(value, float | np.floating):
        return f"{value:,.0f}" if 1e4 <= abs(float(value)) < 1e12 else f"{value:.4g}"
    return "" if value is None else str(value)


def _markdown(text: str) -> str:
    marked = re.sub(r"[\\`*_\[\]|~$@]|:(?=//)|(?<=www)\.", r"\\\g<0>", html.escape(text, False))
    return "<br>".join(marked.splitlines())


def printable(text: str) -> str:
    """With ASCII in place of whatever the standard output cannot encode, as on Windows."""
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    lacking = {
        ord(sign): ascii_ for sign, ascii_ in _ASCII.items() if not sign.encode(encoding, "ignore")
    }
    return text.translate(lacking).encode(encoding, "backslashreplace").decode(encoding)


class Listing:
    """Named columns of equal length. `listing["step"]` is a column, and `listing[:5]` some rows."""

    def __init__(self, columns: Mapping[str, Any]) -> None:
        self.columns = {
            name: np.asarray(column).tolist() if hasattr(column, "dtype") else list(column)
            for name, column in columns.items()
        }

    @classmethod
    def from_rows(cls, rows: list[dict[str, Any]]) -> "Listing":
        names = dict.fromkeys(name for row in rows for name in row)
        return cls({name: [row.get(name) for row in rows] for name in names})

    @classmethod
    def from_saved(cls, columns: Mapping[str, list]) -> "Listing":
        """From `columns` as JSON gives them back, with intervals as lists."""
        return cls(
            {k: [Interval(*x) if type(x) is list else x for x in v] for k, v in columns.items()}
        )

    def __len__(self) -> int:
        return len(next(iter(self.columns.values()), []))

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return (self[row] for row in range(len(self)))

    def __getitem__(self, which: str | slice | int) -> Any:
        if isinstance(which, str):
            return self.columns[which]
        chosen = {name: column[which] for name, column in self.columns.items()}
        return Listing(chosen) if isinstance(which, slice) else chosen

    def _cells(self, most: int) -> list[list[str]]:
        rows = [list(map(_text, row.values())) for row in self[:most]]
        hidden = [f"… {len(self) - most:,} more"] + [""] * (len(self.columns) - 1)
        return [list(self.columns), *rows, *([hidden] if len(self) > most else [])]

    def to_text(self, most: int | None = None) -> str:
        """Aligned columns, with all rows or the first `most`."""
        cells = self._cells(len(self) if most is None else most)
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        aligns = [
            str.ljust if any(isinstance(value, str) for value in column) else str.rjust
            for column in self.columns.values()
        ]
        return "\n".join(
            "  ".join(f(x, w) for f, x, w in zip(aligns, row, widths, strict=True)).rstrip()
            for row in cells
        )

    def to_markdown(self) -> str:
        head, *body = self._cells(len(self))
        rows = [head, ["---"] * len(head), *body]
        escaped = (map(_markdown, row) for row in rows)
        return "\n".join(f"| {' | '.join(row)} |" for row in escaped)

    def __repr__(self) -> str:
        return printable(self.to_text(SHOWN_ROWS))

    def _repr_html_(self) -> str:
        def line(row: list[str], tag: str) -> str:
            # The span keeps a notebook from reading two dollar signs as mathematics.
            cells = (html.escape(cell).replace("$", "<span>$</span>") for cell in row)
            return "<tr>" + "".join(f"<{tag}>{cell}</{tag}>" for cell in cells) + "</tr>"

        head, *body = self._cells(SHOWN_ROWS)
        return f"<table>{line(head, 'th')}{''.join(line(row, 'td') for row in body)}</table>"

    def _numeric(self) -> dict[str, list]:
        """The columns, with each interval as two numbers."""
        columns = {}
        for name, column in self.columns.items():
            if any(isinstance(each, Interval) for each in column):
                columns[name] = [each and each.mean for each in column]
                columns[f"{name} ±"] = [each and each.margin for each in column]
            else:
                columns[name] = column
        return columns

    def to_records(self) -> list[dict[str, object]]:
        """A dict for each row, with each interval as two numbers."""
        columns = self._numeric()
        return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]

    def to_dataframe(self) -> "pandas.DataFrame":
        """A pandas DataFrame. Needs pandas."""
        import pandas

        return pandas.DataFrame(self._numeric())

    def to_csv(self, path: PathLike) -> None:
        """Write UTF-8. Text that a spreadsheet would run as a formula gets a leading apostrophe."""

        def inert(cell: object) -> object:
            formula = isinstance(cell, str) and cell.startswith(("=", "+", "-", "@", "\t", "\r"))
            return f"'{cell}" if formula else cell

        columns = self._numeric()
        rows = [list(columns), *zip(*columns.values(), strict=True)]
        with open(path, "w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows(map(inert, row) for row in rows)
