"""The host-side dictionaries of a group of seeds, and what they send to the device."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from ..hashing import hash_values, slots_for
from .base import Records
from .candidates import Dictionary
from .initial import initial_members

BATCH = 32  # New features cross to the device this many at a time.
SHORTCUT_FEATURES = 512


class HostDictionary:
    """Conjunctions that grow on the host. Subclasses decide which, in `take_in`."""

    def __init__(self, sizes: tuple[int, ...], seeds: int, features: int) -> None:
        singles = initial_members(sizes)
        self.initial = len(singles)
        self.arrays = Dictionary.empty(np, self.initial, features, 0, seeds)
        self.members = np.zeros((seeds, features, len(sizes)), singles.dtype)
        self.members[:, : self.initial] = singles
        self.published = self.arrays.count.copy()

    def take_in(self, records: Records, step: int, stop: int) -> None:
        """Read `records[seed, transition]`, which start at `step`; `stop` transitions are done."""
        raise NotImplementedError

    def news(self) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """Unpublished features, in batches of `parents[seed, i]`, `born[seed, i]` and counts."""
        while self.arrays.count.tolist() != self.published.tolist():
            seeds = np.arange(len(self.published))[:, None]
            counts = np.minimum(self.arrays.count - self.published, BATCH)
            rows = np.minimum(self.published[:, None] + np.arange(BATCH), self.members.shape[1] - 1)
            self.published += counts
            yield self.arrays.parents[seeds, rows], self.arrays.born[seeds, rows], counts

    def restore(self, snapshot: dict[str, np.ndarray]) -> None:
        """Go on from saved arrays, which may be shorter than these."""
        saved = Dictionary(*(snapshot[f"dictionary.{name}"] for name in Dictionary._fields))
        for mine, theirs in zip(self.arrays, saved, strict=True):
            mine[tuple(map(slice, theirs.shape))] = theirs
        self.published[:] = snapshot["model.table.count"]
        for members, parents, count in zip(self.members, saved.parents, saved.count, strict=True):
            for feature in range(self.initial, count):
                members[feature] = members[parents[feature]].max(axis=0)

    def trimmed(self) -> Dictionary:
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

    def __init__(self, sizes: tuple[int, ...], seeds: int, settings: Any) -> None:
        from . import kernel  # Numba takes a moment to import, and only this class needs it.

        super().__init__(sizes, seeds, settings.max_features)
        self.kernel = kernel
        self.plus = settings.relevance == "plus"
        self.thresholds = np.array(settings.threshold, np.float32)
        self.until = np.broadcast_to(settings.last_step(np), seeds).astype(np.int64)
        rows = np.zeros((seeds, settings.max_candidates, 4), np.int32)  # one cache miss a candidate
        self.arrays = self.arrays._replace(
            pairs=rows[..., :2], visits=rows[..., 2], errors=rows.view(np.float32)[..., 3]
        )
        hashes = np.zeros(self.members.shape[:2], np.uint32)
        hashes[:, : self.initial] = hash_values(self.members[0, : self.initial])
        slots, near = slots_for(settings.max_candidates), min(SHORTCUT_FEATURES, hashes.shape[1])
        self.lookup = kernel.Lookup(
            members=self.members,
            hashes=hashes,
            entries=np.zeros((seeds, slots), np.int32),
            slots=np.full(seeds, min(1024, slots), np.int64),
            shortcuts=np.zeros((seeds, near * (near - 1) // 2 + 1), np.int32),
        )

    def take_in(self, records: Records, step: int, stop: int) -> None:
        active, errors = records
        self.kernel.take_in(
            self.arrays, self.lookup, active, errors, step, self.thresholds, self.until, self.plus
        )

    def restore(self, snapshot: dict[str, np.ndarray]) -> None:
        super().restore(snapshot)
        members, hashes, index, slots, _ = self.lookup
        for seed, (count, candidates) in enumerate(
            np.stack([self.arrays.count, self.arrays.candidates], 1)
        ):
            hashes[seed, :count] = hash_values(members[seed, :count])
            slots[seed] = max(slots[seed], slots_for(int(candidates)))
            pairs = self.arrays.pairs[seed]
            self.kernel.reindex(index[seed], slots[seed], hashes[seed], pairs, candidates)
