"""Behaviour-regularised fitted Q-iteration, the default method of `fit` for sequences.

The policy is greedy in Q(s, a) + β·log π_b(a | s), where π_b is the cloned behaviour policy. β is
at least of the order of Q's standard error, and is raised until the policy hardly ever leaves the
log's support. Targets follow that policy (Ernst et al., 2005), and discovery reads their errors.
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


class FittedQ(NamedTuple):
    weights: np.ndarray  # of Q
    prior: np.ndarray  # for the next round's `Regression`
    errors: np.ndarray = np.zeros(0)  # of the steps
    behaviour_weight: float = 0.0  # β
    moving: float = 0.0  # the share of the decisions that changed in the last iteration


def least_behaviour_weight(
    q: np.ndarray, logits: np.ndarray, in_support: np.ndarray, errors: np.ndarray, caution: float
) -> float:
    """The least β that keeps the policy in support. An illegal action has the logit −∞."""
    floor = caution * SPREAD * errors.std() * (q.shape[1] / len(errors)) ** 0.5
    behaviour_weight, states = max(floor, 1e-6 * float(q.std()), 1e-30), np.arange(len(q))
    for _ in range(100):
        if (~in_support[states, (q + behaviour_weight * logits).argmax(1)]).mean() <= UNTRIED:
            break
        behaviour_weight *= 1.3
    return behaviour_weight


def _iterate(
    log: Log,
    design: Design,
    start: FittedQ,
    behaviour_policy: np.ndarray,
    fitter: Fitter,
    effort: int,
) -> FittedQ:
    regression, steps, legal = Regression(log, design, start.prior), log.steps, log.states.legal
    phi = regression.phi
    actions = legal.shape[1]
    probes = np.s_[: len(log) : 1 + len(log) // PROBES]
    weights, logits = design.widened(start.weights), phi.times(design.widened(behaviour_policy))
    probing = design.matrix(log.states.obs[probes])
    chance = chances(logits[probes], legal[probes])
    in_support = supported(chance, legal[probes], steps.action[probes], len(log))
    logits[~legal] = -np.inf
    reach, values = log.reach(fitter.discount), np.zeros((2, len(legal)), np.float32)
    bounds = reach * min(0, steps.reward.min()), reach * max(0, steps.reward.max())
    going_on, chosen = np.where(steps.terminated, 0, fitter.discount), np.zeros(len(legal), int)
    iterations = effort * int(np.clip(WORK / (phi.entries + 30 * len(log)) / actions, FEWEST, MOST))
    errors, behaviour_weight, earlier = steps.reward, 1e-30, 0.0

    def choose(block: Block) -> None:
        """Note the policy's action, its Q and that of the logged one."""
        q = block.phi @ single
        chosen[block.rows] = best = (q + np.float32(behaviour_weight) * logits[block.rows]).argmax(
            1
        )
        values[:, block.rows] = q[np.arange(len(q)), best], q[:, block.group % actions]

    for turn in range(iterations + 1):
        if fitter.caution and turn in (0, 1, 3, iterations // 2, iterations):
            behaviour_weight = least_behaviour_weight(
                probing.times(weights), logits[probes], in_support, errors, fitter.caution
            )
        before, single = chosen.copy(), weights.astype(np.float32, "C")
        phi.each(choose, actions)
        earlier = float((before != chosen).mean()) if turn < iterations else earlier
        targets = steps.reward + going_on * values[0, log.ahead].clip(*bounds)
        errors = targets - values[1, : len(log)]
        weights = regression(targets, weights) if turn < iterations else weights
    return FittedQ(
        weights, regression.likeliest_prior(weights, errors), errors, behaviour_weight, earlier
    )


def fitted_q_iteration(
    log: Log,
    design: Design,
    logits: np.ndarray,
    fitter: Fitter,
    generator: np.random.Generator,
    report: Callable[[Round], None],
) -> Learned:
    """Learn from a log. `logits` weigh the features of `design` for the behaviour policy."""
    found = FittedQ(np.zeros_like(logits), FIRST_RIDGE * np.eye(logits.shape[1]))
    share = -(-(design.ceiling - design.count) // ROUNDS)
    for turn in range(ROUNDS):
        part = log.sample(generator, MOST_ROWS)
        found = _iterate(part, design, found, logits, fitter, 1)
        report(Round.of(design.count, found.errors))
        rows = part.steps.state.obs, part.steps.action, found.errors
        if not design.grow(*rows, share, turn + 1) and turn > 2:
            break
    weights, _, errors, behaviour_weight, moving = _iterate(log, design, found, logits, fitter, 4)
    report(Round.of(design.count, errors))
    troubles = [
        f"the fit has not settled: {moving:.0%} of its decisions changed in the last iteration; "
        "lower the discount, or give more rows"
    ] * (moving > SETTLED)
    values, logits = design.widened(weights), design.widened(logits)
    q = design.matrix(log.states.obs[:: 1 + len(log) // PROBES]).times(values)
    diverged = not log.plausible(q, fitter.discount)
    return Learned(design.table, values + behaviour_weight * logits, values, troubles, diverged)
