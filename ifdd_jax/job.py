"""A call of `train`, checked and with every default filled in."""

import dataclasses
import math
from typing import Any

import jax
import numpy as np

from . import loop, memory
from .agent import Agent
from .envs.base import whole
from .envs.check import check_attributes, check_shapes
from .hosted import HostEnvironment
from .problem import Problem
from .settings import per_seed
from .worlds import Relay, Simulator

MAX_ENVS = 1 << 16
MAX_CHECKPOINTS = 100_000
MAX_ROUNDS = 1024  # Longer chunks take several calls, so that their records stay small.


@dataclasses.dataclass(frozen=True, eq=False)
class Job:
    env: Any
    problem: Problem
    agent: Agent
    keys: Any  # uint32[seed, 2]
    steps: int
    checkpoints: tuple[int, ...]
    spec: loop.Spec
    request: Any

    @property
    def per_seed(self) -> Agent:
        return per_seed(self.agent, len(self.keys))

    def require_memory(self, seeds: int, devices: Any) -> None:
        """Refuse the job if `seeds` of it would not fit in this process."""
        spec, variables = self.spec, len(self.spec.sizes)
        episode = 16 * (variables + spec.num_actions)
        if isinstance(spec.world, Simulator):
            episode += 3 * spec.world.state_bytes()
        tables = self.agent.features.footprint(spec.sizes, spec.num_actions)
        # The tables are held twice while the result is gathered.
        needs = {name: 2 * size for name, size in tables.items()} | {
            "num_envs": spec.num_envs * (spec.rounds + spec.history) * episode,
            "eval_episodes": spec.eval_episodes * episode,
            "checkpoints": 64 * len(self.checkpoints),
        }
        memory.require({f"the seeds or {k}": seeds * v for k, v in needs.items()}, devices)


class Request(dict):
    """The settings that a resume must repeat. Hashable, to be a static part of a `Run`."""

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(str(self))


def _checkpoint_steps(steps: int, count: int | None, num_envs: int) -> tuple[int, ...]:
    """Evenly spaced, and but for the last at the end of a round, where stopping changes nothing."""
    rounds = math.ceil(steps / num_envs)
    count = min(10, rounds) if count is None else count
    count = whole("checkpoints (at most one a step)", count, 1, min(rounds, MAX_CHECKPOINTS))
    return tuple(min(steps, rounds * i // count * num_envs) for i in range(1, count + 1))


def prepare(
    env: Any,
    agent: Agent,
    keys: Any,
    steps: int,
    num_envs: int,
    checkpoints: int | None,
    eval_episodes: int,
) -> Job:
    """Check everything that can be checked without compiling."""
    if not isinstance(agent, Agent):
        raise ValueError(f"agent must be an Agent, such as Agent(IFDD()), not {agent!r}")
    steps, num_envs = whole("steps", steps), whole("num_envs", num_envs, 1, MAX_ENVS)
    eval_episodes = whole("eval_episodes", eval_episodes, 0, loop.MAX_EPISODES)
    stops = _checkpoint_steps(steps, checkpoints, num_envs)
    on_host = isinstance(env, HostEnvironment)
    (check_attributes if on_host else check_shapes)(env)
    per_seed(agent, len(keys))
    problem = Problem.of(env)
    traced = any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(agent))
    request = Request(
        agent=None if traced else agent.to_dict(),
        num_envs=num_envs,
        checkpoints=None if checkpoints is None else int(checkpoints),
        eval_episodes=eval_episodes,
    )
    agent = agent.replace(
        features=agent.features.sized(problem.sizes, steps),
        discount=env.discount if agent.discount is None else agent.discount,
    )
    rounds = math.ceil(agent.features.interval / num_envs)
    spec = loop.Spec(
        world=Relay() if on_host else Simulator(env),
        sizes=problem.sizes,
        num_actions=int(env.num_actions),
        num_envs=num_envs,
        history=agent.history(int(env.horizon)),
        every=rounds * num_envs,
        rounds=1 if on_host else min(rounds, MAX_ROUNDS),
        eval_episodes=eval_episodes,
    )
    return Job(env, problem, agent, keys, steps, stops, spec, request)


def differences(old: Any, new: Any, name: str = "") -> list[str]:
    """What differs between two nests of settings, by name."""
    if isinstance(old, dict) and isinstance(new, dict) and old.get("type") == new.get("type"):
        return [d for key in old | new for d in differences(old.get(key), new.get(key), key)]
    if isinstance(old, dict) and isinstance(new, dict):
        old, new = old.get("type"), new.get("type")
    if old == new:
        return []
    return [f"{name} (was {old}, now {new})" if len(f"{old}{new}") < 80 else name]


def continuing(job: Job, saved: Any, path: Any) -> Job:
    """The job that goes on from a saved run, or a refusal that names what differs."""
    then = saved.request | saved.problem.to_dict() | {"seeds": len(saved.arrays["keys"])}
    now = job.request | job.problem.to_dict() | {"seeds": len(job.keys)}
    changed = differences(then, now)
    if then["seeds"] == now["seeds"] and not np.array_equal(saved.arrays["keys"], job.keys):
        changed.append("keys (the random seed)")
    if job.steps < saved.steps:
        changed.append(f"steps ({saved.steps} are done, now {job.steps})")
    if changed:
        raise ValueError(
            f"cannot resume {path}, since settings differ: {', '.join(changed)}; "
            "repeat the saved settings, or start anew elsewhere"
        )
    # The saved agent has the derived threshold. More steps may have raised the default capacities.
    old, new = (getattr(a.features, "twin", a.features) for a in (saved.agent, job.agent))
    room = {name: max(getattr(old, name), getattr(new, name)) for name in old.capacities}
    return dataclasses.replace(job, agent=saved.agent.replace(**room))
