"""gymnax's environments, on the compiled path."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ..envs.base import MAX_STEPS, Environment, Stepped
from .encoding import encoder, list_actions


class GymnaxEnvironment(Environment):
    """What `from_gymnax` returns. The state is `(observation, gymnax's state)`.

    gymnax's `step` resets by itself, so this calls `step_env` and `reset_env` beneath it.
    """

    def __init__(
        self, env: Any, params: Any, horizon: int | None, discount: float, binning: dict[str, Any]
    ) -> None:
        if horizon is not None:
            params = params.replace(max_steps_in_episode=horizon)
        self._env, self._params, self.id, self.options = env, params, env.name, vars(params)
        self.horizon, self.discount = int(params.max_steps_in_episode), discount
        self.num_actions = len(list_actions(env.action_space(params)))
        self._encoder = encoder(env.observation_space(params), self._sample, **binning)
        self.variables = self._encoder.variables

    def _sample(self, count: int) -> list[Any]:
        def step(carry: tuple, key: jax.Array) -> tuple:
            (state, age), keys = carry, jax.random.split(key, 3)
            action = jax.random.randint(keys[0], (), 0, self.num_actions)
            after, _, terminated = self.step(keys[1], state, action)
            ended = terminated | (age + 1 >= self.horizon)
            after = jax.lax.cond(ended, lambda: self.reset(keys[2]), lambda: after)
            return (after, jnp.where(ended, 0, age + 1)), state[0]

        keys = jax.random.split(jax.random.key(0), count + 1)
        seen = jax.device_get(jax.lax.scan(step, (self.reset(keys[0]), 0), keys[1:])[1])
        leaves, tree = jax.tree.flatten(seen)
        return [jax.tree.unflatten(tree, one) for one in zip(*leaves, strict=True)]

    def encode(self, observation: Any) -> np.ndarray:
        """gymnax's observation as one integer a variable, for `Policy` and `Learner`."""
        return self._encoder.checked(jax.device_get(observation))[0]

    def reset(self, key: jax.Array) -> Any:
        start = self._env.reset_env(key, self._params)
        # Some environments start from integers that their steps turn into floats.
        later = jax.eval_shape(
            lambda: self._env.step_env(key, start[1], jnp.int32(0), self._params)[:2]
        )
        return jax.tree.map(lambda x, like: jnp.asarray(x, like.dtype), tuple(start), later)

    def step(self, key: jax.Array, state: Any, action: jax.Array) -> Stepped:
        from gymnax.environments.environment import Environment as Base

        observation, inner, reward, done, _ = self._env.step_env(
            key, state[1], action, self._params
        )
        if type(self._env).is_terminal is not Base.is_terminal:
            # An environment written this way counts the time limit as an ending; ask without it.
            unlimited = self._params.replace(max_steps_in_episode=MAX_STEPS)
            done &= (inner.time < self.horizon) | self._env.is_terminal(inner, unlimited)
        after = jax.tree.map(
            lambda x, like: jnp.asarray(x, like.dtype), (observation, inner), state
        )
        return after, jnp.reshape(reward, ()), jnp.asarray(done, bool).reshape(())

    def observe(self, state: Any) -> jax.Array:
        return self._encoder.encode(state[0], jnp)[0]

    def clipped(self, state: Any) -> jax.Array | None:
        return self._encoder.encode(state[0], jnp)[1]

    def legal_actions(self, state: Any) -> jax.Array:
        if isinstance(state[0], dict) and "action_mask" in state[0]:
            return jnp.asarray(state[0]["action_mask"], bool)
        return super().legal_actions(state)


def from_gymnax(
    env: Any,
    params: Any = None,
    *,
    options: dict[str, Any] | None = None,
    horizon: int | None = None,
    discount: float = 0.99,
    **binning: Any,
) -> GymnaxEnvironment:
    """A gymnax environment for `train`: an ID, or an environment with its `params`.

    The other arguments are those of `from_gymnasium`; an `encode` function must be traceable.
    """
    import gymnax

    if isinstance(env, str):
        if env not in gymnax.registered_envs:
            raise ValueError(
                f"gymnax has no {env!r}; choose from {', '.join(gymnax.registered_envs)}"
            )
        env, _ = gymnax.make(env, **(options or {}))
    elif options:
        raise ValueError("options go to gymnax.make, so they need an ID, not an environment")
    params = env.default_params if params is None else params
    return GymnaxEnvironment(env, params, horizon, discount, binning)
