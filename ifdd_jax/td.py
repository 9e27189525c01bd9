"""Linear temporal-difference learning on sparse features, for one sample: vmap it outside."""

from typing import Any

import chex
import jax
import jax.numpy as jnp

from .features.base import Active
from .fusion import scatter
from .lanes import fold, product, take


@jax.jit
def _total(weights: jax.Array, active: Active, *action: Any) -> jax.Array:
    """Σ φ·w, for one action or for all."""
    phi = (active.index >= 0).astype(weights.dtype) if active.value is None else active.value
    return fold(jnp.add, lambda f: take(weights, f[0], *action) * f[1], (active.index, phi))


def q_values(weights: Any, active: Active) -> jax.Array:
    """Q(s, ·): the sum of `weights[feature, action]` over the active features.

    >>> q_values(jnp.array([[1.0, 2.0], [10.0, 20.0], [5.0, 5.0]]), Active(jnp.array([0, 1, -1])))
    Array([11., 22.], dtype=float32)
    """
    chex.assert_rank([weights, active.index], [2, 1])
    return _total(weights, active)


def q_value(weights: jax.Array, active: Active, action: Any) -> jax.Array:
    """Q(s, a) for one action."""
    return _total(weights, active, action)


def td_error(q: Any, reward: Any, next_value: Any, *, discount: Any, terminated: Any) -> jax.Array:
    """δ = r + γ·`next_value` − q, without the second term at termination.

    `next_value` is Q(s′, a′) for SARSA, and the largest legal Q(s′, ·) for Q-learning.
    """
    return reward + jnp.where(terminated, 0, product(discount, next_value)) - q


def td_update(
    weights: jax.Array,
    active: Active,
    action: Any,
    error: Any,
    *,
    step_size: Any,
    normalize: bool = True,
) -> jax.Array:
    """w[f, a] += (α / k)·δ for each of the k active features; without `normalize`, α·δ.

    >>> td_update(jnp.zeros((3, 1)), Active(jnp.array([0, 2])), 0, 8.0, step_size=0.5).T
    Array([[2., 0., 2.]], dtype=float32)
    """
    chex.assert_rank([weights, active.index, action, error], [2, 1, 0, 0])
    change = changes(active, jnp.asarray(step_size * error), normalize)
    return add(jnp.asarray(weights), active.index, jnp.asarray(action), change)


def changes(active: Active, amount: jax.Array, normalize: bool) -> jax.Array:
    """Share `amount[...]` out among `active.index[..., k]`."""
    if active.value is not None:  # These sum to 1 already.
        return amount[..., None] * active.value
    if normalize:
        amount = amount / jnp.maximum((active.index >= 0).sum(-1), 1).astype(amount.dtype)
    return jnp.broadcast_to(amount[..., None], active.index.shape)


def add(weights: jax.Array, index: jax.Array, action: jax.Array, change: jax.Array) -> jax.Array:
    """Add `change[..., k]` to `weights[index[..., k], action[...]]`, skipping the index -1."""
    return scatter("add", weights, (index, action[..., None]), change)


def add_mean(
    weights: jax.Array, index: jax.Array, action: jax.Array, change: jax.Array, share: jax.Array
) -> jax.Array:
    """Like `add`, but divide each change by the total `share[...]` that touches its weight.

    The weights themselves serve as the counters, so the cost does not follow their number.
    """

    def overwrite(weights: jax.Array, values: Any) -> jax.Array:
        return scatter("set", weights, (index, action[..., None]), values)

    kept = take(weights, index, action[..., None])
    # Multiplying ties the overwriting to the reading; XLA would otherwise copy all the weights.
    counters = overwrite(weights, kept * 0)
    counters = add(counters, index, action, jnp.broadcast_to(share[..., None], index.shape))
    touches = take(counters, index, action[..., None])
    weights = overwrite(counters, kept + touches * 0)
    return add(weights, index, action, change / jnp.maximum(touches, 1))
