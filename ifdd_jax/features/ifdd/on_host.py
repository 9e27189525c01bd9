"""Discovery on the host: the dictionaries of a group of seeds, and what they send."""

from collections.abc import Hashable, Iterator
from typing import cast

import numpy as np

from ..._backend.hashing import hash_values, slots_for
from ..._backend.memory import sparse_zeros
from ..._backend.pytrees import lane
from ..._backend.threads import meanwhile
from ..base import Records, Sizes, Table
from ..initial import initial_members
from ..relevance import Relevance
from .conjunctions import Conjunctions
from .dictionary import Dictionary

BATCH = 32  # New features cross to the device this many at a time.
SHORTCUT_FEATURES = 512, 2560  # the least and the most whose pairs are found without a hash


def shortcuts_for(initial: int, features: int) -> int:
    """The length of `Lookup.shortcuts`: the pairs of the initial features, and of some more."""
    near = min(features, int(np.clip(initial + initial // 2, *SHORTCUT_FEATURES)))
    return near * (near - 1) // 2 + 1


class HostDictionary:
    """Conjunctions that grow on the host. Subclasses decide which, in `take_in`."""

    def __init__(self, sizes: tuple[int, ...], seeds: int, features: int) -> None:
        singles = initial_members(sizes)
        self.initial = len(singles)
        self.arrays: Dictionary[np.ndarray] = Dictionary.empty(np, self.initial, features, 0, seeds)
        self.members = np.zeros((seeds, features, len(sizes)), singles.dtype)
        self.members[:, : self.initial] = singles
        self.published = self.arrays.count.copy()

    @property
    def full(self) -> np.ndarray:
        return np.asarray(self.arrays.full)

    def no_news(self) -> tuple[np.ndarray, ...]:
        zeros = np.zeros((len(self.published), BATCH, 2), np.int32)
        return zeros, zeros[..., 0], zeros[:, 0, 0]

    def news(self) -> Iterator[tuple[np.ndarray, ...]]:
        """Unpublished features, in batches of `parents[seed, i]`, `born[seed, i]` and counts."""
        while self.arrays.count.tolist() != self.published.tolist():
            seeds = np.arange(len(self.published))[:, None]
            counts = np.minimum(self.arrays.count - self.published, BATCH)
            rows = np.minimum(self.published[:, None] + np.arange(BATCH), self.members.shape[1] - 1)
            self.published += counts
            yield self.arrays.parents[seeds, rows], self.arrays.born[seeds, rows], counts

    def restore(self, table: Table, state: object = None) -> None:
        """The saved arrays may be shorter than these."""
        assert isinstance(table, Conjunctions) and isinstance(state, Dictionary | None)
        book = self.arrays
        self.published[:] = table.count
        if state is None:
            state = book._replace(count=np.asarray(table.count), parents=np.asarray(table.parents))
        for mine, theirs in zip(book, state, strict=True):
            mine[tuple(map(slice, theirs.shape))] = theirs  # type: ignore[index]
        sent = np.asarray(table.members)
        for seed, (members, done) in enumerate(zip(self.members, self.published, strict=True)):
            members[:done] = sent[seed, :done]
            for feature in range(done, book.count[seed]):
                members[feature] = members[book.parents[seed, feature]].max(axis=0)

    def state(self) -> Dictionary:
        """A copy of the arrays without the rows that no seed uses."""
        features, candidates = self.arrays.count.max(), self.arrays.candidates.max()
        rows = dict.fromkeys(["parents", "born"], features)
        rows |= dict.fromkeys(["pairs", "errors", "visits"], candidates)
        return Dictionary(
            **{
                name: (array[:, : rows[name]] if name in rows else array).copy()
                for name, array in self.arrays._asdict().items()
            }
        )


class RelevanceDictionary(HostDictionary):
    """iFDD: a candidate becomes a feature once its relevance passes the threshold."""

    def __init__(
        self,
        sizes: Sizes,
        room: tuple[int, int],
        relevance: Relevance,
        thresholds: np.ndarray,
        until: np.ndarray,
    ) -> None:
        from . import host_loops  # Numba takes a moment to import, and only this class needs it.

        if not relevance.is_ours:
            host_loops.check_compiles(lane(relevance, 0))
        (features, candidates), seeds = room, len(thresholds)
        super().__init__(sizes, seeds, features)
        self._take_in = host_loops.discovery(cast(Hashable, type(relevance)))
        self._reindex = host_loops.reindex
        self._scratch = host_loops.scratch_for(len(sizes))
        self.settings = host_loops.as_records(relevance, seeds), thresholds, until
        rows = sparse_zeros((seeds, candidates, 4), np.int32)  # one cache miss a candidate
        self.arrays = self.arrays._replace(
            pairs=rows[..., :2], visits=rows[..., 2], errors=rows.view(np.float32)[..., 3]
        )
        hashes = np.zeros(self.members.shape[:2], np.uint32)
        hashes[:, : self.initial] = hash_values(self.members[0, : self.initial])
        slots = slots_for(candidates)
        self.lookup = host_loops.Lookup(
            members=self.members,
            hashes=hashes,
            entries=sparse_zeros((seeds, slots), np.int32),
            slots=np.full(seeds, min(1024, slots), np.int64),
            shortcuts=sparse_zeros((seeds, shortcuts_for(self.initial, features)), np.int32),
        )
        # Compiling this takes longer than any program for the device, so it starts at once.
        nothing = Records(np.zeros((0, 0, 0), np.int32), np.zeros((0, 0), np.float32))  # type: ignore[arg-type]
        meanwhile(lambda: self.take_in(nothing, 0, 0))

    def take_in(self, records: Records, step: int, stop: int) -> None:
        # Numba compiles anew for arrays that may be written to, and JAX's may not.
        active, error = (np.ascontiguousarray(x).view() for x in records)
        active.flags.writeable = error.flags.writeable = False
        self._take_in(self.arrays, self.lookup, self._scratch, active, error, step, *self.settings)

    def restore(self, table: Table, state: object = None) -> None:
        super().restore(table, state)
        members, hashes, index, slots, _ = self.lookup
        for seed, (count, candidates) in enumerate(
            np.stack([self.arrays.count, self.arrays.candidates], 1)
        ):
            hashes[seed, :count] = hash_values(members[seed, :count])
            slots[seed] = max(slots[seed], slots_for(int(candidates)))
            pairs = self.arrays.pairs[seed]
            self._reindex(index[seed], slots[seed], hashes[seed], pairs, candidates)
