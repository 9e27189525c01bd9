"""A few random numbers from one key, at a fraction of the cost of `jax.random` on a CPU.

The trainer derives a fresh Threefry key for every step. These functions stretch it with a
counter-based integer hash, in the manner of SplitMix.
"""

from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np

Words = TypeVar("Words", jax.Array, np.ndarray)


def scramble(x: Words) -> Words:
    """Mix uint32 values so that every input bit reaches every output bit (NumPy or JAX)."""
    x = (x ^ (x >> 16)) * np.uint32(0x7FEB352D)
    x = (x ^ (x >> 15)) * np.uint32(0x846CA68B)
    return x ^ (x >> 16)


def stretch(bits: jax.Array, length: int) -> jax.Array:
    """`length` random uint32 values from one."""
    return scramble(bits + np.arange(1, length + 1, dtype=np.uint32) * np.uint32(0x9E3779B9))


def unit(bits: jax.Array) -> jax.Array:
    """Random uint32 values as floats strictly between 0 and 1."""
    return ((bits >> 9).astype(jnp.float32) + 0.5) * 2.0**-23


def uniforms(key: jax.Array, length: int) -> jax.Array:
    """`length` independent floats between 0 and 1."""
    words = jax.random.key_data(key)
    return unit(scramble(stretch(words[1], length) ^ words[0]))
