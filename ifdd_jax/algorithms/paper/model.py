"""One learner's state, and how its features change. There is no axis for the seed here."""

from typing import NamedTuple, cast

import jax
import jax.numpy as jnp

from ..._backend.pytrees import Array, laid_over, select
from ...features.active import Active
from ...features.base import Growing, Receiving, Records, Sizes, Table, Visiting
from ...features.weights import Weights
from ...saving.layout import saved_as
from .agent import Agent


@saved_as("obs active action strength")
class Traces(NamedTuple):
    """The latest state-action pairs `[episode, age]`, from the one that awaits its TD error back.

    These are the eligibility traces: a weight's trace is the total `strength` of the pairs that
    touch it. Without traces there is one pair.
    """

    obs: jax.Array
    active: Active
    action: jax.Array
    strength: jax.Array


@saved_as("table weights traces episodes status scale error")
class LearnerModel(NamedTuple):
    table: Table
    weights: Weights
    traces: Traces
    episodes: jax.Array  # finished so far
    status: jax.Array  # Bits of `status`; any of them stops the learner.
    scale: jax.Array  # the largest |reward| or starting value seen
    error: jax.Array  # a running mean of |δ|


class HeadStart(NamedTuple):
    """Features to begin with, and their `weights[feature, action]`: NaN where there is none."""

    table: Table
    weights: Array


def new_model(
    agent: Agent,
    sizes: Sizes,
    actions: int,
    episodes: int,
    history: int,
    start: HeadStart | None = None,
) -> LearnerModel:
    """A learner that has seen nothing, with `episodes` in parallel."""
    table = agent.features.init(sizes, actions, agent.initial_value)
    fresh = table.valued(agent.initial_value)
    table = fresh if start is None else fresh.adopt(start.table)
    if start is not None:  # Conjunctions alone bring no values along.
        table = select(jnp.isnan(start.weights).all(), table.valued(agent.initial_value), table)
    values = jnp.tile(table.starting_weights(agent.initial_value)[:, None], (1, actions))
    scale = abs(agent.initial_value)
    if start is not None:
        given = laid_over(values, start.weights)
        values = jnp.where(jnp.isnan(given), values, given)
        scale = jnp.maximum(scale, abs(values).max())
    weights = Weights(values, {name: jnp.zeros_like(values) for name in agent.td_rule.extras})

    obs = jnp.full((episodes, history, len(sizes)), -1, jnp.int32)
    shapes = jax.eval_shape(jax.vmap(jax.vmap(table.activate)), obs)
    active = jax.tree.map(lambda x: jnp.zeros(x.shape, x.dtype), shapes)
    zeros, zero = jnp.zeros((episodes, history), jnp.float32), jnp.int32(0)
    traces = Traces(obs, active._replace(index=active.index - 1), zeros.astype(jnp.int32), zeros)
    return LearnerModel(table, weights, traces, zero, zero, scale, jnp.float32(0))


def stopped_by(model: LearnerModel, fault: jax.Array) -> LearnerModel:
    """Take on the status bits `fault`, unless the learner has stopped already."""
    return model._replace(status=jnp.where(model.status == 0, fault, model.status))


def visit(model: LearnerModel, obs: Array, bits: jax.Array, live: jax.Array) -> LearnerModel:
    """Let a table that allocates features as it goes see `obs[episode]`."""
    if not isinstance(model.table, Visiting):
        return model
    busy = model.traces.active.index.reshape(-1)

    def one(carry: tuple, x: tuple) -> tuple:
        return carry[0].visit(carry[1], x[0], x[1], busy, x[2] & (model.status == 0)), None

    table, weights = jax.lax.scan(one, (model.table, model.weights), (obs, bits, live))[0]
    return model._replace(table=table, weights=weights)


def _republished(model: LearnerModel, table: Table, weights: Weights) -> LearnerModel:
    """Switch to a table with more features, and activate the remembered states anew.

    A new feature thereby takes over its parents' traces, from each step at which it is active.
    """
    traces = model.traces._replace(active=jax.vmap(jax.vmap(table.activate))(model.traces.obs))
    return model._replace(table=table, weights=weights, traces=traces)


def receive(model: LearnerModel, *news: jax.Array) -> LearnerModel:
    """Add the features that the host has sent."""
    return _republished(model, *cast(Receiving, model.table).receive(model.weights, *news))


def grow(model: LearnerModel, records: Records, step: jax.Array, due: jax.Array) -> LearnerModel:
    """Let a table that grows on the device read the records, and publish if `due`."""
    if not isinstance(model.table, Growing):
        return model
    return _republished(model, *model.table.grow(model.weights, records, step, due))
