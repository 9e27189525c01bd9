"""What a fixed policy is worth, from episodes of a log that played no part in making it.

The steps in which the logger did what the policy would do give a linear model of the rewards and
of the next features. Followed from the log's first states, it gives the value that LSTD would.
That is a weighted sum of the steps' rewards, so its error is the same sum of their TD errors,
whose spread over episodes gives the interval.
"""

from typing import NamedTuple

import numpy as np
import scipy.linalg
import scipy.special

from ...experience.logs.log import Log
from ...features.conditions.design import Design
from ...features.conditions.table import Conditions
from ...report.statistics import Interval

ROUNDS, MOST_ROWS = 5, 120_000
ROWS_A_FEATURE, MOST_FEATURES = 60, 300
RIDGE = 0.01
LONGEST = 20_000  # steps that the model is followed
FEWEST_EPISODES, FEWEST_STEPS = 10, 100  # the latter weighted by their influence
UNTRIED = 0.05  # the share of the states in which the policy may do what the logger does not


class Valuation(NamedTuple):
    value: Interval | None
    reason: str = ""  # why there is none


class _Model:
    def __init__(
        self, log: Log, actions: np.ndarray, design: Design, discount: float, horizon: int | None
    ) -> None:
        self.steps = steps = np.flatnonzero(actions[: len(log)] == log.steps.action)
        going_on, size = np.where(log.steps.terminated[steps], 0, discount), design.count
        self.now = design.matrix(log.states.obs[steps])
        then = design.matrix(log.steps.after.obs[steps])
        gram, cross = RIDGE * np.eye(size), np.zeros((size, size))
        for (_, rows, a), (_, _, b) in zip(self.now.dense(), then.dense(), strict=True):
            gram = gram + a.T @ a
            cross = cross + discount * (a.T @ (b * (going_on[rows, None] > 0)))
        gram[0, 0] -= RIDGE * bool(len(steps))  # The constant feature is free.
        factor = scipy.linalg.cho_factor(gram)
        ahead = scipy.linalg.cho_solve(factor, cross)
        gain = scipy.linalg.cho_solve(factor, self.now.totals(log.steps.reward[steps])[0])
        starts = design.matrix(log.steps.state.obs[log.first])
        share = starts.totals(np.ones(starts.shape[0]))[0] / starts.shape[0]
        weights, later, visits = np.zeros(size), np.zeros(size), np.zeros(size)
        for _ in range(horizon or LONGEST):
            later, weights = weights, gain + ahead @ weights
            visits, share = visits + share, share @ ahead
            if not 1e-6 < (left := abs(share).max()) < 1e3:
                break
        self.converged = left <= 1e-6 or (horizon is not None and left < 1e3)
        self.first_values = starts.times(weights)
        self.errors = (
            log.steps.reward[steps] + going_on * then.times(later) - self.now.times(weights)
        )
        self.influence = self.now.times(scipy.linalg.cho_solve(factor, visits))


def value_of(
    train: Log,
    held: Log,
    actions: tuple[np.ndarray, np.ndarray],
    untried: float,
    discount: float,
    horizon: int | None,
) -> Valuation:
    """`actions` has the policy's for the rows of each log. `train` only gives the features."""
    episodes = np.unique(held.episode)
    if len(episodes) < FEWEST_EPISODES:
        return Valuation(None, f"only {len(episodes)} episodes are held out")
    if untried > UNTRIED:
        return Valuation(
            None, f"in {untried:.0%} of the states, the logger hardly ever does as it does"
        )
    alike = int((actions[1][: len(held)] == held.steps.action).sum())
    room = min(MOST_FEATURES, alike // ROWS_A_FEATURE)
    design = Design(held.problem, Conditions().fitted(held.problem.variables, room), 1)
    part, theirs = train.part(np.arange(min(len(train), MOST_ROWS))), actions[0][:MOST_ROWS]
    for _ in range(ROUNDS if room else 0):
        model = _Model(part, theirs, design, discount, horizon)
        given = part.states.obs[model.steps], np.zeros(len(model.steps), int), model.errors
        if not model.converged or not design.grow(*given, -(-room // ROUNDS), 1):
            break
    model = _Model(held, actions[1], design, discount, horizon)
    if not model.converged:
        return Valuation(None, "the values do not converge; lower the discount")
    weight = model.influence.astype(np.float64)
    if (effective := weight.sum() ** 2 / ((weight**2).sum() or 1)) < FEWEST_STEPS:
        return Valuation(None, f"it would rest on only about {effective:.0f} of the held-out steps")
    value = float(model.first_values.mean(dtype=np.float64))
    parts = (model.first_values - value) / len(episodes)
    np.add.at(parts, np.searchsorted(episodes, held.episode[model.steps]), weight * model.errors)
    freedom = max(1, len(model.steps) - design.count) / len(model.steps) * (1 - 1 / len(episodes))
    margin = scipy.special.stdtrit(len(episodes) - 1, 0.975) * np.sqrt((parts**2).sum() / freedom)
    return Valuation(Interval(value, float(margin), value, len(episodes)))
