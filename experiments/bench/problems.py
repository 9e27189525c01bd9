"""Problems that only serve to be timed."""

import dataclasses
import time
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ...adapters.gym import GymEnvironment, from_gymnasium
from ...envs.base import MAX_ACTIONS, MAX_VARIABLES, Environment, Stepped, Variable, define, whole
from ...envs.chance import uniforms
from ...experience.python_envs import AnyEnvironment
from ..cli import flags
from ..cli.targets import environment

HELP = (
    "problems as for train; wide:N for N random bits; busy:N for a CartPole that computes for "
    "N ms a step; with --fit, decisions:CxA or sequences:CxA for C columns and A actions"
)
LOGS, EPISODE = {"decisions": 0.0, "sequences": 0.9}, 50  # their discounts; steps


@dataclasses.dataclass(frozen=True)
class Wide(Environment):
    """Fresh random bits at each step. Action 1 pays if the first two agree, and else costs."""

    width: int
    num_actions, horizon, discount = 2, 100, 0.9

    def __post_init__(self) -> None:
        count = whole("the width", self.width, 2, MAX_VARIABLES)
        define(self, variables=tuple(Variable(f"bit{i}", 2) for i in range(count)))

    def reset(self, key: jax.Array) -> jax.Array:
        return (uniforms(key, self.width) < 0.5).astype(jnp.int32)

    def step(self, key: jax.Array, state: jax.Array, action: jax.Array) -> Stepped:
        reward = action * jnp.where(state[0] == state[1], 1.0, -1.0)
        return self.reset(key), reward, jnp.bool_(False)


def busy(milliseconds: int, workers: int) -> GymEnvironment:
    import gymnasium

    class Busy(gymnasium.Wrapper):
        def step(self, action: object) -> tuple:
            until = time.thread_time() + milliseconds / 1000
            while time.thread_time() < until:
                pass
            return super().step(action)

    return from_gymnasium(lambda: Busy(gymnasium.make("CartPole-v1")), workers=workers)


class RandomLog(NamedTuple):
    """Normal columns that drift, and random actions. Four of the columns bear on the reward."""

    columns: int
    actions: int
    discount: float

    def table(self, rows: int) -> dict[str, np.ndarray]:
        generator = np.random.default_rng(0)
        x, action = (
            generator.normal(size=(self.columns, rows)),
            generator.integers(self.actions, size=rows),
        )
        for row in range(1, rows):
            x[:, row] = 0.9 * x[:, row - 1] + 0.44 * x[:, row] if row % EPISODE else x[:, row]
        reward = ((x[0] > 0) - 0.4) * (action % 2) + 2 * (x[1] > 0.5) * (x[2] < 0) * (
            action % 4 == 2
        )
        known = {"action": action, "reward": reward + x[3] / 2 + generator.normal(size=rows)}
        episodes = {"episode": np.arange(rows) // EPISODE} if self.discount else {}
        return {f"x{i}": column for i, column in enumerate(x)} | known | episodes


def named(name: str, workers: int = 0) -> AnyEnvironment | RandomLog:
    kind, _, size = name.partition(":")
    if kind in LOGS:
        columns, _, actions = size.partition("x")
        count = whole("the number of columns", flags.integer(columns or "0"), 4, MAX_VARIABLES)
        return RandomLog(
            count,
            whole("the number of actions", flags.integer(actions or "0"), 2, MAX_ACTIONS),
            LOGS[kind],
        )
    if kind == "busy" and size:
        return busy(flags.integer(size), workers)
    if kind == "wide" and size:
        return Wide(flags.integer(size))
    return environment(name, {}, {"workers": workers} if workers else {})
