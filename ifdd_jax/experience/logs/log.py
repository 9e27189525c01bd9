"""A log as a store of steps, with those of each episode together and in order."""

import dataclasses
import functools
from typing import TYPE_CHECKING

import numpy as np

from ..._backend.pytrees import lane
from ...settings import Plain
from ...spaces.problem import Problem
from ..steps import Steps, View
from ..transitions import Transitions

if TYPE_CHECKING:
    from pandas import DataFrame

FEWEST_EPISODES, BLOCKS = 10, 100  # An estimate needs so many. A log with fewer is cut into blocks.
MANY_EPISODES = 25  # So many can spare a share, and show a time limit.


@dataclasses.dataclass(frozen=True, eq=False)
class Log:
    problem: Problem
    steps: Steps[View]
    episode: np.ndarray  # [step]: from 0, rising
    source: np.ndarray  # [step, 2]: the rows of `frame` with its state, and with the one after
    frame: "DataFrame"  # the variables as they were given
    taken: np.ndarray  # [row of `frame`]: the logged action, or 0 if it has none
    horizon: int | None  # the time limit, if the episodes show one
    propensity: np.ndarray | None  # [step]: the logger's chance of its action
    weight: np.ndarray | None  # [step]
    levels: np.ndarray | None  # [step, part], if parts are autoregressive
    masks: np.ndarray | None  # [step, part, level]
    columns: list[Plain]  # how each was read
    notes: list[str]
    troubles: list[str]
    reward_name: str = "reward"
    stamp_name: str = ""
    stamp: np.ndarray | None = None  # [step]: its time, from a column that is no variable
    chances: np.ndarray | None = None  # [step, action]: the logger's, if they follow that time
    # The margin of what one action is taken to add to later rewards, if its reward includes that.
    carry_over: float = 0.0

    def __len__(self) -> int:
        return len(self.episode)

    @functools.cached_property
    def first(self) -> np.ndarray:
        """bool[step]: it begins an episode."""
        return np.diff(self.episode, prepend=-1) != 0

    @functools.cached_property
    def states(self) -> View:
        """The state of each step, and then those that only follow a step that is cut."""
        pairs = zip(self.steps.state, self.steps.after, strict=True)
        return View(*(np.concatenate([now, then[self.steps.cut]]) for now, then in pairs))

    @functools.cached_property
    def ahead(self) -> np.ndarray:
        """[step]: where its next state is among the `states`."""
        following = np.minimum(np.arange(1, len(self) + 1), len(self) - 1)
        return np.where(self.steps.cut, len(self) - 1 + np.cumsum(self.steps.cut), following)

    @property
    def rows(self) -> np.ndarray:
        """Where each of the `states` is in `frame`."""
        return np.append(self.source[:, 0], self.source[self.steps.cut, 1])

    @functools.cached_property
    def course(self) -> tuple[np.ndarray, np.ndarray]:
        """The `states` in the order in which they came, and for each of those, its episode."""
        steps = np.append(np.arange(len(self)), np.flatnonzero(self.steps.cut))
        order = np.argsort(steps, kind="stable")
        return order, self.episode[steps[order]]

    def transitions(self) -> Transitions:
        """The steps in raw values."""
        steps, space = self.steps, self.problem.observations
        now, after = (view.obs.astype(np.float32) for view in (steps.state, steps.after))
        for d in np.flatnonzero(space.in_units):
            column = self.frame[space.variables[d].name].to_numpy(np.float32)
            now[:, d], after[:, d] = column[self.source.T]
        after[steps.terminated] = np.nan
        legal = steps.state.legal if self.masks is None else self.masks.reshape(len(self), -1)
        action = steps.action if self.levels is None else self.levels
        raw = steps._replace(
            state=View(now, legal),
            action=action.astype(np.int32),
            reward=steps.reward.astype(np.float32),
            after=View(after, None),
        )
        return Transitions(raw, self.first)

    def logged(self) -> np.ndarray:
        """The logger's action in each of the `states`."""
        return self.taken[self.rows]

    def reach(self, discount: float) -> float:
        """How many rewards a value can add up."""
        return 1 / max(1 - discount, 1 / len(self))

    def plausible(self, values: np.ndarray, discount: float) -> bool:
        """Whether nearly all of these values are within reach of the log's rewards."""
        return bool(
            np.quantile(abs(values), 0.9) <= 3 * self.reach(discount) * abs(self.steps.reward).max()
        )

    def part(self, which: np.ndarray) -> "Log":
        """The steps with these numbers, which must rise."""
        if len(which) == len(self) and (self.steps.cut | self.steps.terminated)[-1:].all():
            return self
        steps, apart = lane(self.steps, which), np.diff(which, append=-1) != 1
        steps = steps._replace(cut=(steps.cut | apart) & ~steps.terminated)
        names = "episode", "source", "propensity", "weight", "levels", "masks", "stamp", "chances"
        return dataclasses.replace(
            self, steps=steps, **lane({x: vars(self)[x] for x in names}, which)
        )

    def shuffled(self, generator: np.random.Generator, fewest: int) -> tuple["Log", np.ndarray]:
        """The log, in blocks if it has too few episodes, and each step's episode in a random order.

        Values then count from the start of a block, which may be unlike that of an episode.
        """
        log = self
        if self.first.sum() < fewest:
            edges = np.arange(len(self)) % max(20, len(self) // BLOCKS) == 0
            log = dataclasses.replace(self, episode=np.cumsum(self.first | edges) - 1)
        places = np.argsort(generator.permutation(int(log.first.sum())))
        return log, places[np.cumsum(log.first) - 1]

    def split(self, generator: np.random.Generator, share: float) -> tuple["Log", "Log"]:
        """The episodes to learn from, and that `share` of them to hold out."""
        log, place = self.shuffled(generator, MANY_EPISODES if share else FEWEST_EPISODES)
        held = place < int(share * log.first.sum())
        return log.part(np.flatnonzero(~held)), log.part(np.flatnonzero(held))

    def folds(self, generator: np.random.Generator, count: int) -> tuple["Log", list[np.ndarray]]:
        """The log to be cut, and so many `bool[step]`, which hold out each episode once."""
        log, place = self.shuffled(generator, FEWEST_EPISODES)
        return log, [place % count == fold for fold in range(min(count, place.max() + 1))]

    def sample(
        self, generator: np.random.Generator, most: int, among: np.ndarray | None = None
    ) -> "Log":
        """Whole episodes with about `most` rows at most, of all steps or those `among`."""
        rows = np.arange(len(self)) if among is None else np.flatnonzero(among)
        if len(rows) <= 1.2 * most:
            return self.part(rows)
        log, place = self.shuffled(generator, MANY_EPISODES)
        return log.part(rows[place[rows] < int(most / len(rows) * log.first.sum())])


def time_limit(first: np.ndarray, terminated: np.ndarray) -> int | None:
    """The greatest length, if most episodes that did not terminate stop there."""
    starts = np.flatnonzero(first)
    lengths = np.diff(starts, append=len(first))
    cut = lengths[~terminated[starts + lengths - 1]]
    limited = len(starts) >= MANY_EPISODES and len(cut) > 1
    return int(lengths.max()) if limited and np.median(cut) == lengths.max() else None
