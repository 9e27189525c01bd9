"""The loops of a round of discovery, in Numba. `discovery.py` says what they are for."""

from collections.abc import Callable
from typing import NamedTuple

import numba
import numpy as np
from numba.cpython.unsafe import numbers

from ..._backend.native import cached, inlined
from .. import relevance

SHRINK = np.float32(5)  # A mean counts this many more rows, with the error 0.
FEWEST, MOST = 8, 2000  # the rows of one feature that propose its conditions
ONE, TWO = np.float32(1), np.float32(2)

_compiled = cached(relevance)
explained = inlined(relevance.explained)
trailing_zeros: Callable = numbers.trailing_zeros


class Evidence(NamedTuple):
    """Rows of experience. Those of one stretch are neighbours, and the even stretches propose."""

    slots: np.ndarray  # [row, variable]
    action: np.ndarray
    error: np.ndarray  # It loses what each accepted feature explains.
    stretch: np.ndarray
    start: np.ndarray  # [feature + 1]: where its part of `rows` begins
    rows: np.ndarray  # the rows in which each feature is active


@_compiled
def rows_by_feature(
    allowed: np.ndarray, codes: np.ndarray, features: int
) -> tuple[np.ndarray, np.ndarray]:
    """`start` and `rows`, from the table's bitsets and each row's places in them."""
    words = np.full((len(codes), (features + 31) // 32), 0xFFFFFFFF, np.uint32)
    start = np.zeros(features + 2, np.int64)
    for row in range(len(codes)):
        mine = words[row]
        for code in codes[row]:
            bitset = allowed[code]
            for word in range(len(mine)):
                mine[word] &= bitset[word]
        for word in range(len(mine)):
            bits = np.int64(mine[word])
            while bits:
                start[32 * word + trailing_zeros(bits) + 2] += 1
                bits &= bits - 1
    start = np.cumsum(start)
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
    sums, counts = np.empty(actions, np.float32), np.empty(actions, np.float32)
    for feature in range(len(start) - 1):
        mine = rows[start[feature] : start[feature + 1]]
        sums[:], counts[:] = 0, SHRINK
        for row in mine:
            sums[action[row]] += error[row]
            counts[action[row]] += ONE
        sums /= counts
        for row in mine:
            error[row] -= sums[action[row]]


@numba.njit(fastmath=True, error_model="numpy")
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


@inlined
def _unusual(slots: np.ndarray, usual: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row's slots other than the usual ones, so that dark pixels are never tallied."""
    ends, found, k = np.zeros(len(slots) + 1, np.uint32), np.empty(slots.size + 1, np.uint16), 0
    for row in range(len(slots)):
        for d in range(len(usual)):
            found[k] = slots[row, d]
            k += slots[row, d] != usual[d]
        ends[row + 1] = k
    return ends, found


@_compiled
def propose(
    evidence: Evidence,
    actions: int,
    first_slot: np.ndarray,
    usual: np.ndarray,
    binned: np.ndarray,
    missing: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """[feature, variable]: the gain of the best condition, and that as its `[low, high]` slots."""
    slots, action, error, stretch, start, rows = evidence
    gains = np.zeros((len(start) - 1, len(usual)), np.float32)
    bounds = np.zeros((len(start) - 1, len(usual), 2), np.uint16)
    ends, unusual = _unusual(slots, usual)
    tally, seen = np.zeros((first_slot[-1], 2, actions), np.float32), np.zeros(first_slot[-1], "?")
    whole, below = np.zeros((2, actions), np.float32), np.zeros((2, actions), np.float32)
    holes = np.zeros((2, actions), np.float32)  # `below`, with the missing values
    for feature in range(len(gains)):
        stride = 1 + (start[feature + 1] - start[feature]) // (2 * MOST)
        mine = rows[start[feature] : start[feature + 1] : stride]
        if len(mine) < 2 * FEWEST:
            continue
        whole[:], squares = 0, np.float32(0)
        for row in mine:
            if stretch[row] & 1:
                continue
            a, e = action[row], error[row]
            whole[0, a], whole[1, a], squares = whole[0, a] + e, whole[1, a] + ONE, squares + e * e
            for k in range(ends[row], ends[row + 1]):
                slot = unusual[k]
                tally[slot, 0, a] += e
                tally[slot, 1, a] += ONE
                seen[slot] = True
        variance = squares / max(whole[1].sum(), ONE)
        for d in range(len(usual)):
            low, high, common = first_slot[d], first_slot[d + 1], usual[d]
            if not seen[low:high].any():
                continue
            for i in range(2):
                for a in range(actions):
                    tally[common, i, a], below[i, a] = whole[i, a], 0
            for slot in range(low, high):
                if seen[slot]:
                    for i in range(2):
                        for a in range(actions):
                            tally[common, i, a] -= tally[slot, i, a]
            seen[common], values = True, 0
            has_holes = missing[d] and seen[low]
            holes[:] = 0
            for slot in range(low, high):
                if not seen[slot]:
                    continue
                values += slot > low
                if (values == 1 or not binned[d]) if slot > low else has_holes:
                    gain = _gain(tally[slot], whole, variance)[0] * stride
                    if gain > gains[feature, d]:
                        gains[feature, d] = gain
                        bounds[feature, d, 0] = min(low + 1, slot) if binned[d] else slot
                        bounds[feature, d, 1] = slot
                if has_holes:
                    holes += tally[slot]
                    gain = _gain(holes, whole, variance)[0] * stride
                    if gain > gains[feature, d]:
                        gains[feature, d] = gain
                        bounds[feature, d, 0], bounds[feature, d, 1] = low, slot
                for i in range(2):
                    for a in range(actions):
                        below[i, a] += tally[slot, i, a] if slot > low else 0
                        tally[slot, i, a] = 0
                seen[slot] = False
                if values > 1:
                    gain = _gain(below, whole, variance)[0] * stride
                    if gain > gains[feature, d]:
                        gains[feature, d] = gain
                        bounds[feature, d, 0], bounds[feature, d, 1] = low + 1, slot
    return gains, bounds


@inlined
def _means(tally: np.ndarray, by_action: bool) -> np.ndarray:
    if by_action:
        return tally[0] / (tally[1] + SHRINK)
    return np.full(tally.shape[1], tally[0].sum() / (tally[1].sum() + SHRINK), np.float32)


@_compiled
def judge(
    evidence: Evidence, actions: int, feature: int, variable: int, low: int, high: int
) -> tuple[np.float32, float, np.int64, np.int64]:
    """Try a condition on what is left of the errors.

    Returns its gain in the rows that proposed it, the z-score of its prediction in the others, and
    the number of rows inside and outside. Errors within a stretch go together, so each stretch
    counts once toward z.
    """
    slots, action, error, stretch, start, rows = evidence
    mine, tally = rows[start[feature] : start[feature + 1]], np.zeros((2, 2, actions), np.float32)
    squares, inside = np.float32(0), np.int64(0)
    for row in mine:
        side = np.int64(low <= slots[row, variable] <= high)
        inside += side
        if not stretch[row] & 1:
            tally[side, 0, action[row]] += error[row]
            tally[side, 1, action[row]] += ONE
            squares += error[row] ** 2
    whole = tally[0] + tally[1]
    gain, by_action = _gain(tally[1], whole, squares / max(whole[1].sum(), ONE))
    base = _means(whole, by_action)
    shift = _means(tally[0], by_action) - base, _means(tally[1], by_action) - base
    total = spread = part = 0.0
    current = -1
    for row in mine:
        if stretch[row] & 1:
            if stretch[row] != current:
                total, spread, part, current = total + part, spread + part**2, 0.0, stretch[row]
            side, a = np.int64(low <= slots[row, variable] <= high), action[row]
            part += (error[row] - base[a]) * shift[side][a]
    return gain, (total + part) / np.sqrt(spread + part**2 + 1e-300), inside, len(mine) - inside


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
