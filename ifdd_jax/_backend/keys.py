"""Users' random keys, checked and turned into raw words, and the streams that follow from them."""

import functools
from collections.abc import Sequence
from typing import cast

import jax
import jax.numpy as jnp
import numpy as np

from .pytrees import Array

Keys = Array | Sequence[Array]
"""One key, or a row of them."""

ACTION, NOISE, RESET, START, EVALUATION, REPLAY = range(6)  # A seed's independent random streams.


def raw_keys(keys: Keys, name: str = "keys") -> Array:
    """uint32[seed, 2], from one key or a row of keys, typed or in the older raw form."""
    dtype = getattr(keys, "dtype", None)
    if isinstance(keys, list | tuple) and keys:
        return jax.numpy.concatenate([raw_keys(key, name) for key in keys])
    if dtype is not None and jax.dtypes.issubdtype(dtype, jax.dtypes.prng_key):
        keys = jax.random.key_data(cast(jax.Array, keys))
    shape = np.shape(keys)
    if (
        getattr(keys, "dtype", None) != np.uint32
        or len(shape) > 2
        or shape[-1:] != (2,)
        or 0 in shape
    ):
        found = f"{dtype} with shape {shape}" if dtype is not None else repr(keys)
        raise ValueError(
            f"{name} must be one Threefry key, jax.random.key(0), or a row of them from "
            f"jax.random.split, not {found}"
        )
    return cast(Array, keys).reshape(-1, 2)


def one_key(key: Keys | None) -> np.ndarray:
    """uint32[2], where None stands for `jax.random.key(0)`."""
    words = np.zeros((1, 2), np.uint32) if key is None else np.asarray(raw_keys(key, "key"))
    if len(words) != 1:
        raise ValueError(f"key must be a single key, not {len(words)} of them")
    return words[0]


@functools.partial(jax.jit, static_argnums=1)
def stream(key: jax.Array, purpose: int, numbers: jax.Array) -> jax.Array:
    """One key for each of `numbers`, from the raw `key` of a seed."""
    key = jax.random.fold_in(jax.random.wrap_key_data(key, impl="threefry2x32"), purpose)
    return jnp.vectorize(lambda number: jax.random.fold_in(key, number))(numbers)
