"""Small environments with known values, and other things that tests share."""

import dataclasses
import gzip
import json
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

from ifdd_jax.envs import Environment, Variable

ROOT = Path(__file__).parent.parent
DATA = ROOT / "tests" / "data"


def reference(name):
    return json.loads(gzip.decompress((DATA / f"{name}.json.gz").read_bytes()))


def keys(count, seed=0):
    return jax.random.split(jax.random.key(seed), count)


def assert_same(first, second, skip=("curves",), seeds=slice(None)):
    """Both runs have the same arrays, bit for bit. One may end in more unused rows of zeros."""
    assert first.arrays.keys() == second.arrays.keys()
    for name, a in first.arrays.items():
        b = second.arrays[name][seeds]
        if name.startswith(("dictionary", "replay")) and a.ndim > 1:
            shape = np.maximum(a.shape, b.shape)
            a, b = (np.pad(x, [(0, n) for n in shape - x.shape]) for x in (a, b))
        if not name.startswith(skip):
            np.testing.assert_array_equal(a, b, err_msg=name, strict=True)


@dataclasses.dataclass(frozen=True)
class Constant(Environment):
    """One state that pays `reward` at each step, and may terminate at once."""

    terminates: bool = False
    horizon: int = 3
    reward: float = 1.0
    variables = (Variable("a", 1), Variable("b", 1))
    num_actions, discount = 1, 0.5

    def reset(self, key):
        return jnp.zeros(2, jnp.int32)

    def step(self, key, state, action):
        return state, self.reward, self.terminates


@dataclasses.dataclass(frozen=True)
class Bits(Environment):
    """Three fresh random bits each step. Action 1 pays their parity as ±1, action 0 pays 0."""

    horizon: int = 7
    variables = tuple(Variable(name, 2) for name in "abc")
    num_actions, discount = 2, 0.5

    def reset(self, key):
        return jax.random.randint(key, (3,), 0, 2, jnp.int32)

    def step(self, key, state, action):
        return self.reset(key), action * (2.0 * (state.sum() % 2) - 1), False
