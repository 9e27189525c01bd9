"""Others' simulators that need some setting up, as Gymnasium environments."""

import functools
from collections.abc import Callable
from typing import Any

import gymnasium
import jax
import numpy as np
from gymnasium import spaces

from ...settings import Plain


class Packing(gymnasium.Wrapper):
    """OR-Gym's bin packing, with its legal moves: a new bin, or an open one that the item fits."""

    def __init__(self) -> None:
        super().__init__(gymnasium.make("or_gymnasium:BinPacking-v0", disable_env_checker=True))

    def action_masks(self) -> np.ndarray:
        own: Any = self.unwrapped
        levels = np.arange(own.bin_capacity)
        fits = (np.array(own.bin_levels) > 0) & (levels + own.item_size <= own.bin_capacity)
        return fits | (levels == 0)


def knapsack() -> gymnasium.Env:
    """OR-Gym's online knapsack, whose catalogue of items is otherwise drawn with no seed."""
    from or_gymnasium import OnlineKnapsackEnv

    env = OnlineKnapsackEnv.__new__(OnlineKnapsackEnv)
    env.np_random = np.random.default_rng(0)
    env.__init__()
    return env


def reactor() -> gymnasium.Env:
    """The stirred tank of PC-Gym, which follows three set points of a concentration in 60 steps."""
    import pcgym

    settings = {
        "model": "cstr",
        "N": 60,
        "tsim": 26,
        "SP": {"Ca": np.repeat([0.85, 0.9, 0.87], 20).tolist()},
        "o_space": {"low": np.array([0.7, 300, 0.8]), "high": np.array([1, 350, 0.9])},
        "a_space": {"low": np.array([295]), "high": np.array([302])},
        "x0": np.array([0.8, 330, 0.8]),
        "r_scale": {"Ca": 1000},
    }
    return pcgym.make_env(settings)


@functools.cache
def _game() -> Callable:
    """2048's move, or with no state its start. All instances share the compiled code."""
    import pgx

    game = pgx.make("2048")

    def move(seed: jax.Array, state: Any, action: int | None) -> Any:
        key = jax.random.key(seed)
        return game.init(key) if state is None else game.step(state, action, key)

    return jax.jit(move)


class Tiles(gymnasium.Env):
    """Pgx's 2048. An observation has the exponent of each tile."""

    observation_space, action_space = spaces.MultiDiscrete([17] * 16), spaces.Discrete(4)

    def _moved(self, action: int | None) -> tuple[np.ndarray, Plain]:
        seed = self.np_random.integers(1 << 32, dtype=np.uint32)
        self.state: Any = _game()(seed, None if action is None else self.state, action)
        tiles = np.asarray(self.state.observation).argmax(-1).ravel()
        return tiles, {"action_mask": np.asarray(self.state.legal_action_mask)}

    def reset(self, *, seed: int | None = None, options: Plain | None = None) -> tuple:
        super().reset(seed=seed)
        return self._moved(None)

    def step(self, action: int) -> tuple:
        tiles, info = self._moved(int(action))
        reward = np.asarray(self.state.rewards).item()
        return tiles, reward, bool(self.state.terminated), False, info


def of_gymnax(name: str) -> gymnasium.Env:
    import gymnax
    from gymnax.wrappers import GymnaxToGymWrapper

    class Fixed(GymnaxToGymWrapper):
        """It would build its spaces anew at each step."""

        action_space = functools.cached_property(GymnaxToGymWrapper.action_space.fget)
        observation_space = functools.cached_property(GymnaxToGymWrapper.observation_space.fget)

    env = Fixed(*gymnax.make(name))
    return gymnasium.wrappers.TransformObservation(env, np.asarray, env.observation_space)
