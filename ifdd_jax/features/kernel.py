"""The paper's Algorithm 1 on the host, as Numba loops over one group's dictionaries.

A candidate is stored once, as the pair that first proposed it. Another pair finds it by the hash
of its members, which is the sum of the pair's hashes, and then compares the members themselves.
"""

from typing import NamedTuple

import numba
import numpy as np

from ..status import CANDIDATES_FULL, FEATURES_FULL
from . import candidates as shared
from .candidates import PROMOTED, Dictionary

_compiled = numba.njit(cache=True, nogil=True, error_model="numpy")
_inlined = numba.njit(inline="always", error_model="numpy")
_evidence, _relevance = _inlined(shared.evidence), _inlined(shared.relevance)

Array = np.ndarray


class Lookup(NamedTuple):
    """What finds a candidate quickly. All of it follows from the `Dictionary`, so none is saved."""

    members: Array  # [seed, feature, variable]
    hashes: Array  # [seed, feature]
    index: Array  # [seed, slot]: open addressing; a candidate's number plus one, or 0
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


@_compiled
def _find(
    index: Array, slots: int, hashes: Array, members: Array, pairs: Array, g: int, h: int
) -> int:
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
def _promote(dictionary: Dictionary, lookup: Lookup, seed: int, passed: Array, born: int) -> None:
    """Make features of the `(g, h, candidate)` rows that passed in one step, lowest pair first."""
    members, hashes = lookup.members[seed], lookup.hashes[seed]
    for row in np.argsort(passed[:, 0] * len(members) + passed[:, 1], kind="mergesort"):
        g, h, new = passed[row, 0], passed[row, 1], dictionary.count[seed]
        if new == len(members):
            dictionary.full[seed] |= FEATURES_FULL
            return
        dictionary.visits[seed, passed[row, 2]] = PROMOTED
        for d in range(members.shape[1]):
            members[new, d] = max(members[g, d], members[h, d])
        hashes[new] = hashes[g] + hashes[h]
        dictionary.parents[seed, new, 0], dictionary.parents[seed, new, 1] = g, h
        dictionary.born[seed, new] = born
        dictionary.count[seed] += 1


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
    slots_of_phi, one = active.shape[2], np.uint64(1)
    phi = np.empty(slots_of_phi + 1, np.uint64)
    passed = np.empty((slots_of_phi * slots_of_phi // 2, 3), np.int64)
    for seed in range(len(active)):
        members, hashes, index = lookup.members[seed], lookup.hashes[seed], lookup.index[seed]
        slots, shortcuts = lookup.slots[seed], lookup.shortcuts[seed]
        pairs, errors = dictionary.pairs[seed], dictionary.errors[seed]
        visits, candidates = dictionary.visits[seed], dictionary.candidates[seed]
        threshold = thresholds[seed]
        for t in range(min(active.shape[1], until[seed] - step)):
            if dictionary.full[seed] & FEATURES_FULL:
                break
            k = np.uint64(0)
            for slot in range(slots_of_phi):
                phi[k] = active[seed, t, slot]
                k += np.uint64(active[seed, t, slot] >= 0)
            amount, passing, i, j = _evidence(td_errors[seed, t], plus), 0, np.uint64(0), one
            # One flat loop over the pairs: nested loops this short mispredict at every exit.
            while j < k:
                g, h = min(phi[i], phi[j]), max(phi[i], phi[j])
                wrapped = np.uint64(i + one == j)
                i, j = (i + one) * (one - wrapped), j + wrapped
                shortcut = (h * (h - one) >> one) + g
                near = shortcut < np.uint64(len(shortcuts))
                entry = shortcuts[shortcut] if near else 0
                if not entry:
                    slot = _find(index, slots, hashes, members, pairs, np.int64(g), np.int64(h))
                    entry = index[slot]
                    if not entry:
                        if candidates == len(pairs):
                            dictionary.full[seed] |= CANDIDATES_FULL
                            continue
                        pairs[candidates, 0], pairs[candidates, 1] = g, h
                        candidates += 1
                        entry = index[slot] = candidates
                        if 2 * candidates > slots:
                            slots *= 2
                            reindex(index, slots, hashes, pairs, candidates)
                    if near:
                        shortcuts[shortcut] = entry
                c = np.uint32(entry - 1)
                if visits[c] != PROMOTED:
                    seen, total = visits[c] + 1, errors[c] + amount
                    visits[c], errors[c] = seen, total
                    if _relevance(total, seen, plus) > threshold:
                        passed[passing, 0], passed[passing, 1], passed[passing, 2] = g, h, c
                        passing += 1
            if passing:
                _promote(dictionary, lookup, seed, passed[:passing], step + t + 1)
        dictionary.candidates[seed], lookup.slots[seed] = candidates, slots
