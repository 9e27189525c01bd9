"""Greedy episodes, which measure a policy and teach it nothing."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from .._backend.keys import EVALUATION, stream
from .._backend.ops import arange, compensated, product, while_any
from .._backend.pytrees import Array, select
from ..features.base import Table
from ..learning.exploration import choose
from .outcome import View, faults
from .simulator import Simulator

MAX_EPISODES = 1_000_000  # in one evaluation


class Scores(NamedTuple):
    """The undiscounted return, the discounted return and the length of episodes."""

    returns: Array
    discounted_returns: Array
    lengths: Array


def greedy(table: Table, weights: jax.Array, view: View, bits: jax.Array) -> jax.Array:
    """The best legal action of each episode, with ties broken by `bits[episode]`."""
    q = jax.vmap(table.look, (None, 0))(weights, jnp.asarray(view.obs))[1]
    return jax.vmap(choose)(bits, q, view.legal)


def evaluate_each(
    world: Simulator,
    episodes: int,
    key: jax.Array,
    table: Table,
    weights: jax.Array,
    step: jax.Array,
    horizon: jax.Array,
) -> tuple[Scores, jax.Array]:
    """Greedy episodes that follow from the key and the step, and status bits for any fault."""
    keys = jax.vmap(jax.random.fold_in, (None, 0))(stream(key, EVALUATION, step), arange(episodes))

    def at(number: ArrayLike) -> jax.Array:
        return jax.vmap(jax.random.fold_in, (0, None))(keys, number)

    def move(carry: tuple) -> tuple:
        states, playing, t, weight, sums, fault = carry
        view = jax.vmap(world.view, axis_size=episodes)(states)
        action = greedy(table, weights, view, jax.random.key_data(at(2 * t + 1)))
        noise = jax.vmap(world.noise)(at(2 * t + 2))
        moved, reward, terminated = jax.vmap(world.transition)(states, action, noise)
        fault = jnp.maximum(fault, faults(table.sizes, view, playing, reward))
        reward = jnp.where(playing, reward, 0)
        gained = jnp.stack([reward, product(weight, reward), playing.astype(jnp.float32)])
        sums = select(playing[None], compensated(sums[0], sums[1], gained), sums)
        playing &= ~terminated & ~jax.vmap(world.is_cut, (0, None), axis_size=episodes)(
            moved, t + 1
        )
        states = jax.vmap(select)(playing, moved, states)
        return states, playing, t + 1, weight * world.discount, sums, fault

    zeros, zero = jnp.zeros((3, len(keys)), jnp.float32), jnp.int32(0)
    states = jax.vmap(world.reset)(at(0))
    start = states, zeros[0] == 0, zero, jnp.float32(1), (zeros, zeros), zero
    sums, fault = while_any(lambda carry: carry[1] & (carry[2] < horizon), move, start)[4:]
    return Scores(*sums[0]), fault


def evaluate(world: Simulator, episodes: int, *given: object) -> tuple[Scores, jax.Array]:
    """The means of `evaluate_each`."""
    scores, fault = evaluate_each(world, episodes, *given)  # type: ignore[arg-type]
    each, zeros = jnp.stack(scores, axis=1), jnp.zeros(3, jnp.float32)
    total = jax.lax.scan(lambda sums, x: (compensated(*sums, x), None), (zeros, zeros), each)[0][0]
    return Scores(*total / episodes), fault
