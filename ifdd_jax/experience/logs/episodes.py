"""The course of time in a log: the order of its rows, its episodes, and what follows what."""

import dataclasses
import warnings
from typing import TYPE_CHECKING

import numpy as np

from ...spaces.standalone import folded
from . import columns

if TYPE_CHECKING:
    from pandas import DataFrame, Series

COUNTERS = "step", "t", "timestep", "steps", "stepid", "stepindex", "frameindex"
STAMPS = "timestamp", "datetime", "ts", "eventtime", "createdat", "loggedat", "when", "date", "time"
CYCLES = "period", "stage", "visit", "round", "turn", "day", "week", "month", "year", "hour"


@dataclasses.dataclass
class Course:
    """All arrays but `order` are in that order."""

    order: np.ndarray
    first: np.ndarray  # It begins an episode.
    terminated: np.ndarray
    linked: np.ndarray  # The next row has its next state.
    clock: str | None = None  # the column that confirms or gives the order
    notes: list[str] = dataclasses.field(default_factory=list)
    troubles: list[str] = dataclasses.field(default_factory=list)

    @classmethod
    def of(
        cls, order: np.ndarray, ids: np.ndarray, terminated: np.ndarray, ended: np.ndarray
    ) -> "Course":
        first = (np.diff(ids[order], prepend=-1) != 0) | np.append(False, ended[order][:-1])[
            : len(ids)
        ]
        return cls(order, first, terminated[order], np.append(~first[1:], False)[: len(ids)])

    def part_after(self, rows: np.ndarray, begins_episode: bool) -> None:
        """Where `rows` is true, the next row is not the next state."""
        if begins_episode:
            self.first[1:] |= rows[:-1]
        self.linked &= ~rows


def ticks_of(column: "Series") -> np.ndarray | None:
    """A clock's readings as numbers, if every row has one."""
    import pandas

    if not columns.is_stamp(column):
        ticks = pandas.to_numeric(column, errors="coerce")
        return (
            None
            if ticks.isna().any()
            else ticks.to_numpy(int if ticks.dtype.kind in "iu" else float)
        )
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        forms: list[dict] = [{"format": "ISO8601"}, {"dayfirst": False}, {"dayfirst": True}]
        forms += [{"format": "mixed"}] * str(column.iloc[0]).upper().isupper()  # May is short too.
        each = (pandas.to_datetime(column, errors="coerce", utc=True, **form) for form in forms)
        readings = [x.astype("int64").to_numpy() for x in each if x.notna().all()]
    return min(readings, key=lambda x: (np.diff(x) < 0).sum(), default=None)


def _is_regular(steps: np.ndarray) -> bool:
    return not len(steps) or bool((steps == np.median(steps)).mean() >= 0.8)


def _by_clock(course: Course, column: "Series", given: tuple, asked: bool) -> Course | None:
    """The course as a column has it, or None if that column is no clock."""
    name, (ids, terminated, _) = str(column.name), given
    if (ticks := ticks_of(column)) is None:
        if asked:
            columns.refuse(column, np.isnan(columns.as_numbers(column)), "a number or a date")
        return None
    counts = folded(name) in COUNTERS and (ticks % 1 == 0).all()
    stamps = folded(name) in STAMPS and (columns.is_stamp(column) or ticks.min() > columns.EPOCH)
    order, now = np.lexsort((ticks, ids)), ticks[course.order]
    steps, rises = np.append(np.diff(now), 0), np.diff(ticks[order])[np.diff(ids[order]) == 0]
    back = course.linked & (steps < 0)
    restarts = (np.roll(now, -1)[back] == ticks.min()).all()
    sure = asked or stamps or (counts and _is_regular(rises))
    if back.any() and rises.all() and (sure or (_is_regular(rises) and not restarts)):
        last = np.append(np.diff(ids[order]) != 0, True)  # of each ID, in either order
        if (
            not asked
            and ids.any()
            and (terminated[order] & last).sum() < (course.terminated & last).sum()
        ):
            return None  # It counts down.
        course = Course.of(order, *given)
        course.notes.append(f"the rows were out of order, and were sorted by {name!r}")
        steps = np.append(np.diff(ticks[order]), 0)
    elif (
        back.any()
        and restarts
        and (asked or counts)
        and _is_regular(steps[course.linked & ~back])
        and steps[course.linked & ~back].all()
    ):
        course.part_after(back, begins_episode=True)
        course.notes.append(f"an episode was taken to begin wherever {name!r} starts again")
    elif back.any():
        text = f"the rows are not in the order of {name!r}, which repeats within an episode"
        if asked:
            raise ValueError(f"{text}; sort them, or name the episodes (--episode)")
        fewer = np.diff(np.unique(ticks, return_counts=True)[1]) <= 0  # as a counter's readings get
        if stamps or (counts and ticks.min() in (0, 1) and fewer.all()):
            course.troubles.append(f"{text}; if that is the time, sort them or name the episodes")
        return None
    elif not (asked or steps[course.linked].all()):
        return None
    inside = steps[course.linked]
    if (
        (counts or asked)
        and not stamps
        and (inside == 1).mean() >= 0.8
        and (gaps := course.linked & (steps > 1)).any()
    ):
        course.part_after(gaps, begins_episode=False)
        course.notes.append(
            f"{name!r} skips steps in {gaps.sum():,} places, which were not bridged"
        )
    course.clock = name
    return course


def course_of(
    frame: "DataFrame", roles: dict[str, str], candidates: list[str], single: bool
) -> Course:
    """`candidates` may be clocks. `single` decisions all terminate, and an ID only groups them."""
    ids = np.arange(len(frame)) if single else np.zeros(len(frame), int)
    if "episode" in roles and ((ids := frame[roles["episode"]].factorize()[0]) < 0).any():
        columns.refuse(frame[roles["episode"]], ids < 0, "given")
    order, never = np.argsort(ids, kind="stable"), np.zeros(len(ids), bool)
    if single:
        return dataclasses.replace(Course.of(order, ids, ~never, never), linked=never)
    terminated, truncated, done = (
        columns.flags(frame[roles[role]]) if role in roles else never
        for role in ("terminated", "truncated", "done")
    )
    terminated = terminated if "terminated" in roles else done & ~truncated
    given = ids, terminated, terminated | truncated | done
    course, by_name = Course.of(order, *given), {folded(name): name for name in candidates}
    clocks = [by_name[name] for name in (*COUNTERS, *STAMPS, *CYCLES) if name in by_name]
    for name in ([roles["time"]] if "time" in roles else clocks) if course.linked.any() else ():
        if found := _by_clock(course, frame[name], given, "time" in roles):
            return dataclasses.replace(found, troubles=[])
    # One more row after an ending may hold the final state. Several are a sign of disorder.
    late = course.terminated[:-2] & (ids[order][:-2] == ids[order][2:])
    if (
        "episode" in roles
        and np.bincount(ids, terminated).max(initial=0) == 1
        and late.sum() > 0.2 * terminated.sum()
    ):
        course.troubles.append(
            f"{late.sum():,} episodes go on after they terminate, so the rows seem out of order; "
            "sort them, or name a column with the time (--time)"
        )
    return course


def padding(frame: "DataFrame", roles: dict[str, str], course: Course) -> np.ndarray:
    """bool[row], for a frame in that course: it only fills an episode up after it has terminated.

    That holds for all such rows of the log or for none, since an ID may also have several episodes.
    """
    if "episode" not in roles or not course.terminated.any():
        return np.zeros(len(frame), bool)
    ids, reward = frame[roles["episode"]].factorize()[0], columns.as_numbers(frame[roles["reward"]])
    ends = np.cumsum(course.terminated) - course.terminated
    late = ends > ends[np.unique(ids, return_index=True)[1]][ids]
    if not late.any():
        return late
    told = frame.drop(columns=[course.clock] if course.clock else []).astype(object)
    repeats = ((told == told.shift()) | (told.isna() & told.shift().isna())).all(axis=1).to_numpy()
    is_idle = (np.nan_to_num(reward) == 0) & (course.terminated | ~np.roll(late, 1))
    has_steps = (~late & ~course.terminated).any()
    return late & has_steps & (is_idle | repeats)[late].all()


def follows(now: "Series", then: "Series") -> np.ndarray:
    """bool[row]: `then` has what `now` has in the next row."""
    ahead = now.shift(-1)
    if now.dtype.kind in "iufb" and then.dtype.kind in "iufb":
        values = columns.as_numbers(now)
        close = 1e-4 * np.nanstd(values) if now.dtype.kind == "f" else 0
        return np.isclose(np.roll(values, -1), columns.as_numbers(then), 0, close, equal_nan=True)
    return ((ahead.astype(object) == then.astype(object)) | (ahead.isna() & then.isna())).to_numpy()


def settle_endings(
    course: Course, reward: np.ndarray, open_ends: np.ndarray, has_flags: bool
) -> None:
    """Of the `open_ends`, last rows with an action and a reward, that reward would go unused.

    If it is unlike the others, it is the episode's outcome.
    """
    if not reward[open_ends].any() or open_ends.sum() < 2:
        return
    ends = np.flatnonzero(open_ends[1:] & course.linked[:-1]) + 1
    unlike = not reward[course.linked].any()
    for x in (reward, abs(reward)) if len(ends) >= 10 else ():
        change, before = x[ends] - x[ends - 1], x[ends - 1] - x[np.maximum(ends - 2, 0)]
        trend = abs(before.mean()) * course.linked[np.maximum(ends - 2, 0)].mean()
        unlike |= (
            abs(change.mean())
            > 2 * trend + 5 * change.std() / len(ends) ** 0.5 + 1e-9 * abs(x).max()
        )
    if unlike and course.linked.any():
        course.terminated = course.terminated | open_ends
        course.notes.append(
            "the rewards in the episodes' last rows are unlike the others, so they were taken for "
            "outcomes, and those rows as terminated"
        )
    elif not has_flags:
        course.notes.append(
            "each episode's last row only serves as a next state, and its reward is not used; if "
            "episodes truly end there, add a column `terminated`"
        )
