"""Episodes of a policy and of its trees: in compiled code where the environment allows."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ..._backend.ops import take, while_any
from ..._backend.pytrees import arrays
from ..._backend.threads import meanwhile
from ...envs.base import MAX_STEPS
from ...experience.choosing import at_random
from ...experience.python_envs import PythonEnvironment
from ...experience.rollouts import longest_episode
from ...experience.steps import Scores, View
from ...features.active import Active
from ...features.base import Table
from ...policy.tree import Node, Roots
from ...spaces.derived import WeightedSum, worths
from ...spaces.problem import Problem
from ..evaluator import sample
from ..sums import LONGEST
from .budget import StepBudget
from .oblique import completed
from .teacher import Teacher

REPORTING, CHOOSING, TRYING = range(3)  # batches of episodes
MOST_TRIALS = 5  # times the episodes that were asked for
TAUGHT_ROWS, NEW_ROWS = 40_000, 4000  # states that are kept of the policy, and of a tree
KEPT_VALUES = 1 << 22  # or fewer, if they are wide
ON_HOST = 30  # compiled steps, for one of a Python simulator or for a turn of a head on the host

Player = Teacher | Roots | None
"""None plays at random."""


@arrays
class Descent(Table):
    """A tree that works out only the sums on its path, so one program serves every tree.

    A question is whether some terms add up to a value within bounds. Row 1 is the root.
    """

    sources: jax.Array  # [node, term]: a variable
    worths: jax.Array  # [node, term, code + 1]
    bounds: jax.Array  # [node, 2]: the first is inside, and the second is not
    children: jax.Array  # [node, yes or no]; a leaf is its own

    def look(self, weights: jax.Array, obs: jax.Array) -> tuple[Active, jax.Array]:
        def down(node: jax.Array) -> jax.Array:
            codes, bounds = take(obs, take(self.sources, node)) + 1, take(self.bounds, node)
            value = take(self.worths, node, np.arange(LONGEST, dtype=np.int32), codes).sum()
            no = (value < bounds[0]) | (value >= bounds[1])
            return take(self.children, node, no.astype(jnp.int32))

        leaf = while_any(lambda node: take(self.children, node, 0) != node, down, jnp.int32(1))
        return Active(leaf[None]), weights[0] + take(weights, leaf)


class Episodes(NamedTuple):
    scores: Scores  # [episode]
    visited: View  # some of the states


class Trials:
    """For trees with at most `room` leaves, which may ask about the teacher's variables."""

    def __init__(self, teacher: Teacher, budget: StepBudget, episodes: int, room: int) -> None:
        self.teacher, self.policy, self.budget, self.room = teacher, teacher.policy, budget, room
        self.compiled = budget.evaluator.compiled and self.policy.is_linear
        self.episodes = episodes
        # Several heads choose on the host, where whole episodes would take too long.
        self.is_short = len(teacher.heads) > 1
        self.longest = longest_episode(budget.evaluator.env) if self.is_short else MAX_STEPS
        self._terms = dict[int, tuple[list[int], np.ndarray]]()
        if self.compiled:
            budget.evaluator.batch.world.is_simple()  # type: ignore[union-attr]
            self._ready = meanwhile(lambda: self._watch(None, 0, 0))  # It compiles.

    @property
    def problem(self) -> Problem:
        return self.teacher.problem

    def merits(self, scores: Scores) -> np.ndarray:
        """[episode]: the return, with the discounted one for ties; in short trials, only that."""
        discounted = np.asarray(scores.discounted_returns, float)
        return discounted if self.is_short else np.asarray(scores.returns) + 1e-4 * discounted

    def cost(self, scores: Scores, episodes: int) -> float:
        """What a trial of so many episodes like these takes, in compiled steps."""
        in_python = isinstance(self.budget.evaluator.env, PythonEnvironment)
        width = ON_HOST * (episodes if in_python else len(self.teacher.heads))
        return float(scores.lengths.max()) * (episodes if self.compiled else width)

    def observe(self, problem: Problem) -> None:
        """Go on with further sums."""
        self.teacher.problem = problem
        if self.compiled:
            self._ready.result()
        else:
            self.budget.observe(problem)

    def _question(self, number: int, low: int, high: int) -> tuple[list[int], np.ndarray, tuple]:
        variables, width = self.problem.variables, max(self.policy.problem.sizes) + 1
        if number < len(self.policy.problem.sizes):
            return [number], np.arange(-1, width - 1)[None], (low, high + 1)
        own = variables[number]
        assert isinstance(own, WeightedSum) and own.edges
        if number not in self._terms:
            adds = [np.pad(x, (0, width - len(x))) for x in worths(own.terms, variables)]
            self._terms[number] = [d for d, _ in own.terms], np.array(adds)
        edges = -np.inf, *own.edges[1:-1], np.inf
        return *self._terms[number], (edges[max(low, 0)], edges[high + 1])

    def _descent(self, root: Node | None) -> tuple[Descent, np.ndarray]:
        """With its weights. Without a `root`, all actions tie."""
        sizes, rows, actions = self.policy.problem.sizes, 2 * self.room, len(self.problem.actions)
        sources, bounds = np.zeros((rows, LONGEST), np.int32), np.zeros((rows, 2), np.float32)
        adds = np.zeros((rows, LONGEST, max(sizes) + 1), np.float32)
        children = np.arange(rows, dtype=np.int32)[:, None].repeat(2, 1)
        weights, nodes = np.zeros((rows, actions), np.float32), [root] if root else []
        for row, node in enumerate(nodes, 1):
            weights[row] = node.ranks(actions) - np.arange(actions) / actions
            if node.condition:
                terms, own, bounds[row] = self._question(*node.condition)
                sources[row, : len(terms)], adds[row, : len(terms)] = terms, own
                children[row] = len(nodes) + 1, len(nodes) + 2
                nodes += node.children
        parts: tuple = np.int32(rows), np.int32(0), sources, adds, bounds, children
        return Descent(sizes, *parts), weights

    def _watch(self, player: Player, episodes: int, batch: int) -> Episodes:
        taught, own = isinstance(player, Teacher), self.policy.problem
        rows = min(
            TAUGHT_ROWS if taught else NEW_ROWS, KEPT_VALUES // (len(own.sizes) + len(own.actions))
        )
        root = player.each[0] if isinstance(player, Roots) else None
        model = self.policy.model if taught else self._descent(root)
        form = MOST_TRIALS * self.episodes, rows, not taught
        return Episodes(*self.budget.evaluator.watch(model, episodes, batch, form))

    def play(self, player: Player, episodes: int, batch: int) -> Episodes:
        """The states may lack the further sums, until they are `some`."""
        if self.compiled:
            return self._watch(player, episodes, batch)
        choose = at_random(self.budget.evaluator.key) if player is None else player.choose
        return Episodes(*self.budget.evaluator.play(choose, episodes, batch, self.longest)[:2])

    def some(self, states: View, most: int, generator: np.random.Generator) -> View:
        """At most so many, with all variables."""
        states = sample(states, most, generator)
        is_whole = states.obs.shape[1] >= len(self.problem.sizes)
        return states if is_whole else completed(self.problem, states)

    def reported(self, players: Sequence[Teacher | Roots], episodes: int) -> list[Episodes]:
        """The same episodes of each, which have played no part in the search."""
        if self.compiled:
            found = [self._watch(player, episodes, REPORTING) for player in players]
            self.budget.bar.close()
            return found
        choosers = [player.choose for player in players]
        return [Episodes(*x[:2]) for x in self.budget.reported(choosers, episodes, REPORTING)]
