"""Random changes of a tree, mostly on the path of a state in which it errs."""

import copy
from collections.abc import Sequence

import numpy as np

from ...envs.base import Variable
from ...experience.steps import View
from ...policy.tree import Node
from ...spaces.choice import best_legal
from .growing import ImitationData


class Mutator:
    def __init__(
        self, variables: Sequence[Variable], given: ImitationData, random: np.random.Generator
    ) -> None:
        self.variables, self.given, self.random = variables, given, random
        self.best = best_legal(-given.regret, given.legal)

    def _ask_otherwise(self, node: Node, obs: np.ndarray) -> None:
        assert node.condition
        (number, low, high), random = node.condition, self.random
        if low == 0 and self.variables[number].size > 2 and random.random() < 0.7:
            reach = max(1, self.variables[number].size // 16)
            high += round(random.choice([-1, 1]) * (0.5 + random.exponential(reach)))
        else:
            number = int(random.integers(len(obs)))
            variable, high = self.variables[number], max(0, int(obs[number]))
            equal = variable.size == 2 or (not variable.is_binned and random.random() < 0.5)
            low, node.children = high * equal, node.children[:: random.choice([1, -1])]
        node.condition = number, low, max(low, min(high, self.variables[number].size - 2))

    def changed(self, tree: Node) -> Node:
        """A copy with another answer or question."""
        (obs, legal, regret), random, tree = self.given, self.random, copy.deepcopy(tree)
        lost = regret[np.arange(len(obs)), tree.choose(View(obs, legal))]
        row = int((lost.astype(float) ** 2 / random.exponential(size=len(obs))).argmax())
        path = [tree]
        while path[-1].condition:
            path.append(path[-1].children[not path[-1].asks(obs, row)])
        if len(path) == 1 or random.random() < 0.35:
            rest = [] if legal[:, self.best[row]].all() else path[-1].ranking
            path[-1].ranking = list(dict.fromkeys([int(self.best[row]), *rest]))
        else:
            self._ask_otherwise(path[random.integers(len(path) - 1)], obs[row])
        return tree
