"""A score for each move from shared rules, and the action that follows from the scores."""

import math
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from ..settings import Plain
from ..spaces.choice import best_legal
from .layout import Layout
from .lifting import Conjunction, States, Term, lifted, text
from .regression import RuleSum


def table_of(scores: np.ndarray, layout: Layout) -> np.ndarray:
    """[state, head, level], from `scores[verb, object, state]`. Doing nothing has 0."""
    padded = np.concatenate([scores, np.zeros((1, *scores.shape[1:]), scores.dtype)])
    return np.moveaxis(padded[layout.verb, layout.target], -1, 0)


def _within_budget(table: np.ndarray, budget: int) -> np.ndarray:
    """[state, head]: raise one level after another, by the gain for what it takes of the budget."""
    levels, states = np.zeros(table.shape[:2], int), np.arange(len(table))
    for _ in range(budget):
        rise = np.arange(table.shape[2]) - levels[..., None]
        fits = (rise > 0) & (rise <= budget - levels.sum(1)[:, None, None])
        gains = table - np.take_along_axis(table, levels[..., None], 2).clip(-1e30)
        ratios = np.where(fits, gains / np.maximum(rise, 1), 0).reshape(len(table), -1)
        if not (wanted := ratios.max(1) > 0).any():
            break
        head, level = np.divmod(ratios.argmax(1), table.shape[2])
        levels[states[wanted], head[wanted]] = level[wanted]
    return levels


def greedy(table: np.ndarray, legal: np.ndarray, layout: Layout) -> np.ndarray:
    """[state, head]: the best levels. No move is made twice, and budgets are kept."""
    table = np.where(legal, table, -np.inf)
    levels = table.argmax(2)
    for head in range(1, table.shape[1]) if layout.has_slots else ():
        is_taken = (levels[:, :head, None] == np.arange(table.shape[2])).any(1)
        levels[:, head] = best_legal(table[:, head], ~is_taken | (layout.verb[head] < 0))
    for name, budget in layout.budgets.items() if not layout.has_slots else ():
        heads = np.flatnonzero(layout.kinds[layout.target[:, 0]] == list(layout.types).index(name))
        over = np.flatnonzero(levels[:, heads].sum(1) > budget)
        levels[np.ix_(over, heads)] = (
            _within_budget(table[np.ix_(over, heads)], budget) if len(over) else 0
        )
    return levels


class Priorities(NamedTuple):
    """The groups of the rules are the verbs."""

    terms: Sequence[Term]
    scores: RuleSum

    @property
    def digits(self) -> int:
        """The decimals that make four digits of the largest weight."""
        return 3 - math.floor(math.log10(abs(self.scores.weights).max(initial=0) or 1))

    @property
    def has_amounts(self) -> bool:
        """Whether it needs values in their units."""
        return any(x.kind in ("attribute", "rank") and x.variable.edges for x in self.terms)

    def of_moves(self, variables: np.ndarray, layout: Layout) -> np.ndarray:
        """`table_of` the states with these `lifted` variables."""
        each = [self.scores.of(variables, verb) for verb in range(len(layout.verbs))]
        return table_of(np.round(each, self.digits + 1), layout)  # Equal sums tie in any order.

    def table(self, layout: Layout, states: States) -> np.ndarray:
        return self.of_moves(lifted(self.terms, layout, states), layout)

    def narrowed(self) -> Self:
        """With only the variables that it asks about, and weights of four digits."""
        used = {0} | {d for _, conjunction in self.scores.rules for d, *_ in conjunction}
        for number in reversed(range(len(self.terms))):
            used |= {d for d, *_ in self.terms[number].when if number in used}
        places = {d: place for place, d in enumerate(sorted(used))}

        def moved(conjunction: Conjunction) -> Conjunction:
            return tuple((places[d], low, high, negated) for d, low, high, negated in conjunction)

        terms = [self.terms[d]._replace(when=moved(self.terms[d].when)) for d in places]
        rules = [(verb, moved(conjunction)) for verb, conjunction in self.scores.rules]
        return type(self)(terms, RuleSum(rules, self.scores.weights.round(self.digits)))

    def rows(self, verbs: Sequence[str]) -> list[Plain]:
        """One for each rule: by verb, with its constant first and then the largest weights."""
        pairs = sorted(
            zip(*self.scores, strict=True), key=lambda x: (x[0][0], bool(x[0][1]), -abs(x[1]))
        )
        return [
            {"action": verbs[verb], "weight": float(weight), "when": text(conjunction, self.terms)}
            for (verb, conjunction), weight in pairs
        ]

    def to_dict(self) -> Plain:
        rules, weights = self.scores
        return {
            "terms": [x.to_dict() for x in self.terms],
            "rules": rules,
            "weights": weights.tolist(),
        }

    @classmethod
    def from_dict(cls, plain: Plain) -> Self:
        rules = [(verb, tuple(map(tuple, conjunction))) for verb, conjunction in plain["rules"]]
        return cls(
            list(map(Term.from_dict, plain["terms"])), RuleSum(rules, np.array(plain["weights"]))
        )
