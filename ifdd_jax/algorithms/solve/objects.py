"""Shared rules as a candidate in the race."""

import json
import math
from collections.abc import Sequence
from typing import cast

import numpy as np

from ..._backend.pytrees import lane
from ...analysis.recording import acting
from ...experience import sampling
from ...experience.python_envs import AnyEnvironment, beside_instances
from ...experience.rollouts import Player
from ...experience.transitions import Transitions
from ...features.base import Snapshot
from ...objects.instances import arrangements, laid_out, plainness
from ...objects.lifting import obstacle
from ...report.statistics import UNKNOWN
from ...results.priority import PriorityRule
from ...running.plan import Plan
from ...saving import snapshots
from ...spaces.problem import Problem
from ..q_lambda.solver import Solver
from ..shared.learner import SharedLearner, World
from .race import Candidate, Race

SHARE, LATER_SHARE, FIRST_STEPS, MOST_STEPS = 0.6, 0.1, 24_000, 60_000  # See `first_steps`.
FEWEST_STEPS = 300
LATER = 2  # times their first steps, which they take halfway if they are still in the race
TRYING = 0.5  # the share of their trials' steps that is taken then


def first_steps(steps: int) -> int:
    """Those of shared rules in a race. They need few, and a flat learner catches up with many."""
    return int(min(SHARE * steps, FIRST_STEPS + LATER_SHARE * steps, MOST_STEPS)) // (1 + LATER)


def likeliest_world(env: AnyEnvironment, real: Transitions | None) -> World | str:
    """With the arrangement that some `real` steps bear out best, or else why it has no rules."""
    each = [laid_out(env, k) for k in range(len(arrangements(env)))]
    worlds = [World(*found, k) for k, found in enumerate(each) if found]
    if not worlds:
        return "the environment declares no objects, and its spaces suggest none"
    problem = Problem.of(worlds[0].env)
    if real and len(worlds) > 1:
        worlds.sort(key=lambda x: -plainness(problem, x.layout, real))
    return obstacle(problem, worlds[0].layout) or worlds[0]


def racing_world(env: AnyEnvironment, real: Transitions | None, steps: int) -> World | str:
    """The `likeliest_world`, if shared rules are worth a place in a race there."""
    if isinstance(world := likeliest_world(env, real), str):
        return world
    layout = world.layout
    if all(len(set(layout.target[layout.verb == verb])) < 2 for verb in range(len(layout.verbs))):
        return "no action chooses among objects"
    return world if steps >= FEWEST_STEPS else f"they need {FEWEST_STEPS} steps"


def discount_of(plan: Plan) -> float:
    return float(np.mean(cast(Solver, plan.agent).discount))  # type: ignore[arg-type]


def embedded(rules: Sequence[PriorityRule]) -> Snapshot:
    """Each seed's rule as JSON. They share all but their priorities."""
    headers = (json.dumps(rule.contents()[0] | {"problem": None}).encode() for rule in rules)
    return snapshots.join([{"objects.rule": np.frombuffer(x, np.uint8)[None]} for x in headers])


class ObjectCandidate(Candidate):
    """It takes a third of its steps first, and the rest halfway unless it is clearly behind.

    The other learners learn from those steps too. It is the result unless it is behind in the end,
    since it is short and plays other instances.
    """

    def __init__(self, world: World, given: Transitions | None, race: Race) -> None:
        self.world, self.given, self.race, seeds = world, given, race, len(race.seeds)
        self.first, self.rules = race.plan.probe.objects, list[PriorityRule]()
        both = race.plan.trials.objects - LATER * self.first
        self.halfway_trial = math.floor(TRYING * both)
        self.last_trial = both - self.halfway_trial
        self.learners: Snapshot = {}  # after their first steps
        self.outcome: Snapshot = {
            "objects.waiting": np.ones(seeds, bool),
            "objects.racing": np.ones(seeds, bool),
            "objects.kept": np.zeros(seeds, bool),
            "trial.objects": np.array([UNKNOWN] * seeds),
            "steps.objects": np.zeros(seeds, np.int64),
        }

    def _learned(self, number: int) -> SharedLearner:
        race, is_later = self.race, bool(self.rules)
        key = np.append(np.asarray(race.budget.keys)[race.seeds[number]], [1] * is_later)
        given = self.first * (1 + LATER * is_later), discount_of(race.plan), self.given
        learner = SharedLearner([self.world], key.astype(np.uint32), *given)
        if is_later:
            learner.restore(lane(self.learners, number))
            learner.entrants = [self.rules[number].priorities]
        with learner.closing:
            beside_instances(race.budget.env, learner.learn_to, learner.steps)
        return learner

    def _learn(self) -> list[SharedLearner]:
        learners, problem = self.race.by_lane(self._learned), self.race.budget.problem
        self.rules = [learner.policy() for learner in learners]
        self.outcome["steps.objects"] = np.array([learner.spent for learner in learners], np.int64)
        is_alike = self.rules[0].problem.actions.shape == problem.actions.shape
        if is_alike and all(learner.own for learner in learners):
            own = (Transitions.joined(learner.own) for learner in learners)
            self.race.take_in([sampling.in_bins(x, problem.observations) for x in own])
        return learners

    def begin(self) -> None:
        if not self.rules:
            self.learners = snapshots.join([lane(x.arrays(), None) for x in self._learn()])

    def _players(self) -> list[Player]:
        return [acting(self.race.budget.env, rule, np.zeros(2, np.uint32)) for rule in self.rules]

    def _leads(self, steps: int) -> np.ndarray:
        """[seed]: the leader's lead in the return, with its margin."""
        verdicts = self.race.play_off(self._players(), np.full(len(self.rules), steps))
        self.outcome["trial.objects"] = np.array([verdict.total for verdict in verdicts])
        return np.asarray(self.outcome["trial.objects"]).T[:2]

    def _give_up_if_out(self) -> None:
        if not self.outcome["objects.racing"].any():
            self.race.give_up(objects=self.halfway_trial)

    def review(self) -> None:
        """Seeds that share a group go on together."""
        if not self.outcome["objects.waiting"].any():
            return
        lead, margin = self._leads(self.halfway_trial)
        self.outcome["objects.waiting"] = np.zeros(len(lead), bool)
        self.outcome["objects.racing"] = np.full(len(lead), not (lead > margin).all())
        if self.outcome["objects.racing"].any():
            self._learn()
        self._give_up_if_out()

    def settle(self) -> None:
        if self.outcome["objects.racing"].any():
            lead, margin = self._leads(self.last_trial)
            self.outcome["objects.kept"] = kept = ~(lead > np.nan_to_num(margin) / 2)
            self.race.outsiders |= {k: x for k, x in enumerate(self._players()) if kept[k]}

    def arrays(self) -> Snapshot:
        return self.outcome | self.learners | (embedded(self.rules) if self.rules else {})

    def restore(self, saved: Snapshot) -> None:
        self.outcome |= {name: np.array(saved[name]) for name in self.outcome}
        self.outcome["objects.kept"] &= self.race.finished
        self.learners = {name: x for name, x in saved.items() if name.startswith("shared.")}
        problem = self.race.budget.problem
        self.rules = [PriorityRule.embedded(problem, x) for x in saved.get("objects.rule", ())]
        self._give_up_if_out()
