"""Observations as codes: neighbouring variables share a byte, and so one lookup."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ..._backend.pytrees import Array
from ..base import Sizes


class Codebook(NamedTuple):
    """A *slot* is one value of one variable, where each variable's first slot is for absent."""

    sizes: np.ndarray  # [variable]
    first_slot: np.ndarray  # [variable + 1]
    members: np.ndarray  # [group, place]: its variables, with the last repeated as padding
    worth: np.ndarray  # [group, place]: what a step of that variable adds to the code
    first_code: np.ndarray  # [group]: where its codes start among those of all groups
    slots: np.ndarray  # [code of any group, place]: the slots that it stands for

    @property
    def dtype(self) -> np.dtype:
        return np.min_scalar_type(int(self.sizes.max()))

    def encode(self, obs: Array) -> jax.Array:
        """[group], from one observation."""
        digits = jnp.clip(jnp.asarray(obs) + 1, 0, self.sizes)
        places = zip(self.members.T, self.worth.T, strict=True)
        return functools.reduce(jnp.add, (digits[m] * w for m, w in places)).astype(self.dtype)

    def encode_rows(self, obs: np.ndarray) -> np.ndarray:
        """`encode` on the host, for checked observations `[row, variable]`."""
        places = zip(self.members.T, self.worth.T, strict=True)
        return sum((obs.take(m, axis=1) + 1) * w for m, w in places).astype(self.dtype)  # type: ignore[union-attr]

    def decode(self, codes: np.ndarray) -> np.ndarray:
        """The slots `[row, variable]` of `codes[row, group]`."""
        slots = self.slots.take(codes + self.first_code, axis=0).reshape(len(codes), -1)
        return slots.take(np.flatnonzero(self.worth), axis=1)


@functools.lru_cache(maxsize=32)
def codebook(sizes: Sizes) -> Codebook:
    groups, room = list[list[int]](), 0
    for variable, size in enumerate(sizes):
        if room < size + 1:
            groups.append([])
            room = 256
        groups[-1].append(variable)
        room //= size + 1
    bases, width = np.array(sizes, np.int32) + 1, max(map(len, groups))
    first_slot = np.cumsum([0, *bases], dtype=np.int32)
    members = np.array([group + group[-1:] * (width - len(group)) for group in groups], np.int32)
    worth, slots = np.zeros_like(members), []
    for row, own, group in zip(worth, members, groups, strict=True):
        products = np.cumprod([1, *bases[group]])
        row[: len(group)] = products[:-1]
        step = np.where(row > 0, row, products[-2])
        slots.append(first_slot[own] + np.arange(products[-1])[:, None] // step % bases[own])
    first_code = np.cumsum([0, *map(len, slots[:-1])], dtype=np.int32)
    return Codebook(
        bases - 1, first_slot, members, worth, first_code, np.vstack(slots).astype("u2")
    )
