"""Sums and updates over the rows of an array that a bitset selects, in two forms.

Inside a CPU kernel the set bits are listed, and the cost follows their number. Anywhere else the
bitset becomes a mask, so that an accelerator runs no loop whose length depends on data.

The array has 32 rows for each word. Its last row is zero and never selected: it pads the list.
"""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from .fusion import in_kernel
from .ops import arange, row
from .pytrees import AnyArray

STRIDE = 4  # Rows are listed and added this many at a time.
_BITS = np.arange(32, dtype=np.uint32)


class Listed(NamedTuple):
    rows: jax.Array
    length: jax.Array


Selection = Listed | jax.Array


def pack(mask: AnyArray) -> AnyArray:
    """bool[..., 32·n] as uint32[..., n]."""
    if isinstance(mask, np.ndarray):
        return np.packbits(np.ascontiguousarray(mask), -1, bitorder="little").view("<u4")
    bits = mask.reshape(*mask.shape[:-1], -1, 32).astype(jnp.uint32)
    return (bits << jnp.broadcast_to(_BITS, bits.shape)).sum(-1, dtype=jnp.uint32)


def unpack(words: jax.Array) -> jax.Array:
    """The inverse of `pack`, for one row."""
    return (words[:, None] >> _BITS[None] & 1).reshape(-1) > 0


def _write(array: jax.Array, piece: jax.Array, *start: jax.Array) -> jax.Array:
    return lax.dynamic_update_slice(array, piece, start, allow_negative_indices=False)


def select_rows(words: jax.Array) -> Selection:
    """The rows whose bits are set, in the form that suits the place."""
    if not in_kernel():
        return unpack(words).astype(jnp.float32)
    first = 32 * np.arange(len(words), dtype=np.int32)

    def take_lowest(carry: tuple) -> tuple:
        """From all words at once. A loop over single bits would mispredict at every word."""
        left, count, rows = carry
        found, lowest = jnp.minimum(lax.population_count(left), STRIDE).astype(jnp.int32), []
        for _ in range(STRIDE):
            lowest.append(first + lax.population_count(~left & (left - 1)).astype(jnp.int32))
            left &= left - 1
        pieces = jnp.stack(lowest, axis=1)

        def append(word: jax.Array, carry: tuple) -> tuple:
            return carry[0] + row(found, word), _write(carry[1], row(pieces, word), carry[0])

        return left, *lax.fori_loop(0, len(words), append, (count, rows))

    start = words, jnp.int32(0), jnp.zeros(32 * len(words) + STRIDE, jnp.int32)
    _, count, rows = lax.while_loop(lambda carry: carry[0].max() > 0, take_lowest, start)
    rows = _write(rows, jnp.full(STRIDE, 32 * len(words) - 1, jnp.int32), count)
    return Listed(rows, count)


def totals(arrays: Sequence[jax.Array], chosen: Selection, lane: tuple = ()) -> list[jax.Array]:
    """For each array, the sum of the chosen rows of `array[lane]`."""
    if not isinstance(chosen, Listed):
        return [jnp.dot(chosen, row(array, *lane), precision="highest") for array in arrays]

    def add(stride: jax.Array, sums: list[jax.Array]) -> list[jax.Array]:
        rows = [row(chosen.rows, STRIDE * stride + i) for i in range(STRIDE)]
        return [
            total + functools.reduce(operator.add, (row(array, *lane, f) for f in rows))
            for total, array in zip(sums, arrays, strict=True)
        ]

    zeros = [jnp.zeros(array.shape[len(lane) + 1 :], array.dtype) for array in arrays]
    return lax.fori_loop(0, lax.div(chosen.length + (STRIDE - 1), np.int32(STRIDE)), add, zeros)


def add_to_column(
    array: jax.Array, chosen: Selection, factors: jax.Array, column: jax.Array, amount: jax.Array
) -> jax.Array:
    """`array[f, column] += factors[f] · amount` for each chosen f."""
    if not isinstance(chosen, Listed):
        return array + jnp.outer(chosen * factors, amount * (arange(array.shape[1]) == column))

    def add(i: jax.Array, array: jax.Array) -> jax.Array:
        f = row(chosen.rows, i)
        return _write(
            array, (row(array, f, column) + row(factors, f) * amount)[None, None], f, column
        )

    return lax.fori_loop(0, chosen.length, add, array)


def only_if(needed: jax.Array, compute: Callable[[], jax.Array], otherwise: jax.Array) -> jax.Array:
    """A branch in a kernel. Elsewhere both sides are worked out, as a GPU waits at a branch."""
    if in_kernel():
        return lax.cond(needed, compute, lambda: otherwise)
    return jnp.where(needed, compute(), otherwise)


def totals_by_block(arrays: Sequence[jax.Array], chosen: Selection, blocks: int) -> list[jax.Array]:
    """`totals` for each of so many equal blocks of rows."""
    size = len(arrays[0]) // blocks
    if not isinstance(chosen, Listed):
        each = (x.reshape(blocks, size, *x.shape[1:]) for x in arrays)
        return [
            jnp.einsum("bf,bf...->b...", chosen.reshape(blocks, size), x, precision="highest")
            for x in each
        ]

    def add(i: jax.Array, sums: list[jax.Array]) -> list[jax.Array]:
        block = lax.div(f := row(chosen.rows, i), np.int32(size))
        return [
            _write(
                total, (row(total, block) + row(x, f))[None], block, *[jnp.int32(0)] * (x.ndim - 1)
            )
            for total, x in zip(sums, arrays, strict=True)
        ]

    zeros = [jnp.zeros((blocks, *x.shape[1:]), x.dtype) for x in arrays]
    return lax.fori_loop(0, chosen.length, add, zeros)


def add_by_block(
    array: jax.Array, chosen: Selection, factors: jax.Array, amounts: jax.Array
) -> jax.Array:
    """`array[f] += factors[f] · amounts[f's block]` for each chosen f."""
    size = len(array) // len(amounts)
    if not isinstance(chosen, Listed):
        return array + (chosen * factors)[:, None] * jnp.repeat(amounts, size, axis=0)

    def add(i: jax.Array, array: jax.Array) -> jax.Array:
        f = row(chosen.rows, i)
        moved = row(array, f) + row(factors, f) * row(amounts, lax.div(f, np.int32(size)))
        return _write(array, moved[None], f, jnp.int32(0))

    return lax.fori_loop(0, chosen.length, add, array)
