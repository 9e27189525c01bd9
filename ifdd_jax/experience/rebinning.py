"""Environments whose bins are ours to choose, as the adapters' are."""

from collections.abc import Sequence
from typing import Protocol, Self, runtime_checkable

from ..envs.base import Variable

FITTING_STEPS = 10_000


@runtime_checkable
class Rebinnable(Protocol):
    @property
    def open_bins(self) -> list[bool]:
        """[variable]: the user has not set its bins."""

    def fitted(self, steps: int = FITTING_STEPS) -> Self:
        """A copy whose `open_bins` follow so many random steps."""

    def outlined(self) -> Self:
        """One whose `variables` can be asked for without taking a step."""

    def binned_as(self, variables: Sequence[Variable]) -> Self:
        """A copy with the bins of these variables, which are its own in name and order."""
