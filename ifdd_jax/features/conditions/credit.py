"""The influence of each part of an action on each variable, from the steps where it explored."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..._backend.pytrees import Array
from ...envs.base import Variable
from ..wording import is_ordered
from .table import initial_conditions

REACH = 10  # Larger changes of a variable count as this.
KINDS = 8  # So many levels of a variable's cause are told apart.
SPARED = 0.9  # the share of the control variate that is used, in case an influence was missed
INFLUENCE_Z, SURE_Z = 3.5, 6.0
FEWEST_TRIES, MOST_ROWS = 100, 40_000


class Credit(NamedTuple):
    moves: Array  # bool[part, variable]: the part may influence the variable's next value
    cause: Array  # [variable]: the part with the most, or -1


def influence(
    levels: np.ndarray, others: np.ndarray, change: np.ndarray
) -> tuple[Credit, np.ndarray]:
    """The influences and their z-scores `[part, variable]`. `others` are drawn as `levels` were."""
    rows = np.s_[:: 1 + len(levels) // MOST_ROWS]
    width = 1 + int(np.maximum(levels, others).max(initial=0))
    signs = np.hstack([change[rows], abs(change[rows])]).astype(np.float32)
    signs -= signs.sum(0) / (len(signs) or 1)
    z, order = np.zeros((levels.shape[1], change.shape[1])), np.arange(width, dtype=np.float32)
    for worth in order, np.sin(order**2 + 2):  # for levels with an order, and for any others
        surprise = worth[levels[rows]] - worth[others[rows]]
        found = abs(surprise.T @ signs) / np.sqrt((surprise**2).T @ signs**2 + 1e-9)
        z = np.maximum(z, found.reshape(len(z), 2, -1).max(1))
    moves = (z > INFLUENCE_Z) | ((levels != others).sum(0) < FEWEST_TRIES)[:, None]
    return Credit(moves, np.where(z.max(0) > INFLUENCE_Z, z.argmax(0), -1).astype(np.int32)), z


def own_conditions(variables: Sequence[Variable], z: np.ndarray) -> np.ndarray:
    """On the variables that one part surely moves, the surest first. Ordered ones get steps."""
    first = initial_conditions(variables)[1:]
    steps = np.array([v.size > 2 and (v.is_binned or is_ordered(v)) for v in variables])
    first[:, 1] *= ~steps[first[:, 0]] | (first[:, 1] < 0)
    first = first[
        (first[:, 1] != 0) | (first[:, 2] < np.array([v.size - 1 for v in variables])[first[:, 0]])
    ]
    first = first[np.argsort(-z[first[:, 0]], kind="stable")]
    return first[z[first[:, 0]] > SURE_Z]
