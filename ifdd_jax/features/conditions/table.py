"""Features that each add one condition to a parent. Every feature that holds is active.

Feature 0 always holds. For each code of each group of variables, a bitset marks the features that
the code allows, so the AND of an observation's bitsets marks the active ones.
"""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Self, cast

import jax
import jax.numpy as jnp
import numpy as np

from ..._backend import bitsets
from ..._backend.fusion import in_kernel, lane_by_lane
from ..._backend.ops import arange, fold, row, take
from ..._backend.pytrees import AnyArray, Array, arrays, derived
from ...envs.base import Variable
from ...settings import size
from ..active import Active
from ..base import Features, Sizes, Snapshot, Table
from ..wording import conjunction_text
from .codes import codebook

MAX_DEPTH = 16  # conditions in a feature
MAX_VALUES, MAX_ROWS = 1 << 13, 1 << 15  # of all variables together; of the table
Bound = int | Array
COARSE = 16  # A binned variable starts with about this many features.


def holds(value: AnyArray, low: Bound, high: Bound, negated: Bound = 0) -> AnyArray:
    """Whether a condition holds at these values of its variable."""
    return cast(AnyArray, ((low <= value) & (value <= high)) != (negated > 0))


def widths(variables: Sequence[Variable], coarse: int = COARSE) -> tuple[int, ...]:
    """How many neighbouring values share an initial feature."""
    return tuple(max(1, round(v.size / coarse)) if v.is_quantity else 1 for v in variables)


def initial_conditions(variables: Sequence[Variable], coarse: int = COARSE) -> np.ndarray:
    """[feature, 4]. A two-valued variable has one feature, so a dark pixel costs nothing."""
    rows = [(0, -1, variables[0].size - 1, 0)]
    for number, (variable, width) in enumerate(
        zip(variables, widths(variables, coarse), strict=True)
    ):
        starts: Sequence[int] = range(variable.size == 2, variable.size, width)
        if variable.thresholds is not None:
            starts = [0, *variable.thresholds] if variable.thresholds else []
        spans = itertools.pairwise([*starts, variable.size])
        rows += [(number, low, end - 1, 0) for low, end in spans]
        rows += [(number, -1, -1, 0)] * variable.missing
    return np.array(rows, np.int32)


def _matches(allowed: jax.Array, lane: tuple, rows: jax.Array) -> jax.Array:
    if in_kernel():
        return fold(jnp.bitwise_and, lambda code: row(allowed, *lane, code), rows)
    return jnp.bitwise_and.reduce(take(allowed, rows), axis=0)


def _values(tables: tuple, lane: tuple, rows: jax.Array) -> jax.Array:
    chosen = bitsets.select_rows(_matches(tables[0], lane, rows))
    return bitsets.totals(tables[1:], chosen, lane)[0]


@arrays
class ConditionTable(Table):
    parent: jax.Array  # [feature]
    condition: jax.Array  # [feature]: its variable, and the bounds that `holds` takes
    born: jax.Array  # [feature]: the step of its discovery, or 0
    allowed: jax.Array = derived()  # [code, word]

    @property
    def capacity(self) -> int:
        return self.parent.shape[-1]

    def _rows(self, codes: jax.Array) -> jax.Array:
        return codes.astype(jnp.int32) + codebook(self.sizes).first_code

    def matches(self, codes: jax.Array) -> jax.Array:
        """The bitset of the active features."""
        return _matches(self.allowed, (), self._rows(codes))

    def sums(self, weights: jax.Array, codes: jax.Array) -> jax.Array:
        """The sum of the active rows of `weights`."""
        return lane_by_lane(_values, (self.allowed, weights), self._rows(codes))

    def activate(self, obs: jax.Array) -> Active:
        holds = bitsets.unpack(self.matches(codebook(self.sizes).encode(obs)))
        return Active(jnp.where(holds, arange(self.capacity), -1))

    def look(self, weights: jax.Array, obs: jax.Array) -> tuple[Active, jax.Array]:
        return self.activate(obs), self.sums(weights, codebook(self.sizes).encode(obs))

    def reindexed(self, xp: ModuleType = jnp) -> Self:
        """With `xp` as NumPy, on the host and without compiling."""
        book = codebook(self.sizes)
        of: Callable = np.ndarray.__getitem__ if xp is np else take
        owner = np.repeat(np.arange(len(self.sizes), dtype=np.int32), book.sizes + 1)[None]
        value = np.arange(owner.size, dtype=np.int32)[None] - book.first_slot[owner] - 1
        words = -(-int(self.count) // 32) if xp is np else self.capacity // 32  # that can be in use
        variable, *bounds = self.condition[: 32 * words].T[..., None]
        used = (np.arange(32 * words, dtype=np.int32) < self.count)[:, None]
        allows = ((owner != variable) | holds(value, *bounds)) & used
        above = self.parent[: 32 * words]
        for _ in range(MAX_DEPTH.bit_length() - 1):  # Each turn doubles the ancestors taken in.
            allows, above = allows & of(allows, above), of(above, above)
        by_slot = xp.pad(bitsets.pack(allows.T), ((0, 0), (0, self.capacity // 32 - words)))
        places = (of(by_slot, slots.astype(np.int32)) for slots in book.slots.T)
        return self.replace(allowed=functools.reduce(xp.bitwise_and, places))

    def conditions(self, feature: int) -> dict[int, np.ndarray]:
        found: dict[int, np.ndarray] = {}
        while feature:
            variable, *bounds = self.condition[feature].tolist()
            inside = holds(np.arange(-1, self.sizes[variable]), *bounds)
            found[variable] = inside & found.get(variable, True)
            feature = int(self.parent[feature])
        return dict(sorted(found.items()))

    def describe(self, feature: int, variables: Sequence[Variable]) -> str:
        return conjunction_text(self.conditions(feature), variables)

    def origin(self, feature: int) -> tuple[tuple[int, ...], int | None]:
        born = int(self.born[feature])
        return ((int(self.parent[feature]),) if born else ()), born

    def inherited(self, weights: np.ndarray) -> np.ndarray:
        return np.zeros_like(weights)


def exact(weights: Array) -> jax.Array:
    """`weights[feature, action]` on a grid so coarse that their sums are exact in any order.

    A policy then chooses the same in a kernel, in a matrix product and in an exported file.
    """
    tiny = np.finfo(np.float32).tiny
    grid = jnp.ldexp(jnp.float32(1), jnp.frexp(jnp.abs(weights).sum(0).max())[1] - 23)
    return jnp.where(grid > tiny, jnp.round(weights / jnp.maximum(grid, tiny)) * grid, weights)


@dataclasses.dataclass(frozen=True, eq=False)
class Conditions(Features, saved_as="Conditions"):
    """Conjunctions of conditions such as `stock ≤ 3`, found in rounds."""

    max_features: int | None = size(
        None, "a ceiling on the features, initial ones too", high=MAX_ROWS - 1
    )

    @property
    def rows(self) -> int:
        """Whole words of bits, with at least one row to spare."""
        assert self.max_features, "call `fitted` first"
        return 32 * (self.max_features // 32 + 1)

    def fitted(self, variables: Sequence[Variable], discoveries: int) -> Self:
        """Check the sizes, and by default make room for so many `discoveries`."""
        if (values := sum(variable.size for variable in variables)) > MAX_VALUES:
            largest = max(variables, key=lambda variable: variable.size)
            raise ValueError(
                f"the variables have {values:,} values in all, and the limit is {MAX_VALUES:,}; "
                f"split or bin {largest.name!r}, which has {largest.size:,}"
            )
        initial = len(initial_conditions(variables))
        if self.max_features is not None and self.max_features < initial:
            raise ValueError(
                f"max_features is {self.max_features}, but it also counts the {initial} initial "
                f"features; make it at least {initial}"
            )
        return self.replace(max_features=self.max_features or initial + discoveries)

    def init(self, sizes: Sizes, num_actions: int, initial_value: jax.Array) -> ConditionTable:
        """An empty table. The host fills it, beginning with `initial_conditions`."""
        zeros = functools.partial(jnp.zeros, dtype=jnp.int32)
        allowed = jnp.zeros((len(codebook(sizes).slots), self.rows // 32), jnp.uint32)
        columns = zeros(self.rows), zeros((self.rows, 4)), zeros(self.rows)
        return ConditionTable(sizes, zeros(()), zeros(()), *columns, allowed)

    def listed(self, sizes: Sizes, parents: np.ndarray, conditions: np.ndarray) -> ConditionTable:
        """An indexed table of these features, on the host. The first must always hold."""
        count, columns = np.int32(len(parents)), np.zeros((self.rows, 6), np.int32)
        columns[:count, 0], columns[:count, 1:5] = parents, conditions
        arrays: tuple = count, 0 * count, columns[:, 0], columns[:, 1:5], columns[:, 5], None
        return ConditionTable(sizes, *arrays).reindexed(np)

    def footprint(self, sizes: Sizes, num_actions: int) -> dict[str, int]:
        book = codebook(sizes)
        row = 12 * num_actions + 40 + len(book.slots) // 4 + 3 * int(book.first_slot[-1])
        return {"max_features": self.rows * row}

    def notes(self, sizes: Sizes, result: Snapshot) -> list[str]:
        if not (silent := int((result["model.scale"] == 0).sum())):
            return []
        return [
            f"every reward was 0 in {silent} of {len(result['model.scale'])} seeds, so they had "
            "nothing to learn; check the rewards, or give more steps"
        ]
