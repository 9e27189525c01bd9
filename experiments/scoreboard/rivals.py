"""The rivals of `solve`: PPO and SAC of Stable-Baselines3 (Raffin et al., 2021).

Observations, rewards and the ranges of actions are normalised, and every other setting is the
library's default. They see raw observations, where `solve` sees bins. Where some actions are
illegal, PPO is the MaskablePPO of sb3-contrib, with the masks that `solve` reads.
"""

from typing import Any

import gymnasium
import numpy as np
import sb3_contrib
import stable_baselines3
import torch
from gymnasium import spaces
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

from ...adapters.gym import GymEnvironment
from ...experience.choosing import PolicyInput
from ...experience.python_envs import episode_seed
from ...experience.steps import Scores
from ...settings import Plain
from ...spaces.forms import Observation


class Flattened(gymnasium.Env):
    """One instance of a simulator, with a vector for an observation, and -1 to 1 for a range."""

    def __init__(self, simulator: GymEnvironment) -> None:
        self.instance, self.horizon = simulator.open(), simulator.horizon
        self.seen, self.own_actions = (
            self.instance.env.observation_space,
            self.instance.env.action_space,
        )
        if isinstance(self.seen, spaces.Dict):
            unseen = [*simulator._mask_keys, *simulator._texts]
            self.seen = spaces.Dict({k: x for k, x in self.seen.items() if k not in unseen})
        self.observation_space = spaces.Box(-np.inf, np.inf, (spaces.flatdim(self.seen),))
        self.action_space = self.own_actions
        if isinstance(self.own_actions, spaces.Box):
            self.action_space = spaces.Box(-1, 1, self.own_actions.shape)
        self.is_masked = self.instance.given(*self.instance.begin(0))[1] is not None

    def flat(self, observation: Observation) -> np.ndarray:
        return np.asarray(spaces.flatten(self.seen, observation), np.float32)

    def action_masks(self) -> np.ndarray:
        return np.frombuffer(self.instance.legal(*self.latest), bool).copy()

    def reset(self, *, seed: int | None = None, options: Plain | None = None) -> tuple:
        super().reset(seed=seed)
        seed = int(self.np_random.integers(1 << 31)) if seed is None else seed
        self.latest, self.t = self.instance.begin(seed), 0
        return self.flat(self.latest[0]), {}

    def step(self, action: Any) -> tuple:
        if isinstance(own := self.own_actions, spaces.Box):
            action = own.low + (action + 1) / 2 * (own.high - own.low)
            action = (action if own.dtype == action.dtype else action.round()).astype(own.dtype)
        elif isinstance(own, spaces.Discrete):
            action = int(action)
        observation, reward, terminated, truncated, info = self.instance.env.step(action)
        self.latest, self.t = (observation, info), self.t + 1
        truncated = bool(truncated) or self.t >= self.horizon
        return self.flat(observation), float(reward), bool(terminated), truncated, {}


class Rival:
    """A trained network. PPO rounds its steps up to a multiple of 2,048."""

    def __init__(self, name: str, simulator: GymEnvironment, seed: int, steps: int) -> None:
        torch.set_num_threads(1)
        self.env, self.discount = Flattened(simulator), simulator.discount
        self.normalised = VecNormalize(DummyVecEnv([lambda: self.env]))
        ppo = sb3_contrib.MaskablePPO if self.env.is_masked else stable_baselines3.PPO
        method = stable_baselines3.SAC if name == "SAC" else ppo
        self.model = method("MlpPolicy", self.normalised, seed=seed, device="cpu").learn(steps)

    def _act(self, vector: np.ndarray, legal: np.ndarray | None) -> np.ndarray:
        masks = {"action_masks": legal} if self.env.is_masked else {}
        vector = self.normalised.normalize_obs(vector)
        return self.model.predict(vector, deterministic=True, **masks)[0]

    def choose(self, sight: PolicyInput) -> np.ndarray:
        """For one discrete choice."""
        rows = enumerate(sight.legal)
        return np.array([self._act(self.env.flat(sight.own(i)), legal) for i, legal in rows])

    def scores(self, key: np.ndarray, episodes: int) -> Scores:
        """[episode]. In a Python simulator, they are the episodes of `rollout` with this key."""
        found = np.zeros((3, episodes))
        for number in range(episodes):
            vector, rewards, over = self.env.reset(seed=episode_seed(*key, number))[0], [], False
            while not over:
                legal = self.env.action_masks() if self.env.is_masked else None
                vector, reward, *ending, _ = self.env.step(self._act(vector, legal))
                rewards.append(reward)
                over = any(ending)
            discounted = np.polynomial.polynomial.polyval(self.discount, rewards)
            found[:, number] = sum(rewards), discounted, len(rewards)
        return Scores(*found)
