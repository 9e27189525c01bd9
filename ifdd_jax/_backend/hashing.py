"""Hashing, and an open-addressing index on the device: slots that hold entry numbers."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from ..envs.chance import scramble
from .fusion import scatter
from .ops import arange, take, while_any
from .pytrees import AnyArray

EMPTY = np.iinfo(np.int32).max


def hash_values(values: AnyArray) -> AnyArray:
    """Hash `values[..., variable]`, ignoring -1. A disjoint union hashes to the sum."""
    variable = np.broadcast_to(np.arange(values.shape[-1], dtype=np.uint32), values.shape)
    terms = scramble((values + 1).astype(np.uint32) + (variable << 21))
    return (terms * (values >= 0).astype(np.uint32)).sum(axis=-1, dtype=np.uint32)


def slots_for(entries: int) -> int:
    """The length of an index that stays at most half full."""
    return 1 << (2 * max(entries, 1) - 1).bit_length()


def _home(index: jax.Array, hashes: jax.Array) -> jax.Array:
    return (hashes & np.uint32(len(index) - 1)).astype(jnp.int32)


def look_up(
    index: jax.Array, hashes: jax.Array, same: Callable[[jax.Array], jax.Array], wanted: ArrayLike
) -> jax.Array:
    """The entry for each wanted hash of which `same(entry)` holds, or -1."""

    def probe(carry: tuple) -> tuple:
        slot, found, busy = carry
        entry = take(index, slot)
        busy &= entry != EMPTY
        hit = busy & same(entry)
        return (slot + 1) & (len(index) - 1), jnp.where(hit, entry, found), busy & ~hit

    start = _home(index, hashes), jnp.full(hashes.shape, -1, jnp.int32), jnp.asarray(wanted)
    return while_any(lambda carry: carry[2], probe, start)[1]


def insert(index: jax.Array, hashes: jax.Array, entries: jax.Array, wanted: jax.Array) -> jax.Array:
    """Add new, distinct entries. Of those that want one slot, the lowest gets it."""

    def probe(carry: tuple) -> tuple:
        index, slot, busy = carry
        # Entries only count up, so the minimum never displaces one that is already placed,
        # except by a lower one of this batch, which is why all of them check again.
        index = scatter("min", index, (jnp.where(wanted, slot, -1),), entries)
        busy = wanted & (take(index, slot) != entries)
        return index, jnp.where(busy, (slot + 1) & (len(index) - 1), slot), busy

    return while_any(lambda carry: carry[2], probe, (index, _home(index, hashes), wanted))[0]


def rebuild(hashes: jax.Array, count: jax.Array) -> jax.Array:
    """The index of the first `count` hashes."""
    entries = arange(len(hashes))
    empty = jnp.full(slots_for(len(hashes)), EMPTY, jnp.int32)
    return insert(empty, hashes, entries, entries < count)
