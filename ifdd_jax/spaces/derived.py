"""Variables that are worked out from the observed ones: memories, and weighted sums."""

import bisect
import dataclasses
import functools
from collections.abc import Sequence
from types import ModuleType

import numpy as np

from .._backend.pytrees import Array
from ..envs.base import Variable
from ..settings import Plain
from .binning import bin_of
from .standalone import number_of

Terms = tuple[tuple[int, float], ...]
"""The number of each variable of a sum, and its weight."""


@dataclasses.dataclass(frozen=True)
class Lagged(Variable):
    """What a variable was some steps `ago`, or with `edges`, how it has changed since.

    0 steps stand for the episode's start, and the `source` -1 for the action.
    """

    source: int = dataclasses.field(kw_only=True)
    ago: int = dataclasses.field(kw_only=True)


@dataclasses.dataclass(frozen=True)
class WeightedSum(Variable):
    """Of other variables' `middles`, so it follows from their codes."""

    terms: Terms = dataclasses.field(kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "terms", tuple((int(d), float(w)) for d, w in self.terms))


def variable_from(plain: Plain) -> Variable:
    """The inverse of `vars`."""
    return (WeightedSum if "terms" in plain else Lagged if "ago" in plain else Variable)(**plain)


def middles(variable: Variable) -> np.ndarray:
    """The number that each value stands for: its label, or the middle of its bin."""
    if variable.is_binned:
        return np.convolve(variable.edges or (), [0.5, 0.5], "valid")
    numbers = [number_of(label) for label in variable.labels or ()]
    plain = numbers and None not in numbers and np.isfinite(numbers).all()  # type: ignore[arg-type]
    return np.array(numbers if plain else range(variable.size), float)


def worths(terms: Terms, variables: Sequence[Variable]) -> list[np.ndarray]:
    """[term, code + 1]: what it adds, on a grid so coarse that sums are exact in any order."""
    each = [weight * np.append(0, middles(variables[d])) for d, weight in terms]
    grid = 2.0 ** (np.frexp(sum(abs(x).max() for x in each))[1] - 23)
    return [(np.round(x / grid) * grid).astype(np.float32) for x in each]


def _inner_edges(variables: Sequence[Variable]) -> np.ndarray:
    edges = np.full((len(variables), max(v.size for v in variables)), np.inf, np.float32)
    for row, variable in zip(edges, variables, strict=True):
        row[: variable.size - 1] = variable.edges[1:-1] if variable.edges else np.inf
    return edges


class Derivation:
    """From the `observed` variables to all: those, the recalled ones, and the sums.

    Arrays may have leading axes. A `past[…, steps ago, variable or action]` has the episode's
    start in the place of 0 steps. Until the episode is old enough, so have the other places.
    """

    def __init__(
        self, observed: Sequence[Variable], derived: Sequence[Variable], actions: int
    ) -> None:
        self.observed, self.actions = tuple(observed), actions
        self.lagged = [v for v in derived if isinstance(v, Lagged)]
        self.sums = [v for v in derived if isinstance(v, WeightedSum)]
        self.plain = (*observed, *self.lagged)
        self.depth = max([1, *(v.ago for v in self.lagged)])

    @functools.cached_property
    def _middles(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        each = [np.append(-1, middles(v) if v.is_binned else range(v.size)) for v in self.observed]
        first = np.cumsum([1, *map(len, each[:-1])], dtype=np.int32)
        return np.hstack(each).astype("f4"), first, np.array([v.is_binned for v in self.observed])

    def values(self, codes: Array, numbers: Array | None, xp: ModuleType) -> Array:
        """What is remembered: codes, but for bins the `numbers`, or if those are NaN, middles."""
        table, first, binned = self._middles
        usual = xp.asarray(table)[xp.maximum(codes, -1) + xp.broadcast_to(first, codes.shape)]
        if numbers is None:
            return usual
        known = xp.broadcast_to(binned, codes.shape) & (numbers == numbers)
        return xp.where(known, numbers.astype(np.float32), usual)

    def begun(self, values: Array, xp: ModuleType) -> Array:
        """The past at the start of an episode. It has an action that stands for none."""
        now = xp.concatenate([values, xp.full_like(values[..., :1], self.actions)], -1)
        return xp.stack([now] * (self.depth + 1), -2)

    def moved(self, past: Array, values: Array, action: Array, xp: ModuleType) -> Array:
        now = xp.concatenate([values, xp.asarray(action, np.float32)[..., None]], -1)
        return xp.concatenate([past[..., :1, :], now[..., None, :], past[..., 1:-1, :]], -2)

    @functools.cached_property
    def _recalling(self) -> tuple[np.ndarray, ...]:
        width = len(self.observed) + 1
        facts = [(v.ago, v.source % width, max(v.source, 0), bool(v.edges)) for v in self.lagged]
        return *np.array(facts, np.int32).T, _inner_edges(self.lagged)

    @functools.cached_property
    def _summing(self) -> tuple[np.ndarray, ...]:
        sources = np.zeros((len(self.sums), max(len(v.terms) for v in self.sums)), np.int32)
        first, table = np.ones_like(sources), [np.zeros(self.plain[0].size + 1, np.float32)]
        for k, variable in enumerate(self.sums):
            each = worths(variable.terms, self.plain)
            ends = sum(map(len, table)) + np.cumsum([1, *map(len, each[:-1])])
            sources[k, : len(each)], first[k, : len(each)] = [d for d, _ in variable.terms], ends
            table += each
        return sources, first, np.hstack(table), _inner_edges(self.sums)

    @functools.cached_property
    def _listed(self) -> list[tuple[list[tuple[int, list[float]]], list[float]]]:
        each = ((v, worths(v.terms, self.plain)) for v in self.sums)
        return [
            (
                [(d, x.tolist()) for (d, _), x in zip(v.terms, adds, strict=True)],
                _inner_edges([v])[0].tolist(),
            )
            for v, adds in each
        ]

    def sums_of(self, codes: list[int]) -> list[int]:
        """Those of one state, without NumPy, since this runs at every step of a simulator."""
        found = []
        for terms, edges in self._listed:
            total = 0.0
            for d, adds in terms:
                total += adds[codes[d] + 1]
            found.append(bisect.bisect_right(edges, total))
        return found

    def summed(self, codes: Array, xp: ModuleType = np) -> Array:
        """All codes, from at least those of the observed and the recalled variables."""
        codes = codes[..., : len(self.plain)]
        if not self.sums:
            return codes
        sources, first, table, edges = self._summing
        terms = xp.maximum(codes[..., sources], -1) + first[(None,) * (codes.ndim - 1)]
        return xp.concatenate([codes, bin_of(xp.asarray(table)[terms].sum(-1), edges)], -1)

    def recalled(self, values: Array, past: Array, xp: ModuleType) -> Array:
        """The recalled variables in raw values: an earlier code, or a change in its own units."""
        ago, then, now, changes, _ = self._recalling
        old = past[..., ago, then]
        return xp.where(xp.broadcast_to(changes > 0, old.shape), values[..., now] - old, old)

    def memories(self, values: Array, past: Array, xp: ModuleType) -> Array:
        """The codes of the recalled variables."""
        (*_, changes, edges), raw = self._recalling, self.recalled(values, past, xp)
        is_change = xp.broadcast_to(changes > 0, raw.shape)
        return xp.where(is_change, bin_of(raw, edges), raw.astype(np.int32))

    def completed(
        self, codes: Array, values: Array | None, past: Array | None, xp: ModuleType = np
    ) -> Array:
        """All codes, from the observed ones. Without a `past`, an episode starts here."""
        if self.lagged:
            values = self.values(codes, None, xp) if values is None else values
            past = self.begun(values, xp) if past is None else past
            codes = xp.concatenate([codes, self.memories(values, past, xp)], -1)
        return self.summed(codes, xp)

    def pasts(self, values: Array, action: np.ndarray, t: np.ndarray) -> np.ndarray:
        """The past of each row of whole episodes, one after another. `t` is 0 where one starts."""
        rows, ago, t = np.arange(len(t))[:, None], np.arange(self.depth + 1), t[:, None]
        then = rows - np.where(ago > 0, np.minimum(ago, t), t)
        taken = np.where((ago > 0) & (ago <= t), action[then], self.actions)
        return np.dstack([values[then], taken]).astype(np.float32)

    def along(
        self, codes: np.ndarray, numbers: Array | None, action: np.ndarray, t: np.ndarray
    ) -> np.ndarray:
        """All codes of such rows."""
        if not self.lagged:
            return np.asarray(self.summed(codes))
        values = self.values(codes, numbers, np)
        return np.asarray(self.completed(codes, values, self.pasts(values, action, t)))


def ages(first: np.ndarray) -> np.ndarray:
    """[row]: the steps since the latest row that is the `first` of an episode."""
    rows = np.arange(len(first))
    return rows - np.maximum.accumulate(rows * first)
