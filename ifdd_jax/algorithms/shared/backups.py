"""Approximate value iteration in a linear expectation model whose rules all objects share.

    Q(s, a) = Σᵢ [ρ(xᵢ) + b(xᵢ)] + Σₖ A(xₖ, verb),    V(s) = Σᵢ v(xᵢ)

The sums go over the objects i and the moves k, and x has an object's variables. ρ is its share of
the reward, b its discounted next v if it is left alone, and A what a move adds to the reward and to
the next v of the objects near it. The luck of all others then never enters A, and each step has as
many samples of b as there are objects. v is fitted to whole states, so it takes in what an object
does to others, however far away.
"""

from collections.abc import Sequence

import numpy as np

from ..._backend.regression import ridge_inverse
from ...objects.lifting import Term
from ...objects.regression import RuleSum, Samples, improved
from .evidence import Evidence, joined

SWEEPS = 12  # in a round
OWN = 0.1  # the weight of each object's own error beside that of its state, as a ridge
LEAST_OF_VALUES, LEAST_OF_SCORES = 1e-5, 3e-4  # the shares of a variance that a rule must explain
VALUE_RULES, SCORE_RULES = 48, 30


def _solved(left: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """The inverse of left·columnsᵀ, with a small ridge."""
    gram = left.astype(float) @ columns.T
    return ridge_inverse(gram, 1e-6 * abs(gram.diagonal()) + 0.1)


def _least_squares(columns: np.ndarray, targets: np.ndarray) -> np.ndarray:
    return _solved(columns, columns) @ (columns @ targets.T.astype("f4"))


class SharedModel:
    """The rules of ρ with the cost of each move, of v, of b and of A."""

    def __init__(self, verbs: int, discount: float, generator: np.random.Generator) -> None:
        self.verbs, self.discount, self.generator = verbs, np.float32(discount), generator
        self.reward = self.value = self.idle = self.scores = RuleSum()

    def update(self, each: Sequence[Evidence], terms: Sequence[Term]) -> None:
        """A round of discovery for each of the four, and some sweeps."""

        def better(old: RuleSum, samples: Samples, target: np.ndarray, *sizes: float) -> RuleSum:
            least, most = sizes or (LEAST_OF_VALUES, VALUE_RULES)
            return improved(old, samples, target, terms, self.generator, least, int(most))

        def gains(scores: np.ndarray) -> np.ndarray:
            parts = np.split(scores, np.cumsum([len(x.probes.group) for x in each])[:-1], 1)
            return np.hstack([x.gains(own) for x, own in zip(each, parts, strict=True)])

        paid = joined([x.paid for x in each], [len(x.reward) for x in each])
        self.reward = better(self.reward, paid, np.hstack([x.reward for x in each]))

        probes = joined([x.probes for x in each], [len(x.legal) for x in each])
        assert probes.owner is not None
        rewards = self.reward.of(probes.lifted)
        scores = np.array([self.scores.of(probes.lifted, verb) for verb in range(self.verbs)])
        targets = np.bincount(probes.owner, rewards + self.idle.of(probes.lifted) + gains(scores))
        self.value = better(self.value, probes, targets)

        now, after = (joined([x.idle[k] for x in each], ()) for k in range(2))
        ahead = self.discount * np.hstack([x.idle_goes_on for x in each])
        self.idle = better(self.idle, now, ahead * self.value.of(after.lifted))

        # v and b now share their rules, and b = `transition` · v.
        rules = list(dict.fromkeys([*self.value.rules, *self.idle.rules]))
        weights = np.pad(self.value.weights, (0, len(rules) - len(self.value.rules)))
        transition = _least_squares(
            now.columns(rules, len(ahead)), ahead * after.columns(rules, len(ahead))
        )

        moves = joined([x.moves for x in each], ())
        if not (count := len(moves.group)):
            return
        counts = [len(x.moves.group) for x in each]
        now, after = (joined([x.around[k] for x in each], counts) for k in range(2))
        ahead = self.discount * np.hstack([x.move_goes_on for x in each])
        changes = ahead * after.columns(rules, count) - transition.T @ now.columns(rules, count)
        costs = self.reward.of_rows(moves._replace(group=1 + moves.group))
        self.scores = better(
            self.scores, moves, costs + weights @ changes, LEAST_OF_SCORES, SCORE_RULES
        )
        columns = moves.columns(self.scores.rules, count)
        constant, effects = _least_squares(columns, costs), _least_squares(columns, changes)

        rows = Samples(probes.lifted, probes.group)
        features = rows.columns(rules, len(rewards))
        asked = rows.columns([(0, x) for _, x in self.scores.rules], len(rewards))
        by_verb = np.eye(self.verbs, dtype="f4")[[verb for verb, _ in self.scores.rules]].T
        totals = probes.columns(rules, len(targets))
        for own in np.split(totals, np.cumsum([len(x.legal) for x in each])[:-1], 1):
            own -= own.mean(1, keepdims=True)
        left = OWN * features + totals[:, probes.owner]
        projection = _solved(left, features)
        for _ in range(SWEEPS):
            scores = (by_verb * (constant + effects @ weights).astype("f4")) @ asked
            backed_up = rewards + (transition @ weights).astype("f4") @ features + gains(scores)
            weights = projection @ (left @ backed_up.astype("f4"))
        if abs(weights).max() < 1e30:  # Such sweeps can diverge where a later round's do not.
            self.value, self.idle = RuleSum(rules, weights), RuleSum(rules, transition @ weights)
            self.scores = self.scores._replace(weights=constant + effects @ weights)
