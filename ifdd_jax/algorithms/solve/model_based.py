"""The model-based candidate: it learns a world model after each stage, and plans in that."""

import numpy as np

from ..._backend.pytrees import lane, stacked
from ...experience.rollouts import Player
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
    still_serves,
)
from ...model.rules import ModelParameters
from ...report.statistics import UNKNOWN, Interval
from ..q_lambda.plan import MODELLED_STEPS, SolvingPlan
from ..q_lambda.planning import Planner, explores_in_model, span_of
from .race import Candidate, Proposal, Race

PATIENCE = 3  # After so many poor models in a row, it is dropped.


class ModelBasedCandidate(Candidate):
    """`plan` is that of the planner. Every seed's model also learns from the `logged` steps."""

    def __init__(self, plan: SolvingPlan, logged: Transitions | None, race: Race) -> None:
        self.plan, self.logged, self.race = plan, logged, race
        self.inputs = Inputs(race.budget.problem)
        self.failures = np.zeros(len(race.seeds), np.int32)
        self.leads = np.array([UNKNOWN] * len(race.seeds))  # over the direct learner
        self.world: tuple[ModelParameters, Judgement] | None = None
        self.planner: Planner | None = None

    def _new_planner(self, parameters: ModelParameters) -> Planner:
        return Planner(self.plan, self.race.placement, self.race.seeds, parameters)

    def _is_out(self, has_ended: bool) -> bool:
        """Whether no seed can have a plan in the end."""
        faults = self.world[1].fault if self.world and has_ended else 0
        return bool(np.all((self.failures >= PATIENCE) | (faults != SOUND)))

    def _model_of(
        self, seed: int, real: Transitions, final: bool
    ) -> tuple[ModelParameters, Judgement]:
        if self.world:
            earlier = lane(self.world, seed)
            # A rare find hardly moves a score, and yet the next plan must know of it.
            may_stay = not final and not self.race.plan.probe.rare
            if self.failures[seed] >= PATIENCE or (
                may_stay and still_serves(self.inputs, *earlier, real)
            ):
                return earlier
        return examined(self.inputs, real, final)

    def update(self, progress: float) -> Proposal | None:
        """Propose the planner's policy where the model can be trusted."""
        if self._is_out(False):
            return None
        race, found, spans = self.race, [], []
        with race.on_host():
            for seed, own in enumerate(race.transitions()):
                own = Transitions.joined(filter(None, [self.logged, own]))
                own = own.with_lags(race.budget.problem)
                found.append(self._model_of(seed, own, progress == 1))
                spans.append(span_of(own.steps.reward, self.plan.probe.offset))
        parameters, (_, faults) = self.world = stacked(found)
        self.failures = np.where(faults >= NON_MARKOV, self.failures + 1, 0)
        if self._is_out(progress == 1):
            race.give_up(model=0)
        searching = (faults == UNREWARDED) & explores_in_model(self.inputs) & (progress < 1)
        if not (trusted := (faults == SOUND) | searching).any():
            return None
        planner = self.planner = self.planner or self._new_planner(parameters)
        seeks = searching | bool(race.plan.probe.rare and explores_in_model(self.inputs))
        planner.improve(parameters, np.array(spans), progress, seeks)
        return Proposal(planner.state.model, trusted & (np.asarray(planner.status()) == 0))

    def review(self) -> None:
        """Most of the planning is still to come, and is spared where the plan has been outrun."""
        if self.world and (lost := self.race.outrun & self.race.led).any():
            self.failures = np.where(lost, PATIENCE, self.failures)
            self._drop(lost)
        if self._is_out(False):
            self.race.give_up(model=0)

    def _drop(self, lost: np.ndarray) -> None:
        assert self.world
        parameters, judgement = self.world
        self.world = parameters, judgement._replace(fault=np.where(lost, OUTDONE, judgement.fault))
        self.race.led = self.race.led & ~lost

    def settle(self) -> None:
        """A model may miss something that no held-out step shows, but its policy's returns do.

        With few steps the plan is usually ahead, so it has the benefit of the doubt.
        """
        if not (steps := (race := self.race).plan.trials.model) or not self.world:
            return
        rivals = [Player(race.budget.env, choose) for choose in race.choosers(race.state.model)]
        self.leads = np.array([x.discounted for x in race.play_off(rivals, steps * race.led)])
        doubt = max(0, 1 - race.budget.steps / MODELLED_STEPS)
        errors = np.array([Interval(*lead).standard_error for lead in self.leads])
        self._drop(self.leads[:, 0] < -doubt * errors)

    def arrays(self) -> Snapshot:
        """After the last stage there is no planner."""
        found = {"visits.failures": self.failures, "trial.model": self.leads} | as_arrays(
            self.world
        )
        if self.world and self.race.step < self.race.modelled:
            planner = self.planner or self._new_planner(self.world[0])
            found |= {f"planner.{name}": array for name, array in planner.arrays().items()}
            found["planner.step"] = np.full(len(self.failures), planner.step)
        return found

    def _fits(self, saved: Snapshot) -> bool:
        """An earlier release may have planned for longer."""
        return bool(saved["planner.step"][0] <= self.plan.steps)

    def restore(self, saved: Snapshot) -> None:
        self.failures = np.array(saved["visits.failures"])
        if "world.rules.counts" not in saved:
            return
        parameters, _ = self.world = from_arrays(self.inputs, saved)
        if self.race.finished:
            self.leads = np.asarray(saved.get("trial.model", self.leads))
        if self._is_out(self.race.step >= self.race.modelled):
            self.race.give_up(model=0)
        if (
            "planner.step" in saved
            and saved["curves.planned"][0] == self.race.budget.steps
            and self._fits(saved)
        ):
            own = {
                k.removeprefix("planner."): x for k, x in saved.items() if k.startswith("planner.")
            }
            self.planner = self._new_planner(parameters)
            self.planner.restore(own, int(saved["planner.step"][0]))
