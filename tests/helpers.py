"""Small environments with known values, and other things that tests share."""

import dataclasses
import gzip
import json
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

import ifdd_jax as ifdd
from ifdd_jax.envs import Environment, Variable
from ifdd_jax.envs.chance import uniforms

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


@dataclasses.dataclass(frozen=True)
class Shelf(Environment):
    """A fresh state each step. Ordering pays if stock ≤ 3 in the high season, and else costs."""

    pay: float = 1.0
    variables = (
        Variable("stock", 10),
        Variable("season", 2, ("low", "high")),
        Variable("noise", 4),
        Variable("still", 2),
    )
    action_names = ("wait", "order")
    num_actions, horizon, discount = 2, 10, 0.5

    def reset(self, key):
        return (uniforms(key, 4) * np.float32([10, 2, 4, 0])).astype(jnp.int32)

    def step(self, key, state, action):
        right = (state[0] <= 3) & (state[1] == 1)
        return self.reset(key), self.pay * action * jnp.where(right, 1.0, -1.0), False

    def legal_actions(self, state):
        return jnp.stack([True, state[0] < 9])


SHELF_STATES = np.array(list(np.ndindex(10, 2, 4, 1)))
SHELF_BEST = ((SHELF_STATES[:, 0] <= 3) & (SHELF_STATES[:, 1] == 1)).astype(int)


def solve_shelf(env=None, seeds=None, **options):
    seeds = keys(2) if seeds is None else seeds
    return ifdd.solve(env or Shelf(), seeds, **{"steps": 16_000, "model": False} | options)


def exported(policy, folder, observations, masks=None):
    """What the exported file chooses, in a Python that has only its standard library."""
    policy.export(folder / "exported.py")
    script = "import sys, json, exported as e; print(json.dumps([e.predict(*x) for x in json.load(sys.stdin)]))"  # noqa: E501
    masks = [None] * len(observations) if masks is None else masks
    given = json.dumps(list(zip(observations, masks, strict=True)))
    command = [sys.executable, "-S", "-B", "-c", script]
    return json.loads(subprocess.check_output(command, cwd=folder, input=given, text=True))
