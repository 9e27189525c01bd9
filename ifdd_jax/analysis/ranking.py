"""What matters to a policy's decisions, in the states that it visits."""

from typing import NamedTuple

import jax
import numpy as np

from ..experience.rollouts import States
from ..features.active import Active
from ..features.base import Table
from .arena import Scorer, best_legal

MOST_STATES, BATCH = 4096, 128


class Influence(NamedTuple):
    """For each feature or variable, as means over the states."""

    changes: np.ndarray  # how often the decision is another without it
    costs: np.ndarray  # the Q that those other decisions lose
    active: np.ndarray

    def order(self) -> np.ndarray:
        return np.lexsort((-self.active, -self.costs, -self.changes))


@jax.jit
def activated(table: Table, obs: jax.Array) -> Active:
    """[row, k]"""
    return jax.vmap(table.activate)(obs)


def _lost(q: np.ndarray, legal: np.ndarray, other: np.ndarray) -> np.ndarray:
    """What is lost by `q` if `other` decides."""
    rows = np.arange(len(q))
    return q[rows, best_legal(q, legal)] - q[rows, best_legal(other, legal)]


def of_features(table: Table, effects: np.ndarray, q: Scorer, states: States) -> Influence:
    """Each active feature in turn loses its `effects[feature, action]`."""
    sums, values = np.zeros((3, len(effects))), q(states.obs)
    for first in range(0, len(values), BATCH):
        rows = np.arange(first, first + BATCH)
        index, phi = jax.device_get(activated(table, states.obs.take(rows, 0, mode="clip")))
        row, k = np.nonzero((index >= 0) & (index < len(effects)) & (rows < len(values))[:, None])
        feature, mine = index[row, k], values[rows[row]]
        without = mine - effects[feature] * (1 if phi is None else phi[row, k, None])
        lost = _lost(mine, states.legal[rows[row]], without)
        for total, term in zip(sums, (lost > 0, lost, np.ones(1)), strict=True):
            np.add.at(total, feature, term)
    return Influence(*sums / len(values))


def of_variables(q: Scorer, states: States) -> Influence:
    """Each variable in turn takes its value from another of the states."""
    values, losses = q(states.obs), []
    for variable in range(states.obs.shape[1]):
        obs = states.obs.copy()
        obs[:, variable] = np.roll(obs[:, variable], 1)  # The rows are in a random order.
        losses.append(_lost(values, states.legal, q(obs)))
    lost = np.array(losses)
    return Influence((lost > 0).mean(1), lost.mean(1), (states.obs >= 0).mean(0))
