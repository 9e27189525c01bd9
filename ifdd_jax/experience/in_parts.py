"""An action in parts can be chosen part by part, or as one among all combinations."""

import functools
import inspect
from collections.abc import Callable
from typing import Protocol, Self, cast, runtime_checkable

import jax
import jax.numpy as jnp
import numpy as np

from .._backend.pytrees import Array
from ..envs.base import MAX_ACTIONS, Environment, EnvState, Stepped, as_variables
from ..envs.check import check_attributes
from ..spaces import part_masks
from ..spaces.actions import ActionSpace
from ..spaces.parts import JOINT, PartsSpace
from ..spaces.problem import declared_space
from .python_envs import AnyEnvironment


@runtime_checkable
class Regroupable(Protocol):
    """An adapter. If its parts are autoregressive, `legal_actions` has a single true flag."""

    _actions: ActionSpace

    def _choosing(self, actions: ActionSpace) -> Self: ...


def legal_jointly(parts: PartsSpace, masks_at: Callable, dependent: bool) -> jax.Array:
    """bool[combination], from the masks after the levels that are chosen."""
    joint, legal = parts.joint, jnp.ones(parts.count, bool)
    for p in range(len(parts)):
        before = np.where(np.arange(len(parts)) < p, joint, -1)
        if p and dependent:
            masks = jax.vmap(masks_at)(before)
            legal &= masks[np.arange(len(joint), dtype=np.int32), p, joint[:, p]]
        else:
            legal &= jnp.asarray(masks_at(jnp.asarray(before[0])))[p][joint[:, p]]
    return legal


class InParts(Environment):
    """A JAX environment with parts, for learners that choose levels or a joint action."""

    def __init__(self, env: Environment, actions: ActionSpace) -> None:
        self._declared, self._actions, self._parts = env, actions, cast(PartsSpace, actions.parts)
        self.variables, self.horizon, self.discount = env.variables, env.horizon, env.discount
        self.num_actions, self.action_names = len(actions), actions.names
        self._action_shape = actions.shape
        self._takes_chosen = len(inspect.signature(env.legal_actions).parameters) > 1
        for name in ("reset", "observe", "clipped", "truncated", "noise"):
            if hasattr(env, name):
                setattr(self, name, getattr(env, name))
        if getattr(env.step, "__func__", None) is not Environment.step:
            self.step = lambda key, state, a: env.step(key, state, self._own(a))  # type: ignore[method-assign,assignment]

    @functools.cached_property
    def _dependent(self) -> bool:
        """Whether its masks read the earlier parts, so that each part must ask for them anew."""
        if not self._takes_chosen:
            return False
        state = jax.eval_shape(lambda: self.reset(jax.random.key(0)))
        traced = jax.make_jaxpr(self._masks_at)(state, np.zeros(len(self._parts), np.int32)).jaxpr
        return any(x is traced.invars[-1] for step in traced.eqns for x in step.invars)

    def _choosing(self, actions: ActionSpace) -> "InParts":
        return InParts(self._declared, actions)

    def _own(self, action: jax.Array) -> jax.Array:
        return self._parts.of_choice(jnp.asarray(action))

    def transition(self, state: EnvState, action: jax.Array, noise: EnvState) -> Stepped:
        return self._declared.transition(state, self._own(action), noise)

    def _masks_at(self, state: EnvState, chosen: Array) -> Array:
        """bool[part, level]"""
        given = self._declared.legal_actions(*(state, chosen)[: 1 + self._takes_chosen])
        return part_masks.in_jax(self._parts, given)

    def legal_actions(self, state: EnvState) -> jax.Array:
        if self._action_shape:
            return jnp.ones(1, bool)
        return legal_jointly(self._parts, functools.partial(self._masks_at, state), self._dependent)


def parts_of(env: AnyEnvironment) -> PartsSpace | None:
    return env._actions.parts if isinstance(env, Regroupable) else declared_space(env)


def _choosing(env: AnyEnvironment, actions: ActionSpace) -> AnyEnvironment:
    if isinstance(env, Regroupable):
        is_same = (env._actions.shape, env._actions.parts) == (actions.shape, actions.parts)
        return env if is_same else env._choosing(actions)
    return InParts(cast(Environment, env), actions)


def autoregressively(env: AnyEnvironment) -> AnyEnvironment:
    """The environment with its parts, if any, chosen one after another."""
    return _choosing(env, ActionSpace.autoregressively(parts)) if (parts := parts_of(env)) else env


def jointly(env: AnyEnvironment) -> AnyEnvironment:
    """The environment with one choice among all its actions."""
    if (parts := parts_of(env)) and parts.count > MAX_ACTIONS:
        raise ValueError(
            f"the {len(parts)} parts make {parts.count:,} actions, and one choice may have "
            f"{MAX_ACTIONS:,}; solve chooses part by part"
        )
    return _choosing(env, ActionSpace.jointly(parts)) if parts else env


def with_parts(parts: PartsSpace, env: AnyEnvironment) -> AnyEnvironment:
    """With these levels. Few discrete combinations of parts are best learned as one choice."""
    few = len(parts) == 1 or (parts.count <= JOINT and not parts.continuous)
    if few and parts == parts_of(env):
        return jointly(env)
    return _choosing(env, (ActionSpace.jointly if few else ActionSpace.autoregressively)(parts))


def with_heads_of(actions: ActionSpace, env: AnyEnvironment) -> AnyEnvironment:
    """The environment with its actions grouped as these are, and with their levels of a range."""
    if actions.shape and not parts_of(env):
        raise ValueError("the policy's action has parts, and the environment's has none")
    own = parts_of(env) if actions.is_range else None
    if own and actions.parts and own.has_bounds_of(actions.parts):
        return _choosing(env, actions)
    return autoregressively(env) if actions.shape else jointly(env)


def as_in_the_paper(env: AnyEnvironment) -> AnyEnvironment:
    """With one choice among discrete actions, or a refusal."""
    as_variables(check_attributes(env))
    if (parts := parts_of(env)) and parts.continuous:
        raise ValueError("train needs discrete actions; solve takes continuous actions too")
    return jointly(env)


def playable(env: AnyEnvironment) -> AnyEnvironment:
    """As it is, unless it only declares its parts."""
    return autoregressively(env) if declared_space(env) else env
