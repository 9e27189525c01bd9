"""Shared rules alone: on several instances, or where no flat learner can take the problem."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import cast

import jax
import numpy as np

from ..._backend.defaults import Device
from ..._backend.devices import Placement
from ..._backend.pytrees import lane
from ...envs.base import MAX_VARIABLES, whole
from ...experience import sampling
from ...experience.choosing import at_random
from ...experience.python_envs import AnyEnvironment, beside_instances
from ...experience.rollouts import Player, longest_episode, opened
from ...experience.steps import Scores
from ...experience.transitions import Transitions
from ...features.base import Snapshot
from ...features.conditions.table import MAX_VALUES
from ...objects.instances import arrangements, laid_out
from ...results.priority import PriorityRule
from ...results.run import Request, Run
from ...running.plan import Budget, Plan
from ...running.seed_group import SeedGroup
from ...saving import snapshots
from ...spaces.problem import Problem
from ..q_lambda.solver import Solver
from ..shared.evidence import STEP_ROWS
from ..shared.learner import KEPT_VALUES, SharedLearner, World
from .objects import discount_of, embedded, likeliest_world

FLAT_PARTS = 256  # With more, a flat learner would only cost time.
MOST_INSTANCES = 32


def is_too_large(env: AnyEnvironment) -> bool:
    """Whether it has objects, and too many for a flat learner."""
    problem = Problem.of(env)
    is_wide = len(problem.sizes) > MAX_VARIABLES or sum(problem.sizes) > MAX_VALUES
    return (is_wide or len(problem.actions.heads) > FLAT_PARTS) and bool(arrangements(env))


@dataclasses.dataclass(frozen=True, eq=False)
class SharingPlan(Plan):
    """Shared rules alone, on one instance or several. A given `start` is set against them."""

    worlds: Sequence[World] = ()
    given: Transitions | None = None  # random steps of the first instance
    start: PriorityRule | None = None

    @property
    def every(self) -> int:
        return max(1, self.budget.steps // 50)

    def footprint(self) -> dict[str, int]:
        kept = sum(min(KEPT_VALUES, self.budget.steps * len(x.env.variables)) for x in self.worlds)
        return {"steps": 40 * kept + 1000 * STEP_ROWS}

    def obstacles(self) -> list[str]:
        return []

    def spread(self, devices: Sequence[Device] | None) -> tuple[Placement, np.ndarray]:
        placement = Placement(Placement.on(devices).devices[:1], False, False, alone=True)
        return placement, placement.deal(len(self.budget.keys), jax.process_count(), 2)


def plan_sharing(
    envs: Sequence[AnyEnvironment],
    budget_in: Callable[[AnyEnvironment], Budget],
    solver: Solver,
    start: object,
    saved: Run | None,
) -> SharingPlan:
    """Check the instances, and take some random steps of the first."""
    whole("the number of instances", len(envs), 1, MOST_INSTANCES)
    if start is not None and not isinstance(start, PriorityRule):
        raise ValueError("where shared rules learn alone, start must be a PriorityRule")
    if isinstance(first := likeliest_world(envs[0], None), str):
        raise ValueError(
            f"only shared rules learn from several instances or very large ones, but {first}"
        )
    budget, given = budget_in(first.env), None
    if saved and "objects.rule" in saved.arrays:
        arrangement = saved.priority_rule()._arrangement
    else:
        with opened(first.env) as batch:
            count = min(sampling.STEPS, math.ceil(budget.steps / (10 * len(envs))))
            given = sampling.sampled_steps(batch, at_random(0), count, longest_episode(first.env))
        arrangement = cast(World, likeliest_world(envs[0], given)).arrangement
    like = start.layout if start else first.layout, start.problem if start else budget.problem
    worlds = []
    for number, env in enumerate(envs):
        if not (found := laid_out(env, arrangement, *like)):
            raise ValueError(f"instance {number} declares no objects")
        worlds.append(World(*found, arrangement))
    request = Request({"agent": solver.to_dict()} | budget.request)
    request |= {"instances": [world.layout.digest for world in worlds]}
    discount = first.env.discount if solver.discount is None else solver.discount
    return SharingPlan(
        budget, solver.replace(discount=discount, max_features=1), request, worlds, given, start
    )


class SharingGroup(SeedGroup):
    """Its curves are those of the first instance."""

    def __init__(self, plan: SharingPlan, placement: Placement, seeds: np.ndarray) -> None:
        super().__init__(plan.budget, placement, seeds)
        self.before = len(plan.given.first) if plan.given else 0
        given = max(1, plan.budget.steps - self.before), discount_of(plan), plan.given
        self.learners = [
            SharedLearner(plan.worlds, key, *given) for key in np.asarray(plan.budget.keys)[seeds]
        ]
        for learner in self.learners:
            learner.starts = [plan.start.priorities] if plan.start else []

    def rehearsals(self) -> list[Callable[[], object]]:
        return []

    def learn(self, begin: int, end: int) -> None:
        with self.on_host():
            for learner in self.learners:
                beside_instances(self.budget.env, learner.learn_to, end - self.before)

    def status(self) -> jax.Array:
        return jax.numpy.zeros(len(self.seeds), np.int32)

    def scores(self, step: int, horizon: int, episodes: int) -> tuple[Scores, np.ndarray]:
        if not episodes or not horizon:
            return self.no_scores()
        players = (Player(self.budget.env, x.policy().choose) for x in self.learners)
        played = [self.mean_scores(k, player, step, episodes) for k, player in enumerate(players)]
        return Scores(*np.array(played, np.float32).T), self.no_scores()[1]

    def measure(self, step: int, horizon: int) -> Snapshot:
        scores, faults = beside_instances(self.budget.env, self.rationed_scores, step, horizon)
        counts = np.array([len(x.policy().priorities.scores.rules) for x in self.learners])
        return scores._asdict() | {
            "feature_counts": counts,
            "td_errors": np.nan * counts,
            "faults": faults,
        }

    def arrays(self) -> Snapshot:
        zeros, sizes = np.zeros(len(self.seeds), np.int32), self.budget.problem.sizes
        found = snapshots.join([lane(learner.arrays(), None) for learner in self.learners])
        found |= {
            name: zeros
            for name in ("model.status", "model.table.full", "model.episodes", "steps.bins")
        }
        return (
            found
            | embedded([learner.policy() for learner in self.learners])
            | {
                "objects.kept": zeros == 0,
                "model.scale": zeros + 1,
                "clipped": np.zeros((len(zeros), len(sizes)), np.int32),
                "steps.probe": zeros + self.before,
                "steps.evaluation": self.evaluated.round().astype(np.int64),
            }
        )

    def restore(self, saved: Snapshot, step: int) -> None:
        self.before, self.evaluated = (
            int(saved["steps.probe"][0]),
            np.array(saved["steps.evaluation"], float),
        )
        for number, learner in enumerate(self.learners):
            learner.steps = max(1, self.budget.steps - self.before)
            learner.restore(lane(saved, number))
            if step == self.budget.steps:
                learner.best = PriorityRule.embedded(
                    self.budget.problem, saved["objects.rule"][number]
                ).priorities

    def close(self) -> None:
        for learner in self.learners:
            learner.closing.close()
        super().close()
