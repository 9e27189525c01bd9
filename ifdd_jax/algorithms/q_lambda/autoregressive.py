"""Acting and learning with autoregressive parts: one after another. It is written for one seed.

Q(s, a) = V(s) + Σₚ Aₚ(s, a₁ … aₚ), where the advantage Aₚ is what part p's choice loses against its
best one, given the earlier parts. The best choice loses nothing, so choosing each part's best
maximises Q, and max Q(s, ·) = V(s). Each part has features of its own, which may ask about the
earlier parts.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ... import status
from ..._backend import bitsets
from ..._backend.fusion import scatter
from ..._backend.ops import arange, fold, row, take
from ...envs.base import EnvState
from ...envs.chance import scramble, unit
from ...experience.simulator import Simulator
from ...experience.steps import Steps
from ...features.conditions.codes import codebook
from ...features.conditions.credit import REACH, SPARED
from ...features.conditions.table import ConditionTable
from ...saving.layout import saved_as
from ...spaces.choice import choose
from .spec import SolvingSpec
from .state import Heads
from .sweep import Rates, Seen, pack_legal

FEW = 3  # With more parts, each takes smaller steps, since the errors of all add up.
BOLDEST = 1.5  # ε of the episode that explores most, as a multiple of the solver's
PART_STEP, VALUE_STEP, LEVEL_STEP, VARIATE_STEP = 0.25, 0.5, 0.3, 0.7  # as shares of the solver's


@saved_as("levels masks greedy epsilon")
class Chosen(NamedTuple):
    levels: jax.Array  # [part]
    masks: jax.Array  # [part, level]: those that applied
    greedy: jax.Array  # [part]
    epsilon: jax.Array  # the chance of a random level in its place


def packed(spec: SolvingSpec, obs: jax.Array, after: jax.Array, chosen: Chosen) -> tuple:
    """What the buffer keeps: the codes of the state with its levels, `chosen`, and the changes."""
    assert spec.parts
    small = np.min_scalar_type(max(spec.parts.sizes))
    codes = codebook(spec.sizes + spec.parts.sizes).encode(jnp.concatenate([obs, chosen.levels]))
    levels, greedy = chosen.levels.astype(small), chosen.greedy.astype(small)
    small_chosen = Chosen(levels, pack_legal(chosen.masks.ravel()), greedy, chosen.epsilon)
    return codes, small_chosen, (jnp.clip(after - obs, -REACH, REACH) + REACH).astype(jnp.uint8)


def stuck(chosen: Chosen, live: jax.Array) -> jax.Array:
    """Status bits, if a part has no legal choice in some episode."""
    empty = ~chosen.masks.any(2) & live[:, None]
    first = jnp.where(empty, arange(empty.shape[1])[None], empty.shape[1]).min()
    return jnp.where(empty.any(), status.NO_LEGAL_ACTION | first << status.VARIABLE_SHIFT, 0)


def coupling(heads: Heads) -> jax.Array:
    """Far below 1, traces and the bonus would mostly bring a part the noise of the others."""
    return heads.credit.moves.mean(dtype=jnp.float32) * min(1, FEW / len(heads.running))


def act(
    spec: SolvingSpec,
    heads: Heads,
    obs: jax.Array,
    given: EnvState,
    bits: jax.Array,
    epsilon: jax.Array,
) -> Chosen:
    """ε-greedy parts in each episode. `given` has the states, or a Python environment's masks.

    Some episodes explore in ε of their steps, and others in ε of their parts.
    """
    count, world, book = len(heads.running), spec.world, codebook(heads.table.sizes)
    rates = np.geomspace(BOLDEST, 1 / count, spec.num_envs, dtype=np.float32)

    def episode(
        model: tuple, obs: jax.Array, given: EnvState, bits: jax.Array, epsilon: jax.Array
    ) -> Chosen:
        def masks_at(levels: jax.Array) -> jax.Array:
            return world.masks(given, levels) if isinstance(world, Simulator) else given

        def part(p: jax.Array, carry: Chosen) -> Chosen:
            levels, masks, greedy, _ = carry
            legal = row(masks_at(levels) if getattr(world, "dependent", False) else masks, p)
            codes = book.encode(jnp.concatenate([obs, levels])).astype(jnp.int32) + book.first_code
            words = fold(jnp.bitwise_and, lambda code: row(model[0], p, code), codes)
            q = bitsets.totals(model[1:], bitsets.select_rows(words), (p,))[0]
            own = scramble(bits + p.astype(jnp.uint32))
            best = choose(scramble(own), q, legal)
            level = jnp.where(unit(own[0]) < epsilon, choose(own, 0 * q, legal), best)
            write = functools.partial(jax.lax.dynamic_update_index_in_dim, index=p, axis=0)
            return Chosen(write(levels, level), write(masks, legal), write(greedy, best), epsilon)

        none = jnp.full(count, -1, jnp.int32)
        return jax.lax.fori_loop(
            np.int32(0), np.int32(count), part, Chosen(none, masks_at(none), none, epsilon)
        )

    model = (heads.table.allowed, heads.running)
    each = (obs, given, bits, jnp.minimum(epsilon * rates, 1))
    if spec.kernels and (spec.simple or not isinstance(world, Simulator)):
        return spec.kernel(lambda model, each: jax.lax.map(lambda x: episode(model, *x), each))(
            model, each
        )
    return jax.vmap(functools.partial(episode, model))(*each)


def sweep(
    table: ConditionTable,
    values: jax.Array,
    heads: Heads,
    shares: tuple[jax.Array, jax.Array] | None,
    stored: tuple[Steps[Seen], tuple],
    rates: Rates,
    sharing: jax.Array | None,
) -> tuple[tuple[jax.Array, jax.Array, jax.Array], jax.Array, jax.Array]:
    """Update V, the advantages and the control variate as for one choice. Gives δ, also by part.

    δ = r + γ·(V(s′) + λ·δ′) − Q(s, a), so a return does not pay for later exploring. The control
    variate predicts what each variable's change adds to δ. A part's error leaves that out for the
    variables on which it has no influence, which lowers its variance. It moves the weights by the
    taken level less its expectation, so that an error of V moves none in the mean.
    """
    (count, _, width), (variables, changes, kinds) = heads.running.shape, heads.variate.shape
    spared, pace = SPARED * (~heads.credit.moves).astype(jnp.float32), min(1, FEW / count)
    allowed = heads.table.allowed.swapaxes(0, 1).reshape(heads.table.allowed.shape[1], -1)
    first_code, levels = codebook(heads.table.sizes).first_code, np.arange(width, dtype=np.int32)
    first_place, zero = changes * kinds * np.arange(variables, dtype=np.int32), jnp.int32(0)

    def back(turn: jax.Array, carry: tuple) -> tuple:
        ((values, own, variate), errors, ahead), t = carry, len(stored[0].action) - 1 - turn
        step, (codes, chosen, change) = jax.tree.map(lambda x: row(x, t), stored)

        def value_after() -> jax.Array:
            return bitsets.totals([values], bitsets.select_rows(table.matches(step.after.codes)))[
                0
            ][0]

        ahead = bitsets.only_if(step.cut, value_after, ahead)
        target = step.reward + jnp.where(step.terminated, 0, rates.discount * ahead)
        active = bitsets.select_rows(table.matches(step.state.codes))
        value, *total = bitsets.totals([values, *(shares or ())[:1]], active)
        rows = codes.astype(jnp.int32) + first_code
        theirs = bitsets.select_rows(fold(jnp.bitwise_and, lambda code: row(allowed, code), rows))
        q, *totals = bitsets.totals_by_block(
            [own, shares[1].ravel()] if shares else [own], theirs, count
        )
        legal = bitsets.unpack(chosen.masks)[: q.size].reshape(q.shape)
        taken, greedy = (
            levels[None] == x.astype(jnp.int32)[:, None] for x in (chosen.levels, chosen.greedy)
        )
        lost = (jnp.where(taken, q, 0).sum(1) - jnp.where(legal, q, -jnp.inf).max(1)).sum()
        found = error = jnp.where(step.action >= 0, target - value[0] - lost, 0)

        causes = take(chosen.levels, heads.credit.cause).astype(jnp.int32) * kinds // width
        places = first_place + change.astype(jnp.int32) * kinds + causes * (heads.credit.cause >= 0)
        goes_on = ~step.terminated & (step.action >= 0)
        explained = jnp.where(goes_on, take(variate, places), 0)
        mine, move = error - (spared * explained[None]).sum(1), jnp.float32(0)
        if shares:
            rate = jnp.where((abs(error) <= rates.limit) & (step.action >= 0), rates.step_size, 0)
            error, mine = jnp.where(rate > 0, error, 0), jnp.where(rate > 0, mine, 0)
            move = rate * pace * VALUE_STEP * error
            values = bitsets.add_to_column(values, active, shares[0], zero, move / total[0])
            # The level of V is learned apart, or its other features would take it up unevenly.
            values = scatter(
                "add", values, (zero[None], zero[None]), (rate * LEVEL_STEP * error)[None]
            )
            miss = rate * VARIATE_STEP * jnp.where(goes_on, error - explained.sum(), 0)
            variate = scatter("add", variate, (places,), jnp.full(variables, miss / variables))
            even = legal / jnp.maximum(legal.sum(1, keepdims=True, dtype=jnp.float32), 1)
            surprise = taken - (1 - chosen.epsilon) * greedy - chosen.epsilon * even
            surprise = surprise if sharing is None else (surprise[:, :, None] * sharing).sum(1)
            each = rate * pace * PART_STEP * mine / jnp.maximum(count * chosen.epsilon, 1)
            own = bitsets.add_by_block(
                own, theirs, shares[1].ravel(), (each / totals[0])[:, None] * surprise
            )
        errors = jax.lax.dynamic_update_index_in_dim(errors, jnp.append(found, mine), t, 0)
        return (
            (values, own, variate),
            errors,
            value[0] + move + rates.trace_decay * (error - move),
        )

    rows = len(stored[0].action)
    weights = (
        values,
        heads.running.reshape(-1, width),
        heads.variate.ravel(),
    )
    start = weights, jnp.zeros((rows, 1 + count), jnp.float32), jnp.float32(0)
    (values, own, variate), errors, _ = jax.lax.fori_loop(0, rows, back, start)
    variate = variate.reshape(heads.variate.shape)
    return (values, own.reshape(heads.running.shape), variate), errors[:, 0], errors[:, 1:]
