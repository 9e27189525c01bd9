"""A tree for each part of an action, by imitation of a teacher policy with DAgger."""

import contextlib
import dataclasses
from collections.abc import Callable
from typing import NamedTuple, Protocol, cast

import numpy as np

from ..._backend.keys import Keys
from ..._backend.pytrees import lane
from ...envs.base import MAX_STEPS
from ...experience.python_envs import PythonEnvironment
from ...experience.rollouts import Chooser, PolicyInput, at_random, part_by_part
from ...experience.steps import View
from ...policy.tree import Node
from ...report.statistics import compare, interval
from ...settings import Plain
from ...spaces import part_masks
from ...spaces.actions import ActionSpace
from ...spaces.choice import best_legal
from ...spaces.forms import Observation
from ...spaces.mask_forms import Joint
from ...spaces.parts import PartsSpace
from ...spaces.problem import Problem
from ..evaluator import Evaluator, OutOfSteps, sample
from .budget import StepBudget
from .growing import Grower, imitation_data
from .mutation import Mutator
from .searching import IMPURITIES
from .simplifying import LITTLE, QUICK, SIZES
from .trying import CHOOSING, REPORTING, TRYING

ROUNDS, RESTART, CHANGES = 20, 10, 1600
PATIENCE = 6  # changes in a row that may fail, for each leaf
WORK = 150_000  # choices of a part, after which each of the two stages of a search ends
REACH = 3.5  # Trials end after so many times 1/(1 − γ) steps.
NEW_ROWS, MOST_ROWS = 4000, 30_000


class TeachingPolicy(Protocol):
    problem: Problem

    def q_table(self, obs: np.ndarray) -> np.ndarray: ...
    def choose(self, states: View | PolicyInput) -> np.ndarray: ...
    def visited(self, env: Observation, key: Keys | None, most: int) -> View: ...


def states_of_part(states: View, space: PartsSpace, p: int) -> View:
    """From states that end in the levels of all parts: as they were at this part's turn."""
    obs, width = states.obs.copy(), max(space.sizes)
    obs[:, p - len(space) :] = -1
    return View(obs, states.legal[:, p * width : p * width + space.sizes[p]])


class PartTrees(NamedTuple):
    roots: list[Node]

    def choose(self, sight: PolicyInput) -> np.ndarray:
        return self.roots[sight.part].choose(sight)

    @property
    def leaves(self) -> int:
        return sum(root.leaves for root in self.roots)


class Teacher:
    """What a policy makes of each part's levels, whether it chooses them jointly or not."""

    def __init__(self, policy: TeachingPolicy) -> None:
        self.policy, self.space = policy, cast(PartsSpace, policy.problem.actions.parts)
        self.variables = self.space.variables(policy.problem.variables)

    def values(self, states: View, p: int) -> np.ndarray:
        """[row, level], for states that end in the levels of the earlier parts."""
        space, count = self.space, len(self.space)
        if self.policy.problem.actions.autoregressive:
            return list(self.policy.parts.values())[p].q_table(states.obs)  # type: ignore[attr-defined]
        q = self.policy.q_table(states.obs[:, :-count])
        masks = states.legal.reshape(-1, *space.exists.shape)
        fits = (states.obs[:, None, -count:][..., :p] == space.joint[:, :p]).all(2)
        fits &= masks[:, np.arange(p, count), space.joint[:, p:]].all(2)
        q = np.where(fits, q, q.min(1, keepdims=True)).reshape(len(q), *space.sizes)
        return np.moveaxis(q, p + 1, 1).reshape(len(q), space.sizes[p], -1).max(2)

    def choose(self, sight: PolicyInput) -> np.ndarray:
        states = View(sight.obs, cast(np.ndarray, sight.masks).reshape(len(sight.obs), -1))
        return best_legal(self.values(states, sight.part), sight.legal)

    def again(self, states: View, choose: Callable[[PolicyInput], np.ndarray]) -> View:
        """The same states, with other choices."""
        obs = states.obs[:, : -len(self.space)]
        masks = states.legal.reshape(-1, *self.space.exists.shape)
        return part_by_part(
            self.space,
            choose,
            PolicyInput(obs, states.legal, obs.__getitem__),
            lambda _: masks,
            False,
        )

    def trees(self, states: View, leaves: int, impurity: float, power: int) -> PartTrees:
        roots = []
        for p in range(len(self.space)):
            own = states_of_part(states, self.space, p)
            given = imitation_data(own, self.values(states, p))
            grower = Grower(self.variables, given._replace(regret=given.regret**power))
            roots.append(grower.tree(leaves, impurity).trimmed(own))
        return PartTrees(roots)

    def against(self, trees: PartTrees, states: View) -> Plain:
        rows, lost = np.arange(len(states.obs)), []
        for p, root in enumerate(trees.roots):
            own, q = states_of_part(states, self.space, p), self.values(states, p)
            lost.append(q[rows, best_legal(q, own.legal)] - q[rows, root.choose(own)])
        return {
            "agrees": float(np.mean(np.array(lost) == 0)),
            "Q lost a step": float(np.sum(lost, 0).mean()),
        }


class PartTreeSearch:
    """Trees are judged by their discounted return, as the policy was."""

    found: tuple[PartTrees, float]  # the best so far, and its merit

    def __init__(self, teacher: Teacher, evaluator: Evaluator, episodes: int) -> None:
        self.teacher, self.evaluator, self.episodes = teacher, evaluator, episodes
        self.random, self.work = np.random.default_rng(evaluator.key), 0.0
        self.longest = int(min(REACH / (1 - evaluator.env.discount + 1e-9), MAX_STEPS))
        self.teacher_returns, self.taught = self.tried(teacher.choose, CHOOSING)

    def tried(self, choose: Chooser, batch: int) -> tuple[np.ndarray, View]:
        scores, visited, *_ = self.evaluator.play(choose, self.episodes, batch, self.longest)
        slowness = 30 if isinstance(self.evaluator.env, PythonEnvironment) else 1
        self.work += scores.lengths.max() * len(self.teacher.space) * slowness
        return scores.discounted_returns, sample(visited, 3 * NEW_ROWS, self.random)

    def _imitation(self, leaves: int, effort: float) -> PartTrees:
        tried, limit = list[tuple[float, PartTrees, View]](), self.work + effort * WORK
        for turn in range(round(ROUNDS * effort)):
            if turn % RESTART == 0:  # A search that has gone astray starts anew, from the best.
                pool = [self.taught, *(x[2] for x in tried[-1:])]
            states = sample(
                View(*map(np.concatenate, zip(*pool, strict=True))), MOST_ROWS, self.random
            )
            trees = self.teacher.trees(
                states, leaves, IMPURITIES[turn % len(IMPURITIES)], 1 + turn % 2
            )
            self.found = self.found if tried else (trees, -np.inf)
            returns, visited = self.tried(trees.choose, TRYING + turn)
            pool.append(lane(visited, np.s_[:NEW_ROWS]))
            tried = sorted([*tried, (returns.mean(), trees, pool[-1])], key=lambda each: each[0])
            self.found = tried[-1][1], tried[-1][0]
            if self.work > limit:
                break
        return max(tried[-4:], key=lambda x: self.tried(x[1].choose, CHOOSING)[0].mean())[1]

    def best(self, leaves: int, effort: float) -> tuple[PartTrees, float]:
        """What the search finds, or has found when the steps run out."""
        with contextlib.suppress(OutOfSteps):
            self.found = self._search(leaves, effort)
        return self.found

    def _search(self, leaves: int, effort: float) -> tuple[PartTrees, float]:
        """The best imitation, changed one node at a time for as long as that pays."""
        trees, space = self._imitation(leaves, effort), self.teacher.space
        (returns, visited), limit = self.tried(trees.choose, TRYING), self.work + effort * WORK
        changed = 0
        for turn in range(round(CHANGES * effort)):
            if self.work > limit or turn > changed + PATIENCE * trees.leaves:
                break
            p, states = int(self.random.integers(len(space))), lane(visited, np.s_[:NEW_ROWS])
            given = imitation_data(states_of_part(states, space, p), self.teacher.values(states, p))
            root = Mutator(
                self.teacher.variables[: p - len(space)],
                given._replace(obs=given.obs[:, : p - len(space)]),
                self.random,
            ).changed(trees.roots[p])
            if root != trees.roots[p]:
                other = PartTrees([*trees.roots[:p], root, *trees.roots[p + 1 :]])
                theirs, seen = self.tried(other.choose, TRYING)
                if (lead := compare(theirs, returns)).mean > lead.standard_error:
                    trees, returns, visited, changed = other, theirs, seen, turn
                    self.found = trees, float(returns.mean())
        trees = PartTrees([root.pruned() for root in trees.roots])
        return trees, float(self.tried(trees.choose, CHOOSING)[0].mean())


def _in_environment(
    teacher: Teacher, budget: StepBudget, leaves: int | None, episodes: int
) -> tuple[list[PartTrees], list[Plain], int]:
    candidates, merits, rows, evaluator = [], [], [], budget.evaluator
    search = PartTreeSearch(
        teacher, evaluator, episodes := budget.episodes(teacher.choose, episodes)
    )
    best, floor = (
        search.teacher_returns.mean(),
        search.tried(at_random(evaluator.key), CHOOSING)[0].mean(),
    )
    for turn, size in enumerate(sizes := [leaves] if leaves else SIZES[:-1]):
        with budget.searching(len(sizes) - turn):
            trees, merit = search.best(size, 1 if leaves else QUICK / 2)
        candidates.append(trees)
        merits.append(merit)
        if merit >= best - LITTLE * abs(best - floor):
            break
    choosers = [teacher.choose, *(x.choose for x in candidates)]
    whole, *played = (x.scores for x in budget.reported(choosers, 2 * episodes, REPORTING))
    for trees, (returns, discounted, _) in zip(candidates, played, strict=True):
        row = {
            "leaves": trees.leaves,
            "return": interval(returns),
            "discounted": interval(discounted),
        }
        rows.append(
            row | {"lost": compare(whole.returns, returns)} | teacher.against(trees, search.taught)
        )
    return candidates, rows, int(np.argmax(merits))


def _on_states(
    teacher: Teacher, states: View, leaves: int | None
) -> tuple[list[PartTrees], list[Plain], int]:
    """With no environment, trees are judged by the Q that they lose in other states."""
    space = teacher.space
    if not teacher.policy.problem.actions.autoregressive:
        none = np.full((len(states.obs), len(space)), -1, np.int32)
        masks = part_masks.by_part(space, Joint(states.legal), none).reshape(len(none), -1)
        states = teacher.again(View(np.hstack([states.obs, none]), masks), teacher.choose)
    held, candidates, rows = len(states.obs) // 4, [], list[Plain]()
    for size in [leaves] if leaves else SIZES[:-1]:
        candidates.append(teacher.trees(lane(states, np.s_[held:]), size, 0.3, 1))
        rows.append(
            {"leaves": candidates[-1].leaves}
            | teacher.against(candidates[-1], lane(states, np.s_[: held or None]))
        )
        if rows[-1]["Q lost a step"] <= LITTLE * rows[0]["Q lost a step"]:
            break
    return candidates, rows, int(np.argmin([row["Q lost a step"] for row in rows]))


def part_by_part_of(problem: Problem) -> Problem:
    """The problem with autoregressive parts, as trees choose them."""
    actions = ActionSpace.autoregressively(
        cast(PartsSpace, problem.actions.parts), problem.actions.logged
    )
    return dataclasses.replace(problem, actions=actions)


def simplified(
    policy: TeachingPolicy,
    env: StepBudget | Observation,
    key: Keys | None,
    leaves: int | None,
    episodes: int,
) -> tuple[list[Node], list[Plain]]:
    """A tree with at most so many `leaves` for each part, and a row for each size tried."""
    if isinstance(env, StepBudget):
        candidates, rows, chosen = _in_environment(Teacher(policy), env, leaves, episodes)
    else:
        candidates, rows, chosen = _on_states(
            Teacher(policy), policy.visited(env, key, MOST_ROWS), leaves
        )
    return candidates[chosen].roots, [row | {"chosen": i == chosen} for i, row in enumerate(rows)]
