"""Tables that print in a terminal, display in a notebook, and go into pandas or a CSV file."""

import csv
import html
import re
import sys
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from tabulate import tabulate

from ..saving.archive import PathLike
from .html import rendered
from .statistics import Interval

if TYPE_CHECKING:
    import pandas

SHOWN_ROWS = 60
SHARES = "changes", "active", "agrees", "share"  # Columns with these names show as percentages.
_ASCII = {"∧": "&", "≤": "<=", "≥": ">=", "≠": "!=", "∈": "in", "∉": "not in", "→": "->", "±": "+-"}
_ASCII |= {"·": "*"}


def _text(column: str, value: object) -> str:
    if isinstance(value, float | np.floating) and column in SHARES:
        return f"{value:.1%}"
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

    def cells(self, most: int = SHOWN_ROWS) -> list[list[str]]:
        """The header and the first rows, as text."""
        rows = [[_text(name, value) for name, value in row.items()] for row in self[:most]]
        hidden = [f"… {len(self) - most:,} more"] + [""] * (len(self.columns) - 1)
        return [list(self.columns), *rows, *([hidden] if len(self) > most else [])]

    def _tabulated(self, cells: list[list[str]], form: str) -> str:
        texts = (any(isinstance(x, str) for x in column) for column in self.columns.values())
        sides = ["left" if is_text else "right" for is_text in texts] if len(self) else None
        return tabulate(cells[1:], cells[0], form, disable_numparse=True, colalign=sides)

    def to_text(self, most: int | None = None) -> str:
        """Aligned columns, with all rows or the first `most`."""
        return self._tabulated(self.cells(len(self) if most is None else most), "plain")

    def to_markdown(self) -> str:
        return self._tabulated(
            [list(map(_markdown, row)) for row in self.cells(len(self))], "github"
        )

    def __repr__(self) -> str:
        return printable(self.to_text(SHOWN_ROWS))

    def _repr_html_(self) -> str:
        return as_html(self)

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


def as_text(*sections: str | Listing) -> str:
    """Texts and tables, one below the other. Empty ones are left out."""
    return printable("\n\n".join(x if isinstance(x, str) else x.to_text() for x in sections if x))


def as_html(*sections: str | Listing) -> str:
    """`as_text`, for a notebook."""
    return rendered("sections", sections=filter(None, sections))
