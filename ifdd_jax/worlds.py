"""Where experience comes from: one episode's environment, time limit and reset."""

import dataclasses
import functools
from collections.abc import Hashable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from .envs.base import Environment
from .fusion import is_simple


class View(NamedTuple):
    """What the learner sees of a state."""

    obs: Any
    legal: Any


class Outcome(NamedTuple):
    reward: Any
    terminated: Any
    truncated: Any  # by the time limit, and not terminated
    last: View  # The state before the reset; only read if truncated.
    view: View  # The state to act in next: after the reset, if the episode ended.
    clipped: Any  # bool[variable], or None


def select(condition: jax.Array, new: Any, old: Any) -> Any:
    """`new` if `condition`, else `old`, for whole pytrees."""
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), new, old)


def _fingerprint(value: Any) -> Hashable:
    try:
        hash(value)
    except TypeError:
        if isinstance(value, list | tuple):
            return tuple(map(_fingerprint, value))
        if isinstance(value, dict):
            return _fingerprint(list(value.items()))
        if hasattr(value, "tobytes"):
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

    def view(self, state: Any) -> View:
        obs = jnp.asarray(self.env.observe(state)).astype(jnp.int32)
        return View(obs, jnp.asarray(self.env.legal_actions(state)).astype(bool))

    def noise(self, key: jax.Array) -> Any:
        return self.env.noise(key) if self._split else key

    def transition(self, state: Any, action: jax.Array, noise: Any) -> tuple[Any, Any, Any]:
        if self._split:
            new, reward, terminated = self.env.transition(state, action, noise)
        else:
            new, reward, terminated = self.env.step(noise, state, action)
        new = jax.tree.map(lambda x, old: jnp.asarray(x, old.dtype), new, state)
        return new, jnp.asarray(reward, jnp.float32), jnp.asarray(terminated, bool)

    def reset(self, key: jax.Array) -> Any:
        return jax.tree.map(lambda x: jnp.asarray(x, jnp.result_type(x)), self.env.reset(key))

    def clipped(self, state: Any) -> jax.Array | None:
        return self.env.clipped(state) if hasattr(self.env, "clipped") else None

    def start(self, key: jax.Array, given: None) -> tuple[Any, Outcome]:
        """The first episode, as `(state, age)`, and what is seen of it."""
        state, no = self.reset(key), jnp.bool_(False)
        view = self.view(state)
        return (state, jnp.int32(0)), Outcome(0.0, no, no, view, view, self.clipped(state))

    def draw(self, noise_key: jax.Array, reset_key: jax.Array) -> Any:
        """All that one step needs of chance."""
        return self.noise(noise_key), self.reset(reset_key)

    def step(self, episode: Any, action: jax.Array, draw: Any) -> tuple[Any, Outcome]:
        (state, age), (noise, start) = episode, draw
        last, reward, terminated = self.transition(state, action, noise)
        ended = terminated | (age + 1 >= self.env.horizon)
        state = select(ended, start, last)
        views = self.view(last), self.view(state)
        outcome = Outcome(reward, terminated, ended & ~terminated, *views, self.clipped(state))
        return (state, jnp.where(ended, 0, age + 1)), outcome


@functools.lru_cache(maxsize=32)
def _is_simple(world: Simulator) -> bool:
    def everything(key: jax.Array, action: jax.Array) -> Any:
        return world.step(world.start(key, None)[0], action, world.draw(key, key))

    keys = jax.eval_shape(lambda: jax.random.split(jax.random.key(0), 2))
    return is_simple(jax.vmap(everything), keys, jax.ShapeDtypeStruct((2,), jnp.int32))


@dataclasses.dataclass(frozen=True)
class Relay:
    """An environment on the host, which puts each outcome where the episode's state would be."""

    def start(self, key: jax.Array, given: Outcome) -> tuple[Outcome, Outcome]:
        return given, given

    def draw(self, noise_key: jax.Array, reset_key: jax.Array) -> None:
        return None

    def step(self, episode: Outcome, action: jax.Array, draw: None) -> tuple[Outcome, Outcome]:
        return episode, episode
