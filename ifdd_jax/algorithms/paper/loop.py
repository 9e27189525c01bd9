"""The training loop of one seed, as pure functions that are vmapped over seeds and compiled.

A *round* is one transition in each of the `num_envs` episodes, and a *chunk* is the rounds between
two publications of features. Transitions are numbered from 0, round by round, and each draws its
random numbers from the key and its own number. Where a call starts or stops changes nothing.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from ..._backend.fusion import fixed_loops
from ..._backend.keys import ACTION, NOISE, RESET, START, stream
from ..._backend.ops import arange, largest, put
from ..._backend.packing import Layout, pack
from ..._backend.pytrees import lane, select
from ...envs.base import EnvState
from ...experience.outcome import Outcome, Relay, count_clipped, faults, last_step, unpacked
from ...experience.simulator import Simulator
from ...experience.steps import View
from ...features.base import Records
from ...running.seed_group import Standing
from .agent import Agent
from .held import Held, hold, release
from .model import HeadStart, LearnerModel, grow, new_model, stopped_by, visit
from .rules import Decision
from .step import decide, explore, learn, remember

Count = TypeVar("Count", int, jax.Array)


@dataclasses.dataclass(frozen=True)
class TrainingSpec:
    """What is static in a run: code is compiled once for each."""

    world: Simulator | Relay
    sizes: tuple[int, ...]
    num_actions: int
    num_envs: int
    history: int  # the steps that traces remember
    every: int  # the transitions in a chunk, a multiple of `num_envs`
    rounds: int  # the most rounds that one call of `collect` takes
    searched: int | None = None  # the first rows of `Conjunctions`, if no later one is in use


class TrainingState(NamedTuple):
    model: LearnerModel
    episodes: EnvState  # the world's state in each parallel episode
    clipped: jax.Array  # [variable]: how often its value was clipped


def _decide(
    agent: Agent, model: LearnerModel, view: View, bits: jax.Array, step: jax.Array
) -> Decision:
    obs, legal = map(jnp.asarray, view)
    return decide(model, obs, legal, explore(agent, legal, bits, step))


def init(
    spec: TrainingSpec,
    agent: Agent,
    key: jax.Array,
    given: Outcome | None = None,
    start: HeadStart | None = None,
) -> TrainingState:
    """Start every episode and choose its first action. A Python environment has `given` it."""
    model = new_model(agent, spec.sizes, spec.num_actions, spec.num_envs, spec.history, start)
    keys = stream(key, START, arange(2 * spec.num_envs).reshape(-1, 2))
    episodes, outcome = jax.vmap(spec.world.start)(keys[:, 0], given)
    bits, every = jax.random.key_data(keys[:, 1]), jnp.ones(spec.num_envs, bool)
    model = stopped_by(model, faults(spec.sizes, outcome.view, every))
    model = visit(model, outcome.view.obs, bits, every)
    first = _decide(agent, model, outcome.view, bits, jnp.int32(0))
    model = remember(agent, model, first, first.best > first.chosen, every)
    clipped = jnp.zeros(len(spec.sizes), jnp.int32) + count_clipped(outcome, every)
    return TrainingState(model, episodes, clipped)


def _looked_ahead(
    spec: TrainingSpec,
    agent: Agent,
    model: LearnerModel,
    outcome: Outcome,
    bits: jax.Array,
    step: jax.Array,
    live: jax.Array,
) -> tuple:
    """The next decision, the one to bootstrap from, and `last_step`. A time limit parts the two."""
    truncated = outcome.truncated & live
    choose = functools.partial(_decide, agent, model, step=step)
    inputs = (outcome.view, bits), (outcome.last, bits[:, ::-1])

    def bootstrap_from(last: Decision) -> tuple:
        return jax.vmap(select)(truncated, last, coming), *last_step(spec.sizes, outcome, live)

    if fixed_loops():  # Both states go through the same kernels.
        pairs = jax.tree.map(lambda *x: jnp.stack(x, axis=1), *inputs[::-1])
        both = jax.vmap(choose, 1)(*pairs)
        coming = lane(both, 1)
        return coming, *bootstrap_from(lane(both, 0))
    coming = choose(*inputs[0])
    usual = coming, outcome.terminated, jnp.zeros_like(model.status)
    return coming, *jax.lax.cond(
        largest(truncated), lambda: bootstrap_from(choose(*inputs[1])), lambda: usual
    )


def _round(
    spec: TrainingSpec,
    agent: Agent,
    state: TrainingState,
    draws: tuple,
    step: jax.Array,
    live: jax.Array,
) -> tuple[TrainingState, Records]:
    """Step, decide, learn and remember, in each `live` episode."""
    model, (bits, chance) = state.model, draws
    episodes, outcome = jax.vmap(spec.world.step)(state.episodes, model.traces.action[:, 0], chance)
    view, truncated = outcome.view, outcome.truncated & live
    model = stopped_by(model, faults(spec.sizes, view, live, outcome.reward))

    model = visit(model, view.obs, bits, live)
    coming, after, terminated, fault = _looked_ahead(spec, agent, model, outcome, bits, step, live)
    ended = outcome.terminated | truncated
    model, records = learn(
        agent,
        stopped_by(model, fault),
        after,
        outcome.reward,
        terminated=terminated,
        ended=ended,
        step=step,
        live=live,
    )
    traces = remember(agent, model, coming, coming.best > coming.chosen, ended).traces
    if spec.num_envs > 1 or fixed_loops():
        old = model.traces, state.episodes
        traces, episodes = jax.vmap(select)(live, (traces, episodes), old)
    clipped = state.clipped + count_clipped(outcome, live)
    return TrainingState(model._replace(traces=traces), episodes, clipped), records


def _with_members(state: TrainingState, members: jax.Array) -> TrainingState:
    table = state.model.table.replace(members=members)
    return state._replace(model=state.model._replace(table=table))


def collect(
    spec: TrainingSpec,
    agent: Agent,
    key: jax.Array,
    state: TrainingState,
    begin: jax.Array,
    end: jax.Array,
) -> tuple[TrainingState, Records]:
    """Learn from transitions `begin` to `end`, which span at most `spec.rounds` rounds.

    The records start with the round of `begin`.
    """
    width = spec.num_envs
    first = begin // width
    numbers = first * width + arange(spec.rounds * width).reshape(spec.rounds, width)
    bits = jax.random.key_data(stream(key, ACTION, numbers))
    draw = jax.vmap(jax.vmap(spec.world.draw))
    draws = bits, draw(stream(key, NOISE, numbers), stream(key, RESET, numbers))

    def one_round(state: TrainingState, i: jax.Array) -> tuple[TrainingState, Records]:
        step = (first + i) * width
        live = (step + arange(width) >= begin) & (step + arange(width) < end)
        live |= width == 1 and not fixed_loops()
        mine = jax.tree.map(lambda x: jax.lax.dynamic_index_in_dim(x, i, keepdims=False), draws)
        return _round(spec, agent, state, mine, step, live)

    if fixed_loops():  # Unrolled rounds share the kernels that keep the loop's books.
        rounds_from = functools.partial(jax.lax.scan, one_round, xs=arange(spec.rounds), unroll=4)
        if not spec.searched:
            return rounds_from(state)
        # A search of fixed length reads every row that it is given, used or not.
        members = state.model.table.members  # type: ignore[attr-defined]
        state, records = rounds_from(_with_members(state, members[: spec.searched]))
        return _with_members(state, members), records

    def body(i: jax.Array, carry: tuple[TrainingState, Records]) -> tuple[TrainingState, Records]:
        state, record = one_round(carry[0], i)
        return state, jax.tree.map(lambda rows, row: put(rows, i, row), carry[1], record)

    slots = state.model.traces.active.index.shape[-1]
    unused = jnp.full((*numbers.shape, slots), -1, jnp.int32)
    records = Records(unused, jnp.zeros(numbers.shape, jnp.float32))
    rounds = (end + width - 1) // width - first
    return jax.lax.fori_loop(np.int32(0), rounds, body, (state, records))


def chunk_end(spec: TrainingSpec, begin: Count, end: Count, minimum: Callable = min) -> Count:
    """Where a call of `collect` that starts at `begin` must stop."""
    most = (begin // spec.num_envs + spec.rounds) * spec.num_envs
    return minimum(minimum((begin // spec.every + 1) * spec.every, most), end)


def advance(
    spec: TrainingSpec,
    agent: Agent,
    key: jax.Array,
    state: TrainingState,
    begin: jax.Array,
    end: jax.Array,
) -> TrainingState:
    """Learn from any range of transitions, with a table that needs no help from the host."""

    def chunk(carry: tuple[TrainingState, jax.Array]) -> tuple[TrainingState, jax.Array]:
        state, begin = carry
        stop = chunk_end(spec, begin, end, jnp.minimum)
        state, records = collect(spec, agent, key, state, begin, stop)
        start = begin - begin % spec.num_envs
        model = grow(state.model, records, start, stop % spec.every == 0)
        return state._replace(model=model), stop

    return jax.lax.while_loop(lambda carry: carry[1] < end, chunk, (state, begin))[0]


def relay(
    spec: TrainingSpec, layout: Layout, held: Held, rows: jax.Array, span: jax.Array
) -> tuple[Held, jax.Array]:
    """One round that Python has played. Returns the next actions, δ and φ as one row."""
    (agent, key, clipped), model = release(layout.unpack, held)
    state = TrainingState(model, unpacked(rows, len(spec.sizes)), clipped)
    state, records = collect(spec, agent, key, state, span[0], span[1])
    start, due = span[0] - span[0] % spec.num_envs, span[1] % spec.every == 0
    model = grow(state.model, records, start, due)
    row = pack((model.traces.action[:, 0], records.error, records.active))
    return hold((agent, key, state.clipped), model), row


def standing(state: TrainingState) -> Standing:
    model = state.model
    return Standing(model.table, model.weights.values, model.status, model.error)


def parts(state: TrainingState) -> dict[str, object]:
    """The state by the names under which it is saved."""
    return {"model": state.model, "episodes": state.episodes, "clipped": state.clipped}
