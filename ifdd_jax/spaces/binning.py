"""Variables whose bins follow the data."""

import numpy as np

from ..envs.base import Variable

BINS = 64
MOST_INTEGERS = 256  # Up to this many integers get one bin each.
TAILS = np.array([0.125, 0.25, 0.5, 1, 2])  # bins beyond the data, in widths of their range


def integers(name: str, low: float, high: float) -> Variable:
    """One bin for each integer from `low` to `high`."""
    values = np.arange(int(low), int(high) + 1)
    edges = np.append(values - 0.5, high + 0.5).tolist()
    return Variable(name, len(values), list(map(str, values)), edges=edges)


def _rounded(edges: np.ndarray) -> np.ndarray:
    """With few digits, so that a printed condition is the condition itself."""
    distinct = np.unique(edges.astype(np.float32))
    for digits in range(3, 9):
        short = np.unique([float(f"{edge:.{digits}g}") for edge in edges])
        if len(short) >= 0.9 * len(distinct):
            break
    return short[np.unique(short.astype(np.float32), return_index=True)[1]]


def fitted(
    name: str, seen: np.ndarray, low: float, high: float, bins: int = BINS, tails: bool = True
) -> Variable:
    """A variable for values like those `seen`, which lie between the bounds `low` and `high`.

    Integers keep their values. Other bins are half by equal shares of the data and half by equal
    widths. With `tails`, a few wider ones lie beyond, where a better policy may go.
    """
    seen = np.clip(seen.astype(np.float64), low, high)
    least, most = float(seen.min()), float(seen.max())
    if (seen == np.round(seen)).all() and most - least < max(2, MOST_INTEGERS * bins // BINS):
        if high - low >= max(2, bins):
            margin = tails * min(most - least + 2, bins)
            low, high = max(low, least - margin), min(high, most + margin)
        return integers(name, np.ceil(low), np.floor(high))
    beyond = (
        TAILS * (most - least or abs(most)) * ((tails and bins > 4 * len(TAILS)) or most == least)
    )
    shares = np.linspace(0, 1, 1025)
    points = np.concatenate([np.quantile(seen, shares), least + shares * (most - least)])
    inner = np.quantile(
        points, np.linspace(0, 1, max(2, bins - 2 * int(np.count_nonzero(beyond))) + 1)
    )
    edges = _rounded(np.clip(np.concatenate([least - beyond, inner, most + beyond]), low, high))
    edges = edges if len(edges) > 1 else np.array([least, most])
    if edges[0] > least or edges[-1] < most:  # Rounding must not put the data outside.
        edges[[0, -1]] = min(edges[0], least), max(edges[-1], most)
    return Variable(name, len(edges) - 1, edges=edges.tolist())
