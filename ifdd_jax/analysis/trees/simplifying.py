"""From a policy to a small tree, and what that costs."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..._backend.pytrees import lane
from ...experience.steps import View
from ...policy.formula import Formula
from ...policy.tree import Roots
from ...report.statistics import compare, interval
from ...settings import Plain
from ...spaces.choice import best_legal
from ...spaces.problem import Problem
from ..evaluator import sample
from .budget import StepBudget
from .growing import Grower, ImitationData, imitation_data
from .oblique import ROWS, completed, widened
from .pruning import HeldOut, supported
from .searching import IMPURITIES, Search
from .teacher import Teacher
from .trying import CHOOSING, Trials

MAX_LEAVES = 1024
SIZES = (1, 2, 4, 8, 16, 32, 64)
LITTLE = 0.02  # of what the policy gains over a random one
PLAIN = 8  # If so many leaves do without sums, no size gets any.
QUICK = 0.25  # the effort for each size, where several are tried
COMPARED = 4000  # states


class Simplified(NamedTuple):
    problem: Problem  # with the sums that the trees may ask about
    trees: Roots
    sizes: list[Plain]  # a row for each size that was tried
    formulas: Sequence[Formula] = ()  # if the leaves of the trees are those


def _marked(problem: Problem, trees: list[Roots], rows: list[Plain], chosen: int) -> Simplified:
    rows = [row | {"chosen": number == chosen} for number, row in enumerate(rows)]
    return Simplified(problem, trees[chosen], rows)


def in_environment(
    teacher: Teacher, budget: StepBudget, leaves: int | None, episodes: int
) -> Simplified:
    """Without `leaves`, the smallest trees that lose little, or else the best."""
    episodes = budget.episodes(teacher.choose, episodes)
    trials = Trials(teacher, budget, episodes, leaves or SIZES[-1])
    states = trials.play(teacher, min(episodes, 200), CHOOSING).visited
    states = sample(states, ROWS, np.random.default_rng(0))
    trials.observe(widened(teacher, states, leaves or PLAIN, LITTLE))
    search, trees, merits, aim = Search(trials), [], [], -np.inf
    if not leaves:
        played = (trials.play(x, search.trial_episodes, CHOOSING) for x in (teacher, None))
        aim, floor = (float(trials.merits(x.scores).mean()) for x in played)
        aim -= LITTLE * abs(aim - floor)
    for turn, size in enumerate(sizes := [leaves] if leaves else SIZES):
        with budget.searching(len(sizes) - turn):
            tree, merit = search.best(size, 1 if leaves else QUICK)
        trees.append(tree)
        merits.append(merit)
        if merit >= aim:
            break
    whole, *each = trials.reported([teacher, *trees], max(2 * episodes, search.trial_episodes))
    rows, states = [], trials.some(whole.visited, COMPARED, np.random.default_rng(0))
    for tree, (scores, _) in zip(trees, each, strict=True):
        row = {"leaves": tree.leaves, "return": interval(scores.returns)}
        if trials.is_short:
            row["discounted"] = interval(scores.discounted_returns)
        row["lost"] = compare(whole.scores.returns, scores.returns)
        rows.append(row | teacher.against(tree, states))
    return _marked(teacher.problem, trees, rows, int(np.argmax(merits)))


def _mean_regret(given: ImitationData) -> float:
    """That of a random legal choice."""
    return float(np.mean((given.regret**2).sum(1) / given.legal.sum(1)))


def on_states(teacher: Teacher, states: View, key: np.ndarray, sizes: Sequence[int]) -> Simplified:
    """With no environment, trees are judged by the Q that they lose in other states."""
    states = teacher.regrouped(sample(states, 10 * COMPARED, np.random.default_rng(key)))
    teacher.problem = widened(teacher, states, sizes[0] if len(sizes) == 1 else PLAIN, LITTLE)
    states, held = completed(teacher.problem, states), len(states.obs) // 4
    seen, unseen = lane(states, np.s_[held:]), lane(states, np.s_[: held or None])
    growers, trees, rows = teacher.growers(teacher.labelled(seen)), list[Roots](), list[Plain]()
    for size in sizes:
        grown = (Roots([x.tree(size, impurity) for x in growers]) for impurity in IMPURITIES[:3])
        best = min(grown, key=lambda tree: teacher.against(tree, seen)["Q lost a step"])
        trees.append(best.trimmed(seen, teacher.actions))
        rows.append({"leaves": trees[-1].leaves} | teacher.against(trees[-1], unseen))
        if rows[-1]["Q lost a step"] <= LITTLE * sum(_mean_regret(x.given) for x in growers):
            break
    chosen = int(np.argmin([row["Q lost a step"] for row in rows]))
    return _marked(teacher.problem, trees, rows, chosen)


def on_held_out(teacher: Teacher, held: HeldOut, leaves: int | None) -> Simplified:
    """The smallest good imitation of one choice, less the splits that the rows do not support."""
    states, rows = View(held.obs, held.legal), np.arange(len(held.obs))
    grower = Grower(teacher.problem.variables, imitation_data(states, held.preferences))
    grown = [grower.tree(leaves or SIZES[-1], impurity) for impurity in IMPURITIES[:3]]
    trees = [supported(tree.trimmed(states), held) for tree in grown]
    lost = np.array([(grower.given.regret[rows, x.choose(states)] ** 2).mean() for x in trees])
    good = lost <= lost.min() + LITTLE * _mean_regret(grower.given)
    best = Roots([min(itertools.compress(trees, good), key=lambda tree: tree.leaves)])
    ours, whole = best.choose(states), best_legal(held.preferences, held.legal)
    row = {"leaves": best.leaves, "gain in Q": held.gain(rows, ours)}
    row["lost"] = held.gain(rows, whole, ours)
    return _marked(teacher.problem, [best], [row | teacher.against(best, states)], 0)
