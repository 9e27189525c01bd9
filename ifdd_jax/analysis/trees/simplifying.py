"""From a policy to a small tree, and what that costs."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ...experience.steps import View
from ...policy.linear import LinearPolicy
from ...policy.tree import Node
from ...report.statistics import compare, interval
from ...settings import Plain
from ...spaces.choice import best_legal
from ...spaces.problem import Problem
from ..evaluator import sample
from .budget import StepBudget
from .pruning import HeldOut, supported

MAX_LEAVES = 1024
SIZES = (1, 2, 4, 8, 16, 32, 64)
LITTLE = 0.02  # of what the policy gains over a random one
PLAIN = 8  # If so many leaves do without sums, no size gets any.
QUICK = 0.25  # the effort for each size, where several are tried
COMPARED = 4000  # states


class Simplified(NamedTuple):
    problem: Problem  # with the sums that the tree may ask about
    root: Node
    sizes: list[Plain]  # a row for each size that was tried


def in_environment(
    policy: LinearPolicy, budget: StepBudget, leaves: int | None, episodes: int
) -> Simplified:
    """Without `leaves`, the smallest tree that loses little, or else the best."""
    from .oblique import ROWS, widened
    from .searching import Search  # SciPy takes a moment to import.
    from .trying import CHOOSING, Trials

    episodes = budget.episodes(policy.choose, episodes)
    trials = Trials(policy, budget, episodes, leaves or SIZES[-1])
    states = trials.play(policy, min(episodes, 200), CHOOSING).visited
    states = sample(states, ROWS, np.random.default_rng(0))
    trials.observe(widened(policy, states, leaves or PLAIN, LITTLE))
    search, trees, merits, aim = Search(trials), [], [], -np.inf
    if not leaves:
        aim, floor = (
            float(trials.play(x, search.trial_episodes, CHOOSING).scores.returns.mean())
            for x in (policy, None)
        )
        aim -= LITTLE * abs(aim - floor)
    for turn, size in enumerate(sizes := [leaves] if leaves else SIZES):
        with budget.searching(len(sizes) - turn):
            tree, merit = search.best(size, 1 if leaves else QUICK)
        trees.append(tree)
        merits.append(merit)
        if merit >= aim:
            break
    count = max(2 * episodes, search.trial_episodes)
    whole, *played = trials.reported([policy, *trees], count)
    rows, chosen = [], int(np.argmax(merits))
    states = trials.some(whole.visited, COMPARED, np.random.default_rng(0))
    for number, tree in enumerate(trees):
        returns = played[number].scores.returns
        row = {"leaves": tree.leaves, "return": interval(returns)}
        row["lost"] = compare(whole.scores.returns, returns)
        rows.append(row | _against(tree, policy, states) | {"chosen": number == chosen})
    return Simplified(trials.problem, trees[chosen], rows)


def _against(tree: Node, policy: LinearPolicy, states: View) -> Plain:
    values, rows = policy.q_table(states.obs), np.arange(len(states.obs))
    ours = tree.choose(states)
    regret = values[rows, best_legal(values, states.legal)] - values[rows, ours]
    return {"agrees": float((regret == 0).mean()), "Q lost a step": float(regret.mean())}


def on_states(
    policy: LinearPolicy, states: View, key: np.ndarray, sizes: Sequence[int]
) -> Simplified:
    """With no environment, a tree is judged by the Q that it loses in other states."""
    from .growing import Grower, imitation_data
    from .oblique import completed, widened
    from .searching import IMPURITIES

    states = sample(states, 10 * COMPARED, np.random.default_rng(key))
    problem = widened(policy, states, sizes[0] if len(sizes) == 1 else PLAIN, LITTLE)
    states, held = completed(problem, states), len(states.obs) // 4
    seen, unseen = (
        View(*(x[part] for x in states)) for part in (np.s_[held:], np.s_[: held or None])
    )
    values = policy.q_table(seen.obs)
    grower, trees, rows = Grower(problem.variables, imitation_data(seen, values)), [], []  # type: ignore[var-annotated]
    regret = np.where(seen.legal, values, -np.inf).max(1, keepdims=True) - values
    aim = LITTLE * np.mean((regret * seen.legal).sum(1) / seen.legal.sum(1))
    for size in sizes:
        grown = (grower.tree(size, impurity) for impurity in IMPURITIES[:3])
        best = min(grown, key=lambda tree: _against(tree, policy, seen)["Q lost a step"])
        trees.append(best.trimmed(seen))
        rows.append({"leaves": trees[-1].leaves} | _against(trees[-1], policy, unseen))
        if rows[-1]["Q lost a step"] <= aim:
            break
    chosen = int(np.argmin([row["Q lost a step"] for row in rows]))
    rows = [row | {"chosen": number == chosen} for number, row in enumerate(rows)]
    return Simplified(problem, trees[chosen], rows)


def on_held_out(policy: LinearPolicy, held: HeldOut, leaves: int | None) -> Simplified:
    """The smallest good imitation, less the splits that the rows do not support."""
    from .growing import Grower, imitation_data
    from .searching import IMPURITIES

    states, rows = View(held.obs, held.legal), np.arange(len(held.obs))
    grower = Grower(policy.problem.variables, imitation_data(states, held.preferences))
    grown = [grower.tree(leaves or SIZES[-1], impurity) for impurity in IMPURITIES[:3]]
    trees = [supported(tree.trimmed(states), held) for tree in grown]
    regret = grower.given.regret**2
    lost = np.array([regret[rows, tree.choose(states)].mean() for tree in trees])
    good = lost <= lost.min() + LITTLE * np.mean(regret.sum(1) / held.legal.sum(1))
    root = min(itertools.compress(trees, good), key=lambda tree: tree.leaves)
    row = {
        "leaves": root.leaves,
        "gain in Q": held.gain(rows, root.choose(states)),
    }
    return Simplified(
        policy.problem, root, [row | _against(root, policy, states) | {"chosen": True}]
    )
