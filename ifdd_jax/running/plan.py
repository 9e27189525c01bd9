"""A request to learn, checked and with every default filled in."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Self

import jax
import numpy as np

from .._backend import memory
from .._backend.defaults import Device, default_devices
from .._backend.devices import Placement
from .._backend.pytrees import Array
from ..envs.base import whole
from ..envs.check import check_attributes, check_shapes
from ..experience.evaluation import MAX_EPISODES
from ..experience.outcome import Relay
from ..experience.python_envs import AnyEnvironment, PythonEnvironment
from ..experience.simulator import Simulator
from ..results.run import Method, Request
from ..spaces.problem import Problem
from .fingerprints import fingerprint

MAX_ENVS = 1 << 16
MAX_CHECKPOINTS = 100_000


def _checkpoint_steps(steps: int, count: int | None, unit: int) -> tuple[int, ...]:
    """Evenly spaced, and but for the last at multiples of `unit`, where a stop changes nothing."""
    units = math.ceil(steps / unit)
    count = min(10, units) if count is None else count
    most = f"checkpoints (at most one {'a step' if unit == 1 else f'in {unit} steps'})"
    count = whole(most, count, 1, min(units, MAX_CHECKPOINTS))
    return tuple(min(steps, units * i // count * unit) for i in range(1, count + 1))


@dataclasses.dataclass(frozen=True, eq=False)
class Budget:
    """What a run has, whichever way it learns."""

    env: AnyEnvironment
    problem: Problem
    world: Simulator | Relay  # the environment as compiled code sees it
    keys: Array  # uint32[seed, 2]
    steps: int
    num_envs: int
    checkpoints: tuple[int, ...]
    eval_episodes: int
    request: Request
    raw_values: bool = False  # Steps also tell their observations in their own units.
    rationed: bool = False  # A checkpoint stops short of `eval_episodes` if they are too long.

    def thrifty(self, rounds: int) -> "Budget":
        """With an evaluation that takes about half as many steps as learning, at most."""
        count = len(self.checkpoints)
        if self.request["checkpoints"] is None:
            count = int(np.clip(self.steps // (2 * self.env.horizon), 1, count))
        stops = _checkpoint_steps(self.steps, count, self.num_envs * rounds)
        return dataclasses.replace(self, checkpoints=stops, rationed=True)

    def ration(self, step: int) -> float:
        """The steps that the evaluation at a checkpoint should take at most."""
        if not self.rationed:
            return math.inf
        return self.steps / 4 / (1 if step == self.steps else len(self.checkpoints))

    @classmethod
    def checked(
        cls,
        env: AnyEnvironment,
        keys: Array,
        steps: int,
        num_envs: int,
        checkpoints: int | None,
        eval_episodes: int,
        rounds: int = 1,
    ) -> "Budget":
        """Check all that needs no compiling. The run can stop after every `rounds` rounds."""
        steps, num_envs = whole("steps", steps), whole("num_envs", num_envs, 1, MAX_ENVS)
        eval_episodes = whole("eval_episodes", eval_episodes, 0, MAX_EPISODES)
        stops = _checkpoint_steps(steps, checkpoints, num_envs * rounds)
        (check_attributes if isinstance(env, PythonEnvironment) else check_shapes)(env)
        world = Relay() if isinstance(env, PythonEnvironment) else Simulator(env)
        asked = None if checkpoints is None else len(stops)
        request = Request(num_envs=num_envs, checkpoints=asked, eval_episodes=eval_episodes)
        request["fingerprint"] = fingerprint(env, world)
        return cls(
            env, Problem.of(env), world, keys, steps, num_envs, stops, eval_episodes, request
        )

    def footprint(self, remembered: int) -> dict[str, int]:
        """One seed's bytes by setting, if each episode keeps `remembered` steps."""
        episode = 16 * (len(self.problem.sizes) + len(self.problem.action_names))
        if isinstance(self.world, Simulator):
            episode += 3 * self.world.state_bytes()
        return {
            "num_envs": self.num_envs * remembered * episode,
            "eval_episodes": self.eval_episodes * episode,
            "checkpoints": 64 * len(self.checkpoints),
        }


@dataclasses.dataclass(frozen=True, eq=False)
class Plan:
    """A budget with a way to learn. Each way has its subclass."""

    budget: Budget
    agent: Method
    request: Request

    @property
    def rule(self) -> Callable | None:
        """A function of the user's that may be the result."""
        return None

    @property
    def every(self) -> int:
        """The transitions that are best taken in one go."""
        raise NotImplementedError

    def footprint(self) -> dict[str, int]:
        """Roughly the bytes of one seed, by the setting that governs them."""
        raise NotImplementedError

    def obstacles(self) -> list[str]:
        """What keeps the loop from being one kernel."""
        world = self.budget.world
        found = world.obstacles() if isinstance(world, Simulator) else []
        return [f"{' and '.join(found)} in the environment"] if found else []

    def devices(self, asked: Sequence[Device] | None) -> Sequence[Device]:
        """Seeds that Python steps take turns, however many they are."""
        in_jax = isinstance(self.budget.world, Simulator)
        return default_devices(len(self.budget.keys) if in_jax else 1) if asked is None else asked

    def spread(self, devices: Sequence[Device] | None) -> tuple[Placement, np.ndarray]:
        """Where this process works, and the seeds as [process, group, lane]."""
        raise NotImplementedError

    def deal(self, devices: Sequence[Device] | None) -> tuple[Placement, np.ndarray]:
        """This process's seeds as [group, lane]. Refuses what would not fit."""
        placement, lanes = self.spread(self.devices(devices))
        self.require_memory(lanes[0].size, placement.devices)
        return placement, lanes[jax.process_index()]

    def require_memory(self, seeds: int, devices: Sequence[Device]) -> None:
        needs = {f"the seeds or {name}": seeds * size for name, size in self.footprint().items()}
        memory.require(needs, devices)

    def replace(self, **changes: object) -> Self:
        return dataclasses.replace(self, **changes)  # type: ignore[arg-type]
