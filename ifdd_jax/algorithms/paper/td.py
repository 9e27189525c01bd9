"""Linear temporal-difference learning on sparse features, for one sample: vmap it outside."""

import chex
import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from ..._backend.fusion import scatter
from ..._backend.ops import product, take
from ...features.active import Active


def td_error(
    q: ArrayLike,
    reward: ArrayLike,
    next_value: ArrayLike,
    *,
    discount: ArrayLike,
    terminated: ArrayLike,
) -> jax.Array:
    """δ = r + γ·`next_value` − q, without the second term at termination.

    `next_value` is Q(s′, a′) for SARSA, and the largest legal Q(s′, ·) for Q-learning.

    >>> float(td_error(1.0, 2.0, 10.0, discount=0.5, terminated=False))
    6.0
    """
    return reward + jnp.where(terminated, 0, product(discount, next_value)) - q


def td_update(
    weights: jax.Array,
    active: Active,
    action: ArrayLike,
    error: ArrayLike,
    *,
    step_size: ArrayLike,
    normalize: bool = True,
) -> jax.Array:
    """w[f, a] += (α / k)·δ for each of the k active features; without `normalize`, α·δ.

    >>> td_update(jnp.zeros((3, 1)), Active(jnp.array([0, 2])), 0, 8.0, step_size=0.5).T
    Array([[2., 0., 2.]], dtype=float32)
    """
    chex.assert_rank([weights, active.index, action, error], [2, 1, 0, 0])
    change = changes(active, jnp.asarray(step_size * error), normalize)
    return add(jnp.asarray(weights), active.index, jnp.asarray(action), change)


def shared_out(active: Active, amount: jax.Array, normalize: bool) -> jax.Array:
    """What each of the binary features `active.index[..., k]` gets of `amount[...]`."""
    if active.value is not None or not normalize:  # Values sum to 1 already.
        return amount
    return amount / jnp.maximum((active.index >= 0).sum(-1), 1).astype(amount.dtype)


def changes(active: Active, amount: jax.Array, normalize: bool) -> jax.Array:
    """Share `amount[...]` out among `active.index[..., k]`."""
    each = shared_out(active, amount, normalize)[..., None]
    return (
        jnp.broadcast_to(each, active.index.shape) if active.value is None else each * active.value
    )


def add(weights: jax.Array, index: jax.Array, action: jax.Array, change: jax.Array) -> jax.Array:
    """Add `change[..., k]` to `weights[index[..., k], action[...]]`, skipping the index -1."""
    return scatter("add", weights, (index, action[..., None]), change)


def add_mean(
    weights: jax.Array, index: jax.Array, action: jax.Array, change: jax.Array, share: jax.Array
) -> jax.Array:
    """Like `add`, but divide each change by the total `share[...]` that touches its weight.

    The weights themselves serve as the counters, so the cost does not follow their number.
    """

    def overwrite(weights: jax.Array, values: ArrayLike) -> jax.Array:
        return scatter("set", weights, (index, action[..., None]), values)

    kept = take(weights, index, action[..., None])
    # Multiplying ties the overwriting to the reading; XLA would otherwise copy all the weights.
    counters = overwrite(weights, kept * 0)
    counters = add(counters, index, action, jnp.broadcast_to(share[..., None], index.shape))
    touches = take(counters, index, action[..., None])
    weights = overwrite(counters, kept + touches * 0)
    return add(weights, index, action, change / jnp.maximum(touches, 1))
