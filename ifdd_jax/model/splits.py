"""The search for the condition that best explains some discrete outcomes, in Numba."""

import math

import numpy as np

from .._backend.native import cached, uncached

_compiled = cached()


@uncached
def _evidence(counts: np.ndarray, logs: np.ndarray, prior: float) -> float:
    """The log-probability of outcomes with these counts, where each new kind costs `prior`."""
    total, rows = 0.0, 0
    for count in counts:
        if count:
            total, rows = total + logs[count - 1] - prior, rows + count
    return total - logs[rows]


@uncached
def _shorter(counts: np.ndarray, kinds: int, logs: np.ndarray, prior: float) -> float:
    """The outcomes are told as values or as changes, whichever takes fewer bits."""
    as_values = _evidence(counts[:kinds], logs, prior)
    if kinds == len(counts):
        return as_values
    return max(as_values, _evidence(counts[kinds:], logs, prior + math.log(2)))


@_compiled
def best_split(
    columns: np.ndarray,
    sizes: np.ndarray,
    ranged: np.ndarray,
    costs: np.ndarray,
    rows: np.ndarray,
    outcomes: np.ndarray,
    logs: np.ndarray,
    prior: float,
    weight: int,
) -> tuple[float, bool, float, int, int, int]:
    """The evidence of the `rows` as one leaf and if it tells changes; the best split's, and that.

    `columns[input, row]` has codes, and a split is an input with its lowest and highest code. An
    input takes its `costs` off the evidence. `outcomes[way, row]` count from 0: first the values,
    and then the changes if any. `logs` has the logarithms of the factorials. Each row counts
    `weight` times.
    """
    ways, numbers, kinds, found = len(outcomes), np.empty((len(rows), 2), np.int32), 0, 0
    for way in range(ways):  # Only the outcomes that these rows have get a number.
        known = np.full(outcomes[way][rows].max() + 1, -1, np.int32)
        for i, row in enumerate(rows):
            if known[outcomes[way, row]] < 0:
                known[outcomes[way, row]], found = found, found + 1
            numbers[i, way] = known[outcomes[way, row]]
        kinds = found if way == 0 else kinds
    whole = (weight * np.bincount(numbers[:, :ways].ravel())).astype(np.int32)
    alone = _shorter(whole, kinds, logs, prior)
    changes = alone > _evidence(whole[:kinds], logs, prior)
    best, total = (alone, -1, 0, 0), weight * len(rows)
    if kinds == 1 or found - kinds == 1:
        return alone, changes, alone, -1, 0, 0
    table, below, rest = (
        np.zeros((sizes.max(), found), np.int32),
        np.zeros_like(whole),
        whole.copy(),
    )
    for d in range(len(columns)):
        if sizes[d] < 2 or costs[d] == np.inf:
            continue
        column = columns[d]
        for i, row in enumerate(rows):
            for way in range(ways):
                table[column[row], numbers[i, way]] += weight
        below[:], passed = 0, 0
        for code in range(sizes[d]):
            here = table[code, :kinds].sum()
            if here == 0:
                continue
            for k in range(found):
                below[k] += table[code, k]
            for single in range(2):  # All values up to this one, and then it alone.
                inside, low = table[code] if single else below, code * single
                count = here if single else passed + here
                if count < total and (ranged[d] != single or (passed > 0 and single == 0)):
                    for k in range(found):
                        rest[k] = whole[k] - inside[k]
                    both = _shorter(inside, kinds, logs, prior) + _shorter(rest, kinds, logs, prior)
                    if both - costs[d] > best[0] + 1e-3:
                        best = (both - costs[d], d, low, code)
            table[code], passed = 0, passed + here
    return alone, changes, best[0], best[1], best[2], best[3]
