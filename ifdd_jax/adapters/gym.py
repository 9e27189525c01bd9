"""Gymnasium's environments, stepped on the host."""

import copy
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ..episodes.outcome import View
from ..episodes.python_envs import PythonEnvironment, Step
from ..problem import Problem
from .encoding import encoder, list_actions
from .spaces import kind_of

DEFAULT_HORIZON = 1000
MASK = "action_mask"


class _Instance:
    """One Gymnasium environment, whose every answer is checked."""

    def __init__(self, adapter: "GymEnvironment") -> None:
        self.adapter, self.env = adapter, adapter.make()
        self.problem = Problem((), tuple(adapter.action_names or ()), {})
        has_method = self.env.has_wrapper_attr("action_masks")
        self.ask_mask = self.env.get_wrapper_attr("action_masks") if has_method else lambda: None

    def mask(self, observation: Any, info: dict) -> np.ndarray:
        inside = observation.get(MASK) if isinstance(observation, dict) else None
        mask = info.get(MASK, inside)
        return self.problem.mask(self.ask_mask() if mask is None else mask, "the action mask")

    def _see(self, observation: Any, info: dict) -> Step:
        values, clipped = self.adapter.encoder.checked(observation)
        self.seen = Step(View(values, self.mask(observation, info)), clipped)
        return self.seen

    def reset(self, seed: int) -> Step:
        return self._see(*self.env.reset(seed=seed))

    def step(self, action: int) -> Step:
        observation, reward, terminated, truncated, info = self.env.step(
            self.adapter.actions[action]
        )
        if np.size(reward) != 1 or not math.isfinite(reward := float(np.asarray(reward).item())):
            raise ValueError(
                f"the environment gave the reward {reward!r}; it must be a finite number"
            )
        view, clipped = (self.seen if terminated else self._see(observation, info))[:2]
        return Step(view, clipped, reward, bool(terminated), bool(truncated))

    def close(self) -> None:
        self.env.close()


class GymEnvironment(PythonEnvironment):
    """What `from_gymnasium` returns. `actions[a]` is Gymnasium's form of the learner's action a."""

    def __init__(
        self, make: Callable[[], Any], horizon: int | None, discount: float, binning: dict[str, Any]
    ) -> None:
        from gymnasium.spaces import Dict

        self.make, env = make, make()
        self.id = env.spec.id if env.spec else type(env.unwrapped).__name__
        self.options = env.spec.kwargs if env.spec else {}
        limit = env.spec and env.spec.max_episode_steps
        self.horizon = (limit or DEFAULT_HORIZON) if horizon is None else horizon
        self.discount = discount
        self.actions = list_actions(env.action_space)
        self.num_actions = len(self.actions)
        names = getattr(env.unwrapped, "action_names", None)
        self.action_names = tuple(map(str, names or self.actions))
        space = env.observation_space
        if kind_of(space) == "Dict":  # A mask says what is allowed, and is no variable.
            space = Dict([(key, part) for key, part in space.spaces.items() if key != MASK])
        env.close()
        self.encoder = encoder(space, self._sample, **binning)
        self.variables = self.encoder.variables

    def _sample(self, count: int) -> list[Any]:
        instance, generator, seen = _Instance(self), np.random.default_rng(0), list[Any]()
        while len(seen) < count:
            observation, info = instance.env.reset(seed=len(seen))
            for _ in range(self.horizon):
                seen.append(copy.deepcopy(observation))
                action = generator.choice(np.flatnonzero(instance.mask(observation, info)))
                observation, _, terminated, truncated, info = instance.env.step(
                    self.actions[action]
                )
                if terminated or truncated:
                    break
        instance.close()
        return seen[:count]

    def encode(self, observation: Any) -> np.ndarray:
        """Gymnasium's observation as one integer a variable, for `Policy` and `Learner`."""
        return self.encoder.checked(observation)[0]

    def open(self) -> _Instance:
        return _Instance(self)


def from_gymnasium(
    env: Any,
    *,
    options: dict[str, Any] | None = None,
    horizon: int | None = None,
    discount: float = 0.99,
    **binning: Any,
) -> GymEnvironment:
    """A Gymnasium environment for `train`: an ID, a function that makes one, or one to copy.

    Args:
        options: for `gymnasium.make`, with an ID.
        horizon: the time limit; by default the environment's own, or else 1,000 steps.
        binning: `bins`, `bounds`, `samples` and `names` as for `Discretizer`, where `samples` may
            also be a number of random steps. Or `encode`, your own function from an observation
            to one integer for each of `variables`.
    """
    import gymnasium

    if options and not isinstance(env, str):
        raise ValueError("options go to gymnasium.make, so they need an ID, not an environment")

    def make() -> Any:
        if not isinstance(env, str):
            return copy.deepcopy(env) if isinstance(env, gymnasium.Env) else env()
        limit: dict[str, Any] = {} if horizon is None else {"max_episode_steps": horizon}
        try:  # Every answer is checked here already, with messages that name the variable.
            return gymnasium.make(env, **{"disable_env_checker": True} | limit | (options or {}))
        except (gymnasium.error.Error, TypeError) as error:
            raise ValueError(f"Gymnasium cannot make {env!r}: {error}") from None

    register_gymnasium()
    return GymEnvironment(make, horizon, discount, binning)


def register_gymnasium() -> None:
    """Register the four domains, as `ifdd_jax/Pendulum-v0` and so on."""
    import gymnasium

    from ..envs import DOMAINS

    for name, domain in DOMAINS.items():
        if (env_id := f"ifdd_jax/{domain.__name__}-v0") not in gymnasium.registry:
            entry = "ifdd_jax.adapters.gym_domains:DomainEnv"
            limit = domain().horizon if name != "rescue" else None  # Rescue always terminates.
            gymnasium.register(env_id, entry, max_episode_steps=limit, kwargs={"domain": name})
