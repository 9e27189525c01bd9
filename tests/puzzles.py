"""Small problems that each need one ability of `solve`."""

import dataclasses

import gymnasium
import jax.numpy as jnp
import numpy as np

from ifdd_jax.envs import Environment, Variable
from ifdd_jax.envs.chance import uniforms


class Lock(Environment):
    """Eighteen right digits in a row pay 1, and a wrong one jams it. The digit 1 costs a little."""

    variables, num_actions, horizon, discount = (Variable("place", 19),), 2, 18, 0.99

    def reset(self, key):
        return jnp.zeros(1, jnp.int32)

    def step(self, key, state, action):
        right = (action == (state[0] % 3 == 1)) & (state[0] < 18)
        opened = right & (state[0] == 17)
        return jnp.where(right, state + 1, 18), opened - 0.001 * action, opened


@dataclasses.dataclass(frozen=True)
class Cue(Environment):
    """It pays to name the cue of two steps before."""

    variables, action_names = (Variable("cue", 2, ("red", "blue")),), ("red", "blue")
    num_actions, horizon, discount = 2, 12, 0.5

    def reset(self, key):
        return jnp.repeat((2 * uniforms(key, 1)).astype(jnp.int32), 3)

    def step(self, key, state, action):
        return jnp.concatenate([self.reset(key)[:1], state[:2]]), 1.0 * (action == state[2]), False

    def observe(self, state):
        return state[:1]


class Queues(Environment):
    """It pays to join the shorter of two queues."""

    variables = (Variable("left", 30), Variable("right", 30))
    num_actions, horizon, discount = 2, 5, 0.5
    _actions = "left", "right"  # The adapters use this name too.

    def reset(self, key):
        return (30 * uniforms(key, 2)).astype(jnp.int32)

    def step(self, key, state, action):
        return self.reset(key), 1.0 * (action == (state[0] > state[1])), False


class Drift(gymnasium.Env):
    """A point moves at a hidden speed, and it pays to name its direction."""

    observation_space, action_space = (
        gymnasium.spaces.Box(-9, 9, (1,)),
        gymnasium.spaces.Discrete(2),
    )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x, self.speed = self.np_random.uniform(-1, 1, 2) * (5, 0.02)
        return np.float32([self.x]), {}

    def step(self, action):
        self.x += self.speed
        return np.float32([self.x]), float(action == (self.speed > 0)), False, False, {}


class Packing(Environment):
    """Items of size 2 or 3 go into bins of 9, and waste costs. It counts the bins at each level."""

    variables = (*(Variable(f"level{i}", 60) for i in range(9)), Variable("item", 4))
    num_actions, horizon, discount = 9, 100, 0.99

    def reset(self, key):
        return jnp.array([0] * 9 + [2], jnp.int32)

    def legal_actions(self, state):
        levels = np.arange(9, dtype=np.int32)
        return (levels == 0) | ((state[:9] > 0) & (levels + state[9] <= 9))

    def step(self, key, state, action):
        places, item = np.arange(10, dtype=np.int32), state[9]
        counts = state - ((places == action) & (action > 0)) + (places == action + item)
        after = jnp.where(places == 9, 2 + (uniforms(key, 1)[0] < 0.2), jnp.minimum(counts, 59))
        return after, item - 9.0 * (action == 0), False
