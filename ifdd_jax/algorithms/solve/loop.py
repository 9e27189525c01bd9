"""The loop of `solve` for one seed, as pure functions: Q(λ) with a replay buffer.

A *segment* is `SEGMENT` consecutive steps, and a *chunk* is one segment in each of the `num_envs`
episodes. The weights stand still while it is played. Then they learn from it, and from segments out
of the buffer. Random numbers follow from the key and the number of the transition.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ... import status
from ..._backend.hashing import hash_values
from ..._backend.keys import ACTION, NOISE, REPLAY, START, many_bits, stream, typed
from ..._backend.ops import arange, if_any, row, take
from ..._backend.pytrees import T, lane, select
from ...envs.base import EnvState
from ...envs.chance import scramble
from ...experience.outcome import Outcome, count_clipped, faults, last_step, unpacked
from ...experience.steps import Steps, View
from ...features.conditions.codes import codebook
from ...features.conditions.discovery import SEGMENT
from ...features.conditions.table import ConditionTable
from ...saving.layout import saved_as
from ...spaces.choice import choose
from ..paper.step import DIVERGENCE_LIMIT, DIVERGENCE_RATIO
from .autoregressive import (
    Chosen,
    Heads,
    act_autoregressively,
    coupling,
    noted,
    stuck,
    sweep_autoregressive,
)
from .exploration import DirectedExplorer, directed, directed_action, updated, with_success_replay
from .solver import Solver
from .spec import SolvingSpec
from .sweep import Rates, Seen, pack_legal, sweep

FORGETTING = 0.8  # what a round leaves of the earlier counts of a feature's rows


class RawValues(NamedTuple):
    """What a model needs of a step, beyond what is learned from."""

    values: jax.Array  # [before or after, variable]
    goes_on: jax.Array  # the episode has not ended


@saved_as("steps novel choices")
class Stored(NamedTuple):
    steps: Steps[Seen]
    novel: jax.Array  # where `ReplayBuffer.visits` counts the state that each step reached
    choices: tuple | None = None  # of an action in parts
    raw: RawValues | None = None  # for a model


@saved_as("stored written visits", explorer="seeker")
class ReplayBuffer(NamedTuple):
    stored: Stored  # [segment, step]
    written: jax.Array  # segments so far; the newest replace the oldest
    visits: jax.Array
    explorer: DirectedExplorer | None = None


@saved_as("table running seen episodes status scale error", heads="parts")
class ValueModel(NamedTuple):
    table: ConditionTable
    running: jax.Array  # [feature, action]: the weights, of which a policy gets `exact` ones
    seen: jax.Array  # [feature]: its rows in recent rounds of discovery
    episodes: jax.Array
    status: jax.Array
    scale: jax.Array  # the mean |reward| so far
    error: jax.Array  # a running mean of |δ|
    heads: Heads | None = None  # If parts are chosen in turn, the rest is the state's value.


@saved_as("model episodes view clipped extreme", buffer="memory")
class SolvingState(NamedTuple):
    model: ValueModel
    buffer: ReplayBuffer
    episodes: EnvState
    view: View
    clipped: jax.Array
    extreme: jax.Array  # the largest |reward| so far
    parameters: EnvState = None  # of an imagined world


class Span(NamedTuple):
    """The transitions `begin` to `end` of one chunk, in a run of `total`."""

    begin: jax.Array
    end: jax.Array
    total: jax.Array

    @property
    def done(self) -> jax.Array:
        return self.begin.astype(jnp.float32) / self.total.astype(jnp.float32)

    @property
    def length(self) -> jax.Array:
        return (self.end - self.begin).astype(jnp.float32)

    def numbers(self, width: int) -> jax.Array:
        """[round, episode]"""
        first = self.begin - self.begin % (width * SEGMENT)
        return first + arange(SEGMENT * width).reshape(SEGMENT, width)

    def has(self, numbers: jax.Array) -> jax.Array:
        return (numbers >= self.begin) & (numbers < self.end)


def _seen(spec: SolvingSpec, view: View) -> Seen:
    return Seen(codebook(spec.sizes).encode(view.obs), pack_legal(jnp.asarray(view.legal)))


def _stored(spec: SolvingSpec, view: View, action: jax.Array, outcome: Outcome) -> Stored:
    reached = jnp.where(outcome.terminated, view.obs, outcome.last.obs)
    novel = hash_values(reached // np.array(spec.widths, np.int32))
    ending = outcome.terminated, outcome.truncated
    steps = Steps(_seen(spec, view), action, outcome.reward, *ending, _seen(spec, outcome.last))
    goes_on = ~outcome.terminated & ~outcome.truncated
    raw = None if outcome.values is None else RawValues(outcome.values, goes_on)
    return Stored(steps, scramble(novel + outcome.terminated.astype(jnp.uint32)), None, raw)


def init(
    spec: SolvingSpec,
    table: ConditionTable,
    heads: Heads | None,
    key: jax.Array,
    given: Outcome | None,
    parameters: EnvState,
) -> SolvingState:
    """Start every episode. A Python environment has `given` them."""
    keys = stream(key, START, arange(spec.num_envs))
    episodes, outcome = jax.vmap(spec.given(parameters).world.start)(keys, given)
    if spec.raw_values:
        outcome = outcome._replace(
            values=jnp.zeros((spec.num_envs, 2, spec.raw_values), jnp.float32)
        )
    every, zero, nothing = jnp.ones(spec.num_envs, bool), jnp.int32(0), jnp.float32(0)
    weights = jnp.zeros((table.capacity, spec.num_actions), jnp.float32)
    fault = faults(spec.sizes, outcome.view, every)
    model = ValueModel(table, weights, weights[:, 0], zero, fault, nothing, nothing, heads)
    one = _stored(spec, lane(outcome.view, 0), zero, lane(outcome, 0))
    if heads:
        masks, levels = jnp.zeros(heads.running.shape[::2], bool), heads.table.count
        one = one._replace(
            choices=noted(
                spec,
                outcome.view.obs[0],
                outcome.view.obs[0],
                Chosen(levels, masks, levels, nothing),
            )
        )
    stored = jax.tree.map(lambda x: jnp.zeros((spec.segments, SEGMENT, *x.shape), x.dtype), one)
    visits = jnp.zeros(2 << (spec.segments * SEGMENT).bit_length(), jnp.int32)
    clipped = jnp.zeros(len(spec.sizes), jnp.int32) + count_clipped(outcome, every)
    episodes = None if given is not None else episodes
    buffer = ReplayBuffer(
        stored,
        zero,
        visits,
        spec.rare and DirectedExplorer.fresh(4 * len(visits), spec.num_actions),
    )
    return SolvingState(model, buffer, episodes, outcome.view, clipped, nothing, parameters)


def _coarse(spec: SolvingSpec, view: View) -> View:
    return view._replace(
        obs=view.obs // np.broadcast_to(np.array(spec.widths, np.int32), view.obs.shape)
    )


class Exploration(NamedTuple):
    """How the episodes of a chunk explore."""

    epsilon: jax.Array
    directed: jax.Array | None  # bool[episode]


def act(
    spec: SolvingSpec,
    table: ConditionTable,
    weights: jax.Array,
    view: View,
    bits: jax.Array,
    exploration: Exploration,
    distance: jax.Array | None,
) -> jax.Array:
    """An ε-greedy action in each episode, unless it seeks."""

    def one(table: ConditionTable, weights: jax.Array, obs: jax.Array) -> jax.Array:
        return table.sums(weights, codebook(spec.sizes).encode(obs))

    q = spec.kernel(jax.vmap(one, (None, None, 0)))(table, weights, view.obs)
    action = jax.vmap(choose, (0, 0, 0, None))(bits, q, view.legal, exploration.epsilon)
    if exploration.directed is None or distance is None:
        return action
    other = jax.vmap(directed_action, (None, 0, 0))(distance, _coarse(spec, view), bits[:, 1])
    return jnp.where(exploration.directed, other, action)


def act_on_rows(
    spec: SolvingSpec,
    table: ConditionTable,
    weights: jax.Array,
    rows: jax.Array,
    draws: tuple[jax.Array, Exploration],
    distance: jax.Array | None,
    turn: jax.Array,
) -> jax.Array:
    """`act` in one round of a Python environment, with the `chances` of the chunk."""

    def one_round(chooser: tuple, rows: jax.Array, draws: tuple, turn: jax.Array) -> jax.Array:
        view, (bits, exploration) = unpacked(rows, len(spec.sizes)).view, draws
        return act(spec, *chooser[:2], view, row(bits, turn), exploration, chooser[2])  # type: ignore[call-arg]

    return spec.kernel(one_round)((table, weights, distance), rows, draws, turn)


def chances(
    spec: SolvingSpec, solver: Solver, key: jax.Array, explorer: DirectedExplorer | None, span: Span
) -> tuple[jax.Array, Exploration]:
    """The `bits` of each round's `act`, and its `exploration`."""
    bits = many_bits(key, ACTION, span.begin, (SEGMENT, spec.num_envs, 2))
    now, chunk = solver.at(span.done), span.begin // (SEGMENT * spec.num_envs)
    if not explorer or not spec.rare:
        return bits, Exploration(now.epsilon, None)
    return bits, Exploration(now.epsilon, directed(explorer, spec.rare, now, chunk, spec.num_envs))


class Played(NamedTuple):
    """One round, or with a first axis for the rounds, one chunk."""

    stored: Stored
    fault: jax.Array
    clipped: jax.Array
    view: View | None  # in which it acted, for a seeker


def _played(
    spec: SolvingSpec, view: View, action: jax.Array | Chosen, outcome: Outcome, live: jax.Array
) -> Played:
    terminated, fault = last_step(spec.sizes, outcome, live)
    fault = jnp.maximum(fault, faults(spec.sizes, outcome.view, live, outcome.reward))
    outcome = outcome._replace(terminated=terminated)
    choices = None
    if isinstance(action, Chosen):
        choices = jax.vmap(functools.partial(noted, spec))(view.obs, outcome.last.obs, action)
        fault, action = jnp.maximum(fault, stuck(action, live)), jnp.zeros(len(live), jnp.int32)
    stored = jax.vmap(functools.partial(_stored, spec))(view, jnp.where(live, action, -1), outcome)
    stored = stored._replace(choices=choices)
    clipped = jnp.asarray(count_clipped(outcome, live), jnp.int32)
    return Played(stored, fault, clipped, spec.rare and view)


def _play(
    spec: SolvingSpec,
    model: tuple,
    start: tuple,
    draws: tuple,
    exploring: tuple,
    parameters: EnvState,
) -> tuple:
    spec = spec.given(parameters)

    def one_round(carry: tuple, draw: tuple) -> tuple:
        (episodes, view), (bits, chance, live) = carry, draw
        if isinstance(model, Heads):
            action = act_autoregressively(
                spec, model, view.obs, episodes[0], bits, exploring[0].epsilon
            )
        else:
            action = act(spec, *model, view, bits, *exploring)  # type: ignore[call-arg,assignment]
        levels = action.levels if isinstance(action, Chosen) else action
        episodes, outcome = jax.vmap(spec.world.step)(episodes, levels, chance)
        carry = jax.vmap(select)(live, (episodes, outcome.view), carry)
        return carry, _played(spec, view, action, outcome, live)

    return jax.lax.scan(one_round, start, draws)


def acting(model: ValueModel) -> tuple:
    """What of the model chooses."""
    return model.heads or model[:2]


def _rates(solver: Solver, model: ValueModel, span: Span) -> Rates:
    now = solver.at(span.done)
    step_size = jnp.where(model.status == 0, now.step_size, 0)
    limit = jnp.minimum(_unit(model) * (DIVERGENCE_RATIO * span.end), DIVERGENCE_LIMIT)
    length = span.end.astype(jnp.float32) / jnp.maximum(model.episodes, 1).astype(jnp.float32)
    trace_decay = solver.trace_decay_at(now.discount, length)
    trace_decay = trace_decay * coupling(model.heads) if model.heads else trace_decay
    return Rates(step_size, now.discount, trace_decay, now.action_gap, limit)


def _unit(model: ValueModel) -> jax.Array:
    """The mean |reward|. Until there is one, the bonus alone is learned, in units of 1."""
    return jnp.where(model.scale > 0, model.scale, 1)


def _sampled(
    solver: Solver, model: ValueModel, buffer: ReplayBuffer, span: Span, segments: jax.Array
) -> Stored:
    """Segments from the replay buffer as one row of steps, with the bonus that they earn by now."""
    stored, visits = buffer.stored, buffer.visits
    steps, novel, *_ = stored = jax.tree.map(
        lambda x: take(x, segments).reshape(-1, *x.shape[2:]), stored._replace(raw=None)
    )
    count = jnp.maximum(take(visits, novel % np.uint32(len(visits))), 1).astype(jnp.float32)
    bonus = solver.at(span.done).novelty * _unit(model) / jnp.sqrt(count)
    bonus = bonus * coupling(model.heads) ** 2 if model.heads else bonus
    return stored._replace(steps=steps._replace(reward=steps.reward + bonus))


def _written(spec: SolvingSpec, buffer: ReplayBuffer, stored: Stored) -> ReplayBuffer:
    steps, novel, *_ = stored = jax.tree.map(lambda x: x.swapaxes(0, 1), stored)
    live = steps.action >= 0
    last = ~jnp.pad(live[:, 1:], ((0, 0), (0, 1)))
    stored = stored._replace(steps=steps._replace(cut=(steps.cut | last) & ~steps.terminated))
    head = buffer.written % spec.segments
    write = functools.partial(jax.lax.dynamic_update_slice_in_dim, start_index=head, axis=0)
    visits = buffer.visits.at[novel % np.uint32(len(buffer.visits))].add(live.astype(jnp.int32))
    stored = jax.tree.map(write, buffer.stored, stored)
    return ReplayBuffer(stored, buffer.written + len(live), visits, buffer.explorer)


def _absorbed(
    spec: SolvingSpec, solver: Solver, state: SolvingState, played: Played, span: Span
) -> SolvingState:
    model, steps = state.model, played.stored.steps
    live = steps.action >= 0
    rewards = jnp.where(live, abs(steps.reward), 0)
    scale = model.scale + (rewards.sum() - span.length * model.scale) / jnp.maximum(span.end, 1)
    unit = jnp.where(scale > 0, scale, solver.at(span.done).novelty > 0)
    model = model._replace(
        running=model.running * jnp.where(model.scale > 0, 1, unit),
        scale=scale,
        episodes=model.episodes + (live & (steps.terminated | steps.cut)).sum(dtype=jnp.int32),
        status=jnp.where(model.status == 0, played.fault.max(), model.status),
    )
    buffer = _written(spec, state.buffer, played.stored)
    if spec.rare and buffer.explorer:
        views = jax.tree.map(lambda a, b: jnp.concatenate([a, b[None]]), played.view, state.view)
        given = spec.rare, steps, _coarse(spec, views), state.buffer.written
        buffer = buffer._replace(explorer=updated(buffer.explorer, *given))
    clipped = state.clipped + played.clipped.sum(0, jnp.int32)
    extreme = jnp.maximum(state.extreme, rewards.max())
    return state._replace(model=model, buffer=buffer, clipped=clipped, extreme=extreme)


def play(
    spec: SolvingSpec,
    solver: Solver,
    key: jax.Array,
    state: SolvingState,
    actor: tuple | None,
    span: Span,
) -> SolvingState:
    """Play a chunk in a JAX environment, and store it. An `actor` plays in the learner's place."""
    numbers, explorer = span.numbers(spec.num_envs), state.buffer.explorer
    bits, exploration = chances(spec, solver, key, explorer, span)
    words = many_bits(key, NOISE, span.begin, (2, *numbers.shape, 2))
    keys = typed(words)
    draws = (
        bits,
        jax.vmap(jax.vmap(spec.given(state.parameters).world.draw))(*keys),
        span.has(numbers),
    )
    rounds: Callable = functools.partial(_play, spec)
    rounds = spec.kernel(rounds) if spec.simple else rounds
    (episodes, view), played = rounds(
        actor or acting(state.model),
        (state.episodes, state.view),
        draws,
        (exploration, explorer and explorer.distance),
        state.parameters,
    )
    return _absorbed(spec, solver, state._replace(episodes=episodes, view=view), played, span)


def absorb(
    spec: SolvingSpec,
    solver: Solver,
    key: jax.Array,
    state: SolvingState,
    actions: jax.Array | Chosen,
    rows: jax.Array,
    values: jax.Array | None,
    span: Span,
) -> SolvingState:
    """Store a chunk that Python has played."""
    outcomes = unpacked(rows, len(spec.sizes))._replace(values=values)
    views = jax.tree.map(lambda a, b: jnp.concatenate([a[None], b[:-1]]), state.view, outcomes.view)
    live = span.has(span.numbers(spec.num_envs))
    played = jax.vmap(functools.partial(_played, spec))(views, actions, outcomes, live)
    return _absorbed(spec, solver, state._replace(view=lane(outcomes.view, -1)), played, span)


def _shares(table: ConditionTable, seen: jax.Array) -> jax.Array:
    return jnp.where(arange(table.capacity) < table.count, jax.lax.rsqrt(seen + 4), 0)


def _sharing(spec: SolvingSpec) -> np.ndarray | None:
    """Between the levels of each continuous part."""
    if not spec.parts or not spec.parts.continuous:
        return None
    each = np.array([part.sharing(max(spec.parts.sizes)) for part in spec.parts.parts])
    return each if len(each) > 1 else each[0]


def learn(
    spec: SolvingSpec,
    solver: Solver,
    key: jax.Array,
    model: ValueModel,
    buffer: ReplayBuffer,
    span: Span,
) -> ValueModel:
    """Learn from the newest chunk, and then from earlier segments.

    In one program with `play`, which writes to the replay buffer, XLA would copy all of it.
    """
    width = spec.num_envs
    fresh = (buffer.written - width) % spec.segments + arange(width)
    bits = many_bits(key, REPLAY, span.begin, (solver.replay * width,))
    earlier = bits % jnp.clip(buffer.written, 1, spec.segments).astype(jnp.uint32)
    earlier = earlier.astype(jnp.int32)
    if buffer.explorer:
        oldest, now = jnp.maximum(buffer.written - spec.segments, 0), solver.at(span.done)
        earlier = (
            with_success_replay(buffer.explorer, earlier, bits, oldest, width, now) % spec.segments
        )
    segments = jnp.concatenate([earlier, fresh])
    stored, rates = _sampled(solver, model, buffer, span, segments), _rates(solver, model, span)
    if heads := model.heads:
        shares = _shares(model.table, model.seen), jax.vmap(_shares)(heads.table, heads.seen)
        given = model.table, model.running, heads._replace(seen=None), shares, stored[::2]  # type: ignore[arg-type]
        (weights, running, variate), errors, _ = spec.kernel(sweep_autoregressive)(
            *given, rates, _sharing(spec)
        )
        model = model._replace(heads=heads._replace(running=running, variate=variate))
    else:
        given = model.table, model.running, _shares(model.table, model.seen), stored.steps  # type: ignore[assignment]
        weights, errors = spec.kernel(sweep)(*given, rates, _sharing(spec))
    sound = (model.status != 0) | (abs(errors) <= rates.limit).all()
    surprise = abs(errors[-width * SEGMENT :]).sum() - span.length * model.error
    return model._replace(
        running=weights,
        status=jnp.where(sound, model.status, status.DIVERGED),
        error=model.error + surprise / jnp.clip(span.end, 1, max(4096, width * SEGMENT)),
    )


def advance(
    spec: SolvingSpec, solver: Solver, key: jax.Array, state: SolvingState, span: Span
) -> SolvingState:
    """`play` and `learn` for any number of chunks, so that threads seldom meet at Python's lock."""
    every = spec.num_envs * SEGMENT

    def chunk(number: jax.Array, state: SolvingState) -> SolvingState:
        begin, end = number * every, jnp.minimum(span.end - number * every, every) + number * every
        part, due = Span(jnp.maximum(begin, span.begin), end, span.total), end > span.begin
        # As a loop of one turn, `play` cannot be merged with what reads the replay buffer.
        state = if_any(due, lambda state: play(spec, solver, key, state, None, part), state)
        return state._replace(model=learn(spec, solver, key, *state[:2], part))

    return jax.lax.fori_loop(span.begin // every, (span.end - 1) // every + 1, chunk, state)


def survey(spec: SolvingSpec, solver: Solver, state: SolvingState, span: Span) -> tuple:
    """The codes, actions and errors of segments from all over the replay buffer, for discovery."""
    filled, turn = jnp.minimum(state.buffer.written, spec.segments), arange(spec.window)
    apart = jnp.maximum(filled.astype(jnp.float32) / spec.window, 1)
    segments = ((turn + 0.5) * apart).astype(jnp.int32)
    model = state.model
    stored = _sampled(solver, model, state.buffer, span, segments)
    rates = _rates(solver, model, span)
    steps = stored.steps
    if heads := model.heads:
        given = model.table, model.running, heads._replace(seen=None), None, stored[::2]  # type: ignore[arg-type]
        _, errors, of_parts = spec.kernel(sweep_autoregressive)(*given, rates, None)
    else:
        errors = spec.kernel(sweep)(model.table, model.running, None, steps, rates)[1]
    action = jnp.where(jnp.repeat(turn < filled, SEGMENT), steps.action, -1)
    return steps.state.codes, action, errors, stored.choices and (*stored.choices, of_parts)


def receive(model: T, table: ConditionTable, seen: jax.Array, heads: tuple | None = None) -> T:
    """Switch to the table of a round. Its new features have the weight 0, so no Q-value moves."""
    if heads:
        own = jax.vmap(receive)(model.heads._replace(credit=None, variate=None), *heads[:2])  # type: ignore[attr-defined]
        model = model._replace(heads=own._replace(credit=heads[2], variate=model.heads.variate))  # type: ignore[attr-defined]
    return model._replace(table=table.reindexed(), seen=FORGETTING * model.seen + seen)  # type: ignore[attr-defined]
