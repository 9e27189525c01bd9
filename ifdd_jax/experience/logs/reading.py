"""From a table to a `Log`: each column's role, the episodes, and the legal actions."""

import dataclasses
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from ..._backend import memory
from ..._backend.pytrees import lane
from ...envs.base import MAX_ACTIONS, MAX_VARIABLES, whole
from ...features.conditions.table import MAX_VALUES
from ...spaces import binning
from ...spaces.actions import LEGAL_PREFIX, ActionSpace
from ...spaces.forms import Piece
from ...spaces.masks import KEYS
from ...spaces.observations import ObservationSpace
from ...spaces.problem import Problem
from ...spaces.standalone import folded
from ..steps import Steps, View
from . import columns, sources
from .log import Log, time_limit

if TYPE_CHECKING:
    from pandas import DataFrame, Series

NAMES = {
    "action": ("action", "actions"),
    "reward": ("reward", "rewards"),
    "episode": ("episode", "episodes", "episode_id"),
    "terminated": ("terminated", "terminal", "terminals", "terminations"),
    "truncated": ("truncated", "timeout", "timeouts", "truncations"),
    "legal": ("legal", *KEYS[:-1]),
}


@dataclasses.dataclass(frozen=True)
class Reading:
    """How to read a log. None of it is needed if the columns have their usual names."""

    action: str | None = None
    reward: str | None = None
    episode: str | None = None
    terminated: str | None = None
    truncated: str | None = None
    legal: str | None = None
    ignore: Sequence[str] = ()
    keep: Sequence[str] = ()  # variables, although they look like counters or stamps
    bins: int | None = None
    encoding: str | None = None
    decimal: str | None = None

    @property
    def names(self) -> dict[str, list[str]]:
        given = vars(self)
        return {
            k: list(map(folded, v if given[k] is None else [given[k]])) for k, v in NAMES.items()
        }


def _named(frame: "DataFrame", wanted: Sequence[str], option: str) -> list[str]:
    found = []
    for name in [wanted] if isinstance(wanted, str) else wanted:
        if not (alike := [c for c in frame.columns if folded(c) == folded(name)]):
            raise ValueError(
                f"{option} names {name!r}; the log has {', '.join(frame.columns[:30])}"
            )
        found += alike
    return found


def _roles(frame: "DataFrame", reading: Reading) -> dict[str, str]:
    """The column of each role that the log has."""
    roles, free = {}, frame.columns.drop(_named(frame, reading.ignore, "ignore"))
    given = {role: name for role in NAMES if (name := vars(reading)[role]) is not None}
    for role, name in given.items():
        roles[role] = _named(frame, [name], role)[0]
    for role in NAMES.keys() - given.keys():
        found = [c for c in free if folded(c) in reading.names[role] and c not in roles.values()]
        if len(found) > 1:
            raise ValueError(
                f"{found[0]!r} and {found[1]!r} could both be the {role}; name one (--{role})"
            )
        if found:
            roles[role] = found[0]
    for role in (role for role in ("action", "reward") if role not in roles):
        raise ValueError(
            f"the log has no column `{role}`, only {', '.join(frame.columns[:30])}; "
            f"say which it is ({role}=, or --{role})"
        )
    for name in (c for c in free if folded(c) in ("done", "dones") and c not in roles.values()):
        if "terminated" not in roles and name not in _named(frame, reading.keep, "keep"):
            raise ValueError(
                f"{name!r} may mark true endings or time limits; say which (--terminated {name}, "
                f"or --truncated {name})"
            )
    return roles


def _tidied(frame: "DataFrame") -> "DataFrame":
    """Without empty rows and nameless empty columns, and with one name for each column."""
    import pandas

    named = [(str(name).strip(), columns.tidied(frame.iloc[:, i])) for i, name in enumerate(frame)]
    named = [(name, column) for name, column in named if name or column.notna().any()]
    names = [folded(name) for name, _ in named]
    for name in (name for name, _ in named if names.count(folded(name)) > 1):
        raise ValueError(f"the log has two columns named {name!r}; rename one")
    frame = pandas.DataFrame(dict(named), copy=False)
    empty = frame.isna().all(axis=1)
    return frame[~empty] if empty.any() else frame


def _listed(column: "Series", codes: np.ndarray, actions: list) -> np.ndarray:
    """From cells such as `left|right`, or from masks over the actions 0, 1, …"""
    kinds, cells = column.factorize()
    masks, names = np.zeros((len(cells) + 1, len(actions)), bool), list(map(str, actions))
    for mask, cell in zip(masks, cells.tolist(), strict=False):
        text = f"{cell:g}" if isinstance(cell, float) else str(cell)
        separator = r"\s*[|;,]\s*" if any(" " in name for name in names) else r"[|;,\s]+"
        items = cell if isinstance(cell, tuple) else re.split(separator, text.strip("[](){} "))
        is_mask = isinstance(cell, tuple) and set(cell) <= {0, 1} and len(cell) >= len(actions)
        if is_mask and set(actions) <= set(range(len(cell))):
            mask[:] = np.array(cell)[actions]
        elif is_mask and len(cell) == len(actions):
            mask[:] = cell
        elif len(set(items)) < len(items):
            columns.refuse(column, kinds == cells.get_loc(cell), "a list of actions, as `a|b`")
        else:
            mask[:] = np.isin(names, [str(item).strip("'\"") for item in items])
    return masks[kinds] | ((kinds < 0) & (codes < 0))[:, None]


def _episodes(frame: "DataFrame", roles: dict[str, str]) -> tuple[np.ndarray, ...]:
    """The order that puts each episode's rows together, and in it `first` and `terminated`."""
    ids = (
        frame[roles["episode"]].factorize()[0] if "episode" in roles else np.zeros(len(frame), int)
    )
    if (ids < 0).any():
        columns.refuse(frame[roles["episode"]], ids < 0, "given")
    order = np.argsort(ids, kind="stable")
    terminated, truncated = (
        columns.flags(frame[roles[role]])[order] if role in roles else np.zeros(len(ids), bool)
        for role in ("terminated", "truncated")
    )
    first = np.diff(ids[order], prepend=-1) != 0
    return order, first | np.append(False, (terminated | truncated)[:-1]), terminated


def _legal(
    frame: "DataFrame", roles: dict[str, str], codes: np.ndarray, actions: list
) -> tuple[np.ndarray, list[str]]:
    """bool[row, action], and the columns that it is from."""
    legal, used = np.ones((len(frame), len(actions)), bool), list[str]()
    if "legal" in roles:
        legal = _listed(frame[roles["legal"]], codes, actions)
    wanted = {folded(f"{LEGAL_PREFIX}{action}"): a for a, action in enumerate(actions)}
    flagged = [name for name in frame if folded(name) in wanted and name not in roles.values()]
    for name in flagged:
        legal[:, wanted[folded(name)]] &= columns.flags(frame[name])
    if flagged:  # Those of actions that were never taken are no variables either.
        used = [name for name in frame if name in flagged or name.lower().startswith(LEGAL_PREFIX)]
    if (bad := (codes >= 0) & ~legal[np.arange(len(codes)), codes]).any():
        columns.refuse(frame[roles["action"]], bad, "one of that row's legal actions")
    return legal, used


def read(source: sources.Source, reading: Reading) -> Log:
    """Check a log, and say how it was read."""
    frame = _tidied(sources.table(source, reading.names, reading.encoding, reading.decimal))
    roles = _roles(frame, reading)
    order, first, terminated = _episodes(frame, roles)
    frame = frame if (np.diff(order) > 0).all() else frame.iloc[order]
    steps = terminated | ~np.append(first[1:], True)[: len(first)]
    if not steps.any():
        raise ValueError(
            "the log has no step: a row needs a next one in its episode, or `terminated`"
        )
    reward = columns.numbers(frame[roles["reward"]], steps)
    action, actions = columns.labels(frame[roles["action"]], steps)
    most = f"the number of different values of {roles['action']!r}, which must be discrete,"
    count = whole(most, len(actions), 1, MAX_ACTIONS)
    memory.require({"the rows of the log": len(frame) * (3 * count + 8 * frame.shape[1])})
    legal, flagged = _legal(frame, roles, action, actions)
    stuck = legal.sum(1) == 0  # Nothing more could have been earned there.
    terminated, legal[stuck] = terminated | (np.append(stuck[1:], False) & steps), True

    told = {name: {"role": role, "kind": ""} for role, name in roles.items()}
    told[roles["action"]]["kind"] = (
        f"{count} values: " + ", ".join(map(str, actions[:8])) + ", …" * (count > 8)
    )
    told[roles["reward"]]["kind"] = f"from {reward[steps].min():g} to {reward[steps].max():g}"
    told |= {name: {"role": "legal", "kind": "true or false"} for name in flagged}
    told |= {
        n: {"role": "left out", "kind": "as asked"} for n in _named(frame, reading.ignore, "ignore")
    }
    notes, kept = [], _named(frame, reading.keep, "keep")
    for name in [name for name in frame if name not in told and name not in kept]:
        why = columns.why_useless(frame[name], ~first[1:], "episode" not in roles)
        later = re.sub(r"^next|next$", "", folded(name))
        if later != folded(name) and later in map(folded, frame.columns):
            why = "it holds the next state, which the next row gives"
        if why:
            told[name] = {"role": "left out", "kind": why}
            notes.append(
                f"{name!r} was left out, since {why}; to learn from it, give --keep or keep="
            )
    names = [name for name in frame if name not in told]
    whole("the number of columns that are variables", len(names), 1, MAX_VARIABLES)
    bins = min(binning.BINS // 2, MAX_VALUES // 2 // len(names))
    bins = bins if reading.bins is None else whole("bins", reading.bins, 2, MAX_VALUES)
    obs, variables, unseen = np.zeros((len(frame), len(names)), np.int16), [], {}
    for d, name in enumerate(names):
        variable, obs[:, d], kind = columns.encoded(frame[name], bins)
        variables.append(variable)
        told[name] = {"role": "variable", "kind": kind}
        if not variable.is_binned:
            unseen[name] = np.setdiff1d(np.arange(variable.size), obs[:, d]).tolist()
    for name, values in (roles["action"], actions), *((v.name, v.labels or ()) for v in variables):
        notes += columns.near_twins(name, list(map(str, values)))
    if first.sum() == 1:
        notes.append(
            "the log was read as one episode; if it has several, name a column (--episode)"
        )
    if not reward.any():
        notes.append("every reward is 0, so there is nothing to learn")
    pieces = [Piece((d,), (), None) for d in range(len(names))]
    problem = Problem(
        ObservationSpace(variables, pieces, unseen=unseen),
        ActionSpace(list(map(str, actions)), np.array(actions), logged=True),
        {"type": "log"},
    )
    report = [{"column": name} | told[name] for name in frame]
    rows = np.flatnonzero(steps)
    rows = np.stack([rows, np.minimum(rows + 1, len(obs) - 1)], 1)
    (now, then), views = rows.T, View(obs, legal)
    cut = ~terminated[now] & ~steps[then]
    given = action[now].astype(np.int32), reward[now], terminated[now], cut
    store = Steps(lane(views, now), *given, lane(views, then))
    episode, horizon = (np.cumsum(first) - 1)[now], time_limit(first, terminated)
    return Log(
        problem, store, episode, rows, frame[names], np.maximum(action, 0), horizon, report, notes
    )
