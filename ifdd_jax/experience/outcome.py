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
from .steps import View


class Outcome(NamedTuple):
    reward: jax.Array
    terminated: jax.Array
    truncated: jax.Array  # by the time limit, and not terminated
    last: View  # The state before the reset; only read if truncated.
    view: View  # The state to act in next: after the reset, if the episode ended.
    clipped: jax.Array | None  # bool[variable]
    values: jax.Array | None = None  # [before or after, variable]: in their units, if asked for


def unpacked(rows: Array, variables: int) -> Outcome:
    """The inverse of `python_envs.packed`, along the last axis of a NumPy or JAX array."""
    width = (rows.shape[-1] - 3 - variables) // 2
    last, view = (
        View(
            rows[..., i : i + variables].astype(np.int32), rows[..., i + variables : i + width] > 0
        )
        for i in (3, 3 + width)
    )
    flags = rows[..., 1] > 0, rows[..., 2] > 0
    return Outcome._make([rows[..., 0], *flags, last, view, rows[..., -variables:] > 0, None])


@functools.partial(jax.jit, static_argnums=0)
def faults(sizes: Sizes, view: View, read: jax.Array, reward: ArrayLike = 0.0) -> jax.Array:
    """Status bits for what is wrong with `view[episode]` or the reward, where they are `read`."""
    outside = (view.obs < -1) | (view.obs >= np.array([sizes], np.int32))
    codes = status.BAD_OBSERVATION | arange(len(sizes))[None] << status.VARIABLE_SHIFT
    code = (codes * outside.astype(jnp.int32)).max(1)
    code |= jnp.where(view.legal.any(1), 0, jnp.int32(status.NO_LEGAL_ACTION))
    code |= jnp.where(jnp.isfinite(reward), 0, jnp.int32(status.BAD_REWARD))
    return jnp.where(read, code, 0).max()


def last_step(sizes: Sizes, outcome: Outcome, live: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Which episodes are terminated, and the faults of those that bootstrap from `outcome.last`.

    If the time limit leaves no legal action, nothing more could have been earned.
    """
    stuck = outcome.truncated & ~outcome.last.legal.any(1)
    return outcome.terminated | stuck, faults(
        sizes, outcome.last, live & outcome.truncated & ~stuck
    )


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
