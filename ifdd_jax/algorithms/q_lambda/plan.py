"""The plan of the Q(λ) learner: every size follows from the steps."""

import dataclasses
import math
from collections.abc import Sequence
from typing import NamedTuple, Self

import jax
import numpy as np

from ..._backend.defaults import Device
from ..._backend.devices import Placement
from ...analysis.rarity import Rarity
from ...envs.base import Variable
from ...experience.transitions import Transitions
from ...features.conditions.codes import codebook
from ...features.conditions.discovery import SEGMENT
from ...features.conditions.table import MAX_ROWS, Conditions, initial_conditions, widths
from ...results.run import Request, Run
from ...running.plan import Budget, Plan
from ...settings import Plain, per_seed
from .solver import GROWING, Solver
from .spec import SolvingSpec

ROUNDS = 30  # of discovery
MOST_ENVS = 16
RANGED = 6, 4  # A continuous action needs finer states: times the discoveries, and the replay.
SMOOTH_ROOM = 4  # times the discoveries, for a problem with several continuous variables
SHARED = 600  # Parts start with all initial features if they have at most so many together.
LEAST_ROOM = 94  # for the discoveries of one part
MODELLED_STEPS = 100_000  # A model learns from the first real steps, up to so many.
USUAL_MEMORY = 1 << 19  # The default keeps a quarter of the steps, but no more than this.


class Probe(NamedTuple):
    """What the warm-up has shown of the problem. The names are those in a file."""

    steps: int = 0  # of the warm-up, unless they count as those for bins
    rare: Rarity | None = None  # if rewards are sparse
    derived: tuple[Variable, ...] = ()  # that may be worth asking about
    smooth: bool = False
    offset: float = 0.0  # the usual reward, if episodes only end by their time limit
    length: float = 0.0  # the usual steps of an episode
    clock: str = ""  # a variable that counts the steps, if episodes are cut off
    formula: Plain | None = None  # a first one's `weights`, and its `gain` over random amounts
    objects: int = 0  # the steps that shared rules take first, after the warm-up
    undiscounted: bool = False  # γ is 1, and episodes terminate or are cut off

    @property
    def finite(self) -> bool:
        """Whether nothing is earned after the time limit."""
        return bool(self.clock) or self.undiscounted

    @classmethod
    def of_run(cls, run: Run) -> "Probe":
        facts = run.request.get("probe", {})
        rare = facts.get("rare") and Rarity(**facts["rare"])
        return cls(**facts | {"rare": rare, "derived": run.problem.derived})

    def as_dict(self) -> Plain:
        facts = self._asdict() | {"rare": self.rare and self.rare._asdict()}
        return {name: value for name, value in facts.items() if name != "derived"}


class TrialSteps(NamedTuple):
    """The real steps that are kept for settling whether each candidate is the result."""

    model: int = 0
    start: int = 0
    formula: int = 0  # with those of its search
    objects: int = 0  # with their later steps


UNPROBED = Probe()


def default_envs(steps: int) -> int:
    """Few enough that each lives through many episodes."""
    return min(MOST_ENVS, 1 << max(0, (steps // 8000).bit_length() - 1))


@dataclasses.dataclass(frozen=True, eq=False)
class SolvingPlan(Plan):
    agent: Solver
    binning: int = 0  # the steps of the budget that placed the bins
    trials: TrialSteps = TrialSteps()
    most: int = MAX_ROWS  # features, if the table has room for a planner's
    planning: "SolvingPlan | None" = None  # in a model
    probe: Probe = UNPROBED
    warm_up: Transitions | None = None  # the steps before learning, which all seeds share
    is_uniform: bool = False  # All actions of the warm-up were uniformly random.

    @classmethod
    def of(cls, budget: Budget, solver: Solver, binning: int = 0, probe: Probe = UNPROBED) -> Self:
        per_seed(solver, len(budget.keys))
        ranged = budget.problem.actions.is_range
        room, reuse = RANGED if ranged else (SMOOTH_ROOM if probe.smooth else 1, 1)
        discoveries = min(8000, room * max(64, round(600 * (budget.steps / 1e6) ** (2 / 3))))
        memory = min(USUAL_MEMORY, max(budget.steps * reuse // 4, min(budget.steps, 20_000)))
        filled = solver.replace(
            features=solver.features.fitted(
                budget.problem.variables, discoveries * solver.discovery
            ),
            discount=budget.env.discount if solver.discount is None else solver.discount,
            memory=solver.memory or memory,
            replay=min(64, solver.replay * reuse),
        )
        request = Request({"agent": solver.to_dict()} | budget.request)
        return cls(budget, filled, request, binning, probe=probe)

    @property
    def before(self) -> int:
        """The steps that came before learning."""
        return self.binning + self.probe.steps + self.probe.objects

    @property
    def steps(self) -> int:
        """Those that are left to learn from."""
        return max(1, self.budget.steps - self.before - sum(self.trials))

    def own(self, step: int) -> int:
        """How many of them are done at that step of the budget. Chunks end at the same places."""
        return int(np.clip(step - self.before // self.every * self.every, 0, self.steps))

    @property
    def every(self) -> int:
        return self.budget.num_envs * SEGMENT

    @property
    def segments(self) -> int:
        return self.budget.num_envs * math.ceil((self.agent.memory or 1) / self.every)

    @property
    def window(self) -> int:
        # A part learns only where it explores, and smooth values need many small conditions.
        share = 3 if self.budget.problem.actions.shape else 2 if self.probe.smooth else 8
        return min(self.segments, max(16_000 // SEGMENT, self.segments // share))

    def spec(self, placement: Placement) -> SolvingSpec:
        budget, problem = self.budget, self.budget.problem
        in_turn = bool(problem.actions.autoregressive)
        return SolvingSpec(
            world=budget.world,
            sizes=problem.sizes,
            widths=widths(problem.variables),
            num_actions=len(problem.action_names),
            num_envs=budget.num_envs,
            segments=self.segments,
            window=self.window,
            kernels=placement.kernels,
            simple=placement.fuse,
            parts=problem.actions.parts if in_turn or problem.actions.is_range else None,
            autoregressive=in_turn,
            raw_values=budget.raw_values * len(problem.observations.sizes),
            rare=self.probe.rare,
            offset=self.probe.offset,
            finite=self.probe.finite,
        )

    def rounds_by(self, step: int) -> int:
        """How many rounds of discovery are due once `step` transitions are done."""
        return min(ROUNDS, int(ROUNDS * step / (GROWING * self.steps)))

    def is_due(self, begin: int, end: int) -> bool:
        """Whether a round of discovery falls in these transitions."""
        return self.rounds_by(end) > self.rounds_by(begin)

    def ceiling(self, step: int) -> int:
        """The most features at that step: each round adds an equal share of room."""
        initial = len(initial_conditions(self.budget.problem.variables))
        room = min(self.most, self.agent.features.max_features or 0) - initial
        return initial + room * self.rounds_by(step) // ROUNDS * self.agent.discovery

    def heads(self) -> tuple[Conditions, np.ndarray]:
        """The room of each part, and its first conditions. Many parts start with a constant."""
        problem = self.budget.problem
        parts = problem.actions.heads
        first = initial_conditions(problem.variables)
        room = (self.agent.features.max_features or 0) - len(first)
        first = first if len(parts) * len(first) <= SHARED else first[:1]
        Conditions().fitted(parts.variables(problem.variables), 0)  # Refuses too many values.
        return Conditions(
            max_features=len(first) + min(room, max(LEAST_ROOM, room // len(parts)))
        ), first

    def footprint(self) -> dict[str, int]:
        sizes, actions = self.budget.problem.sizes, len(self.budget.problem.action_names)
        book = codebook(sizes)
        step = 2 * (len(book.members) * book.dtype.itemsize + 4 * math.ceil(actions / 32)) + 30
        parts, needs = self.budget.problem.actions.autoregressive, {}
        if parts:
            step += len(book.members) + 2 * len(parts) + parts.exists.size // 8
            needs["the parts"] = (
                len(parts)
                * sum(self.heads()[0].footprint(sizes + parts.sizes, max(parts.sizes)).values())
                + 12 * len(parts) * self.window * SEGMENT
            )
        # The replay buffer is held up to three times while it is saved.
        needs["memory"] = 3 * step * self.segments * SEGMENT
        needs["memory"] += 3 * 32 * self.segments * SEGMENT * bool(self.probe.rare)
        needs["replay"] = 2 * step * self.every * self.agent.replay
        if self.budget.raw_values:
            needs["steps"] = 3 * min(self.budget.steps, MODELLED_STEPS) * (step + 40 * len(sizes))
            needs["the model"] = sum(self.planning.footprint().values()) if self.planning else 0
        return (
            needs | self.agent.features.footprint(sizes, actions) | self.budget.footprint(SEGMENT)
        )

    def spread(self, devices: Sequence[Device] | None) -> tuple[Placement, np.ndarray]:
        """On a CPU, each seed has a group of its own, since their loops differ in length."""
        placement = Placement.on(devices)
        simple = placement.fuse and not self.obstacles()
        placement = Placement(placement.devices, simple, placement.fuse, alone=placement.fuse)
        seeds = len(self.budget.keys)
        return placement, placement.deal(seeds, jax.process_count(), placement.served_groups(seeds))
