"""The features of `solve` on a log's rows: as a sparse matrix, and growing by the same rounds."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import jax
import numpy as np
import scipy.sparse

from ..._backend.pytrees import T
from ..._backend.threads import each
from ...spaces.problem import Problem
from ..relevance import Relevance
from .codes import codebook
from .discovery import LEAST_Z, SEGMENT, Discovery, Errors
from .table import COARSE, Conditions, ConditionTable, initial_conditions

BLOCK = 8192  # rows
WORTH_THREADS = 1 << 21  # multiplications
MANY_GROUPS = 64  # So many small blocks are cut from one dense matrix.
RANGES = 480  # initial features of all binned variables together
DENSE_CELLS = 1 << 25  # at most, in a matrix that is kept dense


class Block(NamedTuple):
    group: int
    rows: np.ndarray
    phi: scipy.sparse.csc_array | np.ndarray

    def dense(self, weight: np.ndarray | None = None) -> np.ndarray:
        """Each row times the root of its weight. Without one, it may be the block's own array."""
        phi = self.phi if isinstance(self.phi, np.ndarray) else self.phi.toarray()
        return phi if weight is None else phi * np.sqrt(weight[self.rows, None], dtype="f4")


class Matrix:
    """Φ[row, feature] in blocks of rows, each of which belongs to one group, such as an action."""

    blocks: list[Block]
    entries: int

    def __init__(
        self, table: ConditionTable, obs: np.ndarray, groups: np.ndarray | None = None
    ) -> None:
        from . import tallies  # Numba takes a moment to import.

        self.shape, book = (len(obs), count := int(table.count)), codebook(table.sizes)
        groups = np.zeros(len(obs), int) if groups is None else groups
        order, allowed = np.argsort(groups, kind="stable"), np.asarray(table.allowed)
        parts = [
            rows[first : first + BLOCK]
            for rows in np.split(order, np.flatnonzero(np.diff(groups[order])) + 1)
            for first in range(0, len(rows), BLOCK)
        ]
        if len(parts) > MANY_GROUPS + len(obs) // BLOCK and len(obs) * count <= DENSE_CELLS:
            whole, ends = Matrix(table, obs[order]), np.cumsum(list(map(len, parts)))
            pieces = np.split(np.vstack([block.dense() for block in whole.blocks]), ends[:-1])
            pairs, self.entries = zip(parts, pieces, strict=True), whole.entries
            self.blocks = [Block(int(groups[part[0]]), part, phi) for part, phi in pairs]
            return

        def listed(part: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            codes = book.encode_rows(obs[part]) + book.first_code
            return tallies.rows_by_feature(allowed, codes, count)

        lists, self.blocks = each(listed, parts), []
        self.entries = sum(len(index) for _, index in lists)
        ones = np.ones(max((len(index) for _, index in lists), default=0), np.float32)
        for part, (start, index) in zip(parts, lists, strict=True):
            arrays = ones[: len(index)], index.view(np.int32), start.astype(np.int32)
            phi = scipy.sparse.csc_array(arrays, shape=(len(part), count))
            self.blocks.append(Block(int(groups[part[0]]), part, phi))
        if len(obs) * count <= min(DENSE_CELLS, 4 * self.entries):
            self.blocks = self.each(lambda block: block._replace(phi=block.dense()), 4)

    def each(self, work: Callable[[Block], T], width: int) -> list[T]:
        """`work` on every block, if that multiplies it by so many columns.

        BLAS takes dense blocks faster than it would take to skip the zeros for many columns.
        """
        small = self.entries * width < WORTH_THREADS
        wide = width >= 16 and self.entries * min(width, 64) >= 2 * self.shape[0] * self.shape[1]
        return each(
            lambda block: work(block._replace(phi=block.dense()) if wide else block),
            self.blocks,
            1 if small else None,
        )

    def times(self, weights: np.ndarray) -> np.ndarray:
        """Φ·weights"""
        result, weights = np.empty((self.shape[0], *weights.shape[1:]), "f4"), weights.astype("f4")

        def fill(block: Block) -> None:
            result[block.rows] = block.phi @ weights

        self.each(fill, weights[0].size)
        return result

    def times_own(self, weights: np.ndarray) -> np.ndarray:
        """[row]: Φ·`weights[feature, group]`, each row with the column of its group."""
        result, columns = np.empty(self.shape[0], "f4"), weights.T.astype("f4", "C")
        for group, rows, phi in self.blocks:
            result[rows] = phi @ columns[group]
        return result

    def totals(self, values: np.ndarray, groups: int = 1) -> np.ndarray:
        """[group, feature, …]: Φᵀ·values, over the rows of each group."""

        def total(block: Block) -> np.ndarray:
            return block.phi.T @ values[block.rows].astype(np.float32, copy=False)

        result = np.zeros((groups, self.shape[1], *values.shape[1:]))
        for block, part in zip(self.blocks, self.each(total, result[0, 0].size), strict=True):
            result[min(block.group, groups - 1)] += part
        return result

    def dense(self) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
        """Each block with its group and its rows."""
        return ((block.group, block.rows, block.dense()) for block in self.blocks)

    def gram(
        self, blocks: list[Block] | None = None, weight: np.ndarray | None = None
    ) -> np.ndarray:
        """ΦᵀΦ, over these blocks or all."""
        gram = np.zeros((self.shape[1], self.shape[1]))
        for block in self.blocks if blocks is None else blocks:
            gram += (phi := block.dense(weight)).T @ phi
        return gram

    def sparse(self) -> scipy.sparse.csc_array:
        """All of Φ, if it has no groups."""
        blocks = [scipy.sparse.csc_array(block.phi) for block in self.blocks]
        return scipy.sparse.vstack(blocks, "csc", np.float64)


def usual_conditions(problem: Problem) -> np.ndarray:
    """The initial features. Least squares is cubic in them, so many columns start coarser."""
    binned = sum(variable.is_binned for variable in problem.variables)
    return initial_conditions(problem.variables, int(np.clip(RANGES // (binned or 1), 4, COARSE)))


class Design:
    """A table of features that grows."""

    def __init__(
        self,
        problem: Problem,
        features: Conditions,
        actions: int,
        relevance: Relevance | None = None,
        conditions: np.ndarray | None = None,
        least_z: float = LEAST_Z,
    ) -> None:
        """`conditions` stand in for the usual initial features."""
        conditions = usual_conditions(problem) if conditions is None else conditions
        self.initial = len(conditions)
        self.table = features.listed(problem.sizes, np.zeros(len(conditions), int), conditions)
        self.book, self.ceiling = codebook(problem.sizes), features.max_features or 0
        self._discovery = Discovery(problem.variables, actions, relevance, least_z)

    @property
    def count(self) -> int:
        return int(self.table.count)

    @property
    def families(self) -> np.ndarray:
        """[feature]: the constant; each variable's values, ranges and hole; the discoveries."""
        variable, low, high, _ = np.asarray(self.table.condition)[: self.count].T
        kinds = 3 * variable + np.select(
            [high < 0, (low < high) & (high == self.book.sizes[variable])], [1, 2], 3
        )
        kinds[0], kinds[self.initial :] = 0, kinds.max() + 1
        return np.unique(kinds, return_inverse=True)[1]

    def matrix(self, obs: np.ndarray, groups: np.ndarray | None = None) -> Matrix:
        return Matrix(self.table, obs, groups)

    def grow(
        self, obs: np.ndarray, action: np.ndarray, error: np.ndarray, most: int, born: int
    ) -> int:
        """One round of discovery on rows in the log's order. Returns how many features it added."""
        before, segment = self.count, np.arange(len(obs)) // min(SEGMENT, 1 + len(obs) // 100)
        errors = Errors(self.book.encode_rows(obs), action, error.astype(np.float32), segment)
        ceiling = min(self.ceiling, before + most)
        self.table = self._discovery.round(self.table, errors, ceiling, born)[0].reindexed(np)
        return self.count - before

    def take(self, conditions: np.ndarray) -> None:
        """Add features with one condition each, as far as they are new and have room."""
        self.table = self._discovery.given(
            jax.tree.map(np.array, self.table), conditions, self.ceiling
        ).reindexed(np)

    def widened(self, weights: np.ndarray) -> np.ndarray:
        """With the weight 0 for the features that came since."""
        return np.pad(weights, [(0, self.count - len(weights))] + [(0, 0)] * (weights.ndim - 1))
