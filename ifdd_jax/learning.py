"""One learner's state and its TD step. `train` and `Learner` both learn through this file.

Arrays here have an axis for the learner's parallel episodes, and none for the seed.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from . import td
from .agent import TRACE_CUTOFF, Agent
from .features.base import Active, Records, Sample, Table
from .lanes import fold, take
from .status import DIVERGED

# No sound value is this many times the largest reward, or this close to overflowing.
DIVERGENCE_RATIO, DIVERGENCE_LIMIT = 1e8, 1e30
ERROR_WINDOW = 4096


class Traces(NamedTuple):
    """The latest state-action pairs `[episode, age]`, from the one that awaits its TD error back.

    These are the eligibility traces: a weight's trace is the total `strength` of the pairs that
    touch it. Without traces there is one pair.
    """

    obs: jax.Array
    active: Active
    action: jax.Array
    strength: jax.Array


class Model(NamedTuple):
    table: Table
    weights: jax.Array  # [feature, action]
    traces: Traces
    episodes: jax.Array  # finished so far
    status: jax.Array  # Bits of `status`; any of them stops the learner.
    scale: jax.Array  # the largest |reward| or starting value seen
    error: jax.Array  # a running mean of |δ|


def init(agent: Agent, sizes: tuple[int, ...], actions: int, episodes: int, history: int) -> Model:
    """A learner that has seen nothing."""
    table = agent.features.init(sizes, actions, agent.initial_value)
    obs = jnp.full((episodes, history, len(sizes)), -1, jnp.int32)
    shapes = jax.eval_shape(jax.vmap(jax.vmap(table.activate)), obs)
    active = jax.tree.map(lambda x: jnp.zeros(x.shape, x.dtype), shapes)
    active = active._replace(index=active.index - 1)
    zeros = jnp.zeros((episodes, history), jnp.float32)
    traces = Traces(obs, active, zeros.astype(jnp.int32), zeros)
    weights = jnp.full((table.capacity, actions), agent.initial_value / table.cover, jnp.float32)
    zero = jnp.int32(0)
    return Model(table, weights, traces, zero, zero, abs(agent.initial_value), jnp.float32(0))


def _each_episode(body: Any, carry: Any, inputs: Any) -> Any:
    return jax.lax.scan(lambda carry, x: (body(carry, x), None), carry, inputs)[0]


def visit(model: Model, obs: jax.Array, bits: jax.Array, live: jax.Array) -> Model:
    """Let a table that allocates features as it goes see `obs[episode]`."""
    if not model.table.has("visit"):
        return model
    busy = model.traces.active.index.reshape(-1)
    table, weights = _each_episode(
        lambda carry, x: carry[0].visit(carry[1], x[0], x[1], busy, x[2] & (model.status == 0)),
        (model.table, model.weights),
        (obs, bits, live),
    )
    return model._replace(table=table, weights=weights)


def look(table: Table, weights: jax.Array, obs: jax.Array) -> tuple[Active, jax.Array]:
    """The active features and the Q-values of `obs[episode]`."""
    active = jax.vmap(table.activate)(obs)
    return active, jax.vmap(td.q_values, (None, 0))(weights, active)


def push(
    agent: Agent,
    traces: Traces,
    obs: jax.Array,
    active: Active,
    action: jax.Array,
    explored: jax.Array,
    fresh: jax.Array,
) -> Traces:
    """Make a new state-action pair the current one.

    `explored` is whether its action is worse than the greedy one, and `fresh` whether it starts an
    episode.
    """
    older = traces.strength
    if agent.trace_decay is not None:
        cut = fresh | explored if agent.rule == "q_learning" else fresh  # Watkins's rule
        older = older * (agent.discount * agent.trace_decay)
        older = jnp.where(cut[:, None] | (older < TRACE_CUTOFF), 0, older)
    obs, active, action, strength = jax.tree.map(
        lambda new, old: jnp.concatenate([new[:, None], old[:, :-1]], axis=1),
        (obs, active, action, jnp.ones_like(older[:, 0])),
        (traces.obs, traces.active, traces.action, older),
    )
    return Traces(obs, active, action, strength)


def current_value(model: Model) -> jax.Array:
    """Q of each episode's current pair."""
    active, action = jax.tree.map(lambda x: x[:, 0], (model.traces.active, model.traces.action))
    return jax.vmap(td.q_value, (None, 0, 0))(model.weights, active, action)


def learn(
    agent: Agent,
    model: Model,
    q: jax.Array,
    reward: jax.Array,
    next_value: jax.Array,
    terminated: jax.Array,
    ended: jax.Array,
    step: jax.Array,
    live: jax.Array,
) -> tuple[Model, Records]:
    """The TD update of each `live` episode's current pair, whose value is `q`, at `step`."""
    traces = model.traces
    obs, active, action = jax.tree.map(lambda x: x[:, 0], traces[:3])
    error = td.td_error(q, reward, next_value, discount=agent.discount, terminated=terminated)

    step_size = agent.scheduled("step_size", step)
    if agent.n0 is not None:
        episode = (model.episodes + 1).astype(jnp.float32)
        step_size = step_size * ((agent.n0 + 1) / (agent.n0 + episode**1.1))

    scale = jnp.maximum(model.scale, jnp.max(jnp.where(live, abs(reward), 0)))
    limit = jnp.minimum(DIVERGENCE_RATIO * scale, DIVERGENCE_LIMIT)
    sound = jnp.all(~live | (abs(error) * jnp.maximum(step_size, 1) <= limit))
    status = jnp.where((model.status == 0) & ~sound, DIVERGED, model.status)
    live &= status == 0

    strength = traces.strength if traces.strength.shape[1] > 1 else jnp.ones_like(traces.strength)
    index = jnp.where((live[:, None] & (strength > 0))[..., None], traces.active.index, -1)
    change = td.changes(traces.active, (step_size * error)[:, None] * strength, agent.normalize)
    if len(live) == 1:
        weights = td.add(model.weights, index, traces.action, change)
    else:
        weights = td.add_mean(model.weights, index, traces.action, change, strength)

    table = model.table
    if table.has("update"):
        samples = Sample(obs, active, action, q + error, error, jnp.full_like(q, step_size), live)
        table = _each_episode(type(table).update, table, samples)

    surprise = fold(jnp.add, lambda x: x, jnp.where(live, abs(error) - model.error, 0))
    window = jnp.clip(step + len(live), len(live), max(ERROR_WINDOW, len(live)))
    model = model._replace(
        table=table,
        weights=weights,
        episodes=model.episodes + (live & ended).sum(dtype=jnp.int32),
        status=status,
        scale=scale,
        error=model.error + surprise / window.astype(jnp.float32),
    )
    return model, Records(index[:, 0], error)


def republish(model: Model, table: Table, weights: jax.Array) -> Model:
    """Switch to a table with more features, and activate the remembered states anew.

    A new feature thereby takes over its parents' traces, from each step at which it is active.
    """
    traces = model.traces._replace(active=jax.vmap(jax.vmap(table.activate))(model.traces.obs))
    return model._replace(table=table, weights=weights, traces=traces)


def publish(model: Model, parents: jax.Array, born: jax.Array, count: jax.Array) -> Model:
    """Add the first `count` of the conjunctions that the host has sent."""
    table: Any = model.table
    return republish(model, *table.publish(model.weights, parents, born, jnp.int32(0), count))


def grow(model: Model, records: Records, step: jax.Array, due: jax.Array) -> Model:
    """Let a table that grows on the device read the records, and publish if `due`."""
    if not model.table.has("grow"):
        return model
    return republish(model, *model.table.grow(model.weights, records, step, due))


def value_of(q: jax.Array, action: jax.Array) -> jax.Array:
    """`q[episode, action[episode]]`."""
    return jax.vmap(take)(q, action)
