"""The search for a good tree in an environment.

Trees imitate the policy's Q-values, first in its states and then also in their own (DAgger). The
best are then changed one node at a time, for as long as their return rises.
"""

import contextlib
import math
from typing import NamedTuple

import numpy as np

from ...experience.steps import Scores, View
from ...policy.linear import LinearPolicy
from ...policy.tree import Node
from ..arena import Arena, OutOfSteps, sample
from .changing import Changer
from .growing import Grower, Lessons, lessons

ROUNDS, RESTART, CHANGES, FINALISTS = 40, 8, 900, 3
# Long episodes end a search early. A turn or a step costs 10, and 1 a variable or action.
TURNS_WORK, STEPS_WORK = 120_000, 3e8
IMITATING = 0.8  # With a budget, that ends the search instead, and imitations get this share.
TRIAL_STEPS = 50_000  # Short episodes are tried in greater numbers.
NEW_ROWS, MOST_VALUES = 4000, 1_000_000  # from each round; of rows × columns for one tree
IMPURITIES = (0.01, 0.3, 3.0, 1.0, 10.0)
REPORTING, CHOOSING, TRYING = range(3)  # batches of episodes


class Tried(NamedTuple):
    tree: Node
    returns: np.ndarray
    visited: View


class Search:
    def __init__(self, policy: LinearPolicy, arena: Arena, episodes: int, room: int) -> None:
        """No tree will have more than `room` leaves."""
        self.room = room
        problem = self.problem = arena.problem
        self.q, self.arena, self.episodes = policy.q_table, arena, episodes
        self.generator = np.random.default_rng(arena.key)
        self.teacher = arena.play(policy.choose, 2 * episodes, CHOOSING)
        self.compiled = arena.compiled
        self.cost, self.steps = 10 + len(problem.sizes) + len(problem.action_names), 0.0
        fitting = TRIAL_STEPS / self.teacher.scores.lengths.mean()
        self.trials = (
            int(np.clip(fitting, episodes / 2, 5 * episodes)) if self.compiled else episodes
        )

    def returns(self, tree: Node, batch: int) -> np.ndarray:
        """[episode]. The discounted return breaks ties."""
        if self.compiled:
            model = tree.as_table(self.problem, self.room)[:2]
            scores = self.arena.scores(*model, self.trials, batch)
        else:
            scores = self.arena.play(tree.choose, self.trials, batch).scores
        self.steps += float(scores.lengths.max()) * self.trials * (1 if self.compiled else 30)
        return np.asarray(scores.returns) + 1e-4 * np.asarray(scores.discounted_returns, float)

    def _lessons(self, states: View, most: int) -> Lessons:
        states = sample(states, most, self.generator)
        return lessons(states, self.q(states.obs))

    def _visited(self, tree: Node, batch: int) -> tuple[View, Scores]:
        """Some of its states, and the episodes that it took to get them."""
        episodes = (
            min(2 * self.episodes, self.trials) if self.compiled else max(1, self.trials // 3)
        )
        played = self.arena.play(tree.choose, episodes, TRYING + batch)
        return sample(played.visited, NEW_ROWS, self.generator), played.scores

    def _imitations(self, leaves: int, effort: float) -> list[Tried]:
        """The best come last."""
        tried, pool, work = list[Tried](), list[Lessons](), TURNS_WORK * effort
        budgeted = self.arena.limit < math.inf
        most = max(NEW_ROWS, MOST_VALUES // (self.cost + len(self.problem.action_names)))
        for turn in range(round(ROUNDS * effort)):
            if turn % RESTART == 0:  # A search that has gone astray starts anew, from the best.
                pool = [self._lessons(self.teacher.visited, 3 * NEW_ROWS)]
                pool += [self._lessons(each.visited, NEW_ROWS) for each in tried[-1:]]
            everything = [np.concatenate(part) for part in zip(*pool, strict=True)]
            rows = self.generator.permutation(len(everything[0]))[
                : most if turn % 3 < 2 else NEW_ROWS // 2
            ]
            obs, legal, regret = (part[rows] for part in everything)
            if turn % 2:  # Q is too rough across many bins to say how bad a mistake is.
                regret = np.sign(regret) if self.problem.is_smooth else regret**2
            grower = Grower(self.problem.variables, Lessons(obs, legal, regret))
            tree = grower.tree(leaves, IMPURITIES[turn % len(IMPURITIES)])
            if not (found := next((each for each in tried if each.tree == tree), None)):
                try:
                    visited, first = self._visited(tree, turn)
                    # Dear steps are not spent on a trial of a tree that starts below the best.
                    behind = budgeted and tried and first.returns.mean() < tried[-1].returns.mean()
                    returns = None if behind else self.returns(tree, TRYING)
                except OutOfSteps:
                    return tried or [Tried(tree, np.full(1, -np.inf), self.teacher.visited)]
                found = Tried(tree, first.returns if returns is None else returns, visited)
                work -= 0 if budgeted else float(first.lengths.max()) * self.cost
                if returns is not None:
                    tried = sorted([*tried, found], key=lambda each: each.returns.mean())
            pool.append(self._lessons(found.visited, NEW_ROWS))
            if work <= 0:
                break
        return tried

    def _climbed(self, start: Tried, changes: int, work: float) -> Tried:
        tree, returns, visited = start
        limit, taught = self.steps + work / self.cost, self._lessons(self.teacher.visited, NEW_ROWS)
        given = Lessons(
            *map(np.concatenate, zip(self._lessons(visited, NEW_ROWS), taught, strict=True))
        )
        changer = Changer(self.problem.variables, given, self.generator)
        for _ in range(changes):
            if self.steps > limit:
                break
            if (other := changer.changed(tree)) != tree:
                try:
                    gain = (theirs := self.returns(other, TRYING)) - returns
                except OutOfSteps:
                    break
                if gain.mean() > gain.std() / len(gain) ** 0.5:
                    tree, returns = other, theirs
        return Tried(tree, returns, visited)

    def best(self, leaves: int, effort: float) -> tuple[Node, float]:
        """A tree with at most so many leaves, and its return in the episodes that chose it."""
        changes, work = round(CHANGES * effort), STEPS_WORK * effort
        limit = self.arena.limit
        self.arena.limit = IMITATING * limit + (1 - IMITATING) * self.arena.spent
        tried = self._imitations(leaves, effort)[-FINALISTS:]
        found = tried[-1].tree.pruned(), float(tried[-1].returns.mean())
        with contextlib.suppress(OutOfSteps):
            self.arena.limit = (limit + self.arena.spent) / 2
            climbed = [self._climbed(each, changes // 6, work / 6) for each in tried]
            top, self.arena.limit = max(climbed, key=lambda each: each.returns.mean()), limit
            found = top.tree.pruned(), float(top.returns.mean())
            top = top._replace(visited=self._visited(top.tree, 0)[0])
            self.arena.limit = (3 * limit + self.arena.spent) / 4
            top, self.arena.limit = self._climbed(top, changes // 2, work / 2), limit
            found = top.tree.pruned(), float(top.returns.mean())
            taught = sample(self.teacher.visited, 10 * NEW_ROWS, self.generator)
            states = View(*map(np.concatenate, zip(taught, top.visited, strict=True)))
            trees = [*(each.tree.pruned().trimmed(states) for each in (top, tried[-1])), found[0]]
            merits = [float(self.returns(tree, CHOOSING).mean()) for tree in trees]
            found = trees[int(np.argmax(merits))], max(merits)
        return found
