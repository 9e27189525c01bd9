"""Environments whose bins are ours to choose, as the adapters' are."""

from collections.abc import Sequence
from typing import Protocol, Self, runtime_checkable

import numpy as np

from ..envs.base import Variable

FITTING_STEPS = 10_000  # the random ones that bins follow, at most
REPEAT = 0.9  # To get farther, every other episode of those repeats its action with this chance.


@runtime_checkable
class Rebinnable(Protocol):
    @property
    def open_bins(self) -> list[bool]:
        """[variable]: the user has not set its bins."""

    def fitted_to(self, values: np.ndarray) -> Self:
        """A copy whose `open_bins` follow some `values[row, variable]`."""

    def outlined(self) -> Self:
        """One whose `variables` can be asked for without taking a step."""

    def binned_as(self, variables: Sequence[Variable]) -> Self:
        """A copy with the bins of these variables, which are its own in name and order."""
