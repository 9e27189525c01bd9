"""`solve` with few steps: visit the problem, learn a model of it, plan in that, and visit again.

The *direct* learner learns from the real steps throughout, as it does with no model. It acts, and
is the result, wherever neither the planner nor the user's start leads.
"""

import dataclasses
import math

import jax
import jax.numpy as jnp
import numpy as np

from ... import status
from ..._backend.devices import Placement, copied
from ..._backend.pytrees import T, lane, stacked
from ...experience.transitions import Transitions
from ...features.base import Snapshot
from ...model.inputs import Inputs
from ...model.judging import (
    NON_MARKOV,
    OUTDONE,
    SOUND,
    UNREWARDED,
    Judgement,
    as_arrays,
    examined,
    from_arrays,
)
from ...model.rules import ModelParameters
from ...saving import snapshots
from .diary import Diary
from .group import SolvingGroup
from .loop import ValueModel
from .plan import SolvingPlan
from .planning import Planner, span_of
from .starts import Start
from .trials import lead

# Where each visit ends, as a share of the real steps, and the share of the planning after it.
ITERATIONS = (0.15, 0.08), (0.3, 0.16), (0.5, 0.26), (0.75, 0.38), (1, 1)
LESSONS = 0.01, 0.05  # the shares at which a start is imitated anew. It leads the first visit.
WANDERING = (0.08,)  # Without one, steps are random until then, since greed passes rare rewards by.
PATIENCE = 2  # After so many poor models in a row, only the last visit tries again.


@dataclasses.dataclass(frozen=True)
class Means:
    """What a run has besides its direct learner."""

    planning: SolvingPlan | None
    start: Start | None


def _by_seed(which: np.ndarray, new: T, old: T) -> T:
    if which.all() or not which.any():
        return new if which.all() else old
    return jax.tree.map(
        lambda a, b: jnp.where(which.reshape(-1, *[1] * (a.ndim - 1)), a, b), new, old
    )


def _acting_as(model: ValueModel, other: ValueModel) -> ValueModel:
    return model._replace(table=other.table, running=other.running, heads=other.heads)


class ModelBasedGroup(SolvingGroup):
    def __init__(
        self, plan: SolvingPlan, means: Means, placement: Placement, seeds: np.ndarray
    ) -> None:
        self.led = np.ones(len(seeds), bool)  # where the `guide` acts, which at first knows nothing
        super().__init__(plan, placement, seeds)
        self.means, self.inputs = means, Inputs(plan.budget.problem.deriving(()))
        self.guide = copied(self.state.model)
        self.diary, self.failures = Diary.of(self.state.buffer, 0), np.zeros(len(seeds), np.int32)
        self.planner: Planner | None = None
        self.world: tuple[ModelParameters, Judgement] | None = None
        self.trial = Snapshot()

    @property
    def leader(self) -> ValueModel:
        own = self.state.model
        return _by_seed(self.led, _acting_as(own, self.guide), own) if self.led.any() else own

    def _lead(self, which: np.ndarray, model: ValueModel) -> None:
        self.guide, self.led = _by_seed(which, copied(model), self.guide), self.led | which

    def _real(self) -> list[Transitions]:
        return [
            self.diary.real(i, self.budget.num_envs, self.inputs.flags)
            for i in range(len(self.seeds))
        ]

    def _plan(self, planning: SolvingPlan, share: float) -> None:
        """Learn each seed's model, and let the planner lead where that can be trusted."""
        logged, found = self.means.start.logged if self.means.start else None, []
        reals = [Transitions.joined(filter(None, [logged, x])) for x in self._real()]
        with self.on_host():
            for i, real in enumerate(reals):
                kept = self.world if self.failures[i] >= PATIENCE and share < 1 else None
                found.append(lane(kept, i) if kept else examined(self.inputs, real))
        rules, (_, faults) = self.world = stacked(found)
        self.failures = np.where(faults >= NON_MARKOV, self.failures + 1, 0)
        # Before any reward, a continuous model still shows the way to where no step has been.
        searching = (faults == UNREWARDED) & self.inputs.real.any() & (share < 1)
        if (trusted := (faults == SOUND) | searching).any():
            self.planner = self.planner or Planner(planning, self.placement, self.seeds, rules)
            self.planner.improve(rules, np.array([span_of(x.steps.reward) for x in reals]), share)
            self._lead(trusted & (np.asarray(self.planner.status()) == 0), self.planner.state.model)

    def _imitation(self, start: Start) -> tuple[ValueModel, np.ndarray]:
        """A model that acts as the start does, and in what share of the states."""
        with self.on_host():
            like = jax.device_get(self.state.model)
            found = [
                start.imitation(self.plan, lane(like, i), real)
                for i, real in enumerate(self._real())
            ]
        model, agrees = stacked(found)
        return self.placement.put(model), np.asarray(agrees)

    def _against(self, other: ValueModel, which: np.ndarray, steps: int) -> tuple:
        """The leader's lead over another in those seeds, and its standard error."""
        pairs = zip(self.choosers(self.leader), self.choosers(other), strict=True)
        each = zip(pairs, np.asarray(self.budget.keys)[self.seeds], steps * which, strict=True)
        mean, error, spent = np.array([lead(self.budget.env, *x) for x in each]).T
        self.trial["steps.trial"] = self.trial.get("steps.trial", 0) + spent.astype(np.int64)
        return mean, error

    def _try_direct(self) -> None:
        """A model may miss something that no held-out step shows, but its policy's returns do."""
        assert self.world
        mean, error = self._against(self.state.model, self.led, self.plan.trials[0])
        (rules, judgement), lost = self.world, mean < -error
        self.world = rules, judgement._replace(fault=np.where(lost, OUTDONE, judgement.fault))
        self.led = self.led & ~lost

    def _try(self, start: Start) -> None:
        """Keep the start, unless the result does as well. A plan has the benefit of the doubt."""
        model, agrees = self._imitation(start)
        mean, error = self._against(model, np.ones_like(self.led), self.plan.trials[1])
        kept = mean <= np.where(self.led & np.isfinite(error), -error, 0)
        self._lead(kept, model)
        self.trial |= {"start.kept": kept, "start.agrees": np.where(kept, agrees, 1)}

    def _after_iteration(self, share: float | None) -> None:
        """`share` is that of the planning, or None within the first visit."""
        planning, start = self.means.planning, self.means.start
        self.led = np.zeros_like(self.led)
        if start and share is None:
            self._lead(~self.led, self._imitation(start)[0])
        if planning and share:
            self._plan(planning, share)
        if planning and share == 1 and self.plan.trials[0]:
            self._try_direct()
        if start and share == 1:
            self._try(start)

    def _learn_from(self, begin: int, end: int) -> None:
        plan, early = self.plan, LESSONS if self.means.start else WANDERING
        shares = [*((x, None) for x in early), *ITERATIONS]
        iterations = {
            min(plan.steps, math.ceil(x * plan.steps / plan.every) * plan.every): y
            for x, y in shares
        }
        while begin < end:
            room = (begin // plan.every + plan.segments // self.budget.num_envs) * plan.every
            stop = min(end, room, *(x for x in iterations if x > begin))
            first = int(self.state.buffer.written[0])
            super()._learn_from(begin, stop)
            self.diary = self.diary.then(Diary.of(self.state.buffer, first))
            if stop in iterations and not np.any(self.status() & status.ENVIRONMENT_FAULT):
                self._after_iteration(iterations[stop])
            begin = stop

    def arrays(self) -> Snapshot:
        """The leader stands where a plain run has its model. A finished run has no planner."""
        own = {
            "direct": self.state.model,
            "diary": self.diary,
            "visits": {"led": self.led, "failures": self.failures},
        }
        found = super().arrays() | snapshots.flatten(own) | self.trial | as_arrays(self.world)
        if self.means.planning and self.world and self.step < self.plan.steps:
            planner = self.planner or Planner(
                self.means.planning, self.placement, self.seeds, self.world[0]
            )
            found |= {f"planner.{name}": x for name, x in planner.arrays().items()}
            found["planner.step"] = np.full(len(self.seeds), planner.step)
        return found

    def restore(self, saved: Snapshot, step: int) -> None:
        direct = self._indexed(
            self.placement.put(snapshots.overlay(self.state.model, saved, "direct"))
        )
        super().restore(saved, step)
        self.guide, self.state = self.state.model, self.state._replace(model=direct)
        self.diary = snapshots.unflatten(self.diary, saved, "diary")
        self.led, self.failures = (np.array(saved[f"visits.{x}"]) for x in ("led", "failures"))
        if self.step == self.plan.steps:
            self.trial = {
                k: x for k, x in saved.items() if k.startswith("start.") or k == "steps.trial"
            }
        if not self.means.planning or "world.rules.counts" not in saved:
            return
        rules, _ = self.world = from_arrays(self.inputs, saved)
        if "planner.step" in saved and saved["curves.planned"][0] == self.budget.steps:
            self.planner = Planner(self.means.planning, self.placement, self.seeds, rules)
            own = {
                k.removeprefix("planner."): x for k, x in saved.items() if k.startswith("planner.")
            }
            self.planner.restore(own, int(saved["planner.step"][0]))
