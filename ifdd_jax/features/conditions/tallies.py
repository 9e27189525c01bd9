"""The loops of a round of discovery, in Numba. `discovery.py` says what they are for.

They are written entry by entry, since expressions of whole arrays take seconds to compile.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numba.cpython.unsafe import numbers

from ..._backend.native import cached, inlined, reordered
from .. import relevance

SHRINK = np.float32(5)  # A mean counts this many more rows, with the error 0.
FEWEST, MOST = 8, 2000  # the rows of one feature that propose its conditions
NOTHING, ONE, TWO = np.arange(3, dtype=np.float32)

_compiled = cached(relevance)
explained = inlined(relevance.explained)
trailing_zeros: Callable = numbers.trailing_zeros


class Evidence(NamedTuple):
    """Rows of experience. Those of one segment are neighbours, and the even segments propose."""

    slots: np.ndarray  # [row, variable]
    action: np.ndarray
    error: np.ndarray  # It loses what each accepted feature explains.
    segment: np.ndarray
    start: np.ndarray  # [feature + 1]: where its part of `rows` begins
    rows: np.ndarray  # the rows in which each feature is active


@_compiled
def rows_by_feature(
    allowed: np.ndarray, codes: np.ndarray, features: int
) -> tuple[np.ndarray, np.ndarray]:
    """`start` and `rows`, from the table's bitsets and each row's places in them."""
    words = np.empty((len(codes), (features + 31) // 32), np.uint32)
    start = np.zeros(features + 2, np.int64)
    for row in range(len(codes)):
        mine = words[row]
        mine.fill(0xFFFFFFFF)
        for code in codes[row]:
            bitset = allowed[code]
            for word in range(len(mine)):
                mine[word] &= bitset[word]
        for word in range(len(mine)):
            bits = np.int64(mine[word])
            while bits:
                start[32 * word + trailing_zeros(bits) + 2] += 1
                bits &= bits - 1
    for place in range(1, len(start)):
        start[place] += start[place - 1]
    rows = np.empty(start[-1], np.uint32)
    for row in range(len(codes)):
        for word in range(words.shape[1]):
            bits = np.int64(words[row, word])
            while bits:
                place = 32 * word + trailing_zeros(bits) + 1
                rows[start[place]] = row
                start[place] += 1
                bits &= bits - 1
    return start[:-1], rows


@_compiled
def refit(evidence: Evidence, actions: int) -> None:
    """Take out of the errors what the features at hand could still learn."""
    _, action, error, _, start, rows = evidence
    tally = np.empty((2, actions), np.float32)
    for feature in range(len(start) - 1):
        mine = rows[start[feature] : start[feature + 1]]
        for a in range(actions):
            tally[0, a], tally[1, a] = 0, SHRINK
        for row in mine:
            tally[0, action[row]] += error[row]
            tally[1, action[row]] += ONE
        for a in range(actions):
            tally[0, a] /= tally[1, a]
        for row in mine:
            error[row] -= tally[0, action[row]]


@reordered
def _gain(inside: np.ndarray, whole: np.ndarray, variance: np.float32) -> tuple[np.float32, bool]:
    """The squared error that a split explains beyond noise, and whether by action or for all.

    A tally is `[sums or counts, action]`.
    """
    each = freedom = total = count = whole_total = whole_count = np.float32(0)
    for a in range(inside.shape[1]):
        s, n, t, m = inside[0, a], inside[1, a], whole[0, a] - inside[0, a], whole[1, a]
        both = n * (m - n)
        each += (
            explained(s, n + SHRINK) + explained(t, m - n + SHRINK) - explained(s + t, m + SHRINK)
        )
        freedom += both / (both + SHRINK * m + np.float32(1e-9))
        total, count = total + s, count + n
        whole_total, whole_count = whole_total + whole[0, a], whole_count + m
    if count == 0 or count == whole_count:
        return np.float32(0), False
    pooled = explained(total, count + SHRINK) - explained(whole_total, whole_count + SHRINK)
    pooled += explained(whole_total - total, whole_count - count + SHRINK)
    each -= variance * (freedom + np.sqrt(TWO * freedom))
    pooled -= variance * (ONE + np.sqrt(TWO))
    return max(each, pooled), each > pooled


@_compiled
def _unusual(slots: np.ndarray, usual: np.ndarray, ends: np.ndarray, found: np.ndarray) -> None:
    """Each row's slots other than the usual ones, so that dark pixels are never tallied."""
    k = 0
    for row in range(len(slots)):
        for d in range(len(usual)):
            found[k] = slots[row, d]
            k += slots[row, d] != usual[d]
        ends[row + 1] = k


class _Search(NamedTuple):
    """What `propose` works in."""

    ends: np.ndarray  # [row + 1]: where its part of `unusual` ends
    unusual: np.ndarray
    tally: np.ndarray  # [slot, sums or counts, action]
    seen: np.ndarray  # [slot]
    # [of all rows; of the values so far; of those and the missing ones, sums or counts, action]
    running: np.ndarray
    gains: np.ndarray
    bounds: np.ndarray


@_compiled
def _propose(
    evidence: Evidence,
    search: _Search,
    first_slot: np.ndarray,
    usual: np.ndarray,
    binned: np.ndarray,
    missing: np.ndarray,
) -> None:
    _, action, error, segment, start, rows = evidence
    ends, unusual, tally, seen, running, gains, bounds = search
    whole, below, holes, actions = running[0], running[1], running[2], running.shape[2]
    for feature in range(len(gains)):
        stride = 1 + (start[feature + 1] - start[feature]) // (2 * MOST)
        if start[feature + 1] - start[feature] < 2 * FEWEST:
            continue
        squares = count = np.float32(0)
        for a in range(actions):
            whole[0, a] = whole[1, a] = 0
        for place in range(start[feature], start[feature + 1], stride):
            row = rows[place]
            if segment[row] & 1:
                continue
            a, e, count = action[row], error[row], count + ONE
            whole[0, a], whole[1, a], squares = whole[0, a] + e, whole[1, a] + ONE, squares + e * e
            for k in range(ends[row], ends[row + 1]):
                slot = unusual[k]
                tally[slot, 0, a] += e
                tally[slot, 1, a] += ONE
                seen[slot] = True
        variance = squares / (count or ONE)
        for d in range(len(usual)):
            low, high, common, varies = first_slot[d], first_slot[d + 1], usual[d], False
            for slot in range(low, high):
                varies |= seen[slot]
            if not varies:
                continue
            for i in range(2):
                for a in range(actions):
                    tally[common, i, a], below[i, a], holes[i, a] = whole[i, a], 0, 0
            for slot in range(low, high):
                for i in range(2 * seen[slot]):
                    for a in range(actions):
                        tally[common, i, a] -= tally[slot, i, a]
            seen[common], values = True, 0
            has_holes, best, first, last = missing[d] and seen[low], NOTHING, 0, 0
            for slot in range(low, high):
                if not seen[slot]:
                    continue
                values += slot > low
                alone = (values == 1 or not binned[d]) if slot > low else has_holes
                gain = _gain(tally[slot], whole, variance)[0] if alone else NOTHING
                if gain * stride > best:
                    best, last = np.float32(gain * stride), slot
                    first = low + (slot > low) if binned[d] else slot
                for i in range(2):
                    for a in range(actions):
                        holes[i, a] += tally[slot, i, a]
                        below[i, a] += tally[slot, i, a] if slot > low else 0
                        tally[slot, i, a] = 0
                seen[slot] = False
                gain = _gain(holes, whole, variance)[0] if has_holes else NOTHING
                if gain * stride > best:
                    best, first, last = np.float32(gain * stride), low, slot
                gain = _gain(below, whole, variance)[0] if values > 1 else NOTHING
                if gain * stride > best:
                    best, first, last = np.float32(gain * stride), low + 1, slot
            gains[feature, d] = best
            bounds[feature, d, 0], bounds[feature, d, 1] = first, last


def propose(
    evidence: Evidence,
    actions: int,
    first_slot: np.ndarray,
    usual: np.ndarray,
    binned: np.ndarray,
    missing: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """[feature, variable]: the gain of the best condition, and that as its `[low, high]` slots."""
    slots, shape = evidence.slots, (len(evidence.start) - 1, len(usual))
    listed = np.zeros(len(slots) + 1, np.uint32), np.empty(slots.size + 1, np.uint16)
    _unusual(slots, usual, *listed)
    tally, seen = np.zeros((first_slot[-1], 2, actions), "f4"), np.zeros(first_slot[-1], bool)
    found = np.zeros(shape, np.float32), np.zeros((*shape, 2), np.uint16)
    search = _Search(*listed, tally, seen, np.zeros((3, 2, actions), np.float32), *found)
    _propose(evidence, search, first_slot, usual, binned, missing)
    return found


@_compiled
def judge(
    evidence: Evidence, actions: int, feature: int, variable: int, low: int, high: int
) -> tuple[np.float32, float, np.int64, np.int64]:
    """Try a condition on what is left of the errors.

    Returns its gain in the rows that proposed it, the z-score of its prediction in the others, and
    the number of rows inside and outside. Errors within a segment go together, so each segment
    counts once toward z.
    """
    slots, action, error, segment, start, rows = evidence
    mine = rows[start[feature] : start[feature + 1]]
    tally = np.zeros((3, 2, actions), np.float32)  # outside, inside and both
    squares, count, inside = np.float32(0), np.float32(0), np.int64(0)
    for row in mine:
        side = np.int64(low <= slots[row, variable] <= high)
        inside += side
        if not segment[row] & 1:
            tally[side, 0, action[row]] += error[row]
            tally[side, 1, action[row]] += ONE
            squares, count = squares + error[row] * error[row], count + ONE
    for i in range(2):
        for a in range(actions):
            tally[2, i, a] = tally[0, i, a] + tally[1, i, a]
    gain, by_action = _gain(tally[1], tally[2], squares / (count or ONE))
    for i in range(3):  # The sums become means.
        pooled = count = np.float32(0)
        for a in range(actions):
            pooled, count = pooled + tally[i, 0, a], count + tally[i, 1, a]
        for a in range(actions):
            own = tally[i, 0, a] / (tally[i, 1, a] + SHRINK)
            tally[i, 0, a] = own if by_action else pooled / (count + SHRINK)
    total = spread = part = 0.0
    current = -1
    for row in mine:
        if segment[row] & 1:
            if segment[row] != current:
                total, spread, part, current = total + part, spread + part * part, 0.0, segment[row]
            side, a = np.int64(low <= slots[row, variable] <= high), action[row]
            part += (error[row] - tally[2, 0, a]) * (tally[side, 0, a] - tally[2, 0, a])
    z = (total + part) / np.sqrt(spread + part * part + 1e-300)
    return gain, z, inside, len(mine) - inside


@_compiled
def explain_away(
    evidence: Evidence, actions: int, feature: int, variable: int, low: int, high: int
) -> None:
    """Take out of the errors what a new condition and its parent will learn."""
    slots, action, error, _, start, rows = evidence
    mine, tally = rows[start[feature] : start[feature + 1]], np.zeros((2, 2, actions), np.float32)
    for row in mine:
        side = np.int64(low <= slots[row, variable] <= high)
        tally[side, 0, action[row]] += error[row]
        tally[side, 1, action[row]] += ONE
    for row in mine:
        side, a = np.int64(low <= slots[row, variable] <= high), action[row]
        error[row] -= tally[side, 0, a] / (tally[side, 1, a] + SHRINK)


def rehearse() -> None:
    """Compile what a round needs, or load it, on no rows."""
    nothing, flags = np.zeros(0, np.uint16), np.zeros(0, bool)
    rows = np.zeros(2, np.int64), np.zeros(0, np.uint32)
    evidence = Evidence(nothing.reshape(0, 0), nothing, np.zeros(0, "f4"), np.zeros(0, "i4"), *rows)
    refit(evidence, 1)
    propose(evidence, 1, np.zeros(1, np.int32), nothing, flags, flags)
    judge(evidence, 1, 0, 0, 0, 0)
    explain_away(evidence, 1, 0, 0, 0, 0)
