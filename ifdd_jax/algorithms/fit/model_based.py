"""Model-based offline RL: a world model of a log, and a policy that is planned in it."""

import dataclasses

import jax
import numpy as np

from ..._backend.pytrees import lane
from ...analysis.evaluator import Evaluator
from ...experience.logs.log import Log
from ...model.environment import Model
from ...model.inputs import Inputs, obstacle
from ...model.judging import UNLEARNED, examined
from ...model.rules import ModelParameters
from ...policy.linear import LinearPolicy
from ...report.statistics import compare
from ..offline import behaviour
from ..offline.fold import Fold
from ..offline.learning import World
from ..offline.methods import Learned
from ..q_lambda.planning import Planner, planner_plan, span_of
from ..q_lambda.solver import Solver

FEWEST_ROWS, MOST_ROWS = 1000, 120_000  # of a log; of those that a model learns from
WIDE = 48  # With more variables, a model for each fold takes too long to be the default.
HORIZON = 1000  # if the log shows none
CHOICE = 0.5  # the least share of the legal actions that the log must have tried
UNTRIED = 0.01  # the share of the log's states in which the plan may take an untried action
FOLD_ROWS = 4000  # A fold plans as long as for so many rows at most.
EPISODES, PROBES = 400, 8192


def hindrance(log: Log, asked_for: bool) -> str | None:
    """Why a log gets no model."""
    if len(log) < FEWEST_ROWS and not asked_for:
        return "it is too short"
    if (log.states.obs[:, log.problem.observations.in_units] < 0).any():
        return "a continuous variable has missing values"
    if len(log.problem.sizes) > WIDE and not asked_for:
        return "it is too wide"
    return obstacle(log.problem)


class LogPlanner:
    def __init__(self, log: Log, discount: float) -> None:
        facts = {"horizon": log.horizon or HORIZON, "discount": float(discount)}
        self.problem = dataclasses.replace(log.problem, environment=log.problem.environment | facts)

    def learn_model(self, log: Log) -> World:
        steps = log.sample(np.random.default_rng(0), MOST_ROWS).transitions()
        return examined(Inputs(self.problem), steps)

    def _plan(self, fold: Fold, rules: ModelParameters, rows: int) -> Learned:
        keys = fold.generator.integers(1 << 32, size=(1, 2), dtype=np.uint32)
        plan, each = planner_plan(self.problem, False, keys, rows, Solver()), lane(rules, None)
        placement, lanes = plan.spread(None)
        each = lane(each, (seeds := lanes[0, 0]))
        planner = Planner(plan, placement, seeds, each)
        planner.improve(each, np.full(len(seeds), span_of(fold.train.steps.reward)), 1)
        table, weights, stopped, _ = lane(jax.device_get(planner.standing()), 0)
        return Learned(table, weights[: table.count], weights[: table.count], [], bool(stopped))

    def learn(self, fold: Fold) -> Learned:
        """The planned policy of a fold that only judges it."""
        parameters, _ = self.learn_model(fold.train)
        return self._plan(fold, parameters, min(len(fold.train), FOLD_ROWS))

    def _leads(self, fold: Fold, model_free: Learned) -> bool:
        """Whether a plan from half of the episodes is ahead, in a model of the other half."""
        first, second = fold.train.split(fold.generator, 0.5)
        if not len(second) or (judge := self.learn_model(second))[1].fault == UNLEARNED:
            return False
        planned = self.learn(dataclasses.replace(fold, train=first))
        evaluator, returns = Evaluator(self.problem, Model(self.problem, *judge), None), []
        for each in (planned, model_free):
            weights = np.pad(each.weights, [(0, each.table.capacity - len(each.weights)), (0, 0)])
            policy = LinearPolicy(self.problem, each.table, weights.astype(np.float32))
            longest = int(4 / (1 - fold.fitter.discount + 1e-3))
            returns.append(
                evaluator.play(policy.choose, EPISODES, 0, longest).scores.discounted_returns
            )
        return compare(*returns).is_positive

    def better(self, fold: Fold, world: World, model_free: Learned) -> Learned | None:
        """The planned policy, if it keeps to what the log has tried, and beats the cautious one."""
        log = fold.train
        some = log.part(np.arange(0, len(log), 1 + len(log) // PROBES))
        (obs, legal), action = some.steps[:2]
        in_support = behaviour.supported(fold.chances(some), legal, action, len(log))
        if world[1].fault or in_support.sum() <= CHOICE * legal.sum():
            return None
        if not self._leads(fold, model_free):
            return None
        found = self._plan(fold, world[0], len(log))
        chosen = found.choose(some.steps.state)
        if found.diverged or (~in_support[np.arange(len(obs)), chosen]).mean() > UNTRIED:
            return None
        return found if fold.stays(found) else None
