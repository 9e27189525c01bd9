"""The device's side of a `Learner`: one compiled call to act, and one to learn."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from . import learning
from .envs.chance import scramble
from .exploration import best_value, choose
from .fusion import COMPILER_OPTIONS, fused, fuses_on
from .learning import Model
from .packing import Layout, pack
from .worlds import select


class State(NamedTuple):
    """The model, and what the last update said of the step to come."""

    model: Model
    legal: jax.Array
    action: jax.Array  # -1 if it was not given
    explored: jax.Array  # whether that action is worse than the greedy one
    fresh: jax.Array  # whether it starts an episode


def _bits(key: jax.Array, *counters: jax.Array) -> jax.Array:
    for counter in counters:
        key = scramble(
            key + scramble(key[::-1] ^ counter.astype(jnp.uint32)) + np.array([1, 2], np.uint32)
        )
    return key


def _act(constants: tuple, state: State, message: jax.Array) -> jax.Array:
    (agent, key), table, weights = constants, state.model.table, state.model.weights
    (step, calls, greedy), obs, legal = jnp.split(message, [3, 3 + len(table.sizes)])
    q, bits = learning.look(table, weights, obs[None])[1][0], _bits(key, greedy, calls)
    exploration = agent.scheduled("epsilon", step), agent.scheduled("temperature", step)
    choices = choose(bits, q, legal > 0), choose(bits, q, legal > 0, *exploration)
    return jnp.where(greedy > 0, *choices)


def _look_first(model: Model, obs: jax.Array, always: jax.Array) -> tuple:
    """`learning.look`, inside a branch that XLA cannot take apart.

    It would otherwise spread these reads among later operations, and then copy all the weights so
    that the update does not disturb them.
    """

    def look() -> tuple:
        return learning.look(model.table, model.weights, obs)

    def never() -> tuple:
        return jax.tree.map(lambda x: jnp.zeros(x.shape, x.dtype), jax.eval_shape(look))

    return jax.lax.cond(always, look, never)


def _update(constants: tuple, state: State, message: jax.Array) -> tuple[State, jax.Array]:
    (agent, key), model = constants, state.model
    variables, actions = len(model.table.sizes), len(state.legal)
    head, obs, masks = jnp.split(message, [7, 7 + 2 * variables])
    step, action, next_action, terminated, truncated, has_legal, reward = head
    obs, masks = obs.reshape(2, variables), masks.reshape(2, actions) > 0
    terminated, ended = terminated > 0, terminated + truncated > 0
    reward = jax.lax.bitcast_convert_type(reward, jnp.float32)

    bits = jnp.stack([_bits(key, jnp.int32(2 + i), step) for i in range(2)])
    model = learning.visit(model, obs, bits, jnp.stack([jnp.bool_(True), ~terminated]))
    active, (q, next_q) = _look_first(model, obs, step >= 0)
    legal = jnp.where((has_legal > 0) | state.fresh, masks[0], state.legal)
    announced = ~state.fresh & (action == state.action)
    explored = jnp.where(announced, state.explored, best_value(q, legal) > q[action])
    now = jax.tree.map(lambda x: x[:1], active)
    traces = learning.push(
        agent, model.traces, obs[:1], now, action[None], explored[None], state.fresh[None]
    )

    best, chosen = best_value(next_q, masks[1]), next_q[next_action]
    after, records = learning.learn(
        agent,
        model._replace(traces=traces),
        q=q[action][None],
        reward=reward[None],
        next_value=(chosen if agent.rule == "sarsa" else best)[None],
        terminated=terminated[None],
        ended=ended[None],
        step=step,
        live=jnp.ones(1, bool),
    )
    sound = after.status == 0
    report = jnp.concatenate(
        [
            jax.lax.bitcast_convert_type(records.error, jnp.int32),
            after.status[None],
            records.active[0],
        ]
    )
    # A refused update has moved no weight. Undo the rest of it too.
    traces, scale, coming = select(
        sound,
        (traces, after.scale, (masks[1], next_action, best > chosen, ended)),
        (model.traces, model.scale, state[1:]),
    )
    after = after._replace(traces=traces, scale=scale, status=model.status)
    after = learning.grow(after, jax.tree.map(lambda x: x[None], records), step, sound)
    return State(after, *coming), jnp.append(report, after.table.full)


class Held(NamedTuple):
    """A learner between calls."""

    table: Any
    weights: Any
    words: Any  # the agent, the key and the rest of the state, packed


def _with(state: State, table: Any, weights: Any) -> State:
    return state._replace(model=state.model._replace(table=table, weights=weights))


def small_parts(constants: tuple, state: State) -> tuple:
    """What goes into `Held.words`; `constants` are the agent and the key."""
    return constants, _with(state, None, None)


_pack = jax.jit(pack)


def hold(constants: tuple, state: State) -> Held:
    return Held(state.model.table, state.model.weights, _pack(small_parts(constants, state)))


def release(layout: Layout, held: Held) -> tuple[tuple, State]:
    """The inverse of `hold`."""
    constants, state = layout.unpack(held.words)
    return constants, _with(state, held.table, held.weights)


class Calls(NamedTuple):
    act: Callable  # (held, message) → action
    update: Callable  # (held, message) → held, report
    publish: Callable  # (held, *news) → held


@functools.lru_cache(maxsize=128)
def calls(layout: Layout, on_host: bool) -> Calls:
    """The compiled functions of all learners with one layout."""

    def compiled(function: Callable, donate: Any = ()) -> Callable:
        if not fuses_on(jax.local_devices()[0]):
            return jax.jit(function, donate_argnums=donate)
        return jax.jit(fused(function), donate_argnums=donate, compiler_options=COMPILER_OPTIONS)

    def act(held: Held, message: jax.Array) -> jax.Array:
        return _act(*release(layout, held), message)

    def update(held: Held, message: jax.Array) -> tuple[Held, jax.Array]:
        constants, state = release(layout, held)
        state, report = _update(constants, state, message)
        return hold(constants, state), report

    def publish(held: Held, *news: jax.Array) -> Held:
        constants, state = release(layout, held)
        return hold(constants, state._replace(model=learning.publish(state.model, *news)))

    def update_beside(table: Any, rest: Held, message: jax.Array) -> tuple[Held, jax.Array]:
        held, report = update(rest._replace(table=table), message)
        return held._replace(table=None), report

    beside = compiled(update_beside, 1)

    def keep_table(held: Held, message: np.ndarray) -> tuple[Held, jax.Array]:
        """With a host dictionary an update leaves the table alone, so it need not come back."""
        rest, report = beside(held.table, Held(None, *held[1:]), message)
        return Held(held.table, *rest[1:]), report

    return Calls(
        compiled(act), keep_table if on_host else compiled(update, 0), compiled(publish, 0)
    )
