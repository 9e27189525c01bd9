"""The sparse distributed memory baseline, after Ratitch and Precup (2004).

A location h has similarity μ = minᵢ max(0, 1 − |xᵢ − hᵢ|/βᵢ) to a state x, and Q = Σμw / Σμ.
Where fewer than N locations are active, more are added.
"""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np

from ..._backend.fusion import scatter
from ..._backend.ops import arange, fold, if_any, put, take, while_any
from ..._backend.pytrees import arrays, static
from ...envs.base import Variable
from ...envs.chance import scramble, stretch, unit
from ...settings import Hyperparameter, number, size
from ...status import FEATURES_FULL
from ..active import Active, q_values
from ..base import MAX_FEATURES, Features, Sizes, Table
from ..weights import Weights

FAR = 1e9  # where unused locations wait
MOST_ACTIVE, ATTEMPTS = 4, 2  # both in multiples of N


@arrays
class Locations(Table):
    min_active: int = static()
    radius: jax.Array
    initial_value: jax.Array
    places: jax.Array  # [variable, location], in units of β

    @property
    def capacity(self) -> int:
        return self.places.shape[-1]

    def _scaled(self, obs: jax.Array) -> jax.Array:
        return obs.astype(jnp.float32) / (self.radius * np.array(self.sizes, np.float32))

    def _distances(self, point: jax.Array) -> jax.Array:
        """1 − μ, where that is below 1."""
        return fold(jnp.maximum, lambda x: abs(x[0] - x[1]), (self.places, point))

    def _nearest(self, distances: jax.Array) -> Active:
        """The active locations, most similar first, with φ = μ / Σμ."""
        slots, bits = arange(MOST_ACTIVE * self.min_active), self.capacity.bit_length()
        # Ranking a rounded similarity and the location as one integer spares an argmax.
        similarity = (jnp.maximum(1 - distances, 0) * 2.0 ** (30 - bits)).astype(jnp.int32)
        ranks = jnp.where(distances < 1, similarity << bits | arange(self.capacity), -1)

        def pick(carry: tuple) -> tuple:
            slot, rank, index = carry
            index = jnp.where((slots == slot) & (rank >= 0), rank & ((1 << bits) - 1), index)
            return slot + 1, jnp.where(ranks < rank, ranks, -1).max(), index

        start = jnp.int32(0), ranks.max(), jnp.full_like(slots, -1)
        index = while_any(lambda carry: (carry[1] >= 0) & (carry[0] < len(slots)), pick, start)[2]
        mu = jnp.where(index >= 0, 1 - take(distances, index), 0)
        return Active(index, mu / jnp.maximum(fold(jnp.add, lambda x: x, mu), 1e-30))

    def activate(self, obs: jax.Array) -> Active:
        return self._nearest(self._distances(self._scaled(obs)))

    def _move(self, location: jax.Array, point: jax.Array, live: jax.Array) -> Self:
        where = arange(len(point)), jnp.where(live, location, -1)
        return self.replace(places=scatter("set", self.places, where, point))

    def _merge(self, weights: Weights, victim: jax.Array, live: jax.Array) -> tuple:
        """Move the victim's nearest neighbour halfway to it, in place and in weights."""
        point = take(self.places.T, victim)
        distances = jnp.where(arange(self.capacity) == victim, FAR, self._distances(point))
        neighbour = jax.lax.argmin(distances, 0, jnp.int32)
        mean = (weights.read(victim) + weights.read(neighbour)) / 2
        table = self._move(neighbour, (point + take(self.places.T, neighbour)) / 2, live)
        return table, weights.start(neighbour, mean, live)

    def visit(
        self, weights: Weights, obs: jax.Array, bits: jax.Array, busy: jax.Array, live: jax.Array
    ) -> tuple[Self, Weights]:
        here, n = self._scaled(obs), self.min_active
        from_here = self._distances(here)
        active = (from_here < 1).sum(dtype=jnp.int32)

        def attempt(carry: tuple) -> tuple:
            table, weights, taken, q, missing, i = carry
            seed = scramble(bits[0] ^ scramble(bits[1] + i.astype(jnp.uint32)))
            draws = stretch(seed, len(here) + 1)
            point = here + jnp.where(i == 0, 0, 2 * unit(draws[1:]) - 1)
            apart = (missing > 0) & (table._distances(point).min() >= 1 / (n - 1))
            full = table.count == table.capacity
            tickets = jnp.where(taken, 0, stretch(draws[0], table.capacity) | 1)
            row = jnp.where(full, jax.lax.argmax(tickets, 0, jnp.int32), table.count)
            added = apart & (~full | ~taken.all())
            table, weights = if_any(
                added & full, lambda c: c[0]._merge(c[1], row, added & full), (table, weights)
            )
            table = table._move(row, point, added).replace(
                count=table.count + (added & ~full).astype(jnp.int32),
                full=jnp.where(apart & full, FEATURES_FULL, table.full),
            )
            taken |= added & (arange(table.capacity) == row)
            missing -= added.astype(jnp.int32)
            return table, weights.start(row, q, added), taken, q, missing, i + 1

        def add_locations(carry: tuple) -> tuple:
            table, weights = carry
            q = jnp.where(
                active > 0, q_values(weights.values, table._nearest(from_here)), self.initial_value
            )
            start = table, weights, put(from_here < 1, busy, True), q, missing, jnp.int32(0)
            return while_any(lambda c: (c[4] > 0) & (c[5] < ATTEMPTS * n), attempt, start)[:2]

        missing = jnp.where(live, n - active, 0)
        return if_any(missing > 0, add_locations, (self, weights))

    def adopt(self, earlier: Table) -> Self:
        table = super().adopt(earlier)
        places = jnp.where(table.places < FAR, table.places * (table.radius / self.radius), FAR)
        return table.replace(places=places, radius=self.radius, initial_value=self.initial_value)

    def describe(self, feature: int, variables: Sequence[Variable]) -> str:
        place = self.places[:, feature] * self.radius * np.array(self.sizes)
        return "near " + ", ".join(
            f"{v.name}≈{x:.1f}" for v, x in zip(variables, place, strict=True)
        )


@dataclasses.dataclass(frozen=True, eq=False)
class SDM(Features, saved_as="SDM"):
    """Sparse distributed memory. A step's cost follows `max_features`, full or not."""

    radius: Hyperparameter = number(0.3, "β, as a share of each variable's size", positive=True)
    min_active: int = size(4, "N, the locations wanted around each state", low=2, high=64)
    max_features: int = size(1024, "room for features", low=2, high=MAX_FEATURES >> 6)

    def search(
        self, sizes: Sizes, typical_error: Callable[[str], float]
    ) -> dict[str, tuple[float, float]]:
        return {"radius": (0.05, 1.5)}

    def init(self, sizes: tuple[int, ...], num_actions: int, initial_value: jax.Array) -> Table:
        places, zero = jnp.full((len(sizes), self.max_features), FAR, jnp.float32), jnp.int32(0)
        return Locations(sizes, zero, zero, self.min_active, self.radius, initial_value, places)
