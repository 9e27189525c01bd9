"""Choosing among the legal actions: greedy, ε-greedy and Boltzmann."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from .._backend.fusion import fixed_loops
from .._backend.ops import fold
from .._backend.pytrees import AnyArray, Array
from ..envs.base import MAX_ACTIONS
from ..envs.chance import stretch, unit

_ACTION_BITS = np.uint32(MAX_ACTIONS - 1)


def best_legal(scores: AnyArray, legal: Array) -> AnyArray:
    """What every policy chooses, from `[…, action]`: ties go to the lowest action."""
    if isinstance(scores, np.ndarray):
        return np.where(legal, scores, -np.inf).argmax(-1)
    return jax.lax.argmax(jnp.where(legal, scores, -jnp.inf), scores.ndim - 1, jnp.int32)


def best_value(q: jax.Array, legal: jax.Array) -> jax.Array:
    """The largest Q-value of a legal action."""
    return jnp.max(jnp.where(legal, q, -jnp.inf))


@jax.jit
def choose(
    bits: jax.Array,
    q: jax.Array,
    legal: jax.Array,
    epsilon: ArrayLike = 0.0,
    temperature: ArrayLike | None = None,
) -> jax.Array:
    """`choose_action`, from two random uint32 values."""
    if temperature is not None:  # The largest of these follows Boltzmann (the Gumbel-max trick).
        noise = -jnp.log(-jnp.log(unit(stretch(bits[0], len(q)))))
        # No test for equality: the compiler may work the same noise out twice, in other bits.
        q = jnp.where(legal, (q - best_value(q, legal)) / temperature + noise, -jnp.inf)
        return jax.lax.argmax(q, 0, jnp.int32)
    eligible = legal & ((q == best_value(q, legal)) | (unit(bits[0]) < epsilon))
    # Each action gets a random ticket that ends in its number, and the highest ticket wins.
    tickets = stretch(bits[1], len(q)) & ~_ACTION_BITS | np.arange(len(q), dtype=np.uint32)
    tickets = jnp.where(eligible, tickets, 0)
    # A CPU is quicker by a chain of maxima, and an accelerator by one reduction.
    winner = tickets.max() if fixed_loops() else fold(jnp.maximum, lambda x: x, tickets)
    return (winner & _ACTION_BITS).astype(jnp.int32)


def choose_action(
    key: jax.Array,
    q: jax.Array,
    legal: jax.Array | None = None,
    *,
    epsilon: ArrayLike = 0.0,
    temperature: ArrayLike | None = None,
) -> jax.Array:
    """Choose an ε-greedy legal action, with ties broken at random.

    Args:
        key: a JAX key.
        q: `[action]`, the Q-values.
        legal: `bool[action]`.
        epsilon: the chance of a uniformly random legal action.
        temperature: if given, the choice is Boltzmann instead.

    Returns:
        The action's number.

    Example:
        >>> int(choose_action(jax.random.key(0), jnp.array([1.0, 3.0, 2.0]), jnp.arange(3) != 1))
        2
    """
    q = jnp.asarray(q)
    legal = jnp.ones(q.shape, bool) if legal is None else jnp.asarray(legal, bool)
    chex.assert_shape([q, legal], (len(q),))
    chex.assert_axis_dimension_lteq(q, 0, MAX_ACTIONS)
    return choose(jax.random.bits(key, (2,), jnp.uint32), q, legal, epsilon, temperature)
