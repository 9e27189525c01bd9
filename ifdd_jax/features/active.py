"""The features of one state, and the Q-values that they give."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
from jax.typing import ArrayLike, DTypeLike

from .._backend.fusion import in_kernel, lane_by_lane
from .._backend.ops import fold, row, take
from .._backend.pytrees import Array


class Active(NamedTuple):
    """The features of one state: `index[k]`, padded with -1. `value` is None if they are binary."""

    index: jax.Array  # type: ignore[assignment]
    value: jax.Array | None = None


def _sum(read: Callable[[jax.Array], jax.Array], active: Active, kind: DTypeLike) -> jax.Array:
    """Σ φ·w, where `read` gives a feature's w."""
    phi = (active.index >= 0).astype(kind) if active.value is None else active.value
    return fold(jnp.add, lambda f: read(f[0]) * f[1], (active.index, phi))


@jax.jit
def _total(weights: jax.Array, active: Active, *action: ArrayLike) -> jax.Array:
    return _sum(lambda feature: take(weights, feature, *action), active, weights.dtype)


@jax.jit
def _total_of_lane(tables: tuple, lane: tuple, active: Active) -> jax.Array:
    return _sum(functools.partial(row, tables[0], *lane), active, tables[0].dtype)


def q_values(weights: Array, active: Active) -> jax.Array:
    """Q(s, ·): the sum of `weights[feature, action]` over the active features.

    >>> q_values(jnp.array([[1.0, 2.0], [10.0, 20.0], [5.0, 5.0]]), Active(jnp.array([0, 1, -1])))
    Array([11., 22.], dtype=float32)
    """
    chex.assert_rank([weights, active.index], [2, 1])
    if in_kernel():  # A gather would first copy the rows of all lanes.
        return lane_by_lane(_total_of_lane, (weights,), active)
    return _total(weights, active)


def q_value(weights: Array, active: Active, action: ArrayLike) -> jax.Array:
    """Q(s, a) for one action."""
    return _total(weights, active, action)
