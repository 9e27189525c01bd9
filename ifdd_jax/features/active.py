"""The features of one state, and the Q-values that they give."""

from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from .._backend.ops import fold, take
from .._backend.pytrees import Array


class Active(NamedTuple):
    """The features of one state: `index[k]`, padded with -1. `value` is None if they are binary."""

    index: jax.Array  # type: ignore[assignment]
    value: jax.Array | None = None


@jax.jit
def _total(weights: jax.Array, active: Active, *action: ArrayLike) -> jax.Array:
    """Σ φ·w, for one action or for all."""
    phi = (active.index >= 0).astype(weights.dtype) if active.value is None else active.value
    return fold(jnp.add, lambda f: take(weights, f[0], *action) * f[1], (active.index, phi))


def q_values(weights: Array, active: Active) -> jax.Array:
    """Q(s, ·): the sum of `weights[feature, action]` over the active features.

    >>> q_values(jnp.array([[1.0, 2.0], [10.0, 20.0], [5.0, 5.0]]), Active(jnp.array([0, 1, -1])))
    Array([11., 22.], dtype=float32)
    """
    chex.assert_rank([weights, active.index], [2, 1])
    return _total(weights, active)


def q_value(weights: Array, active: Active, action: ArrayLike) -> jax.Array:
    """Q(s, a) for one action."""
    return _total(weights, active, action)
