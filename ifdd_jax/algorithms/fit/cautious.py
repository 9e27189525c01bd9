"""The default method of `fit`: fitted Q-iteration that leaves the logger only on evidence.

The policy follows Q + β·(the logger's logits). β is at least of the order of Q's standard error,
and is raised until the policy hardly ever chooses an action that the log leaves untried. Targets
follow that policy, and rounds of discovery read their errors.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ...experience.logs.log import Log
from ...features.conditions.design import Block, Design
from .behaviour import chances, supported
from .methods import Fitter, Learned, Round
from .regression import FIRST_RIDGE, Regression

ROUNDS, MOST_ROWS = 12, 120_000  # of discovery, and of the log in each
UNTRIED = 0.002  # the share of the log's states in which an untried action may be chosen
SPREAD = 4.0  # the least β, in standard errors
WORK, FEWEST, MOST = 5e8, 6, 30  # multiplications in a round, and its iterations
SETTLED = 0.1  # the share of decisions that may still change in the last iteration
PROBES = 8192


class Estimate(NamedTuple):
    weights: np.ndarray  # of Q
    prior: np.ndarray  # for the next round's `Regression`
    errors: np.ndarray = np.zeros(0)  # of the steps
    pull: float = 0.0  # β
    moving: float = 0.0  # the share of the decisions that changed in the last iteration


def least_pull(
    q: np.ndarray, logits: np.ndarray, tried: np.ndarray, errors: np.ndarray, caution: float
) -> float:
    """β. An illegal action has the logit −∞."""
    floor = caution * SPREAD * errors.std() * (q.shape[1] / len(errors)) ** 0.5
    pull, states = max(floor, 1e-6 * float(q.std()), 1e-30), np.arange(len(q))
    for _ in range(100):
        if (~tried[states, (q + pull * logits).argmax(1)]).mean() <= UNTRIED:
            break
        pull *= 1.3
    return pull


def _iterate(
    log: Log, design: Design, start: Estimate, logger: np.ndarray, fitter: Fitter, effort: int
) -> Estimate:
    regression, steps, legal = Regression(log, design, start.prior), log.steps, log.states.legal
    phi = regression.phi
    actions = legal.shape[1]
    probes = np.s_[: len(log) : 1 + len(log) // PROBES]
    weights, logits = design.widened(start.weights), phi.times(design.widened(logger))
    probing = design.matrix(log.states.obs[probes])
    chance = chances(logits[probes], legal[probes])
    tried = supported(chance, legal[probes], steps.action[probes], len(log))
    logits[~legal] = -np.inf
    reach, values = log.reach(fitter.discount), np.zeros((2, len(legal)), np.float32)
    bounds = reach * min(0, steps.reward.min()), reach * max(0, steps.reward.max())
    going_on, chosen = np.where(steps.terminated, 0, fitter.discount), np.zeros(len(legal), int)
    iterations = effort * int(np.clip(WORK / (phi.entries + 30 * len(log)) / actions, FEWEST, MOST))
    errors, pull, earlier = steps.reward, 1e-30, 0.0

    def choose(block: Block) -> None:
        """Note the policy's action, its Q and that of the logged one."""
        q = block.phi @ single
        chosen[block.rows] = best = (q + np.float32(pull) * logits[block.rows]).argmax(1)
        values[:, block.rows] = q[np.arange(len(q)), best], q[:, block.group % actions]

    for turn in range(iterations + 1):
        if fitter.caution and turn in (0, 1, 3, iterations // 2, iterations):
            pull = least_pull(probing.times(weights), logits[probes], tried, errors, fitter.caution)
        before, single = chosen.copy(), weights.astype(np.float32, "C")
        phi.each(choose, actions)
        earlier = float((before != chosen).mean()) if turn < iterations else earlier
        targets = steps.reward + going_on * values[0, log.ahead].clip(*bounds)
        errors = targets - values[1, : len(log)]
        weights = regression(targets, weights) if turn < iterations else weights
    return Estimate(weights, regression.likeliest_prior(weights, errors), errors, pull, earlier)


def cautious(
    log: Log,
    design: Design,
    logits: np.ndarray,
    fitter: Fitter,
    generator: np.random.Generator,
    report: Callable[[Round], None],
) -> Learned:
    """`logits` are the weights of the logger's, in the features that `design` has so far."""
    found = Estimate(np.zeros_like(logits), FIRST_RIDGE * np.eye(logits.shape[1]))
    share = -(-(design.ceiling - design.count) // ROUNDS)
    for turn in range(ROUNDS):
        part = log.sample(generator, MOST_ROWS)
        found = _iterate(part, design, found, logits, fitter, 1)
        report(Round.of(design.count, found.errors))
        rows = part.steps.state.obs, part.steps.action, found.errors
        if not design.grow(*rows, share, turn + 1) and turn > 2:
            break
    weights, _, errors, pull, moving = _iterate(log, design, found, logits, fitter, 4)
    report(Round.of(design.count, errors))
    troubles = [
        f"the fit has not settled: {moving:.0%} of its decisions changed in the last iteration; "
        "lower the discount, or give more rows"
    ] * (moving > SETTLED)
    values, logits = design.widened(weights), design.widened(logits)
    q = design.matrix(log.states.obs[:: 1 + len(log) // PROBES]).times(values)
    diverged = not log.plausible(q, fitter.discount)
    return Learned(design.table, values + pull * logits, values, troubles, diverged)
