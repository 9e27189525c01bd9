"""The initial features alone: one for each value of each variable."""

import dataclasses
from collections.abc import Sequence
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np

from .._backend.ops import product
from .._backend.pytrees import arrays
from .active import Active
from .base import Features, Table


def offsets(sizes: Sequence[int]) -> np.ndarray:
    """The number of each variable's first initial feature."""
    return np.cumsum([0, *sizes[:-1]], dtype=np.int32)


def initial_members(sizes: Sequence[int]) -> np.ndarray:
    """[initial feature, variable]: its value at its own variable, and -1 elsewhere."""
    members = np.full((sum(sizes), len(sizes)), -1, member_type(sizes))
    for variable, (start, size) in enumerate(zip(offsets(sizes), sizes, strict=True)):
        members[start : start + size, variable] = np.arange(size)
    return members


def member_type(sizes: Sequence[int]) -> np.dtype:
    """The smallest integer type that holds -1 and every size."""
    return np.min_scalar_type(-max(sizes) - 1)


@arrays
class InitialTable(Table):
    absent: jax.Array  # what an absent variable adds to Q: its share of the initial value

    @property
    def capacity(self) -> int:
        return sum(self.sizes)

    @property
    def cover(self) -> int:
        return len(self.sizes)

    def activate(self, obs: jax.Array) -> Active:
        return Active(jnp.where(obs >= 0, obs + offsets(self.sizes), -1))

    def raised(self, q: jax.Array, obs: jax.Array) -> jax.Array:
        return q + product(self.absent, (obs < 0).sum(dtype=jnp.float32))

    def valued(self, initial_value: jax.Array) -> Self:
        return self.replace(absent=jnp.asarray(initial_value / self.cover, jnp.float32))

    def values(self, feature: int) -> np.ndarray:
        value = feature - offsets(self.sizes)
        return np.where((value >= 0) & (value < self.sizes), value, -1)

    def origin(self, feature: int) -> tuple[tuple[int, ...], int | None]:
        return (), 0


@dataclasses.dataclass(frozen=True, eq=False)
class Initial(Features, saved_as="Initial"):
    """The baseline without discovery."""

    def init(self, sizes: tuple[int, ...], num_actions: int, initial_value: jax.Array) -> Table:
        return InitialTable(sizes, jnp.int32(sum(sizes)), jnp.int32(0), jnp.float32(0))
