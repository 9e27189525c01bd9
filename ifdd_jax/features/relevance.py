"""Relevance: how a candidate's TD errors add up to a reason for making it a feature."""

import dataclasses
from collections.abc import Callable
from typing import ClassVar, TypeVar

import jax
import numpy as np

from ..settings import Settings

Number = TypeVar("Number", np.float32, np.ndarray, jax.Array)

ONE = np.float32(1)  # A plain 1 would make Numba compute in double precision.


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

    threshold_in_errors: ClassVar[float | None] = None  # a good threshold, in typical |δ|
    search_span: ClassVar[float] = 30.0  # `tune` tries thresholds within this factor of that


@dataclasses.dataclass(frozen=True, eq=False)
class Absolute(Relevance, saved_as="Absolute"):
    """Σ|δ|, as in the paper."""

    threshold_in_errors: ClassVar[float | None] = 100.0

    def accumulate(self, total: Number, error: Number, visits: Number) -> Number:
        return total + abs(error)

    def score(self, total: Number, visits: Number) -> Number:
        return total


@dataclasses.dataclass(frozen=True, eq=False)
class Plus(Relevance, saved_as="Plus"):
    """|Σδ| / √(visits + 1): the authors' later iFDD+, in which noise cancels."""

    threshold_in_errors: ClassVar[float | None] = 6.0
    search_span: ClassVar[float] = 30.0**0.5

    def accumulate(self, total: Number, error: Number, visits: Number) -> Number:
        return total + error

    def score(self, total: Number, visits: Number) -> Number:
        return abs(total) / (visits + ONE) ** 0.5  # type: ignore[return-value]

    def exceeds(self, total: Number, visits: Number, threshold: Number) -> Number:
        # Products round alike on every processor, which roots and quotients do not.
        return total * total > threshold * threshold * (visits + ONE)  # type: ignore[return-value]


RELEVANCES: dict[str, Callable[[], Relevance]] = {"absolute": Absolute, "plus": Plus}
