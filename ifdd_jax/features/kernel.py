"""The paper's Algorithm 1 on the host, as Numba loops over one group's dictionaries.

A candidate is stored once, as the pair that first proposed it. Another pair finds it by the hash
of its members, which is the sum of the pair's hashes, and then compares the members themselves.
"""

from typing import Any, NamedTuple

import numba
import numpy as np

from ..status import CANDIDATES_FULL, FEATURES_FULL
from . import candidates as shared
from .candidates import PROMOTED, Dictionary

_compiled = numba.njit(cache=True, nogil=True, error_model="numpy")
_inlined = numba.njit(inline="always", error_model="numpy")
_evidence, _relevance = _inlined(shared.evidence), _inlined(shared.relevance)

Array = np.ndarray

QUEUE = 512  # Pairs are handled about this many at a time, in a few simple passes.
T, G, H, ENTRY, SCRATCH = range(5)  # The queue's columns; T is the transition.


class Lookup(NamedTuple):
    """What finds a candidate quickly. All of it follows from the `Dictionary`, so none is saved."""

    members: Array  # [seed, feature, variable]
    hashes: Array  # [seed, feature]
    entries: Array  # [seed, slot]: open addressing; a candidate's number plus one, or 0
    slots: Array  # [seed]: the part of the index in use, which doubles as it fills
    shortcuts: Array  # [seed, pair]: like the index, but directly by pair for the oldest features


@_compiled
def reindex(index: Array, slots: int, hashes: Array, pairs: Array, candidates: int) -> None:
    """Spread the candidates over the first `slots` slots, each as its number plus one."""
    index[:slots] = 0
    for candidate in range(candidates):
        slot = (hashes[pairs[candidate, 0]] + hashes[pairs[candidate, 1]]) & (slots - 1)
        while index[slot]:
            slot = (slot + 1) & (slots - 1)
        index[slot] = candidate + 1


@_inlined
def _find(
    index: Array, slots: int, hashes: Array, members: Array, pairs: Array, g: Any, h: Any
) -> Any:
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


@_compiled
def _list_pairs(active: Array, t: int, stop: int, phi: Array, queue: Array) -> tuple[int, int]:
    """Queue the pairs of the transitions from `t` on. Returns the next `t`, and how many pairs."""
    queued, one = 0, np.uint64(1)
    while t < stop and queued < QUEUE:
        k = np.uint64(0)
        for slot in range(active.shape[1]):
            phi[k] = active[t, slot]
            k += np.uint64(active[t, slot] >= 0)
        i, j = np.uint64(0), one
        while j < k:  # One flat loop: nested loops this short mispredict at every exit.
            row = np.uint64(queued)
            queue[row, T], queue[row, G], queue[row, H] = (
                t,
                min(phi[i], phi[j]),
                max(phi[i], phi[j]),
            )
            wrapped = np.uint64(i + one == j)
            i, j, queued = (i + one) * (one - wrapped), j + wrapped, queued + 1
        t += 1
    return t, queued


@_inlined
def _shortcut(g: Any, h: Any) -> Any:
    return np.uint64((np.int64(h) * (np.int64(h) - 1) >> 1) + g)


@_compiled
def _fetch(queue: Array, lookup: Lookup, seed: int, visits: Array) -> None:
    """Load where each pair will look first. Free of branches, these cache misses overlap."""
    shortcuts, index, hashes = lookup.shortcuts[seed], lookup.entries[seed], lookup.hashes[seed]
    mask, last = np.uint32(lookup.slots[seed] - 1), np.uint64(len(shortcuts) - 1)
    for row in range(len(queue)):
        g, h = queue[row, G], queue[row, H]
        far = np.uint32(_shortcut(g, h) > last)
        entry = shortcuts[min(_shortcut(g, h), last)] * (1 - far)
        queue[row, ENTRY] = entry
        guess = entry + index[np.uint32((hashes[g] + hashes[h] & mask) * far)] * far
        queue[row, SCRATCH] = visits[np.uint32(max(guess - 1, 0))]


@_compiled
def _promote(dictionary: Dictionary, lookup: Lookup, seed: int, passed: Array, step: int) -> None:
    """Make features of the pairs that passed: the earliest first, and then the lowest."""
    members, hashes = lookup.members[seed], lookup.hashes[seed]
    # Transitions count from the start of the call, and features are below 2²², so this fits.
    order = (passed[:, T].astype(np.int64) << 22 | passed[:, G]) << 22 | passed[:, H]
    for row in np.argsort(order):
        g, h, new = passed[row, G], passed[row, H], dictionary.count[seed]
        if new == len(members):
            dictionary.full[seed] |= FEATURES_FULL
            return
        for d in range(members.shape[1]):
            members[new, d] = max(members[g, d], members[h, d])
        hashes[new] = hashes[g] + hashes[h]
        dictionary.parents[seed, new, 0], dictionary.parents[seed, new, 1] = g, h
        dictionary.born[seed, new] = step + passed[row, T] + 1
        dictionary.count[seed] += 1


@_compiled
def _enter(dictionary: Dictionary, lookup: Lookup, seed: int, queue: Array) -> None:
    """Find the candidate of each pair that has no shortcut yet, or add it if there is room."""
    members, hashes, index = lookup.members[seed], lookup.hashes[seed], lookup.entries[seed]
    pairs, shortcuts, slots = dictionary.pairs[seed], lookup.shortcuts[seed], lookup.slots[seed]
    for row in range(len(queue)):
        if queue[row, ENTRY]:
            continue
        g, h = queue[row, G], queue[row, H]
        slot = _find(index, slots, hashes, members, pairs, g, h)
        entry = index[slot]
        if not entry and dictionary.candidates[seed] == len(pairs):
            dictionary.full[seed] |= CANDIDATES_FULL
        elif not entry:
            dictionary.candidates[seed] += 1
            entry = index[slot] = dictionary.candidates[seed]
            pairs[entry - 1, 0], pairs[entry - 1, 1] = g, h
            if 2 * entry > slots:
                slots = lookup.slots[seed] = 2 * slots
                reindex(index, slots, hashes, pairs, entry)
        queue[row, ENTRY] = entry
        if _shortcut(g, h) < len(shortcuts):
            shortcuts[_shortcut(g, h)] = entry


@_compiled
def take_in(
    dictionary: Dictionary,
    lookup: Lookup,
    active: Array,
    td_errors: Array,
    step: int,
    thresholds: Array,
    until: Array,
    plus: bool,
) -> None:
    """Go through `active[seed, transition, k]` in order; the first transition is number `step`."""
    width = active.shape[2]
    phi, rows = np.empty(width + 1, np.uint32), np.empty((QUEUE + width**2 // 2, 5), np.uint32)
    for seed in range(len(active)):
        errors, visits, threshold = (
            dictionary.errors[seed],
            dictionary.visits[seed],
            thresholds[seed],
        )
        t, stop = 0, min(active.shape[1], until[seed] - step)
        while t < stop and not dictionary.full[seed] & FEATURES_FULL:
            t, queued = _list_pairs(active[seed], t, stop, phi, rows)
            queue, passed = rows[:queued], 0
            _fetch(queue, lookup, seed, visits)
            _enter(dictionary, lookup, seed, queue)
            for row in range(queued):
                c = np.uint32(queue[row, ENTRY] - 1)
                if queue[row, ENTRY] and visits[c] != PROMOTED:
                    seen, total = (
                        visits[c] + 1,
                        errors[c] + _evidence(td_errors[seed, queue[row, T]], plus),
                    )
                    visits[c], errors[c] = seen, total
                    if _relevance(total, seen, plus) > threshold:
                        visits[c] = PROMOTED
                        for column in (T, G, H):
                            queue[passed, column] = queue[row, column]
                        passed += 1
            if passed:
                _promote(dictionary, lookup, seed, queue[:passed], step)
