"""`solve`: a good policy from a simulator, with nothing to tune."""

import dataclasses
import functools
from collections.abc import Callable, Collection, Sequence

import jax
import numpy as np

from ..._backend.fusion import Device
from ..._backend.keys import Keys, raw_keys
from ..._backend.pytrees import is_traced
from ...analysis.functions import policy_behind
from ...envs.base import whole
from ...envs.check import check_attributes
from ...experience.extended import extended
from ...experience.python_envs import AnyEnvironment, PythonEnvironment, staffed
from ...experience.rebinning import Rebinnable
from ...experience.simulator import Simulator
from ...features.conditions.discovery import SEGMENT
from ...features.conditions.table import MAX_ROWS
from ...results.policy import Policy
from ...results.run import Request, Run
from ...running.driver import Callback, Driver, report, tell_if_slow
from ...running.plan import Budget
from ...running.resuming import continuing, saved_run
from ...saving.archive import PathLike
from ...settings import Hyperparameter
from ..q_lambda.group import SolvingGroup
from ..q_lambda.plan import SolvingPlan, default_envs
from ..q_lambda.planning import planner_plan
from ..q_lambda.solver import Solver
from .decisions import Decisions, decide
from .model_based import ModelBasedCandidate
from .race import Candidate, Race
from .starts import Given, Start, StartCandidate

STEPS, EVAL_EPISODES = 1_000_000, 20
IMITATING = 400  # further features, for following a start


def _with_candidates(
    plan: SolvingPlan, solver: Solver, decisions: Decisions, start: Given | None
) -> SolvingPlan:
    """The plan of a run that keeps its real steps, and whose table has room for what leads it."""
    budget, own, planning = plan.budget, plan.agent.features.max_features or 0, None
    env, room = budget.env, [own]
    world = budget.world if isinstance(env, PythonEnvironment) else Simulator(env, values=True)
    if start is not None and solver.features.max_features is None:
        room.append(len(start.weights) if isinstance(start, Policy) else own + IMITATING)
    if decisions.model:
        given = budget.problem, getattr(env, "_dependent", False), budget.keys, budget.steps
        room.append(planner_plan(*given, solver).agent.features.max_features or 0)
        planning = planner_plan(*given, solver.replace(max_features=min(max(room), MAX_ROWS - 1)))
    return plan.replace(
        budget=dataclasses.replace(budget, raw_values=True, world=world),
        agent=plan.agent.replace(max_features=min(max(room), MAX_ROWS - 1)),
        request=Request(plan.request | {"model": decisions.model, "start": start is not None}),
        trials=decisions.trials,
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
    without: Collection[str] = (),
    **settings: Hyperparameter,
) -> SolvingPlan:
    """Check a request, `decide` on the abilities, and fill in the defaults."""
    raw, solver = np.asarray(raw_keys(keys)), Solver().replace(**settings)
    steps = whole("steps", steps)
    num_envs = default_envs(steps) if num_envs is None else num_envs
    check_attributes(env.outlined() if isinstance(env, Rebinnable) else env)
    episodes = EVAL_EPISODES if eval_episodes is None else eval_episodes

    def budget_in(env: AnyEnvironment) -> Budget:
        budget = Budget.checked(env, raw, steps, num_envs, checkpoints, episodes, SEGMENT)
        SolvingPlan.of(budget, solver)  # Refuses bad settings.
        thrifty = eval_episodes is None and isinstance(env, PythonEnvironment)
        return budget.thrifty(SEGMENT) if thrifty else budget

    decisions = decide(env, steps, budget_in, saved, model, start, without)
    budget, direct = decisions.budget, Solver().replace(**decisions.settings | settings)
    if decisions.derived:
        budget = budget_in(extended(budget.env, decisions.derived))
    plan = SolvingPlan.of(budget, direct, decisions.binning, decisions.probe)
    if decisions.model or start is not None:
        return _with_candidates(plan, solver, decisions, start)
    return plan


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
    """Learn a policy from a simulator, for each key, with nothing to tune.

    Args:
        env: a JAX environment, or one from `from_gymnasium` or `from_gymnax`.
        keys: one key, or a row of them.
        steps: each seed's real steps, met exactly. Those for bins, the probe and trials count.
        num_envs: the parallel episodes of a seed; by default it follows `steps`, up to 16.
        checkpoints: how often the greedy policy is evaluated; up to 10 by default.
        eval_episodes: the episodes of each evaluation; by default 20, or in a Python simulator as
            many as are in proportion to `steps`.
        save: a file to save the run in as it goes, at the end, and on Ctrl-C or SIGTERM.
        resume: go on from `save` if it exists.
        progress: show a progress bar.
        devices: the devices to spread the seeds over; by default, all of this process.
        callback: called with the `Run` so far at each checkpoint; returning True stops it.
        model: whether to learn a world model and plan in it; by default, if steps are few.
        start: a function of the observation, a `Policy` or a log. It leads the first steps, and is
            kept unless the result does as well.
        settings: none is needed. `discount` replaces the environment's, and `max_features` is a
            ceiling on the policy's size. The page on `solve` lists the others.

    Returns:
        A `Run`, whose `policy(seed)` is the result.

    Example:
        >>> import jax, ifdd_jax as ifdd
        >>> run = ifdd.solve(ifdd.envs.make("inventory"), jax.random.key(0), steps=800)
        >>> run.real_steps["learning"]
        800
    """
    if is_traced((keys, settings, jax.lax.stop_gradient(jax.device_put(np.int32(0))))):
        raise ValueError(
            "solve discovers on the host, so it cannot be traced; give it all the keys"
        )
    Solver().replace(**settings)  # Refuses an unknown one by its name.
    saved, start = saved_run(save, resume), policy_behind(start) or start
    num_envs = saved.request["num_envs"] if saved and num_envs is None else num_envs
    with staffed(env):
        plan = plan_run(
            env,
            keys,
            steps,
            num_envs,
            checkpoints,
            eval_episodes,
            saved,
            model,
            start,
            (),
            **settings,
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
    begin = None if start is None else Start.of(start, plan.budget.problem)
    entrants = list[Callable[[Race], Candidate]]()
    if plan.planning:
        logged = begin.logged if begin else None
        entrants.append(functools.partial(ModelBasedCandidate, plan.planning, logged))
    if begin:
        entrants.append(functools.partial(StartCandidate, begin))
    group: Callable = functools.partial(SolvingGroup, plan)
    if entrants:
        group = functools.partial(Race, plan, entrants)
    driver = Driver(plan, group, devices, saved)
    tell_if_slow(plan, devices)
    return report(driver.run(save, progress, callback))
