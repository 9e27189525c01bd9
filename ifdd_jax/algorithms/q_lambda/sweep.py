"""The update: Peng's Q(λ), backwards through stored steps. It is written for one seed."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ..._backend import bitsets
from ..._backend.ops import row
from ...experience.steps import Steps
from ...features.conditions.table import ConditionTable
from ...saving.layout import saved_as
from ...spaces.choice import best_value


@saved_as("codes legal")
class Seen(NamedTuple):
    """A state, packed."""

    codes: jax.Array
    legal: jax.Array  # a bitset


class Rates(NamedTuple):
    step_size: jax.Array
    discount: jax.Array
    trace_decay: jax.Array
    action_gap: jax.Array
    limit: jax.Array  # An error beyond this is not learned from.


def pack_legal(legal: jax.Array) -> jax.Array:
    return bitsets.pack(jnp.pad(legal, (0, -len(legal) % 32)))


def sweep(
    table: ConditionTable,
    weights: jax.Array,
    shares: jax.Array | None,
    steps: Steps[Seen],
    rates: Rates,
    sharing: jax.Array | None = None,
) -> tuple[jax.Array, jax.Array]:
    """The new weights, and each step's error. Without `shares`, nothing is learned.

    The target is G = r + γ·((1 − λ)·max Q(s′, ·) + λ·G′), and the error is
    δ = G − Q(s, a) − `action_gap`·(max Q(s, ·) − Q(s, a)). Q(s, a) moves by αδ in all, which the
    active features divide by their `shares`. A continuous action's other levels move by `sharing`.
    """
    actions = weights.shape[1]

    def best(q: jax.Array, state: Seen) -> jax.Array:
        return best_value(q, bitsets.unpack(state.legal)[:actions])

    def back(turn: jax.Array, carry: tuple) -> tuple:
        (weights, errors, ahead), t = carry, len(steps.action) - 1 - turn
        step = jax.tree.map(lambda x: row(x, t), steps)

        def value_after() -> jax.Array:
            active = bitsets.select_rows(table.matches(step.after.codes))
            return best(bitsets.totals([weights], active)[0], step.after)

        ahead = bitsets.only_if(step.cut, value_after, ahead)
        target = step.reward + jnp.where(step.terminated, 0, rates.discount * ahead)
        active = bitsets.select_rows(table.matches(step.state.codes))
        q, *total = bitsets.totals([weights] if shares is None else [weights, shares], active)
        action = jnp.maximum(step.action, 0)
        taken = row(q, action)
        error = target - taken - rates.action_gap * (best(q, step.state) - taken)
        error = jnp.where(step.action >= 0, error, 0)
        if shares is not None:
            move = rates.step_size * jnp.where(abs(error) <= rates.limit, error, 0)
            if sharing is None:
                weights = bitsets.add_to_column(weights, active, shares, action, move / total[0])
                q += jnp.where(np.arange(actions, dtype=np.int32) == action, move, 0)
            else:
                moves = move * row(sharing, action)
                weights = bitsets.add_by_block(weights, active, shares, moves[None] / total[0])
                q = q + moves
        value = best(q, step.state)
        errors = jax.lax.dynamic_update_index_in_dim(errors, error, t, 0)
        return weights, errors, value + rates.trace_decay * (target - value)

    start = weights, jnp.zeros(len(steps.action), jnp.float32), jnp.float32(0)
    return jax.lax.fori_loop(0, len(steps.action), back, start)[:2]
