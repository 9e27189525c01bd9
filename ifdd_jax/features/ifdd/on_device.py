"""The paper's Algorithm 1 on the device: one transition at a time, all of its pairs at once."""

from typing import Self

import jax
import jax.numpy as jnp
import numpy as np

from ..._backend.hashing import hash_values, insert, look_up, rebuild
from ..._backend.ops import arange, if_any, largest, put, take
from ..._backend.pytrees import arrays, derived
from ...status import CANDIDATES_FULL, FEATURES_FULL
from ..base import Records, Table
from ..relevance import Relevance
from ..weights import Weights
from .conjunctions import Conjunctions
from .dictionary import PROMOTED, Dictionary


def _append(count: jax.Array, wanted: jax.Array, room: int) -> tuple[jax.Array, jax.Array]:
    """The next free rows for the wanted entries, in order, and which of those fit."""
    # `jnp.cumsum` may lower to a loop with a 64-bit counter.
    rows = count + jax.lax.associative_scan(jnp.add, wanted.astype(jnp.int32)) - 1
    return rows, wanted & (rows < room)


def _sort(phi: jax.Array) -> jax.Array:
    """Distinct features in order, then the padding. `jnp.sort` could not be fused."""
    rank = ((phi[None] >= 0) & (phi[None] < phi[:, None])).sum(1, dtype=jnp.int32)
    return jnp.where(rank[None] == arange(len(phi))[:, None], phi[None], -1).max(1)


@arrays
class Discovering(Conjunctions):
    """Conjunctions that carry their own dictionary."""

    relevance: Relevance
    threshold: jax.Array
    until: jax.Array
    dictionary: Dictionary[jax.Array]
    index: jax.Array = derived()  # Finds a candidate by the hash of its members.

    def _union(self, pairs: jax.Array) -> jax.Array:
        return jnp.maximum(take(self.members, pairs[:, 0]), take(self.members, pairs[:, 1]))

    def _take_in(
        self, carry: tuple[Dictionary, jax.Array], phi: jax.Array, error: jax.Array, step: jax.Array
    ) -> tuple[Dictionary, jax.Array]:
        book, index = carry
        # With `phi` sorted, these are the pairs g < h in lexicographic order.
        pairs = _sort(phi)[np.stack(np.triu_indices(len(phi), 1), axis=1)]
        wanted = (pairs[:, 1] >= 0) & (step < self.until) & (book.full & FEATURES_FULL == 0)
        members = self._union(pairs)
        hashes = hash_values(members)
        found = look_up(
            index, hashes, lambda c: (self._union(take(book.pairs, c)) == members).all(1), wanted
        )

        unseen = wanted & (found < 0)
        rows, fits = _append(book.candidates, unseen, len(book.pairs))
        index = insert(index, hashes, rows, fits)
        found = jnp.where(fits, rows, found)
        visits = take(book.visits, found)
        counted = (found >= 0) & (visits != PROMOTED)
        seen = (visits + 1).astype(jnp.float32)
        errors = self.relevance.accumulate(take(book.errors, found), error, seen)
        passed = counted & self.relevance.exceeds(errors, seen, self.threshold)

        def promote(carry: tuple) -> tuple:
            features, room = _append(book.count, passed, self.capacity)
            return (
                put(carry[0], features, pairs, room),
                put(carry[1], features, step + 1, room),
                room,
            )

        parents, born, promoted = if_any(passed, promote, (book.parents, book.born, passed))
        full = jnp.where((unseen & ~fits).any(), CANDIDATES_FULL, book.full & 0)
        full |= jnp.where((passed & ~promoted).any(), FEATURES_FULL, book.full & 0)
        book = Dictionary(
            parents=parents,
            born=born,
            count=book.count + promoted.sum(dtype=jnp.int32),
            pairs=put(book.pairs, found, pairs, fits),
            errors=put(book.errors, found, errors, counted),
            visits=put(book.visits, found, jnp.where(promoted, PROMOTED, visits + 1), counted),
            candidates=book.candidates + fits.sum(dtype=jnp.int32),
            full=book.full | full,
        )
        return book, index

    def grow(
        self, weights: Weights, records: Records, step: jax.Array, due: jax.Array
    ) -> tuple[Self, Weights]:
        if len(self.sizes) < 2:
            return self, weights
        phi = jnp.asarray(records.active).reshape(-1, len(self.sizes))
        errors, steps = jnp.asarray(records.error).reshape(-1), step + arange(len(phi))
        used = jnp.where((phi >= 0).any(1) & (steps < self.until), arange(len(phi)) + 1, 0)
        book, index = jax.lax.fori_loop(
            0,
            largest(used),
            lambda t, carry: self._take_in(carry, phi[t], errors[t], steps[t]),
            (self.dictionary, self.index),
        )
        stop = jnp.where(due, book.count, self.count)
        table, weights = self.publish(weights, book.parents, book.born, self.count, stop)
        return table.replace(dictionary=book, index=index, full=book.full), weights

    def adopt(self, earlier: Table) -> Self:
        table = super().adopt(earlier)
        book = table.dictionary._replace(count=table.count, parents=table.parents)
        return table.replace(dictionary=book)

    def reindexed(self) -> Self:
        book = self.dictionary
        index = rebuild(hash_values(self._union(book.pairs)), book.candidates)
        return super().reindexed().replace(index=index)
