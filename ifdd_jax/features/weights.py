"""All that a learner keeps for each feature, and the one edit that a table can make to it."""

import jax
from jax.typing import ArrayLike

from .._backend.ops import put, take
from .._backend.pytrees import InPlace, arrays


@arrays
class Weights(InPlace):
    values: jax.Array  # [feature, action]
    extras: dict[str, jax.Array]  # the TD rule's own arrays, of the same shape

    def read(self, rows: ArrayLike) -> jax.Array:
        """The weights of some features."""
        return take(self.values, rows)

    def start(self, rows: jax.Array, values: ArrayLike, live: ArrayLike) -> "Weights":
        """If `live`, give `rows` to new features. Their weights are `values`, and extras 0."""
        extras = {name: put(array, rows, 0.0, live) for name, array in self.extras.items()}
        return Weights(put(self.values, rows, values, live), extras)
