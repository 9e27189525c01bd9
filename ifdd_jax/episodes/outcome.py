"""What one step of any environment gives the learner."""

import dataclasses
import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from .. import status
from .._backend.ops import arange
from .._backend.pytrees import Array
from ..features.base import Sizes


class View(NamedTuple):
    """What the learner sees of a state."""

    obs: Array
    legal: Array


class Outcome(NamedTuple):
    reward: jax.Array
    terminated: jax.Array
    truncated: jax.Array  # by the time limit, and not terminated
    last: View  # The state before the reset; only read if truncated.
    view: View  # The state to act in next: after the reset, if the episode ended.
    clipped: jax.Array | None  # bool[variable]


@functools.partial(jax.jit, static_argnums=0)
def faults(sizes: Sizes, view: View, read: jax.Array, reward: ArrayLike = 0.0) -> jax.Array:
    """Status bits for what is wrong with `view[episode]` or the reward, where they are `read`."""
    outside = (view.obs < -1) | (view.obs >= np.array([sizes], np.int32))
    codes = status.BAD_OBSERVATION | arange(len(sizes))[None] << status.VARIABLE_SHIFT
    code = (codes * outside.astype(jnp.int32)).max(1)
    code |= jnp.where(view.legal.any(1), 0, jnp.int32(status.NO_LEGAL_ACTION))
    code |= jnp.where(jnp.isfinite(reward), 0, jnp.int32(status.BAD_REWARD))
    return jnp.where(read, code, 0).max()


def count_clipped(outcome: Outcome, live: jax.Array) -> jax.Array | int:
    """[variable]: in how many `live` episodes its value was clipped."""
    if outcome.clipped is None:
        return 0
    return (outcome.clipped & live[:, None]).sum(0, dtype=jnp.int32)


@dataclasses.dataclass(frozen=True)
class Relay:
    """Stands in compiled code for a Python environment, whose outcome replaces the state."""

    def start(self, key: jax.Array, given: Outcome | None) -> tuple[Outcome, Outcome]:
        assert given is not None
        return given, given

    def draw(self, noise_key: jax.Array, reset_key: jax.Array) -> None:
        return None

    def step(self, episode: Outcome, action: jax.Array, draw: None) -> tuple[Outcome, Outcome]:
        return episode, episode
