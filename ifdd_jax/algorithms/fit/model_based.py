"""Model-based offline RL: a world model of a log, and a policy that is planned in it."""

import dataclasses

import jax
import numpy as np

from ..._backend.pytrees import lane
from ...analysis.evaluator import Evaluator
from ...experience.logs.log import Log
from ...model.environment import Model
from ...model.inputs import Inputs, obstacle
from ...model.judging import Judgement, examined
from ...model.rules import ModelParameters
from ...policy.linear import LinearPolicy
from ...report.statistics import interval
from ...spaces.problem import Problem
from ..solve.planning import Planner, planner_plan, span_of
from ..solve.solver import Solver
from . import behaviour
from .fold import Fold
from .methods import Learned

FEWEST_ROWS, MOST_ROWS = 1000, 120_000  # of a log; of those that a model learns from
HORIZON = 1000  # if the log shows none
CHOICE = 0.5  # the least share of the legal actions that the log must have tried
UNTRIED = 0.01  # the share of the log's states in which the plan may take an untried action
FOLD_ROWS = 4000  # A fold plans as long as for so many rows at most.
EPISODES, PROBES = 400, 8192


def timed(log: Log, discount: float) -> Problem:
    """The log's problem, with the time limit and the discount of an environment."""
    facts = {"horizon": log.horizon or HORIZON, "discount": float(discount)}
    return dataclasses.replace(log.problem, environment=log.problem.environment | facts)


def hindrance(log: Log, asked_for: bool) -> str | None:
    """Why a log gets no model."""
    if len(log) < FEWEST_ROWS and not asked_for:
        return "it is too short"
    if (log.states.obs[:, Inputs(log.problem).real] < 0).any():
        return "a continuous variable has missing values"
    return obstacle(log.problem, asked_for)


def modelled(log: Log, problem: Problem) -> tuple[ModelParameters, Judgement]:
    steps = log.sample(np.random.default_rng(0), MOST_ROWS).transitions()
    return examined(Inputs(problem), steps)


def _plan(fold: Fold, problem: Problem, rules: ModelParameters, rows: int) -> Learned:
    keys = fold.generator.integers(1 << 32, size=(1, 2), dtype=np.uint32)
    plan, each = planner_plan(problem, False, keys, rows, Solver()), lane(rules, None)
    placement, lanes = plan.spread(jax.local_devices()[:1])
    each = lane(each, (seeds := lanes[0, 0]))
    planner = Planner(plan, placement, seeds, each)
    planner.improve(each, np.full(len(seeds), span_of(fold.train.steps.reward)), 1)
    table, weights, stopped, _ = lane(jax.device_get(planner.standing()), 0)
    return Learned(table, weights[: table.count], weights[: table.count], [], bool(stopped))


def of_fold(fold: Fold, problem: Problem) -> Learned:
    return _plan(fold, problem, modelled(fold.train, problem)[0], min(len(fold.train), FOLD_ROWS))


def better(
    fold: Fold, problem: Problem, world: tuple[ModelParameters, Judgement], model_free: Learned
) -> Learned | None:
    """The planned policy, if it keeps to what the log has tried, and beats the cautious one."""
    log = fold.train
    some = log.part(np.arange(0, len(log), 1 + len(log) // PROBES))
    (obs, legal), action = some.steps[:2]
    in_support = behaviour.supported(fold.chances(some), legal, action, len(log))
    if world[1].fault or in_support.sum() <= CHOICE * legal.sum():
        return None
    found = _plan(fold, problem, world[0], len(log))
    chosen = found.choose(some.steps.state)
    if found.diverged or (~in_support[np.arange(len(obs)), chosen]).mean() > UNTRIED:
        return None
    evaluator, returns = Evaluator(problem, Model(problem, *world), None), []
    for each in (found, model_free):
        weights = np.pad(each.weights, [(0, each.table.capacity - len(each.weights)), (0, 0)])
        policy = LinearPolicy(problem, each.table, weights.astype(np.float32))
        longest = int(4 / (1 - fold.fitter.discount + 1e-3))
        returns.append(
            evaluator.play(policy.choose, EPISODES, 0, longest).scores.discounted_returns
        )
    lead = interval(returns[0] - returns[1])
    return found if lead.mean > lead.margin else None
