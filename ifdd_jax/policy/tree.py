"""A decision tree as a `ConditionTable`.

Features 2i + 1 and 2i + 2 are the two sides of a question. Only leaves have weights: the ranks of
the actions, from 0 for those that the leaf does not list.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ..envs.base import Variable
from ..features.conditions.table import ConditionTable
from ..features.wording import condition_text

SHOWN_ACTIONS = 24


class Node(NamedTuple):
    ranking: list[int]  # at a leaf: the actions to try, in order
    children: tuple["Node", ...] = ()  # where the answer is yes, and where it is no
    question: str = ""
    variable: int = 0
    holds: np.ndarray = np.zeros(0, bool)  # as for `condition_text`


def nodes(
    table: ConditionTable, weights: np.ndarray, variables: Sequence[Variable], feature: int = 0
) -> Node:
    """The tree below a feature."""
    below = np.flatnonzero(np.asarray(table.parent)[1 : table.count] == feature) + 1
    if not len(below):
        order = np.argsort(-weights[feature], kind="stable")
        return Node(order[: max(1, int(np.count_nonzero(weights[feature])))].tolist())
    number, low, high, _ = table.condition[below[0]].tolist()
    values = np.arange(-1, variables[number].size)
    holds = (low <= values) & (values <= high)
    children = tuple(nodes(table, weights, variables, child) for child in below.tolist())
    return Node([], children, condition_text(variables[number], holds), number, holds)


def leaf_text(node: Node, names: Sequence[str]) -> str:
    """Such as `left`, or `left, or else right` where `left` may be illegal."""
    listed = [names[a] for a in node.ranking]
    rest = listed[1:SHOWN_ACTIONS] + ["…"] * (len(listed) > SHOWN_ACTIONS)
    return listed[0] + f", or else {', '.join(rest)}" * bool(rest)


def lines(node: Node, names: Sequence[str], word: str = "if") -> Iterator[str]:
    """The tree as text."""
    if not node.children:
        yield f"always: {leaf_text(node, names)}"
        return
    for child, head in zip(node.children, (f"{word} {node.question}:", "else:"), strict=True):
        if not child.children:
            yield f"{head} {leaf_text(child, names)}"
        elif head == "else:":
            yield from lines(child, names, "elif")
        else:
            yield head
            yield from ("    " + line for line in lines(child, names))
