"""The plan of `train`."""

import dataclasses
import math
from collections.abc import Sequence

import jax
import numpy as np

from ..._backend.defaults import Device
from ..._backend.devices import Placement
from ..._backend.pytrees import is_traced
from ...experience.simulator import Simulator
from ...results.run import Request
from ...running.plan import Budget, Plan
from ...settings import per_seed
from .agent import Agent
from .contract import check_parts
from .head_start import digest, with_room
from .loop import TrainingSpec
from .model import HeadStart

MAX_ROUNDS = 1024  # Longer chunks take several calls, so that their records stay small.


@dataclasses.dataclass(frozen=True, eq=False)
class TrainingPlan(Plan):
    agent: Agent
    spec: TrainingSpec
    start: HeadStart | None
    simple: bool  # whether the agent's parts can be fused

    @classmethod
    def of(cls, budget: Budget, agent: Agent, start: HeadStart | None = None) -> "TrainingPlan":
        """Check the agent against the problem, and fill in its defaults."""
        if not isinstance(agent, Agent):
            raise ValueError(f"agent must be an Agent, such as Agent(IFDD()), not {agent!r}")
        if unbinned := getattr(budget.env, "unbinned", None):
            raise ValueError(unbinned)
        per_seed(agent, len(budget.keys))
        env, sizes, num_envs = budget.env, budget.problem.sizes, budget.num_envs
        asked = {"agent": None if is_traced(agent) else agent.to_dict(), "start": digest(start)}
        agent = agent.replace(
            features=with_room(agent.features, sizes, budget.steps, start),
            discount=env.discount if agent.discount is None else agent.discount,
        )
        simple = check_parts(agent, sizes, int(env.num_actions), start)
        rounds = math.ceil(agent.features.interval / num_envs)
        spec = TrainingSpec(
            world=budget.world,
            sizes=sizes,
            num_actions=int(env.num_actions),
            num_envs=num_envs,
            history=agent.history(int(env.horizon)),
            every=rounds * num_envs,
            rounds=min(rounds, MAX_ROUNDS) if isinstance(budget.world, Simulator) else 1,
        )
        return cls(budget, agent, Request(asked | budget.request), spec, start, simple)

    @property
    def every(self) -> int:
        return self.spec.every

    @property
    def per_seed(self) -> Agent:
        return per_seed(self.agent, len(self.budget.keys))

    def footprint(self) -> dict[str, int]:
        spec, copies = self.spec, 2 * (1 + len(self.agent.td_rule.extras))
        tables = self.agent.features.footprint(spec.sizes, spec.num_actions)
        # The tables are held twice while the result is gathered.
        needs = {name: copies * size for name, size in tables.items()}
        return needs | self.budget.footprint(spec.rounds + spec.history)

    def obstacles(self) -> list[str]:
        return super().obstacles() + ["an operation in your extension"] * (not self.simple)

    def spread(self, devices: Sequence[Device] | None) -> tuple[Placement, np.ndarray]:
        world, groups = self.budget.world, None
        placement = Placement.on(devices, not self.obstacles())
        if not isinstance(world, Simulator):
            groups = 1  # Python steps these environments, so threads would only queue.
        elif not placement.on_cpu:
            groups = (
                placement.served_groups(len(self.budget.keys)) if self.agent.features.on_host else 1
            )
        elif not placement.fuse:
            groups = 1  # Unfused code pays for each operation, and so needs wide batches.
        return placement, placement.deal(len(self.budget.keys), jax.process_count(), groups)
