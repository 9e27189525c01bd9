"""Drive a job from the host: groups of seeds on threads, checkpoints, progress and saving."""

import collections
import contextlib
import functools
import signal
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np

from . import snapshots, status
from .evaluation import Scores
from .groups import Group
from .hosted import HostedGroup
from .job import Job
from .placement import Placement, cores
from .run import Run, Timing
from .storage import PathLike
from .worlds import Simulator

STRETCH_SECONDS = 0.5  # How often all groups meet, to show progress and to heed Ctrl-C.
SAVE_SECONDS = 30.0
CURVES = (*Scores._fields, "feature_counts", "td_errors")


@contextlib.contextmanager
def _deferred_interrupt(wanted: bool) -> Iterator[threading.Event]:
    """Turn the first Ctrl-C into a flag, so that the run can stop where it can be saved."""
    pressed = threading.Event()
    if not wanted or threading.current_thread() is not threading.main_thread():
        yield pressed
        return

    def note(*_: Any) -> None:
        pressed.set()
        signal.signal(signal.SIGINT, before)

    before = signal.signal(signal.SIGINT, note)
    try:
        yield pressed
    finally:
        signal.signal(signal.SIGINT, before)


def deal(job: Job, devices: Any) -> tuple[Placement, np.ndarray]:
    """Where this process works, and its seeds as [group, lane]. Refuses what would not fit."""
    world = job.spec.world
    placement = Placement.on(devices, not isinstance(world, Simulator) or world.is_simple())
    groups = None
    if not isinstance(world, Simulator):
        groups = 1  # Python steps these environments, so threads would only queue.
    elif placement.devices[0].platform != "cpu":
        groups = 2 if job.agent.features.on_host else 1  # The host serves one while the other runs.
    elif not placement.fuse:
        groups = 1  # Unfused code pays for each operation, and so needs wide batches.
    lanes = placement.deal(len(job.keys), jax.process_count(), groups)[jax.process_index()]
    job.require_memory(lanes.size, placement.devices)
    return placement, lanes


class Driver:
    """The seeds of this process, all at the same step between two calls of `_each`."""

    def __init__(self, job: Job, devices: Any, saved: Run | None, schedule: Any) -> None:
        self.job, self.saved, self.schedule = job, saved, schedule
        self.placement, self.lanes = deal(job, devices)
        self.groups: list[Group] = []
        self.step = saved.steps if saved else 0
        self.checkpoints = list(saved.checkpoints) if saved else []
        self.curves = {
            name: list(saved.arrays[f"curves.{name}"].T) if saved else [] for name in CURVES
        }
        self.seconds: Any = collections.Counter(vars(saved.seconds) if saved else {})
        self.evaluated = False

    @contextlib.contextmanager
    def _timed(self, name: str) -> Iterator[None]:
        began = time.perf_counter()
        yield
        self.seconds[name] += time.perf_counter() - began

    def _group(self, seeds: np.ndarray) -> Group:
        job = self.job
        make: Any = Group
        if not isinstance(job.spec.world, Simulator):
            make = functools.partial(HostedGroup, job.env)
        mine = jax.tree.map(lambda x: x[seeds], (job.per_seed, job.keys, self.schedule))
        group = make(job.spec, self.placement, *mine)
        self.groups.append(group)
        if self.saved:
            group.restore(snapshots.select(self.saved.arrays, seeds))
        group.compile()
        return group

    def _each(self, work: Callable[[Group], Any]) -> list:
        return list(self.pool.map(work, self.groups))

    def _join(self, parts: list) -> snapshots.Snapshot:
        return snapshots.select(snapshots.join(parts), slice(len(self.job.keys)))

    def _advance(self, stop: int) -> None:
        with self._timed("train"):
            self._each(lambda group: group.advance(self.step, stop))
        self.step = stop

    def _measure(self) -> None:
        if not self.evaluated:
            with self._timed("compile"):
                self.groups[0].measure(self.step, 0)
            self.evaluated = True
        with self._timed("evaluate"):
            found = self._join(self._each(lambda g: g.measure(self.step, self.job.env.horizon)))
        status.raise_faults(found["faults"], self.job.problem.variables)
        self.checkpoints.append(self.step)
        for name, columns in self.curves.items():
            columns.append(found[name])

    def result(self) -> Run:
        """All seeds of all processes, as they stand."""
        job, arrays = self.job, self._join([group.snapshot() for group in self.groups])
        for name, columns in self.curves.items():
            arrays[f"curves.{name}"] = np.array(columns).reshape(-1, len(job.keys)).T
        host = sum(group.host_seconds for group in self.groups)
        busy = host + sum(group.device_seconds for group in self.groups)
        before = self.saved.seconds if self.saved else Timing()
        host = before.host + (self.seconds["train"] - before.train) * host / (busy or 1)
        seconds = Timing(**dict(self.seconds, host=host, device=self.seconds["train"] - host))
        checkpoints = tuple(self.checkpoints)
        return Run(arrays, job.agent, job.problem, job.request, self.step, checkpoints, seconds)

    def _save(self, path: PathLike) -> None:
        run = self.result()
        if jax.process_index() == 0:
            run.save(path)

    def run(self, save: PathLike | None, progress: bool) -> Run:
        """Train to the end of the budget."""
        from tqdm.auto import tqdm

        quiet = not progress or jax.process_index() > 0
        with contextlib.ExitStack() as stack:
            self.pool = stack.enter_context(ThreadPoolExecutor(max(cores(), self._overlap())))
            with self._timed("compile"):
                for seeds in self.lanes:
                    stack.callback(self._group(seeds).close)
            interrupt = stack.enter_context(_deferred_interrupt(save is not None))
            bar = tqdm(
                total=self.job.steps, initial=self.step, unit="step", unit_scale=True, disable=quiet
            )
            self._loop(save, interrupt, stack.enter_context(bar))
            run = self.result()
        if save is not None and jax.process_index() == 0:
            run.save(save)
        return run

    def _overlap(self) -> int:
        return 1 if self.placement.devices[0].platform == "cpu" else len(self.lanes)

    def _loop(self, save: PathLike | None, interrupt: threading.Event, bar: Any) -> None:
        spec, last = self.job.spec, max(self.checkpoints, default=0)
        ahead = [step for step in self.job.checkpoints if step > last and step >= self.step]
        chunks, saved_at, save_cost = 1, time.perf_counter(), 0.0
        while ahead:
            began = time.perf_counter()
            stop = min(ahead[0], (self.step // spec.every + chunks) * spec.every)
            self._advance(stop)
            bar.update(stop - bar.n)
            quick = time.perf_counter() - began < STRETCH_SECONDS / 2
            flags = self._join([{"status": g.state.model.status} for g in self.groups])["status"]
            status.raise_faults(flags, self.job.problem.variables)
            # Saving takes at most a tenth of the time, and waits for a checkpoint if one is near.
            patience = max(10 * save_cost, 0 if stop == ahead[0] else SAVE_SECONDS)
            due = time.perf_counter() - saved_at > patience
            # Every process must take the same turns.
            votes = snapshots.everywhere(np.array([not quick, due, interrupt.is_set()]))
            slow, due, interrupted = votes.any(axis=0)
            chunks = max(1, chunks * 3 // 4) if slow else min(2 * chunks, 1 << 20)
            if stop == ahead[0] and not interrupted:
                self._measure()
                ahead.pop(0)
            if save is not None and (interrupted or (due and ahead)):
                began = time.perf_counter()
                self._save(save)
                saved_at = time.perf_counter()
                save_cost = saved_at - began
            if interrupted:
                raise KeyboardInterrupt(f"saved step {self.step:,} to {save}")
