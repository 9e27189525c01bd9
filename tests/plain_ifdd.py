"""iFDD with traces in plain Python, as the paper states it, to hold the fast code against."""

import itertools
import math
from collections import defaultdict

import numpy as np


def activate(features, present):
    """Algorithm 2, by brute force: largest first, then newest first."""
    uncovered, active = set(present), []
    for f in sorted(range(len(features)), key=lambda f: (len(features[f]), f), reverse=True):
        if uncovered.issuperset(features[f]):
            active.append(f)
            uncovered.difference_update(features[f])
    return sorted(active)


class PlainIFDD:
    def __init__(self, sizes, actions, threshold, discount, plus=False, trace_decay=0.0):
        self.first = np.cumsum([0, *sizes[:-1]])
        self.features = [(f,) for f in range(sum(sizes))]
        self.weights = [np.zeros(actions) for _ in self.features]
        self.threshold, self.discount, self.plus = threshold, discount, plus
        self.totals, self.visits = defaultdict(float), defaultdict(int)
        self.fade, self.visited = discount * trace_decay, []

    def phi(self, obs):
        return activate(
            self.features, [f + v for f, v in zip(self.first, obs, strict=True) if v >= 0]
        )

    def q(self, obs):
        return sum(self.weights[f] for f in self.phi(obs))

    def update(self, obs, action, target, step_size):
        error, phi = target - self.q(obs)[action], self.phi(obs)
        self.visited.append((obs, action))
        for age, (then, taken) in enumerate(reversed(self.visited)):
            if self.fade**age >= 1e-4:
                active = self.phi(then)
                for f in active:
                    self.weights[f][taken] += step_size / len(active) * self.fade**age * error
        for g, h in itertools.combinations(phi, 2):  # Algorithm 1
            union = tuple(sorted(self.features[g] + self.features[h]))
            self.totals[union] += error if self.plus else abs(error)
            self.visits[union] += 1
            scale = math.sqrt(self.visits[union] + 1) if self.plus else 1
            if abs(self.totals[union]) / scale > self.threshold:
                self.features.append(union)
                self.weights.append(self.weights[g] + self.weights[h])
        return error

    def cut_traces(self):
        self.visited = []
