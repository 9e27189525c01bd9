"""Candidates beside the direct learner, and the choice among them by real returns.

The *direct* learner is Q(λ) on the real steps, and learns throughout. After each stage of the run,
every other candidate learns from all transitions so far, and may propose a policy that then acts in
its place. At the end, each settles on paired episodes whether it is the result.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np

from ... import status
from ..._backend.devices import Placement, copied
from ..._backend.pytrees import T
from ...experience.transitions import Transitions
from ...features.base import Snapshot
from ...report.statistics import Interval
from ...saving import snapshots
from ..q_lambda.group import SolvingGroup
from ..q_lambda.plan import SolvingPlan
from ..q_lambda.state import ValueModel
from .archive import Archive
from .trials import play_off


class Stage(NamedTuple):
    ends: float  # as a share of the real steps
    progress: float  # the share of a candidate's work that is due then; 0 during the warm-up


STAGES = Stage(0.15, 0.08), Stage(0.3, 0.16), Stage(0.5, 0.26), Stage(0.75, 0.38), Stage(1, 1)
RANDOM_WARM_UP = (0.08,)  # Steps are random until then, since greed passes rare rewards by.


class Proposal(NamedTuple):
    policy: ValueModel
    ready: np.ndarray  # bool[seed]: where it is to act


class Candidate(Protocol):
    """A way to a policy for each seed of a `Race`. It is called on the host."""

    warm_up: tuple[float, ...]  # the shares of the steps at which it can lead before any stage

    def update(self, transitions: list[Transitions], progress: float) -> Proposal | None:
        """Learn from each seed's steps so far."""

    def settle(self) -> None:
        """Take the lead or give it up, after the last stage."""

    def arrays(self) -> Snapshot: ...
    def restore(self, saved: Snapshot) -> None: ...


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
        self.led = np.ones(len(seeds), bool)  # where the `guide` acts, which at first knows nothing
        super().__init__(plan, placement, seeds)
        self.guide, self.archive = copied(self.state.model), Archive.of(self.state.buffer, 0)
        self.candidates, self._trial_steps = [enter(self) for enter in entrants], Snapshot()

    @property
    def leader(self) -> ValueModel:
        own, guide = self.state.model, self.guide
        if not self.led.any():
            return own
        guided = own._replace(table=guide.table, running=guide.running, heads=guide.heads)
        return _by_seed(self.led, guided, own)

    def follow(self, proposal: Proposal) -> None:
        self.guide = _by_seed(proposal.ready, copied(proposal.policy), self.guide)
        self.led = self.led | proposal.ready

    def transitions(self) -> list[Transitions]:
        """Each seed's real steps so far."""
        seeds, actions = range(len(self.seeds)), self.budget.problem.actions
        return [self.archive.transitions(i, self.budget.num_envs, actions.flags) for i in seeds]

    def lead_over(self, rival: ValueModel, steps: np.ndarray) -> list[Interval]:
        """The leader's lead in discounted return, from at most so many real steps of each seed."""
        pairs = zip(self.choosers(self.leader), self.choosers(rival), strict=True)
        each = zip(pairs, np.asarray(self.budget.keys)[self.seeds], steps, strict=True)
        leads, spent = zip(*(play_off(self.budget.env, *given) for given in each), strict=True)
        earlier = self._trial_steps.get("steps.trial", 0)
        self._trial_steps = {"steps.trial": earlier + np.array(spent, np.int64)}
        return list(leads)

    def _end_stage(self, progress: float) -> None:
        self.led, transitions = np.zeros_like(self.led), self.transitions()
        for candidate in self.candidates:
            if proposal := candidate.update(transitions, progress):
                self.follow(proposal)
        if progress == 1:
            for candidate in self.candidates:
                candidate.settle()

    def _learn_from(self, begin: int, end: int) -> None:
        plan = self.plan
        warm_up = [share for candidate in self.candidates for share in candidate.warm_up]
        stages = [*(Stage(share, 0) for share in warm_up or RANDOM_WARM_UP), *STAGES]
        progress_at = {
            min(plan.steps, math.ceil(ends * plan.steps / plan.every) * plan.every): progress
            for ends, progress in stages
        }
        while begin < end:
            room = (begin // plan.every + plan.segments // self.budget.num_envs) * plan.every
            stop = min(end, room, *(step for step in progress_at if step > begin))
            first = int(self.state.buffer.written[0])
            super()._learn_from(begin, stop)
            self.archive = self.archive.then(Archive.of(self.state.buffer, first))
            if stop in progress_at and not np.any(self.status() & status.ENVIRONMENT_FAULT):
                self._end_stage(progress_at[stop])
            begin = stop

    def arrays(self) -> Snapshot:
        """The leader stands where a plain run has its model."""
        own = {"direct": self.state.model, "diary": self.archive, "visits": {"led": self.led}}
        found = super().arrays() | snapshots.flatten(own) | self._trial_steps
        for candidate in self.candidates:
            found |= candidate.arrays()
        return found

    def restore(self, saved: Snapshot, step: int) -> None:
        direct = snapshots.overlay(self.state.model, saved, "direct")
        direct = self._indexed(self.placement.put(direct))
        super().restore(saved, step)
        self.guide, self.state = self.state.model, self.state._replace(model=direct)
        self.archive = snapshots.unflatten(self.archive, saved, "diary")
        self.led = np.array(saved["visits.led"])
        if self.finished and "steps.trial" in saved:
            self._trial_steps = {"steps.trial": saved["steps.trial"]}
        for candidate in self.candidates:
            candidate.restore(saved)
