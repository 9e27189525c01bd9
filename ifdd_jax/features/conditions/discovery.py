"""A round of discovery on the host: give features the conditions that best explain their errors.

A condition's gain is the squared error that it explains, (Σδ)²/n, which is the square of iFDD+'s
relevance, less what noise would explain. Half of the rows propose conditions. The best are tried
one by one on the other half, and each that passes takes its part out of the errors.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import jax
import numpy as np

from ...envs.base import Variable
from ...envs.chance import scramble
from ..relevance import Plus, Relevance
from .codes import codebook
from .table import MAX_DEPTH, ConditionTable, holds, initial_conditions

if TYPE_CHECKING:
    from .tallies import Evidence

SEGMENT = 25  # An episode's steps are stored, replayed and judged this many at a time.
LEAST_Z = 2.0  # what a condition must reach in the rows that did not propose it
TRIES = 6  # conditions that are tried, for each that is wanted
FEW = 256  # While there are fewer features, each proposes a condition on every variable.


class Errors(NamedTuple):
    """Rows of experience, segment by segment."""

    codes: np.ndarray  # [row, group]
    action: np.ndarray
    error: np.ndarray
    segment: np.ndarray


def paired(
    taken: np.ndarray, other: np.ndarray, error: np.ndarray | float = 1.0
) -> tuple[np.ndarray, ...]:
    """Rows, actions and errors that speak for what was `taken` and against the `other` action.

    The two of a pair come in a random order, since a proposal reads only every so many rows.
    """
    rows = np.flatnonzero(taken != other)
    signs = np.outer(np.where(scramble(rows.astype(np.uint32)) & 1, 1.0, -1.0), [1, -1]).ravel()
    rows = rows.repeat(2)
    errors = signs * np.broadcast_to(error, taken.shape)[rows]
    return rows, np.where(signs > 0, taken[rows], other[rows]), errors


def with_initial(table: ConditionTable, variables: Sequence[Variable]) -> ConditionTable:
    """An empty table with the initial features, on the host, and not yet indexed."""
    table, conditions = jax.tree.map(np.array, table), initial_conditions(variables)
    np.asarray(table.condition)[: len(conditions)] = conditions
    return table.replace(count=np.int32(len(conditions)))


def _depth(table: ConditionTable, feature: int) -> int:
    return feature and 1 + _depth(table, int(table.parent[feature]))


class Discovery:
    """One seed's dictionary. It follows from the table, so none of it is saved."""

    def __init__(
        self,
        variables: Sequence[Variable],
        actions: int,
        relevance: Relevance | None = None,
        least_z: float = LEAST_Z,
    ) -> None:
        """The gain is iFDD+'s. Another `relevance` decides which proposals are tried first."""
        self.relevance = None if type(relevance) is Plus else relevance
        self.book, self.actions = codebook(tuple(v.size for v in variables)), actions
        self.binned = np.array([variable.is_quantity for variable in variables])
        self.missing = np.array([variable.missing for variable in variables])
        self.least_z = least_z
        self.known: dict[tuple, int] = {}

    def _is_new(self, table: ConditionTable, feature: int) -> bool:
        key = tuple((d, holds.tobytes()) for d, holds in table.conditions(feature).items())
        return self.known.setdefault(key, feature) == feature

    def given(self, table: ConditionTable, conditions: np.ndarray, most: int) -> ConditionTable:
        """A table on the host, with those of these conditions that are new, up to `most`."""
        count = int(table.count)
        for feature in range(len(self.known), count):
            self._is_new(table, feature)
        for condition in conditions:
            if count < most:
                np.asarray(table.condition)[count] = condition
                count += self._is_new(table, count)
        np.asarray(table.condition)[count] = 0
        return table.replace(count=np.int32(count))

    def _merits(
        self, evidence: "Evidence", offered: np.ndarray, bounds: np.ndarray, unit: float
    ) -> np.ndarray:
        """The relevance of the rarer side of each proposal, at the action where it is highest."""
        from scipy.sparse import csc_array

        assert self.relevance
        columns = [np.zeros(0, np.uint32)]
        for parent, variable in zip(*np.divmod(offered, bounds.shape[1]), strict=True):
            rows = evidence.rows[evidence.start[parent] : evidence.start[parent + 1]]
            inside = holds(evidence.slots[rows, variable], *bounds[parent, variable])
            rows = rows[(inside != (inside.mean() > 0.5)) & (evidence.segment[rows] % 2 == 0)]
            columns += [rows[evidence.action[rows] == a] for a in range(self.actions)]
        rows, ends = np.concatenate(columns), np.cumsum(list(map(len, columns)))
        active = csc_array((np.ones(len(rows)), rows, ends), (len(evidence.error), len(ends) - 1))
        return self.relevance.over(active, evidence.error * unit).reshape(-1, self.actions).max(1)

    def round(
        self, table: ConditionTable, errors: Errors, ceiling: int, step: int
    ) -> tuple[ConditionTable, np.ndarray]:
        """The table with up to `ceiling` features, to be reindexed, and each one's active rows."""
        from . import tallies  # Numba takes a moment to import.

        table, book, count = jax.tree.map(np.array, table), self.book, int(table.count)
        for feature in range(len(self.known), count):
            self._is_new(table, feature)
        start, rows = tallies.rows_by_feature(table.allowed, errors.codes + book.first_code, count)
        seen = np.zeros(table.capacity, np.float32)
        seen[:count] = np.diff(start)
        if ceiling <= count or not (largest := abs(errors.error).max(initial=0)):
            return table, seen

        slots, action = book.decode(errors.codes), errors.action.astype(np.uint16)
        error, segment = (errors.error / largest).astype("f4"), errors.segment.astype(np.int32)
        evidence = tallies.Evidence(slots, action, error, segment, start, rows)
        tallies.refit(evidence, self.actions)
        usual = np.median(slots[:: 1 + len(slots) // 256], axis=0).astype(np.uint16)
        gains, bounds = tallies.propose(
            evidence, self.actions, book.first_slot, usual, self.binned, self.missing
        )
        if count >= FEW:
            gains[np.arange(len(usual)) != gains.argmax(axis=1)[:, None]] = 0
        offered = np.flatnonzero(gains)
        merit = (
            self._merits(evidence, offered, bounds, largest)
            if self.relevance
            else gains.flat[offered]
        )
        ranked = offered[np.argsort(-merit, kind="stable")[: TRIES * (ceiling - count)]]

        least = gains.flat[ranked].min(initial=np.inf) / 2
        parents, conditions, born = map(np.asarray, (table.parent, table.condition, table.born))
        for parent, variable in zip(*np.divmod(ranked, len(usual)), strict=True):
            split: tuple = (
                evidence,
                self.actions,
                parent,
                variable,
                *bounds[parent, variable].tolist(),
            )
            gain, z, inside, outside = tallies.judge(*split)
            if z < self.least_z or gain < least or _depth(table, parent) == MAX_DEPTH:
                continue
            low, high = bounds[parent, variable] - book.first_slot[variable] - 1
            # The rarer side becomes the feature, so that few are active at once.
            parents[count], conditions[count] = parent, (variable, low, high, inside > outside)
            if self._is_new(table, count):
                tallies.explain_away(*split)
                born[count], seen[count], count = step, min(inside, outside), count + 1
            if count == ceiling:
                break
        parents[count], conditions[count] = 0, 0
        return table.replace(count=np.int32(count)), seen
