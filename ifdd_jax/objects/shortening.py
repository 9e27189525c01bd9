"""Fewer rules that make the same choices, by backward elimination on some states."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from .layout import Layout
from .lifting import States, lifted
from .priorities import Priorities, greedy
from .regression import RuleSum


class Choices(NamedTuple):
    """Some states of one instance."""

    layout: Layout
    states: States
    legal: np.ndarray  # [state, head, level]


def shorter(whole: Priorities, given: Sequence[Choices]) -> Iterator[tuple[Priorities, float]]:
    """With one rule less each time, and the score that it loses in a state against the `whole`.

    The rule goes that loses least. Its weight may pass to its verb's constant, or in part.
    """
    rules, weights = list(whole.scores.rules), whole.scores.weights.astype("f4")
    tables = []  # for each instance: [rule, state, head, level]
    for layout, states, _ in given:
        variables, alone = (
            lifted(whole.terms, layout, states),
            (RuleSum([x], np.ones(1)) for x in rules),
        )
        tables.append(
            np.array([Priorities(whole.terms, x).of_moves(variables, layout) for x in alone])
        )
    truths = [np.tensordot(weights, x, 1) for x in tables]

    def worth(weights: np.ndarray) -> float:
        total = 0.0
        for (layout, _, legal), table, truth in zip(given, tables, truths, strict=True):
            levels = greedy(np.tensordot(weights, table, 1), legal, layout)
            total += float(np.take_along_axis(truth, levels[..., None], 2).sum((1, 2)).mean())
        return total

    def without(k: int) -> Iterator[np.ndarray]:
        verb, conjunction = rules[k]
        heirs = [rules.index((verb, ()))] if conjunction and (verb, ()) in rules else []
        for share in (0, 0.5, 1)[: 3 if heirs and weights[heirs[0]] else 1]:
            found = weights.copy()
            found[heirs], found[k] = found[heirs] + share * found[k], 0
            yield found

    best = worth(weights) if rules else 0.0
    while np.count_nonzero(weights) > 1:
        weights = max((x for k in np.flatnonzero(weights).tolist() for x in without(k)), key=worth)
        kept = np.flatnonzero(weights)
        own = RuleSum([rules[k] for k in kept], weights[kept].astype(float))
        yield whole._replace(scores=own), best - worth(weights)
