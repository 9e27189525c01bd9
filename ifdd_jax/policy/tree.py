"""A decision tree, whose leaves rank the actions. The first legal one is taken.

To act and to be saved, a tree is a `ConditionTable` in which each side of a question is a feature.
Only leaves have weights: the ranks of the actions, from 0 for those that the leaf does not list.
"""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from .._backend.pytrees import lane
from ..envs.base import Variable
from ..experience.choosing import PolicyInput, states_of_head
from ..experience.steps import View
from ..features.conditions.table import Conditions, ConditionTable, holds
from ..features.wording import condition_text
from ..spaces.actions import ActionSpace
from ..spaces.choice import best_legal
from ..spaces.problem import Problem

SHOWN_ACTIONS = 24


@dataclasses.dataclass
class Node:
    ranking: list[int]  # at a leaf: the actions to try, in order
    condition: tuple[int, int, int] | None = None  # variable, low, high
    children: tuple["Node", ...] = ()  # where the answer is yes, and where it is no
    question: str = dataclasses.field(default="", compare=False)  # once it has been in a table

    @property
    def leaves(self) -> int:
        return sum(child.leaves for child in self.children) or 1

    def asks(self, obs: np.ndarray, rows: np.ndarray | slice | int = slice(None)) -> np.ndarray:
        """The answer in these rows."""
        assert self.condition
        return holds(obs[rows, self.condition[0]], *self.condition[1:])

    def allowed(self, variables: Sequence[Variable]) -> np.ndarray:
        """The answer if its variable is absent, and at each value."""
        assert self.condition
        return holds(np.arange(-1, variables[self.condition[0]].size), *self.condition[1:])

    def reached(self, obs: np.ndarray, rows: np.ndarray) -> Iterator[tuple["Node", np.ndarray]]:
        """Each leaf, with those of the `rows` that end there."""
        waiting = [(self, rows)]
        while waiting:
            node, rows = waiting.pop()
            if not node.children:
                yield node, rows
                continue
            yes = node.asks(obs, rows) if len(rows) else np.zeros(0, bool)
            waiting += [(node.children[1], rows[~yes]), (node.children[0], rows[yes])]

    def ranks(self, actions: int) -> np.ndarray:
        ranks = np.zeros(actions, np.float32)
        ranks[self.ranking] = np.arange(len(self.ranking), 0, -1)
        return ranks

    def choose(self, states: View | PolicyInput) -> np.ndarray:
        """The number of the action in each row."""
        ranks = np.zeros(states.legal.shape, np.float32)
        for leaf, rows in self.reached(states.obs, np.arange(len(ranks))):
            if len(rows):
                ranks[rows] = leaf.ranks(ranks.shape[1])
        return best_legal(ranks, states.legal)

    def relabelled(self, rankings: Iterator[list[int]]) -> "Node":
        """A copy whose leaves have these rankings, in the order in which they are printed."""
        children = tuple(child.relabelled(rankings) for child in self.children)
        return Node([] if children else next(rankings), self.condition, children, self.question)

    def numbered(self) -> "Node":
        """A copy whose leaves have their own numbers."""
        return self.relabelled([number] for number in range(self.leaves))

    def pruned(self) -> "Node":
        """Without questions whose answers lead to the same."""
        children = tuple(child.pruned() for child in self.children)
        if not children or children[0] == children[1]:
            return children[0] if children else self
        return Node([], self.condition, children)

    def trimmed(self, states: View) -> "Node":
        """Without questions that change no choice in these states."""
        if not self.children or not len(states.obs):
            return self
        ours, yes = self.choose(states), self.asks(states.obs)
        for child in self.children:
            if (child.choose(states) == ours).all():
                return child.trimmed(states)
        sides = zip(self.children, (yes, ~yes), strict=True)
        return Node([], self.condition, tuple(x.trimmed(lane(states, rows)) for x, rows in sides))

    def as_table(
        self, problem: Problem, room: int = 0
    ) -> tuple[ConditionTable, np.ndarray, Conditions]:
        """With its weights and settings. Trees with equal `room` for leaves share compiled code."""
        nodes, parents, conditions = [self], [0], [(0, -1, problem.sizes[0] - 1, 0)]
        for number, node in enumerate(nodes):
            for negated, child in enumerate(node.children):
                assert node.condition
                nodes.append(child)
                parents.append(number)
                conditions.append((*node.condition, negated))
        features = Conditions(max_features=max(len(nodes), 2 * room - 1))
        table = features.listed(problem.sizes, np.array(parents), np.array(conditions))
        weights = np.zeros((table.capacity, len(problem.actions)), np.float32)
        weights[: len(nodes)] = [node.ranks(weights.shape[1]) for node in nodes]
        return table, weights, features

    @classmethod
    def from_table(
        cls, table: ConditionTable, weights: np.ndarray, problem: Problem, feature: int = 0
    ) -> "Node":
        """The tree below a feature."""
        below = (np.flatnonzero(table.parent[1 : table.count] == feature) + 1).tolist()
        if not below:
            order = np.argsort(-weights[feature], kind="stable")
            return cls(order[: max(1, int(np.count_nonzero(weights[feature])))].tolist())
        number, low, high, _ = table.condition[below[0]].tolist()
        children = tuple(cls.from_table(table, weights, problem, child) for child in below)
        node = cls([], (number, low, high), children)
        node.question = condition_text(problem.variables[number], node.allowed(problem.variables))
        return node

    def answer(self, names: Sequence[str]) -> str:
        """Such as `left`, or `left, or else right` where `left` may be illegal."""
        listed = [names[a] for a in self.ranking]
        rest = listed[1:SHOWN_ACTIONS] + ["…"] * (len(listed) > SHOWN_ACTIONS)
        return listed[0] + f", or else {', '.join(rest)}" * bool(rest)

    def lines(self, names: Sequence[str], word: str = "if") -> Iterator[str]:
        """The tree as text."""
        if not self.children:
            yield f"always: {self.answer(names)}"
            return
        for child, head in zip(self.children, (f"{word} {self.question}:", "else:"), strict=True):
            if not child.children:
                yield f"{head} {child.answer(names)}"
            elif head == "else:":
                yield from child.lines(names, "elif")
            else:
                yield head
                yield from ("    " + line for line in child.lines(names))


class Roots(NamedTuple):
    """A tree for each head of an action."""

    each: list[Node]

    @property
    def leaves(self) -> int:
        return sum(root.leaves for root in self.each)

    def choose(self, sight: View | PolicyInput) -> np.ndarray:
        return self.each[getattr(sight, "head", 0)].choose(sight)

    def pruned(self) -> "Roots":
        return Roots([root.pruned() for root in self.each])

    def trimmed(self, states: View, actions: ActionSpace) -> "Roots":
        """`Node.trimmed`, for states that have been decided."""
        pairs = enumerate(self.each)
        return Roots([root.trimmed(states_of_head(states, actions, p)) for p, root in pairs])
