"""Problems that are many of one thing, whose best rule is known."""

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces

import ifdd_jax as ifdd


class Ring(ifdd.envs.Environment):
    """Each machine feeds the next, and earns 1 if both run. Every third earns 3."""

    horizon, discount = 20, 0.9

    def __init__(self, count=6, attribute="up", shown=True):
        machines, self.worth = np.arange(count), np.where(np.arange(count) % 3, 1.0, 3.0)
        self.variables = tuple(ifdd.Variable(f"up{i}", 2) for i in machines)
        self.num_actions, fixed = count + 1, {"worth": self.worth} if shown else {}
        self.objects = [
            ifdd.Objects("machine", {attribute: machines}, {"repair": machines}, fixed),
            ifdd.Relation("feeds", np.stack([machines, np.roll(machines, -1)], 1)),
        ]

    def reset(self, key):
        return jax.random.bernoulli(key, 0.6, self.worth.shape).astype(jnp.int32)

    def step(self, key, state, action):
        after = state * jax.random.bernoulli(key, 0.8, state.shape)
        after = jnp.maximum(after, np.arange(len(state)) == action)
        return after, (self.worth * state * jnp.roll(state, 1)).sum(), False

    def by_name(self, up):
        return {
            "up": list(up),
            "worth": self.worth.tolist(),
            "feeds": self.objects[1].links.tolist(),
        }


class Beds(gymnasium.Env):
    """Treating a patient pays the need. Action 0 waits. `form` says how the beds are observed."""

    def __init__(self, count=4, form="dict"):
        self.count, self.form, self.action_space = count, form, spaces.Discrete(count + 1)
        self.links = np.stack([np.arange(count), np.roll(np.arange(count), -1)], 1)
        each, square = spaces.Box(-1, 1, (count,)), spaces.MultiBinary((count, count))
        self.observation_space = {
            "dict": spaces.Dict(need=each, noise=each, next_to=square),
            "rows": spaces.Box(-1, 1, (count, 2)),
            "graph": spaces.Graph(spaces.Box(-1, 1, (2,)), spaces.Discrete(1)),
        }[form]

    def seen(self):
        self.rows = rows = self.np_random.uniform(-1, 1, (self.count, 2)).astype("f4")
        if self.form == "dict":
            matrix = np.eye(self.count, dtype="i1")[self.links[:, 1]]
            return {"need": rows[:, 0], "noise": rows[:, 1], "next_to": matrix}
        edges = np.zeros(self.count, int)
        return rows if self.form == "rows" else spaces.GraphInstance(rows, edges, self.links)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.seen(), {}

    def step(self, action):
        reward = float(self.rows[action - 1, 0]) if action else 0.0
        return self.seen(), reward, False, False, {}


def beds(count=4, form="dict", **options):
    return ifdd.from_gymnasium(lambda: Beds(count, form), horizon=10, discount=0.5, **options)
