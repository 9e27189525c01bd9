"""What one column of a log holds: numbers, flags or labels."""

import dataclasses
import re
import unicodedata
from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING, NamedTuple, NoReturn

import numpy as np

from ...envs.base import Variable
from ...spaces import binning
from ...spaces.standalone import GROUPED, MISSING, TRUTH, folded, number_of, text_of

if TYPE_CHECKING:
    from pandas import Series

MOST_LABELS = 1024
MOST_EXACT = 128  # different numbers. More are put into ranges, unless they are codes.
HEEDED, LEAST_Z = 0.05, 6.0  # the share of the differing actions that exact values must explain
LARGEST, EPOCH = 1e30, 1e8  # of any number; the least that looks like seconds since 1970
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_STAMP = re.compile(
    r"(?i)\d{4}[-/.]\d\d?[-/.]\d|\d\d?[-/.]\d\d?[-/.]\d\d|\d\d?:\d\d|([a-z]{3,9},? )?"
    rf"(\d{{1,4}}(st|nd|rd|th|\.)?[-/ ]?{_MONTH},?[-/ ]?\d\d|"
    rf"{_MONTH}[-/ ]\d\d?(st|nd|rd|th)?,?[-/ ]\d\d)"
)
_IN_GROUPS = re.compile(r"[-+]?(\d{1,3}(,\d{3})+|\d+)(\.\d+)?")
_WITH_UNIT = re.compile(
    r"[-+]?[$€£¥₹]?\s*[-+]?\d[\d.,'\s]*(\s[^\d\s]{1,8}|[%$€£¥°]\w?|[a-z]{1,3})?"
)
_ROW_NAMES = re.compile(r"index|row|(row)?id|id(num|no)|time|timestamp|date|datetime|unnamed:0|")
_ID = re.compile(r"(\b|_)(?i:id|no|nr)$|[a-z](Id|ID)$|(?i:idnum)$")
_CODES = re.compile(r"(?i)(\b|_)(code|zip|postcode|sku|state|store|item|product|category)$")
FEW = 20  # Fewer distinct values say nothing of what a column is.


class Column(NamedTuple):
    variable: Variable
    values: np.ndarray
    kind: str
    note: str = ""


def refuse(column: "Series", bad: np.ndarray, wanted: str) -> NoReturn:
    """Name the first cell that is `bad`."""
    at = int(np.argmax(bad))
    wanted += "; NA counts as nothing" * bool(
        column.index.name == "line" and column.isna().iloc[at]
    )
    cell = "nothing" if column.isna().iloc[at] else repr(column.iloc[at : at + 1].tolist()[0])
    raise ValueError(
        f"{column.index.name} {column.index[at]} has {cell} for {column.name!r}, "
        f"which must be {wanted}"
    )


def _is_coded(column: "Series") -> bool:
    """Whether it is a categorical of numbers."""
    return hasattr(column, "cat") and column.cat.categories.dtype.kind in "iuf"


def _has_thousands(column: "Series") -> bool:
    """Whether it has numbers as text, of which one such as 4,179.97 shows what the commas mean."""
    first = next(iter(column.dropna()[:1]), None)
    if not isinstance(first, str) or not (first in MISSING or _IN_GROUPS.fullmatch(first.strip())):
        return False
    cells = {str(cell).strip() for cell in column.dropna().unique()} - set(MISSING)
    return all(map(_IN_GROUPS.fullmatch, cells)) and any(re.fullmatch(GROUPED, x) for x in cells)


def tidied(column: "Series") -> "Series":
    """Without spaces around text, and with nothing in place of empty text."""
    if column.dtype.kind in "iufbmM" or _is_coded(column):
        return column
    if _has_thousands(column):
        return column.astype(str).str.replace(",", "").map(number_of).astype(float)

    def tidy(cell: object) -> object:
        if isinstance(cell, np.ndarray | list):
            return tuple(np.asarray(cell).tolist())
        return (cell.strip() or None) if isinstance(cell, str) else cell

    # `map` would make floats of the integers beside a hole.
    cells = type(column)(
        np.fromiter(map(tidy, column.tolist()), object, len(column)),
        column.index,
        object,
        column.name,
    )
    return cells if cells.isna().any() else cells.infer_objects()


def as_numbers(column: "Series") -> np.ndarray:
    """NaN where a cell is no number."""
    import pandas

    return pandas.to_numeric(
        column.astype(float) if _is_coded(column) else column, errors="coerce"
    ).to_numpy(np.float64, na_value=np.nan)


def numbers(column: "Series", needed: np.ndarray | bool = True) -> np.ndarray:
    values = as_numbers(column)
    if (bad := ~(abs(values) < LARGEST) & (needed | column.notna().to_numpy())).any():
        refuse(column, bad, "a finite number")
    return np.nan_to_num(values)


def flags(column: "Series") -> np.ndarray:
    """An empty cell is false."""
    codes, cells = column.factorize()
    meanings = np.array([*(TRUTH.get(text_of(cell).lower(), -1) for cell in cells), 0], int)[codes]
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


def would_change(cells: Collection[str]) -> bool:
    """Whether numbers would lose something of these distinct cells, as of 007, 1.10 or an ID."""
    if any(re.fullmatch(r"0\d+|[-+]?\d{16,}", cell) for cell in cells):
        return True
    fractions = [float(cell) for cell in cells if re.fullmatch(r"\d+\.\d*[1-9]0?", cell)]
    return len(set(fractions)) < len(fractions) <= 50


def near_twins(name: str, labels: Sequence[str]) -> list[str]:
    """A note if two labels are most likely one, typed in two ways."""
    seen: dict[str, str] = {}
    for label in labels:
        plain = unicodedata.normalize("NFKC", label).casefold().rstrip(".")
        if (other := seen.setdefault(plain, label)) != label:
            return [f"{name!r} has both {other!r} and {label!r}, which count as different values"]
    return []


def is_stamp(column: "Series") -> bool:
    """Whether it holds dates or times."""
    texts = column.dropna().iloc[:200].astype(str) if column.dtype.kind == "O" else ()
    return column.dtype.kind == "M" or bool(len(texts) and all(map(_STAMP.match, texts)))


def why_useless(column: "Series", same_episode: np.ndarray, counts_episodes: bool) -> str | None:
    """Why a column, in the order of the episodes, says nothing of the state."""
    name, cells = str(column.name), column.dropna()
    if cells.empty:
        return "it is empty"
    distinct = cells.nunique()
    if is_stamp(column) and not (distinct <= 48 and len(str(cells.iloc[0])) <= 5):  # Slots stay.
        return "it stamps the time"
    if distinct < FEW:
        return None
    named = bool(_ROW_NAMES.fullmatch(folded(name)) or _ID.search(name))
    if column.dtype.kind not in "iufm":
        written = [text_of(x) for x in cells.iloc[:200]]
        amounts = np.mean([bool(_WITH_UNIT.fullmatch(x)) and len(x) < 16 for x in written]) > 0.5
        unique = distinct > (0.5 if named else 0.95) * len(cells)
        return "it names the rows" if unique and (named or not amounts) else None
    values, counter = as_numbers(column), "it only numbers the rows or stamps the time"
    steps, in_file = np.diff(values), np.diff(as_numbers(column.sort_index()))
    whole, rising = (values % 1 == 0).all(), (in_file >= 0).all() or (in_file <= 0).all()
    if named and distinct > 0.5 * len(column) and (whole or rising or values.min() > EPOCH):
        return counter
    if whole and distinct == len(column) and np.ptp(values) < 1.25 * distinct:
        return counter
    # A log that is sorted by a variable is no reason to drop it.
    if rising and same_episode.any():
        if steps[same_episode].any():
            return counter
        if counts_episodes and distinct == (~same_episode).sum() + 1 and whole:
            return "it numbers the episodes"
    if rising and values.min() > EPOCH and distinct > 0.5 * len(column):
        return counter
    # Within an episode, a clock of its own restarts at the same value, and may well matter.
    starts = values[np.append(True, ~same_episode)]
    ticking = same_episode.any() and (steps[same_episode] > 0).all()
    by_one = (steps[same_episode] == 1).all() and named
    apart = len(np.unique(starts)) > max(1, len(starts) // 2)
    return counter if ticking and apart and (by_one or starts.min() > EPOCH) else None


def _labelled(column: "Series") -> Column:
    name, (codes, cells) = str(column.name), column.factorize()
    if len(cells) > MOST_LABELS:
        raise ValueError(
            f"{name!r} has {len(cells):,} different labels, such as {cells[0]!r}, and the "
            f"limit is {MOST_LABELS:,}; leave it out (--ignore), or write it as plain numbers"
        )
    distinct, places = np.unique(list(map(text_of, cells.tolist())), return_inverse=True)
    variable = Variable(name, len(distinct), distinct.tolist())
    return Column(variable, np.append(places, -1)[codes], f"{len(distinct)} labels")


def _agreements(groups: np.ndarray, action: np.ndarray) -> np.ndarray:
    """For random pairs of rows in the same group: whether they have the same action."""
    order = np.lexsort((np.random.default_rng(0).random(len(groups)), groups))
    return (np.diff(action[order]) == 0)[np.diff(groups[order]) == 0]


def _was_heeded(values: np.ndarray, ranges: Variable, action: np.ndarray) -> bool:
    """Whether the exact values tell much of the logged actions that their ranges do not.

    Those would then hide a cause of both the action and its outcome, as of codes for states.
    """
    rows = np.flatnonzero((action >= 0) & ~np.isnan(values[: len(action)]))
    codes = np.asarray(binning.Bins([ranges]).of(values[rows], 0, np)[0])
    exact, rough = (_agreements(x, action[rows]) for x in (values[rows], codes))
    if min(len(exact), len(rough)) < 2:
        return False
    noise = (exact.var() / len(exact) + rough.var() / len(rough)) ** 0.5
    return bool(exact.mean() - rough.mean() > max(HEEDED * (1 - rough.mean()), LEAST_Z * noise))


def _numeric(column: "Series", bins: int, action: np.ndarray | None) -> Column:
    name, given = str(column.name), column.notna().to_numpy()
    values = numbers(column, False)
    distinct = np.unique(values[given])
    (low, high), whole = distinct[[0, -1]], (distinct % 1 == 0).all()
    repeated = given.sum() / len(distinct)
    coded = _is_coded(column) or (
        whole and repeated >= 4 and (_CODES.search(name) or _ID.search(name))
    )
    few = repeated >= 4 and len(distinct) <= (
        min(4 * bins, MOST_EXACT) if whole and repeated >= 20 else bins // 2
    )
    variable, note = binning.fitted(name, values[given], low, high, bins, tails=False), ""
    if variable.is_binned and whole and len(distinct) <= MOST_LABELS and action is not None:
        coded = coded or _was_heeded(values, variable, action)
    if variable.is_binned and coded and whole and high - low < MOST_LABELS:
        variable = binning.integers(name, low, high)
    elif variable.is_binned and (few or (coded and len(distinct) <= MOST_LABELS)):
        variable = binning.each_value(
            name, distinct.astype("f4") if column.dtype == "f4" else distinct
        )
    elif (
        variable.is_binned
        and whole
        and (coded or (repeated >= 20 and len(distinct) <= MOST_LABELS))
    ):
        note = (
            f"the {len(distinct):,} different integers of {name!r} were put into {variable.size} "
            "ranges; if they are codes, give --labels or labels="
        )
    kind = (
        f"numbers in {variable.size} bins,"
        if variable.is_binned
        else "integers"
        if whole
        else "numbers"
    )
    digits = 16 if whole or binning.is_fine(variable.edges or ()) else 6
    codes = np.where(given, binning.Bins([variable]).of(values, 0, np)[0], -1)
    return Column(
        variable,
        codes,
        f"{kind} from {low:.{digits}g} to {high:.{digits}g}",
        note,
    )


def _kind_of(column: "Series", bins: int, action: np.ndarray | None) -> Column:
    cells = column.dropna().unique().tolist() if column.dtype.kind != "f" else []
    if column.dtype.kind == "m":
        raise ValueError(f"{column.name!r} holds durations; give them as numbers, such as seconds")
    marks = [cell for cell in cells if isinstance(cell, str) and cell in MISSING]
    cells = [cell for cell in cells if cell not in marks]
    words = [cell for cell in cells if isinstance(cell, bool) or number_of(cell) is None]
    filled = column.mask(column.isin(marks)) if marks else column
    if words and len(cells) <= 12 and all(text_of(cell).lower() in TRUTH for cell in cells):
        values = np.where(filled.isna(), -1, flags(filled))
        return Column(Variable(str(column.name), 2, ("False", "True")), values, "true or false")
    hint = "or if these are labels, give --labels or labels="
    if not words:
        long = any(isinstance(cell, int) and abs(cell) >= 2**53 for cell in cells)
        texts = [cell for cell in cells if isinstance(cell, str)]
        is_text = long or would_change(texts) or (marks and not cells)
        return _labelled(column) if is_text else _numeric(filled, bins, action)
    bad = filled.isin(words).to_numpy()
    if len(cells) - len(words) > (1 if bad.mean() < 0.5 else FEW):
        refuse(column, bad, f"a plain number, as in other rows, {hint}")
    if sum(bool(_WITH_UNIT.fullmatch(text_of(cell))) for cell in words) > max(
        FEW, 0.9 * len(words)
    ):
        refuse(column, bad, f"a plain number, with no unit or separator of thousands, {hint}")
    return _labelled(column)


def encoded(
    column: "Series", bins: int, as_labels: bool, action: np.ndarray | None = None
) -> Column:
    """A variable that follows a column, and its values, with -1 for those that are missing.

    The logged `action` of its first rows may show that its integers are codes.
    """
    if column.isna().all():
        refuse(column, column.isna().to_numpy(), "given in some row")
    found = _labelled(column) if as_labels else _kind_of(column, bins, action)
    if not (holes := int((found.values < 0).sum())):
        return found
    variable = dataclasses.replace(found.variable, missing=True)
    return found._replace(variable=variable, kind=f"{found.kind}; {holes:,} missing")
