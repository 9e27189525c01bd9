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
WHEN, G, H, ENTRY, SCRATCH = range(5)  # The queue's columns; WHEN is the transition.


class Lookup(NamedTuple):
    """What finds a candidate quickly. All of it follows from the `Dictionary`, so none is saved."""

    members: np.ndarray  # [seed, feature, variable]
    hashes: np.ndarray  # [seed, feature]
    entries: np.ndarray  # [seed, slot]: open addressing; a candidate's number plus one, or 0
    slots: np.ndarray  # [seed]: the part of the index in use, which doubles as it fills
    shortcuts: np.ndarray  # [seed, pair]: like the index, but by pair, for the oldest features


@_compiled
def reindex(
    index: np.ndarray, slots: int, hashes: np.ndarray, pairs: np.ndarray, candidates: int
) -> None:
    """Spread the candidates over the first `slots` slots, each as its number plus one."""
    index[:slots] = 0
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


@_compiled
def _list_pairs(
    active: np.ndarray, t: int, stop: int, phi: np.ndarray, queue: np.ndarray
) -> tuple[int, int]:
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
            queue[row, WHEN], queue[row, G], queue[row, H] = (
                t,
                min(phi[i], phi[j]),
                max(phi[i], phi[j]),
            )
            wrapped = np.uint64(i + one == j)
            i, j, queued = (i + one) * (one - wrapped), j + wrapped, queued + 1
        t += 1
    return t, queued


@inlined
def _shortcut(g: np.uint32, h: np.uint32) -> np.uint64:
    return np.uint64((np.int64(h) * (np.int64(h) - 1) >> 1) + g)


@_compiled
def _fetch(queue: np.ndarray, lookup: Lookup, seed: int, visits: np.ndarray) -> None:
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
def _promote(
    dictionary: Dictionary, lookup: Lookup, seed: int, passed: np.ndarray, step: int
) -> None:
    """Make features of the pairs that passed: the earliest first, and then the lowest."""
    members, hashes = lookup.members[seed], lookup.hashes[seed]
    # Transitions count from the start of the call, and features are below 2²², so this fits.
    order = (passed[:, WHEN].astype(np.int64) << 22 | passed[:, G]) << 22 | passed[:, H]
    for row in np.argsort(order):
        g, h, new = passed[row, G], passed[row, H], dictionary.count[seed]
        if new == len(members):
            dictionary.full[seed] |= FEATURES_FULL
            return
        for d in range(members.shape[1]):
            members[new, d] = max(members[g, d], members[h, d])
        hashes[new] = hashes[g] + hashes[h]
        dictionary.parents[seed, new, 0], dictionary.parents[seed, new, 1] = g, h
        dictionary.born[seed, new] = step + passed[row, WHEN] + 1
        dictionary.count[seed] += 1


@_compiled
def _enter(dictionary: Dictionary, lookup: Lookup, seed: int, queue: np.ndarray) -> None:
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
        active: np.ndarray,
        td_errors: np.ndarray,
        step: int,
        settings: np.ndarray,
        thresholds: np.ndarray,
        until: np.ndarray,
    ) -> None:
        """Go through `active[seed, transition, k]` in order; the first is number `step`."""
        width = active.shape[2]
        phi, rows = np.empty(width + 1, np.uint32), np.empty((QUEUE + width**2 // 2, 5), np.uint32)
        for seed in range(len(active)):
            errors, visits = dictionary.errors[seed], dictionary.visits[seed]
            own, threshold = settings[seed], thresholds[seed]
            t, stop = 0, min(active.shape[1], until[seed] - step)
            while t < stop and not dictionary.full[seed] & FEATURES_FULL:
                t, queued = _list_pairs(active[seed], t, stop, phi, rows)
                queue, passed = rows[:queued], 0
                _fetch(queue, lookup, seed, visits)
                _enter(dictionary, lookup, seed, queue)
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
                        for column in (WHEN, G, H):
                            queue[passed, column] = queue[row, column]
                        passed += 1
                if passed:
                    _promote(dictionary, lookup, seed, queue[:passed], step)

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
