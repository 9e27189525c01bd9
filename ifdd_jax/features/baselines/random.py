"""The random baseline: as many conjunctions as iFDD finds, chosen without regard to δ."""

import dataclasses
from collections.abc import Callable
from typing import Self, cast

import jax
import numpy as np

from ...envs.base import MAX_STEPS
from ...settings import Settings, nested
from ..base import Features, HostGrowth, Records, Sizes, Table
from ..ifdd.conjunctions import Conjunctions
from ..ifdd.on_host import HostDictionary
from ..ifdd.settings import IFDD


class RandomDictionary(HostDictionary):
    """Add a conjunction at each step of `schedule[seed, feature]`."""

    def __init__(self, sizes: tuple[int, ...], keys: np.ndarray, schedule: np.ndarray) -> None:
        super().__init__(sizes, len(keys), schedule.shape[1])
        self.keys, self.schedule = keys, schedule
        self.known: list[set[bytes]] = [set() for _ in keys]

    def take_in(self, records: Records, step: int, stop: int) -> None:
        for seed, steps in enumerate(self.schedule):
            while (new := self.arrays.count[seed]) < len(steps) and steps[new] <= stop:
                pair = self._draw(seed, new)
                self.members[seed, new] = self.members[seed, pair].max(axis=0)
                self.arrays.parents[seed, new], self.arrays.born[seed, new] = pair, steps[new]
                self.arrays.count[seed] += 1

    def _draw(self, seed: int, new: int) -> np.ndarray:
        """A uniformly random pair of features on different variables whose union is new."""
        members, known = self.members[seed], self.known[seed]
        known.update(row.tobytes() for row in members[self.initial + len(known) : new])
        generator = np.random.default_rng([*self.keys[seed], new])
        while True:  # iFDD found this many conjunctions, so another one exists.
            pairs = np.sort(generator.integers(new, size=(64, 2)), axis=1)
            for pair in pairs[(members[pairs].min(axis=1) < 0).all(axis=1)]:
                if members[pair].max(axis=0).tobytes() not in known:
                    return pair


@dataclasses.dataclass(frozen=True, eq=False)
class Random(Features, saved_as="Random"):
    """Random conjunctions, one whenever the iFDD learner `like` discovers one on the same key.

    `like` is an `IFDD`, which then learns with this agent's other settings, or a whole `Agent`.
    """

    like: Settings = nested(IFDD)

    def __post_init__(self) -> None:
        if not isinstance(self.twin, IFDD):
            raise ValueError(f"like must be an IFDD, or an Agent with one, not {self.like!r}")

    @property
    def twin(self) -> IFDD:
        """The iFDD settings."""
        return cast(IFDD, getattr(self.like, "features", self.like))

    @property
    def interval(self) -> int:
        return self.twin.every

    @property
    def on_host(self) -> bool:
        return True

    @property
    def leader(self) -> Settings:
        return self.like

    @property
    def capacities(self) -> dict[str, int]:
        return self.twin.capacities

    def sized(self, sizes: Sizes, steps: int) -> Self:
        return self.replace(**self.twin.sized(sizes, steps).capacities)

    def calibrated(self, sizes: Sizes, typical_error: Callable[[str], float]) -> Self:
        return self.replace(threshold=self.twin.calibrated(sizes, typical_error).threshold)

    def remedy(self, capacity: str) -> str:
        return self.twin.remedy(capacity)

    def footprint(self, sizes: tuple[int, ...], num_actions: int) -> dict[str, int]:
        return self.twin.footprint(sizes, num_actions)

    def init(self, sizes: tuple[int, ...], num_actions: int, initial_value: jax.Array) -> Table:
        return Conjunctions.empty(sizes, self.capacities["max_features"])

    def host(self, sizes: Sizes, keys: np.ndarray, led: Table | None) -> HostGrowth:
        assert isinstance(led, Conjunctions)
        used = np.arange(led.capacity) < led.count[:, None]
        return RandomDictionary(sizes, keys, np.where(used, led.born, MAX_STEPS + 1))
