"""Caps on the share of an action. Each gets a price, so that it goes where it gains most."""

from collections.abc import Mapping

import numpy as np

from ...envs.base import real
from ...experience.logs.log import Log
from ...features.conditions.design import Matrix
from ...features.conditions.table import ConditionTable, exact
from ...spaces.choice import best_legal
from ...spaces.standalone import number_of, text_of

SWEEPS = 30

Limit = Mapping[str | int | float, float]
"""The largest share of the decisions for some actions, by name or by value."""


def caps_of(limit: Limit | None, log: Log) -> np.ndarray:
    """[action]"""
    names = log.problem.action_names
    caps = np.ones(len(names))
    if limit is not None and not isinstance(limit, Mapping):
        raise ValueError(f"limit must be a dict such as {{{names[0]!r}: 0.2}}, not {limit!r}")
    for action, share in (limit or {}).items():
        number = number_of(action)
        found = [a for a, name in enumerate(names) if name == text_of(action)]
        found += [
            a for a, name in enumerate(names) if number is not None and number_of(name) == number
        ]
        if not found:
            raise ValueError(
                f"limit names {action!r}; the log's actions are {', '.join(names[:30])}"
            )
        caps[found[0]] = real(f"the limit of {action!r}, which is a share,", share, 0, 1)
    if caps.sum() < 1 - 1e-9:
        raise ValueError("the limits add up to less than 1, so some rows would have no action")
    return caps


def _rise(q: np.ndarray, group: np.ndarray, share: np.ndarray, caps: np.ndarray) -> float:
    """How much dearer a `group` of actions must be, in order to be taken no more than it may."""
    lead = q[:, group].max(1) - q[:, ~group].max(1, initial=-np.inf)
    order = np.argsort(-lead)
    kept = np.searchsorted(np.cumsum(share[order]), caps[group].sum() + 1e-9)
    return float(lead[order[kept]]) if kept < len(order) else -np.inf


def priced(table: ConditionTable, weights: np.ndarray, log: Log, caps: np.ndarray) -> np.ndarray:
    """`weights[feature, action]` under which the log's rows keep to the caps."""
    if not (capped := caps < 1).any():
        return weights
    phi, legal = Matrix(table, log.steps.state.obs), log.steps.state.legal
    share = np.full(len(log), 1 / len(log)) if log.weight is None else log.weight / log.weight.sum()
    weights, prices = np.array(exact(weights.astype(np.float32))), np.zeros(len(caps))
    q, alone = np.where(legal, phi.times(weights), -np.inf), np.eye(len(caps), dtype=bool)
    for _ in range(SWEEPS if capped.sum() > 1 else 0):
        # Actions that would only push rows onto each other get dearer together.
        for group in filter(np.any, [*alone[capped], prices > 0]):
            rise = _rise(q - prices, group, share, caps)
            prices[group] += max(rise, -prices[group].min()) if rise < np.inf else 0
    weights[0] -= prices
    for turn in range(100):  # Rows that tie move together, and may leave a share too large.
        weights = np.array(exact(weights))  # as the policy will have them
        q = np.where(legal, phi.times(weights), -np.inf)
        over = np.bincount(best_legal(q, legal), share, len(caps)) - caps
        if over.max() <= 1e-9:
            return weights
        if np.isinf(rise := _rise(q, alone[over.argmax()], share, caps)):
            break
        weights[0, over.argmax()] -= rise + (2.5e-7 * abs(weights).sum(0).max() + 1e-30) * 1.2**turn
    name = log.problem.action_names[over.argmax()]
    raise ValueError(f"too few rows can do without {name} to keep its limit; raise the limits")
