"""`fit` where the parts of an action are chosen in turn, as in `solve`.

Each part is a single decision, whose reward is its TD error under the logger's values. So the
policy improves on the logger by one step, and stays near the log.

The logger hardly ever takes a whole action of the policy's. For single decisions, the estimate adds
up what held-out rows say of each part, which assumes that their effects add up. In sequences, only
the departures are judged.
"""

import dataclasses
from collections.abc import Callable
from typing import cast

import numpy as np

from ...analysis.trees.groves import states_of_part
from ...experience.logs.log import Log
from ...experience.steps import Steps, View
from ...features.base import Snapshot
from ...features.conditions import credit
from ...features.conditions.design import Design
from ...features.conditions.table import Conditions, exact, initial_conditions
from ...features.relevance import resolved
from ...policy.linear import part_problems
from ...report.statistics import UNKNOWN
from ...saving import snapshots
from ...settings import Plain
from ...spaces.choice import best_legal
from ...spaces.parts import PartsSpace
from . import behaviour, single, valuation
from .departures import departing, departures
from .gain import DECLINED, Comparison, pooled
from .methods import Fitter, Learned, Round
from .regression import inverse
from .study import Study
from .valuation import Forecast, Worth

SWEEPS = 3  # of the model of luck
NO_ESTIMATE = "in sequences, a whole action of so many parts is too seldom the logged one"
FEWEST_TRIES = 30  # rows with a value of a variable in which the logger did something else
ROOM = 120  # for each part's own conditions and discoveries


def _changes(log: Log) -> np.ndarray:
    change = np.clip(log.steps.after.obs - log.steps.state.obs, -credit.REACH, credit.REACH)
    return change * ~log.steps.terminated[:, None]


class PartsStudy:
    def __init__(
        self, train: Log, held: Log, fitter: Fitter, generator: np.random.Generator
    ) -> None:
        self.train, self.held, self.fitter, self.generator = train, held, fitter, generator
        self.space = cast(PartsSpace, train.problem.actions.turns)
        self.problems = part_problems(train.problem)
        first = (
            initial_conditions(train.problem.variables)[:1]
            if fitter.discount
            else single.first_conditions(train)
        )
        self.features = Conditions(max_features=len(first) + (fitter.features.max_features or ROOM))
        studies = [self._study(p, first) for p in range(len(self.space))]
        others = [
            (
                x.chances(self._of_part(train, p)).cumsum(1)[:, :-1]
                < generator.random((len(train), 1))
            ).sum(1)
            for p, x in enumerate(studies)
        ]
        self.credit, z = credit.say(
            cast(np.ndarray, train.levels), np.stack(others, 1), _changes(train)
        )
        for study, own in zip(studies, z, strict=True):
            study.design.take(credit.own_conditions(train.problem.variables, own)[: ROOM // 3])
            study.design.initial = study.design.count  # Each variable is a family of its own.
            study.logger = study.logger._replace(weights=study.design.widened(study.logger.weights))
        self.studies, self.learned = studies, list[Learned]()
        self.design = valuation.features_for(train, np.ones(len(train)), fitter.discount)
        self.usual = Forecast(train, np.ones(len(train)), self.design, fitter.discount).followed()

    def _of_part(self, log: Log, p: int, reward: np.ndarray | None = None) -> Log:
        """Its choices as single decisions."""
        assert log.levels is not None and log.masks is not None
        whole = View(np.hstack([log.steps.state.obs, log.levels]), log.masks.reshape(len(log), -1))
        view, ends = states_of_part(whole, self.space, p), np.ones(len(log), bool)
        reward = log.steps.reward if reward is None else reward
        steps = Steps(view, log.levels[:, p].astype(np.int32), reward, ends, ~ends, view)
        return dataclasses.replace(
            log, problem=self.problems[p], steps=steps, levels=None, masks=None
        )

    def _study(self, p: int, first: np.ndarray) -> Study:
        log = self._of_part(self.train, p)
        given = (resolved(self.fitter.relevance), first, single.LEAST_Z)
        design = Design(log.problem, self.features, self.space.sizes[p], *given)
        logger = behaviour.Logger.of(log, design, ROOM // 3, self.generator)
        return Study(
            self.train, self.held, self.fitter.replace(discount=0), design, logger, self.generator
        )

    def _errors(self, log: Log) -> tuple[np.ndarray, np.ndarray]:
        """δ, and `[step, part]`: δ less the others' luck and what the state alone explains."""
        phi, values = self.design.matrix(log.steps.state.obs), self.usual.values[-1]
        later = self.design.matrix(log.steps.after.obs).times(values) * ~log.steps.terminated
        error = log.steps.reward + self.fitter.discount * later - phi.times(values)
        levels = cast(np.ndarray, log.levels)[:, self.credit.cause].astype(int) * (
            self.credit.cause >= 0
        )
        causes = levels * credit.KINDS // max(*self.space.sizes, credit.KINDS)
        left, on = np.array(error), np.flatnonzero(~log.steps.terminated)
        lucky = np.zeros(causes.shape)
        tables = (_changes(log) + credit.REACH, log.steps.state.obs + 1)
        for _, d, table in np.ndindex(SWEEPS * bool(len(on)), causes.shape[1], 2):
            places = credit.KINDS * tables[table][on, d].astype(int) + causes[on, d]
            step = (np.bincount(places, left[on]) / (np.bincount(places) + 20))[places]
            left[on], lucky[on, d] = left[on] - step, lucky[on, d] + step
        own = error[:, None] - credit.SPARED * lucky @ ~np.asarray(self.credit.moves).T
        spread = inverse(phi.gram() + np.eye(self.design.count))
        return error, own - phi.times(spread @ phi.totals(own)[0])

    def _wary(self, learned: Learned, log: Log, p: int) -> Learned:
        """Do as the logger did where a variable that the part moves has a value that is rare.

        Conditions on ranges would carry a lesson there from where the logger keeps the variable.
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
        """The parts. Returns the logger's value."""
        (error, rewards), values = self._errors(self.train), self.usual.values[-1][:, None]
        for p, study in enumerate(self.studies):
            own = dataclasses.replace(study, train=self._of_part(self.train, p, rewards[:, p]))
            self.learned.append(self._wary(own.learn(np.ones(1)), own.train, p))
            report(Round.of(sum(len(x.weights) for x in self.learned), error))
        return Learned(self.design.table, values, values, [], bool(np.isnan(self.usual.value)))

    def _worth(self, weights: np.ndarray, support: np.ndarray) -> Worth:
        if self.fitter.discount:
            model = Forecast(self.held, weights, self.design, self.fitter.discount)
            return pooled([model.worth(self.usual, support)])
        expected = self.design.matrix(self.held.steps.state.obs).times(self.usual.values[-1])
        return pooled([valuation.of_decisions(self.held, expected, weights, support)])

    def tables(self, fixed: np.ndarray | None = None) -> dict[str, list[Plain]]:
        """Those of a run, or for a policy with the levels `fixed[held step, part]`."""
        held, rows, listed = self.held, np.arange(len(self.held)), list[Plain]()
        if not len(held):
            return {"estimates": DECLINED, "baselines": [], "departures": []}
        (weights, support), rewards = np.ones((2, len(held))), self._errors(held)[1]
        for p, study in enumerate(self.studies):
            sides = self._of_part(self.train, p), self._of_part(held, p, rewards[:, p])
            study = dataclasses.replace(study, train=sides[0], held=sides[1])
            if fixed is None:
                evidence = study.held_out(self.learned[p], np.ones(1))
                found = departures(
                    study, self.learned[p], evidence, departing(study, evidence), len(self.space)
                )
                listed += [{"part": self.space.names[p]} | row for row in found[:2]]
            ours = (
                best_legal(evidence.preferences, evidence.legal) if fixed is None else fixed[:, p]
            )
            weights += (ours == sides[1].steps.action) / study.propensities(sides[1]) - 1
            support = np.minimum(support, study.support[rows, ours] > 0)
        ones = np.ones(len(held))
        comparison = Comparison(logger := self._worth(ones, ones), self.fitter.discount > 0)
        policy = logger if self.fitter.discount else self._worth(weights, support)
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
