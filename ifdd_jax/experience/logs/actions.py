"""The logged actions: labels, numbers from a range, or several columns of either."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ..._backend import memory
from ...envs.base import MAX_ACTIONS, whole
from ...spaces import part_masks
from ...spaces.actions import LEGAL_PREFIX, ActionSpace
from ...spaces.parts import JOINT, Part, PartsSpace, Slot
from ...spaces.standalone import folded, listed
from . import columns

if TYPE_CHECKING:
    from pandas import DataFrame, Series

MOST_LEVELS = 16  # of a continuous action
COMMON = 20  # the fewest rows of an amount that is a level by itself
MOST_TUPLES = 256  # With more different ones, the entries of a vector are parts.


class Taken(NamedTuple):
    space: ActionSpace
    action: np.ndarray  # [row]: -1 where there is none
    legal: np.ndarray  # [row, action]
    flagged: list[str]  # the columns of flags that it is from
    levels: np.ndarray | None = None  # [row, part], if they are autoregressive
    masks: np.ndarray | None = None  # [row, part, level]


def _is_continuous(column: "Series") -> bool:
    """Whether its numbers are too many for each to be tried often."""
    if column.dtype.kind not in "iuf" or (distinct := column.nunique()) <= 40:
        return False
    if (column.dropna() % 1 == 0).all():  # They may be IDs.
        return distinct > MAX_ACTIONS or (distinct > 100 and len(column) < 5 * distinct)
    return distinct > MOST_TUPLES or len(column) < 20 * distinct


def _part(name: str, column: "Series") -> tuple[Part, np.ndarray]:
    """With each row's level. A continuous part has as many as its rows can tell apart."""
    if not _is_continuous(column):
        codes, values = columns.labels(column, False)
        whole(
            f"the number of different values of {column.name!r}", len(values) or 1, 1, MAX_ACTIONS
        )
        return Part(name, tuple(values), tuple(map(str, values))), codes
    given = column.notna().to_numpy()
    x = columns.numbers(column, False)[given]
    levels, nearest = _levels(x, int(np.clip(given.sum() ** (1 / 3) / 2, 3, MOST_LEVELS)))
    codes = np.full(len(column), -1)
    codes[given] = nearest
    return Part.between(name, levels, not (x % 1).any()), codes


def _clustered(x: np.ndarray, count: int) -> np.ndarray:
    """[row]: the mean of its cluster, of at most so many (k-means)."""
    levels = np.unique(np.quantile(x, (np.arange(count) + 0.5) / count))
    for _ in range(10):
        places = np.searchsorted((levels[1:] + levels[:-1]) / 2, x)
        nearest = np.unique(places, return_inverse=True)[1]
        levels = np.bincount(nearest, x) / np.bincount(nearest)
    return levels[nearest]


def _levels(x: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """About so many levels of some amounts, and each row's.

    An amount that is common enough for a level, such as no dose, has one to itself.
    """
    _, kind, rows = np.unique(x, return_inverse=True, return_counts=True)
    is_common = rows >= max(COMMON, len(x) / (2 * count))
    moved, rest = x.copy(), ~is_common[kind]
    if rest.any():
        moved[rest] = _clustered(x[rest], max(2, round(count * rest.mean())))
    return np.unique(moved if (x % 1).any() else moved.round(), return_inverse=True)


def _listed(column: "Series", codes: np.ndarray, actions: list) -> np.ndarray:
    kinds, cells = column.factorize()
    masks = np.zeros((len(cells) + 1, len(actions)), bool)
    for number, cell in enumerate(cells.tolist()):
        try:
            masks[number] = listed(cell, actions)
        except ValueError:
            columns.refuse(column, kinds == number, "a list of actions, as `a|b`")
    return masks[kinds] | ((kinds < 0) & (codes < 0))[:, None]


def _flags(
    frame: "DataFrame", names: list[str], column: "Series", codes: np.ndarray, legal: np.ndarray
) -> bool:
    """Narrow `legal[row, action]` by the columns with these names. Returns whether it has any."""
    wanted = {folded(name): a for a, name in enumerate(names)}
    flagged = [name for name in frame if folded(name) in wanted]
    for name in flagged:
        legal[:, wanted[folded(name)]] &= columns.flags(frame[name])
    if len(names) and (bad := (codes >= 0) & ~legal[np.arange(len(codes)), codes]).any():
        columns.refuse(column, bad, "one of that row's legal actions")
    return bool(flagged)


def _one(frame: "DataFrame", name: str, mask: str | None) -> Taken:
    part, codes = _part(name, frame[name])
    parts = (
        PartsSpace((part,), (Slot((), (), np.array(part.values).dtype.name),))
        if part.continuous
        else None
    )
    space = ActionSpace(part.labels, np.array(part.values), "Discrete", True, mask, parts)
    memory.require({"the rows of the log": len(frame) * (3 * len(space) + 8 * frame.shape[1])})
    legal = (
        _listed(frame[mask], codes, list(part.values))
        if mask
        else np.ones((len(frame), len(space)), bool)
    )
    return Taken(
        space,
        codes,
        legal,
        _flagged(frame, _flags(frame, space.legal_columns, frame[name], codes, legal)),
    )


def _flagged(frame: "DataFrame", any_: bool) -> list[str]:
    """Those of actions that were never taken are no variables either."""
    return [
        name for name in frame if any_ and name.lower().replace(" ", "_").startswith(LEGAL_PREFIX)
    ]


def logged_actions(frame: "DataFrame", names: list[str], mask: str | None) -> Taken:
    """From the columns with these `names`, and maybe one that lists the legal actions."""
    import pandas

    table, first = frame[names], next(iter(frame[names[0]].dropna()), None)
    most = np.clip(len(table) / 2, 40, MOST_TUPLES)  # In a short log, most rows may differ.
    if len(names) == 1 and isinstance(first, tuple) and table[names[0]].nunique() > most:
        cells = [x if isinstance(x, tuple) else (None,) * len(first) for x in table[names[0]]]
        table = pandas.DataFrame(cells, frame.index).rename(columns=f"{names[0]}[{{}}]".format)
    if table.shape[1] == 1:
        return _one(frame, names[0], mask)
    each, codes = zip(*(_part(x.removeprefix("action."), table[x]) for x in table), strict=True)
    parts, levels = PartsSpace.in_one_array(each, 64), np.stack(codes, 1)
    absent = levels.max(1) < 0
    for p in np.flatnonzero(((levels < 0) & ~absent[:, None]).any(0)):
        columns.refuse(table.iloc[:, p], (levels[:, p] < 0) & ~absent, "given")
    memory.require(
        {"the rows of the log": len(frame) * (3 * parts.exists.size + 8 * frame.shape[1])}
    )
    masks = np.tile(parts.exists, (len(frame), 1, 1))
    for cell, rows in frame.groupby(frame[mask].to_numpy()).indices.items() if mask else ():
        masks[rows] = part_masks.by_part(parts, np.ravel(cell), np.full(len(parts), -1))
    found = [
        _flags(frame, x, table.iloc[:, p], codes[p], masks[:, p])
        for p, x in enumerate(parts.legal_columns)
    ]
    if parts.count > JOINT or parts.continuous:
        space, legal = ActionSpace.autoregressively(parts, True), masks.max(2).min(1, keepdims=True)
        return Taken(space, -1 * absent, legal, _flagged(frame, any(found)), levels, masks)
    space, action = ActionSpace.jointly(parts), np.ravel_multi_index(levels.T, parts.sizes, "clip")
    space.logged, legal = True, masks[:, np.arange(len(parts)), parts.joint].min(2)
    return Taken(space, np.where(absent, -1, action), legal, _flagged(frame, any(found)))
