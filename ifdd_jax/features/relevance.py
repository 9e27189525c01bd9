"""Relevance: how a candidate's TD errors add up to a reason for making it a feature."""

import dataclasses
from collections.abc import Callable
from typing import TYPE_CHECKING, ClassVar, TypeVar

import jax
import numpy as np

from ..settings import Settings

if TYPE_CHECKING:
    from scipy.sparse import csc_array

Number = TypeVar("Number", np.float32, np.ndarray, jax.Array)

ONE = np.float32(1)  # A plain 1 would make Numba compute in double precision.


def explained(total: Number, visits: Number) -> Number:
    """The squared error that a mean explains: the square of iFDD+'s relevance.

    It scores every split, of a feature as of a tree's leaf.
    """
    return total * total / visits


@dataclasses.dataclass(frozen=True, eq=False)
class Relevance(Settings, saved_as="Relevance"):
    """Each candidate has one `total`, which starts at 0, and its number of `visits`.

    The same code runs in Numba on the host and in JAX on the device. So it may use operators,
    `abs` and the settings of `self`, and nothing else. All numbers are float32.
    """

    def accumulate(self, total: Number, error: Number, visits: Number) -> Number:
        """The total after one more TD error; `visits` counts this one."""
        raise NotImplementedError

    def score(self, total: Number, visits: Number) -> Number:
        """The relevance. Above the threshold, the candidate becomes a feature."""
        raise NotImplementedError

    def exceeds(self, total: Number, visits: Number, threshold: Number) -> Number:
        """`score > threshold`. An override can spare a division."""
        return self.score(total, visits) > threshold  # type: ignore[return-value]

    def totals(self, active: "csc_array", errors: np.ndarray) -> np.ndarray:
        """Each candidate's total, after the `errors` of the rows in which it is `active`."""
        visits = np.diff(active.indptr)
        totals = np.zeros(len(visits), np.float32)
        for visit in range(visits.max(initial=0)):
            now = np.flatnonzero(visits > visit)
            error = errors[active.indices[active.indptr[now] + visit]].astype(np.float32)
            totals[now] = self.accumulate(totals[now], error, np.full(len(now), visit + 1, "f4"))
        return totals

    def over(self, active: "csc_array", errors: np.ndarray) -> np.ndarray:
        """The relevance of each column of `active[row, candidate]`, for stored steps."""
        return self.score(self.totals(active, errors), np.diff(active.indptr).astype(np.float32))

    threshold_in_errors: ClassVar[float | None] = None  # a good threshold, in typical |δ|
    search_span: ClassVar[float] = 30.0  # `tune` tries thresholds within this factor of that


@dataclasses.dataclass(frozen=True, eq=False)
class Absolute(Relevance, saved_as="Absolute"):
    """Σ|δ|, as in the paper."""

    threshold_in_errors: ClassVar[float | None] = 100.0

    def accumulate(self, total: Number, error: Number, visits: Number) -> Number:
        return total + abs(error)

    def totals(self, active: "csc_array", errors: np.ndarray) -> np.ndarray:
        return abs(errors) @ active

    def score(self, total: Number, visits: Number) -> Number:
        return total


@dataclasses.dataclass(frozen=True, eq=False)
class Plus(Relevance, saved_as="Plus"):
    """|Σδ| / √(visits + 1): the authors' later iFDD+, in which noise cancels."""

    threshold_in_errors: ClassVar[float | None] = 6.0
    search_span: ClassVar[float] = 30.0**0.5

    def accumulate(self, total: Number, error: Number, visits: Number) -> Number:
        return total + error

    def totals(self, active: "csc_array", errors: np.ndarray) -> np.ndarray:
        return errors @ active

    def score(self, total: Number, visits: Number) -> Number:
        return abs(total) / (visits + ONE) ** 0.5  # type: ignore[return-value]

    def exceeds(self, total: Number, visits: Number, threshold: Number) -> Number:
        # Products round alike on every processor, which roots and quotients do not.
        return total * total > threshold * threshold * (visits + ONE)  # type: ignore[return-value]


RELEVANCES: dict[str, Callable[[], Relevance]] = {"absolute": Absolute, "plus": Plus}
PLUS_FIRST = dict(reversed(RELEVANCES.items()))


def resolved(relevance: str | Relevance) -> Relevance:
    return RELEVANCES[relevance]() if isinstance(relevance, str) else relevance
