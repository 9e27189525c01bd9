"""Sums of terms for rewards, continuous changes and the weak causes of flags.

A term is a conjunction times some amounts, such as `[x < 0.3]·speed·speed`. Where the error
persists, a round of discovery proposes conjunctions, and each term proposes itself times one more
amount. Stepwise least squares then keeps those that explain more than they cost.
"""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np

from .._backend.regression import LogisticFit, fitted_values, logistic_regression, sigmoid
from ..envs.base import Variable
from ..features.conditions.codes import codebook
from ..features.conditions.discovery import Discovery, Errors
from ..features.conditions.table import Conditions, ConditionTable, holds
from .inputs import Coded, Inputs
from .rules import AMOUNT, Condition

PROPOSED, SHOWN = 24, 2000  # in a round of discovery: conjunctions, and rows
PRODUCTS, SHORTLIST = 400, 48  # that are screened, and of all terms, that are tried
MOST_POWER, STEPS = 6, 6  # amounts in a term; a plain sum's conditions on one amount
PLAIN_ODDS = 3
RIDGE = 1e-3  # on the log-odds, which keeps them finite where a limit is sharp
FACTOR_COST = 6.0  # in variances of the noise, beyond the cost of being picked from many
LITTLE = 0.004  # of the squared error. An amount's term must explain so much.

Factor = tuple[int, int, int, float, float, float]
"""The `kinds` and the `numbers` of `ModelParameters`."""


class Term(NamedTuple):
    feature: int
    amounts: tuple[int, ...] = ()


def _swept(gram: np.ndarray, k: int) -> np.ndarray:
    """Take column k into the regression, or out of it again."""
    column, pivot = gram[:, k].copy(), gram[k, k]
    gram -= np.outer(column, column / pivot)
    gram[k] = gram[:, k] = column / abs(pivot)
    gram[k, k] = -1 / pivot
    return gram


def stepwise(
    gram: np.ndarray, taken: int, costs: np.ndarray, most: int
) -> tuple[np.ndarray, np.ndarray]:
    """The columns that gain more than their `costs`, and their weights. The first always stays.

    `gram` is that of columns of length 1, and then the target. It begins with so many `taken`.
    """
    inside = np.zeros(len(costs), bool)
    for k in range(taken):
        if gram[k, k] > 1e-7:
            gram, inside[k] = _swept(gram, k), True
    for _ in range(3 * len(costs)):
        pivots = np.diag(gram)[:-1]
        gains = gram[:-1, -1] ** 2 / np.maximum(abs(pivots), 1e-300) - costs
        idle = np.where(inside & (np.arange(len(costs)) > 0), gains, np.inf)
        wanted = np.where(~inside & (pivots > 1e-6), gains, -np.inf)
        if idle.min() >= 0 and (wanted.max() <= 0 or inside.sum() >= most):
            break
        k = int(idle.argmin() if idle.min() < 0 else wanted.argmax())
        gram, inside[k] = _swept(gram, k), not inside[k]
    return np.flatnonzero(inside), gram[:-1, -1][inside]


def _logistic(
    columns: np.ndarray, flags: np.ndarray, odds: np.ndarray, start: np.ndarray
) -> LogisticFit:
    return logistic_regression(columns, flags, start, RIDGE * (columns**2).mean(1), odds)


class Sum:
    """One target's terms, on some rows, and from the inputs that may be `asked`."""

    def __init__(
        self, inputs: Inputs, coded: Coded, rows: np.ndarray, asked: np.ndarray, plain: bool = False
    ) -> None:
        """A `plain` sum has no products: it chooses among all single conditions and amounts."""
        self.plain = plain
        self.coded, self.random = coded, np.random.default_rng(0)
        self.asked = np.flatnonzero(asked & (coded.sizes > 1))
        self.codes, self.smooth = coded.codes[rows][:, self.asked], inputs.continuous[self.asked]
        values = np.ascontiguousarray(coded.rows[rows][:, self.asked].T)
        far = self.smooth & (abs(values.mean(1)) > 3 * values.std(1))
        self.centres = np.array([float(f"{x:.6g}") for x in far * values.mean(1)], np.float32)
        values = values - self.centres[:, None]
        # Products of large amounts would overflow 32 bits. A power of two changes no digit.
        self.units = np.ldexp(np.float32(1), np.frexp(abs(values).max(1, initial=0))[1])
        self.values = values / self.units[:, None]
        self.counted = np.flatnonzero(inputs.counted[self.asked])
        self.terms, self.weights = [Term(0)], np.zeros(1)
        self.features, self.paths = [np.ones(len(rows), np.float32)], [list[Sequence[int]]()]
        sizes = coded.sizes[self.asked].tolist()
        for d, size in enumerate(sizes if plain else ()):
            ordered, stride = d in self.counted, -(-size // STEPS)
            for code in range(stride - 1, size - 1, stride) if ordered else range(size == 2, size):
                self._add(0, (d, 0 if ordered else code, code, 0))
        self.table: ConditionTable | None = None  # once there has been a round of discovery

    def _add(self, parent: int, condition: Sequence[int]) -> None:
        self.features.append(
            self.features[parent] * holds(self.codes[:, condition[0]], *condition[1:])
        )
        self.paths.append([*self.paths[parent], condition])

    def begin_with(self, inputs: np.ndarray) -> None:
        """Before any round, make each value of these `inputs` a feature, if they are few.

        Discovery then finds what matters only together with one, and evens out over all of them.
        """
        places = np.flatnonzero(np.isin(self.asked, inputs) & ~self.smooth).tolist()
        sizes = self.coded.sizes[self.asked]
        for d in places if sizes[places].sum() <= PROPOSED else ():
            for code in range(1, sizes[d]):
                self._add(0, (d, code, code, 0))

    def _columns(self, terms: list[Term]) -> np.ndarray:
        """[term, row]"""
        columns = np.array([self.features[term.feature] for term in terms])
        for column, term in zip(columns, terms, strict=True):
            for amount in term.amounts:
                column *= self.values[amount]
        return columns

    def _begin_discovery(self) -> ConditionTable:
        sizes = tuple(self.coded.sizes[self.asked].tolist())
        variables = [
            Variable(str(d), size, edges=range(size + 1) if smooth else None)
            for d, (size, smooth) in enumerate(zip(sizes, self.smooth, strict=True))
        ]
        self.discovery = Discovery(variables, 1, least_z=-np.inf)
        self.packed = codebook(sizes).encode_rows(self.codes)
        first = np.array([[0, -1, sizes[0] - 1, 0], *(path[0] for path in self.paths[1:])])
        return Conditions(max_features=511).listed(sizes, np.zeros(len(first), int), first)

    def _discover(self, errors: np.ndarray) -> None:
        """A round on the largest errors, so that a rare one is seen, and on as many others."""
        table = self.table or self._begin_discovery()
        rows = self.random.permutation(len(errors))[:SHOWN]
        if len(errors) > SHOWN:
            rows[: SHOWN // 2] = np.argpartition(-abs(errors), SHOWN // 2)[: SHOWN // 2]
        zeros, count = np.zeros(len(rows), int), len(self.features)
        ceiling = min(511, count + max(PROPOSED, len(self.asked) // 2))
        found = Errors(self.packed[rows], zeros, errors[rows], zeros)
        self.table = self.discovery.round(table, found, ceiling, 1)[0].reindexed(np)
        parents, conditions = jax.device_get((self.table.parent, self.table.condition))
        for feature in range(count, int(self.table.count)):
            self._add(parents[feature], conditions[feature].tolist())

    def _proposed(self, columns: np.ndarray, errors: np.ndarray) -> list[Term]:
        """Every feature, and the most promising products of one or of a term with an amount."""
        features = list(map(Term, range(len(self.features))))
        if self.plain:
            single = features + [Term(0, (d,)) for d in self.counted.tolist()]
            return [term for term in single if term not in self.terms]
        parents, values = self.terms + features * bool(self.smooth.any()), self.values[self.counted]
        stems = np.vstack([columns, self._columns(parents[len(columns) :] or features[:1])])[
            : len(parents)
        ]
        squares = stems**2
        means = (sums := squares @ values.T) / (squares.sum(1, keepdims=True) + 1e-30)
        along = (stems * errors) @ values.T - (stems @ errors)[:, None] * means
        scores = np.nan_to_num(along**2 / np.maximum(squares @ (values**2).T - sums * means, 1e-30))
        # A term's products resemble the other terms, which hides their worth from this score.
        scores[: len(columns)] *= 100
        products = []
        for place in np.argsort(-scores, axis=None, kind="stable")[:PRODUCTS]:
            (feature, amounts), d = (
                parents[place // len(values)],
                int(self.counted[place % len(values)]),
            )
            if len(amounts) < MOST_POWER and (self.smooth[d] or self.smooth[list(amounts)].all()):
                products.append(Term(feature, tuple(sorted((*amounts, d)))))
        known = set(self.terms)
        return [term for term in dict.fromkeys(features + products) if term not in known]

    def _costs(self, terms: list[Term]) -> np.ndarray:
        """In variances of the noise: what the best of so many choices would explain by chance."""
        if self.plain:  # The more causes it has, the likelier is one more.
            return np.full(
                len(terms), 2 * np.log(PLAIN_ODDS * len(self.features) / len(self.terms))
            )
        return 2 * np.log(self.coded.sizes[self.asked].sum() + 20) + FACTOR_COST * (
            self._sizes(terms) - 1
        )

    def _sizes(self, terms: list[Term]) -> np.ndarray:
        return np.array([len(self.paths[term.feature]) + len(term.amounts) for term in terms])

    def _round(self, target: np.ndarray, root: np.ndarray, noise: float | None, most: int) -> bool:
        """Whether the terms changed. `root` is that of each row's weight."""
        columns = self._columns(self.terms) * root
        target = (target * root).astype(np.float32)
        errors = target - (self.weights @ columns).astype(np.float32)
        if not self.plain:
            self._discover(errors * root)
        new = self._proposed(columns, errors)
        others = self._columns(new or self.terms) * root
        basis = np.linalg.qr(columns.T)[0]
        errors -= basis @ (errors @ basis)
        lengths = np.einsum("ij,ij->i", others, others)
        apart = np.maximum(lengths - ((others @ basis) ** 2).sum(1), 1e-5 * lengths + 1e-30)
        best = np.argsort(-((others @ errors) ** 2) / apart, kind="stable")[
            : min(len(new), SHORTLIST)
        ]
        terms = self.terms + [new[i] for i in best]
        both = np.vstack([columns, others[best], target[None]], dtype=np.float64)
        gram = both @ both.T
        scale = np.append(np.diag(gram)[:-1] + 1e-300, 1) ** -0.5
        gram *= np.outer(scale, scale)
        sizes = self._sizes(terms)
        picked, left = self._costs(terms), float(errors @ errors)
        for _ in range(1 if noise else 2):  # The noise is what the better terms leave.
            costs = picked * (noise or left / len(errors)) + 1e-7 * (
                1 + sizes
            ) * target.var() * len(errors)
            costs = np.maximum(costs, LITTLE * left * self.smooth.any() * (not noise))
            swept = gram.copy()
            kept, weights = stepwise(swept, len(self.terms), costs, most)
            left = max(0, swept[-1, -1])
        before, self.terms, self.weights = (
            set(self.terms),
            [terms[k] for k in kept],
            weights * scale[kept],
        )
        return set(self.terms) != before

    @property
    def totals(self) -> np.ndarray:
        return self.weights @ self._columns(self.terms)

    def _calm(self, errors: np.ndarray) -> np.ndarray:
        """[row]: one over the size of its noise, as far as single conditions tell that."""
        columns = np.array(
            [x for x, path in zip(self.features, self.paths, strict=True) if len(path) < 2]
        )
        sizes = fitted_values(columns.T, abs(errors).astype("f4"), 30.0) / abs(errors).mean()
        return (1 / sizes.clip(0.5, 4)).astype(np.float32)

    def regress(
        self, target: np.ndarray, rounds: int, most: int, chance: np.ndarray | None = None
    ) -> np.ndarray:
        """Least squares with at `most` so many terms. Returns the errors.

        Given each row's `chance` of being among these, rows are weighted by that and their noise.
        """
        self.weights, idle = target.mean(keepdims=True, dtype=float), 0
        root = even = (
            self.features[0] if chance is None else np.sqrt(chance.min() / chance, dtype="f4")
        )
        for turn in range(rounds if len(self.asked) else 0):
            if idle == 2 or (errors := target - self.totals).std() <= 1e-4 * target.std():
                break
            if chance is not None and turn % 3 == 2:
                root = even * self._calm(errors)
            idle = 0 if self._round(target, root, None, most) else idle + 1
        return target - self.totals

    def tilt(self, flags: np.ndarray, odds: np.ndarray, rounds: int, most: int) -> float:
        """Logistic regression, on top of these log-`odds`. Returns its loss."""
        loss = np.inf
        for _ in range(rounds if len(self.asked) else 0):
            chance, before = sigmoid(odds + self.totals).clip(1e-3, 1 - 1e-3), set(self.terms)
            spread = chance * (1 - chance)
            self._round(
                self.totals + (flags - chance) / spread, np.sqrt(spread, dtype="f4"), 1.0, most
            )
            columns, costs = self._columns(self.terms).astype(float), self._costs(self.terms)
            weights, loss = _logistic(columns, flags, odds, 0 * self.weights)
            # Least squares overrates what explains a few rare events. The likelihood does not.
            for k in range(len(self.terms) - 1, 0, -1):
                if self.terms[k] not in before:
                    others = np.delete(columns, k, 0)
                    without = _logistic(others, flags, odds, np.delete(weights, k))
                    if 2 * (without[1] - loss) < costs[k]:
                        columns, (weights, loss) = others, without
                        del self.terms[k]
            self.weights = weights
            if set(self.terms) == before:
                break
        return loss

    def factors(self, within: Sequence[Condition] = ()) -> list[Factor]:
        """Those of each term, times the conditions `within` which the sum counts."""
        found = list[Factor]()
        for (feature, amounts), weight in zip(self.terms, self.weights, strict=True):
            weight /= self.units[list(amounts)].prod(dtype=float)
            mine = [(int(self.asked[d]), AMOUNT, float(self.centres[d]), 0.0) for d in amounts]
            mine += [(number, negated, low, high) for number, low, high, negated in within]
            for d, low, high, negated in self.paths[feature]:
                bounds = self.coded.bounds(
                    self.asked[d], low, high, low == high and not self.smooth[d]
                )
                mine.append((int(self.asked[d]), negated, *bounds))
            mine = mine or [(0, 0, -np.inf, np.inf)]
            for i, (number, kind, least, most) in enumerate(mine, 1):
                last = i == len(mine)
                found.append((number, kind, last, least, most, weight * last))
        return found
