"""Loops, sums and indexing that stay fast and exact under `vmap`, whose batch is the *lanes*.

Under `vmap`, a `cond` runs both branches, and a `while_loop` with its own condition in each lane
copies its whole carry at every turn. With one shared bound they stay real branches and loops. The
price is that the body must do nothing in a lane that has finished.
"""

import functools
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from .fusion import scatter
from .pytrees import T

UNROLL = 24


@jax.custom_batching.custom_vmap
def largest(x: jax.Array) -> jax.Array:
    """The maximum of `x` over its own axes and over those of every enclosing `vmap`."""
    return jnp.max(x)


@largest.def_vmap
def _largest_of_batch(size: int, batched: Sequence[bool], x: jax.Array) -> tuple[jax.Array, bool]:
    return largest(x), False


def while_any(busy: Callable[[T], jax.Array], body: Callable[[T], T], carry: T) -> T:
    """Repeat `body` until `busy` is false everywhere in every lane."""
    return jax.lax.while_loop(lambda carry: largest(busy(carry)), body, carry)


def if_any(needed: jax.Array, body: Callable[[T], T], carry: T) -> T:
    """Run `body` once if any lane needs it. Unlike `cond`, a loop updates its carry in place."""
    return jax.lax.fori_loop(0, largest(needed).astype(jnp.int32), lambda _, c: body(c), carry)


def fold(combine: Callable, term: Callable[[T], jax.Array], items: T) -> jax.Array:
    """Combine `term(item)` along the first axis of `items`, one term after another.

    `sum` may add in an order that depends on the batch size. The last bits would then differ, and
    with them ties, discoveries and the rest of a seed's run. Over gathered rows this is also
    several times faster than a reduction, which XLA does not vectorize.
    """
    leaves, tree = jax.tree.flatten(items)
    if len(leaves[0]) <= UNROLL:
        rows = zip(*map(jnp.unstack, leaves), strict=True)
        return functools.reduce(combine, (term(jax.tree.unflatten(tree, row)) for row in rows))

    def term_at(i: ArrayLike) -> jax.Array:
        return term(jax.tree.map(lambda x: x[i], items))

    return jax.lax.fori_loop(
        1, len(leaves[0]), lambda i, total: combine(total, term_at(i)), term_at(0), unroll=4
    )


def compensated(total: jax.Array, lost: jax.Array, term: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Kahan's `total + term`, with what rounding has `lost`. A plain sum drifts, then stalls."""
    term = term + lost
    new = total + term
    return new, term - (new - total)


def product(a: ArrayLike, b: ArrayLike) -> jax.Array:
    """`a * b`, rounded before anything is added to it.

    The compiler may merge a multiplication and an addition into one instruction that rounds once,
    and whether it does can depend on the batch size. It cannot merge them across a maximum.
    """
    result = jnp.asarray(1.0 * a * b)
    return jnp.maximum(result, jnp.finfo(result.dtype).min)


@jax.jit  # It is traced hundreds of times, and this way mostly from a cache.
def take(array: jax.Array, *index: ArrayLike) -> jax.Array:
    """`array[index]`, with indices out of range clamped: -1 reads entry 0, not the last."""
    return array.at[index].get(mode="clip", wrap_negative_indices=False)


def row(array: jax.Array | np.ndarray, *index: ArrayLike) -> jax.Array:
    """`array[index]` for single indices: quicker than `take`, but -1 reads the last entry."""
    rest = array.shape[len(index) :]
    start = [jnp.asarray(i).astype(jnp.uint32) for i in (*index, *[0] * len(rest))]
    return jax.lax.dynamic_slice(array, start, (1,) * len(index) + rest).reshape(rest)


def put(array: jax.Array, index: jax.Array, value: ArrayLike, where: ArrayLike = True) -> jax.Array:
    """Set `array[index]` in place, except where `where` is false or the index is -1."""
    return scatter("set", array, (jnp.where(where, index, -1),), value)


def arange(length: int) -> jax.Array:
    """0 to `length - 1`, in 32 bits even when JAX's 64-bit mode is on."""
    return jnp.arange(length, dtype=jnp.int32)
