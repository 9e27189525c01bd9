"""Greedy episodes, which measure a policy and teach it nothing."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from . import learning
from .exploration import choose
from .features.base import Table
from .lanes import arange, fold, while_any
from .loop import EVALUATION, Spec, faults, stream
from .worlds import Simulator, View, select


class Scores(NamedTuple):
    """The undiscounted return, the discounted return and the length of episodes."""

    returns: Any
    discounted_returns: Any
    lengths: Any


def greedy(table: Table, weights: jax.Array, view: View, bits: jax.Array) -> jax.Array:
    """The best legal action of each episode, with ties broken by `bits[episode]`."""
    return jax.vmap(choose)(bits, learning.look(table, weights, view.obs)[1], view.legal)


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

    def at(number: Any) -> jax.Array:
        return jax.vmap(jax.random.fold_in, (0, None))(keys, number)

    def move(carry: tuple) -> tuple:
        states, playing, t, weight, scores, fault = carry
        view = jax.vmap(world.view)(states)
        action = greedy(table, weights, view, jax.random.key_data(at(2 * t + 1)))
        noise = jax.vmap(world.noise)(at(2 * t + 2))
        moved, reward, terminated = jax.vmap(world.transition)(states, action, noise)
        fault = jnp.maximum(fault, faults(table.sizes, view, playing, reward))
        reward = jnp.where(playing, reward, 0)
        gained = Scores(reward, weight * reward, playing.astype(jnp.float32))
        playing &= ~terminated
        states = jax.vmap(select)(playing, moved, states)
        scores = jax.tree.map(jnp.add, scores, gained)
        return states, playing, t + 1, weight * world.env.discount, scores, fault

    zeros, zero = jnp.zeros(len(keys), jnp.float32), jnp.int32(0)
    states = jax.vmap(world.reset)(at(0))
    start = states, zeros == 0, zero, jnp.float32(1), Scores(zeros, zeros, zeros), zero
    return while_any(lambda carry: carry[1] & (carry[2] < horizon), move, start)[4:]


def evaluate(
    spec: Spec, key: jax.Array, table: Table, weights: jax.Array, step: Any, horizon: Any
) -> tuple[Scores, jax.Array]:
    """The mean scores of one seed at a checkpoint."""
    assert isinstance(spec.world, Simulator)
    scores, fault = evaluate_each(
        spec.world, spec.eval_episodes, key, table, weights, step, horizon
    )
    return Scores(*(fold(jnp.add, lambda x: x, x) / len(x) for x in scores)), fault
