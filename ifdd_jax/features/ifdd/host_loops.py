"""The paper's Algorithm 1 on the host, as Numba loops over one group's dictionaries.

A candidate is stored once, as the pair that first proposed it. Another pair finds it by the hash
of its members, which is the sum of the pair's hashes, and then compares the members themselves.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numba
import numpy as np
from numba.extending import register_jitable

from ... import status
from ..._backend.native import cached, inlined, uncached
from ...status import CANDIDATES_FULL, FEATURES_FULL
from .. import relevance as relevances
from ..relevance import Plus, Relevance
from . import dictionary as layout_of_dictionary
from .dictionary import PROMOTED, Dictionary

_compiled = cached(status, layout_of_dictionary, relevances)

QUEUE = 512  # Pairs are handled about this many at a time, in a few simple passes.
PART = 2048  # about the most pairs of one transition that are queued at once
WHEN, G, H, ENTRY, SCRATCH = range(5)  # The queue's columns; WHEN is the transition.
BITS = 22  # of a feature's number. WHEN, G and H make one code, in which they sort in that order.


class Lookup(NamedTuple):
    """What finds a candidate quickly. All of it follows from the `Dictionary`, so none is saved."""

    members: np.ndarray  # [seed, feature, variable]
    hashes: np.ndarray  # [seed, feature]
    entries: np.ndarray  # [seed, slot]: open addressing; a candidate's number plus one, or 0
    slots: np.ndarray  # [seed]: the part of the index in use, which doubles as it fills
    shortcuts: np.ndarray  # [seed, pair]: like the index, but by pair, for the oldest features


def scratch_for(width: int) -> tuple[np.ndarray, ...]:
    """Room for one transition's `width` features, for the queue, and for the pairs that pass."""
    queue = np.empty((QUEUE + PART + width, 5), np.uint32)
    return np.empty(width + 1, np.uint32), queue, np.empty(len(queue) + width**2 // 2, np.int64)


@_compiled
def reindex(
    index: np.ndarray, slots: int, hashes: np.ndarray, pairs: np.ndarray, candidates: int
) -> None:
    """Spread the candidates over the first `slots` slots, each as its number plus one."""
    for slot in range(slots):
        index[slot] = 0
    for candidate in range(candidates):
        slot = (hashes[pairs[candidate, 0]] + hashes[pairs[candidate, 1]]) & (slots - 1)
        while index[slot]:
            slot = (slot + 1) & (slots - 1)
        index[slot] = candidate + 1


@inlined
def _find(
    index: np.ndarray,
    slots: int,
    hashes: np.ndarray,
    members: np.ndarray,
    pairs: np.ndarray,
    g: np.uint32,
    h: np.uint32,
) -> np.int64:
    """The slot that holds g ∪ h, or the empty one where it belongs."""
    wanted = np.uint32(hashes[g] + hashes[h])
    slot = np.int64(wanted) & (slots - 1)
    while index[slot]:
        a, b = pairs[index[slot] - 1, 0], pairs[index[slot] - 1, 1]
        if a == g and b == h:
            break
        if np.uint32(hashes[a] + hashes[b]) == wanted:
            differences = 0
            for d in range(members.shape[1]):
                theirs = max(members[a, d], members[b, d])
                differences += theirs != max(members[g, d], members[h, d])
            if not differences:
                break
        slot = (slot + 1) & (slots - 1)
    return slot


@uncached
def _list_pairs(
    active: np.ndarray, t: int, j: np.uint64, stop: int, phi: np.ndarray, queue: np.ndarray
) -> tuple[int, np.uint64, int]:
    """Queue pairs, from feature `j` of transition `t` on. Returns where to go on, and how many."""
    queued, one, resumed = 0, np.uint64(1), j > 1
    while t < stop and queued < QUEUE:
        k = np.uint64(0)
        for slot in range(active.shape[1]):
            phi[k] = active[t, slot]
            k += np.uint64(active[t, slot] >= 0)
        # The pairs of a wide problem go in parts, so that the queue stays in the cache.
        i, end = np.uint64(0), min(k, j + np.uint64(1 + PART // active.shape[1]))
        while j < end:  # One flat loop: nested loops this short mispredict at every exit.
            row = np.uint64(queued)
            queue[row, WHEN], queue[row, G], queue[row, H] = (
                t,
                min(phi[i], phi[j]),
                max(phi[i], phi[j]),
            )
            wrapped = np.uint64(i + one == j)
            i, j, queued = (i + one) * (one - wrapped), j + wrapped, queued + 1
        if j >= k:
            t, j = t + 1, one
            if resumed:  # Its pairs that passed have waited for this.
                break
    return t, j, queued


@inlined
def _shortcut(g: np.uint32, h: np.uint32) -> np.uint64:
    return np.uint64((np.int64(h) * (np.int64(h) - 1) >> 1) + g)


@uncached
def _fetch(queue: np.ndarray, tables: tuple, slots: int, visits: np.ndarray) -> None:
    """Load where each pair will look first. Free of branches, these cache misses overlap."""
    hashes, index, shortcuts = tables
    mask, last = np.uint32(slots - 1), np.uint64(len(shortcuts) - 1)
    for row in range(len(queue)):
        g, h = queue[row, G], queue[row, H]
        far = np.uint32(_shortcut(g, h) > last)
        entry = shortcuts[min(_shortcut(g, h), last)] * (1 - far)
        queue[row, ENTRY] = entry
        guess = entry + index[np.uint32((hashes[g] + hashes[h] & mask) * far)] * far
        queue[row, SCRATCH] = visits[np.uint32(max(guess - 1, 0))]


@inlined
def _sort(codes: np.ndarray) -> None:
    """Shell's sort. Numba's own takes longer to compile than all the rest of this file."""
    gap = len(codes)
    while gap > 1:
        gap = gap // 3 | 1
        for i in range(gap, len(codes)):
            while i >= gap and codes[i - gap] > codes[i]:
                codes[i - gap], codes[i], i = codes[i], codes[i - gap], i - gap


@uncached
def _promote(passed: np.ndarray, count: int, step: int, features: tuple) -> int:
    """Make features of the pairs that passed: the earliest first, and then the lowest.

    Returns how many features there would be with room for all.
    """
    members, hashes, parents, born = features
    _sort(passed)
    for new in range(count, min(count + len(passed), len(members))):
        code = passed[new - count]
        g, h = code >> BITS & (1 << BITS) - 1, code & (1 << BITS) - 1
        for d in range(members.shape[1]):
            members[new, d] = max(members[g, d], members[h, d])
        hashes[new], born[new] = hashes[g] + hashes[h], step + (code >> 2 * BITS) + 1
        parents[new, 0], parents[new, 1] = g, h
    return count + len(passed)


@uncached
def _enter(
    queue: np.ndarray, tables: tuple, members: np.ndarray, pairs: np.ndarray, slots: int, count: int
) -> tuple[int, int, int]:
    """Find the candidate of each pair that has no shortcut yet, or add it if there is room.

    Returns the new `slots` and `count` of candidates, and status bits.
    """
    (hashes, index, shortcuts), full = tables, 0
    for row in range(len(queue)):
        if queue[row, ENTRY]:
            continue
        g, h = queue[row, G], queue[row, H]
        slot = _find(index, slots, hashes, members, pairs, g, h)
        entry = index[slot]
        if not entry and count == len(pairs):
            full = CANDIDATES_FULL
        elif not entry:
            entry = index[slot] = count = count + 1
            pairs[entry - 1, 0], pairs[entry - 1, 1] = g, h
            if 2 * count > slots:
                slots *= 2
                reindex(index, slots, hashes, pairs, count)
        queue[row, ENTRY] = entry
        if _shortcut(g, h) < len(shortcuts):
            shortcuts[_shortcut(g, h)] = entry
    return slots, count, full


def as_records(relevance: Relevance, seeds: int) -> np.ndarray:
    """[seed]: the numbers among the settings, which stand in for `self` in compiled code."""
    numbers = {k: v for k, v in vars(relevance).items() if not isinstance(v, str | None)}
    records = np.zeros(seeds, [(name, np.float32) for name in ["_", *numbers]])
    for name, value in numbers.items():
        records[name] = value
    return records


_jitable = functools.cache(register_jitable(error_model="numpy"))


@functools.lru_cache(maxsize=32)
def discovery(kind: type[Relevance]) -> Callable[..., None]:
    """Algorithm 1, with one kind of relevance compiled in."""
    accumulate, score = _jitable(kind.accumulate), _jitable(kind.score)
    own_test = kind.exceeds is not Relevance.exceeds
    exceeds = _jitable(kind.exceeds if own_test else Plus.exceeds)  # Unused code must compile too.

    def take_in(
        dictionary: Dictionary,
        lookup: Lookup,
        scratch: tuple[np.ndarray, ...],
        active: np.ndarray,
        td_errors: np.ndarray,
        step: int,
        settings: np.ndarray,
        thresholds: np.ndarray,
        until: np.ndarray,
    ) -> None:
        """Go through `active[seed, transition, k]` in order; the first is number `step`."""
        phi, rows, codes = scratch
        for seed in range(len(active)):
            errors, visits = dictionary.errors[seed], dictionary.visits[seed]
            members, hashes = lookup.members[seed], lookup.hashes[seed]
            tables = hashes, lookup.entries[seed], lookup.shortcuts[seed]
            own, threshold, full = settings[seed], thresholds[seed], dictionary.full
            t, j, passed = np.int64(0), np.uint64(1), 0
            stop = min(active.shape[1], until[seed] - step)
            while t < stop and not full[seed] & FEATURES_FULL:
                t, j, queued = _list_pairs(active[seed], t, j, stop, phi, rows)
                queue, slots = rows[:queued], lookup.slots[seed]
                _fetch(queue, tables, slots, visits)
                pairs, count = dictionary.pairs[seed], np.int64(dictionary.candidates[seed])
                slots, count, bits = _enter(queue, tables, members, pairs, slots, count)
                lookup.slots[seed], dictionary.candidates[seed] = slots, count
                full[seed] |= bits
                for row in range(queued):
                    c = np.uint32(queue[row, ENTRY] - 1)
                    if not queue[row, ENTRY] or visits[c] == PROMOTED:
                        continue
                    error, seen = td_errors[seed, queue[row, WHEN]], np.float32(visits[c] + 1)
                    total = np.float32(accumulate(own, errors[c], error, seen))
                    visits[c], errors[c] = visits[c] + 1, total
                    if (
                        exceeds(own, total, seen, threshold)
                        if own_test
                        else score(own, total, seen) > threshold
                    ):
                        visits[c] = PROMOTED
                        code = np.int64(queue[row, WHEN]) << BITS | queue[row, G]
                        codes[passed] = code << BITS | queue[row, H]
                        passed += 1
                if passed and j == 1:  # No transition is half done.
                    features = members, hashes, dictionary.parents[seed], dictionary.born[seed]
                    count = _promote(codes[:passed], dictionary.count[seed], step, features)
                    dictionary.count[seed], passed = min(count, len(members)), 0
                    full[seed] |= FEATURES_FULL * (count > len(members))

    take_in.__qualname__ = f"take_in_{kind.type_name}"
    return _compiled(take_in) if kind.is_ours else uncached(take_in)


def check_compiles(relevance: Relevance) -> None:
    """Refuse a user's relevance that Numba cannot run, by the name of the method."""
    kind, own = type(relevance), as_records(relevance, 1)[0]
    for name, numbers in ("accumulate", 3), ("score", 2), ("exceeds", 3):
        if (method := getattr(kind, name)) is not getattr(Relevance, name):
            try:
                uncached(method)(own, *[np.float32(1)] * numbers)
            except numba.core.errors.NumbaError as error:
                raise ValueError(
                    f"{kind.__name__}.{name} must return a number, from operators, abs and its "
                    "settings alone, to run on the host; or use IFDD(…, on_device=True)"
                ) from error
