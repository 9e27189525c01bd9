"""The training loop of one seed, as pure functions that are vmapped over seeds and compiled.

A *round* is one transition in each of the `num_envs` episodes, and a *chunk* is the rounds between
two publications of features. Transitions are numbered from 0, round by round, and each draws its
random numbers from the key and its own number. Where a call starts or stops changes nothing.
"""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from . import learning, status
from .agent import Agent
from .exploration import best_value, choose
from .features.base import Records
from .lanes import arange, largest, put
from .learning import Model
from .worlds import Outcome, Relay, Simulator, View, select

MAX_EPISODES = 1_000_000  # in one evaluation
ACTION, NOISE, RESET, START, EVALUATION = range(5)  # A seed's independent random streams.


@dataclasses.dataclass(frozen=True)
class Spec:
    """What is static in a run: code is compiled once for each."""

    world: Simulator | Relay
    sizes: tuple[int, ...]
    num_actions: int
    num_envs: int
    history: int  # the steps that traces remember
    every: int  # the transitions in a chunk, a multiple of `num_envs`
    rounds: int  # the most rounds that one call of `collect` takes
    eval_episodes: int = 0


class State(NamedTuple):
    model: Model
    episodes: Any  # the world's state in each parallel episode
    clipped: jax.Array  # [variable]: how often its value was clipped


@functools.partial(jax.jit, static_argnums=1)
def stream(key: jax.Array, purpose: int, numbers: jax.Array) -> jax.Array:
    """One key for each of `numbers`, from the raw `key` of a seed."""
    key = jax.random.fold_in(jax.random.wrap_key_data(key, impl="threefry2x32"), purpose)
    return jnp.vectorize(lambda number: jax.random.fold_in(key, number))(numbers)


@functools.partial(jax.jit, static_argnums=0)
def faults(sizes: tuple[int, ...], view: View, read: jax.Array, reward: Any = 0.0) -> jax.Array:
    """Status bits for what is wrong with `view[episode]` or the reward, where they are `read`."""
    outside = (view.obs < -1) | (view.obs >= np.array([sizes], np.int32))
    codes = status.BAD_OBSERVATION | arange(len(sizes))[None] << status.VARIABLE_SHIFT
    code = (codes * outside.astype(jnp.int32)).max(1)
    code |= jnp.where(view.legal.any(1), 0, jnp.int32(status.NO_LEGAL_ACTION))
    code |= jnp.where(jnp.isfinite(reward), 0, jnp.int32(status.BAD_REWARD))
    return jnp.where(read, code, 0).max()


def _stop(model: Model, fault: jax.Array) -> Model:
    return model._replace(status=jnp.where(model.status == 0, fault, model.status))


def _decide(agent: Agent, model: Model, view: View, bits: jax.Array, step: jax.Array) -> tuple:
    """Choose each episode's action. Returns features, action, if it explores, and next value."""
    active, q = learning.look(model.table, model.weights, view.obs)
    epsilon, temperature = agent.scheduled("epsilon", step), agent.scheduled("temperature", step)
    action = jax.vmap(choose, (0, 0, 0, None, None))(bits, q, view.legal, epsilon, temperature)
    chosen, best = learning.value_of(q, action), jax.vmap(best_value)(q, view.legal)
    return active, action, best > chosen, chosen if agent.rule == "sarsa" else best


def _count_clipped(state: State, outcome: Outcome, live: jax.Array) -> jax.Array:
    if outcome.clipped is None:
        return state.clipped
    return state.clipped + (outcome.clipped & live[:, None]).sum(0, dtype=jnp.int32)


def init(spec: Spec, agent: Agent, key: jax.Array, given: Any = None) -> State:
    """Start every episode and choose its first action."""
    model = learning.init(agent, spec.sizes, spec.num_actions, spec.num_envs, spec.history)
    keys = stream(key, START, arange(2 * spec.num_envs).reshape(-1, 2))
    episodes, outcome = jax.vmap(spec.world.start)(keys[:, 0], given)
    bits, every = jax.random.key_data(keys[:, 1]), jnp.ones(spec.num_envs, bool)
    model = _stop(model, faults(spec.sizes, outcome.view, every))
    model = learning.visit(model, outcome.view.obs, bits, every)
    active, action, explored, _ = _decide(agent, model, outcome.view, bits, jnp.int32(0))
    traces = learning.push(agent, model.traces, outcome.view.obs, active, action, explored, every)
    state = State(model._replace(traces=traces), episodes, jnp.zeros(len(spec.sizes), jnp.int32))
    return state._replace(clipped=_count_clipped(state, outcome, every))


def _round(
    spec: Spec, agent: Agent, state: State, draws: Any, step: jax.Array, live: jax.Array
) -> tuple[State, Records]:
    """Step, activate, act and update, in each `live` episode."""
    model, (bits, chance) = state.model, draws
    episodes, outcome = jax.vmap(spec.world.step)(state.episodes, model.traces.action[:, 0], chance)
    view, truncated = outcome.view, outcome.truncated & live
    model = _stop(model, faults(spec.sizes, view, live, outcome.reward))

    model = learning.visit(model, view.obs, bits, live)
    active, action, explored, value = _decide(agent, model, view, bits, step)

    def bootstrap_from_last() -> tuple:
        last_value = _decide(agent, model, outcome.last, bits[:, ::-1], step)[3]
        return jnp.where(truncated, last_value, value), faults(spec.sizes, outcome.last, truncated)

    value, fault = jax.lax.cond(
        largest(truncated), bootstrap_from_last, lambda: (value, jnp.zeros_like(model.status))
    )
    ended = outcome.terminated | truncated
    q = learning.current_value(model)
    model, records = learning.learn(
        agent, _stop(model, fault), q, outcome.reward, value, outcome.terminated, ended, step, live
    )
    traces = learning.push(agent, model.traces, view.obs, active, action, explored, ended)
    if spec.num_envs > 1:
        old = model.traces, state.episodes
        traces, episodes = jax.vmap(select)(live, (traces, episodes), old)
    clipped = _count_clipped(state, outcome, live)
    return State(model._replace(traces=traces), episodes, clipped), records


def collect(
    spec: Spec, agent: Agent, key: jax.Array, state: State, begin: jax.Array, end: jax.Array
) -> tuple[State, Records]:
    """Learn from transitions `begin` to `end`, which span at most `spec.rounds` rounds.

    The records start with the round of `begin`.
    """
    width = spec.num_envs
    first = begin // width
    numbers = first * width + arange(spec.rounds * width).reshape(spec.rounds, width)
    bits = jax.random.key_data(stream(key, ACTION, numbers))
    draw = jax.vmap(jax.vmap(spec.world.draw))
    draws = bits, draw(stream(key, NOISE, numbers), stream(key, RESET, numbers))

    def body(i: jax.Array, carry: tuple[State, Records]) -> tuple[State, Records]:
        step = (first + i) * width
        live = (step + arange(width) >= begin) & (step + arange(width) < end) | (width == 1)
        mine = jax.tree.map(lambda x: jax.lax.dynamic_index_in_dim(x, i, keepdims=False), draws)
        state, record = _round(spec, agent, carry[0], mine, step, live)
        return state, jax.tree.map(lambda rows, row: put(rows, i, row), carry[1], record)

    slots = state.model.traces.active.index.shape[-1]
    unused = jnp.full((*numbers.shape, slots), -1, jnp.int32)
    records = Records(unused, jnp.zeros(numbers.shape, jnp.float32))
    return jax.lax.fori_loop(0, (end + width - 1) // width - first, body, (state, records))


def chunk_end(spec: Spec, begin: Any, end: Any, minimum: Any = min) -> Any:
    """Where a call of `collect` that starts at `begin` must stop."""
    most = (begin // spec.num_envs + spec.rounds) * spec.num_envs
    return minimum(minimum((begin // spec.every + 1) * spec.every, most), end)


def advance(
    spec: Spec, agent: Agent, key: jax.Array, state: State, begin: jax.Array, end: jax.Array
) -> State:
    """Learn from any range of transitions, with a table that needs no help from the host."""

    def chunk(carry: tuple[State, jax.Array]) -> tuple[State, jax.Array]:
        state, begin = carry
        stop = chunk_end(spec, begin, end, jnp.minimum)
        state, records = collect(spec, agent, key, state, begin, stop)
        start = begin - begin % spec.num_envs
        model = learning.grow(state.model, records, start, stop % spec.every == 0)
        return state._replace(model=model), stop

    return jax.lax.while_loop(lambda carry: carry[1] < end, chunk, (state, begin))[0]
