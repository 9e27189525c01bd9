"""Planning: the Q(λ) learner of `solve`, on steps that a world model simulates."""

import dataclasses

import numpy as np

from ..._backend.devices import Placement
from ..._backend.pytrees import Array
from ...features.base import Snapshot
from ...features.conditions.discovery import SEGMENT
from ...model.environment import Model, WorldModel
from ...model.inputs import Inputs
from ...model.rules import ModelParameters, blank
from ...results.run import Request
from ...running.plan import Budget
from ...spaces.problem import Problem
from .group import SolvingGroup
from .plan import MOST_ENVS, RANGED, Probe, SolvingPlan
from .solver import Solver

IMAGINED, MOST_IMAGINED = 100, 1_000_000  # steps: for each real one, and in all
WORK = 1.5e8  # all of them together, by their `_cost`
# What a value that no real step has reached is worth, in spans of the rewards: while rare rewards
# are sought, and in the end.
CURIOUS, CAUTIOUS = 2.0, -0.2


def _cost(problem: Problem, inputs: Inputs, replay: int) -> float:
    """Roughly the time of an imagined step, in that of drawing one discrete variable."""
    drawing = inputs.count + 5 * inputs.real.sum()
    choosing = sum(2 + size / 8 for size in problem.actions.heads.sizes)
    return drawing + (1 + replay) * choosing * (2 + len(problem.sizes) / 8)


def planner_plan(
    problem: Problem,
    dependent: bool,
    keys: Array,
    real_steps: int,
    solver: Solver,
    offset: float = 0.0,
) -> SolvingPlan:
    """`dependent` says whether a part's legal choices depend on the earlier parts."""
    chunk, inputs = MOST_ENVS * SEGMENT, Inputs(problem)
    replay = solver.replay * (RANGED[1] if problem.actions.is_range else 1)
    steps = min(MOST_IMAGINED, IMAGINED * real_steps, int(WORK / _cost(problem, inputs, replay)))
    steps = -(-steps // chunk) * chunk
    keys = np.asarray(keys) ^ np.uint32(0x9E3779B9)  # Chance in the model is not that outside.
    env, world = Model(problem, blank(inputs)), WorldModel(problem, dependent)
    budget = Budget(env, problem, world, keys, steps, MOST_ENVS, (steps,), 0, Request())
    # A continuous model's episodes begin all over, and the bonus would only lead to its edges.
    solver = solver.replace(memory=None, novelty=solver.novelty * (not inputs.real.any()))
    return SolvingPlan.of(budget, solver, probe=Probe(offset=offset))


def explores_in_model(inputs: Inputs) -> bool:
    """Whether an optimistic plan seeks rare rewards, in place of directed exploration.

    A continuous model shows the way to where no step has been. A discrete one knows nothing of an
    untried action, and its plan would only linger at the rarest value that it knows.
    """
    return bool(inputs.real.any())


def span_of(rewards: np.ndarray, offset: float = 0.0) -> np.float32:
    """The usual size of a difference between rewards, to which a rare one adds nothing."""
    usual = np.ptp(np.quantile(rewards, [0.01, 0.99]))
    return np.float32(max(usual, abs(rewards - offset).mean()) or 1)


class Planner(SolvingGroup):
    def __init__(
        self, plan: SolvingPlan, placement: Placement, seeds: np.ndarray, rules: ModelParameters
    ) -> None:
        placement = dataclasses.replace(placement, fuse=placement.kernels)
        super().__init__(plan, placement, seeds, (rules, np.zeros(len(seeds), np.float32)))

    def _met(self) -> Snapshot:
        """None, so that a planner that has played saves the same arrays as one that has not."""
        return {}

    def improve(
        self, rules: ModelParameters, spans: np.ndarray, share: float, seeks: Array | bool = False
    ) -> None:
        """Go on in the worlds of these rules, until this `share` of the planning is done.

        Only a seed that `seeks` rare rewards is optimistic. Where a count can grow without end,
        optimism would lead the real steps ever farther from the rewards.
        """
        plan = self.plan
        bonus = (np.where(seeks, CURIOUS, 0) if share < 1 else CAUTIOUS) * spans
        if share == 1:  # Rules hold at a discrete value however rare, unlike a curve at its ends.
            known = ~Inputs(plan.budget.problem).real[:, None] & (rules.seen > 0)
            rules = rules._replace(seen=np.where(known, np.int32(1 << 30), rules.seen))
        self.state = self.state._replace(parameters=self.placement.put((rules, bonus.astype("f4"))))
        self.learn(self.step, round(share * plan.steps / plan.every) * plan.every)
