"""A JAX environment, with the time limit and the reset that belong to the trainer."""

import functools
from collections.abc import Hashable

import jax
import jax.numpy as jnp
import numpy as np

from .._backend.fusion import is_simple
from .._backend.pytrees import select
from ..envs.base import Environment, EnvState
from .outcome import Outcome, View


def _fingerprint(value: object) -> Hashable:
    try:
        hash(value)
    except TypeError:
        if isinstance(value, list | tuple):
            return tuple(map(_fingerprint, value))
        if isinstance(value, dict):
            return _fingerprint(list(value.items()))
        if isinstance(value, np.ndarray | jax.Array):
            return value.shape, str(value.dtype), value.tobytes()
        return object()  # Equal to nothing: compiling again is safer than stale code.
    return value


class Simulator:
    """A JAX environment. Equal while its attributes are, so that compiled code is reused."""

    def __init__(self, env: Environment) -> None:
        self.env = env
        attributes = getattr(env, "__dict__", None), env.horizon
        self._key = type(env), _fingerprint(attributes)
        # A subclass that overrides `step` must not be bypassed through its parent's `transition`.
        self._split = getattr(env.step, "__func__", None) is Environment.step

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Simulator) and self._key == other._key

    def is_simple(self) -> bool:
        """Whether the environment can be compiled into one kernel with the learner."""
        return _is_simple(self)

    def state_bytes(self) -> int:
        state = jax.eval_shape(lambda: self.reset(jax.random.key(0)))
        return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(state))

    def view(self, state: EnvState) -> View:
        obs = jnp.asarray(self.env.observe(state)).astype(jnp.int32)
        return View(obs, jnp.asarray(self.env.legal_actions(state)).astype(bool))

    def noise(self, key: jax.Array) -> EnvState:
        return self.env.noise(key) if self._split else key

    def transition(
        self, state: EnvState, action: jax.Array, noise: EnvState
    ) -> tuple[EnvState, jax.Array, jax.Array]:
        if self._split:
            new, reward, terminated = self.env.transition(state, action, noise)
        else:
            new, reward, terminated = self.env.step(noise, state, action)
        new = jax.tree.map(lambda x, old: jnp.asarray(x, old.dtype), new, state)
        return new, jnp.asarray(reward, jnp.float32), jnp.asarray(terminated, bool)

    def reset(self, key: jax.Array) -> EnvState:
        return jax.tree.map(lambda x: jnp.asarray(x, jnp.result_type(x)), self.env.reset(key))

    def clipped(self, state: EnvState) -> jax.Array | None:
        return self.env.clipped(state) if hasattr(self.env, "clipped") else None

    def start(self, key: jax.Array, given: Outcome | None) -> tuple[EnvState, Outcome]:
        """The first episode, as `(state, age)`, and what is seen of it."""
        state, no = self.reset(key), jnp.bool_(False)
        view = self.view(state)
        return (state, jnp.int32(0)), Outcome(
            jnp.float32(0), no, no, view, view, self.clipped(state)
        )

    def draw(self, noise_key: jax.Array, reset_key: jax.Array) -> EnvState:
        """All that one step needs of chance."""
        return self.noise(noise_key), self.reset(reset_key)

    def step(
        self, episode: EnvState, action: jax.Array, draw: EnvState
    ) -> tuple[EnvState, Outcome]:
        (state, age), (noise, start) = episode, draw
        last, reward, terminated = self.transition(state, action, noise)
        ended = terminated | (age + 1 >= self.env.horizon)
        state = select(ended, start, last)
        views = self.view(last), self.view(state)
        outcome = Outcome(reward, terminated, ended & ~terminated, *views, self.clipped(state))
        return (state, jnp.where(ended, 0, age + 1)), outcome


@functools.lru_cache(maxsize=32)
def _is_simple(world: Simulator) -> bool:
    def everything(key: jax.Array, action: jax.Array) -> EnvState:
        return world.step(world.start(key, None)[0], action, world.draw(key, key))

    keys = jax.eval_shape(lambda: jax.random.split(jax.random.key(0), 2))
    return is_simple(jax.vmap(everything), keys, jax.ShapeDtypeStruct((2,), jnp.int32))
