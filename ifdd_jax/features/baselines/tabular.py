"""The tabular baseline: one feature for each state, allocated on its first visit."""

import dataclasses
import math
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np

from ..._backend.hashing import EMPTY, hash_values, insert, look_up, rebuild, slots_for
from ..._backend.ops import put, take
from ..._backend.pytrees import arrays, derived
from ...settings import size
from ...status import FEATURES_FULL
from ..active import Active
from ..base import MAX_FEATURES, Features, Table, default_capacity
from ..initial import member_type
from ..weights import Weights


@arrays
class StateTable(Table):
    states: jax.Array  # [feature, variable]
    index: jax.Array = derived()  # Finds a state by its hash.

    @property
    def capacity(self) -> int:
        return self.states.shape[-2]

    def _find(self, obs: jax.Array) -> jax.Array:
        def same(feature: jax.Array) -> jax.Array:
            return (take(self.states, feature).astype(jnp.int32) == obs).all()

        return look_up(self.index, hash_values(obs), same, True)

    def activate(self, obs: jax.Array) -> Active:
        # An unseen state reads the next free row, which still holds the starting value.
        found, unseen = self._find(obs), jnp.where(self.count < self.capacity, self.count, -1)
        return Active(jnp.where(found >= 0, found, unseen)[None])

    def visit(
        self, weights: Weights, obs: jax.Array, bits: jax.Array, busy: jax.Array, live: jax.Array
    ) -> tuple[Self, Weights]:
        unseen = live & (self._find(obs) < 0)
        fits = unseen & (self.count < self.capacity)
        table = self.replace(
            count=self.count + fits.astype(jnp.int32),
            full=jnp.where(unseen & ~fits, FEATURES_FULL, self.full),
            states=put(self.states, self.count, obs.astype(self.states.dtype), fits),
            index=insert(self.index, hash_values(obs), self.count, fits),
        )
        return table, weights

    def reindexed(self) -> Self:
        return self.replace(index=rebuild(hash_values(self.states), self.count))

    def values(self, feature: int) -> np.ndarray:
        return np.asarray(self.states[feature])


@dataclasses.dataclass(frozen=True, eq=False)
class Tabular(Features, saved_as="Tabular"):
    """A lookup table. Once it is full, states that it lacks have no feature, and Q = 0."""

    max_features: int | None = size(None, "room for features", high=MAX_FEATURES)

    def sized(self, sizes: tuple[int, ...], steps: int) -> Self:
        states = math.prod(size + 1 for size in sizes)  # A variable may also be absent.
        default = min(states, default_capacity(steps + 1024, 1024, 1 << 19))
        return self.replace(max_features=self.max_features or default)

    def init(self, sizes: tuple[int, ...], num_actions: int, initial_value: jax.Array) -> Table:
        assert self.max_features, "call `sized` first"
        states = jnp.zeros((self.max_features, len(sizes)), member_type(sizes))
        index = jnp.full(slots_for(self.max_features), EMPTY, jnp.int32)
        return StateTable(sizes, jnp.int32(0), jnp.int32(0), states, index)
