"""What matters to a policy's decisions, in the states that it visits."""

import functools

import jax
import numpy as np

from ..envs.base import whole
from ..experience.choosing import states_of_head
from ..experience.steps import View
from ..policy.linear import LinearPolicy
from ..policy.transformer import activated
from ..report.listing import Listing
from ..spaces.choice import best_legal
from .explaining import by_head, terms

MOST_STATES, BATCH = 4096, 128
MET = 512  # the states that a printed policy goes by


def _lost(q: np.ndarray, legal: np.ndarray, other: np.ndarray) -> np.ndarray:
    """What is lost by `q` if `other` decides."""
    rows = np.arange(len(q))
    return q[rows, best_legal(q, legal)] - q[rows, best_legal(other, legal)]


def rank_features(policy: LinearPolicy, states: View, top: int | None) -> Listing:
    """Each active feature in turn loses its effect. A formula has terms instead."""
    if policy.formulas:
        return terms(policy)
    own = functools.partial(states_of_head, states, policy.problem.actions)
    return by_head(policy, lambda head, p: _ranked_features(head, own(p), top))


def _ranked_features(policy: LinearPolicy, states: View, top: int | None) -> Listing:
    effects = policy.weights - policy.model[0].inherited(policy.weights)
    sums, values = np.zeros((3, len(effects))), policy.q_table(states.obs)
    table = jax.device_put(policy.model[0])
    for first in range(0, len(values), BATCH):
        rows = np.arange(first, first + BATCH)
        index, phi = jax.device_get(activated(table, states.obs.take(rows, 0, mode="clip")))
        row, k = np.nonzero((index >= 0) & (index < len(effects)) & (rows < len(values))[:, None])
        feature, mine = index[row, k], values[rows[row]]
        without = mine - effects[feature] * (1 if phi is None else phi[row, k, None])
        lost = _lost(mine, states.legal[rows[row]], without)
        for total, term in zip(sums, (lost > 0, lost, np.ones(1)), strict=True):
            np.add.at(total, feature, term)
    is_alike = sums[2] == len(values)  # One feature that always holds stands for all such.
    is_alike[is_alike.argmax()] = False
    rows = np.lexsort(-sums[::-1])
    rows = rows[~is_alike[rows]][: whole("top", top)] if top is not None else rows
    used = np.unique(best_legal(values, states.legal))
    favoured = used[effects[rows][:, used].argmax(1)]
    return Listing(
        {"feature": rows}
        | dict(zip(("changes", "costs", "active"), sums[:, rows] / len(values), strict=True))
        | {"favours": [policy.problem.action_names[a] for a in favoured]}
        | {"name": [policy.name(int(row)) for row in rows]}
    )


def rank_variables(policy: LinearPolicy, states: View) -> Listing:
    """Each variable in turn takes its value from another of the states.

    Parts have rows only for the variables and the earlier parts that change their choices.
    """
    own = functools.partial(states_of_head, states, policy.problem.actions)
    rows = by_head(policy, lambda head, p: _ranked_variables(head, own(p)))
    return Listing.from_rows([row for row in rows if row["changes"] or "part" not in row])


def _ranked_variables(policy: LinearPolicy, states: View) -> Listing:
    values, losses = policy.q_table(states.obs), []
    for variable in range(states.obs.shape[1]):
        obs = states.obs.copy()
        obs[:, variable] = np.roll(obs[:, variable], 1)  # The rows are in a random order.
        losses.append(_lost(values, states.legal, policy.q_table(obs)))
    changes, costs = np.mean(np.array(losses) > 0, 1), np.mean(losses, 1)
    rows = np.lexsort((-costs, -changes))
    names = [policy.problem.variables[row].name for row in rows]
    return Listing({"variable": names, "changes": changes[rows], "costs": costs[rows]})
