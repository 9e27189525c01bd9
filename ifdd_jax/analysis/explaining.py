"""A policy's weights in words: all of them, and those behind one decision."""

from collections.abc import Callable, Iterable

import jax.numpy as jnp
import numpy as np

from .._backend.pytrees import lane
from ..envs.base import whole
from ..experience.choosing import states_of_head
from ..experience.steps import View
from ..policy.linear import LinearPolicy
from ..report.listing import Listing


def by_head(policy: LinearPolicy, table: Callable[[LinearPolicy, int], Listing]) -> Listing:
    """The `table` of each head and its number, with a column for their names if they are parts."""
    tables = [table(head, p) for p, head in enumerate(policy.heads)]
    if policy.heads[0] is policy:
        return tables[0]
    pairs = zip(policy.problem.actions.heads.names, tables, strict=True)
    return Listing.from_rows([{"part": name} | row for name, rows in pairs for row in rows])


def _weight_columns(
    policy: LinearPolicy, weights: np.ndarray, actions: Iterable[int]
) -> dict[str, np.ndarray]:
    names = policy.problem.action_names
    unique = len(set(names)) == len(names)
    return {f"Q[{names[a] if unique else a}]": weights[:, a] for a in actions}


def _shares(policy: LinearPolicy, state: View) -> tuple[list, list[str], np.ndarray, np.ndarray]:
    """The active features, their names, their shares of Q with the total, and the best actions."""
    ((index, value), q), (table, weights) = policy.at(state.obs), policy.model
    shares = (weights[index] * (1 if value is None else value[:, None]))[index >= 0]
    features = index[index >= 0].tolist()
    names = [policy.name(f) if f < table.count else "(unseen state)" for f in features]
    if rest := float(table.raised(jnp.float32(0), jnp.asarray(state.obs))):
        shares = np.vstack([shares, np.full(len(q), rest)])
        features, names = [*features, None], [*names, "(absent variables)"]
    allowed = np.flatnonzero(state.legal)
    best = allowed[np.argsort(-q[allowed], kind="stable")]
    return [*features, None], [*names, "total"], np.vstack([shares, q]), best


def explain(policy: LinearPolicy, state: View, actions: int | None) -> Listing:
    """Each active feature's share of the legal Q-values, best action first, and their total.

    Parts have no Q-values in common, so they get their `margins`.
    """
    if policy.heads[0] is not policy or not policy.is_linear:
        return margins(policy, state, 3)
    features, names, shares, best = _shares(policy, state)
    counted = sum(feature is not None for feature in features)
    order = np.argsort(-abs(shares[:counted, best[0]]), kind="stable").tolist()
    order += range(counted, len(shares))
    columns = _weight_columns(policy, shares[order], best[:actions])
    named = {"name": [names[i] for i in order]}
    return Listing({"feature": [features[i] for i in order]} | columns | named)


def margins(policy: LinearPolicy, state: View, top: int) -> Listing:
    """What puts the best action ahead of the next, in a state that has been decided."""
    if not policy.is_linear:
        values = policy.problem.observations.values(state.obs[None])
        return policy.reasons(state, np.asarray(values), top)

    def of_head(head: LinearPolicy, p: int) -> Listing:
        own = states_of_head(lane(state, None), policy.problem.actions, p)
        found = _margins(head, lane(own, 0), top)
        if head is policy:
            return found
        (title, leads), (_, because) = found.columns.items()
        alone = title == "action"
        choice = {"choice": leads if alone else [title] * len(leads)}
        return Listing(choice | {"lead": [None] if alone else leads, "because": because})

    return by_head(policy, of_head)


def summands(policy: LinearPolicy, state: View, values: np.ndarray) -> Listing:
    """What each term of the formulas adds to its amount, at the `values[1, variable]`."""
    names, rows = policy.problem.observations.names, []
    for formula in policy.formulas:
        constant, *slopes = formula.weights[formula.leaves(state.obs[None])[0]].tolist()
        each = zip(slopes, values[0].tolist(), names, strict=True)
        terms = [(slope * x, f"{slope:g}·{name}, at {x:g}") for slope, x, name in each if slope]
        total = float(formula.amounts(state.obs[None], values)[0])
        terms += [(constant, "the constant"), (total, "total, within the range")]
        rows += [{"part": formula.part.name, "amount": x, "because": text} for x, text in terms]
    return Listing.from_rows(rows)


def terms(policy: LinearPolicy) -> Listing:
    """The weights of the formulas, leaf by leaf."""
    names = ["(constant)", *policy.problem.observations.names]
    return Listing.from_rows(
        [
            {"part": x.part.name, "leaf": leaf, "weight": x.weights[leaf, d], "name": names[d]}
            for x in policy.formulas
            for leaf, d in np.argwhere(x.weights).tolist()
        ]
    )


def _margins(policy: LinearPolicy, state: View, top: int) -> Listing:
    _, names, shares, best = _shares(policy, state)
    first, *second = (policy.problem.action_names[a] for a in best[:2])
    if not second:
        return Listing({"action": [first], "because": ["no other action is legal"]})
    leads = shares[:, best[0]] - shares[:, best[1]]
    shown, rest = np.split(np.argsort(-abs(leads[:-1]), kind="stable"), [whole("top", top)])
    rows = [(leads[i], names[i]) for i in shown]
    rows += [(leads[rest].sum(), f"{len(rest)} other features")] * bool(len(rest))
    values, texts = zip(*rows, (leads[-1], "total"), strict=True)
    return Listing({f"{first} over {second[0]}": np.array(values), "because": texts})


def describe(policy: LinearPolicy, top: int | None, weights: bool) -> Listing:
    """The features by name, with their parents, their step of discovery and their effect."""
    if policy.formulas:
        return terms(policy)
    return by_head(policy, lambda head, _: _described(head, top, weights))


def _described(policy: LinearPolicy, top: int | None, weights: bool) -> Listing:
    own, table = policy.weights, policy.model[0]
    origins = [table.origin(feature) for feature in range(len(own))]
    change, rows = own - table.inherited(own), np.arange(len(own))
    action = abs(change).argmax(axis=1)
    effect = change[rows, action]
    if top is not None:
        orphans = [not parents for parents, _ in origins]
        rows = np.lexsort((-abs(effect), orphans))[: whole("top", top)]
    columns = {
        "feature": rows,
        "parents": [origins[row][0] or None for row in rows],
        "step": [origins[row][1] for row in rows],
        "action": [policy.problem.action_names[a] for a in action[rows]],
        "weight": own[rows, action[rows]],
        "effect": effect[rows],
    }
    columns |= _weight_columns(policy, own[rows], range(own.shape[1] * weights))
    # Last, since one long name would push all the columns after it off the screen.
    return Listing(columns | {"name": [policy.name(int(row)) for row in rows]})
