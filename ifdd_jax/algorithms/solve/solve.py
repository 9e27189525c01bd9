"""`solve`: a good policy from a simulator, with nothing to tune."""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence

import jax
import numpy as np

from ..._backend.fusion import Device
from ..._backend.keys import Keys, raw_keys
from ..._backend.pytrees import is_traced
from ...analysis.functions import policy_behind
from ...envs.base import whole
from ...envs.check import check_attributes
from ...experience.extended import extended
from ...experience.in_parts import autoregressively, jointly, parts_of
from ...experience.python_envs import AnyEnvironment, PythonEnvironment, staffed
from ...experience.rebinning import FITTING_STEPS, Rebinnable
from ...experience.simulator import Simulator
from ...features.conditions.discovery import SEGMENT
from ...features.conditions.table import MAX_ROWS
from ...model.environment import Model
from ...model.inputs import obstacle
from ...results.policy import Policy
from ...results.run import Request, Run
from ...running.driver import Callback, Driver, report, tell_if_slow
from ...running.plan import Budget
from ...running.resuming import continuing, saved_run
from ...saving.archive import PathLike
from ...settings import Hyperparameter
from ...spaces.parts import JOINT
from .group import SolvingGroup
from .model_based import Means, ModelBasedGroup
from .plan import SolvingPlan, default_envs
from .planning import planner_plan
from .probing import Probe
from .solver import Solver
from .starts import Given, Start

STEPS, EVAL_EPISODES = 1_000_000, 20
FEW_STEPS = 1000, 200_000  # the budgets that get a model by default
FEW_VALUES = 256  # A variable with more numbers whole states, which rules cannot tell apart.
# The shares of the steps in which the result is compared with the direct learner, and with a start.
RIVALRY, TRIAL, MOST_TRIAL = 0.08, 0.2, 40_000
RIVAL_STEPS = 30_000  # With fewer, the direct learner is seldom ahead, and a trial tells little.
IMITATING = 400  # further features, for following a start
BINNING = 0.1  # the share of the steps that may go to placing bins


def _binned(
    env: AnyEnvironment, steps: int, saved: Run | None, start: Given | None
) -> tuple[AnyEnvironment, int]:
    """The environment with all its bins, and the steps that they took."""
    if not isinstance(env, Rebinnable) or not any(env.open_bins):
        return env, 0
    earlier = saved or (
        start if isinstance(start, Policy) and not start.problem.actions.logged else None
    )
    if earlier and len(earlier.variables) == len(env.open_bins):
        choices = zip(earlier.variables, env.outlined().variables, env.open_bins, strict=True)
        kept = [old if is_open else own for old, own, is_open in choices]
        return env.binned_as(kept), int(np.max(saved.arrays.get("steps.bins", 0))) if saved else 0
    taken = min(FITTING_STEPS, math.ceil(BINNING * steps))
    return env.fitted(taken), taken


def _modelled(budget: Budget, model: bool | None, saved: Run | None, suited: bool) -> bool:
    """Whether to learn a model: as asked, or as saved, or by default where one is `suited`."""
    if model not in (None, True, False):
        raise ValueError(f"model must be True, False or None, not {model!r}")
    if model and (cause := obstacle(budget.problem, True)):
        raise ValueError(
            f"no model can be learned of this problem, since {cause}; give model=False"
        )
    if model is not None or saved:
        return bool(saved.request.get("model") if saved and model is None else model)
    few = FEW_STEPS[0] <= budget.steps <= FEW_STEPS[1] and max(budget.problem.sizes) <= FEW_VALUES
    possible = not obstacle(budget.problem, False) and not isinstance(budget.env, Model)
    return few and suited and possible


def _visiting(
    plan: SolvingPlan, solver: Solver, modelled: bool, start: Given | None
) -> SolvingPlan:
    """The plan of a run that keeps its real steps, and whose table has room for what leads it."""
    budget, own, planning = plan.budget, plan.agent.features.max_features or 0, None
    env, room = budget.env, [own]
    world = budget.world if isinstance(env, PythonEnvironment) else Simulator(env, values=True)
    if start is not None and solver.features.max_features is None:
        room.append(len(start.weights) if isinstance(start, Policy) else own + IMITATING)
    if modelled:
        given = budget.problem, getattr(env, "_dependent", False), budget.keys, budget.steps
        room.append(planner_plan(*given, solver).agent.features.max_features or 0)
        planning = planner_plan(*given, solver.replace(max_features=min(max(room), MAX_ROWS - 1)))
    shares = RIVALRY * (modelled and budget.steps > RIVAL_STEPS), TRIAL * (start is not None)
    return plan.replace(
        budget=dataclasses.replace(budget, raw_values=True, world=world),
        agent=plan.agent.replace(max_features=min(max(room), MAX_ROWS - 1)),
        request=Request(plan.request | {"model": modelled, "start": start is not None}),
        trials=tuple(min(MOST_TRIAL, int(x * budget.steps)) for x in shares),
        most=own,
        planning=planning,
    )


def plan_run(
    env: AnyEnvironment,
    keys: Keys,
    steps: int,
    num_envs: int | None,
    checkpoints: int | None,
    eval_episodes: int | None,
    saved: Run | None = None,
    model: bool | None = None,
    start: Given | None = None,
    **settings: Hyperparameter,
) -> SolvingPlan:
    """Check a request, and fill in its defaults."""
    raw, solver = np.asarray(raw_keys(keys)), Solver().replace(**settings)
    num_envs = default_envs(whole("steps", steps)) if num_envs is None else num_envs
    check_attributes(env.outlined() if isinstance(env, Rebinnable) else env)
    if parts := parts_of(env):
        few = len(parts) == 1 or (parts.count <= JOINT and not parts.continuous)
        env = (
            jointly(env)
            if (few if saved is None else not saved.problem.actions.autoregressive)
            else autoregressively(env)
        )
    env, binning = _binned(env, whole("steps", steps), saved, start)
    episodes = EVAL_EPISODES if eval_episodes is None else eval_episodes

    def budget_in(env: AnyEnvironment) -> Budget:
        budget = Budget.checked(env, raw, steps, num_envs, checkpoints, episodes, SEGMENT)
        thrifty = eval_episodes is None and isinstance(env, PythonEnvironment)
        return budget.thrifty(SEGMENT) if thrifty else budget

    budget = budget_in(env)
    SolvingPlan.of(budget, solver)  # Refuses bad settings before any step is taken.
    probe = Probe.of_run(saved) if saved else Probe.of(env, budget.steps)
    if (
        isinstance(start, Policy)
        and not saved
        and Start(start).fits(budget.problem.deriving(start.derived))
    ):
        probe = probe._replace(derived=start.derived)
    elif start is not None and not saved:
        probe = probe._replace(derived=())
    seeks = start is None and probe.must_seek(budget.problem)
    modelled = _modelled(budget, model, saved, suited=not (probe.remembers or seeks))
    if probe.derived and not modelled:
        budget = budget_in(extended(env, probe.derived))
    direct = Solver().replace(**probe.defaults(env) | settings)
    plan = SolvingPlan.of(budget, direct, binning, probe)
    return _visiting(plan, solver, modelled, start) if modelled or start is not None else plan


def solve(
    env: AnyEnvironment,
    keys: Keys,
    *,
    steps: int = STEPS,
    num_envs: int | None = None,
    checkpoints: int | None = None,
    eval_episodes: int | None = None,
    save: PathLike | None = None,
    resume: bool = False,
    progress: bool = False,
    devices: Sequence[Device] | None = None,
    callback: Callback | None = None,
    model: bool | None = None,
    start: Given | None = None,
    **settings: Hyperparameter,
) -> Run:
    """Learn a policy for each key, from exactly `steps` transitions each, those for bins included.

    The options are those of `train`. `num_envs` follows the steps by default, up to 16. A
    checkpoint plays 20 episodes by default; in a Python simulator, their steps follow `steps`.

    Args:
        model: whether to learn a model of the problem and plan in it; by default, if steps are few.
        start: a function of the observation, a `Policy` or a log. It leads the first steps, and is
            kept unless the result does as well.
        settings: none is needed. `discount` replaces the environment's, and `max_features` is a
            ceiling on the policy's size. The others are the fields of `Solver`.
    """
    if is_traced((keys, settings, jax.lax.stop_gradient(jax.device_put(np.int32(0))))):
        raise ValueError(
            "solve discovers on the host, so it cannot be traced; give it all the keys"
        )
    saved, start = saved_run(save, resume), policy_behind(start) or start
    num_envs = saved.request["num_envs"] if saved and num_envs is None else num_envs
    with staffed(env):
        plan = plan_run(
            env, keys, steps, num_envs, checkpoints, eval_episodes, saved, model, start, **settings
        )
        if saved:
            memory, plan = plan.agent.memory, continuing(plan, saved, save)
            if "memory.written" not in saved.arrays:
                plan = plan.replace(agent=plan.agent.replace(memory=memory))
        return execute_plan(plan, save, progress, devices, callback, saved, start)


def execute_plan(
    plan: SolvingPlan,
    save: PathLike | None,
    progress: bool,
    devices: Sequence[Device] | None = None,
    callback: Callback | None = None,
    saved: Run | None = None,
    start: Given | None = None,
) -> Run:
    """`solve`, after `plan_run`, which has taken the steps for the bins and the probe."""
    group: Callable = functools.partial(SolvingGroup, plan)
    if plan.budget.raw_values:
        start_from = None if start is None else Start.of(start, plan.budget.problem)
        group = functools.partial(ModelBasedGroup, plan, Means(plan.planning, start_from))
    driver = Driver(plan, group, devices, saved)
    tell_if_slow(plan, devices)
    return report(driver.run(save, progress, callback))
