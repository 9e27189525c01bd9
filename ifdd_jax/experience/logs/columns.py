"""What one column of a log holds: numbers, flags or labels."""

import re
import unicodedata
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple, NoReturn

import numpy as np

from ...envs.base import Variable
from ...spaces import binning
from ...spaces.standalone import TRUTH, folded

if TYPE_CHECKING:
    from pandas import Series

MOST_LABELS = 1024
LARGEST = 1e30
_STAMP = re.compile(r"\d{1,4}[-/.]\d{1,2}[-/.]\d{1,4}|\d{1,2}:\d\d")
_COUNTERS = {
    "index",
    "row",
    "id",
    "rowid",
    "time",
    "timestamp",
    "date",
    "datetime",
    "unnamed:0",
    "",
}


class Column(NamedTuple):
    variable: Variable
    values: np.ndarray
    kind: str


def refuse(column: "Series", bad: np.ndarray, wanted: str) -> NoReturn:
    """Name the first cell that is `bad`."""
    at = int(np.argmax(bad))
    cell = "nothing" if column.isna().iloc[at] else repr(column.iloc[at : at + 1].tolist()[0])
    raise ValueError(
        f"{column.index.name} {column.index[at]} has {cell} for {column.name!r}, "
        f"which must be {wanted}"
    )


def tidied(column: "Series") -> "Series":
    """Without spaces around text, and with nothing in place of empty text."""
    if column.dtype.kind in "iufbmM":
        return column

    def tidy(cell: object) -> object:
        if isinstance(cell, np.ndarray | list):
            return tuple(np.asarray(cell).tolist())
        return (cell.strip() or None) if isinstance(cell, str) else cell

    return column.astype(object).map(tidy).infer_objects()


def as_numbers(column: "Series") -> np.ndarray:
    """NaN where a cell is no number."""
    import pandas

    return np.array(pandas.to_numeric(column, errors="coerce"), np.float64)


def numbers(column: "Series", needed: np.ndarray | bool = True) -> np.ndarray:
    values = as_numbers(column)
    if (bad := ~(abs(values) < LARGEST) & (needed | column.notna().to_numpy())).any():
        refuse(column, bad, "a finite number")
    return np.nan_to_num(values)


def flags(column: "Series") -> np.ndarray:
    """An empty cell is false."""
    codes, cells = column.factorize()
    meanings = np.array([*(TRUTH.get(str(cell).lower(), -1) for cell in cells), 0], int)[codes]
    if (meanings < 0).any():
        refuse(column, meanings < 0, "true or false, yes or no, or 1 or 0")
    return meanings > 0


def labels(column: "Series", needed: np.ndarray | bool = True) -> tuple[np.ndarray, list]:
    """The distinct values in order, and each row's number among them; -1 for an empty cell."""
    codes, found = column.factorize()
    if (bad := (codes < 0) & needed).any():
        refuse(column, bad, "given")
    cells = [int(x) if isinstance(x, float) and x.is_integer() else x for x in found.tolist()]
    if len(kinds := {type(cell) for cell in cells}) > 1:
        cells = list(map(float if kinds <= {int, float} else str, cells))
    distinct = sorted(set(cells))
    places = {cell: place for place, cell in enumerate(distinct)}
    return np.array([*map(places.get, cells), -1])[codes], distinct


def near_twins(name: str, labels: Sequence[str]) -> list[str]:
    """A note if two labels are most likely one, typed in two ways."""
    seen: dict[str, str] = {}
    for label in labels:
        plain = unicodedata.normalize("NFKC", label).casefold().rstrip(".")
        if (other := seen.setdefault(plain, label)) != label:
            return [f"{name!r} has both {other!r} and {label!r}, which count as different values"]
    return []


def why_useless(column: "Series", same_episode: np.ndarray, counts_episodes: bool) -> str | None:
    """Why a column, in the order of the episodes, says nothing of the state."""
    import pandas

    cells = column.dropna()
    if cells.empty:
        return "it is empty"
    texts = cells.iloc[:200].astype(str) if column.dtype.kind == "O" else ()
    if column.dtype.kind in "mM" or (len(texts) and all(map(_STAMP.match, texts))):
        return "it stamps the time"
    if len(cells) < 20 or (distinct := cells.nunique()) < 20:
        return None
    if not pandas.api.types.is_numeric_dtype(column):
        return "it names the rows" if distinct == len(column) else None
    steps = np.diff(as_numbers(column))
    in_file = np.diff(as_numbers(column.sort_index()))
    named = folded(column.name) in _COUNTERS
    if (in_file >= 0).all() or (in_file <= 0).all() or (named and distinct > 0.5 * len(column)):
        is_id = counts_episodes and not steps[same_episode].any()
        return "it numbers the episodes" if is_id else "it only numbers the rows or stamps the time"
    # Within an episode, a clock of its own restarts at the same value, and may well matter.
    starts = as_numbers(column)[np.append(True, ~same_episode)]
    if (steps[same_episode] > 0).all() and len(np.unique(starts)) > max(1, len(starts) // 2):
        whole = (starts == np.round(starts)).all()
        return (
            "it only numbers the rows or stamps the time" if whole or starts.min() > 1e8 else None
        )
    return None


def encoded(column: "Series", bins: int) -> Column:
    """A variable that follows a column, and its values."""
    name, values = str(column.name), as_numbers(column)
    if column.isna().any():
        refuse(column, column.isna().to_numpy(), "given; fill it in, or leave the column out")
    cells = column.unique()
    if np.isnan(values).any() or column.dtype.kind == "b":
        if len(cells) <= 12 and all(str(cell).lower() in TRUTH for cell in cells):
            return Column(Variable(name, 2, ("False", "True")), flags(column), "true or false")
        if np.isnan(values).mean() < 0.5 and len(np.unique(values[~np.isnan(values)])) > 1:
            refuse(column, np.isnan(values), "a number, as in the other rows")
        if len(cells) > MOST_LABELS:
            raise ValueError(
                f"{name!r} has {len(cells):,} different labels, such as {cells[0]!r}, and the "
                f"limit is {MOST_LABELS:,}; leave it out, or write it as plain numbers"
            )
        codes, distinct = labels(column.astype(str))
        return Column(Variable(name, len(distinct), distinct), codes, f"{len(distinct)} labels")
    values = numbers(column)
    low, high = values.min(), values.max()
    variable = binning.fitted(name, values, low, high, bins, tails=False)
    kind = f"numbers in {variable.size} bins," if variable.is_binned else "integers"
    codes = np.asarray(binning.Bins([variable]).of(values, 0, np)[0])
    return Column(variable, codes, f"{kind} from {low:g} to {high:g}")
