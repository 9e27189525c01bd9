"""From a table to a `Log`: its steps, its variables, and how each column was read."""

from typing import TYPE_CHECKING

import numpy as np

from ..._backend.pytrees import lane
from ...envs.base import MAX_VARIABLES, whole
from ...features.conditions.table import MAX_VALUES
from ...settings import Plain
from ...spaces import binning
from ...spaces.forms import Piece
from ...spaces.observations import ObservationSpace
from ...spaces.parts import Part
from ...spaces.problem import Problem
from ...spaces.standalone import EVERYONE
from ..steps import Steps, View
from . import choices, columns, episodes, sources
from .actions import logged_actions
from .log import Log, time_limit
from .roles import Reading, action_columns, named, roles_of, stem, successors, why_no_state

if TYPE_CHECKING:
    from pandas import DataFrame

STRAY = 0.02  # the share of next states that may contradict the next row, as lost rows do


class _Reader:
    """A table in the order of time, and what has been settled of its columns."""

    def __init__(self, frame: "DataFrame", reading: Reading, single: bool) -> None:
        self.reading, self.single, names = reading, single, list(frame.columns)
        self.roles, self.notes = roles_of(names, reading, single), list[str]()
        self.kept = named(names, reading.keep, "keep") + named(names, reading.labels, "labels")
        self.told = {
            name: {"role": role, "kind": ""} for role, name in self.roles.items() if role != "time"
        }
        self.acting = action_columns(names, reading) or [self.roles["action"]]
        self.told |= {name: {"role": "action", "kind": ""} for name in self.acting}
        for name in named(names, reading.ignore, "ignore"):
            self.told.setdefault(name, {"role": "left out", "kind": "as asked"})
        self._put_in_order(frame)
        if not single and (pads := episodes.padding(self.frame, self.roles, self.course)).any():
            self._put_in_order(self.frame[~pads])
            self.notes.append(f"{pads.sum():,} rows after their episode's end were left out")

    def _put_in_order(self, frame: "DataFrame") -> None:
        clocks = [name for name in frame if name not in self.told]
        self.course = episodes.course_of(frame, self.roles, clocks, self.single)
        order, self.notes = self.course.order, [*self.notes, *self.course.notes]
        self.frame = frame if (np.diff(order) > 0).all() else frame.iloc[order]
        self.course.notes = self.notes

    def leave_out(self, name: str, why: str) -> None:
        self.told[name] = {"role": "left out", "kind": why}
        self.notes.append(
            f"{name!r} was left out, since {why}; to learn from it, give --keep or keep="
        )

    def variables(self) -> tuple[list[str], dict[str, str]]:
        """Their columns, and for each that has one, the column with its next value."""
        frame, linked, later = self.frame, self.course.linked, {}
        free = [name for name in frame if name not in self.told and name not in self.kept]
        for name, (base, sure) in successors(frame.columns).items():
            if name not in free:
                continue
            if not sure and base and (inside := ~self.course.first[1:]).any():
                moves = (frame[name].astype(object) != frame[base].astype(object)).any()
                sure = (
                    moves and episodes.follows(frame[base], frame[name])[:-1][inside].mean() > 0.95
                )
            if sure:
                later[base] = name
                self.told[name] = {"role": "next state", "kind": f"of {base}" if base else ""}
        stems = set(map(stem, frame.columns))
        for name in (name for name in free if name not in self.told):
            useless = columns.why_useless(frame[name], linked[:-1], "episode" not in self.roles)
            if why := why_no_state(name, stems) or useless:
                self.leave_out(name, why)
        names = [name for name in frame if name not in self.told]
        if not names and self.single:  # as in a plain A/B test
            self.frame, names = frame.assign(**{EVERYONE: 0}), [EVERYONE]
        whole("the number of columns that are variables", len(names), 1, MAX_VARIABLES)
        return names, {name: later[name] for name in names if name in later and not self.single}

    def check_next(self, names: list[str], later: dict[str, str]) -> bool:
        """Hold the next rows against the next states. Returns whether those are whole."""
        course, frame = self.course, self.frame
        wrong = {x: course.linked & ~episodes.follows(frame[x], frame[later[x]]) for x in later}
        broken = np.any([0 * course.linked, *wrong.values()], axis=0)
        lacking = [name for name in names if name not in later and name != course.clock]
        if shuffled := broken.sum() > STRAY * course.linked.sum() + 1:
            worst = later[max(wrong, key=lambda name: wrong[name].sum())]
            text = f"{worst!r} differs from the next row in {broken.sum():,} rows"
            if lacking:
                raise ValueError(
                    f"{text}, and {lacking[0]!r} has no next value; sort the rows, give every "
                    f"variable's next value, or leave {worst!r} out (--ignore)"
                )
            self.notes.append(
                f"{text}, so it was used in its place; values are those of the states in which "
                "the pieces of episodes begin"
            )
            course.troubles.clear()
        course.part_after(
            broken, "episode" not in self.roles and (shuffled or course.clock is None)
        )
        return bool(later) and not lacking

    def encoded(
        self, states: "DataFrame", action: np.ndarray
    ) -> tuple[ObservationSpace, np.ndarray]:
        """The variables, and `obs[row, variable]`."""
        bins = min(binning.BINS // 2, MAX_VALUES // 2 // states.shape[1])
        bins = (
            bins if self.reading.bins is None else whole("bins", self.reading.bins, 2, MAX_VALUES)
        )
        obs, variables, unseen = np.zeros(states.shape, np.int16), [], {}
        as_labels = named(self.frame.columns, self.reading.labels, "labels")
        for d, name in enumerate(states):
            given = bins, name in as_labels, None if self.reading.bins else action
            variable, obs[:, d], kind, note = columns.encoded(states[name], *given)
            variables.append(variable)
            self.told[name] = {"role": "variable", "kind": kind}
            self.notes += [note] * bool(note) + columns.near_twins(name, variable.labels or ())
            if not variable.is_binned:
                unseen[name] = np.setdiff1d(np.arange(variable.size), obs[:, d]).tolist()
        pieces = [Piece((d,), (), None) for d in range(len(variables))]
        return ObservationSpace(variables, pieces, unseen=unseen), obs

    def stamp(self) -> tuple[str, np.ndarray] | None:
        """The first column that was left out as a time stamp, and each row's place in time."""
        for name, told in self.told.items():
            is_stamp = told["role"] == "left out" and "stamps the time" in told["kind"]
            if is_stamp and (ticks := episodes.ticks_of(self.frame[name])) is not None:
                return name, ticks
        return None

    def report(self) -> list[Plain]:
        return [{"column": name} | self.told[name] for name in self.frame if name != EVERYONE]


def _with_next(
    states: "DataFrame",
    frame: "DataFrame",
    later: dict[str, str],
    rows: np.ndarray,
    clock: str | None,
) -> "DataFrame":
    """`states`, and below them the next states of these `rows`."""
    import pandas

    after = states.iloc[rows].assign(**{x: frame[later[x]].iloc[rows] for x in later})
    if clock in after and clock not in later and after[clock].dtype.kind in "iu":
        after[clock] += 1
    return pandas.concat([states, after])


def _alike(obs: np.ndarray, rows: int) -> np.ndarray:
    """For each state below the first `rows`, one of those with the same values, or else -1."""
    _, first, kind = np.unique(obs, axis=0, return_index=True, return_inverse=True)
    found = first[kind.ravel()[rows:]]
    return np.where(found < rows, found, -1)


def read(source: sources.Source, reading: Reading, single: bool = False) -> Log:
    """Check a log, and say how it was read. If `single`, each row is a decision of its own."""
    reader = _Reader(*sources.table(source, reading), single)
    frame, roles, course, told = reader.frame, reader.roles, reader.course, reader.told
    own, action, legal, flagged, levels, masks = logged_actions(
        frame, reader.acting, roles.get("legal")
    )
    told |= {
        name: {"role": "legal", "kind": "true or false"} for name in flagged if name not in told
    }
    nothing = "the log has no step: a row needs a next one in its episode, or `terminated`"
    if not len(frame):
        raise ValueError(nothing)
    names, later = reader.variables()
    frame, has_next = reader.frame, reader.check_next(names, later)
    if "propensity" in roles and reading.propensity is None and not choices.has_chances(own):
        unused = roles.pop("propensity")
        told[unused] = {"role": "left out", "kind": choices.NO_CHANCES}

    reward = columns.numbers(frame[roles["reward"]], course.linked | course.terminated)
    stuck = legal.sum(1) == 0  # Nothing more could have been earned there.
    course.terminated, legal[stuck] = course.terminated | (np.roll(stuck, -1) & course.linked), True
    acted = (action >= 0) & frame[roles["reward"]].notna().to_numpy()
    open_ends = acted & ~course.linked & ~course.terminated
    has_flags = roles.keys() & {"terminated", "truncated"}
    if not has_next:
        last = np.append(course.first[1:], True)
        episodes.settle_endings(course, reward, open_ends & last, bool(has_flags))
    if not (steps := course.terminated | course.linked | (open_ends & has_next)).any():
        raise ValueError(f"{nothing}; if each row is a decision of its own, give discount=0")
    if (bad := steps & (action < 0)).any():
        columns.refuse(frame[roles["action"]], bad, "given")

    now, states = np.flatnonzero(steps), frame[names]
    then, apart = np.minimum(now + 1, len(frame) - 1), has_next & open_ends[now]
    if apart.any():
        states = _with_next(states, frame, later, now[apart], course.clock)
        then[apart] = len(frame) + np.arange(apart.sum())
    space, obs = reader.encoded(states, action)
    if apart.any():  # Their legal and their logged actions are those of a row that looks the same.
        twin = _alike(obs, len(frame))
        legal = np.vstack([legal, legal[twin] | (twin < 0)[:, None]])
        action = np.append(action, action[twin])

    each = (
        own.parts.parts
        if own.parts and len(own.parts) == len(reader.acting)
        else [Part("", (), own.names)]
    )
    for name, (_, _, labels, continuous) in zip(reader.acting, each, strict=False):
        shown = ", ".join(labels[:8]) + ", …" * (len(labels) > 8)
        told[name]["kind"] = f"{len(labels)} {'levels' if continuous else 'values'}: {shown}"
    told[roles["reward"]]["kind"] = f"from {reward[now].min():g} to {reward[now].max():g}"
    notes = reader.notes + columns.near_twins(roles["action"], own.names)
    notes += ["every reward is 0, so there is nothing to learn"] * (not reward.any())
    if course.first.sum() == 1 and not single:
        signs = has_flags or course.clock or later or "episode" in roles
        (notes if signs else course.troubles).append(
            "the log was read as one episode; if it has several, name a column (--episode), and "
            "if each row is a decision of its own, give discount=0"
        )
    views, ended = View(obs, legal), course.terminated[now]
    given = (
        action[now].astype(np.int32),
        reward[now],
        ended,
        ~ended & (apart | ~steps[np.minimum(then, len(steps) - 1)]),
    )
    store = Steps(lane(views, now), *given, lane(views, then))
    (notes if not single else course.troubles).extend(choices.giveaways(space, own, store))
    stamp = reader.stamp()
    return Log(
        problem=Problem(space, own, {"type": "log"}),
        steps=store,
        episode=(np.cumsum(course.first) - 1)[now],
        source=np.stack([now, then], 1),
        frame=states,
        taken=np.maximum(action, 0),
        horizon=None if single else time_limit(course.first, course.terminated),
        propensity=choices.propensities(frame, roles, own, store, steps, notes),
        weight=choices.weights(frame, roles, single),
        levels=None if levels is None else levels[now].astype(np.int16),
        masks=None if masks is None else masks[now],
        columns=reader.report(),
        notes=notes,
        troubles=course.troubles,
        reward_name=roles["reward"],
        stamp_name=stamp[0] if stamp else "",
        stamp=stamp[1][now] if stamp else None,
    )
