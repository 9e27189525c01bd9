"""`solve`: a good policy from a simulator, with nothing to tune."""

import functools
from collections.abc import Sequence

import jax
import numpy as np

from ..._backend.fusion import Device
from ..._backend.keys import Keys, raw_keys
from ..._backend.pytrees import is_traced
from ...envs.base import whole
from ...envs.check import check_attributes
from ...experience.in_parts import in_turn, jointly, parts_of
from ...experience.python_envs import AnyEnvironment
from ...experience.rebinning import Rebinnable
from ...features.conditions.discovery import STRETCH
from ...results.run import Run
from ...running.driver import Callback, Driver, report, tell_if_slow
from ...running.plan import Budget
from ...running.resuming import continuing, saved_run
from ...saving.archive import PathLike
from ...settings import Hyperparameter
from ...spaces.parts import JOINT
from .group import SolvingGroup
from .plan import SolvingPlan, default_envs
from .solver import Solver

STEPS = 1_000_000


def planned(
    env: AnyEnvironment,
    keys: Keys,
    steps: int,
    num_envs: int | None,
    checkpoints: int | None,
    eval_episodes: int,
    saved: Run | None = None,
    **settings: Hyperparameter,
) -> SolvingPlan:
    """Check a request, and fill in its defaults."""
    raw, solver = np.asarray(raw_keys(keys)), Solver().replace(**settings)
    num_envs = default_envs(whole("steps", steps)) if num_envs is None else num_envs
    check_attributes(env)
    if parts := parts_of(env):
        few = len(parts) == 1 or (parts.count <= JOINT and not parts.continuous)
        env = (
            jointly(env)
            if (few if saved is None else not saved.problem.actions.turns)
            else in_turn(env)
        )
    env = env.fitted() if isinstance(env, Rebinnable) else env
    budget = Budget.checked(env, raw, steps, num_envs, checkpoints, eval_episodes, STRETCH)
    return SolvingPlan.of(budget, solver)


def solve(
    env: AnyEnvironment,
    keys: Keys,
    *,
    steps: int = STEPS,
    num_envs: int | None = None,
    checkpoints: int | None = None,
    eval_episodes: int = 20,
    save: PathLike | None = None,
    resume: bool = False,
    progress: bool = False,
    devices: Sequence[Device] | None = None,
    callback: Callback | None = None,
    **settings: Hyperparameter,
) -> Run:
    """Learn a policy for each key, from exactly `steps` transitions each.

    The options are those of `train`. `num_envs` follows the steps by default, up to 16.

    Args:
        settings: none is needed. `discount` replaces the environment's, and `max_features` is a
            ceiling on the policy's size. The others are the fields of `Solver`.
    """
    if is_traced((keys, settings, jax.lax.stop_gradient(jax.device_put(np.int32(0))))):
        raise ValueError(
            "solve discovers on the host, so it cannot be traced; give it all the keys"
        )
    saved = saved_run(save, resume)
    num_envs = saved.request["num_envs"] if saved and num_envs is None else num_envs
    plan = planned(env, keys, steps, num_envs, checkpoints, eval_episodes, saved, **settings)
    if saved:
        memory, plan = plan.agent.memory, continuing(plan, saved, save)
        if "memory.written" not in saved.arrays:
            plan = plan.replace(agent=plan.agent.replace(memory=memory))
    driver = Driver(plan, functools.partial(SolvingGroup, plan), devices, saved)
    tell_if_slow(plan, devices)
    return report(driver.run(save, progress, callback))
