"""One fold of a log: training rows with their behaviour policy, and held-out rows."""

import copy
import dataclasses
import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy

from ..._backend import memory
from ...analysis.trees.pruning import HeldOut
from ...experience.logs.log import Log
from ...features.conditions.design import Block, Design, Matrix, usual_conditions
from ...features.conditions.discovery import LEAST_Z
from ...features.conditions.table import Conditions, initial_conditions
from ...features.relevance import resolved
from ...report.statistics import Interval
from ...spaces.choice import best_legal
from . import bandit, behaviour, off_policy
from .coverage import STEPS, Course, Neighbours
from .fitted_q import fitted_q_iteration
from .gain import OFF_LOG
from .limits import priced
from .methods import Fitter, Learned, Round
from .off_policy import LinearModel, OffPolicyEstimate

MOST_DISCOVERIES, MOST_ENTRIES = 800, 40_000_000  # by default; of all actions' Gram matrices
STRAYING = 0.04  # the share of its time that a policy may be off the log, beyond the logger's own
PULLS = 0, 0.1, 0.3, 1, 3  # further weights of the behaviour policy, beside the policy's own
DECIDED = 0.5  # A logger has a rule if its likeliest action is so far from chance to certainty.
CANDIDATES = 5  # In sequences, so many actions are tried for the best single one.


def _sized(features: Conditions, log: Log, initial: int) -> Conditions:
    """By default, with as much room as the rows can fill and the memory can hold."""
    variables, actions = log.problem.variables, len(log.problem.actions)
    room = min(MOST_DISCOVERIES, len(log) // 40, int((MOST_ENTRIES / actions) ** 0.5) - initial)
    usual = len(initial_conditions(variables))
    features = features.fitted(variables, max(0, max(0, room) + initial - usual))
    grams = 16 * (actions + 2) * features.rows**2
    rows = len(log) * (32 * actions + 16 * len(variables) + 250)
    memory.require({"max_features, bins or the actions": grams, "the rows of the log": rows})
    return features


class Choices(NamedTuple):
    """A policy's actions in the rows to learn from and in the others; -1 for an unknown one."""

    train: np.ndarray
    held: np.ndarray


@dataclasses.dataclass
class Fold:
    train: Log
    held: Log
    fitter: Fitter
    design: Design
    behaviour_policy: behaviour.BehaviourPolicy
    generator: np.random.Generator
    _seen: dict[Log, tuple] = dataclasses.field(default_factory=dict, init=False)

    @classmethod
    def of(cls, train: Log, held: Log, fitter: Fitter, generator: np.random.Generator) -> "Fold":
        problem, ceiling, least_z = train.problem, fitter.features.max_features, LEAST_Z
        first = usual_conditions(problem)
        if fitter.discount == 0:
            stepped, least_z = bandit.first_conditions(train), bandit.LEAST_Z
            first = first if ceiling and len(stepped) > ceiling else stepped
        fitter = fitter.replace(features=_sized(fitter.features, train, len(first)))
        given = len(problem.actions), resolved(fitter.relevance), first, least_z
        design = Design(problem, fitter.features, *given)
        behaviour_policy = behaviour.BehaviourPolicy.of(
            train, design, (design.ceiling - design.count) // 2, generator
        )
        return cls(train, held, fitter, design, behaviour_policy, generator)

    def on(self, train: Log, held: Log, generator: np.random.Generator) -> "Fold":
        """For a part of the rows. It keeps the behaviour policy's features, which saw no reward."""
        design = copy.deepcopy(self.design)
        behaviour_policy = self.behaviour_policy.refitted(train, design, generator)
        return Fold(train, held, self.fitter, design, behaviour_policy, generator)

    def learn(self, caps: np.ndarray, report: Callable[[Round], None] = lambda _: None) -> Learned:
        """Learn from the training rows by the default method."""
        method = fitted_q_iteration if self.fitter.discount else bandit.fit_bandit
        given = (
            copy.deepcopy(self.design),
            self.behaviour_policy.weights,
            self.fitter,
            self.generator,
        )
        found = method(self.train, *given, report)
        if self.fitter.discount and self.fitter.caution:
            found = self._kept_on_the_log(found)
        return found._replace(weights=priced(found.table, found.weights, self.train, caps))

    @functools.cached_property
    def neighbours(self) -> Neighbours:
        return Neighbours(self.train)

    def course(self, learned: Learned, steps: int = STEPS) -> Course:
        actions = learned.choose(self.neighbours.log.states)
        return self.neighbours.course(actions, self.fitter.discount, steps)

    def cloned(self, like: Learned) -> Learned:
        """The logger's likeliest actions, in the features of a policy that grew from its own."""
        logits = self.behaviour_policy.weights
        return like._replace(weights=np.pad(logits, [(0, len(like.weights) - len(logits)), (0, 0)]))

    @property
    def has_a_rule(self) -> bool:
        """Whether the logger mostly takes its likeliest actions, and those keep to the log."""
        (_, legal), action = self.train.steps[:2]
        by_chance = (1 / legal.sum(1)).mean()
        lead = (self._of_chances(self.train)[1] == action).mean() - by_chance
        return bool(lead > DECIDED * (1 - by_chance) and self._refuge.off_log <= OFF_LOG)

    @functools.cached_property
    def _refuge(self) -> Course:
        """That of the logger's likeliest actions."""
        logits = self.behaviour_policy.weights
        greedy = Learned(self.design.table, logits, logits, [], False)
        return self.course(greedy, STEPS // 4)

    @functools.cached_property
    def _loggers_value(self) -> Interval:
        return self.neighbours.course(self.neighbours.log.logged(), self.fitter.discount).value

    def at_stake(self, off_log: float, value: float) -> float:
        """What a policy of this value loses if its time off the log is like the worst on it."""
        reach = self.train.reach(self.fitter.discount)
        worst = scipy.ndimage.uniform_filter1d(self.train.steps.reward, math.ceil(reach)).min()
        return off_log * max(0.0, value - float(min(worst, worst * reach)))

    def stays(self, learned: Learned) -> bool:
        """Whether a policy leaves the log hardly more than the logger's likeliest actions do.

        If it is clearly ahead of the logger, it may leave it about as much as an estimate allows,
        less what is `at_stake` in that time. Where those actions leave the log
        too, they are no refuge, and the lead alone decides.
        """
        off_log, value = self.course(learned, STEPS // 4)
        if off_log <= STRAYING or off_log <= self._refuge.off_log + STRAYING:
            return True
        has_refuge = self._refuge.off_log <= OFF_LOG
        if has_refuge and off_log > OFF_LOG + STRAYING:
            return False
        logger, stake = self._loggers_value, self.at_stake(off_log, value.mean) if has_refuge else 0
        lead = value.mean - logger.mean - stake
        return bool(lead > math.hypot(value.margin, logger.margin))

    def _kept_on_the_log(self, learned: Learned) -> Learned:
        """The boldest that `stays`, of policies from this one to the logger's likeliest actions.

        A single step may be well tried, and still lead to states that the log does not show.
        """
        logits = self.cloned(learned).weights
        sample = self.train.steps.state.obs[:: 1 + len(self.train) // 4096]
        phi = Matrix(learned.table, sample)
        scale = float(np.ptp(phi.times(learned.weights), axis=1).mean())
        scale /= float(np.ptp(phi.times(logits), axis=1).mean()) + 1e-9
        for pull in PULLS:
            found = learned._replace(weights=learned.weights + pull * scale * logits)
            if self.stays(found):
                return found
        return learned._replace(weights=logits)

    def chances(self, log: Log) -> np.ndarray:
        """[step, action]: the behaviour policy's, as they were learned."""
        obs, legal = log.steps.state
        return behaviour.chances(
            self.design.matrix(obs).times(self.behaviour_policy.weights), legal
        )

    def _of_chances(self, log: Log) -> tuple[np.ndarray, np.ndarray]:
        """[step]: the behaviour policy's chance of the logged action, and its likeliest action."""
        if log not in self._seen:
            phi, (chance, usual) = self.design.matrix(log.steps.state.obs), np.zeros((2, len(log)))
            weights = self.behaviour_policy.weights.astype(np.float32)

            def note(block: Block) -> None:
                rows = block.rows
                found = behaviour.chances(block.phi @ weights, log.steps.state.legal[rows])
                chance[rows] = found[np.arange(len(rows)), log.steps.action[rows]]
                usual[rows] = found.argmax(1)

            phi.each(note, weights.shape[1])
            self._seen[log] = chance.astype(np.float32), usual.astype(int)
        return self._seen[log]

    def propensities(self, log: Log) -> np.ndarray:
        """[step]: those that are given, or else the learned ones."""
        if log.propensity is not None:
            return log.propensity
        learned = self._of_chances(log)[0]
        return np.maximum(learned, behaviour.needed(log.steps.state.legal, len(self.train))[:, 0])

    @functools.cached_property
    def support(self) -> np.ndarray:
        """[held step, action]: the behaviour policy's chance over an even share; 0 if untried."""
        (_, legal), action = self.held.steps[:2]
        chance = self.chances(self.held) if self.held.chances is None else self.held.chances.copy()
        in_support = behaviour.supported(chance, legal, action, len(self.train))
        chance *= legal.sum(1, keepdims=True, dtype="f4")
        return np.multiply(chance.clip(1e-6, out=chance), in_support, out=chance)

    def _weights(self, log: Log, ours: np.ndarray | None) -> np.ndarray:
        """[step], for a policy with these actions. None stands for the behaviour policy."""
        if ours is None:
            return np.ones(len(log))
        alike = 1.0 * (ours == log.steps.action)
        if not self.fitter.discount:
            return alike / self.propensities(log)
        # In sequences, the model's own weights take in 1/p, as far as the variables tell of it.
        return (
            alike if log.propensity is None else alike * self._of_chances(log)[0] / log.propensity
        )

    def estimates(
        self, policies: list[Choices | None], learned: Learned | None
    ) -> list[OffPolicyEstimate]:
        """None is the behaviour policy. Single decisions need the `learned` rewards."""
        train, held, discount, found = self.train, self.held, self.fitter.discount, []
        if discount:
            first = policies[0] and policies[0].train
            design = off_policy.features_for(train, self._weights(train, first), discount)
            usual = LinearModel(train, np.ones(len(train)), design, discount).solve()
            logged = LinearModel(held, np.ones(len(held)), design, discount)
            aftermath = logged.aftermath(usual)
        elif learned:
            q = Matrix(learned.table, held.steps.state.obs).times(learned.values)
        for choices in policies:
            weights, rows = self._weights(held, choices and choices.held), np.arange(len(held))
            ours = held.steps.action if choices is None else choices.held
            support = self.support[rows, ours] * (ours >= 0) if choices else np.ones(len(held))
            if discount:
                model = LinearModel(held, weights, design, discount) if choices else logged
                found.append(model.estimate(usual, support, aftermath))
            else:
                untried, taken = support == 0, held.steps.action
                leap = np.average((q[rows, ours] - q[rows, taken]) * untried, None, held.weight)
                confirmed = np.count_nonzero(untried & (ours == taken))
                estimate = off_policy.of_decisions(held, q[rows, ours], weights, support)
                found.append(
                    estimate._replace(
                        extrapolated=np.array([leap]), confirmed=np.array([confirmed])
                    )
                )
        return found

    def choices(self, learned: Learned) -> Choices:
        states = self.train.steps.state, self.held.steps.state
        return Choices(*map(learned.choose, states))

    def best_single(self, learned: Learned, caps: np.ndarray) -> tuple[int, Choices] | None:
        """The best constant action. Where it is illegal, the likeliest logged one.

        One that the log cannot judge is still named, lest a worse one pass for the best.
        """
        train, rows = self.train, np.arange(0, len(self.train), 1 + len(self.train) // 20_000)
        some = train.part(rows)
        (obs, legal), action = some.steps[:2]
        in_support = behaviour.supported(self.chances(some), legal, action, len(train))
        q = Matrix(learned.table, obs).times(learned.values)
        lead = np.average((q - q[np.arange(len(q)), action, None]) * legal, 0, some.weight)
        open_ = (legal.mean(0) > 0.5) & (caps == 1)
        able = open_ & ((legal & ~in_support).mean(0) <= 0.05)
        ranked = [a for a in np.argsort(-lead, kind="stable").tolist() if open_[a]]
        usual = [self._of_chances(x)[1] for x in (train, self.held)]

        def always(action: int) -> Choices:
            pairs = zip((train, self.held), usual, strict=True)
            return Choices(*(np.where(x.steps.state.legal[:, action], action, y) for x, y in pairs))

        def value(action: int) -> float:
            design = Design(train.problem, Conditions().fitted(train.problem.variables, 0), 1)
            weights = self._weights(some, always(action).train[rows])
            found = LinearModel(some, weights, design, self.fitter.discount).solve().value
            return -np.inf if np.isnan(found) else found

        if not able.any():
            return None
        best = ranked[0]
        if self.fitter.discount and able[best]:
            best = max([a for a in ranked if able[a]][:CANDIDATES], key=value)
        return best, always(best)

    def held_out(self, learned: Learned, caps: np.ndarray) -> HeldOut:
        held, rows = self.held, np.arange(len(self.held))
        phi = Matrix(learned.table, held.states.obs)
        (_, action, reward, terminated, *_) = held.steps
        preferences, q = phi.times(learned.weights), phi.times(learned.values)
        later = q[np.arange(len(q)), best_legal(preferences, held.states.legal)][held.ahead]
        outcome = reward + np.where(terminated, 0, self.fitter.discount * later)
        gains = q[rows] - outcome[:, None].astype("f4")
        gains[rows, action] *= 1 - 1 / self.propensities(held)
        weight = np.ones(len(held), "f4") if held.weight is None else held.weight.astype("f4")
        given = preferences[rows], gains, self.support > 0, weight, held.episode.astype("i4"), caps
        return HeldOut(*held.steps.state, action, *given)
