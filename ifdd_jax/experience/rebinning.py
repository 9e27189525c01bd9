"""Environments whose bins are ours to choose, as the adapters' are."""

from collections.abc import Sequence
from typing import Protocol, Self, runtime_checkable

import numpy as np

from ..envs.base import Variable
from ..spaces.forms import Observation


@runtime_checkable
class Rebinnable(Protocol):
    variables: Sequence[Variable]

    def encode(self, observation: Observation) -> np.ndarray: ...

    def fitted(self) -> Self:
        """A copy whose bins follow the data, wherever the user has not set them."""

    def binned_as(self, variables: Sequence[Variable]) -> Self:
        """A copy with the bins of these variables, which are its own in name and order."""
