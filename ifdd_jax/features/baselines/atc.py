"""The adaptive tile coding baseline, after Whiteson, Taylor and Stone (2007).

One tiling, kept as a tree of boxes. Each tile learns shadow weights for its two halves along each
variable. After `patience` updates in which no tile saw a new lowest |δ|, the tile and variable
whose halves differ most are split, and the halves inherit the shadow weights.
"""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np

from ..._backend.fusion import scatter
from ..._backend.ops import arange, if_any, put, take, while_any
from ..._backend.pytrees import arrays
from ...envs.base import Variable
from ...settings import Hyperparameter, number, size
from ...status import FEATURES_FULL
from ..active import Active
from ..base import (
    MAX_EVERY,
    MAX_FEATURES,
    Features,
    Records,
    Sample,
    Sizes,
    Table,
    default_capacity,
)
from ..weights import Weights

VARIABLE, CUT, CHILD = range(3)  # A node's columns. A leaf has variable -1, and its tile as child.


@arrays
class Tiles(Table):
    patience: jax.Array
    stale: jax.Array  # updates since the last new low
    nodes: jax.Array  # [node, 3]; a node's upper child follows its lower one
    leaf: jax.Array  # [tile]: its node
    box: jax.Array  # [tile, 2, variable]: its first value, and one past its last
    shadows: jax.Array  # [tile, variable, half, action]
    gaps: jax.Array  # [tile]: the largest difference between two halves
    lowest: jax.Array  # [tile]: its lowest |δ|

    @property
    def capacity(self) -> int:
        return self.leaf.shape[-1]

    def activate(self, obs: jax.Array) -> Active:
        def descend(node: jax.Array) -> jax.Array:
            upper = (take(obs, node[VARIABLE]) >= node[CUT]).astype(jnp.int32)
            return jnp.where(node[VARIABLE] >= 0, take(self.nodes, node[CHILD] + upper), node)

        return Active(while_any(lambda node: node[VARIABLE] >= 0, descend, self.nodes[0])[CHILD:])

    @staticmethod
    def _gaps(box: jax.Array, shadows: jax.Array) -> jax.Array:
        """[variable]: how far a tile's halves differ, or 0 where it holds a single value."""
        return jnp.where(box[1] - box[0] > 1, abs(shadows[:, 0] - shadows[:, 1]).max(1), 0)

    def update(self, sample: Sample) -> Self:
        tile = sample.active.index[0]
        box = take(self.box, tile)
        half = (sample.obs >= (box[0] + box[1]) // 2).astype(jnp.int32)
        where = jnp.where(sample.live, tile, -1), arange(len(half)), half, sample.action
        change = sample.step_size * (sample.target - take(self.shadows, *where))
        shadows = scatter("add", self.shadows, where, change)
        new_low = sample.live & (abs(sample.error) < take(self.lowest, tile))
        return self.replace(
            stale=jnp.where(new_low, 0, self.stale + sample.live.astype(jnp.int32)),
            shadows=shadows,
            gaps=put(self.gaps, tile, self._gaps(box, take(shadows, tile)).max(), sample.live),
            lowest=put(self.lowest, tile, abs(sample.error), new_low),
        )

    def _split(self, weights: Weights, wanted: jax.Array) -> tuple[Self, Weights]:
        """The lower half keeps the tile's row, and the upper half takes the next free one."""
        tile = jax.lax.argmax(self.gaps, 0, jnp.int32)
        worthwhile = wanted & (take(self.gaps, tile) > 0)
        live = worthwhile & (self.count < self.capacity)
        box, shadows = take(self.box, tile), take(self.shadows, tile)
        variable = jax.lax.argmax(self._gaps(box, shadows), 0, jnp.int32)
        cut, along = take(box[0] + box[1], variable) // 2, arange(len(self.sizes)) == variable
        boxes = [[box[0], jnp.where(along, cut, box[1])], [jnp.where(along, cut, box[0]), box[1]]]
        tiles, leaves = jnp.stack([tile, self.count]), 2 * self.count - 1 + arange(2)
        nodes = jnp.array([[variable, cut, leaves[0]], [-1, 0, tile], [-1, 0, self.count]])
        halves = take(shadows, variable)
        table = self.replace(
            count=self.count + live.astype(jnp.int32),
            full=jnp.where(worthwhile & ~live, FEATURES_FULL, self.full),
            stale=jnp.where(wanted, 0, self.stale),
            nodes=put(self.nodes, jnp.append(take(self.leaf, tile), leaves), nodes, live),
            leaf=put(self.leaf, tiles, leaves, live),
            box=put(self.box, tiles, jnp.array(boxes), live),
            shadows=put(self.shadows, tiles, halves[:, None, None], live),
            gaps=put(self.gaps, tiles, 0.0, live),
            lowest=put(self.lowest, tiles, jnp.inf, live),
        )
        return table, weights.start(tiles, halves, live)

    def grow(
        self, weights: Weights, records: Records, step: jax.Array, due: jax.Array
    ) -> tuple[Self, Weights]:
        wanted = due & (self.stale.astype(jnp.float32) >= self.patience)
        return if_any(wanted, lambda carry: carry[0]._split(carry[1], wanted), (self, weights))

    def adopt(self, earlier: Table) -> Self:
        return super().adopt(earlier).replace(patience=self.patience)

    def describe(self, feature: int, variables: Sequence[Variable]) -> str:
        limits = [
            f"{v.name}={v.label(low)}" + (f"…{v.label(high - 1)}" if high - low > 1 else "")
            for v, (low, high) in zip(variables, np.asarray(self.box[feature]).T, strict=True)
            if high - low < v.size
        ]
        return " ∧ ".join(limits) or "everywhere"


@dataclasses.dataclass(frozen=True, eq=False)
class ATC(Features, saved_as="ATC"):
    """Adaptive tile coding. At most one tile is split every `every` steps."""

    patience: Hyperparameter = number(50.0, "updates without a new low before a split", low=1)
    every: int = size(16, "the steps between publications of new features", high=MAX_EVERY)
    max_features: int | None = size(None, "room for features", high=MAX_FEATURES)

    def sized(self, sizes: tuple[int, ...], steps: int) -> Self:
        default = default_capacity(steps / self.every, 256, 8192)
        return self.replace(max_features=self.max_features or default)

    def footprint(self, sizes: tuple[int, ...], num_actions: int) -> dict[str, int]:
        row = 4 * num_actions + 8 * len(sizes) * (num_actions + 1) + 36
        return {"max_features": (self.max_features or 0) * row}

    def search(
        self, sizes: Sizes, typical_error: Callable[[str], float]
    ) -> dict[str, tuple[float, float]]:
        return {"patience": (2, 1000)}

    def init(self, sizes: tuple[int, ...], num_actions: int, initial_value: jax.Array) -> Table:
        tiles, zero = self.max_features or 0, jnp.int32(0)
        return Tiles(
            sizes=sizes,
            count=zero + 1,
            full=zero,
            patience=self.patience,
            stale=zero,
            nodes=jnp.tile(np.array([[-1, 0, 0]], np.int32), (2 * tiles, 1)),
            leaf=jnp.zeros(tiles, jnp.int32),
            box=jnp.tile(np.array([[[0] * len(sizes), sizes]], np.int32), (tiles, 1, 1)),
            shadows=jnp.full((tiles, len(sizes), 2, num_actions), initial_value, jnp.float32),
            gaps=jnp.zeros(tiles, jnp.float32),
            lowest=jnp.full(tiles, jnp.inf, jnp.float32),
        )
