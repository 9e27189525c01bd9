"""Candidates beside the direct learner, and the choice among them by real returns.

The *direct* learner is Q(λ) on the real steps, and learns throughout. After each stage of the run,
every other candidate learns from all transitions so far, and may propose a policy. That policy then
takes turns with the direct learner, so that each gets the steps that show its own mistakes. At the
end, each candidate settles on paired episodes whether it is the result.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ... import status
from ..._backend.devices import Placement, copied
from ..._backend.pytrees import T, lane, stacked
from ...experience.rollouts import Player
from ...experience.steps import Scores
from ...experience.transitions import Transitions
from ...features.base import Snapshot
from ...model.inputs import Inputs
from ...saving import snapshots
from ...settings import Plain, per_seed
from ..q_lambda.group import SolvingGroup
from ..q_lambda.plan import MODELLED_STEPS, SolvingPlan
from ..q_lambda.planning import explores_in_model
from ..q_lambda.solver import Solver
from ..q_lambda.state import ValueModel
from .archive import Archive
from .trials import Verdict, play_off


class Stage(NamedTuple):
    ends: float  # as a share of the real steps that candidates learn from
    progress: float  # the share of a candidate's work that is due then


STAGES = Stage(0.15, 0.08), Stage(0.3, 0.16), Stage(0.5, 0.26), Stage(0.75, 0.38), Stage(1, 1)


class Proposal(NamedTuple):
    policy: ValueModel
    ready: np.ndarray  # bool[seed]: where it is to lead


class Candidate:
    """A way to a policy for each seed of a `Race`. It is called on the host."""

    def begin(self) -> None:
        """Take any real steps that come before those of the direct learner."""

    def update(self, progress: float) -> Proposal | None:
        """Learn from the race's `transitions` so far."""
        return None

    def review(self) -> None:
        """Halfway, `give_up` the steps that are kept for it, if it is out of the race."""

    def settle(self) -> None:
        """Take the lead or give it up, at the end of the run."""

    def arrays(self) -> Snapshot:
        raise NotImplementedError

    def restore(self, saved: Snapshot) -> None:
        raise NotImplementedError


def saved_warm_up(saved: Snapshot) -> Transitions | None:
    """The steps that a race began with, if its file has them."""
    return lane(snapshots.transitions(saved, "warm_up"), 0) if "warm_up.first" in saved else None


def _by_seed(which: np.ndarray, new: T, old: T) -> T:
    if which.all() or not which.any():
        return new if which.all() else old
    return jax.tree.map(
        lambda a, b: jnp.where(which.reshape(-1, *[1] * (a.ndim - 1)), a, b), new, old
    )


class Race(SolvingGroup):
    """The direct learner of a group of seeds, with the `entrants` that it makes into candidates."""

    def __init__(
        self,
        plan: SolvingPlan,
        entrants: Sequence[Callable[["Race"], Candidate]],
        placement: Placement,
        seeds: np.ndarray,
    ) -> None:
        self.led = np.zeros(len(seeds), bool)  # where the `guide` is ahead of the direct learner
        self.outsiders = dict[int, Player]()  # by lane: results that no `ValueModel` can hold
        self.outrun = np.zeros(len(seeds), bool)  # where one was clearly ahead of the leader
        self.foreign: Transitions | None = None  # [seed, step]: what other candidates have played
        super().__init__(plan, placement, seeds)
        self.guide, self._begin = copied(self.state.model), 0  # the step at which a turn began
        self._guided = self.solver  # how the `guide` explores
        if plan.planning and explores_in_model(Inputs(plan.budget.problem)):
            self._guided = placement.put(per_seed(self.solver.replace(novelty=0.0), len(seeds)))
        self._stages, self.modelled = self._timetable()
        self._halfway = -(-plan.steps // (2 * plan.every)) * plan.every
        self._halfway = min(self._halfway, plan.steps)
        buffer, self.trial_steps = self.state.buffer, np.zeros(len(seeds), np.int64)
        self.archive = Archive.of(buffer, int(buffer.written[0])) if plan.planning else None
        self.candidates = [enter(self) for enter in entrants]

    def _timetable(self) -> tuple[dict[int, float], int]:
        """The progress at the end of each stage, and the last such step.

        A progress of 0 begins the direct learner's turn. Its share grows with the budget, as does
        its chance to be the result.
        """
        plan, found, begin = self.plan, dict[int, float](), 0
        total = min(plan.before + plan.steps, MODELLED_STEPS)
        share = min(0.5, self.budget.steps / (self.budget.steps + MODELLED_STEPS))
        for ends, progress in STAGES if plan.planning else ():
            chunks = max(1, math.ceil((ends * total - plan.before) / plan.every))
            end = min(plan.steps, chunks * plan.every)
            found.setdefault(end - int(share * (end - begin) / plan.every) * plan.every, 0)
            found[end], begin = progress, end
        return found, begin

    @property
    def leader(self) -> ValueModel:
        own, guide = self.state.model, self.guide
        if not self.led.any():
            return own
        guided = own._replace(table=guide.table, running=guide.running, heads=guide.heads)
        return _by_seed(self.led, guided, own)

    @property
    def acting(self) -> tuple[ValueModel, Solver]:
        begun = max((step for step in self._stages if step <= self._begin), default=self.modelled)
        if not self.led.any() or self._stages[begun] in (0, 1):
            return super().acting
        return self.leader, _by_seed(self.led, self._guided, self.solver)

    def transitions(self) -> list[Transitions]:
        """Each seed's real steps so far."""
        assert self.archive
        given, before = (self.budget.num_envs, self.budget.problem.actions.flags), self.plan.warm_up
        each = (
            (before, lane(self.foreign, i), self.archive.transitions(i, *given))
            for i in range(len(self.seeds))
        )
        return [Transitions.joined(x.for_a_model() for x in filter(None, own)) for own in each]

    def take_in(self, each: Sequence[Transitions]) -> None:
        """Let the learners have the steps that a candidate has taken for each seed."""
        each = [lane(own, np.s_[: min(len(x.first) for x in each)]) for own in each]
        self._take_in(each)
        joined = (filter(None, [lane(self.foreign, k), own]) for k, own in enumerate(each))
        self.foreign = stacked(list(map(Transitions.joined, joined))) if self.archive else None

    def give_up(self, **left: int) -> None:
        """The steps that were kept for a candidate go to the direct learner, but those `left`."""
        self.plan = self.plan.replace(trials=self.plan.trials._replace(**left))
        if "model" not in left:  # A model is to learn from them too.
            self._stages, self.modelled = self._timetable()

    def play_off(self, rivals: Sequence[Player], steps: np.ndarray) -> list[Verdict]:
        """The leader's lead over a rival, from so many real steps of each seed."""
        ours = [Player(self.budget.env, choose) for choose in self.choosers(self.leader)]
        ours = [self.outsiders.get(number, player) for number, player in enumerate(ours)]
        keys = np.asarray(self.budget.keys)[self.seeds]
        verdicts = self.by_lane(lambda k: play_off(ours[k], rivals[k], keys[k], int(steps[k])))
        self.trial_steps = self.trial_steps + np.array([x.steps for x in verdicts], np.int64)
        return verdicts

    def _end_stage(self, progress: float) -> None:
        self.led = np.zeros_like(self.led)
        for candidate in self.candidates:
            if proposal := candidate.update(progress):
                self.guide = _by_seed(proposal.ready, copied(proposal.policy), self.guide)
                self.led = self.led | proposal.ready

    def _is_sound(self) -> bool:
        return not np.any(self.status() & status.ENVIRONMENT_FAULT)

    def learn(self, begin: int, end: int) -> None:
        for candidate in self.candidates if begin == 0 else ():
            candidate.begin()
        while (step := self.step) < (stop := self.plan.own(end)):  # A trial may be given up.
            self._begin, first = step, int(self.state.buffer.written[0])
            if step < self.modelled:  # The replay buffer must not forget what the archive lacks.
                chunks = step // self.plan.every + self.plan.segments // self.budget.num_envs
                stop = min(stop, chunks * self.plan.every, *(x for x in self._stages if x > step))
            stop = min(stop, self._halfway) if step < self._halfway else stop
            self._learn_from(step, stop)
            if self.archive and step < self.modelled:
                self.archive = self.archive.then(Archive.of(self.state.buffer, first))
            if self._stages.get(stop) and self._is_sound():
                self._end_stage(self._stages[stop])
            if stop == self._halfway and self._is_sound():
                for candidate in reversed(self.candidates):
                    candidate.review()
        self.finished = end == self.budget.steps
        for candidate in self.candidates if self.finished and self._is_sound() else ():
            candidate.settle()

    def scores(self, step: int, horizon: int, episodes: int) -> tuple[Scores, np.ndarray]:
        scores, faults = super().scores(step, horizon, episodes)
        found = np.array(scores)
        for number, player in self.outsiders.items() if episodes and horizon else ():
            found[:, number] = self.mean_scores(number, player, step, episodes)
        return Scores(*found), faults

    def arrays(self) -> Snapshot:
        """The leader stands where a plain run has its model."""
        own = Plain(
            direct=self.state.model,
            diary=self.archive,
            foreign=self.foreign,
            visits={"led": self.led},
        )
        if self.foreign:  # Those of other groups may be longer.
            own["foreign_steps"] = np.full(len(self.seeds), self.foreign.first.shape[1])
        if self.archive and (before := self.plan.warm_up):
            own["warm_up"] = lane(lane(before, None), np.zeros(len(self.seeds), int))
        found = super().arrays() | snapshots.flatten(own) | {"steps.trial": self.trial_steps}
        for candidate in self.candidates:
            found |= candidate.arrays()
        return found

    def restore(self, saved: Snapshot, step: int) -> None:
        direct = snapshots.overlay(self.state.model, saved, "direct")
        direct = self._indexed(self.placement.put(direct))
        super().restore(saved, step)
        self.guide, self.state = self.state.model, self.state._replace(model=direct)
        self.archive = self.archive and snapshots.unflatten(self.archive, saved, "diary")
        if "foreign.first" in saved:
            count = saved["foreign_steps"].min()
            self.foreign = lane(snapshots.transitions(saved, "foreign"), np.s_[:, :count])
        self.led = np.array(saved["visits.led"]) & bool(self._stages)
        if self.finished:
            self.trial_steps = np.asarray(saved.get("steps.trial", self.trial_steps))
        for candidate in self.candidates:
            candidate.restore(saved)
        self.step = self.plan.own(step)
