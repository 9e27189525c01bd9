"""Many small arrays as one, since a compiled call pays for each array that it takes or returns."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from .pytrees import Array


def pack(tree: object) -> jax.Array:
    """The bits of a tree of bool and 32-bit arrays, as one row of int32."""

    def words(x: jax.Array) -> jax.Array:
        return x.astype(jnp.int32) if x.dtype == bool else x.view(jnp.int32)

    return jnp.concatenate([words(jnp.ravel(leaf)) for leaf in jax.tree.leaves(tree)])


class Layout(NamedTuple):
    """What `pack` leaves out of a tree."""

    structure: jax.tree_util.PyTreeDef
    leaves: tuple[tuple[tuple[int, ...], np.dtype], ...]  # each one's shape and type

    @classmethod
    def of(cls, tree: object) -> "Layout":
        leaves, structure = jax.tree.flatten(tree)
        return cls(structure, tuple((leaf.shape, leaf.dtype) for leaf in leaves))

    def unpack(self, words: Array) -> tuple:
        """The inverse of `pack`, for a JAX or a NumPy array."""
        leaves, start = [], 0
        for shape, dtype in self.leaves:
            part = words[start : start + math.prod(shape)]
            leaves.append((part != 0 if dtype.kind == "b" else part.view(dtype)).reshape(shape))
            start += len(part)
        return jax.tree.unflatten(self.structure, leaves)
