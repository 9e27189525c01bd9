"""The loop of the Q(λ) learner for one seed, as pure functions.

A *segment* is `SEGMENT` consecutive steps, and a *chunk* is one segment in each of the `num_envs`
episodes. The weights stand still while it is played. Then they learn from it, and from segments out
of the replay buffer. Random numbers follow from the key and the number of the transition.

The kind of action is behind `update_rule`, and the way of exploring behind `exploration_strategy`.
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
from ..._backend.pytrees import Array, lane, select
from ...envs.base import EnvState
from ...envs.chance import scramble
from ...experience.outcome import Outcome, count_clipped, faults, last_step, unpacked
from ...experience.steps import Steps, View
from ...features.conditions.codes import codebook
from ...features.conditions.discovery import SEGMENT
from ...features.conditions.table import ConditionTable
from ..paper.step import DIVERGENCE_LIMIT, DIVERGENCE_RATIO
from .exploration import Exploration, exploration_strategy
from .rules import Choice, update_rule
from .solver import Solver
from .spec import SolvingSpec
from .state import (
    DirectedExplorer,
    Heads,
    RawValues,
    ReplayBuffer,
    SolvingState,
    Span,
    Stored,
    ValueModel,
)
from .sweep import Rates, Seen, pack_legal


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
    one = one._replace(choices=update_rule(spec).blank(model, outcome.view.obs[0]))
    stored = jax.tree.map(lambda x: jnp.zeros((spec.segments, SEGMENT, *x.shape), x.dtype), one)
    visits = jnp.zeros(2 << (spec.segments * SEGMENT).bit_length(), jnp.int32)
    clipped = jnp.zeros(len(spec.sizes), jnp.int32) + count_clipped(outcome, every)
    episodes = None if given is not None else episodes
    buffer = ReplayBuffer(stored, zero, visits, exploration_strategy(spec).init(4 * len(visits)))
    return SolvingState(model, buffer, episodes, outcome.view, clipped, nothing, parameters)


def _act(
    spec: SolvingSpec,
    actor: tuple,
    view: View,
    episodes: EnvState,
    bits: jax.Array,
    how: Exploration,
    guide: jax.Array | None,
) -> Choice:
    choice = update_rule(spec).act(actor, view, episodes, bits, how.epsilon)
    return exploration_strategy(spec).steer(choice, view, bits, how, guide)


def act_on_rows(
    spec: SolvingSpec,
    actor: tuple,
    rows: jax.Array,
    draws: tuple[jax.Array, Exploration],
    guide: jax.Array | None,
    turn: jax.Array,
) -> Choice:
    """Choose in one round of a Python environment, with the `draws` of the chunk."""

    def one_round(choosers: tuple, rows: jax.Array, draws: tuple, turn: jax.Array) -> Choice:
        (actor, guide), (bits, how) = choosers, draws
        view = unpacked(rows, len(spec.sizes)).view
        return _act(spec, actor, view, None, row(bits, turn), how, guide)

    return spec.kernel(one_round)((actor, guide), rows, draws, turn)


def draw(
    spec: SolvingSpec, solver: Solver, key: jax.Array, explorer: DirectedExplorer | None, span: Span
) -> tuple[jax.Array, Exploration]:
    """The random bits for each choice of a chunk, and how its episodes explore."""
    bits = many_bits(key, ACTION, span.begin, (SEGMENT, spec.num_envs, 2))
    now, chunk = solver.at(span.done), span.begin // (SEGMENT * spec.num_envs)
    return bits, exploration_strategy(spec).settings(explorer, now, chunk)


class Played(NamedTuple):
    """One round, or with a first axis for the rounds, one chunk."""

    stored: Stored
    fault: jax.Array
    clipped: jax.Array
    watched: View | None  # by the exploration strategy


def _played(
    spec: SolvingSpec, view: View, choice: Choice, outcome: Outcome, live: jax.Array
) -> Played:
    terminated, fault = last_step(spec.sizes, outcome, live)
    fault = jnp.maximum(fault, faults(spec.sizes, outcome.view, live, outcome.reward))
    outcome = outcome._replace(terminated=terminated)
    record = update_rule(spec).record(view, choice, outcome.last, live)
    action = jnp.where(live, record.action, -1)
    stored = jax.vmap(functools.partial(_stored, spec))(view, action, outcome)
    return Played(
        stored._replace(choices=record.choices),
        jnp.maximum(fault, record.fault),
        jnp.asarray(count_clipped(outcome, live), jnp.int32),
        exploration_strategy(spec).watch(view),
    )


def _play(
    spec: SolvingSpec,
    actor: tuple,
    start: tuple,
    draws: tuple,
    exploring: tuple[Exploration, jax.Array | None],
    parameters: EnvState,
) -> tuple:
    spec = spec.given(parameters)

    def one_round(carry: tuple, draw: tuple) -> tuple:
        (episodes, view), (bits, chance, live) = carry, draw
        choice = _act(spec, actor, view, episodes, bits, *exploring)
        action = update_rule(spec).action(choice)
        episodes, outcome = jax.vmap(spec.world.step)(episodes, action, chance)
        carry = jax.vmap(select)(live, (episodes, outcome.view), carry)
        return carry, _played(spec, view, choice, outcome, live)

    return jax.lax.scan(one_round, start, draws)


def _rates(spec: SolvingSpec, solver: Solver, model: ValueModel, span: Span) -> Rates:
    now = solver.at(span.done)
    step_size = jnp.where(model.status == 0, now.step_size, 0)
    limit = jnp.minimum(_unit(model) * (DIVERGENCE_RATIO * span.end), DIVERGENCE_LIMIT)
    length = span.end.astype(jnp.float32) / jnp.maximum(model.episodes, 1).astype(jnp.float32)
    trace_decay = solver.trace_decay_at(now.discount, length) * update_rule(spec).damping(model)
    return Rates(step_size, now.discount, trace_decay, now.action_gap, limit)


def _unit(model: ValueModel) -> jax.Array:
    """The mean |reward|. Until there is one, the bonus alone is learned, in units of 1."""
    return jnp.where(model.scale > 0, model.scale, 1)


def _novelty(count: jax.Array, live: jax.Array) -> jax.Array:
    """1/√count, less its mean, since a constant bonus would only have to be unlearned.

    It backs off by the share of steps whose state was seen only once, which is Good and Turing's
    chance that the next is new. Where that stays high, novelty cannot be used up, and seeking it
    leads ever farther from the rewards.
    """
    own, steps = jax.lax.rsqrt(count), jnp.maximum(live.sum(dtype=jnp.float32), 1)
    once = (live & (count == 1)).sum(dtype=jnp.float32) / steps
    return (own - jnp.where(live, own, 0).sum() / steps) * (1 - once)


def _sampled(
    spec: SolvingSpec,
    solver: Solver,
    model: ValueModel,
    buffer: ReplayBuffer,
    span: Span,
    segments: jax.Array,
) -> Stored:
    """Segments from the replay buffer as one row of steps, with the bonus that they earn by now."""
    stored, visits = buffer.stored, buffer.visits
    steps, novel, *_ = stored = jax.tree.map(
        lambda x: take(x, segments).reshape(-1, *x.shape[2:]), stored._replace(raw=None)
    )
    count = jnp.maximum(take(visits, novel % np.uint32(len(visits))), 1).astype(jnp.float32)
    now, damping = solver.at(span.done), update_rule(spec).damping(model)
    bonus = now.novelty * _unit(model) * damping**2 * _novelty(count, steps.action >= 0)
    reward = steps.reward
    if spec.offset:  # An episode that terminates forgoes the offset of all later steps.
        reward -= spec.offset * jnp.where(steps.terminated, 1 / (1 - now.discount), 1)
    return stored._replace(steps=steps._replace(reward=reward + bonus))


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
    rewards = jnp.where(live, abs(steps.reward - spec.offset), 0)
    scale = model.scale + (rewards.sum() - span.length * model.scale) / jnp.maximum(span.end, 1)
    unit = jnp.where(scale > 0, scale, solver.at(span.done).novelty > 0)
    model = model._replace(
        running=model.running * jnp.where(model.scale > 0, 1, unit),
        scale=scale,
        episodes=model.episodes + (live & (steps.terminated | steps.cut)).sum(dtype=jnp.int32),
        status=jnp.where(model.status == 0, played.fault.max(), model.status),
    )
    explorer = exploration_strategy(spec).updated(state.buffer, steps, played.watched, state.view)
    if spec.finite:
        steps = steps._replace(terminated=steps.terminated | steps.cut)
    stored = played.stored._replace(steps=steps)
    buffer = _written(spec, state.buffer, stored)._replace(explorer=explorer)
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
    bits, how = draw(spec, solver, key, explorer, span)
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
        actor or update_rule(spec).actor(state.model),
        (state.episodes, state.view),
        draws,
        (how, exploration_strategy(spec).guide(explorer)),
        state.parameters,
    )
    return _absorbed(spec, solver, state._replace(episodes=episodes, view=view), played, span)


def absorb(
    spec: SolvingSpec,
    solver: Solver,
    key: jax.Array,
    state: SolvingState,
    actions: Choice,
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


def take_in(
    spec: SolvingSpec, buffer: ReplayBuffer, steps: Steps[View], choices: Choice, live: jax.Array
) -> ReplayBuffer:
    """Store a chunk `[round, episode]` of steps that another policy took, each by itself."""
    if spec.raw_values:
        values = jnp.zeros((*live.shape, 2, spec.raw_values), jnp.float32)
    ending = steps.terminated, ~steps.terminated, steps.after, steps.after
    outcomes = Outcome(steps.reward, *ending, None, values if spec.raw_values else None)
    played = jax.vmap(functools.partial(_played, spec))(steps.state, choices, outcomes, live)
    return _written(spec, buffer, played.stored)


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
    earlier = exploration_strategy(spec).replayed(
        buffer, earlier.astype(jnp.int32), bits, solver.at(span.done)
    )
    stored = _sampled(spec, solver, model, buffer, span, jnp.concatenate([earlier, fresh]))
    rates = _rates(spec, solver, model, span)
    model, errors = update_rule(spec).learn(model, stored, rates)
    sound = (model.status != 0) | (abs(errors) <= rates.limit).all()
    surprise = abs(errors[-width * SEGMENT :]).sum() - span.length * model.error
    return model._replace(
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
        return state._replace(model=learn(spec, solver, key, state.model, state.buffer, part))

    return jax.lax.fori_loop(span.begin // every, (span.end - 1) // every + 1, chunk, state)


class Survey(NamedTuple):
    """Segments from all over the replay buffer as one row of steps, for discovery."""

    codes: Array
    action: Array  # -1 where there is no step
    error: Array
    choices: tuple | None  # what else the update rule needs


def survey(spec: SolvingSpec, solver: Solver, state: SolvingState, span: Span) -> Survey:
    filled, turn = jnp.minimum(state.buffer.written, spec.segments), arange(spec.window)
    apart = jnp.maximum(filled.astype(jnp.float32) / spec.window, 1)
    segments = ((turn + 0.5) * apart).astype(jnp.int32)
    stored = _sampled(spec, solver, state.model, state.buffer, span, segments)
    rates = _rates(spec, solver, state.model, span)
    errors, of_parts = update_rule(spec).errors(state.model, stored, rates)
    action = jnp.where(jnp.repeat(turn < filled, SEGMENT), stored.steps.action, -1)
    return Survey(stored.steps.state.codes, action, errors, of_parts)
