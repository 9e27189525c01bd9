"""The contextual bandit learner, the default method of `fit` for single decisions.

It is a ridge regression of the reward, with automatic relevance determination (MacKay, 1992). What
an action adds is small beside the noise of rewards. So ordered variables begin as steps, such as
`age ≥ 30`, under which neighbouring values share evidence. Each family of features has one ridge
for the reward itself and one for the differences between actions, and most drop out.
"""

from collections.abc import Callable

import numpy as np

from ...experience.logs.columns import MOST_EXACT
from ...experience.logs.log import Log
from ...features.conditions.design import Design
from ...features.conditions.table import initial_conditions
from ...features.wording import is_ordered
from ...report.statistics import interval
from .behaviour import CONFIRMING, chances, supported
from .fitted_q import PROBES, least_behaviour_weight
from .methods import Fitter, Learned, Round
from .regression import FREE, Ridge, bundles, likeliest_ridges

ROUNDS, MOST_ROWS = 8, 200_000  # of discovery, and of the log in each
LEAST_Z = 3.0  # A false discovery costs more than in sequences, where errors have more structure.
STEPS, MOST_STEPS = 15, 600  # of a variable; of all
ROWS_A_VALUE = 25  # With fewer, the single values of an ordered variable have no features.
WORK = 1e10, 1.5e9  # multiplications for the ridges: at first, and once they need only be adjusted


def first_conditions(log: Log) -> np.ndarray:
    """[feature, 4], as `initial_conditions`. Steps lie at equal shares of the rows."""
    variables, rows = log.problem.variables, list[tuple]()
    count = int(np.clip(MOST_STEPS // len(variables), 3, STEPS))
    ordered = [
        v.size > 2 and (v.is_binned or (is_ordered(v) and v.size <= MOST_EXACT)) for v in variables
    ]
    for row in initial_conditions(variables).tolist():
        variable = variables[row[0]]
        sparse = variable.is_binned or len(log) < ROWS_A_VALUE * variable.size
        rows += [row] * (row[1] < 0 or not (ordered[row[0]] and sparse))
    for d in np.flatnonzero(ordered):
        values = log.steps.state.obs[:, d]
        shares = np.cumsum(np.bincount(values[values >= 0])) / max(1, (values >= 0).sum())
        lows = np.unique(np.searchsorted(shares, np.arange(1, count + 1) / (count + 1)) + 1)
        rows += [(d, low, variables[d].size, 0) for low in lows if low < variables[d].size]
    return np.array(rows, np.int32)


def _fitted(
    log: Log, design: Design, weight: np.ndarray, ridges: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The weights, the errors, and better `ridges[feature, own or common]`."""
    (obs, legal), action, reward = log.steps[:3]
    actions, phi, families = legal.shape[1], design.matrix(obs, action), design.families
    reward = reward - (mean := np.average(reward, weights=weight))
    grams, sums = bundles(phi, actions, weight), phi.totals(weight * reward, actions)
    new = design.count - len(ridges)
    own, common = np.pad(ridges, ((0, new), (0, 0)), constant_values=10).T
    noise = float(np.mean((weight * reward) ** 2)) or 1.0
    # Where rewards are rare or have long tails, a few rows would look like much evidence.
    bounds = max(0.1, float(np.mean((weight * reward) ** 4)) / noise**2 / 3), 10 * len(log)
    known = len(ridges) > 1
    for _ in range(int(np.clip(WORK[known] / actions / design.count**3, 3 - known, 12))):
        solve = Ridge(grams, own, common)
        (weights, shared), variances = solve(sums), solve.variances()
        mine, ours = (actions - own * variances[0]) * (1 - 1 / actions), 1 - common * variances[1]
        errors = reward - phi.times_own(weights)
        left = max(len(log) - mine.sum() - ours.sum(), len(log) / 4)
        noise = max(float(((weight * errors) ** 2).sum() / left), 1e-6 * noise)
        apart = ((weights - weights.mean(1, keepdims=True)) ** 2).sum(1) / noise
        own = likeliest_ridges(families + 1, mine, apart, bounds)
        own[0] = min(own[0], len(log) / actions)  # The better action wins, however narrowly.
        common = likeliest_ridges(families, ours, shared**2 / noise, bounds)
    weights[0] += mean
    return weights, errors, np.stack([own, common], 1)


def _confirmed(log: Log, q: np.ndarray, logits: np.ndarray, least: float, safe: float) -> float:
    """The least β up to the `safe` one whose further departures the log bears out, taken together.

    Each is too unlikely to be judged alone, but among all of them the logger has tried a few.
    """
    usual, (_, action, reward, *_) = (q + safe * logits).argmax(1), log.steps
    leads = reward - q[np.arange(len(q)), usual]
    for weight in np.geomspace(max(least, 1e-6 * safe), safe, 5)[:-1] if least < safe else ():
        tried = (bolder := (q + weight * logits).argmax(1)) == action
        lead = interval(leads[tried & (bolder != usual)])
        if lead.count >= CONFIRMING and lead.is_positive:
            return float(weight)
    return safe


def fit_bandit(
    log: Log,
    design: Design,
    logits: np.ndarray,
    fitter: Fitter,
    generator: np.random.Generator,
    report: Callable[[Round], None],
) -> Learned:
    """As `fitted_q_iteration`, for a log in which every step terminates."""

    def scored(log: Log) -> np.ndarray:
        found = design.matrix(log.steps.state.obs).times(design.widened(logits))
        return np.where(log.steps.state.legal, found, -np.inf)

    def weight_of(log: Log) -> np.ndarray:
        """Propensities show what the logger knew beyond the variables, which is evened out."""
        weight = np.ones(len(log)) if log.weight is None else log.weight
        if log.propensity is not None:
            usual = chances(scored(log), log.steps.state.legal)[
                np.arange(len(log)), log.steps.action
            ]
            weight = weight * np.minimum(usual / log.propensity, 50)
        return weight / (weight.mean() or 1)

    part, ridges = log.sample(generator, MOST_ROWS), np.array([[10.0, FREE]])
    weight, share = weight_of(part), -(-(design.ceiling - design.count) // (ROUNDS // 2))
    for turn in range(ROUNDS + 1):
        values, errors, ridges = _fitted(part, design, weight, ridges)
        report(Round.of(design.count, errors))
        rows = part.steps.state.obs, part.steps.action, weight * errors
        if turn == ROUNDS or not design.grow(*rows, share, turn + 1):
            break
    if part is not log:
        values, errors, _ = _fitted(log, design, weight_of(log), ridges)
        report(Round.of(design.count, errors))
    probes = log.part(np.arange(0, len(log), 1 + len(log) // PROBES))
    (obs, legal), action, logged = *probes.steps[:2], scored(probes)
    in_support = supported(chances(logged, legal), legal, action, len(log))
    q = design.matrix(obs).times(values)
    behaviour_weight = 0.0
    if fitter.caution:
        safe = least_behaviour_weight(q, logged, in_support, errors, fitter.caution)
        least = least_behaviour_weight(q, logged, legal, errors, fitter.caution)
        behaviour_weight = _confirmed(
            part, design.matrix(part.steps.state.obs).times(values), scored(part), least, safe
        )
    return Learned(
        design.table, values + behaviour_weight * design.widened(logits), values, [], False
    )
