"""Where the edges of bins lie, and which bin a value falls into."""

import dataclasses
from collections.abc import Sequence
from types import ModuleType

import numpy as np

from .._backend.pytrees import Array
from ..envs.base import Variable

BINS = 64
MOST_INTEGERS = 256  # Up to this many integers get one bin each.
FINE = 2e-6  # a bin's width over its distance from 0, below which it holds few float32 values
ROUNDING = 1e-6  # a share of the range
# Bins beyond the data, in widths of their range.
TAILS = np.array([0.1, 0.2, 0.4, 0.7, 1.2, 2, 4, 8])
WIDE, THRESHOLDS = 32, 6  # Integers that span more are a quantity, with so many initial features.


def is_fine(edges: Sequence[float] | np.ndarray) -> bool:
    """Whether float32 would blur these edges, as it does those of 10⁹ + x."""
    finite = np.array(edges)[np.isfinite(edges)]
    return bool(((gaps := np.diff(finite)) < FINE * abs(finite[1:]))[gaps > 0].any())


def compared(edges: Sequence[float] | np.ndarray) -> np.ndarray:
    """The edges as values are compared with them: in float32, unless they are too fine for it."""
    with np.errstate(over="ignore"):
        return np.array(edges, np.float64 if is_fine(edges) else np.float32)


def tolerated(edges: np.ndarray) -> np.ndarray:
    """The least and the greatest value that do not count as clipped, but as rounded."""
    ends = edges[[0, -1]]
    slack = np.nan_to_num(np.ptp(ROUNDING * ends), posinf=0)
    return ends + np.array([-slack, slack], edges.dtype)


def bin_of(x: Array, inner: np.ndarray) -> Array:
    """The bins of some values, between the edges `inner[edge]` or `inner[variable, edge]`.

    An edge belongs to the bin above it.
    """
    if inner.ndim == 1 and isinstance(x, np.ndarray):
        return np.searchsorted(inner, x, side="right")
    above = x[..., None] >= inner.reshape((1,) * (x.ndim + 1 - inner.ndim) + inner.shape)
    return above.sum(-1, dtype=np.int32)


class Bins:
    """The edges of some variables. Host and device put any float32 into the same bin."""

    def __init__(self, variables: Sequence[Variable], tolerant: bool = False) -> None:
        rows = [compared(variable.edges or (-np.inf, np.inf)) for variable in variables]
        self._fine = np.array([row.dtype == np.float64 for row in rows])
        table = np.full((len(rows), max(3, *map(len, rows))), np.nan)  # the bounds come first
        for line, row in zip(table, rows, strict=True):
            line[: len(row)] = *(tolerated(row) if tolerant else row[[0, -1]]), *row[1:-1]
        short = table.astype(np.float32)
        self._short = np.where(short < table, np.nextafter(short, np.float32(np.inf)), short)
        self._long = table if self._fine.any() else None

    def of(self, x: Array, which: int | slice, xp: ModuleType) -> tuple[Array, Array]:
        """The bins of one variable's values or of a value each, and which were clipped."""
        given, x, table = x, x.astype(np.float32), self._short[which]
        x = xp.where(xp.abs(x) < np.finfo(np.float32).tiny, 0, x)  # XLA reads subnormals as 0.
        if xp is np and self._long is not None:
            x, table = np.where(self._fine[which], given, x), self._long[which]
        low, high, inner = table[..., 0], table[..., 1], table[..., 2:]
        return bin_of(x, inner), (x < low) | (x > high)


def spread(count: int, low: float, high: float, seen: np.ndarray | None = None) -> np.ndarray:
    """The edges of bins with equal shares of what was `seen`, or else with equal widths."""
    if seen is None:
        return np.linspace(low, high, count + 1)
    rising = np.sort(np.clip(seen, low, high))  # `np.quantile` is slow for many shares.
    places = np.arange(1, count) / count * (len(rising) - 1)
    return np.array([low, *np.interp(places, np.arange(len(rising)), rising), high])


def integers(name: str, low: float, high: float) -> Variable:
    """One bin for each integer from `low` to `high`."""
    values = np.arange(int(low), int(high) + 1)
    edges = np.append(values - 0.5, high + 0.5).tolist()
    return Variable(name, len(values), list(map(str, values)), edges=edges)


def each_value(name: str, values: np.ndarray) -> Variable:
    """One bin for each of these rising numbers, which reaches halfway to its neighbours."""
    labels = [np.format_float_positional(x, trim="-") for x in values]
    exact = np.array(labels, np.float64)
    around = np.concatenate([exact[:1] - 1, exact, exact[-1:] + 1])
    return Variable(name, len(labels), labels, edges=((around[:-1] + around[1:]) / 2).tolist())


def _rounded(edges: np.ndarray) -> np.ndarray:
    """With few digits, so that a printed condition is the condition itself."""
    apart = np.diff(edges, prepend=-np.inf) > 1e-9 * np.ptp(edges)
    for digits in range(3, 18):
        short = np.unique([float(f"{edge:.{digits}g}") for edge in edges])
        if len(short) >= 0.9 * apart.sum():
            break
    return short


def _edges_of(seen: np.ndarray, low: float, high: float, bins: int, tails: bool) -> np.ndarray:
    least, most = float(seen.min()), float(seen.max())
    beyond = TAILS * (most - least or abs(most)) * ((tails and bins > 20) or most == least)
    points = np.concatenate([spread(1024, least, most, seen), spread(1024, least, most)])
    inner = spread(max(2, bins - int(np.count_nonzero(beyond))), least, most, points)
    edges = _rounded(np.clip(np.concatenate([least - beyond, inner, most + beyond]), low, high))
    edges = edges if len(edges) > 1 else np.array([least, most])
    if edges[0] > least or edges[-1] < most:  # Rounding must not put the data outside.
        edges[[0, -1]] = min(edges[0], least), max(edges[-1], most)
    return edges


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
            margin = tails * min(TAILS[-1] * (most - least + 2), bins)
            low, high = max(low, least - margin), min(high, most + margin)
        return integers(name, np.ceil(low), np.floor(high))
    edges = _edges_of(seen, low, high, bins, tails)
    return Variable(name, len(edges) - 1, edges=edges.tolist())


def _thresholds(variable: Variable, seen: np.ndarray) -> Variable:
    """With a few even ones, and some above the least value `seen`, since none is unlike one."""
    codes = Bins([variable]).of(seen, 0, np)[0]
    near = codes.min() + (2 ** np.arange(3) if variable.is_binned else np.arange(np.ptp(codes) + 2))
    even = np.linspace(0, variable.size, THRESHOLDS + 1)[1:-1].astype(int)
    found = np.append(near, even)
    return dataclasses.replace(
        variable, thresholds=found[(found > 0) & (found < variable.size)].tolist()
    )


def of_a_simulator(
    name: str, seen: np.ndarray, low: float, high: float, bins: int, is_integer: bool
) -> Variable:
    """`fitted`, for a variable that a better policy may take far from what was `seen`.

    Discovery can place a threshold at any edge, so a constant or a wide integer starts with few.
    """
    seen = np.clip(seen.astype(np.float64), low, high)
    if not np.ptp(seen) and not is_integer and high - low > 1:
        ladder = max(1, abs(seen[0])) * np.geomspace(0.01, 1e4, bins // 2)
        edges = np.clip(seen[0] + np.append(-ladder, ladder), low, high)
        edges = _rounded(np.sort(spread(bins, low, high) if high - low < 1e38 else edges))
        return Variable(name, len(edges) - 1, edges=edges.tolist(), thresholds=())
    if (are_whole := not (seen % 1).any()) and np.ptp(seen) >= WIDE:
        edges = np.unique(np.ceil(_edges_of(seen, low, high, bins, True)))
        return _thresholds(Variable(name, len(edges) - 1, edges=edges.tolist()), seen)
    found = fitted(name, seen, low, high, bins)
    if not np.ptp(seen):
        return dataclasses.replace(found, thresholds=())
    return _thresholds(found, seen) if are_whole and found.size > WIDE else found
