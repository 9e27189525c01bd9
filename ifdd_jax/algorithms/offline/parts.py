"""`fit` for autoregressive parts: one step of policy improvement over the behaviour policy.

Each part is a contextual bandit, whose reward is its TD error under the behaviour policy's values.

A log hardly ever has a whole action of the policy's. For single decisions, the estimate adds up
what held-out rows say of each part, which assumes that their effects add up. In sequences, only
the departures are judged.
"""

import dataclasses
from collections.abc import Callable
from typing import cast

import numpy as np

from ..._backend.regression import ridge_inverse
from ...experience.choosing import states_of_head
from ...experience.logs.log import Log
from ...experience.steps import Steps, View
from ...features.base import Snapshot
from ...features.conditions import credit
from ...features.conditions.design import Design
from ...features.conditions.table import Conditions, exact, initial_conditions
from ...features.relevance import resolved
from ...report.statistics import UNKNOWN
from ...saving import snapshots
from ...settings import Plain
from ...spaces.choice import best_legal
from . import bandit, behaviour, off_policy
from .departures import departing, departures
from .fold import Fold
from .gain import DECLINED, Comparison, pooled
from .methods import Fitter, Learned, Round
from .off_policy import LinearModel, OffPolicyEstimate

SWEEPS = 3  # of the control variate
NO_ESTIMATE = "in sequences, a whole action of so many parts is too seldom the logged one"
FEWEST_TRIES = 30  # rows with a value of a variable in which another action was logged
ROOM = 120  # for each part's own conditions and discoveries


def _changes(log: Log) -> np.ndarray:
    change = np.clip(log.steps.after.obs - log.steps.state.obs, -credit.REACH, credit.REACH)
    return change * ~log.steps.terminated[:, None]


class FactoredFold:
    def __init__(
        self, train: Log, held: Log, fitter: Fitter, generator: np.random.Generator
    ) -> None:
        self.train, self.held, self.fitter, self.generator = train, held, fitter, generator
        self.space, self.problems = train.problem.actions.heads, train.problem.heads
        first = (
            initial_conditions(train.problem.variables)[:1]
            if fitter.discount
            else bandit.first_conditions(train)
        )
        self.features = Conditions(max_features=len(first) + (fitter.features.max_features or ROOM))
        folds = [self._fold(p, first) for p in range(len(self.space))]
        others = [
            (
                x.chances(self._of_part(train, p)).cumsum(1)[:, :-1]
                < generator.random((len(train), 1))
            ).sum(1)
            for p, x in enumerate(folds)
        ]
        self.credit, z = credit.influence(
            cast(np.ndarray, train.levels), np.stack(others, 1), _changes(train)
        )
        for fold, own in zip(folds, z, strict=True):
            fold.design.take(credit.own_conditions(train.problem.variables, own)[: ROOM // 3])
            fold.design.initial = fold.design.count  # Each variable is a family of its own.
            fold.behaviour_policy = fold.behaviour_policy._replace(
                weights=fold.design.widened(fold.behaviour_policy.weights)
            )
        self.folds, self.learned = folds, list[Learned]()
        self.design = off_policy.features_for(train, np.ones(len(train)), fitter.discount)
        self.usual = LinearModel(train, np.ones(len(train)), self.design, fitter.discount).solve()

    def _of_part(self, log: Log, p: int, reward: np.ndarray | None = None) -> Log:
        """Its choices as single decisions."""
        assert log.levels is not None and log.masks is not None
        whole = View(np.hstack([log.steps.state.obs, log.levels]), log.masks.reshape(len(log), -1))
        view, ends = states_of_head(whole, log.problem.actions, p), np.ones(len(log), bool)
        reward = log.steps.reward if reward is None else reward
        steps = Steps(view, log.levels[:, p].astype(np.int32), reward, ends, ~ends, view)
        return dataclasses.replace(
            log, problem=self.problems[p], steps=steps, levels=None, masks=None
        )

    def _fold(self, p: int, first: np.ndarray) -> Fold:
        log = self._of_part(self.train, p)
        given = (resolved(self.fitter.relevance), first, bandit.LEAST_Z)
        design = Design(log.problem, self.features, self.space.sizes[p], *given)
        behaviour_policy = behaviour.BehaviourPolicy.of(log, design, ROOM // 3, self.generator)
        return Fold(
            self.train,
            self.held,
            self.fitter.replace(discount=0),
            design,
            behaviour_policy,
            self.generator,
        )

    def _errors(self, log: Log) -> tuple[np.ndarray, np.ndarray]:
        """δ, and `[step, part]`: δ less the control variate and what the state alone explains."""
        phi, values = self.design.matrix(log.steps.state.obs), self.usual.values[-1]
        later = self.design.matrix(log.steps.after.obs).times(values) * ~log.steps.terminated
        error = log.steps.reward + self.fitter.discount * later - phi.times(values)
        levels = cast(np.ndarray, log.levels)[:, self.credit.cause].astype(int) * (
            self.credit.cause >= 0
        )
        causes = levels * credit.KINDS // max(*self.space.sizes, credit.KINDS)
        left, on = np.array(error), np.flatnonzero(~log.steps.terminated)
        explained = np.zeros(causes.shape)
        tables = (_changes(log) + credit.REACH, log.steps.state.obs + 1)
        for _, d, table in np.ndindex(SWEEPS * bool(len(on)), causes.shape[1], 2):
            places = credit.KINDS * tables[table][on, d].astype(int) + causes[on, d]
            step = (np.bincount(places, left[on]) / (np.bincount(places) + 20))[places]
            left[on], explained[on, d] = left[on] - step, explained[on, d] + step
        own = error[:, None] - credit.SPARED * explained @ ~np.asarray(self.credit.moves).T
        spread = ridge_inverse(phi.gram(), 1.0)
        return error, own - phi.times(spread @ phi.totals(own)[0])

    def _wary(self, learned: Learned, log: Log, p: int) -> Learned:
        """Keep to the behaviour policy where a variable that the part moves has a rare value.

        Conditions on ranges would otherwise extrapolate there from the common values.
        """
        obs, width = log.steps.state.obs, self.space.sizes[p]
        rare, actions = list[tuple](), list[np.integer]()
        for d in np.flatnonzero(self.credit.cause == p):
            counts = np.zeros((log.problem.sizes[d] + 1, width))
            np.add.at(counts, (obs[:, d] + 1, log.steps.action), 1)
            ruled = counts.max(1) > 0.5 * counts.sum(1)
            for value in np.flatnonzero(ruled & (counts.sum(1) - counts.max(1) < FEWEST_TRIES)):
                rare.append((d, value - 1, value - 1, 0))
                actions.append(counts[value].argmax())
        table, count = learned.table, len(learned.weights)
        rare, actions = rare[: table.capacity - 1 - count], actions[: table.capacity - 1 - count]
        parents = np.append(table.parent[:count], np.zeros(len(rare), int))
        conditions = np.array([*table.condition[:count].tolist(), *rare])
        pull = np.ptp(learned.weights, axis=1).sum() * np.eye(width)[actions]
        return learned._replace(
            table=self.features.listed(table.sizes, parents, conditions),
            weights=np.vstack([learned.weights, pull]),
            values=np.vstack([learned.values, 0 * pull]),
        )

    def learn(self, report: Callable[[Round], None]) -> Learned:
        """The parts. Returns the behaviour policy's value."""
        (error, rewards), values = self._errors(self.train), self.usual.values[-1][:, None]
        for p, fold in enumerate(self.folds):
            own = dataclasses.replace(fold, train=self._of_part(self.train, p, rewards[:, p]))
            self.learned.append(self._wary(own.learn(np.ones(1)), own.train, p))
            report(Round.of(sum(len(x.weights) for x in self.learned), error))
        return Learned(self.design.table, values, values, [], bool(np.isnan(self.usual.value)))

    def _estimate(self, weights: np.ndarray, support: np.ndarray) -> OffPolicyEstimate:
        if self.fitter.discount:
            model = LinearModel(self.held, weights, self.design, self.fitter.discount)
            return pooled([model.estimate(self.usual, support)])
        expected = self.design.matrix(self.held.steps.state.obs).times(self.usual.values[-1])
        return pooled([off_policy.of_decisions(self.held, expected, weights, support)])

    def tables(self, fixed: np.ndarray | None = None) -> dict[str, list[Plain]]:
        """The tables of a run, or those of a policy with the levels `fixed[held step, part]`."""
        held, rows, listed = self.held, np.arange(len(self.held)), list[Plain]()
        if not len(held):
            return {"estimates": DECLINED, "baselines": [], "departures": []}
        (weights, support), rewards = np.ones((2, len(held))), self._errors(held)[1]
        for p, fold in enumerate(self.folds):
            sides = self._of_part(self.train, p), self._of_part(held, p, rewards[:, p])
            fold = dataclasses.replace(fold, train=sides[0], held=sides[1])
            if fixed is None:
                evidence = fold.held_out(self.learned[p], np.ones(1))
                found = departures(
                    fold, self.learned[p], evidence, departing(fold, evidence), len(self.space)
                )
                listed += [{"part": self.space.names[p]} | row for row in found[:2]]
            ours = (
                best_legal(evidence.preferences, evidence.legal) if fixed is None else fixed[:, p]
            )
            weights += (ours == sides[1].steps.action) / fold.propensities(sides[1]) - 1
            support = np.minimum(support, fold.support[rows, ours] > 0)
        ones = np.ones(len(held))
        comparison = Comparison(behaviour_policy := self._estimate(ones, ones))
        policy = behaviour_policy if self.fitter.discount else self._estimate(weights, support)
        estimates, baselines = comparison.estimates(policy), comparison.baselines(policy, {})
        if self.fitter.discount:
            estimates[0] |= {"discounted return": None, "declined": NO_ESTIMATE}
            baselines[0]["the policy leads by"] = UNKNOWN
        return {"estimates": estimates, "baselines": baselines, "departures": listed}

    def arrays(self) -> Snapshot:
        """The parts, as a run of one seed has them."""
        each = list[Snapshot]()
        for learned in self.learned:
            weights = np.zeros((learned.table.capacity, max(self.space.sizes)), np.float32)
            weights[tuple(map(slice, learned.weights.shape))] = learned.weights
            part = {"table": learned.table, "weights": exact(weights)}
            each.append(
                {k: np.asarray(x)[None] for k, x in snapshots.flatten(part, "model.parts").items()}
            )
        return {name: x[None] for name, x in snapshots.join(each).items()}
