"""Users' random keys, checked and turned into raw words, and the streams that follow from them."""

import functools
import math
from collections.abc import Sequence
from typing import cast

import jax
import jax.numpy as jnp
import numpy as np

from ..envs.chance import scramble, stretch
from .pytrees import Array

Keys = Array | Sequence[Array]
"""One key, or a row of them."""

ACTION, NOISE, RESET, START, EVALUATION, REPLAY = range(6)  # A seed's independent random streams.


@functools.partial(jnp.vectorize, signature="(four)->(two)")
def _from_four_words(words: jax.Array) -> jax.Array:
    """JAX's `rbg` keys, as Threefry's."""
    key = jax.random.fold_in(typed(words[:2]), words[2])
    return jax.random.key_data(jax.random.fold_in(key, words[3]))


def typed(words: Array) -> jax.Array:
    """Raw words as keys, whichever generator JAX has as its default."""
    return jax.random.wrap_key_data(jnp.asarray(words), impl="threefry2x32")


def raw_keys(keys: Keys, name: str = "keys") -> Array:
    """uint32[seed, 2], from one key or a row of keys, typed or in the older raw form."""
    dtype = getattr(keys, "dtype", None)
    if isinstance(keys, list | tuple) and keys:
        return jax.numpy.concatenate([raw_keys(key, name) for key in keys])
    if dtype is not None and jax.dtypes.issubdtype(dtype, jax.dtypes.prng_key):
        keys = jax.random.key_data(cast(jax.Array, keys))
    if getattr(keys, "dtype", None) == np.uint32 and np.shape(keys)[-1:] == (4,):
        keys = _from_four_words(keys)
    shape = np.shape(keys)
    if (
        getattr(keys, "dtype", None) != np.uint32
        or len(shape) > 2
        or shape[-1:] != (2,)
        or 0 in shape
    ):
        found = f"{dtype} with shape {shape}" if dtype is not None else repr(keys)
        raise ValueError(
            f"{name} must be one key, jax.random.key(0), or a row of them from "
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
    key = jax.random.fold_in(typed(key), purpose)
    return jnp.vectorize(lambda number: jax.random.fold_in(key, number))(numbers)


def many_bits(key: jax.Array, purpose: int, number: jax.Array, shape: tuple[int, ...]) -> jax.Array:
    """Random uint32 values, stretched from one key of `stream` at a fraction of Threefry's cost."""
    words = jax.random.key_data(stream(key, purpose, number))
    return scramble(stretch(words[1], math.prod(shape)) ^ words[0]).reshape(shape)
