"""Where a policy leaves the logger, and what held-out rows say of that."""

import numpy as np

from ...analysis.trees.pruning import HeldOut
from ...features.conditions.design import Matrix
from ...report.statistics import UNKNOWN
from ...settings import Plain
from ...spaces.choice import best_legal
from .fold import Fold
from .methods import Learned

MOST_ROWS, SHOWN = 100_000, 12  # behind the table; in it
EVERYWHERE = 0.95
USUAL = 0.75  # An action that the logger takes with a smaller chance is a departure.


def departing(fold: Fold, held: HeldOut) -> np.ndarray:
    """[held step]: the action with which its own fold's policy departs there, or else -1."""
    chosen = best_legal(held.preferences, held.legal)
    return np.where(fold.chances(fold.held)[np.arange(len(chosen)), chosen] < USUAL, chosen, -1)


def departures(
    fold: Fold, learned: Learned, held: HeldOut | None, departs_with: np.ndarray, tables: int = 1
) -> list[Plain]:
    """A row for each action. The intervals of so many `tables` hold all at once.

    `tried` counts the rows in which the logger took the action there all the same. The gain is
    over the action that it is `instead of`, which is the logger's commonest other one there.
    """
    whole, names = len(fold.train), fold.train.problem.action_names
    log = fold.train.part(np.arange(0, whole, 1 + whole // MOST_ROWS))
    obs, logged = log.steps.state.obs, log.steps.action
    chosen = learned.choose(log.steps.state)
    departs = fold.chances(log)[np.arange(len(log)), chosen] < USUAL
    phi = Matrix(learned.table, obs, np.where(departs, chosen, len(names)))
    counts, found = phi.totals(np.ones(len(log)), len(names) + 1), []
    shown = [a for a in np.argsort(-counts[:-1, 0], kind="stable")[:SHOWN] if counts[a, 0]]
    for action in shown:
        there = departs & (chosen == action)
        others = np.bincount(logged[there & (logged != action)], minlength=len(names))
        where = (counts[action] / (counts.sum(0) + there.sum())).argmax()
        rows, other = (
            np.flatnonzero(departs_with == action),
            others.argmax() if others.any() else None,
        )
        if held and other is not None:
            rows = rows[held.legal[rows, other]]
        # The constant feature says nothing, unless the policy departs so nearly everywhere.
        is_vague = where == 0 and there.mean() < EVERYWHERE
        found.append(
            {
                "action": names[action],
                "instead of": None if other is None else names[other],
                "share": float(np.average(there, weights=log.weight)),
                "rows": round(int(there.sum()) * whole / len(log)),
                "tried": round(int((logged[there] == action).sum()) * whole / len(log)),
                "gain in Q": held.gain(rows, action, other, among=len(shown) * tables)
                if held
                else UNKNOWN,
                "typically when": "no simple condition"
                if is_vague
                else learned.table.describe(int(where), log.problem.variables),
            }
        )
    return found
