"""What the adapters of JAX libraries share."""

import jax
import jax.numpy as jnp
import numpy as np

from .._backend.keys import typed
from .._backend.pytrees import Array
from ..envs.base import Environment, EnvState
from ..spaces.forms import Observation
from .adapter import Adapter


class CompiledAdapter(Adapter, Environment):  # type: ignore[override]
    """Its state is a tuple that begins with the library's own observation."""

    def original(self, state: EnvState) -> Observation:
        """The library's own observation."""
        return state[0]

    def observe(self, state: EnvState) -> jax.Array:
        return jnp.asarray(self.encoder.encode(state[0], jnp)[0])

    def clipped(self, state: EnvState) -> jax.Array | None:
        if self.encoder.by_function:
            return None
        return jnp.asarray(self.encoder.encode(state[0], jnp)[1])

    def _masks_at(self, state: EnvState, chosen: jax.Array) -> Array:
        raise NotImplementedError

    def _sample(self, count: int, repeat: float = 0.0) -> list[Observation]:
        def step(carry: tuple, key: jax.Array) -> tuple:
            (state, age, last, odd), keys = carry, jax.random.split(key, 3)
            action = jax.random.randint(keys[0], (), 0, self.num_actions, jnp.int32)
            action = jnp.where(odd & (jax.random.uniform(key) < repeat), last, action)
            legal = self.legal_actions(state)
            other = jax.random.categorical(key, jnp.where(legal, 0.0, -jnp.inf)).astype(jnp.int32)
            action = jnp.where(legal[action], action, other)
            levels = action
            if self._action_shape:
                masks = self._masks_at(state, jnp.full(self._action_shape, -1))
                levels = jax.random.categorical(keys[0], jnp.where(masks, 0.0, -jnp.inf))
            after, _, terminated = self.step(keys[1], state, levels)
            cut = self.truncated(after)
            ended = terminated | (age + 1 >= self.horizon) | (False if cut is None else cut)
            after = jax.lax.cond(ended, lambda: self.reset(keys[2]), lambda: after)
            return (after, jnp.where(ended, 0, age + 1), action, odd ^ ended), state[0]

        keys = jax.random.split(typed(np.zeros(2, np.uint32)), count + 1)
        start = jax.jit(self.reset)(keys[0]), 0, jnp.int32(0), False
        leaves, tree = jax.tree.flatten(jax.device_get(jax.lax.scan(step, start, keys[1:])[1]))
        return [jax.tree.unflatten(tree, one) for one in zip(*leaves, strict=True)]
