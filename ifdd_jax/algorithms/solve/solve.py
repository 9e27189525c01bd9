"""`solve`: a good policy from a simulator, with nothing to tune."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Collection, Sequence
from typing import cast

import jax
import numpy as np

from ..._backend.defaults import Device
from ..._backend.devices import Placement
from ..._backend.keys import Keys, raw_keys
from ..._backend.pytrees import is_traced
from ..._backend.threads import plain_blas
from ...analysis.functions import policy_behind
from ...envs.base import whole
from ...envs.check import check_attributes
from ...experience.extended import extended
from ...experience.python_envs import AnyEnvironment, PythonEnvironment, staffed
from ...experience.simulator import Simulator
from ...features.conditions.discovery import SEGMENT
from ...results.policy import Policy
from ...results.run import Request, Run
from ...running.driver import Callback, Driver, report, tell_if_slow
from ...running.plan import Budget
from ...running.resuming import continuing, saved_run
from ...running.seed_group import SeedGroup
from ...saving.archive import PathLike
from ...settings import Hyperparameter, Plain
from ..q_lambda.group import SolvingGroup
from ..q_lambda.plan import SolvingPlan, default_envs
from ..q_lambda.planning import planner_plan
from ..q_lambda.solver import Solver
from .decisions import Decisions, arranged, check_choices, decide, decided_before
from .formulas import FormulaCandidate
from .model_based import ModelBasedCandidate
from .objects import ObjectCandidate
from .race import Candidate, Race
from .sharing import SharingGroup, SharingPlan, is_too_large, plan_sharing
from .starts import Given, Start, StartCandidate, imitation
from .warm_up import before_binning

STEPS, EVAL_EPISODES = 1_000_000, 20


@dataclasses.dataclass(frozen=True, eq=False)
class RacingPlan(SolvingPlan):
    """With the user's start, if any."""

    start: Start | None = None
    start_policy: Policy | None = None  # the start, or its imitation
    objects: Callable[[Race], Candidate] | None = None

    @property
    def rule(self) -> Callable | None:
        given = self.start.given if self.start else None
        return None if isinstance(given, Policy) else given


def _with_a_model(plan: RacingPlan, solver: Solver) -> RacingPlan:
    """The plan of a run that keeps its real steps, and whose table has room for a planner's."""
    budget, own, env = plan.budget, plan.agent.features.max_features or 0, plan.budget.env
    world = budget.world if isinstance(env, PythonEnvironment) else Simulator(env, values=True)
    given = budget.problem, getattr(env, "_dependent", False), budget.keys, budget.steps
    room = max(own, planner_plan(*given, solver).agent.features.max_features or 0)
    return plan.replace(
        budget=dataclasses.replace(budget, raw_values=True, world=world),
        agent=plan.agent.replace(max_features=room),
        most=own,
        planning=planner_plan(*given, solver.replace(max_features=room), plan.probe.offset),
    )


def _start_policy(
    start: Start, plan: SolvingPlan, decisions: Decisions, saved: Run | None, solver: Solver
) -> Policy:
    if isinstance(start.given, Policy):
        return start.given
    if saved:
        return saved.imitation or saved.policy()
    assert decisions.warm_up and decisions.warm_up.labels is not None
    return imitation(plan, decisions.warm_up.labels, solver.features.max_features)


@plain_blas
def plan_run(
    env: AnyEnvironment | Sequence[AnyEnvironment],
    keys: Keys,
    steps: int,
    num_envs: int | None,
    checkpoints: int | None,
    eval_episodes: int | None,
    model: bool | None = None,
    start: Given | None = None,
    *,
    settings: Plain,
    saved: Run | None = None,
    without: Collection[str] = (),
    objects: bool | None = None,
) -> RacingPlan | SharingPlan:
    """Check a request, take the steps of the warm-up, `decide`, and fill in the defaults."""
    raw, solver = np.asarray(raw_keys(keys)), Solver().replace(**settings)
    steps = whole("steps", steps)
    num_envs = default_envs(steps) if num_envs is None else num_envs
    episodes = EVAL_EPISODES if eval_episodes is None else eval_episodes

    def budget_in(env: AnyEnvironment) -> Budget:
        budget = Budget.checked(env, raw, steps, num_envs, checkpoints, episodes, SEGMENT)
        thrifty = eval_episodes is None and isinstance(env, PythonEnvironment)
        return budget.thrifty(SEGMENT) if thrifty else budget

    if objects not in (None, True, False):
        raise ValueError(f"objects must be True, False or None, not {objects!r}")
    envs = list(env) if isinstance(env, list | tuple) else [cast(AnyEnvironment, env)]
    for each in envs:
        check_attributes(before_binning(each))
    if len(envs) != 1 and objects is False:
        raise ValueError("only shared rules learn from several instances; leave objects out")
    if len(envs) != 1 or objects or (objects is None and is_too_large(before_binning(envs[0]))):
        if model:
            raise ValueError("where shared rules learn alone, there is no model; leave model out")
        return plan_sharing(envs, budget_in, solver, start, saved)
    env, without = envs[0], [*without, *["objects"] * (objects is False)]
    begin = None if start is None else Start.of(start, env)
    env = arranged(env, saved.problem if saved else begin.problem if begin else None)
    outline = before_binning(env)
    SolvingPlan.of(budget_in(outline), solver)  # Refuses bad settings before any step.
    check_choices(outline, model, without)
    if saved:
        decisions = decided_before(env, steps, model, begin, saved)
    else:
        decisions = decide(env, steps, model, begin, without, solver.discount)
    budget = budget_in(extended(decisions.env, decisions.probe.derived))
    direct = Solver().replace(**decisions.settings | settings)
    plan = RacingPlan.of(budget, direct, decisions.binning, decisions.probe)
    facts = Plain(probe=decisions.probe.as_dict(), decisions=decisions.reasons)
    if decisions.model or begin or decisions.probe.formula or decisions.probe.objects:
        facts |= {"model": decisions.model, "start": begin is not None}
    plan = plan.replace(
        request=Request(plan.request | facts),
        trials=decisions.trials,
        warm_up=decisions.transitions,
        is_uniform=bool(decisions.warm_up and decisions.warm_up.random.all()),
    )
    plan = _with_a_model(plan, solver) if decisions.model else plan
    policy = begin and _start_policy(begin, plan, decisions, saved, solver)
    if decisions.world:
        given = decisions.world, decisions.warm_up and decisions.warm_up.sampled
        plan = plan.replace(objects=functools.partial(ObjectCandidate, *given))
    return plan.replace(start=begin, start_policy=policy)


def solve(
    env: AnyEnvironment | Sequence[AnyEnvironment],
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
    objects: bool | None = None,
    **settings: Hyperparameter,
) -> Run:
    """Learn a policy from a simulator, for each key, with nothing to tune.

    Args:
        env: a JAX environment, or one from `from_gymnasium`, `from_gymnax` or `from_rddl`. Or a
            list of instances with objects, for rules that hold in all.
        keys: one key, or a row of them.
        steps: each seed's real steps, met exactly. Those of the warm-up and of trials count.
        num_envs: the parallel episodes of a seed; by default it follows `steps`, up to 16.
        checkpoints: how often the greedy policy is evaluated; up to 10 by default.
        eval_episodes: the episodes of each evaluation; by default 20, or in a Python simulator as
            many as are in proportion to `steps`.
        save: a file to save the run in as it goes, at the end, and on Ctrl-C or SIGTERM.
        resume: go on from `save` if it exists.
        progress: show a progress bar.
        devices: the devices to spread the seeds over; by default, the CPU unless they are many.
        callback: called with the `Run` so far at each checkpoint; returning True stops it.
        model: whether to plan in a learned model too; by default, below a million steps.
        start: a function of the observation, a `Policy` or a log. It leads the first steps, and is
            the result unless another policy is shown to be better.
        objects: whether to learn rules that all objects share. By default they race the other
            learners, if the environment has objects. With True they have all the steps.
        settings: none is needed. `discount` replaces the environment's, and `max_features` is a
            ceiling on the policy's size. The page on `solve` lists the others.

    Returns:
        A `Run`, whose `policy(seed)` is the result.

    Example:
        >>> import jax, ifdd_jax as ifdd
        >>> run = ifdd.solve(ifdd.envs.make("inventory"), jax.random.key(0), steps=800)
        >>> run.real_steps["probe"], run.real_steps["learning"]
        (80, 720)
    """
    if is_traced((keys, settings, jax.lax.stop_gradient(jax.device_put(np.int32(0))))):
        raise ValueError(
            "solve discovers on the host, so it cannot be traced; give it all the keys"
        )
    saved, start = saved_run(save, resume), policy_behind(start) or start
    num_envs = saved.request["num_envs"] if saved and num_envs is None else num_envs
    with contextlib.ExitStack() as stack:
        for each in env if isinstance(env, list | tuple) else [env]:
            stack.enter_context(staffed(cast(AnyEnvironment, each)))
        given = steps, num_envs, checkpoints, eval_episodes, model, start
        plan = plan_run(env, keys, *given, settings=settings, saved=saved, objects=objects)
        if saved:
            memory, plan = cast(Solver, plan.agent).memory, continuing(plan, saved, save)
            if "memory.written" not in saved.arrays:
                plan = plan.replace(agent=plan.agent.replace(memory=memory))
        return execute_plan(plan, save, progress, devices, callback, saved)


def _group_of(plan: RacingPlan | SharingPlan) -> Callable[[Placement, np.ndarray], SeedGroup]:
    if isinstance(plan, SharingPlan):
        return functools.partial(SharingGroup, plan)
    entrants, start = list[Callable[[Race], Candidate]](), plan.start
    if plan.planning:
        logged = start.logged(plan.budget.problem) if start else None
        entrants.append(functools.partial(ModelBasedCandidate, plan.planning, logged))
    entrants += filter(None, [FormulaCandidate if plan.probe.formula else None, plan.objects])
    if start and plan.start_policy:
        entrants.append(functools.partial(StartCandidate, start, plan.start_policy))
    return (
        functools.partial(Race, plan, entrants)
        if entrants
        else functools.partial(SolvingGroup, plan)
    )


@plain_blas
def execute_plan(
    plan: RacingPlan | SharingPlan,
    save: PathLike | None,
    progress: bool,
    devices: Sequence[Device] | None = None,
    callback: Callback | None = None,
    saved: Run | None = None,
) -> Run:
    """`solve`, after `plan_run`."""
    group = _group_of(plan)
    driver = Driver(plan, group, devices, saved)
    tell_if_slow(plan, devices)
    return report(driver.run(save, progress, callback))
