"""Grow a decision tree, best split first, that gives up as little of a policy's value as it can."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy

from ...envs.base import Variable
from ...experience.steps import View
from ...features.conditions.table import MAX_DEPTH, holds
from ...features.relevance import explained
from ...policy.tree import Node

SHORTLIST = 4  # The splits that look best are costed exactly.
RANKED = 32  # A leaf ranks at most so many actions.


class ImitationData(NamedTuple):
    obs: np.ndarray  # [row, variable]
    legal: np.ndarray  # [row, action]
    regret: np.ndarray  # [row, action]; 0 where illegal


def imitation_data(states: View, q: np.ndarray) -> ImitationData:
    """With the root of the regret, since many small mistakes add up as a few large ones do not."""
    obs, legal = states
    best = np.where(legal, q, -np.inf).max(1, keepdims=True)
    return ImitationData(obs, legal, np.sqrt(np.where(legal, best - q, 0)).astype(np.float32))


def ranking_of(legal: np.ndarray, regret: np.ndarray) -> tuple[list[int], float]:
    """The actions in order until every row has a legal one, and the regret of that.

    The next is the one that does best against the other legal actions, in the rows that are left.
    """
    ranking, cost = list[int](), 0.0
    while len(legal) and len(ranking) < RANKED:
        counts, sums = legal.sum(0), regret.sum(0, np.float64)
        usual = (regret.sum(1) / legal.sum(1)).astype(np.float32) @ legal
        ranking.append(int(np.where(counts, (sums + 1e-9) / (usual + 1e-9), np.inf).argmin()))
        left, cost = ~legal[:, ranking[-1]], cost + sums[ranking[-1]]
        legal, regret = legal[left], regret[left]
    return ranking, cost + float(regret.max(1, initial=0).sum())


def _guess(tally: np.ndarray, impurity: float) -> np.ndarray:
    """The cost of leaves from `tally[leaf] = [regrets, legal counts, rows]`, if actions were legal
    independently. `impurity` credits a split that only pays together with a later one.
    """
    (sums, counts), rows = np.split(tally[:, :-1], 2, axis=1), tally[:, -1:] + 1e-9
    means = sums / (counts + 1e-9)
    order = np.argsort(means, axis=1)
    mean, chance = (np.take_along_axis(x, order, 1) for x in (means, counts / rows))
    reached = np.cumprod(np.hstack([np.ones_like(rows), 1 - chance[:, :-1]]), axis=1) * chance
    cost = rows[:, 0] * (reached * mean).sum(1) / (reached.sum(1) + 1e-9)
    return cost - impurity * explained(sums, counts + 1e-9).sum(1)


class Grower:
    def __init__(self, variables: Sequence[Variable], given: ImitationData) -> None:
        self.given, sizes = given, np.array([variable.size + 1 for variable in variables])
        first = np.cumsum(sizes) - sizes
        slots = (given.obs + 1 + first).astype(np.int32)
        ends = np.arange(0, slots.size + 1, len(sizes))
        shape = len(slots), sizes.sum()
        self.slots = scipy.sparse.csr_array((np.ones(slots.size, "f4"), slots.ravel(), ends), shape)
        self.columns = np.hstack([given.regret, given.legal, np.ones((len(slots), 1), "f4")])
        self.unit = float(given.regret.sum() / given.legal.sum()) * given.legal.sum(1).mean() or 1
        conditions = []
        for d, variable in enumerate(variables):
            values = range(variable.size)
            conditions += [
                (d, 0, x)
                for x in values[: len(values) - variable.missing]
                if variable.size != 2 or x == 1
            ]
            conditions += [
                (d, x, x) for x in values[1:] if not variable.is_binned or variable.size == 2
            ]
            conditions += [(d, -1, x) for x in range(-1, variable.size - 1) if variable.missing]
        self.conditions = np.array(conditions)
        self.bounds = first[self.conditions[:, :1]] + self.conditions[:, 1:] + (1, 2)

    def _best_split(self, rows: np.ndarray, cost: float, impurity: float) -> tuple | None:
        given, tally = self.given, self.slots[rows].T @ self.columns[rows]
        upto = np.cumsum(np.vstack([0 * tally[:1], tally]), axis=0, dtype=np.float64)
        inside = upto[self.bounds[:, 1]] - upto[self.bounds[:, 0]]
        whole = upto[-1:] / given.obs.shape[1]
        useful = np.flatnonzero((inside[:, -1] > 0.5) & (inside[:, -1] < len(rows) - 0.5))
        sides = (inside[useful], np.maximum(whole - inside[useful], 0))
        weight = impurity / self.unit
        guesses = sum(_guess(side, weight) for side in sides) - _guess(whole, weight)
        credits = sum(_guess(side, 0) for side in sides) - _guess(whole, 0) - guesses
        best = None
        for i in np.argsort(guesses, kind="stable")[: 1 if given.legal.all() else SHORTLIST]:
            condition = tuple(self.conditions[useful[i]].tolist())
            yes = holds(given.obs[rows, condition[0]], *condition[1:])
            parts = [
                (r, *ranking_of(given.legal[r], given.regret[r])) for r in (rows[yes], rows[~yes])
            ]
            gain = cost - parts[0][2] - parts[1][2] + credits[i]
            if cost > 0 and gain > (best[0] if best else 0):
                best = gain, condition, parts
        return best

    def tree(self, leaves: int, impurity: float) -> Node:
        """With at most so many leaves."""
        ranking, cost = ranking_of(*self.given[1:])
        root, rows = Node(ranking), np.arange(len(self.given.obs))
        fresh, waiting = [(root, 0, rows, cost)], list[tuple]()
        for _ in range(leaves - 1):
            for branch, depth, rows, cost in fresh:
                if depth < MAX_DEPTH and (split := self._best_split(rows, cost, impurity)):
                    waiting.append((*split, branch, depth))
            if not waiting:
                break
            waiting.sort(key=lambda split: split[0])
            _, condition, parts, branch, depth = waiting.pop()
            branch.condition, branch.children = condition, tuple(Node(part[1]) for part in parts)
            fresh = [
                (b, depth + 1, p[0], p[2]) for b, p in zip(branch.children, parts, strict=True)
            ]
        return root.pruned()
