"""iFDD in plain Python, to be read beside the paper. The tests hold the fast code to it.

A feature is a tuple of initial features, which are numbered variable by variable.

>>> learner = PlainIFDD(sizes=[2, 2], num_actions=1, threshold=1.0, discount=0.9)
>>> learner.update([0, 1], action=0, target=2.0, step_size=0.5)
2.0
>>> learner.features[-1], learner.q([0, 1]).tolist()
((0, 3), [1.0])
"""

import collections
import itertools
import math
from collections.abc import Iterable, Sequence

import numpy as np

Feature = tuple[int, ...]


def activate(features: Sequence[Feature], present: Iterable[int]) -> list[int]:
    """Algorithm 2: cover the `present` initial features, largest feature first, then newest."""
    uncovered, active = set(present), []
    for f in sorted(range(len(features)), key=lambda f: (len(features[f]), f), reverse=True):
        if uncovered.issuperset(features[f]):
            active.append(f)
            uncovered.difference_update(features[f])
    return sorted(active)


class PlainIFDD:
    """A linear learner with discovery. `plus` selects iFDD+, and `trace_decay` is λ.

    Discoveries become features at multiples of `every` updates; with 1, at once, as in the paper.
    """

    def __init__(
        self,
        sizes: Sequence[int],
        num_actions: int,
        threshold: float,
        discount: float,
        plus: bool = False,
        trace_decay: float = 0.0,
        every: int = 1,
    ) -> None:
        self.first = [0, *itertools.accumulate(sizes[:-1])]
        self.features: list[Feature] = [(f,) for f in range(sum(sizes))]
        self.weights = [np.zeros(num_actions) for _ in self.features]
        self.threshold, self.plus, self.every, self.steps = threshold, plus, every, 0
        self.totals = collections.defaultdict[Feature, float](float)
        self.visits = collections.Counter[Feature]()
        self.discovered: dict[Feature, tuple[int, int]] = {}  # not yet features, with parents
        self.fade, self.visited = discount * trace_decay, list[tuple[Sequence[int], int]]()

    def phi(self, obs: Sequence[int]) -> list[int]:
        """The active features of an observation."""
        present = [f + value for f, value in zip(self.first, obs, strict=True) if value >= 0]
        return activate(self.features, present)

    def q(self, obs: Sequence[int]) -> np.ndarray:
        """Q(s, ·)"""
        return sum((self.weights[f] for f in self.phi(obs)), np.zeros_like(self.weights[0]))

    def discover(self, phi: Sequence[int], error: float) -> None:
        """Algorithm 1: each pair of active features takes in the TD error."""
        for g, h in itertools.combinations(phi, 2):
            candidate = tuple(sorted(self.features[g] + self.features[h]))
            self.totals[candidate] += error if self.plus else abs(error)
            self.visits[candidate] += 1
            scale = math.sqrt(self.visits[candidate] + 1) if self.plus else 1
            if abs(self.totals[candidate]) / scale > self.threshold:
                self.discovered.setdefault(candidate, (g, h))

    def publish(self) -> None:
        """A new feature takes the sum of its parents' weights."""
        for feature, (g, h) in self.discovered.items():
            self.features.append(feature)
            self.weights.append(self.weights[g] + self.weights[h])
        self.discovered.clear()

    def update(self, obs: Sequence[int], action: int, target: float, step_size: float) -> float:
        """Move Q(`obs`, `action`) toward `target`, along the traces, and discover. Returns δ."""
        error = float(target - self.q(obs)[action])
        self.visited.append((obs, action))
        for age, (then, taken) in enumerate(reversed(self.visited)):
            if self.fade**age < 1e-4:
                break
            active = self.phi(then)
            for f in active:
                self.weights[f][taken] += step_size / len(active) * self.fade**age * error
        self.discover(self.phi(obs), error)
        self.steps += 1
        if self.steps % self.every == 0:
            self.publish()
        return error

    def cut_traces(self) -> None:
        """At the end of an episode, and under Q-learning after an exploring action."""
        self.visited = []
