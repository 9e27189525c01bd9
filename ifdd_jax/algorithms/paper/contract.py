"""Hold a user's rule, relevance or representation to its protocol, by tracing it."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ..._backend.fusion import obstacles
from ...envs.base import whole
from ...features.active import Active
from ...features.base import (
    MAX_FEATURES,
    Features,
    Growing,
    Records,
    Sample,
    Sizes,
    Table,
    Updating,
    Visiting,
)
from ...features.relevance import Relevance
from ...features.weights import Weights
from ...settings import Settings
from .agent import Agent
from .model import HeadStart
from .rules import Change, Decision, Rule, Transition


def _shapes(tree: object) -> object:
    return jax.tree.map(lambda x: f"{x.dtype}{list(x.shape)}", tree)


def _scalar(dtype: type) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct((), dtype)


def _is(x: object, dtype: type, rank: int = 0) -> bool:
    return getattr(x, "dtype", None) == dtype and len(getattr(x, "shape", ())) == rank


def _is_active(x: object) -> bool:
    if not (isinstance(x, Active) and _is(x.index, np.int32, 1) and x.index.size):
        return False
    return x.value is None or (_is(x.value, np.float32, 1) and x.value.shape == x.index.shape)


class _Trial:
    """Traces one method after another, and notes whether all of them can be fused."""

    simple = True

    def __call__(
        self, owner: object, method: str, wanted: str, fits: Callable, *arguments: object
    ) -> Any:
        name = f"{type(owner).__name__}.{method}"

        def call(owner: object, *arguments: object) -> object:
            return getattr(owner, method)(*arguments)

        try:
            result = jax.eval_shape(call, owner, *arguments)
        except Exception as error:
            why = "is missing" if isinstance(error, NotImplementedError) else "failed under JAX"
            cause = f"{type(error).__name__}: {error}".splitlines()[0].rstrip(": ")
            raise ValueError(f"{name} must return {wanted}, but it {why} ({cause})") from error
        if not fits(result):
            raise ValueError(f"{name} must return {wanted}, not {_shapes(result)}")
        pairs = jax.tree.map(
            lambda x: jax.ShapeDtypeStruct((2, *x.shape), x.dtype), (owner, *arguments)
        )
        self.simple &= not obstacles(jax.vmap(call), *pairs, loops=True)
        return result


def _check_declaration(part: Settings) -> None:
    if any(isinstance(x, dataclasses.Field) for x in vars(type(part)).values()):
        raise ValueError(
            f"{type(part).__name__} has settings, so it needs @dataclasses.dataclass(frozen=True)"
        )


def _check_relevance(trial: _Trial, relevance: Relevance) -> None:
    x, wanted = _scalar(np.float32), "one float32"
    trial(relevance, "accumulate", wanted, lambda y: _is(y, np.float32), x, x, x)
    trial(relevance, "score", wanted, lambda y: _is(y, np.float32), x, x)
    trial(relevance, "exceeds", "one bool", lambda y: _is(y, np.bool_), x, x, x)


def _new_table(features: Features, sizes: Sizes, actions: int) -> Table:
    wanted = f"{type(features).__name__}.init must return a Table, of a class marked with @arrays"
    try:
        table = jax.eval_shape(lambda f: f.init(sizes, actions, jnp.float32(0)), features)
    except Exception as error:
        raise ValueError(f"{wanted}, but it raised {error!r}") from error
    if not isinstance(table, Table):
        raise ValueError(f"{wanted}, not {_shapes(table)}")
    name = type(table).__name__
    if not (_is(table.count, np.int32) and _is(table.full, np.int32)):
        raise ValueError(f"{name}.count and .full must each be one int32")
    try:
        whole("capacity", table.capacity, 1, MAX_FEATURES)
    except (NotImplementedError, ValueError) as error:
        raise ValueError(
            f"{name}.capacity must be a property that returns the number of rows of the weights, "
            f"an int of at most {MAX_FEATURES:,}"
        ) from error
    return table


def _check_table(trial: _Trial, table: Table, weights: Weights) -> Active:
    obs = jax.ShapeDtypeStruct((len(table.sizes),), np.int32)
    wanted = "an Active, whose index is int32[k] and whose value is None or float32[k]"
    active = trial(table, "activate", wanted, _is_active, obs)
    real, step, flag = map(_scalar, (np.float32, np.int32, np.bool_))

    def keeps(method: str, wanted: str, before: object, *arguments: object) -> None:
        def same(after: object) -> bool:
            structure = jax.tree.structure
            alike = jax.tree.leaves(_shapes(after)) == jax.tree.leaves(_shapes(before))
            return alike and structure(after) == structure(before)  # type: ignore[operator]

        trial(table, method, f"{wanted}, with unchanged shapes and types", same, *arguments)

    both = "(table, weights)", (table, weights), weights
    if isinstance(table, Visiting):
        keeps("visit", *both, obs, jax.ShapeDtypeStruct((2,), np.uint32), active.index, flag)
    if isinstance(table, Updating):
        keeps("update", "the table", table, Sample._make([obs, active, step, *[real] * 3, flag]))
    if isinstance(table, Growing):
        rows = (2, 1, *active.index.shape), np.int32
        records = Records._make([jax.ShapeDtypeStruct(*rows), jax.ShapeDtypeStruct((2, 1), "f4")])
        keeps("grow", *both, records, step, flag)
    simple = trial.simple
    keeps("reindexed", "the table", table)
    trial.simple = simple  # It never runs inside a kernel.
    return active


def _check_rule(trial: _Trial, rule: Rule, active: Active, weights: Weights, obs: int) -> None:
    real, action, flag = map(_scalar, (np.float32, np.int32, np.bool_))
    q, legal = (jax.ShapeDtypeStruct(weights.values.shape[1:], kind) for kind in ("f4", bool))
    seen = jax.ShapeDtypeStruct((obs,), np.int32)
    after = Decision._make([seen, active, q, legal, action, real, real])
    transition = Transition._make([active, action, real, real, real, flag, after])
    if type(rule).error is Rule.error:
        trial(rule, "next_value", "one float32", lambda x: _is(x, np.float32), after)
    trial(rule, "error", "one float32", lambda x: _is(x, np.float32), transition)

    def fits(changes: object) -> bool:
        return isinstance(changes, list | tuple) and all(
            isinstance(each, Change)
            and each.array in ("weights", *rule.extras)
            and _is_active(each.active)
            and _is(each.action, np.int32)
            and _is(each.amount, np.float32)
            for each in changes
        )

    names = " or ".join(map(repr, ("weights", *rule.extras)))
    wanted = f"a list of Change({names}, an Active, one int32 action, one float32 amount)"
    trial(rule, "corrections", wanted, fits, transition, real, weights.extras)


def check_parts(agent: Agent, sizes: Sizes, actions: int, start: HeadStart | None = None) -> bool:
    """Refuse a part that breaks its protocol. Returns whether all can be fused with the loop."""
    foreign = [part for part in agent.parts() if not part.is_ours]
    if not foreign and start is None:
        return True
    for part in foreign:
        _check_declaration(part)
    agent, trial = jax.tree.map(lambda _: _scalar(np.float32), agent), _Trial()
    for part in agent.parts():
        if isinstance(part, Relevance):
            _check_relevance(trial, part)
    table = _new_table(agent.features, sizes, actions)
    if start is not None:
        jax.eval_shape(type(table).adopt, table, start.table)
    if not foreign:
        return True
    rule, values = agent.td_rule, jax.ShapeDtypeStruct((table.capacity, actions), np.float32)
    if isinstance(rule.extras, str) or "weights" in rule.extras:
        raise ValueError(f"{type(rule).__name__}.extras must be a tuple of names, such as ('v',)")
    weights = Weights(values, dict.fromkeys(rule.extras, values))  # type: ignore[arg-type]
    own = _Trial() if agent.features.is_ours else trial
    _check_rule(trial, rule, _check_table(own, table, weights), weights, len(sizes))
    return trial.simple
