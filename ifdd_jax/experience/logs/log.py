"""A log as arrays, with the rows of each episode together and in order."""

import dataclasses
import functools
from typing import TYPE_CHECKING

import numpy as np

from ...settings import Plain
from ...spaces.problem import Problem
from ..rollouts import States

if TYPE_CHECKING:
    from pandas import DataFrame

FEWEST_EPISODES, BLOCKS = 25, 100  # A log with fewer episodes is cut into blocks.


@dataclasses.dataclass(frozen=True, eq=False)
class Log:
    problem: Problem
    obs: np.ndarray  # [row, variable]
    legal: np.ndarray  # [row, action]
    action: np.ndarray
    reward: np.ndarray
    terminated: np.ndarray
    episode: np.ndarray  # from 0, rising
    columns: list[Plain]  # how each was read
    notes: list[str]
    frame: "DataFrame"  # the variables as they were given, for all rows of the whole log
    source: np.ndarray  # [row]: its row in `frame`

    def __len__(self) -> int:
        return len(self.action)

    @functools.cached_property
    def first(self) -> np.ndarray:
        """bool[row]: it begins an episode."""
        return np.diff(self.episode, prepend=-1) != 0

    @functools.cached_property
    def steps(self) -> np.ndarray:
        """The rows that are transitions. Any other only serves as a next state."""
        return np.flatnonzero(self.terminated | ~np.append(self.first[1:], True))

    @property
    def states(self) -> States:
        return States(self.obs, self.legal)

    def reach(self, discount: float) -> float:
        """How many rewards a value can add up."""
        return 1 / max(1 - discount, 1 / len(self))

    def plausible(self, values: np.ndarray, discount: float) -> bool:
        """Whether nearly all of these values are within reach of the log's rewards."""
        return bool(
            np.quantile(abs(values), 0.9) <= 3 * self.reach(discount) * abs(self.reward).max()
        )

    def rows(self, which: np.ndarray) -> "Log":
        """Those of whole episodes."""
        names = "obs", "legal", "action", "reward", "terminated", "episode", "source"
        return dataclasses.replace(self, **{name: getattr(self, name)[which] for name in names})

    @functools.cached_property
    def horizon(self) -> int | None:
        """The time limit, if most episodes that did not terminate stop at the greatest length."""
        starts = np.flatnonzero(self.first)
        lengths = np.diff(starts, append=len(self))
        cut = lengths[~self.terminated[starts + lengths - 1]]
        limited = len(starts) >= FEWEST_EPISODES and len(cut) > 1
        return int(lengths.max()) if limited and np.median(cut) == lengths.max() else None

    def split(self, generator: np.random.Generator, share: float) -> tuple["Log", "Log"]:
        """The episodes to learn from, and that `share` of them to hold out."""
        log, count = self, int(self.first.sum())
        if count < FEWEST_EPISODES:
            edges = np.arange(len(self)) % max(20, len(self) // BLOCKS) == 0
            log = dataclasses.replace(self, episode=np.cumsum(self.first | edges) - 1)
        numbers = np.unique(log.episode)
        held = np.isin(log.episode, generator.permutation(numbers)[: int(share * len(numbers))])
        return (log if held.any() else self).rows(~held), log.rows(held)

    def sample(self, generator: np.random.Generator, most: int) -> "Log":
        """Whole episodes with about `most` rows at most."""
        return self if len(self) <= 1.2 * most else self.split(generator, most / len(self))[1]
