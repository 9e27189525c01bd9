"""The plan of `solve`: every size follows from the steps."""

import dataclasses
import math
from collections.abc import Sequence

import jax
import numpy as np

from ..._backend.devices import Placement
from ..._backend.fusion import Device
from ...features.conditions.codes import codebook
from ...features.conditions.discovery import STRETCH
from ...features.conditions.table import initial_conditions, widths
from ...results.run import Request
from ...running.plan import Budget, Plan
from ...settings import per_seed
from .loop import SolvingSpec
from .solver import GROWING, Solver

ROUNDS = 30  # of discovery
MOST_ENVS = 16
USUAL_MEMORY = 1 << 19  # The default keeps a quarter of the steps, but no more than this.


def default_envs(steps: int) -> int:
    """Few enough that each lives through many episodes."""
    return min(MOST_ENVS, 1 << max(0, (steps // 8000).bit_length() - 1))


@dataclasses.dataclass(frozen=True, eq=False)
class SolvingPlan(Plan):
    agent: Solver

    @classmethod
    def of(cls, budget: Budget, solver: Solver) -> "SolvingPlan":
        per_seed(solver, len(budget.keys))
        discoveries = min(8000, max(64, round(600 * (budget.steps / 1e6) ** (2 / 3))))
        memory = min(USUAL_MEMORY, max(budget.steps // 4, min(budget.steps, 20_000)))
        filled = solver.replace(
            features=solver.features.fitted(
                budget.problem.variables, discoveries * solver.discovery
            ),
            discount=budget.env.discount if solver.discount is None else solver.discount,
            memory=solver.memory or memory,
        )
        return cls(budget, filled, Request({"agent": solver.to_dict()} | budget.request))

    @property
    def every(self) -> int:
        return self.budget.num_envs * STRETCH

    @property
    def stretches(self) -> int:
        return self.budget.num_envs * math.ceil((self.agent.memory or 1) / self.every)

    @property
    def window(self) -> int:
        return min(self.stretches, max(16_000 // STRETCH, self.stretches // 8))

    def spec(self, placement: Placement) -> SolvingSpec:
        budget, problem = self.budget, self.budget.problem
        return SolvingSpec(
            world=budget.world,
            sizes=problem.sizes,
            widths=widths(problem.variables),
            num_actions=len(problem.action_names),
            num_envs=budget.num_envs,
            stretches=self.stretches,
            window=self.window,
            kernels=placement.alone,
            simple=placement.fuse,
        )

    def rounds_by(self, step: int) -> int:
        """How many rounds of discovery are due once `step` transitions are done."""
        return min(ROUNDS, int(ROUNDS * step / (GROWING * self.budget.steps)))

    def is_due(self, begin: int, end: int) -> bool:
        """Whether a round of discovery falls in these transitions."""
        return self.rounds_by(end) > self.rounds_by(begin)

    def ceiling(self, step: int) -> int:
        """The most features at that step: each round adds an equal share of room."""
        initial = len(initial_conditions(self.budget.problem.variables))
        room = (self.agent.features.max_features or 0) - initial
        return initial + room * self.rounds_by(step) // ROUNDS * self.agent.discovery

    def footprint(self) -> dict[str, int]:
        sizes, actions = self.budget.problem.sizes, len(self.budget.problem.action_names)
        book = codebook(sizes)
        step = 2 * (len(book.members) * book.dtype.itemsize + 4 * math.ceil(actions / 32)) + 30
        # The memory is held up to three times while it is saved.
        needs = {"memory": 3 * step * self.stretches * STRETCH}
        needs["replay"] = 2 * step * self.every * self.agent.replay
        return (
            needs | self.agent.features.footprint(sizes, actions) | self.budget.footprint(STRETCH)
        )

    def spread(self, devices: Sequence[Device] | None) -> tuple[Placement, np.ndarray]:
        """On a CPU, each seed has a group of its own, since their loops differ in length."""
        placement = Placement.on(devices)
        simple = placement.fuse and not self.obstacles()
        placement = Placement(placement.devices, simple, alone=placement.fuse)
        return placement, placement.deal(len(self.budget.keys), jax.process_count(), 2)
