"""The search for a good tree for each head, in an environment.

Trees imitate the policy's Q-values, first in its states and then also in their own (DAgger). The
best are then changed one node at a time, for as long as their return rises.
"""

import contextlib
import math
from typing import NamedTuple

import numpy as np

from ...experience.steps import View
from ...policy.tree import Roots
from ...report.statistics import compare
from ..evaluator import OutOfSteps
from .growing import ImitationData
from .mutation import Mutator
from .trying import CHOOSING, MOST_TRIALS, NEW_ROWS, TAUGHT_ROWS, TRYING, Episodes, Trials

ROUNDS, RESTART, CHANGES, FINALISTS = 40, 8, 900, 3
# Long episodes end a search early. A turn or a step costs 10, and 1 a variable or action.
TURNS_WORK, STEPS_WORK = 120_000, 3e8
IMITATING = 0.8  # With a budget, that ends the search instead, and imitations get this share.
TRIAL_STEPS = 50_000  # Short episodes are tried in greater numbers.
MOST_VALUES = 1_000_000  # rows × columns for one tree
IMPURITIES = (0.01, 0.3, 3.0, 1.0, 10.0)


class Tried(NamedTuple):
    tree: Roots
    returns: np.ndarray
    visited: ImitationData


def _joined(pool: list[ImitationData]) -> ImitationData:
    return ImitationData(*map(np.concatenate, zip(*pool, strict=True)))


class Search:
    def __init__(self, trials: Trials) -> None:
        self.trials, self.teacher, self.compiled = trials, trials.teacher, trials.compiled
        problem = self.problem = trials.problem
        self.evaluator, episodes = trials.budget.evaluator, trials.episodes
        self.generator = np.random.default_rng(self.evaluator.key)
        shown = trials.play(self.teacher, 2 * episodes, CHOOSING)
        self.cost, self.steps = 10 + len(problem.sizes) + problem.actions.flags, 0.0
        fitting = np.clip(
            TRIAL_STEPS / shown.scores.lengths.mean(), episodes / 2, MOST_TRIALS * episodes
        )
        self.trial_episodes = int(fitting) if self.compiled else episodes
        self.few = self.trial_episodes if self.compiled else max(1, episodes // 3)  # for the states
        self.taught = self._imitation_data(shown.visited, TAUGHT_ROWS // 2)

    def _merits(self, played: Episodes) -> np.ndarray:
        self.steps += self.trials.cost(played.scores, self.trial_episodes)
        return self.trials.merits(played.scores)

    def returns(self, tree: Roots, batch: int) -> np.ndarray:
        return self._merits(self.trials.play(tree, self.trial_episodes, batch))

    def _imitation_data(self, states: View, most: int = NEW_ROWS) -> ImitationData:
        return self.teacher.labelled(self.trials.some(states, most, self.generator))

    def _some(self, given: ImitationData, most: int) -> ImitationData:
        rows = self.generator.permutation(len(given.obs))[:most]
        return ImitationData(*(part.take(rows, axis=0) for part in given))

    def _first_trial(
        self, tree: Roots, turn: int, rival: Tried | None
    ) -> tuple[Tried, bool, float]:
        """Also whether it was a whole trial, and its longest episode."""
        first = self.trials.play(tree, self.few, TRYING + turn * (not self.compiled))
        returns, longest = self.trials.merits(first.scores), float(first.scores.lengths.max())
        # Dear steps are not spent on a trial of a tree that starts below the best.
        whole = (
            self.evaluator.limit == math.inf or not rival or returns.mean() >= rival.returns.mean()
        )
        if whole:
            returns = self._merits(first) if self.compiled else self.returns(tree, TRYING)
        return Tried(tree, returns, self._imitation_data(first.visited)), whole, longest

    def _imitations(self, leaves: int, effort: float) -> list[Tried]:
        """The best come last."""
        tried, pool, work = list[Tried](), list[ImitationData](), TURNS_WORK * effort
        budgeted = self.evaluator.limit < math.inf
        most = max(NEW_ROWS, MOST_VALUES // (self.cost + self.problem.actions.flags))
        for turn in range(round(ROUNDS * effort)):
            if turn % RESTART == 0:  # A search that has gone astray starts anew, from the best.
                pool = [self._some(self.taught, 3 * NEW_ROWS), *(x.visited for x in tried[-1:])]
            obs, legal, regret = self._some(_joined(pool), most if turn % 3 < 2 else NEW_ROWS // 2)
            if turn % 2:  # Q is too rough across many bins to say how bad a mistake is.
                regret = np.sign(regret) if self.problem.is_smooth else regret**2
            growers = self.teacher.growers(ImitationData(obs, legal, regret))
            tree = Roots([x.tree(leaves, IMPURITIES[turn % len(IMPURITIES)]) for x in growers])
            if not (found := next((each for each in tried if each.tree == tree), None)):
                try:
                    found, whole, longest = self._first_trial(
                        tree, turn, tried[-1] if tried else None
                    )
                except OutOfSteps:
                    return tried or [Tried(tree, np.full(1, -np.inf), self.taught)]
                work -= 0 if budgeted else longest * self.cost
                if whole:
                    tried = sorted([*tried, found], key=lambda each: each.returns.mean())
            pool.append(found.visited)
            if work <= 0:
                break
        return tried

    def _climbed(self, start: Tried, changes: int, work: float) -> Tried:
        tree, returns, visited = start
        limit, given = (
            self.steps + work / self.cost,
            _joined([visited, self._some(self.taught, NEW_ROWS)]),
        )
        heads = self.teacher.heads
        mutators = [Mutator(*self.teacher.of_head(given, p), self.generator) for p in heads]
        for _ in range(changes):
            if self.steps > limit:
                break
            other, p = Roots(list(tree.each)), int(self.generator.integers(len(heads)))
            other.each[p] = mutators[p].changed(tree.each[p])
            if other != tree:
                try:
                    lead = compare(theirs := self.returns(other, TRYING), returns)
                except OutOfSteps:
                    break
                if lead.mean > lead.standard_error:
                    tree, returns = other, theirs
        return Tried(tree, returns, visited)

    def best(self, leaves: int, effort: float) -> tuple[Roots, float]:
        """Trees with at most so many leaves each, and their merit in the choosing episodes."""
        changes, work = round(CHANGES * effort), STEPS_WORK * effort
        limit = self.evaluator.limit
        self.evaluator.limit = IMITATING * limit + (1 - IMITATING) * self.evaluator.spent
        tried = self._imitations(leaves, effort)[-FINALISTS:]
        found = tried[-1].tree.pruned(), float(tried[-1].returns.mean())
        with contextlib.suppress(OutOfSteps):
            self.evaluator.limit = (limit + self.evaluator.spent) / 2
            climbed = [self._climbed(each, changes // 6, work / 6) for each in tried]
            top, self.evaluator.limit = max(climbed, key=lambda each: each.returns.mean()), limit
            found = top.tree.pruned(), float(top.returns.mean())
            top = top._replace(
                visited=self._imitation_data(self.trials.play(top.tree, self.few, TRYING).visited)
            )
            self.evaluator.limit = (3 * limit + self.evaluator.spent) / 4
            top, self.evaluator.limit = self._climbed(top, changes // 2, work / 2), limit
            found = top.tree.pruned(), float(top.returns.mean())
            states = View(*_joined([self.taught, top.visited])[:2])
            trees = [
                x.tree.pruned().trimmed(states, self.problem.actions) for x in (top, tried[-1])
            ]
            trees.append(found[0])
            merits = [float(self.returns(tree, CHOOSING).mean()) for tree in trees]
            found = trees[int(np.argmax(merits))], max(merits)
        return found
