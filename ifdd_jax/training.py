"""`train`: many seeds of one agent in one environment."""

import dataclasses
import logging
import os
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from . import loop, snapshots, storage
from .agent import Agent
from .driver import Driver, deal
from .envs.base import MAX_STEPS
from .evaluation import Scores, evaluate
from .features.ifdd import IFDD
from .features.initial import Initial
from .features.random import Random
from .groups import readings
from .job import Job, continuing, prepare
from .keys import raw_keys
from .run import Run, Timing
from .worlds import Simulator

log = logging.getLogger("ifdd_jax")

TRIAL_SEEDS, TRIAL_STEPS = 4, 10_000
THRESHOLD_IN_ERRORS = {"absolute": 100.0, "plus": 6.0}


def train(
    env: Any,
    agent: Agent,
    keys: Any,
    *,
    steps: int,
    num_envs: int = 1,
    checkpoints: int | None = None,
    eval_episodes: int = 20,
    save: storage.PathLike | None = None,
    resume: bool = False,
    progress: bool = False,
    devices: Sequence[Any] | None = None,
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
        save: a file to save the run in as it goes, at the end, and on Ctrl-C.
        resume: go on from `save` if it exists. Only `steps` may differ.
        progress: show a progress bar.
        devices: the devices to spread the seeds over; by default, all of this process.

    Unless features grow on the host, this is a pure function that `jit` and `vmap` can wrap.
    """
    job = prepare(env, agent, raw_keys(keys), steps, num_envs, checkpoints, eval_episodes)
    # Inside `jit`, even an operation on constants is traced.
    traces = jax.tree.leaves((job.keys, agent, jax.lax.stop_gradient(jax.device_put(np.int32(0)))))
    if any(isinstance(leaf, jax.core.Tracer) for leaf in traces):
        if save is not None or resume or progress or devices is not None:
            raise ValueError("save, resume, progress and devices cannot be used under jit or vmap")
        return _train_traced(job)

    job = dataclasses.replace(job, keys=np.asarray(job.keys))
    saved = _saved_run(save, resume)
    if saved:
        job = continuing(job, saved, save)
    deal(job, devices)  # Refuses a job that is too large, before any trial is spent on it.
    job = _with_threshold(job, devices)
    run = Driver(job, devices, saved, _schedule(job, devices)).run(save, progress)
    run.warn()
    for note in run.notes():
        log.warning(note)
    return run


def _saved_run(path: storage.PathLike | None, resume: bool) -> Run | None:
    if path is None and resume:
        raise ValueError("resume=True needs save, the file to go on from")
    if path is None:
        return None
    if not os.path.exists(path):
        folder = Path(path).parent
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()  # Fail now if the folder cannot be written.
        return None
    if not resume:
        raise FileExistsError(f"{path} exists; pass resume=True to go on from it, or remove it")
    header, arrays = storage.read(path)
    if header["kind"] != "run":
        raise ValueError(f"{path} holds a Learner, not a run; open it with ifdd.load")
    return Run.from_saved(header, arrays)


def _aside(job: Job, agent: Agent, keys: np.ndarray, steps: int, devices: Any, points: int) -> Run:
    """A supporting run without evaluation, saving or messages."""
    num_envs = job.spec.num_envs
    side = prepare(job.env, agent, keys, steps, num_envs, min(points, -(-steps // num_envs)), 0)
    return Driver(side, devices, None, None).run(None, False)


def typical_error(job: Job, devices: Any = None) -> float:
    """The mean |δ| of a short trial on the initial features, whatever the job's keys and steps."""
    agent = jax.tree.map(lambda x: float(np.median(x)), job.agent.replace(features=Initial()))
    keys = np.asarray(raw_keys(jax.random.split(jax.random.key(0), TRIAL_SEEDS)))
    trial = _aside(job, agent, keys, TRIAL_STEPS, devices, 5)
    if trial.diverged.all():
        raise ValueError("the trial that derives the threshold diverged; lower step_size")
    return float(trial.td_errors[~trial.diverged].mean())


def _with_threshold(job: Job, devices: Any) -> Job:
    features = getattr(job.agent.features, "twin", job.agent.features)
    if not isinstance(features, IFDD) or features.threshold is not None:
        return job
    if len(job.problem.sizes) == 1:  # There is nothing to discover.
        return dataclasses.replace(job, agent=job.agent.replace(threshold=np.inf))
    error, factor = typical_error(job, devices), THRESHOLD_IN_ERRORS[features.relevance]
    threshold = float(f"{factor * error:.3g}") or 1.0
    reason = f"{factor:g} times the mean |δ| of" if error else "a guess: there was no TD error in"
    log.warning(f"threshold {threshold:g}, {reason} a trial of {TRIAL_STEPS:,} steps")
    return dataclasses.replace(job, agent=job.agent.replace(threshold=threshold))


def _schedule(job: Job, devices: Any) -> np.ndarray | None:
    """For random conjunctions: [seed, feature], the steps at which iFDD finds its own."""
    if not isinstance(job.agent.features, Random):
        return None
    like = job.agent.features.like
    agent = like if isinstance(like, Agent) else job.agent.replace(features=like)
    twin = _aside(job, agent, job.keys, job.steps, devices, 1)
    twin.warn()
    born, count = twin.arrays["model.table.born"], twin.arrays["model.table.count"]
    return np.where(np.arange(born.shape[1]) < count[:, None], born, MAX_STEPS + 1)


def _train_traced(job: Job) -> Run:
    """The same loop as the driver's, as one JAX computation."""
    spec, features = job.spec, job.agent.features
    if features.on_host or not isinstance(spec.world, Simulator):
        raise ValueError(
            "train cannot run under jit or vmap while features or environments live on the host; "
            "use IFDD(…, on_device=True) with a JAX environment, or pass all keys to one call"
        )
    if isinstance(features, IFDD) and features.threshold is None:
        raise ValueError("under jit or vmap no trial can derive the threshold; give IFDD one")
    job.require_memory(len(job.keys), ())
    ranges = np.array([(0, *job.checkpoints[:-1]), job.checkpoints], np.int32).T

    def one_seed(agent: Agent, key: jax.Array) -> snapshots.Snapshot:
        def to_checkpoint(state: loop.State, steps: Any) -> tuple[loop.State, snapshots.Snapshot]:
            state = loop.advance(spec, agent, key, state, steps[0], steps[1])
            model, scores = state.model, Scores(*[jnp.float32(np.nan)] * 3)
            if spec.eval_episodes:
                horizon = jnp.int32(job.env.horizon)
                scores, _ = evaluate(spec, key, model.table, model.weights, steps[1], horizon)
            return state, readings(model, scores)

        state, curves = jax.lax.scan(to_checkpoint, loop.init(spec, agent, key), ranges)
        return snapshots.flatten(state) | snapshots.flatten(curves, "curves") | {"keys": key}

    arrays = jax.vmap(one_seed)(job.per_seed, job.keys)
    return Run(arrays, job.agent, job.problem, job.request, job.steps, job.checkpoints, Timing())
