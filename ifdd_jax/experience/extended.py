"""An environment whose observations end in derived variables."""

from collections.abc import Sequence
from typing import cast

import jax
import jax.numpy as jnp
import numpy as np

from .._backend.pytrees import Array
from ..envs.base import Environment, EnvState, Stepped, Variable
from ..spaces.actions import ActionSpace
from ..spaces.derived import Derivation
from ..spaces.forms import flat_values
from ..spaces.problem import Problem
from .in_parts import Regroupable
from .python_envs import AnyEnvironment, Instance, PythonEnvironment, Step

_SHARED = "num_actions action_names horizon discount fingerprint _workers _vet"
_PARTS = "_actions _action_shape _dependent"


class Extension:
    """The derived variables count a policy's variables and actions, which may be in another order.

    `order` has the environment's variable for each of those, and `actions` is the other way round.
    """

    def __init__(
        self,
        env: AnyEnvironment,
        derived: Sequence[Variable],
        order: Sequence[int],
        actions: Sequence[int],
    ) -> None:
        names = _SHARED.split() + _PARTS.split() * isinstance(env, Regroupable)
        vars(self).update({k: getattr(env, k) for k in names if hasattr(env, k)})
        self._extends, self._derived, self._space = (
            env,
            tuple(derived),
            Problem.of(env).observations,
        )
        self.variables: Sequence[Variable] = (*self._space.variables, *derived)
        self._order, self._their = np.array(order, np.int32), np.array(actions, np.int32)
        self._derivation = Derivation([self.variables[d] for d in order], derived, len(actions))

    def _choosing(self, actions: ActionSpace) -> AnyEnvironment:
        return extended(self._extends._choosing(actions), self._derived, self._order.tolist())  # type: ignore[union-attr]


class _Extended(Extension, Environment):
    """With a memory, the state is the environment's own and the past."""

    _extends: Environment

    def inner(self, state: EnvState) -> EnvState:
        return state[0] if self._derivation.lagged else state

    def _codes(self, state: EnvState) -> jax.Array:
        return jnp.asarray(self._extends.observe(state)).astype(jnp.int32)

    def _values(self, state: EnvState) -> jax.Array:
        numbers = None
        if pieces := self._space.pieces:
            numbers = flat_values(pieces, self._extends.original(state), jnp)[self._order]  # type: ignore[attr-defined]
        return jnp.asarray(self._derivation.values(self._codes(state)[self._order], numbers, jnp))

    def reset(self, key: jax.Array) -> EnvState:
        state, own = self._extends.reset(key), self._derivation
        return (state, own.begun(self._values(state), jnp)) if own.lagged else state

    @property
    def _split(self) -> bool:
        return getattr(self._extends.step, "__func__", None) is Environment.step

    def noise(self, key: jax.Array) -> EnvState:
        return self._extends.noise(key) if self._split else key

    def transition(self, state: EnvState, action: jax.Array, noise: EnvState) -> Stepped:
        env, before, own = self._extends, self.inner(state), self._derivation
        after, reward, terminated = (
            env.transition(before, action, noise)
            if self._split
            else env.step(noise, before, action)
        )
        if own.lagged:
            taken = (
                jnp.asarray(self._their)[jnp.round(action).astype(jnp.int32)]
                if not jnp.ndim(action)
                else 0
            )
            after = after, own.moved(state[1], self._values(before), jnp.asarray(taken), jnp)
        return after, reward, terminated

    def observe(self, state: EnvState) -> jax.Array:
        codes, own = self._codes(self.inner(state)), self._derivation
        values, past = (self._values(state[0]), state[1]) if own.lagged else (None, None)
        derived = own.completed(codes[self._order], values, past, jnp)[len(codes) :]
        return jnp.concatenate([codes, derived])

    def legal_actions(self, state: EnvState) -> jax.Array:
        return self._extends.legal_actions(self.inner(state))

    def _masks_at(self, state: EnvState, chosen: jax.Array) -> jax.Array:
        return self._extends._masks_at(self.inner(state), chosen)  # type: ignore[attr-defined]

    def _optional(self, name: str, state: EnvState) -> jax.Array | None:
        method = getattr(self._extends, name, None)
        return method(self.inner(state)) if callable(method) else None

    def clipped(self, state: EnvState) -> jax.Array | None:
        own = self._optional("clipped", state)
        return None if own is None else jnp.pad(jnp.asarray(own), (0, len(self._derived)))

    def truncated(self, state: EnvState) -> jax.Array | None:
        return self._optional("truncated", state)


class _ExtendedInstance:
    def __init__(self, env: "_ExtendedPython", instance: Instance) -> None:
        self.env, self.instance, self.close = env, instance, instance.close
        self.order = env._order.tolist()
        self.unclipped = [False] * len(env._derived)

    @property
    def observation(self) -> object:
        return self.instance.observation

    def _completed(self, step: Step, action: int | None) -> Step:
        env, own, lagged = self.env, self.env._derivation, list[int]()
        codes = [step.codes[d] for d in self.order]
        if own.lagged:
            known = env._space.pieces and not step.terminated
            numbers = (
                flat_values(env._space.pieces, self.observation)[env._order] if known else None
            )
            now = own.values(np.array(codes, np.int32), numbers, np)
            past = (
                own.begun(now, np)
                if action is None
                else own.moved(*self.latest, env._their[action], np)
            )
            self.latest: tuple[Array, Array] = past, now
            lagged = own.memories(now, past, np).tolist()
        codes = step.codes + lagged + own.sums_of(codes + lagged)
        return Step(codes, step.legal, step.clipped + self.unclipped, *step[3:])

    def reset(self, seed: int) -> Step:
        return self._completed(self.instance.reset(seed), None)

    def step(self, action: float | list) -> Step:
        return self._completed(
            self.instance.step(action), 0 if isinstance(action, list) else round(action)
        )

    def masks(self, chosen: np.ndarray) -> np.ndarray:
        return self.instance.masks(chosen)

    def values(self) -> np.ndarray:
        return self.instance.values()


class _ExtendedPython(Extension, PythonEnvironment):
    _extends: PythonEnvironment

    def open(self) -> Instance:
        return cast(Instance, _ExtendedInstance(self, self._extends.open()))


def extended(
    env: AnyEnvironment,
    derived: Sequence[Variable],
    order: Sequence[int] | None = None,
    actions: Sequence[int] | None = None,
) -> AnyEnvironment:
    """As `Extension` has it. Only the action of a single head can be remembered."""
    if not derived:
        return env
    kind = _ExtendedPython if isinstance(env, PythonEnvironment) else _Extended
    order, actions = order or range(len(env.variables)), actions or range(int(env.num_actions))
    return kind(env, derived, order, actions)


def bare(env: AnyEnvironment) -> AnyEnvironment:
    """Without derived variables."""
    return env._extends if isinstance(env, Extension) else env


def bare_state(env: AnyEnvironment, state: EnvState) -> EnvState:
    return env.inner(state) if isinstance(env, _Extended) else state
