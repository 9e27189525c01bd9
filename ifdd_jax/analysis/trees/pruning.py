"""A tree for a policy from a log, with only the splits that held-out rows support.

It imitates a policy that never saw those rows, so it cannot have been fitted to their luck.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ..._backend.pytrees import lane
from ...experience.steps import View
from ...features.wording import conjunction_text
from ...policy.tree import Node
from ...report.statistics import UNKNOWN, Interval, compare
from ...settings import Plain
from ...spaces.problem import Problem

UNTRIED = 0.05  # the share of rows in which a choice may be one of which the log says nothing
FEWEST_TRIES = 8  # rows in which the logger took an action, to say anything of it

Actions = np.ndarray | np.integer
"""One for each row, or the same for all."""


class HeldOut(NamedTuple):
    """Rows of a log, as seen by what was learned without them. The names are those in a file."""

    obs: np.ndarray
    legal: np.ndarray
    action: np.ndarray
    preferences: np.ndarray  # [row, action]: what that policy follows
    gains: np.ndarray  # [row, action]: doubly robust, over what the logger got
    tried: np.ndarray  # [row, action]: the log can tell of it
    weight: np.ndarray
    episode: np.ndarray
    caps: np.ndarray  # [action]: the limits of their shares

    def part(self, rows: np.ndarray) -> "HeldOut":
        return HeldOut(*lane(self[:-1], rows), self.caps)  # type: ignore[call-arg]

    def gain(
        self, rows: np.ndarray, ours: Actions, theirs: Actions | None = None, among: int = 1
    ) -> Interval:
        """Of some actions over others, or over the logger's. So many intervals hold all at once."""
        if (self.action[rows] == ours).sum() < FEWEST_TRIES:
            return UNKNOWN
        rival = 0 if theirs is None else self.gains[rows, theirs]
        return compare(self.gains[rows, ours], rival, self.episode[rows], self.weight[rows], among)

    def choices(self, tree: Node, rows: np.ndarray) -> np.ndarray:
        return tree.choose(View(self.obs[rows], self.legal[rows]))

    def excess(self, tree: Node) -> np.ndarray:
        """[action]: how far its share is above its limit."""
        used = np.bincount(tree.choose(View(self.obs, self.legal)), self.weight, len(self.caps))
        return used / self.weight.sum() - self.caps - 1e-6


def _keep_limits(root: Node, held: HeldOut) -> None:
    """The leaves that need an action least go without it, until it keeps to its limit."""
    leaves = list(root.reached(held.obs, np.arange(len(held.obs))))
    spared = np.zeros((len(leaves), len(held.caps)), bool)
    while (excess := held.excess(root)).max() > 0:
        action, offers = int(excess.argmax()), []
        for number, (leaf, rows) in enumerate(leaves):
            if not spared[number, action] and (held.choices(leaf, rows) == action).any():
                liking = np.where(spared[number], -np.inf, held.preferences[rows].mean(0))
                offers.append((liking[action] - np.delete(liking, action).max(), number, liking))
        if not offers:
            return
        _, number, liking = min(offers, key=lambda offer: offer[0])
        spared[number, action], liking[action] = True, -np.inf
        (leaf, rows), ranking = leaves[number], np.argsort(-liking, kind="stable").tolist()
        leaf.ranking = ranking[: 1 if held.legal[rows, ranking[0]].all() else None]


def _prune(root: Node, node: Node, held: HeldOut, rows: np.ndarray) -> None:
    from .growing import imitation_data, ranking_of

    if not node.children:
        return
    yes = node.asks(held.obs, rows)
    for child, side in zip(node.children, (rows[yes], rows[~yes]), strict=True):
        _prune(root, child, held, side)
    given = imitation_data(View(held.obs[rows], held.legal[rows]), held.preferences[rows])
    leaves = [leaf.ranking for leaf, _ in node.reached(held.obs, rows)]
    ours, kept = held.choices(node, rows), node.children
    best = ranking_of(given.legal, given.regret**2)[0] or leaves[0]
    for ranking in [best, *leaves] if held.caps.min() < 1 else [best]:
        node.ranking, node.children = ranking, ()
        if held.caps.min() == 1 or held.excess(root).max() <= 0:
            theirs = held.choices(node, rows)
            differ = rows[ours != theirs]
            ours, theirs = ours[ours != theirs], theirs[ours != theirs]
            lead = held.gain(differ, ours, theirs)
            untried = (~held.tried[differ, theirs]).sum() > max(UNTRIED * len(differ), 2)
            if not (untried or lead.is_positive):
                node.condition = None
                return
            break
    node.children = kept


def supported(root: Node, held: HeldOut) -> Node:
    """From the leaves up, a split stays if it gains, or if it avoids what the log never tried."""
    _keep_limits(root, held)
    _prune(root, root, held, np.arange(len(held.obs)))
    return root.pruned()


def evidence(root: Node, held: HeldOut, problem: Problem) -> list[Plain]:
    """For each leaf: its held-out rows, and what it gains there over the logger."""

    def below(node: Node, rows: np.ndarray, asked: dict[int, np.ndarray]) -> Iterator[Plain]:
        if not node.condition:
            yield {
                "action": node.answer(problem.action_names),
                "share": float(held.weight[rows].sum() / held.weight.sum()),
                "rows": len(rows),
                "gain in Q": held.gain(rows, held.choices(node, rows), among=root.leaves),
                "when": conjunction_text(asked, problem.variables),
            }
            return
        d = node.condition[0]
        yes = node.asks(held.obs, rows)
        allowed = node.allowed(problem.variables)
        for child, side in zip(node.children, (True, False), strict=True):
            yield from below(
                child, rows[yes == side], asked | {d: (allowed == side) & asked.get(d, True)}
            )

    return list(below(root, np.arange(len(held.obs)), {}))
