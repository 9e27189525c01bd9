"""What the user has to start from: a rule, an earlier policy or a log."""

import dataclasses
from collections.abc import Callable
from typing import cast

import jax
import numpy as np

from ..._backend.pytrees import lane, stacked
from ...analysis.evaluator import Evaluator
from ...analysis.functions import UsersFunction
from ...experience.choosing import Chooser, PolicyInput, decided, states_of_head
from ...experience.logs.log import Log
from ...experience.logs.reading import read
from ...experience.logs.roles import Reading
from ...experience.logs.sources import Source
from ...experience.steps import Steps, View
from ...experience.transitions import Transitions
from ...features.base import Snapshot
from ...features.conditions.design import Design
from ...features.conditions.table import Conditions, ConditionTable
from ...model.environment import Model
from ...model.inputs import Inputs
from ...model.rules import blank
from ...policy.linear import LinearPolicy
from ...results.policy import Policy
from ...spaces.choice import best_legal
from ...spaces.forms import Forms
from ...spaces.problem import Problem
from ..offline.learning import learn_from_log
from ..offline.methods import Fitter
from ..q_lambda.plan import SolvingPlan
from ..q_lambda.state import ValueModel
from .race import Proposal, Race

Given = Policy | Callable | Source
MOST_ROWS = 20_000  # that are imitated


def _real(log: Log, problem: Problem) -> Transitions:
    """A log's steps in the spaces of a simulator."""
    space, actions = problem.observations, problem.actions
    columns = Forms(space.names, (), "").columns(log.frame, np)
    pairs = zip(columns, space.read(log.frame)[0].T, space.in_units, strict=True)
    values = np.stack([x if is_real else codes for x, codes, is_real in pairs], 1).astype("f4")
    if actions.autoregressive and (logged := log.problem.actions.parts):
        levels = (
            log.levels if log.problem.actions.autoregressive else logged.joint[log.steps.action]
        )
        each = zip(
            actions.autoregressive.parts, logged.parts, cast(np.ndarray, levels).T, strict=True
        )
        action = np.stack(
            [np.array(list(map(own.level, part.values)))[x] for own, part, x in each], 1
        )
    else:
        action = np.array(list(map(actions.number, log.problem.actions.values)))[log.steps.action]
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


def _copy(
    policy: LinearPolicy, features: Conditions, width: int
) -> tuple[ConditionTable, np.ndarray] | None:
    """Its table and weights in the room of `features`, if they fit."""
    table, count = policy.model[0], len(policy.weights)
    if not isinstance(table, ConditionTable) or count > (features.max_features or 0):
        return None
    weights = np.pad(
        policy.weights, [(0, features.rows - count), (0, width - len(policy.problem.actions))]
    )
    return features.listed(
        table.sizes, np.array(table.parent[:count]), np.array(table.condition[:count])
    ), weights


@dataclasses.dataclass(frozen=True)
class Start:
    teacher: Policy | Callable
    logged: Transitions | None = None

    @classmethod
    def of(cls, given: Given, problem: Problem) -> "Start":
        if isinstance(given, Policy) or callable(given):
            if problem.observations.by_function and not isinstance(given, Policy):
                raise ValueError(
                    "with encode=, start must be a policy or a log, and not a function"
                )
            return cls(given)
        if (hasattr(given, "policy") and not hasattr(given, "columns")) or hasattr(given, "arrays"):
            raise ValueError("start is a run; give one of its policies, as in start=run.policy()")
        log = read(given, Reading(), False)
        fitter = Fitter(discount=min(problem.environment["discount"], 0.999), held_out=0)
        policy = learn_from_log(log, fitter).policy()
        return cls(policy, _real(log, problem))

    def fits(self, problem: Problem) -> bool:
        """Whether it is a policy that can be taken over as it is."""
        if not isinstance(self.teacher, Policy):
            return False
        ours, theirs = problem.to_dict(), self.teacher.problem.to_dict()
        return all(
            ours.get(name) == theirs.get(name)
            for name in ("variables", "derived", "action_names", "parts")
        )

    def _labelled(
        self, problem: Problem, real: Transitions, generator: np.random.Generator
    ) -> tuple[View, np.ndarray]:
        """Some of the real states as codes, and what the start would do there.

        They are whole episodes, since a choice may depend on the steps before it.
        """
        derivation, problem = problem.derivation, problem.deriving(())
        episode = np.cumsum(real.first) - 1
        places = generator.permutation(episode[-1] + 1)[episode]
        rows = np.argsort(places, kind="stable")[:MOST_ROWS]
        (values, legal), taken = lane(real.steps[:2], rows)
        model, teacher, t = (
            Model(problem, blank(Inputs(problem))),
            self.teacher,
            real.t[rows],
        )
        obs, given = jax.device_get(
            (jax.vmap(model.observe)(values), model.original(jax.numpy.asarray(values)))
        )
        sight = PolicyInput(obs, legal, lambda i: lane(given, i), episode[rows])
        numbers = real.numbers(problem)[rows]
        choose: Chooser
        if isinstance(teacher, Policy):
            evaluator = Evaluator(teacher.problem.deriving(()), model, None)
            observe, found = cast(Model, evaluator.env).observe, evaluator.match
            sight = sight._replace(obs=np.asarray(jax.vmap(observe)(values)))
            past = numbers[:, found.variables], np.take(found.actions, taken, mode="clip"), t
            along = teacher.problem.derivation.along

            def taught(sight: PolicyInput) -> np.ndarray:
                own, levels = np.split(sight.obs, [len(found.variables)], 1)
                return teacher.choose(sight._replace(obs=np.hstack([along(own, *past), levels])))

            choose = evaluator.outward(taught)
        else:
            choose = UsersFunction(teacher, problem, strict=False)
        obs = derivation.along(obs, numbers, taken, t)
        _, levels = decided(problem.actions, choose, sight, problem.actions.legal_of_flags(legal))
        return View(np.hstack([obs, levels[:, : problem.actions.trailing]]), legal), levels

    def imitation(
        self, plan: SolvingPlan, like: ValueModel, real: Transitions
    ) -> tuple[ValueModel, np.float32]:
        """A model that acts as the start does, and the share of real states in which it does."""
        from ..offline.behaviour import BehaviourPolicy  # SciPy takes a moment to import.

        problem, generator, found, agrees = plan.budget.problem, np.random.default_rng(0), [], []
        parts, width = like.heads, (like.heads or like).running.shape[-1]
        features, first = plan.heads() if parts else (plan.agent.features, None)
        if self.fits(problem):
            each = self.teacher.heads  # type: ignore[union-attr]
            found = [_copy(policy, features, width) for policy in each]  # type: ignore[arg-type]
        if not found or not all(found):
            (states, chosen), found = self._labelled(problem, real, generator), []
            for p, own in enumerate(problem.heads):
                mine, action = states_of_head(states, problem.actions, p), chosen[:, p]
                mine.legal[np.arange(len(action)), action] = True
                design = Design(own, features, len(own.actions), None, first)
                weights = BehaviourPolicy.imitating(
                    mine, action, design, design.ceiling - design.count, generator
                ).weights
                agrees.append(
                    best_legal(design.matrix(mine.obs).times(weights), mine.legal) == action
                )
                room = [(0, features.rows - len(weights)), (0, width - weights.shape[1])]
                found.append((design.table, np.pad(weights, room).astype(np.float32)))
        share = np.float32(np.mean(np.all(agrees, 0)))
        table, running = cast(tuple, stacked(found) if parts else found[0])
        if like.heads:
            return like._replace(heads=like.heads._replace(table=table, running=running)), share
        return like._replace(table=table, running=running), share


class StartCandidate:
    """The start, as an imitation in the learner's features. It leads the first steps."""

    warm_up: tuple[float, ...] = 0.01, 0.05

    def __init__(self, start: Start, race: Race) -> None:
        self.start, self.race, self.outcome = start, race, Snapshot()

    def _imitation(self, transitions: list[Transitions]) -> tuple[ValueModel, np.ndarray]:
        """A model that acts as the start does, and in what share of each seed's states."""
        race = self.race
        with race.on_host():
            like = jax.device_get(race.state.model)
            each = enumerate(transitions)
            found = [self.start.imitation(race.plan, lane(like, i), own) for i, own in each]
        model, agrees = stacked(found)
        return race.placement.put(model), np.asarray(agrees)

    def update(self, transitions: list[Transitions], progress: float) -> Proposal | None:
        if progress:
            return None
        return Proposal(self._imitation(transitions)[0], np.ones(len(transitions), bool))

    def settle(self) -> None:
        """Keep the start, unless the result does as well. A plan has the benefit of the doubt."""
        race = self.race
        model, agrees = self._imitation(race.transitions())
        leads = race.lead_over(model, np.full(len(agrees), race.plan.trials.start))
        mean, error = np.array([(lead.mean, lead.standard_error) for lead in leads]).T
        kept = ~(mean > np.where(race.led & np.isfinite(error), -error, 0))
        race.follow(Proposal(model, kept))
        self.outcome = {"start.kept": kept, "start.agrees": np.where(kept, agrees, 1)}

    def arrays(self) -> Snapshot:
        return self.outcome

    def restore(self, saved: Snapshot) -> None:
        if self.race.finished:
            self.outcome = {name: x for name, x in saved.items() if name.startswith("start.")}
