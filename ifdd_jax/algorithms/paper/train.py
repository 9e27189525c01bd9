"""`train`: many seeds of one agent in one environment."""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np

from ..._backend.defaults import Device
from ..._backend.keys import Keys, raw_keys, typed
from ..._backend.pytrees import Array, is_traced, lane
from ..._backend.threads import meanwhile
from ...experience.evaluation import evaluate
from ...experience.in_parts import as_in_the_paper
from ...experience.python_envs import AnyEnvironment, staffed
from ...experience.simulator import Simulator
from ...experience.steps import Scores
from ...features.base import Snapshot
from ...features.ifdd.settings import IFDD
from ...features.initial import Initial
from ...results.run import Run, Timing
from ...running.driver import Callback, Driver, report, tell_if_slow
from ...running.plan import Budget
from ...running.resuming import continuing, saved_run
from ...running.seed_group import SELECTING, readings, selection
from ...saving import snapshots
from ...saving.archive import PathLike
from ...saving.snapshots import read_table
from . import loop
from .agent import Agent
from .group import TrainingGroup
from .head_start import Start, head_start
from .loop import TrainingState
from .model import stopped_by
from .plan import TrainingPlan

TRIAL_SEEDS, TRIAL_STEPS = 4, 10_000


def train(
    env: AnyEnvironment,
    agent: Agent,
    keys: Keys,
    *,
    steps: int,
    num_envs: int = 1,
    checkpoints: int | None = None,
    eval_episodes: int = 20,
    save: PathLike | None = None,
    resume: bool = False,
    progress: bool = False,
    devices: Sequence[Device] | None = None,
    callback: Callback | None = None,
    start: Start | None = None,
) -> Run:
    """Train one independent learner for each key, on exactly `steps` transitions each.

    Args:
        env: a JAX environment, or one from `from_gymnasium` or `from_gymnax`.
        agent: the settings; each hyperparameter is one number, or one for each key.
        keys: one key, or a row of them.
        steps: the transitions of one learner, over all of its episodes.
        num_envs: the parallel episodes that feed each learner.
        checkpoints: how often the greedy policy is evaluated; 10 by default.
        eval_episodes: the episodes of each evaluation; with 0 the scores are NaN.
        save: a file to save the run in as it goes, at the end, and on Ctrl-C or SIGTERM.
        resume: go on from `save` if it exists. Only `steps` may differ.
        progress: show a progress bar.
        devices: the devices to spread the seeds over; by default, the CPU unless they are many.
        callback: called with the `Run` so far at each checkpoint; returning True stops it.
        start: a list of conjunctions to begin with, or an earlier `Policy` with these variables.

    With a JAX environment, `jit` and `vmap` can wrap it. iFDD then discovers on the device.

    Returns:
        A `Run` with the curves, weights and features of every seed.

    Example:
        >>> import jax, ifdd_jax as ifdd
        >>> env, agent = ifdd.envs.make("blocksworld"), ifdd.Agent(ifdd.IFDD(threshold=2.5))
        >>> ifdd.train(env, agent, jax.random.split(jax.random.key(0), 2), steps=500).returns.shape
        (2, 10)
    """
    env = as_in_the_paper(env)
    budget = Budget.checked(env, raw_keys(keys), steps, num_envs, checkpoints, eval_episodes)
    plan = TrainingPlan.of(budget, agent, head_start(start, budget.problem))
    # Inside `jit`, even an operation on constants is traced.
    if is_traced((budget.keys, agent, jax.lax.stop_gradient(jax.device_put(np.int32(0))))):
        if resume or progress or any(x is not None for x in (save, devices, callback)):
            raise ValueError(
                "save, resume, progress, devices and callback cannot be used under jit or vmap"
            )
        if isinstance(agent.features, IFDD) and agent.features.on_host:  # It finds the same.
            plan = TrainingPlan.of(budget, agent.replace(on_device=True), plan.start)
        return _train_traced(plan)

    plan = plan.replace(budget=dataclasses.replace(budget, keys=np.asarray(budget.keys)))
    if saved := saved_run(save, resume):
        plan = continuing(plan, saved, save)
    plan.deal(devices)  # Refuses a plan that is too large, before any trial is spent on it.
    tell_if_slow(plan, devices)
    with staffed(env):
        plan = _calibrated(plan, lambda _: typical_error(plan, devices))
        return report(_driver(plan, devices, saved).run(save, progress, callback))


def _calibrated(plan: TrainingPlan, trial: Callable[[str], float]) -> TrainingPlan:
    features = plan.agent.features.calibrated(plan.spec.sizes, trial)
    return plan.replace(agent=plan.agent.replace(features=features))


def _driver(plan: TrainingPlan, devices: Sequence[Device] | None, saved: Run | None) -> Driver:
    """The driver of a plan, after the run that its features follow, if there is one."""
    led, leader = None, plan.agent.features.leader
    if leader is not None:
        agent = leader if isinstance(leader, Agent) else plan.agent.replace(features=leader)
        budget = _unwatched(plan.budget, plan.budget.keys, plan.budget.steps, 1)
        ahead = TrainingPlan.of(budget, agent, plan.start)
        first = _driver(ahead, devices, None).attempt()
        first.warn()
        led = read_table(first.agent.features, first.problem, first.arrays)
    return Driver(plan, functools.partial(TrainingGroup, plan, led), devices, saved)


def _unwatched(budget: Budget, keys: Array, steps: int, checkpoints: int) -> Budget:
    """The budget of a supporting run, without evaluation."""
    checkpoints = min(checkpoints, math.ceil(steps / budget.num_envs))
    return Budget.checked(budget.env, keys, steps, budget.num_envs, checkpoints, 0)


def typical_error(plan: TrainingPlan, devices: Sequence[Device] | None = None) -> float:
    """The mean |δ| of a short trial on the initial features, whatever the keys and steps."""
    agent = jax.tree.map(lambda x: float(np.median(x)), plan.agent.replace(features=Initial()))
    keys = np.asarray(raw_keys(jax.random.split(typed(np.zeros(2, np.uint32)), TRIAL_SEEDS)))
    short = TrainingPlan.of(_unwatched(plan.budget, keys, TRIAL_STEPS, 5), agent)
    trial = _driver(short, devices, None).attempt()
    if trial.diverged.all():
        raise ValueError("the trial that derives the threshold diverged; lower step_size")
    return float(trial.td_errors[~trial.diverged].mean())


def _train_traced(plan: TrainingPlan) -> Run:
    """The same loop as the driver's, as one JAX computation."""
    spec, budget, world = plan.spec, plan.budget, plan.budget.world
    if plan.agent.features.on_host or not isinstance(world, Simulator):
        raise ValueError(
            "train cannot run under jit or vmap with a Python simulator or with Random features, "
            "which live on the host; pass all keys to one call"
        )

    def trial(setting: str) -> float:
        if is_traced(plan.agent):
            raise ValueError(f"with traced settings, no trial can derive the {setting}; give one")
        return meanwhile(lambda: typical_error(plan)).result()  # Another thread is not traced.

    plan = _calibrated(plan, trial)
    plan.require_memory(len(budget.keys), ())
    ranges = np.array([(0, *budget.checkpoints[:-1]), budget.checkpoints], np.int32).T

    def one_seed(agent: Agent, key: jax.Array) -> Snapshot:
        def to_checkpoint(state: TrainingState, steps: jax.Array) -> tuple[TrainingState, Snapshot]:
            state = loop.advance(spec, agent, key, state, steps[0], steps[1])
            now, scores = loop.standing(state), Scores(*[jnp.float32(np.nan)] * 3)
            if budget.eval_episodes:
                when = steps[1], jnp.int32(world.horizon)
                scores, fault = evaluate(world, budget.eval_episodes, True, key, *now[:2], *when)
                state = state._replace(model=stopped_by(state.model, fault))
            return state, readings(loop.standing(state), scores)

        first = loop.init(spec, agent, key, None, plan.start)
        state, curves = jax.lax.scan(to_checkpoint, first, jnp.asarray(ranges))
        last, curves["planned"] = lane(curves, -1), jnp.int32(budget.steps)
        if budget.eval_episodes and len(budget.keys) > 1:
            when = *loop.standing(state)[:2], jnp.int32(SELECTING), jnp.int32(world.horizon)
            last = evaluate(world, budget.eval_episodes, True, key, *when)[0]._asdict()
        return snapshots.flatten(loop.parts(state) | {"curves": curves, "keys": key}) | selection(
            last
        )

    arrays = jax.vmap(one_seed)(plan.per_seed, jnp.asarray(budget.keys))
    return Run(
        arrays, plan.agent, budget.problem, plan.request, budget.steps, budget.checkpoints, Timing()
    )
