"""The search for short formulas on real returns.

Each round estimates how the return changes with each part's amount, from pairs of episodes with the
same chance and opposite noise in the actions. Forward selection regresses that on the variables,
which gives a sparse natural policy gradient (Kakade, 2001). Steps of several lengths along it then
race the formulas so far, by successive halving.
"""

import contextlib
import copy
import dataclasses
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import scipy

from ..._backend.regression import ridge_inverse
from ...experience.choosing import Chooser, PolicyInput
from ...experience.rollouts import TimeStep
from ...features.wording import is_amount
from ...policy.formula import Formula, legal_places
from ...policy.tree import Node
from ...spaces.problem import Problem
from ..halving import halving

MOST_WEIGHTS = 1024  # of all parts, with one leaf each
ROUND, FEWEST, MOST_PAIRS = 72, 24, 1000  # episodes: of a usual round, of any; of a gradient
MEASURING = 0.6  # the share of a round that goes to the gradient
NOISE, BLOCKS = 0.4, 32  # its size, as a share of the usual amount; the times that it changes
FLOOR = 0.25  # The noise follows each amount, and with this weight the usual one.
SHORTER = 0.5, 0.8, 0.92  # discounts of a block, which give a biased but steadier gradient
BEYOND = 0.2  # Where an amount is clipped by more than this share of the usual, weights are idle.
LEAST_Z, NEW_TERMS = 3.0, 2  # to propose a term; the most in a round
SHRINKING = 4.0  # A weight of the gradient is halved at so many of its variances.
STRIDES = 0.15, 0.4, 1.2  # of a step, as shares of the usual amount
FACTORS = 2, 6  # of the best constant, for the mean of a proportion
HALVINGS = 9  # of a range, among the first constants

Formulas = Sequence[Formula]
"""One for each part of the action."""
Play = Callable[[Chooser, np.ndarray, int, int], Iterator[TimeStep]]
"""Episodes of a chooser, from a key: so many, of which so many in a row have the same chance."""


def can_have_formulas(problem: Problem) -> bool:
    """Whether all parts of the action are amounts, and the weights few enough to search."""
    parts = problem.actions.parts
    if not parts or problem.actions.logged or not all(part.continuous for part in parts.parts):
        return False
    return len(parts) * (1 + len(problem.observations.sizes)) <= MOST_WEIGHTS


class Visits(NamedTuple):
    """The states of some episodes, at the turn of one head."""

    obs: np.ndarray
    values: np.ndarray
    episode: np.ndarray
    t: np.ndarray


class Tried(NamedTuple):
    rewards: np.ndarray  # [episode, step]
    visits: list[Visits]  # [head]


def _selected(columns: np.ndarray, target: np.ndarray, taken: np.ndarray) -> np.ndarray:
    """Least squares on the columns that are `taken`, and on the few that explain most besides.

    Each weight shrinks with its uncertainty, lest a step follow the noise of a sharp optimum.
    """
    taken = taken.copy()
    for _ in range(NEW_TERMS):
        basis = np.linalg.qr(columns[:, taken])[0]
        errors, apart = (x - basis @ (basis.T @ x) for x in (target, columns))
        spread = errors**2 @ apart**2 + 1e-9 * (target @ target) * (columns**2).mean(0)
        z = abs(errors @ apart) / np.sqrt(spread + 1e-300) * ~taken
        if z.max() < LEAST_Z:
            break
        taken[z.argmax()] = True
    own, weights = columns[:, taken], np.zeros(len(taken))
    gram = own.T @ own
    solving = ridge_inverse(gram, 0.02 * gram.diagonal() + 1e-30) @ own.T
    found = solving @ target
    variances = solving**2 @ (target - own @ found) ** 2
    weights[taken] = found * (found**2 / (found**2 + SHRINKING * variances + 1e-300))
    return weights


def _splits(node: Node) -> list[Node]:
    return [node, *(x for child in node.children for x in _splits(child))] if node.children else []


class FormulaSearch:
    """`formulas` are the best so far, and `sizes[part]` how far their amounts usually are from 0.

    Episodes take `length` steps, as far as is known.
    """

    def __init__(
        self, problem: Problem, play: Play, key: np.ndarray, length: float, discount: float
    ) -> None:
        assert problem.actions.parts
        self.problem, self.parts = problem, problem.actions.parts.parts
        self.play, self.length, self.discount = play, length, discount
        self.generator, self.spent, self._limit = np.random.default_rng(key), 0, 0
        self._usable = np.array([True, *map(is_amount, problem.observations.variables)])
        self.sizes = np.array([np.ptp(part.values) / 2 for part in self.parts])
        self.formulas: Formulas = self._constants(0)
        self.latest: Tried | None = None  # episodes of the formulas, or of some much like them
        self._stride = 1.0
        self._block = max(1, round(min(length, 1 / (1 - discount + 1e-9)) / BLOCKS))  # of noise

    def _constants(self, share: float) -> Formulas:
        """So far from 0 towards the upper bounds, or if it is negative, the lower ones."""
        found = []
        for part in self.parts:
            amount = part.origin + abs(share) * (part.values[-(share > 0)] - part.origin)
            formula = Formula.linear(part, amount * np.eye(len(self._usable))[0])
            found.append(formula.rounded(0 * formula.weights[:, 1:], abs(amount - part.origin)))
        return found

    def _tried(
        self, entrants: Sequence[Formulas], count: int, noise: np.ndarray | None = None
    ) -> Tried:
        """The entrants take turns in `count` episodes each. `noise` is [episode, block, part]."""
        seen, block = [list[Visits]() for _ in self.parts], self._block

        def choose(sight: PolicyInput) -> np.ndarray:
            assert sight.values
            if sight.head == 0 and self.spent + len(sight.obs) > self._limit:
                raise EOFError
            head, values, amounts = sight.head, sight.values(), np.zeros(len(sight.obs))
            which = sight.episodes % len(entrants)
            for number in set(which.tolist()):
                rows = which == number
                amounts[rows] = entrants[number][head].amounts(sight.obs[rows], values[rows])
            if noise is not None:
                part, share = (
                    self.parts[head],
                    noise[sight.episodes, sight.t // block % noise.shape[1], head],
                )
                size = (1 - FLOOR) * abs(amounts - part.origin) + FLOOR * self.sizes[head]
                amounts += np.sign(share) * np.maximum(abs(share) * size, part.is_integer)
            times = np.full(len(amounts), sight.t)
            seen[head].append(Visits(sight.obs.copy(), values, sight.episodes, times))
            return np.asarray(legal_places(self.parts[head], amounts, sight.legal))

        key, turns = self.generator.integers(1 << 32, size=2, dtype=np.uint32), []
        for turn in self.play(choose, key, count * len(entrants), len(entrants)):
            self.spent += len(turn.episodes)
            turns.append((turn.t, turn.episodes, turn.steps.reward))
        rewards = np.zeros((count * len(entrants), max(t for t, *_ in turns) + 1))
        for t, episodes, reward in turns:
            rewards[episodes, t] = reward
        visits = [Visits(*map(np.concatenate, zip(*each, strict=True))) for each in seen]
        self.length = len(visits[0].t) / len(rewards)
        return Tried(rewards, visits)

    def race(self, entrants: Sequence[Formulas], steps: float) -> int:
        """The winner's number. In a tie the earlier one stays."""

        def returns(alive: list[int], count: int) -> np.ndarray:
            rewards = self._tried([entrants[i] for i in alive], count).rewards
            return rewards.reshape(count, len(alive), -1).sum((0, 2))

        return [0, *halving(len(entrants), steps / self.length, returns)][-1]

    def _features(self, tried: Tried, noise: np.ndarray, p: int) -> tuple[np.ndarray, np.ndarray]:
        """[pair, block, leaf, 1 + variable], and each leaf's means, from which they count."""
        (obs, values, episode, t), formula = tried.visits[p], self.formulas[p]
        blocks = -(-tried.rewards.shape[1] // self._block)
        sums = np.zeros((len(noise) // 2, blocks, *formula.weights.shape))
        terms = np.column_stack([np.ones(len(t)), np.nan_to_num(values, posinf=0, neginf=0)])
        unclipped = (formula.weights[formula.leaves(obs)] * terms).sum(1)
        terms[abs(unclipped - formula.amounts(obs, values)) > BEYOND * self.sizes[p]] = 0
        np.add.at(sums, (episode // 2, t // self._block, formula.leaves(obs)), terms)
        means = sums[..., 1:].sum((0, 1)) / np.maximum(sums[..., :1].sum((0, 1)), 1)
        sums[..., 1:] -= sums[..., :1] * means
        is_varied = abs(sums).mean((0, 1)) > 1e-6 * np.pad(abs(means), ((0, 0), (1, 0)))
        signs = np.sign(noise[::2, np.arange(blocks) % noise.shape[1], p])
        return sums * (is_varied & self._usable) * signs[..., None, None], means

    def _gradients(self, steps: float) -> tuple[list[list[np.ndarray]], list[np.ndarray]]:
        """Two directions, each with a change of each part's weights, and the leaves' means.

        The second is for one part. It goes by the horizon that the variables explain best, and by
        the root of each difference, so that a few large ones do not decide it.
        """
        pairs = int(np.clip(steps / 2 / self.length, 2, MOST_PAIRS))
        signs = self.generator.choice([-1.0, 1.0], (pairs, 1, 8 * BLOCKS, len(self.parts)))
        noise = (signs * np.array([1, -1])[:, None, None]).reshape(2 * pairs, *signs.shape[2:])
        noise *= NOISE * math.sqrt(min(1, self._stride))
        tried = self.latest = self._tried([self.formulas] * 2, pairs, noise)
        each = [self._features(tried, noise, p) for p in range(len(self.parts))]
        gaps = (tried.rewards[::2] - tried.rewards[1::2])[:, ::-1]
        leads = [
            scipy.signal.lfilter([1], [1, -discount], gaps)[:, ::-1][:, :: self._block].ravel()
            for discount in (self.discount, *(x ** (1 / self._block) for x in SHORTER))
        ]
        columns = np.hstack([features.reshape(len(leads[0]), -1) for features, _ in each])
        constant = np.eye(len(self._usable), dtype=bool)[0]
        taken = np.concatenate([((x.weights != 0) | constant).ravel() for x in self.formulas])
        ends = np.cumsum([x.weights.size for x in self.formulas])[:-1]
        found = []
        roots = [np.sign(x) * np.sqrt(abs(x)) for x in leads]
        fits = [(_selected(columns, x, taken), x) for x in roots]
        clearest = max(fits, key=lambda x: (columns @ x[0]) @ x[1] / (x[1] @ x[1] or 1))[0]
        part = np.searchsorted(ends, np.arange(len(taken)), "right")
        clearest *= part == self.generator.integers(len(self.parts))
        for direction in _selected(columns, leads[0], taken), clearest:
            own = zip(np.split(direction, ends), self.formulas, strict=True)
            found.append([weights.reshape(x.weights.shape) for weights, x in own])
        return found, [means for _, means in each]

    def _steps(self, direction: list[np.ndarray], means: list[np.ndarray]) -> Iterator[Formulas]:
        """The formulas after each of the `STRIDES`."""
        assert self.latest
        squares = 0.0
        for formula, change, mean, seen in zip(
            self.formulas, direction, means, self.latest.visits, strict=True
        ):
            change[:, 0] -= (change[:, 1:] * mean).sum(1)
            own = change[formula.leaves(seen.obs)]
            squares += np.mean((own[:, 0] + np.nansum(own[:, 1:] * seen.values, 1)) ** 2)
        unit = self._stride / math.sqrt(squares / len(self.parts) or 1)
        for stride in STRIDES:
            each = zip(self.formulas, direction, means, self.sizes, strict=True)
            yield [
                formula.weighted(formula.weights + stride * unit * size * change).rounded(
                    mean, size
                )
                for formula, change, mean, size in each
            ]

    def _replaced(self, p: int, formula: Formula) -> Formulas:
        return [*self.formulas[:p], formula, *self.formulas[p + 1 :]]

    def _shorter(self, means: list[np.ndarray]) -> Iterator[Formulas]:
        """The formulas with one term at its mean."""
        for p, formula in enumerate(self.formulas):
            for leaf, d in np.argwhere(formula.weights[:, 1:]):
                weights = formula.weights.copy()
                weights[leaf, 0] += weights[leaf, 1 + d] * means[p][leaf, d]
                weights[leaf, 1 + d] = 0
                yield self._replaced(p, formula.weighted(weights).rounded(means[p], self.sizes[p]))

    def _shifted(self) -> Iterator[Formulas]:
        """The formulas with one threshold moved."""
        sizes = [x.size for x in self.problem.actions.heads.variables(self.problem.variables)]
        for p, formula in enumerate(self.formulas):
            for number, sign in np.ndindex(len(_splits(formula.root)), 2):
                node = _splits(root := copy.deepcopy(formula.root))[number]
                assert node.condition
                d, low, high = node.condition
                high += (2 * sign - 1) * self.generator.integers(1, 2 + sizes[d] // 16).item()
                if low == 0 <= high < sizes[d] - 1:
                    node.condition = d, low, high
                    yield self._replaced(p, dataclasses.replace(formula, root=root))

    def _some(self, entrants: Iterator[Formulas], most: int) -> list[Formulas]:
        listed = list(entrants)
        return [listed[i] for i in self.generator.permutation(len(listed))[:most]]

    def _settle(self, inertia: float) -> None:
        """Follow the size of the amounts. A leaf that stays at a bound becomes a constant."""
        assert self.latest
        for p, (formula, seen) in enumerate(zip(self.formulas, self.latest.visits, strict=True)):
            amounts, leaves = formula.amounts(*seen[:2]), formula.leaves(seen.obs)
            weights, part = formula.weights.copy(), formula.part
            for leaf in np.unique(leaves):
                own = amounts[leaves == leaf]
                if len(own) > FEWEST * self.length and not np.ptp(own):
                    weights[leaf] = own[0] * np.eye(weights.shape[1])[0]
            self.formulas = self._replaced(p, formula.weighted(weights))
            size = math.sqrt(np.mean((amounts - part.origin) ** 2))
            idle = np.ptp(part.values) / 2 ** (HALVINGS - 2)
            self.sizes[p] = max(size, inertia * self.sizes[p]) if size else idle

    def _round(self, steps: float) -> None:
        directions, means = self._gradients(MEASURING * steps)
        entrants = [*self._some(self._shorter(means), 1), self.formulas]
        entrants += self._some(self._shifted(), 4)
        first = len(entrants)
        entrants += [x for direction in directions for x in self._steps(direction, means)]
        winner = self.race(entrants, (1 - MEASURING) * steps)
        growth = (0.7, 1, 1.6)[(winner - first) % len(STRIDES)] if winner >= first else 0.6
        self.formulas, self._stride = (
            entrants[winner],
            float(np.clip(self._stride * growth, 0.1, 2)),
        )
        self._settle(0.5)

    def _proportional(self) -> Iterator[Formulas]:
        """Larger amounts in proportion to one positive variable, which no slope would point to."""
        assert self.latest
        (_, values, _, t), count = self.latest.visits[0], len(self._usable)
        means, spreads = values.mean(0), values.std(0)
        fits = self._usable[1:] & (values.min(0) >= 0) & (spreads > 0) & np.isfinite(spreads)
        fits &= values[t == 0].any(0)  # Else the amount might never leave 0.
        for d, factor in itertools.product(np.flatnonzero(fits).tolist(), FACTORS):
            each = zip(self.parts, self.sizes, strict=True)
            yield [
                Formula.linear(
                    part, np.bincount([0, 1 + d], [part.origin, factor * size / means[d]], count)
                ).rounded(means[None], size)
                for part, size in each
            ]

    def _choose(self, entrants: Sequence[Formulas], steps: float) -> None:
        self.formulas = entrants[self.race(entrants, steps)]
        self.latest = self._tried([self.formulas], max(4, math.ceil(FEWEST / self.length)))
        self._settle(0)

    def _choose_constants(self, steps: float) -> None:
        """Race halvings of the range."""
        signs = [x for x in (1, -1) if any(p.values[-(x > 0)] != p.origin for p in self.parts)]
        shares = [0, *(x / 2**k for k in range(0, HALVINGS, len(signs) or 1) for x in signs)]
        self._choose(list(map(self._constants, shares)), steps)

    def find_constants(self, steps: int) -> None:
        """In at most so many real steps, which are too few for `improve`."""
        self._limit = self.spent + steps
        with contextlib.suppress(EOFError):
            self._choose_constants(FEWEST / 2 * self.length)

    def _begin(self, steps: float) -> None:
        """Improve the best constants, and race that with proportions."""
        self._choose_constants(steps / 2)
        self._round(steps * 2 / 3)
        most = min(ROUND // 4, int(steps / self.length / 2))
        self._choose([self.formulas, *self._some(self._proportional(), most)], steps)

    def improve(self, steps: int, starts: Sequence[Formulas] = ()) -> None:
        """Take at most so many real steps. It begins with the best of the `starts`, if any."""
        self._limit, self.formulas = self.spent + steps, starts[0] if starts else self.formulas
        with contextlib.suppress(EOFError):
            first = min(steps / 3, ROUND * self.length)
            self._choose(starts, first / 2) if starts else self._begin(first)
            while (left := self._limit - self.spent) >= FEWEST * self.length:
                usual = max(ROUND * self.length, self.spent / 5)
                self._round(left if left < 1.5 * usual else usual)
