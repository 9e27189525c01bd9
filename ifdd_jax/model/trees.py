"""Trees for discrete outcomes. A leaf gets a condition wherever that saves bits."""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import gammaln, logit, xlogy

from .inputs import Coded, Inputs
from .rules import DRAW, LEAF, MOST_DEPTH, Condition, Unlearnable
from .splits import best_split

WEAK = 0.06  # of a leaf's bits. A flag's causes that save less are left to its sum.
SURE = 4.0  # nats beyond those that name it, by which a product must go with the outcome
PROBED_ROWS, MOST_TRIPLED = 1000, 12  # Products of three are tried among so many inputs at most.
WORK = 2e9  # counts that all trees of a model may read: of rows, and of outcomes at each split
FINE = 16  # In a fine tree, a row counts so many times.
SHUFFLES, POOLED_Z = 16, 4.0  # of the test whether leaves pool what differs
LATER = 2.0  # the further cost of asking about the next state, in nats


class Leaf(NamedTuple):
    node: int
    rows: np.ndarray
    outcomes: np.ndarray  # [row]
    changes: bool
    path: tuple[Condition, ...] = ()


def pool_too_much(leaves: list[Leaf], kinds: np.ndarray) -> bool:
    """Whether steps of one kind agree more than their leaves say, by a G-test with shuffles.

    Many small differences may be plain together, although none pays for its own condition.
    """
    if not (leaves := [leaf for leaf in leaves if np.ptp(leaf.outcomes)]):
        return False
    places = np.repeat(np.arange(len(leaves)), [len(leaf.rows) for leaf in leaves])
    groups = kinds[np.concatenate([leaf.rows for leaf in leaves])] * len(leaves) + places
    random = np.random.default_rng(0)

    def agreement(each: list[np.ndarray]) -> float:
        outcomes = np.concatenate(each)
        counts = np.unique(groups * (np.ptp(outcomes) + 1) + outcomes, return_counts=True)[1]
        return xlogy(counts, counts).sum()

    found = agreement([leaf.outcomes for leaf in leaves])
    by_chance = [
        agreement([random.permutation(leaf.outcomes) for leaf in leaves]) for _ in range(SHUFFLES)
    ]
    return bool(found - np.mean(by_chance) > POOLED_Z * max(1.0, float(np.std(by_chance))))


class Forest:
    """The nodes of `ModelParameters`, as they are grown."""

    def __init__(self, inputs: Inputs, coded: Coded, is_certain: bool) -> None:
        """In a world that `is_certain`, even one exception is no noise, and gets its conditions."""
        self.is_certain = is_certain
        self.inputs, self.coded, self.columns = inputs, coded, np.ascontiguousarray(coded.codes.T)
        self.logs = gammaln(np.arange(FINE * len(coded.rows) + 2) + 1.0)
        self.nodes = list[tuple[int, int, int, float, float]]()
        self.work = 0.0

    def new(self, count: int = 1) -> int:
        self.nodes += [(LEAF, 0, 0, 0.0, 0.0)] * count
        return len(self.nodes) - count

    def remove(self, root: int) -> None:
        """Take the latest tree out again."""
        del self.nodes[root:]

    def drawn(self, node: int, outcomes: np.ndarray, changes: bool) -> None:
        """Let a node draw each of these outcomes as often as it is listed."""
        values, counts = np.unique(outcomes, return_counts=True)
        ends = np.append(0, counts.cumsum())

        def among(node: int, first: int, last: int) -> None:
            rows = int(ends[last + 1] - ends[first])
            if first == last:
                self.nodes[node] = LEAF, int(changes), rows, values[first], values[first]
                return
            middle = first + int(abs(ends[first + 1 : last + 1] - ends[first] - rows / 2).argmin())
            child = self.new(2)
            self.nodes[node] = DRAW, child, rows, -np.inf, logit(ends[middle + 1] / ends[-1])
            among(child, first, middle)
            among(child + 1, middle + 1, last)

        among(node, 0, len(values) - 1)

    def _interacting(
        self, rows: np.ndarray, asked: np.ndarray, outcomes: np.ndarray
    ) -> tuple[int, int, int]:
        """A split that tells nothing alone, but much with one or two others, as in a parity."""
        inputs, stride = self.inputs, 1 + len(rows) // PROBED_ROWS
        if len(rows) < 4 * SURE or not np.ptp(outcomes):
            return -1, 0, 0
        numbers = np.flatnonzero((asked & ~inputs.digits)[: inputs.after])
        codes, outcomes = self.coded.codes[rows[::stride]][:, numbers], outcomes[::stride]
        cuts = np.floor(codes.mean(0))
        x, y = (codes <= cuts).astype("f4"), (outcomes <= outcomes.mean()).astype("f4")
        tripled = len(numbers) <= MOST_TRIPLED
        products = 1 + math.comb(len(numbers), 2) + tripled * math.comb(len(numbers), 3)
        x, y, best = x - x.mean(0), y - y.mean(), (math.sqrt(2 * (SURE + math.log(products))), -1)
        for third in range(-1, len(numbers) * tripled):
            own, by = x[:, third + 1 :], x[:, third] if third >= 0 else np.float32(1)
            noise = (own.T**2 * (by**2 * np.maximum(y**2, y.var()))) @ own**2
            scores = np.triu(abs((own.T * (by * y)) @ own) / np.sqrt(noise + 1e-9), 1)
            if scores.max(initial=0) > best[0]:
                best = scores.max(), third + 1 + int(scores.max(1).argmax())
        return (-1, 0, 0) if best[1] < 0 else (int(numbers[best[1]]), 0, int(cuts[best[1]]))

    def grown(
        self,
        rows: np.ndarray,
        asked: np.ndarray,
        values: np.ndarray,
        before: np.ndarray | None = None,
        weak: float = 0.0,
        has_cause: bool = False,
        is_fine: bool = False,
    ) -> tuple[int, list[Leaf]]:
        """The root of a tree that `asked[input]` to tell `values[step]`, and its unwritten leaves.

        Given what they were `before`, a leaf may tell their change instead. If the outcome surely
        `has_cause`, the first split is free, but for what it costs more than another. A tree
        that `is_fine` sets apart nearly all that differs, as a table would.
        """
        weight = FINE if is_fine or self.is_certain else 1
        ways = np.array([values] if before is None else [values, values - before], np.int32)
        numbers, sizes = ways - ways.min(1, keepdims=True), self.coded.sizes
        later = np.arange(len(asked)) >= self.inputs.after
        costs = np.where(
            asked, np.log(4 * asked.sum() + 1) + np.log(sizes) / 2 + LATER * later, np.inf
        )
        prior, leaves = float(np.log(np.ptp(ways[0]) + 1)), []
        spread = numbers.max()
        waiting = [(root := self.new(), rows, tuple[Condition, ...]())]
        while waiting:
            node, rows, path = waiting.pop()
            splits, kinds = np.minimum(sizes[asked], len(rows)).sum(), min(len(rows), spread)
            self.work += len(ways) * (len(rows) * asked.sum() + 4 * splits * float(kinds))
            if self.work > WORK:
                raise Unlearnable("its trees do not come to an end")
            own = costs - costs.min() if has_cause and not path else costs
            given = self.columns, sizes, self.inputs.continuous, own, rows, numbers, self.logs
            alone, changes, both, d, low, high = best_split(*given, prior, weight)
            if d < 0 or both - alone < -weak * alone:
                d, low, high = self._interacting(rows, asked, ways[int(changes), rows])
            if d < 0 or len(path) == MOST_DEPTH:
                leaves.append(Leaf(node, rows, ways[int(changes), rows], changes, path))
                continue
            inside = (low <= self.columns[d, rows]) & (self.columns[d, rows] <= high)
            child, exactly = self.new(2), low == high and not self.inputs.continuous[d]
            bounds = self.coded.bounds(d, low, high, exactly)
            self.nodes[node] = d, child, len(rows), *bounds
            waiting += [(child + x, rows[inside != x], (*path, (d, *bounds, x))) for x in range(2)]
        return root, leaves
