"""The model-based candidate: it learns a world model after each stage, and plans in that."""

import numpy as np

from ..._backend.pytrees import lane, stacked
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
from ..q_lambda.plan import SolvingPlan
from ..q_lambda.planning import Planner, span_of
from .race import Proposal, Race

PATIENCE = 2  # After so many poor models in a row, only the last stage tries again.


class ModelBasedCandidate:
    """`plan` is that of the planner. Every seed's model also learns from the `logged` steps."""

    warm_up: tuple[float, ...] = ()

    def __init__(self, plan: SolvingPlan, logged: Transitions | None, race: Race) -> None:
        self.plan, self.logged, self.race = plan, logged, race
        self.inputs = Inputs(race.budget.problem.deriving(()))
        self.failures = np.zeros(len(race.seeds), np.int32)
        self.world: tuple[ModelParameters, Judgement] | None = None
        self.planner: Planner | None = None

    def _new_planner(self, parameters: ModelParameters) -> Planner:
        return Planner(self.plan, self.race.placement, self.race.seeds, parameters)

    def update(self, transitions: list[Transitions], progress: float) -> Proposal | None:
        """Propose the planner's policy where the model can be trusted."""
        if not progress:
            return None
        if self.logged:
            transitions = [Transitions.joined([self.logged, own]) for own in transitions]
        found = []
        with self.race.on_host():
            for seed, own in enumerate(transitions):
                kept = self.world if self.failures[seed] >= PATIENCE and progress < 1 else None
                found.append(lane(kept, seed) if kept else examined(self.inputs, own))
        parameters, (_, faults) = self.world = stacked(found)
        self.failures = np.where(faults >= NON_MARKOV, self.failures + 1, 0)
        # Before any reward, a continuous model still shows the way to where no step has been.
        searching = (faults == UNREWARDED) & self.inputs.real.any() & (progress < 1)
        if not (trusted := (faults == SOUND) | searching).any():
            return None
        planner = self.planner = self.planner or self._new_planner(parameters)
        spans = np.array([span_of(own.steps.reward) for own in transitions])
        planner.improve(parameters, spans, progress)
        return Proposal(planner.state.model, trusted & (np.asarray(planner.status()) == 0))

    def settle(self) -> None:
        """A model may miss something that no held-out step shows, but its policy's returns do."""
        if not (steps := (race := self.race).plan.trials.model):
            return
        assert self.world
        leads = race.lead_over(race.state.model, steps * race.led)
        lost = np.array([lead.mean < -lead.standard_error for lead in leads])
        parameters, judgement = self.world
        self.world = parameters, judgement._replace(fault=np.where(lost, OUTDONE, judgement.fault))
        race.led = race.led & ~lost

    def arrays(self) -> Snapshot:
        """A finished run has no planner."""
        found = {"visits.failures": self.failures} | as_arrays(self.world)
        if self.world and not self.race.finished:
            planner = self.planner or self._new_planner(self.world[0])
            found |= {f"planner.{name}": array for name, array in planner.arrays().items()}
            found["planner.step"] = np.full(len(self.failures), planner.step)
        return found

    def restore(self, saved: Snapshot) -> None:
        self.failures = np.array(saved["visits.failures"])
        if "world.rules.counts" not in saved:
            return
        parameters, _ = self.world = from_arrays(self.inputs, saved)
        if "planner.step" in saved and saved["curves.planned"][0] == self.race.budget.steps:
            own = {
                k.removeprefix("planner."): x for k, x in saved.items() if k.startswith("planner.")
            }
            self.planner = self._new_planner(parameters)
            self.planner.restore(own, int(saved["planner.step"][0]))
