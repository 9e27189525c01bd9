"""A JAX environment, with the time limit and the reset that belong to the trainer."""

import functools
import hashlib
import pickle
from typing import cast

import jax
import jax.numpy as jnp
import numpy as np

from .._backend.fusion import fixed_loops, obstacles
from .._backend.keys import typed
from .._backend.pytrees import lane, select
from .._backend.tracing import Frozen
from ..envs.base import Environment, EnvState, Stepped
from ..envs.check import action_shape
from ..spaces.forms import flat_values
from .extended import bare, bare_state
from .outcome import Outcome
from .steps import View


def _key() -> jax.Array:
    return typed(np.zeros(2, np.uint32))


def _values(env: Environment, state: EnvState) -> jax.Array:
    """The codes of an observation, but for what an adapter has binned, its values."""
    env, state = cast(Environment, bare(env)), bare_state(env, state)
    codes = jnp.asarray(env.observe(state), jnp.float32)
    if not (pieces := hasattr(env, "own_observations") and env.own_observations().pieces):
        return codes
    values = flat_values(pieces, env.original(state), jnp)  # type: ignore[attr-defined]
    return jnp.where(np.array([variable.is_binned for variable in env.variables]), values, codes)


class Simulator:
    """A JAX environment as it is now. Two are equal if they compute the same, and share code."""

    def __init__(self, env: Environment, values: bool = False, places: bool = False) -> None:
        """With `values`, a step also tells its observations in their own units.

        With `places`, it takes those in place of levels.
        """
        self.loops = getattr(env, "_loops", False)  # whether its loops are fit for a kernel
        self.horizon, self.discount = int(env.horizon), float(env.discount)
        # A subclass that overrides `step` must not be bypassed through its parent's `transition`.
        split = getattr(env.step, "__func__", None) is Environment.step

        def reset(key: jax.Array) -> EnvState:
            return jax.tree.map(lambda x: jnp.asarray(x, jnp.result_type(x)), env.reset(key))

        def transition(state: EnvState, action: jax.Array, noise: EnvState) -> Stepped:
            new, reward, terminated = (
                env.transition(state, action, noise) if split else env.step(noise, state, action)
            )
            new = jax.tree.map(lambda x, old: jnp.asarray(x, old.dtype), new, state)
            return new, jnp.asarray(reward, jnp.float32), jnp.asarray(terminated, bool)

        def view(state: EnvState) -> View:
            obs = jnp.asarray(env.observe(state)).astype(jnp.int32)
            return View(obs, jnp.asarray(env.legal_actions(state)).astype(bool))

        key, action = jax.eval_shape(_key), action_shape(env)
        self.reset = Frozen(reset, key)
        self.noise = Frozen(env.noise if split else lambda k: k, key)
        state = self.reset.result
        taken = action.update(dtype=jnp.float32) if places else action
        self.transition = Frozen(transition, state, taken, self.noise.result)
        self.view = Frozen(view, state)
        self.action_shape, self.dependent = action.shape, getattr(env, "_dependent", False)
        if action.shape:  # [part, level], given the levels that are chosen
            self.masks = Frozen(lambda *x: jnp.asarray(env._masks_at(*x)), state, action)  # type: ignore[attr-defined]
        self.values = Frozen(functools.partial(_values, env), state) if values else None
        optional = (getattr(env, name, None) for name in ("clipped", "truncated"))
        self.clipped, self.truncated = (
            Frozen(method if callable(method) else lambda _: None, state) for method in optional
        )
        parts = [part for part in vars(self).values() if isinstance(part, Frozen)]
        facts = f"{self.horizon} {self.discount}".encode()
        self.digest = hashlib.sha256(facts + b"".join(p.digest for p in parts)).hexdigest()[:16]
        self.calls_python = any(part.calls_python for part in parts)

    def __hash__(self) -> int:
        return hash(self.digest)

    def __eq__(self, other: object) -> bool:
        alike = isinstance(other, Simulator) and self.digest == other.digest
        return self is other or (alike and not self.calls_python)

    @property
    def computation(self) -> tuple:
        """What stands for the environment in the name of a kept executable."""
        if self.calls_python:
            raise pickle.PicklingError("an environment that calls Python has no lasting name")
        return self.digest, jax.tree.structure(self.reset.result)

    def given(self, parameters: EnvState) -> "Simulator":
        """The world that these data make of it, if it takes any."""
        return self

    def is_simple(self) -> bool:
        """Whether the environment can be compiled into one kernel with the learner."""
        return not self.obstacles()

    def obstacles(self) -> list[str]:
        """The operations that keep it from that."""
        return _obstacles(self)

    def state_bytes(self) -> int:
        return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(self.reset.result))

    def is_cut(self, state: EnvState, age: jax.Array) -> jax.Array:
        """Whether an episode that has taken `age` steps is out of time."""
        own = self.truncated(state)
        return age >= self.horizon if own is None else own | (age >= self.horizon)

    def start(self, key: jax.Array, given: Outcome | None) -> tuple[EnvState, Outcome]:
        """The first episode, as `(state, age)`, and what is seen of it."""
        state, no = self.reset(key), jnp.bool_(False)
        view = self.view(state)
        outcome = Outcome(jnp.float32(0), no, no, view, view, self.clipped(state))
        return (state, jnp.int32(0)), outcome

    def draw(self, noise_key: jax.Array, reset_key: jax.Array) -> EnvState:
        """All that one step needs of chance."""
        return self.noise(noise_key), self.reset(reset_key)

    def step(
        self, episode: EnvState, action: jax.Array, draw: EnvState
    ) -> tuple[EnvState, Outcome]:
        (state, age), (noise, start) = episode, draw
        last, reward, terminated = self.transition(state, action, noise)
        ended = terminated | self.is_cut(last, age + 1)
        state = select(ended, start, last)
        if fixed_loops():  # Both states go through the same kernels.
            pair = jax.tree.map(lambda *x: jnp.stack(x), last, state)
            both = jax.vmap(self.view, axis_size=2)(pair)
            views = lane(both, 0), lane(both, 1)
        else:
            views = self.view(last), self.view(state)
        outcome = Outcome(reward, terminated, ended & ~terminated, *views, self.clipped(state))
        if self.values:
            outcome = outcome._replace(
                values=jnp.stack([self.values(episode[0]), self.values(last)])
            )
        return (state, jnp.where(ended, 0, age + 1)), outcome


@functools.lru_cache(maxsize=32)
def _obstacles(world: Simulator) -> list[str]:
    def everything(key: jax.Array, action: jax.Array) -> EnvState:
        episode = world.start(key, None)[0]
        masks = world.masks(episode[0], action) if world.action_shape else ()
        return world.step(episode, action, world.draw(key, key)), masks

    keys = jax.eval_shape(lambda: jax.random.split(_key(), 2))
    return obstacles(
        jax.vmap(everything),
        keys,
        jax.ShapeDtypeStruct((2, *world.action_shape), jnp.int32),
        loops=world.loops,
    )
