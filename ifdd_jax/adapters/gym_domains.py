"""Our domains as Gymnasium environments."""

import functools
from typing import Any

import gymnasium
import jax
import numpy as np

from .. import envs
from .._backend.defaults import near_host
from ..spaces.problem import Problem


class LegalActions(gymnasium.spaces.Discrete):
    """Samples among the actions that are legal now; after `seed`, among those of a start state."""

    legal: np.ndarray | None = None
    legal_at_start: np.ndarray | None = None

    def seed(self, seed: Any = None) -> Any:
        if seed is not None:  # What follows a seed must not depend on the episode so far.
            self.legal = self.legal_at_start
        return super().seed(seed)

    def sample(self, mask: Any = None, probability: Any = None) -> Any:
        unasked = mask is None and probability is None
        return super().sample(self.legal if unasked else mask, probability)


@near_host
@functools.partial(jax.jit, static_argnums=0)
def _move(env: envs.Environment, seed: jax.Array, state: Any, action: Any) -> tuple:
    key = jax.random.key(seed)
    result = (env.reset(key), 0.0, False) if state is None else env.step(key, state, action)
    return *result, env.observe(result[0]), env.legal_actions(result[0])


class DomainEnv(gymnasium.Env):
    """Observations are the variables; `info["action_mask"]` has the legal actions."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 5}  # noqa: RUF012

    def __init__(self, domain: str, render_mode: str | None = None, **sizes: Any) -> None:
        self.domain, self.render_mode = envs.make(domain, **sizes), render_mode
        self._problem, self.action_names = Problem.of(self.domain), self.domain.action_names
        self.observation_space = gymnasium.spaces.MultiDiscrete(list(self._problem.sizes))
        self.action_space = self._actions = LegalActions(self.domain.num_actions)
        self.state: Any = None

    def _advance(self, action: int | None) -> tuple:
        seed = self.np_random.integers(1 << 32, dtype=np.uint32)
        result = jax.device_get(_move(self.domain, seed, self.state, action))
        self.state, reward, terminated, obs, self._legal = result
        self._actions.legal = self._legal.astype(np.int8)
        info = {"action_mask": self._legal.astype(np.int8)}
        return obs.astype(np.int64), float(reward), bool(terminated), False, info

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.state = None
        obs, *_, info = self._advance(None)
        self._actions.legal_at_start = self._actions.legal
        return obs, info

    def step(self, action: Any) -> tuple:
        return self._advance(self._problem.actions.checked(action, self._legal))

    def render(self) -> Any:
        from ..plot.domains import frame

        return frame(self.domain, self.state) if self.render_mode else None
