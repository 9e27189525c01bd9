"""Oblique splits: weighted sums for a tree to ask about, where plain splits would be many."""

import dataclasses
import itertools
from collections.abc import Iterator

import numpy as np

from ..._backend.pytrees import lane
from ...envs.base import Variable
from ...experience.steps import View
from ...policy.tree import Node, Roots
from ...spaces.choice import best_legal
from ...spaces.derived import Terms, WeightedSum
from ...spaces.problem import Problem
from ..sums import oblique_splits, sum_of
from .growing import Grower, imitation_data
from .teacher import Teacher

ROWS, MOST, ACTIONS = 8000, 48, 5  # that are read; sums; the commonest, which are told apart
REGIONS = 4  # Each leaf of so small a tree proposes sums of its own.
WORTH = 0.9  # With sums, a tree must lose at most this share of what it loses without.
# In a smooth problem that test tells nothing, since most of the loss is the noise of Q.


def _boundaries(problem: Problem, states: View, q: np.ndarray, most: int) -> Iterator[Terms]:
    """Between pairs of the commonest actions, or the lower and higher levels of a range."""
    best, obs = best_legal(q, states.legal), states.obs
    if problem.actions.is_range:
        for level in np.unique(np.quantile(best, [0.25, 0.5, 0.75])):
            yield from oblique_splits(problem.variables, obs, best - level - 0.5)
        return
    actions, counts = np.unique(best, return_counts=True)
    for a, b in itertools.combinations(actions[np.argsort(-counts, kind="stable")[:most]], 2):
        rows = ((best == a) | (best == b)) & states.legal[:, a] & states.legal[:, b]
        if rows.any():
            yield from oblique_splits(problem.variables, obs[rows], (q[:, a] - q[:, b])[rows])[
                ::-1
            ][:2]


def _grown(problem: Problem, states: View, q: np.ndarray, leaves: int) -> Node:
    return Grower(problem.variables, imitation_data(completed(problem, states), q)).tree(
        leaves, 0.3
    )


def completed(problem: Problem, states: View) -> View:
    """With the problem's sums. States that end in levels have them already."""
    if problem.actions.trailing:
        return states
    return states._replace(obs=problem.derivation.summed(states.obs))


def widened(teacher: Teacher, states: View, leaves: int, little: float) -> Problem:
    """The trees' problem with further sums, if they make a tree of that size clearly better.

    A plain tree is good enough if it loses the share `little` of what random choices lose.
    """
    problem, states = teacher.problem, lane(states, np.s_[:ROWS])
    if problem.actions.logged or len(teacher.heads) > 1 or len(states.obs) < 200:
        return problem
    q = teacher.values(states, 0)
    (seen, taught), (unseen, values) = (lane((states, q), x) for x in (np.s_[::2], np.s_[1::2]))
    regret = imitation_data(unseen, values).regret ** 2

    def lost(problem: Problem) -> float:
        chosen = _grown(problem, seen, taught, leaves).choose(completed(problem, unseen))
        return float(regret[np.arange(len(chosen)), chosen].mean())

    def with_sums(found: list[Terms]) -> Problem:
        known = {variable.name: variable for variable in problem.variables}
        new = (sum_of(terms, problem.variables, states.obs) for terms in found)
        sums = {variable.name: variable for variable in new if variable.name not in known}
        return problem.deriving([*problem.derived, *list(sums.values())[:MOST]])

    found = list(_boundaries(problem, states, q, ACTIONS))
    if not found or (plain := lost(problem)) <= little * np.mean(
        regret.sum(1) / unseen.legal.sum(1)
    ):
        return problem
    wide = with_sums(found)
    regions = _grown(wide, states, q, REGIONS).reached(
        completed(wide, states).obs, np.arange(len(q))
    )
    for _, rows in regions:
        found += _boundaries(problem, *lane((states, q), rows), 3) if len(rows) else ()
    wide = with_sums(found)
    return wide if problem.is_smooth or lost(wide) < WORTH * plain else problem


def _asked(node: Node) -> set[int]:
    return {node.condition[0]}.union(*map(_asked, node.children)) if node.condition else set()


def narrowed(problem: Problem, trees: Roots) -> tuple[Problem, Roots]:
    """Without the derived variables that the trees do not need."""
    variables, count = problem.variables, len(problem.observations.sizes)
    used = {d for root in trees.each for d in _asked(root) if d < len(variables)}
    used |= {d for x in used for d, _ in getattr(variables[x], "terms", ())}
    levels = range(len(variables), len(variables) + problem.actions.trailing)
    places = {d: i for i, d in enumerate(sorted(used.union(range(count), levels)))}

    def renumbered(variable: Variable) -> Variable:
        if not isinstance(variable, WeightedSum):
            return variable
        return dataclasses.replace(variable, terms=tuple((places[d], w) for d, w in variable.terms))

    def below(node: Node) -> Node:
        if not node.condition:
            return node
        condition = places[node.condition[0]], *node.condition[1:]
        return Node([], condition, tuple(map(below, node.children)))

    derived = [renumbered(variables[d]) for d in places if count <= d < len(variables)]
    return problem.deriving(derived), Roots(list(map(below, trees.each)))
