"""Rounds of real episodes and of backups, and then a race among the rules that they gave.

Greedy rules swing from round to round, so the episodes follow a running mean of the scores, as in
Politex (Abbasi-Yadkori et al., 2019).
"""

import contextlib
import functools
import json
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..._backend.pytrees import lane
from ...analysis.halving import halving
from ...experience import sampling
from ...experience.choosing import at_random, exploring
from ...experience.python_envs import AnyEnvironment
from ...experience.rollouts import (
    MOST_AT_ONCE,
    JaxBatch,
    PythonBatch,
    longest_episode,
    opened,
    scores_of,
)
from ...experience.transitions import Transitions
from ...features.base import Snapshot
from ...objects import lifting
from ...objects.layout import Layout
from ...objects.lifting import Instance, States, Term
from ...objects.priorities import Priorities
from ...objects.regression import RuleSum, Samples, improved
from ...objects.shortening import Choices, shorter
from ...results.priority import PriorityRule
from ...saving import snapshots
from ...spaces.problem import Problem
from .backups import SharedModel
from .evidence import Evidence, joined

ROUNDS, RACING = 9, 0.3  # of learning; the share of the steps that the race then takes
EPSILON, FADING, MEAN = 0.15, 0.6, 0.35  # the least; its factor a round; a new score's weight
LAST_DISCOUNT, NEW_TERMS, COUNTED = 0.98, 4, 3  # variables a round; the length of what is counted
SAMPLE_ROWS, DISTILLED_ROWS, MOST_RULES = 12_000, 30_000, 24
KEPT_VALUES = 1 << 25  # of one instance's steps, of which the latest stay


class World(NamedTuple):
    """One instance."""

    env: AnyEnvironment
    layout: Layout
    arrangement: int = 0  # of the actions, among those that were proposed


class SharedLearner:
    """For one seed. Its rounds and its race take so many `steps`, after any that are `given`."""

    def __init__(
        self,
        worlds: Sequence[World],
        key: np.ndarray,
        steps: int,
        discount: float,
        given: Transitions | None = None,
    ) -> None:
        self.worlds, self.steps, self.generator = worlds, steps, np.random.default_rng(key)
        self.problems = [Problem.of(world.env) for world in worlds]
        self.real = [given, *[None] * len(worlds[1:])]  # with each variable in its units
        self.own, self.spent, self.round = list[Transitions](), 0, 0  # those of the first instance
        discount = min(LAST_DISCOUNT, discount)
        self.model = SharedModel(len(worlds[0].layout.verbs), discount, self.generator)
        self.terms, self.mean, self.entrants = list[Term](), RuleSum(), list[Priorities]()
        self.starts = list[Priorities]()  # They enter the race too, and win its ties.
        self.best: Priorities | None = None
        self.closing = contextlib.ExitStack()

    @functools.cached_property
    def _batches(self) -> list[JaxBatch | PythonBatch]:
        return [self.closing.enter_context(opened(world.env)) for world in self.worlds]

    def policy(self, priorities: Priorities | None = None, number: int = 0) -> PriorityRule:
        """In one of the instances. By default it is the best so far, or at first does nothing."""
        _, layout, arrangement = self.worlds[number]
        first = Priorities([lifting.type_term(layout)], RuleSum())
        latest = priorities or self.best or [first, *self.entrants, *self.starts][-1]
        return PriorityRule(self.problems[number], layout, latest, arrangement)

    def _key(self) -> np.ndarray:
        return self.generator.integers(1 << 32, size=2, dtype=np.uint32)

    def _keep(self, number: int, new: Transitions) -> None:
        self.spent += len(new.first)
        self.own += [new] * (number == 0)
        every = Transitions.joined(filter(None, [self.real[number], new]))
        self.real[number] = lane(
            every, np.s_[-max(1000, KEPT_VALUES // new.steps.state.obs.shape[1]) :]
        )

    def _play(self, steps: int) -> None:
        epsilon = max(EPSILON, FADING**self.round)
        for number, batch in enumerate(self._batches if steps >= len(self.worlds) else ()):
            choose = at_random(self._key())
            if self.mean.rules:
                rule = self.policy(Priorities(self.terms, self.mean).narrowed(), number)
                choose = exploring(rule.choose, self._key(), epsilon)
            given = steps // len(self.worlds), longest_episode(batch.env), MOST_AT_ONCE
            self._keep(number, sampling.sampled_steps(batch, choose, *given, self._key()))

    def _choices(self, rows: int) -> list[Choices]:
        """Some of the later states of each instance, with about so many objects in all."""
        found = []
        for problem, (_, layout, _), real in zip(
            self.problems, self.worlds, self.real, strict=True
        ):
            assert real
            count, most = len(real.first), max(30, rows // len(layout) // len(self.worlds))
            some = count - 1 - self.generator.permutation(-(-count // 2))[:most]
            state, action, *_ = lane(real.steps, some)
            legal = layout.by_head(problem.actions, action, state.legal)[1]
            found.append(Choices(layout, States.of(problem.observations, state.obs), legal))
        return found

    def _more_terms(self) -> None:
        """The first variables, or later, counts of the neighbours that satisfy weighty rules."""
        each = zip(self._choices(SAMPLE_ROWS), self.problems, strict=True)
        instances = [Instance(x.layout, problem.observations, x.states) for x, problem in each]
        if not self.terms:
            self.terms = lifting.first_terms(instances)
            return
        terms, layouts = self.terms, [x.layout for x in instances]
        seen = lifting.lifted(terms, layouts[0], instances[0].states)
        effects = {
            x: abs(weight) * lifting.satisfied(x, seen).std()
            for (_, x), weight in zip(*self.model.value, strict=True)
            if 0 < lifting.length(x, terms) <= COUNTED
            and all(terms[d].kind != "share" for d, *_ in x)
        }
        ranked = sorted(effects, key=effects.__getitem__, reverse=True)
        offered = (term for x in ranked for term in lifting.counts(x, terms, layouts))
        self.terms = lifting.extended(
            terms, offered, instances, min(lifting.MOST_TERMS, len(terms) + NEW_TERMS)
        )

    def _distilled(self) -> Priorities:
        """A few rules for the mean scores of the legal moves."""
        each, scores = list[Samples](), self.mean
        for layout, states, legal in self._choices(DISTILLED_ROWS):
            state, head, level = np.nonzero(legal & (layout.verb >= 0))
            some = self.generator.permutation(len(state))[: DISTILLED_ROWS // len(self.worlds)]
            verb, target = (x[head[some], level[some]] for x in (layout.verb, layout.target))
            each.append(
                Samples(lifting.lifted(self.terms, layout, states)[:, target, state[some]], verb)
            )
        moves = joined(each, ())
        if len(scores.rules) > MOST_RULES // 2 and len(moves.group):
            given = scores.of_rows(moves), self.terms, self.generator, 3e-4, MOST_RULES
            scores = improved(RuleSum(), moves, *given, offered=scores.rules)
        return Priorities(self.terms, scores).narrowed()

    def _learn(self) -> None:
        if not all(self.real):
            return
        self._more_terms()
        given = 1 / len(self.worlds), self.generator
        each = [
            Evidence(problem, world.layout, self.terms, real, *given)
            for problem, world, real in zip(self.problems, self.worlds, self.real, strict=True)
            if real
        ]
        self.model.update(each, self.terms)
        self.mean = self.mean.towards(self.model.scores, max(MEAN, 1 / max(1, self.round - 1)))
        if self.round >= 2:  # Earlier rounds have seen little but random steps.
            self.entrants.append(self._distilled())

    def _race(self, steps: int) -> None:
        """Each instance's returns count by their spread among the entrants."""
        entrants, limit = [*self.starts, *self.entrants[::-1]], self.spent + steps
        lengths = [
            min(longest_episode(x.env), len(y.first) / max(1, y.first.sum()))
            for x, y in zip(self.worlds, self.real, strict=True)
            if y
        ]

        def returns(alive: list[int], count: int) -> np.ndarray:
            found = np.zeros(len(alive))
            for number, batch in enumerate(self._batches):
                key, own = self._key(), []
                for k in alive:
                    choose = sampling.limited(
                        self.policy(entrants[k], number).choose, limit - self.spent
                    )
                    recorder = sampling.Recorder(batch, longest_episode(batch.env), MOST_AT_ONCE)
                    try:
                        own.append(
                            scores_of(recorder.play(choose, key, count), count, 1).returns.sum()
                        )
                    finally:
                        if recorder.steps:
                            self._keep(number, recorder.transitions())
                spread = np.ptp(own) / count if len(self.worlds) > 1 else 1
                found += np.array(own) / (spread or 1)
            return found

        self.best = entrants[0]
        with contextlib.suppress(EOFError):
            for leader in halving(len(entrants), steps / sum(lengths), returns):
                self.best = entrants[leader]
        for found, lost in shorter(self.best, self._choices(SAMPLE_ROWS)):  # Idle rules go.
            if lost > 0:
                break
            self.best = found.narrowed()

    def learn_to(self, step: int) -> None:
        """Do all that is due by so many of its steps."""
        learning = (1 - RACING) * self.steps
        while (
            self.round < ROUNDS
            and (end := math.floor(learning * (self.round + 1) / ROUNDS)) <= step
        ):
            self._play(end - self.spent if self.round or not all(self.real) else 0)
            self._learn()
            self.round += 1
        if step >= self.steps and self.entrants and not self.best:
            self._race(self.steps - self.spent)
        if step >= self.steps:
            self.closing.close()

    def arrays(self) -> Snapshot:
        """What `restore` goes on from."""
        sums = self.mean, self.model.reward, self.model.value, self.model.idle, self.model.scores
        rules = [Priorities(self.terms, x) for x in sums] + self.entrants
        facts = {"rules": [x.to_dict() for x in rules], "spent": self.spent, "round": self.round}
        arrays = {"learner": np.frombuffer(json.dumps(facts).encode(), np.uint8)}
        counts = np.array([len(real.first) if real else 0 for real in self.real])
        return snapshots.flatten(arrays | {"counts": counts, "real": self.real}, "shared")

    def restore(self, saved: Snapshot) -> None:
        """From the arrays of its seed. With more steps, its later rounds are due again."""
        facts, model = (
            json.loads(np.asarray(saved["shared.learner"]).tobytes().rstrip(b"\0")),
            self.model,
        )
        rules = list(map(Priorities.from_dict, facts["rules"]))
        self.mean, model.reward, model.value, model.idle, model.scores = (
            x.scores for x in rules[:5]
        )
        self.terms, self.entrants, self.spent = list(rules[0].terms), rules[5:], facts["spent"]
        self.round = min(facts["round"], math.ceil(ROUNDS * self.spent / (1 - RACING) / self.steps))
        for number, count in enumerate(saved["shared.counts"].tolist()):
            if count:
                self.real[number] = lane(
                    snapshots.transitions(saved, f"shared.real.{number}"), np.s_[:count]
                )
