"""What the user has to start from: a rule, an earlier policy or a log."""

import dataclasses
from collections.abc import Callable

import numpy as np

from ..._backend.pytrees import lane
from ...analysis.recording import acting
from ...experience.choosing import PolicyInput, states_of_head
from ...experience.logs.log import Log
from ...experience.logs.reading import read
from ...experience.logs.roles import Reading
from ...experience.logs.sources import Source
from ...experience.python_envs import AnyEnvironment
from ...experience.rollouts import Player
from ...experience.steps import Steps, View
from ...experience.transitions import Transitions
from ...features.base import Snapshot
from ...features.conditions.design import Design
from ...features.conditions.table import Conditions, exact
from ...policy.tree import Node
from ...report.statistics import UNKNOWN
from ...results.policy import Policy
from ...results.starts import embedded
from ...spaces.forms import Forms
from ...spaces.pairing import paired
from ...spaces.problem import Problem
from ..offline.learning import learn_from_log
from ..offline.methods import Fitter
from ..q_lambda.plan import SolvingPlan
from .race import Candidate, Race

FEWEST_PAIRS = 4  # of episodes, to show that a start is behind

Given = Policy | Callable | Source
IMITATING = 400  # discoveries
BLUR = 1e-4  # of a level, by which an amount in 32 bits may miss it
TESTED = 20, 2000  # the episodes, or else the choices, in which an imitation must agree


def _real(log: Log, problem: Problem) -> Transitions:
    """A log's steps in the spaces of a simulator."""
    space, actions = problem.observations, problem.actions
    columns = Forms(space.names, (), "").columns(log.frame, np)
    pairs = zip(columns, space.read(log.frame)[0].T, space.in_units, strict=True)
    values = np.stack([x if is_real else codes for x, codes, is_real in pairs], 1).astype("f4")
    levels = log.steps.action[:, None] if log.levels is None else log.levels
    each = zip(paired(log.problem.actions, actions)[1], levels.T, strict=True)
    action = np.stack([own[column] for own, column in each], 1).reshape(-1, *actions.shape)
    after = np.where(log.steps.terminated[:, None], np.nan, values[log.source[:, 1]])
    before = View(values[log.source[:, 0]], np.zeros((len(log), actions.flags), bool))
    return Transitions(
        Steps(
            before,
            action.astype("i4"),
            log.steps.reward.astype("f4"),
            *log.steps[3:5],
            View(after, None),
        ),
        log.first,
    )


@dataclasses.dataclass(frozen=True)
class Start:
    given: Policy | Callable
    log: Log | None = None  # that it was fitted to

    @classmethod
    def of(cls, given: Given, env: AnyEnvironment) -> "Start":
        if isinstance(given, Policy) or callable(given):
            return cls(given.on(env) if isinstance(given, Policy) else given)
        if (hasattr(given, "policy") and not hasattr(given, "columns")) or hasattr(given, "arrays"):
            raise ValueError("start is a run; give one of its policies, as in start=run.policy()")
        log = read(given, Reading(), False)
        fitter = Fitter(discount=min(float(env.discount), 0.999), held_out=0)
        return cls(learn_from_log(log, fitter).policy(), log)

    @property
    def problem(self) -> Problem | None:
        return self.given.problem if isinstance(self.given, Policy) else None

    def logged(self, problem: Problem) -> Transitions | None:
        return _real(self.log, problem) if self.log else None


def imitation(plan: SolvingPlan, labels: np.ndarray, ceiling: int | None) -> Policy:
    """A policy that is fitted to the start's `labels[step, head]` in the states of the warm-up."""
    from ..offline.behaviour import BehaviourPolicy  # SciPy takes a moment to import.

    assert plan.warm_up
    problem, generator, found = plan.budget.problem, np.random.default_rng(0), []
    actions, led = problem.actions, lane(plan.warm_up, np.s_[: len(labels)])
    states = View(
        np.hstack([led.completed(problem), labels[:, : actions.trailing]]), led.steps.state.legal
    )
    features, first = Conditions(max_features=ceiling).fitted(problem.variables, IMITATING), None
    if actions.trailing:
        features, first = plan.heads()
    for p, own in enumerate(problem.heads):
        obs, legal = states_of_head(states, actions, p)
        mine = View(obs, legal | (np.arange(legal.shape[1]) == labels[:, p, None]))
        design = Design(own, features, len(own.actions), None, first)
        room = design.ceiling - design.count
        weights = BehaviourPolicy.imitating(mine, labels[:, p], design, room, generator).weights
        weights = np.pad(weights, [(0, features.rows - len(weights)), (0, 0)]).astype(np.float32)
        found.append(Policy(own, design.table, exact(weights), features))
    return (
        Policy(problem, *Node([0]).as_table(problem), parts=found) if actions.trailing else found[0]
    )


class StartCandidate(Candidate):
    """The start itself. It is the result, unless another policy is shown to be better.

    `policy` is the start, or for a function its imitation. That takes the function's place if it
    chooses the same in all states of the trial, which it has not learned from.
    """

    def __init__(self, start: Start, policy: Policy, race: Race) -> None:
        self.start, self.policy, self.race = start, policy, race
        seeds, is_policy = len(race.seeds), isinstance(start.given, Policy)
        self.outcome: Snapshot = {
            "start.kept": np.ones(seeds, bool),
            "start.matched": np.full(seeds, is_policy),
            "start.agrees": np.full(seeds, 1 if is_policy else np.nan, np.float32),
            "trial.start": np.array([UNKNOWN] * seeds),
        }

    def _player(self, agreements: list[np.ndarray]) -> Player:
        player = acting(self.race.budget.env, self.start.given, np.zeros(2, np.uint32))

        def compared(sight: PolicyInput) -> np.ndarray:
            levels = player.choose(sight)
            agreements.append(abs(levels - self.policy.choose(sight)) < BLUR)
            return levels

        return player if isinstance(self.start.given, Policy) else player._replace(choose=compared)

    def settle(self) -> None:
        race, outcome = self.race, self.outcome
        agreements = [list[np.ndarray]() for _ in race.seeds]
        rivals = list(map(self._player, agreements))
        verdicts = race.play_off(rivals, np.full(len(rivals), race.plan.trials.start))
        for number, (lead, total, _) in enumerate(verdicts):
            is_beaten = lead.count >= FEWEST_PAIRS and lead.is_positive and total.mean >= 0
            found = {"start.kept": not is_beaten, "trial.start": lead}
            if agreements[number]:
                agrees = np.concatenate(agreements[number])
                is_tested = lead.count >= TESTED[0] or len(agrees) >= TESTED[1]
                found |= {
                    "start.agrees": agrees.mean(),
                    "start.matched": is_tested and agrees.all(),
                }
            for name, value in found.items():
                np.asarray(outcome[name])[number] = value
            if not is_beaten:
                race.outsiders[number] = self._player([])

    def arrays(self) -> Snapshot:
        return self.outcome | embedded(self.policy, "start.policy", len(self.race.seeds))

    def restore(self, saved: Snapshot) -> None:
        if self.race.finished:
            self.outcome |= {name: saved[name] for name in self.outcome if name in saved}
