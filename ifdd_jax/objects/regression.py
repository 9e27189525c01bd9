"""Regression on conjunctions that all objects share, which it discovers where its error persists.

A *sample* has one target, and any number of *rows*, each of which is an object in a state. Its
prediction is the sum of the weights of all rules that hold in its rows. A row is in one *group*,
such as the verb of a move, and a rule is for one group.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .._backend.regression import ridge_inverse
from ..envs.base import Variable
from ..features.conditions.codes import codebook
from ..features.conditions.discovery import Discovery, Errors
from ..features.conditions.table import Conditions, ConditionTable
from ..model.sums import stepwise
from .lifting import Conjunction, Term, length, satisfied, simple_conditions

SHOWN_ROWS, PROPOSED = 12_000, 32  # in a round of discovery: rows, and conjunctions
NEARBY, MOST_TRIED, SHORTLIST = 160, 640, 50  # conjunctions; rules that are screened, and tried
SHORT, LONGEST = (2, 4), 8  # the lengths of rules that go first, and the most
LEAST_GAIN, FURTHER = 12.0, 4.0  # in variances of the noise: for a rule, and each further length

Rule = tuple[int, Conjunction]
"""A group, and what must hold."""


class Samples(NamedTuple):
    lifted: np.ndarray  # [variable, row]
    group: np.ndarray  # [row]
    owner: np.ndarray | None = None  # [row]: its sample, in rising order; by default its own

    def columns(self, rules: Sequence[Rule], count: int) -> np.ndarray:
        """[rule, sample]: the rows in which it holds."""
        found = np.zeros((len(rules), count), np.float32)
        for group in {group for group, _ in rules}:
            rows = self.group == group
            own = self.lifted if rows.all() else self.lifted[:, rows]
            owner = np.flatnonzero(rows) if self.owner is None else self.owner[rows]
            starts = np.flatnonzero(np.diff(owner, prepend=-1))
            for k in (k for k, rule in enumerate(rules) if rule[0] == group and len(owner)):
                holds = satisfied(rules[k][1], own).view(np.uint8)
                is_single = len(starts) == len(owner)
                found[k, owner[starts]] = (
                    holds if is_single else np.add.reduceat(holds, starts, dtype="i2")
                )
        return found


class RuleSum(NamedTuple):
    rules: Sequence[Rule] = ()
    weights: np.ndarray = np.zeros(0)

    def of(self, lifted: np.ndarray, group: int = 0) -> np.ndarray:
        """The total of one group's rules, in an array with the variable first."""
        found = np.zeros(lifted.shape[1:], np.float32)
        for (own, conjunction), weight in zip(self.rules, self.weights.astype("f4"), strict=True):
            if own == group:
                found += weight * satisfied(conjunction, lifted)
        return found

    def towards(self, other: "RuleSum", share: float) -> "RuleSum":
        """The weighted mean, in which the `other` has this share."""
        found = {rule: (1 - share) * x for rule, x in zip(*self, strict=True) if share < 1}
        for rule, weight in zip(*other, strict=True):
            found[rule] = found.get(rule, 0) + share * weight
        return RuleSum(list(found), np.array(list(found.values())))

    def of_rows(self, samples: Samples) -> np.ndarray:
        """[row]: the total of the rules of its group."""
        found = np.zeros(len(samples.group), np.float32)
        for group in {group for group, _ in self.rules}:
            found[samples.group == group] = self.of(
                samples.lifted[:, samples.group == group], group
            )
        return found


def _table(
    conjunctions: Sequence[Conjunction], variables: Sequence[Variable]
) -> tuple[ConditionTable, list[Conjunction]]:
    """With all their beginnings, which are listed in its order."""
    listed = list(dict.fromkeys([(), *(x[:k] for x in conjunctions for k in range(len(x) + 1))]))
    parents = np.array([listed.index(x[:-1]) for x in listed])
    conditions = np.array([x[-1] if x else (0, -1, variables[0].size - 1, 0) for x in listed])
    room = Conditions(max_features=len(listed) + 2 * PROPOSED)
    return room.listed(tuple(v.size for v in variables), parents, conditions), listed


def _discovered(
    rules: Sequence[Rule],
    samples: Samples,
    errors: np.ndarray,
    terms: Sequence[Term],
    generator: np.random.Generator,
) -> list[Conjunction]:
    """Two rounds of discovery, on about as many rows of each group, with their stems."""
    groups, group, counts = np.unique(samples.group, return_inverse=True, return_counts=True)
    chances = np.minimum(1, SHOWN_ROWS / len(groups) ** 0.5 / counts)
    rows = np.flatnonzero(generator.random(len(group), np.float32) < chances[group])
    owner, variables = (
        rows if samples.owner is None else samples.owner[rows],
        [x.variable for x in terms],
    )
    table, listed = _table([conjunction for _, conjunction in rules], variables)
    codes = codebook(table.sizes).encode_rows(samples.lifted[:, rows].T.astype(np.int32))
    given = Errors(codes, group[rows], errors[owner], np.zeros(len(rows), int))
    discovery = Discovery(variables, len(groups), least_z=-np.inf)
    for _ in range(2):
        table = discovery.round(table, given, int(table.count) + PROPOSED, 1)[0].reindexed(np)
    for feature in range(len(listed), int(table.count)):
        listed.append((*listed[table.parent[feature]], tuple(table.condition[feature].tolist())))
    return listed + [(*x[:-1], (*x[-1][:3], 1 - x[-1][3])) for x in listed if len(x) > 1]


def _nearby(
    rules: Sequence[Rule], terms: Sequence[Term], generator: np.random.Generator
) -> list[Conjunction]:
    """Short conjunctions, and those with one condition more or less than a rule.

    A sample's error is shared by all its rows, which hides many of these from discovery.
    """
    own, counted = simple_conditions(terms)
    found: list[Conjunction] = [(x,) for x in own + counted]
    found += [x[:k] + x[k + 1 :] for _, x in rules for k in range(len(x))]
    stems = dict.fromkeys([*((x,) for x in own), *(x for _, x in rules)])
    longer = [(*x, y) for x in stems for y in own + counted if all(y[0] != z[0] for z in x)]
    chances = generator.exponential(size=len(longer)) * [3.0 ** length(x, terms) for x in longer]
    return found + [longer[k] for k in np.argsort(chances)[:NEARBY]]


def _selected(
    gram: np.ndarray, costs: np.ndarray, lengths: np.ndarray, most: int
) -> tuple[np.ndarray, np.ndarray]:
    """Stepwise least squares, in which the short rules have their turn first."""
    kept = np.flatnonzero(lengths == 0)
    for longest in (*SHORT, lengths.max()):
        order = np.append(kept, np.setdiff1d(np.flatnonzero(lengths <= longest), kept))
        rows = np.append(order, -1)
        found, weights = stepwise(gram[np.ix_(rows, rows)], len(kept), costs[order], most)
        kept = order[found]
    return kept, weights


def improved(
    old: RuleSum,
    samples: Samples,
    target: np.ndarray,
    terms: Sequence[Term],
    generator: np.random.Generator,
    least: float,
    most: int,
    offered: Sequence[Rule] = (),
) -> RuleSum:
    """After a round of discovery. A rule must explain the share `least` of the target's variance.

    Any rules that are `offered` are tried too.
    """
    groups = np.unique(samples.group).tolist()
    known = (rule for rule in old.rules if rule[0] in groups)
    rules = list(dict.fromkeys([*((group, ()) for group in groups), *known]))
    unit = float(abs(target).max()) or 1  # Squares of large rewards would overflow.
    target, columns = (target / unit).astype(np.float32), samples.columns(rules, len(target))
    gram = (columns @ columns.T).astype(float)
    inverse = ridge_inverse(gram, 1e-6 * gram.diagonal() + 1e-9)
    errors = target - (inverse @ (columns @ target)).astype("f4") @ columns
    found = _discovered(rules, samples, errors, terms, generator) + _nearby(rules, terms, generator)
    distinct = {frozenset(x): x for x in found if length(x, terms) <= LONGEST}.values()
    new = [(group, x) for x in distinct for group in groups if (group, x) not in rules]
    new = [new[k] for k in np.sort(generator.permutation(len(new))[:MOST_TRIED])]
    new += [rule for rule in offered if rule not in rules + new] or [(groups[0], ())] * (not new)
    others = samples.columns(new, len(target))
    apart = others - (inverse @ (columns @ others.T)).T.astype("f4") @ columns
    along, squares = apart @ errors, np.square(apart, out=apart)
    sizes = squares.sum(1) + 1e-4 * np.einsum("ks,ks->k", others, others) + 1e-9

    def noise(squares: np.ndarray) -> np.ndarray:
        """That where a rule holds, or a few large errors would pass for a pattern."""
        own = (squares @ errors**2 + 5 * errors.var()) / (squares.sum(1) + 5)
        return own + least / LEAST_GAIN * target.var() * len(target) + 1e-30

    lengths = np.array([length(x, terms) for _, x in rules + new])
    costs = np.append(noise((columns - columns.mean(1, keepdims=True)) ** 2), noise(squares))
    costs *= (LEAST_GAIN + FURTHER * (lengths - 1)) * np.where(lengths > 0, 1, -1)
    merits = along**2 / sizes / costs[len(rules) :]
    # A short rule may say what several long ones do, and then explains nothing beyond them.
    is_short = lengths[len(rules) :] <= SHORT[0]
    best = np.union1d(
        *(np.argsort(-x, kind="stable")[:SHORTLIST] for x in (merits, merits + 1e9 * is_short))
    )
    tried = np.append(np.arange(len(rules)), len(rules) + best)
    both = np.vstack([columns, others[best], target[None]], dtype=float)
    gram = both @ both.T
    scale = np.append(gram.diagonal()[:-1] + 1e-9, 1) ** -0.5
    kept, weights = _selected(gram * np.outer(scale, scale), costs[tried], lengths[tried], most)
    return RuleSum([(rules + new)[k] for k in tried[kept]], unit * weights * scale[kept])
