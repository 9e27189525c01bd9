"""Environments that know things which their owner would not hand over."""

import dataclasses

import gymnasium as gym
from helpers import Bits

SECRETS = {"password": "made-up-secret", "margin": 0.371913}


class Plant(gym.Env):
    observation_space = action_space = gym.spaces.Discrete(2)

    def __init__(self, password="", margin=0.0):
        pass

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return 0, {}

    def step(self, action):
        return int(action), float(action), False, False, {}


@dataclasses.dataclass(frozen=True)
class Vault(Bits):
    password: str = ""
    margin: float = 0.0


gym.register("Plant-v0", Plant, max_episode_steps=10)
