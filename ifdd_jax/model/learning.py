"""From real steps to the rules of a model."""

import numpy as np
from scipy.special import entr, logit

from ..experience.transitions import Transitions
from ..spaces.derived import ages
from .inputs import Coded, Inputs, kinds_of
from .rules import (
    AMOUNT,
    CELLS,
    FACTORS,
    NODES,
    STATES,
    ModelParameters,
    Unlearnable,
    cells,
    own_change,
)
from .sums import Factor, Sum
from .trees import WEAK, Forest, Leaf, pool_too_much

SMOOTH_ROWS, SUM_ROWS = 5000, 20_000  # for a continuous variable's sum, and for the others
TREE_ROWS = 100_000
# A wide problem gets fewer. These bound rows times variables squared for the variables' trees, rows
# times variables for the other sums, and the continuous variables that get all their rows.
TREE_WORK, SUM_WORK, SMOOTH_VARIABLES, FEWEST_ROWS = 5e7, 1e6, 8, 1000
REWARD_KINDS, RARE_SHARE = 8, 0.1  # Each of so many ranges of rewards has this share of the rows.
NOISE_LEVELS = 15  # A continuous variable's noise takes so many values.
MOST_DRIFTS, DRIFT_GAIN = 3, 0.1  # Each must save this share of a change's bits.
SPLIT_COST = 6.0  # of a condition or a term, in nats
FEWEST_EVENTS = 15  # of a leaf's rarer outcome, for weak causes to be looked for
RARE_ENDS = 2  # So few cannot pay for a condition, but a plan must know where to find them again.
MARGIN = 0.1  # of the range that was seen, by which a continuous value may leave it


def _entropy(values: np.ndarray) -> float:
    return float(entr(np.unique(values, return_counts=True)[1] / len(values)).sum())


class Learning:
    def __init__(self, inputs: Inputs, real: Transitions) -> None:
        self.inputs, self.real, self.random = inputs, real, np.random.default_rng(0)
        self.z = inputs.rows(real.steps)
        self.seen = ~np.isnan(real.steps.after.obs).any(1)
        self.blind = bool((real.steps.terminated & ~self.seen).any())
        self.causes = np.arange(inputs.width) < inputs.after  # the state and the action
        tree_rows = int(np.clip(TREE_WORK / inputs.count**2, FEWEST_ROWS, TREE_ROWS))
        self.sum_rows = min(SUM_ROWS, int(SUM_WORK / inputs.count))
        self.effort = min(1, SMOOTH_VARIABLES / max(1, inputs.real.sum()))
        self.limits = self._limits()
        self.drifts = [self._drift(d) for d in range(inputs.count)]
        for d in np.flatnonzero(list(map(len, self.drifts))).tolist():
            given = self.z[:, d], self.z[:, inputs.after + d], self._drifted(d) * self.seen
            self.z[:, inputs.change + d] = own_change(*given, self.limits[d, 1], np)
        self.kinds = kinds_of(self.z[:, : inputs.after])  # of state and action
        self.is_certain, self.is_small = self._by_repeats()
        self.for_trees = self._varied(np.flatnonzero(self.seen), tree_rows)
        self.masked = self._some(np.flatnonzero(real.steps.state.legal.any(1)), self.sum_rows)
        self.coded = Coded.of(inputs, self.z)
        self.forest, self.factors = Forest(inputs, self.coded, self.is_certain), list[Factor]()

    def _some(self, rows: np.ndarray, most: int) -> np.ndarray:
        return rows if len(rows) <= most else np.sort(self.random.choice(rows, most, False))

    def _varied(self, rows: np.ndarray, most: int) -> np.ndarray:
        """At most so many. Repeats of a state and action go first, so that rare ones stay."""
        if len(rows) <= most:
            return rows
        rows = self.random.permutation(rows)
        kinds = self.kinds[rows]
        order = np.argsort(kinds, kind="stable")
        repeats = ages(np.diff(kinds[order], prepend=-1) != 0)
        return np.sort(rows[order[np.lexsort((order, repeats))[:most]]])

    def _by_repeats(self) -> tuple[bool, bool]:
        """Whether a state and action always had the same outcome, and whether all outcomes would
        fit into the trees one by one. Neither is said unless most steps repeat an earlier one.

        One variable cannot tell, since its rare chance events may lie in steps that never repeat.
        """
        kinds = self.kinds[self.seen]
        if self.inputs.real.any() or (pairs := len(np.unique(kinds))) > len(kinds) / 2:
            return False, False
        after = self.z[self.seen, self.inputs.after : self.inputs.change]
        outcomes = int(kinds_of(np.column_stack([kinds, after, self.z[self.seen, -1]])).max()) + 1
        return outcomes == pairs, 2 * outcomes * (self.inputs.count + 2) <= NODES

    def _weak_causes(self, leaf: Leaf, flags: np.ndarray, before: np.ndarray) -> None:
        """What shifts the log-odds of a flag within one leaf."""
        rows = self._some(leaf.rows, SUM_ROWS)
        each = [np.mean(leaf.outcomes + leaf.changes * value >= 1) for value in (0, 1)]
        chance = np.where(before[rows] > 0, each[1], each[0])
        rows, chance = rows[chance % 1 > 0], chance[chance % 1 > 0]
        if (chance * (1 - chance)).sum() >= FEWEST_EVENTS:
            weak = Sum(self.inputs, self.coded, rows, self.causes & ~self.inputs.digits, plain=True)
            weak.tilt(flags[rows], logit(chance), 5, 32)
            self.factors += weak.factors(leaf.path) * (len(weak.terms) > 1)

    def _discrete(
        self,
        rows: np.ndarray,
        asked: np.ndarray,
        values: np.ndarray,
        before: np.ndarray | None,
        is_flag: bool,
    ) -> int:
        weak = WEAK * (is_flag and not self.is_certain)
        root, leaves = self.forest.grown(rows, asked, values, before, weak)
        # A plan would seek out each hazard that a leaf has averaged away.
        may_refine = self.is_small and not self.is_certain and not is_flag
        if may_refine and pool_too_much(leaves, self.kinds):
            self.forest.remove(root)
            root, leaves = self.forest.grown(rows, asked, values, before, is_fine=True)
        for leaf in leaves:
            self.forest.drawn(leaf.node, leaf.outcomes, leaf.changes)
            if is_flag:
                self._weak_causes(leaf, values, 0 * values if before is None else before)
        return root

    def _drift(self, d: int) -> list[tuple[int, int]]:
        """Inputs of which whole multiples go into a count's change, as a delivery does, and those.

        The tree then tells the rest, with all sizes of the delivery in one leaf. Steps that filled
        the count up are left out, since they show only a part of what was delivered.
        """
        inputs, found = self.inputs, []
        flags = np.array([variable.size == 2 for variable in inputs.variables])
        amounts = (inputs.counted | flags) & ~inputs.continuous & self.causes & ~inputs.digits
        amounts[d] = False
        if not inputs.counted[d] or inputs.real[d] or not amounts.any():
            return []
        whole = np.flatnonzero(self.seen & (self.z[:, inputs.after + d] < self.limits[d, 1]))
        if not len(z := self.z[whole[:: 1 + len(self.z) // SUM_ROWS]]):
            return []
        given, rest = z[:, amounts] - z[:, amounts].mean(0), z[:, inputs.change + d]
        for _ in range(MOST_DRIFTS):
            slopes = rest @ given / ((given**2).sum(0) + 1e-9)
            best = int(np.argmax(slopes**2 * given.var(0)))
            number, slope = int(np.flatnonzero(amounts)[best]), round(slopes[best])
            tried = {
                k: _entropy(rest - k * z[:, number]) for k in (0, *range(slope - 2, slope + 3))
            }
            if tried[k := min(tried, key=tried.__getitem__)] >= (1 - DRIFT_GAIN) * tried[0]:
                break
            rest = rest - k * z[:, number]
            found.append((number, k))
        return found

    def _drifted(self, d: int) -> np.ndarray:
        return sum((k * self.z[:, x] for x, k in self.drifts[d]), np.zeros(len(self.z), "f4"))

    def variable(self, d: int, earlier: np.ndarray) -> int:
        inputs, z, rows = self.inputs, self.z, self.for_trees
        if not inputs.real[d]:
            asked = self.causes.copy()
            asked[inputs.after + earlier] = asked[inputs.change + earlier] = True
            before = z[:, d] + self._drifted(d)
            is_flag = inputs.variables[d].size == 2 and self.limits[d, 0] >= 0
            self.factors += [(x, AMOUNT, True, 0.0, 0.0, k) for x, k in self.drifts[d]]
            return self._discrete(rows, asked, z[:, inputs.after + d], before, is_flag)
        rows = self._some(rows, max(FEWEST_ROWS, round(self.effort * SMOOTH_ROWS)))
        change = Sum(inputs, self.coded, rows, self.causes)
        errors = change.regress(z[rows, inputs.change + d], max(2, round(10 * self.effort)), 48)
        self.factors += change.factors()
        noise = np.quantile(errors, (np.arange(NOISE_LEVELS) + 0.5) / NOISE_LEVELS)
        self.forest.drawn(root := self.forest.new(), noise, True)
        return root

    def _oblique_end(self, asked: np.ndarray, leaves: list[Leaf]) -> list[Factor]:
        """A limit on continuous values as a sum, if that tells it better than these leaves do."""
        rows, ended = np.arange(len(self.z)), self.z[:, -1]
        loss = sum(len(leaf.rows) * _entropy(leaf.outcomes) + SPLIT_COST for leaf in leaves)
        some = np.union1d(self._some(rows, 2 * SMOOTH_ROWS), np.flatnonzero(ended))
        flags, oblique = ended[some], Sum(self.inputs, self.coded, some, asked)
        found = oblique.tilt(flags, np.full(len(some), logit(flags.mean())), 10, 24)
        is_better = found * len(rows) / len(some) + SPLIT_COST * len(oblique.terms) < loss
        return oblique.factors() if is_better else []

    def end(self) -> int:
        asked = self.causes if self.blind else np.arange(self.inputs.width) < self.inputs.ended
        rows, ended = np.arange(len(self.z)), self.z[:, -1]
        if not self.inputs.real.any() or not np.ptp(ended):
            return self._discrete(rows, asked, ended, None, True)
        is_rare = ended.sum() <= RARE_ENDS
        root, leaves = self.forest.grown(rows, asked, ended, has_cause=is_rare)
        if not is_rare and (factors := self._oblique_end(asked, leaves)):
            self.factors += factors
            leaves = [Leaf(root, rows, ended, False)]
        for leaf in leaves:
            self.forest.drawn(leaf.node, leaf.outcomes, False)
        return root

    def reward(self) -> int:
        """A long log is thinned out, most of all where its rewards are the usual ones."""
        rewards, rows = self.real.steps.reward, np.arange(len(self.z))
        kinds = np.histogram_bin_edges(rewards, REWARD_KINDS)[1:-1].searchsorted(rewards)
        counts = np.bincount(kinds)
        share = np.maximum(1 / len(rows), RARE_SHARE / counts[kinds])
        chance = np.minimum(1, self.sum_rows * share)
        rows = rows[self.random.random(len(rows)) < chance]
        found = Sum(self.inputs, self.coded, rows, np.ones(self.inputs.width, bool))
        found.begin_with(np.arange(self.inputs.count, self.inputs.after))  # the action
        found.regress(rewards[rows], 14, 200, chance[rows])
        self.factors += found.factors()
        self.forest.drawn(root := self.forest.new(), np.zeros(1), True)
        return root

    def legal(self, flag: int) -> int:
        inputs, flags = self.inputs, self.real.steps.state.legal[:, flag]
        earlier = flag // inputs.exists.shape[1]
        asked = np.arange(inputs.width) < inputs.count + earlier
        root, leaves = self.forest.grown(self.masked, asked, flags)
        for leaf in leaves:
            self.forest.drawn(
                leaf.node, np.full(len(leaf.rows), leaf.outcomes.mean() >= 0.5), False
            )
        return root

    def _limits(self) -> np.ndarray:
        inputs, z, rewards = self.inputs, self.z, self.real.steps.reward
        values = np.vstack([z[:, : inputs.count], z[:, inputs.after : inputs.change]])
        changes = z[:, inputs.change : inputs.ended]
        found = np.array([values.min(0), values.max(0), changes.min(0), changes.max(0)]).T
        found[:, :2] += MARGIN * inputs.real[:, None] * np.outer(np.ptp(values, axis=0), [-1, 1])
        # A discrete variable that never fell does not, even where its leaf saw only low values.
        one_way = np.where(found[:, 2:] * [-1, 1] <= 0, 0, [-np.inf, np.inf])
        found[~inputs.real, 2:] = one_way[~inputs.real]
        others = [0, 1, 0, 1], [rewards.min(), rewards.max(), -np.inf, np.inf]
        return np.vstack([found, *others], dtype=np.float32)


def _padded(rows: list | np.ndarray, length: int, width: int) -> np.ndarray:
    if len(rows) > length:
        raise Unlearnable(
            f"its rules would need {len(rows):,} entries, and the limit is {length:,}"
        )
    return np.pad(np.reshape(rows, (-1, width)), ((0, length - len(rows)), (0, 0)))


def learned(inputs: Inputs, real: Transitions) -> ModelParameters:
    """Continuous variables come first. A discrete one may also ask about those before it."""
    unseen = np.isnan(real.steps.after.obs).any(1)
    if 2 * (unseen & real.steps.terminated).sum() < real.steps.terminated.sum():
        real = real.part(~unseen)  # Most ends show their state, which tells them best.
    if np.isnan(real.steps.after.obs).any(1).all():
        raise Unlearnable("no step shows its next state")
    work, count = Learning(inputs, real), inputs.count
    order = np.append(np.argsort(~inputs.real, kind="stable"), [count, count + 1])
    roots, spans = np.zeros(count + 2, int), np.zeros((count + 2, 2), np.int32)
    for turn, target in enumerate(order.tolist()):
        first, rest = len(work.factors), (work.end, work.reward)
        roots[target] = (
            work.variable(target, order[:turn]) if turn < count else rest[turn - count]()
        )
        spans[target] = first, len(work.factors)
    roots = np.append(roots, list(map(work.legal, range(inputs.flags)))).astype(np.int32)
    nodes, factors = _padded(work.forest.nodes, NODES, 5), _padded(work.factors, FACTORS, 6)
    starts = work._some(
        np.flatnonzero(real.first) if real.first.any() else np.zeros(1, int), STATES // 4
    )
    rows = np.append(starts, work._some(np.arange(len(work.z)), STATES - len(starts)))
    return ModelParameters(
        nodes[:, :3].astype(np.int32),
        nodes[:, 3:].astype(np.float32),
        roots,
        order.astype(np.int32),
        factors[:, :3].astype(np.int32),
        factors[:, 3:].astype(np.float32),
        spans,
        work.limits,
        _padded(work.z[rows, :count], STATES, count),
        np.array([len(starts), len(rows), work.blind], np.int32),
        np.array(
            [np.bincount(x, minlength=CELLS) for x in cells(work.limits, work.z[:, :count], np).T],
            np.int32,
        ),
    )
