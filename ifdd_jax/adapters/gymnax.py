"""gymnax's environments, on the compiled path."""

import dataclasses
import inspect
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np

from .._backend.keys import typed
from .._backend.pytrees import Array, select
from ..envs.base import MAX_STEPS, EnvState, Stepped, whole
from ..envs.check import MASK_NAMES
from ..settings import Plain
from ..spaces import part_masks
from ..spaces.forms import Observation
from ..spaces.masks import KEYS
from ..spaces.parts import PartsSpace
from .adapter import action_space, amounts_of
from .compiled import CompiledAdapter
from .entries import ByVariable, kind_of

Theirs = Any
"""An environment of gymnax, a wrapper around one, or its parameters."""


def _like(new: EnvState, old: EnvState) -> EnvState:
    return jax.tree.map(lambda x, like: jnp.asarray(x, like.dtype), new, old)


def _is_gymnax(method: object) -> bool:
    return getattr(method, "__module__", "").startswith("gymnax.environments")


class GymnaxEnvironment(CompiledAdapter):
    """What `from_gymnax` returns. The state is `(observation, gymnax's state)`.

    gymnax's `step` resets by itself, so this calls `step_env` and `reset_env` beneath it.
    """

    def __init__(
        self, env: Theirs, params: Theirs, horizon: int | None, discount: float, binning: Plain
    ) -> None:
        if horizon is not None:
            params = params.replace(max_steps_in_episode=whole("horizon", horizon))
        self._env, self._given, self.id, self.options = env, params, env.name, vars(params)
        self.horizon, self.discount = int(params.max_steps_in_episode), discount
        self._choose_among(action_space(env.action_space(params)))
        self._amounts = amounts_of(env.action_space(params))
        space, masks = env.observation_space(params), self._actions.masks
        self._mask_keys = masks.keys_in(space.spaces, None) if kind_of(space) == "Dict" else []
        self._mask_methods = [name for name in MASK_NAMES if callable(getattr(env, name, None))]
        self._check_info()
        self._read(space, **binning)
        self.variables = self.encoder.variables  # Its steps could not be taken under a trace.

    @property
    def _is_masked(self) -> bool:
        return bool(self._mask_keys or self._mask_methods)

    @property
    def _params(self) -> Theirs:
        changed = self.horizon != self._given.max_steps_in_episode
        return self._given.replace(max_steps_in_episode=self.horizon) if changed else self._given

    def _their_action(self, action: jax.Array) -> jax.Array:
        if parts := self._actions.parts:
            action = jnp.broadcast_to(action, self._actions.shape)
            return jax.tree.map(jnp.asarray, parts.of_choice(action))
        counted = np.array_equal(self._actions.values, np.arange(self.num_actions))
        return action if counted else jnp.asarray(self._actions.values)[action]

    def _check_info(self) -> None:
        def info(key: jax.Array) -> Plain:
            state = self._env.reset(key, self._params)[1]
            return self._env.step(key, state, self._their_action(jnp.int32(0)), self._params)[-1]

        if not self._mask_keys and not self._mask_methods:
            for name in jax.eval_shape(info, typed(np.zeros(2, np.uint32))).keys() & set(KEYS):
                raise ValueError(
                    f"info[{name!r}] cannot be obeyed, as a reset has no info; put the legal "
                    "actions in a Dict observation as action_mask, or in action_mask(state, params)"
                )

    def reset(self, key: jax.Array) -> EnvState:
        start, first = self._env.reset_env(key, self._params), self._their_action(jnp.int32(0))
        # Some environments start from integers that their steps turn into floats.
        later = jax.eval_shape(lambda: self._env.step_env(key, start[1], first, self._params)[:2])
        return _like(tuple(start), later)

    def step(self, key: jax.Array, state: EnvState, action: jax.Array) -> Stepped:
        observation, inner, reward, done, _ = self._env.step_env(
            key, state[1], self._their_action(action), self._params
        )
        if not _is_gymnax(self._env.is_terminal):
            # An environment written this way counts the time limit as an ending; ask without it.
            unlimited = self._params.replace(max_steps_in_episode=MAX_STEPS)
            done &= (inner.time < self.horizon) | self._env.is_terminal(inner, unlimited)
        after = _like((observation, inner), state)
        return after, jnp.reshape(reward, ()), jnp.asarray(done, bool).reshape(())

    def truncated(self, state: EnvState) -> jax.Array | None:
        if _is_gymnax(self._env.is_truncated):
            return None
        return jnp.asarray(self._env.is_truncated(state[1], self._params), bool).reshape(())

    def _legal(self, state: EnvState) -> Observation:
        for name in self._mask_keys:
            return state[0][name]
        for method in (getattr(self._env, name) for name in self._mask_methods):
            inner = state[1]
            while hasattr(inner, "env_state"):  # that of a wrapper
                inner = inner.env_state
            return method(*(inner, self._params)[: len(inspect.signature(method).parameters)])
        return None

    def _masks_at(self, state: EnvState, chosen: jax.Array) -> Array:
        return part_masks.in_jax(cast(PartsSpace, self._actions.parts), self._legal(state))

    def legal_actions(self, state: EnvState) -> jax.Array:
        flags = self._actions.flags_in_jax(self._legal(state))
        return super().legal_actions(state) if flags is None else flags


class WrappedGymnax(GymnaxEnvironment):
    """One with a `step` or `reset` of its own. The state also has the age, and if it is cut."""

    def reset(self, key: jax.Array) -> EnvState:
        start = *self._env.reset(key, self._params), jnp.int32(0), jnp.bool_(False)
        return _like(start, jax.eval_shape(lambda: self._moved(key, start, jnp.int32(0))[0]))

    def _moved(self, key: jax.Array, state: EnvState, action: jax.Array) -> Stepped:
        age, arguments = state[2] + 1, (key, state[1], self._their_action(action))
        observation, inner, reward, ended, *rest = self._env.step(*arguments, self._params)
        info, late = rest[-1], age >= self.horizon
        terminated = ended if len(rest) == 2 else info.get("terminated", ended & ~late)
        cut = (rest[0] if len(rest) == 2 else ended) & ~terminated
        # At the time limit that step has reset, and a wrapper may have left the final observation
        # as it was. The same step with more time shows the last state as the wrapper sees it.
        later = self._env.step(*arguments, self._params.replace(max_steps_in_episode=MAX_STEPS))
        if len(rest) == 1 and "terminated" not in info:
            terminated, cut = later[3], ended & ~later[3]
        final = info.get("final_observation")
        if jax.tree.map(jnp.shape, final) == jax.tree.map(jnp.shape, observation):
            observation = select(cut, final, observation)
        observation = select(
            cut & ~later[3] & ~(later[4] if len(rest) == 2 else jnp.bool_(False)),
            later[0],
            observation,
        )
        after = observation, inner, age, jnp.asarray(cut, bool).reshape(())
        return after, jnp.reshape(reward, ()), jnp.asarray(terminated, bool).reshape(())

    def step(self, key: jax.Array, state: EnvState, action: jax.Array) -> Stepped:
        after, reward, terminated = self._moved(key, state, action)
        return _like(after, state), reward, terminated

    def truncated(self, state: EnvState) -> jax.Array:
        return state[3]


def from_gymnax(
    env: Theirs,
    params: Theirs = None,
    *,
    options: Plain | None = None,
    horizon: int | None = None,
    discount: float = 0.99,
    **binning: ByVariable,
) -> GymnaxEnvironment:
    """Adapt a gymnax environment, which then runs compiled.

    Args:
        env: an ID, or an environment, which may be wrapped.
        params: the environment's parameters; by default its own.
        options: for `gymnax.make`, or for the parameters if they have that name.
        horizon: the time limit; by default that of the parameters.
        discount: γ.
        binning: as for `from_gymnasium`. An `encode` function must be traceable.

    Returns:
        A JAX environment.
    """
    import gymnax

    env, params = env if isinstance(env, tuple) and params is None else (env, params)
    changes: Plain = {}
    if isinstance(env, str):
        if env not in gymnax.registered_envs:
            raise ValueError(
                f"gymnax has no {env!r}; choose from {', '.join(gymnax.registered_envs)}"
            )
        try:
            env, changes = _made(env, dict(options or {}))
        except (TypeError, OSError) as error:
            raise ValueError(f"gymnax cannot make {env!r}: {error}") from None
    elif options:
        raise ValueError("options go to gymnax.make, so they need an ID, not an environment")
    if not hasattr(env, "default_params"):
        raise ValueError(f"{type(env).__name__} is not a gymnax environment or a wrapper of one")
    params = (env.default_params if params is None else params).replace(**changes)
    bare = _is_gymnax(env.step) and _is_gymnax(env.reset)
    return (GymnaxEnvironment if bare else WrappedGymnax)(env, params, horizon, discount, binning)


def _made(name: str, options: Plain) -> tuple[Theirs, Plain]:
    """The environment, and the options that are for its parameters."""
    import gymnax

    env, params = gymnax.make(name)
    fields = {field.name for field in dataclasses.fields(params)}
    fields -= inspect.signature(type(env)).parameters.keys()
    changes = {key: options.pop(key) for key in fields & options.keys()}
    return gymnax.make(name, **options)[0] if options else env, changes
