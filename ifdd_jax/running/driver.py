"""Drive a plan from the host: groups of seeds on threads, checkpoints, progress and saving."""

import contextlib
import logging
import operator
import time
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, TypeVar

import jax
import numpy as np

from .. import status
from .._backend.defaults import Device
from .._backend.devices import Placement
from .._backend.pytrees import T, lane
from .._backend.threads import each
from ..experience.python_envs import workers_of
from ..experience.simulator import Simulator
from ..experience.steps import Scores
from ..features.base import Snapshot
from ..report.progress import progress_bar
from ..results.run import Run, Timing
from ..saving import snapshots
from ..saving.archive import PathLike
from .interrupts import deferred_signals, heed
from .plan import Plan
from .processes import everywhere, gathered
from .rescue import rescue
from .seed_group import SELECTING, SeedGroup, selection

if TYPE_CHECKING:
    from tqdm import tqdm

STRETCH_SECONDS = 0.5  # How often all groups meet, to show progress and to heed Ctrl-C.
SAVE_SECONDS = 30.0
CURVES = (*Scores._fields, "feature_counts", "td_errors")


Callback = Callable[[Run], object]
"""Sees the run so far at each checkpoint. A true result stops it."""

AnyRun = TypeVar("AnyRun", bound=Run)

log = logging.getLogger("ifdd_jax")


class Driver:
    """The seeds of this process, all at the same step between two calls of `_each`."""

    def __init__(
        self,
        plan: Plan,
        make_group: Callable[[Placement, np.ndarray], SeedGroup],
        devices: Sequence[Device] | None,
        saved: Run | None = None,
    ) -> None:
        self.plan, self.budget, self.make_group, self.saved = plan, plan.budget, make_group, saved
        self.placement, self.lanes = plan.deal(devices)
        self.groups: list[SeedGroup] = []
        self.step = saved.steps if saved else 0
        self.checkpoints = list(saved.checkpoints) if saved else []
        self.curves = {
            name: list(saved.arrays[f"curves.{name}"].T) if saved else [] for name in CURVES
        }
        self.seconds = dict(vars(saved.seconds if saved else Timing()))
        self.selection = Snapshot()
        self._kept: Run | None = None  # the latest result, from which a resume could go on
        self._keep_after = 0.0
        self._in_step = True  # False while some groups may be ahead of others
        self._faulty = False  # whether a fault of the environment has stopped a seed for good
        if saved and saved.steps == self.budget.steps:
            self.selection = {k: v for k, v in saved.arrays.items() if k == "curves.selection"}

    @contextlib.contextmanager
    def _timed(self, name: str) -> Iterator[None]:
        began = time.perf_counter()
        yield
        self.seconds[name] += time.perf_counter() - began

    def _add_group(self, seeds: np.ndarray, stack: contextlib.ExitStack) -> None:
        group = self.make_group(self.placement, seeds)
        stack.callback(group.close)
        self.groups.append(group)
        if self.saved:
            group.restore(lane(self.saved.arrays, seeds), self.step)

    def _compile(self) -> None:
        """All groups have the same programs. XLA compiles without Python's lock."""
        group = self.groups[0]
        calls = [*group.rehearsals(), lambda: group.measure(self.step, 0)]
        each(operator.call, calls, 1 if group.python else len(calls))
        group.host_seconds = 0.0

    def _each(self, work: Callable[[SeedGroup], T]) -> list[T]:
        waits = not self.placement.on_cpu or workers_of(self.budget.env)  # Its thread is idle.
        return each(work, self.groups, len(self.groups) if waits else None)

    def _join(self, parts: list[Snapshot]) -> Snapshot:
        return gathered(snapshots.join(parts), len(self.budget.keys))

    def _advance(self, stop: int) -> None:
        self._in_step = False
        with self._timed("train"):
            self._each(lambda group: group.advance(self.step, stop))
        self.step, self._in_step = stop, True

    def _check_status(self) -> None:
        self._faulty = True
        flags = self._join([{"status": group.status()} for group in self.groups])["status"]
        status.raise_faults(np.asarray(flags), self.budget.problem.variables)
        self._faulty = False

    def _measure(self) -> None:
        horizon = int(self.budget.env.horizon)
        with self._timed("evaluate"):
            found = self._join(self._each(lambda g: g.measure(self.step, horizon)))
        status.raise_faults(np.asarray(found["faults"]), self.budget.problem.variables)
        self.checkpoints.append(self.step)
        for name, columns in self.curves.items():
            columns.append(found[name])
        if self.step == self.budget.steps:  # Other episodes choose the best seed.
            if len(self.budget.keys) > 1:
                with self._timed("evaluate"):
                    found = self._join(self._each(lambda g: g.measure(SELECTING, horizon)))
            self.selection = selection(found)

    def result(self) -> Run:
        """All seeds of all processes, as they stand."""
        arrays = self._join([group.snapshot() for group in self.groups]) | self.selection
        arrays["curves.planned"] = np.full(len(self.budget.keys), self.budget.steps, np.int32)
        for name, columns in self.curves.items():
            arrays[f"curves.{name}"] = np.array(columns).reshape(-1, len(self.budget.keys)).T
        host = sum(group.host_seconds for group in self.groups)
        share = host / (sum(group.seconds for group in self.groups) or 1)
        before = self.saved.seconds if self.saved else Timing()
        host = before.host + (self.seconds["train"] - before.train) * share
        stepping = sum(group.python.vector_env.seconds for group in self.groups if group.python)
        split = {"host": host, "device": self.seconds["train"] - host}
        seconds = Timing(**self.seconds | split | {"simulator": before.simulator + stepping})
        plan, checkpoints = self.plan, tuple(self.checkpoints)
        facts = self.budget.problem, plan.request, self.step, checkpoints, seconds
        return Run(arrays, plan.agent, *facts, rule=plan.rule)

    def _keep(self) -> Run:
        self._kept = self.result()
        return self._kept

    def _keep_at_risk(self) -> None:
        """Python may raise in mid-step, and leave no state. This takes a twentieth of the time."""
        world = self.budget.world
        at_risk = not isinstance(world, Simulator) or world.calls_python
        if at_risk and jax.process_count() == 1 and (now := time.perf_counter()) > self._keep_after:
            self._keep()
            self._keep_after = now + 20 * (time.perf_counter() - now)

    def _save(self, path: PathLike | None) -> Run:
        run = self._keep()
        if path is not None and jax.process_index() == 0:
            run.save(path)
        return run

    def run(
        self, save: PathLike | None = None, progress: bool = False, callback: Callback | None = None
    ) -> Run:
        """Learn to the end of the budget, or until the callback has seen enough.

        Whatever ends it early, the latest sound run is saved, and the error names the file.
        """
        if callback is not None and not callable(callback):
            raise ValueError(f"callback must be a function of the run so far, not {callback!r}")
        start = self.step
        try:
            return self.attempt(save, progress, callback)
        except BaseException as error:
            if self._kept and self._kept.steps > start:
                if jax.process_index() == 0:
                    # A stopped seed must not replace a save that can go on.
                    rescue(self._kept, error, None if self._faulty else save)
                else:
                    error.add_note("Process 0 saves the run, and names the file")
            raise

    def attempt(
        self, save: PathLike | None = None, progress: bool = False, callback: Callback | None = None
    ) -> Run:
        """`run`, with no rescue: for a trial, whose result is not the user's."""
        shown = progress and jax.process_index() == 0
        with contextlib.ExitStack() as stack:
            with self._timed("compile"):
                for seeds in self.lanes:
                    self._add_group(seeds, stack)
                self._compile()
            signals = stack.enter_context(deferred_signals(save is not None))
            bar = progress_bar(self.budget.steps, "step", shown, self.step)
            try:
                self._loop(save, signals, stack.enter_context(bar), callback)
            except BaseException:
                # Several processes can only gather their seeds together.
                if self._in_step and jax.process_count() == 1:
                    with contextlib.suppress(Exception):  # A worker may have died.
                        self._keep()
                raise
            run = self._save(save)
        heed(signals)  # One may have come during the last evaluation or save.
        return run

    def _loop(
        self,
        save: PathLike | None,
        signals: list[int],
        bar: "tqdm",
        callback: Callback | None,
    ) -> None:
        every, last = self.plan.every, max(self.checkpoints, default=0)
        ahead = [step for step in self.budget.checkpoints if step > last and step >= self.step]
        chunks, saved_at, save_cost = 1, time.perf_counter(), 0.0
        while ahead:
            self._keep_at_risk()
            began, before = time.perf_counter(), self.step
            stop = min(ahead[0], (self.step // every + chunks) * every)
            self._advance(stop)
            bar.update(stop - before)
            quick = time.perf_counter() - began < STRETCH_SECONDS / 2
            self._check_status()
            # Saving takes at most a thirtieth of the time, and waits for a near checkpoint.
            patience = max(30 * save_cost, 0 if stop == ahead[0] else SAVE_SECONDS)
            due = time.perf_counter() - saved_at > patience
            # Every process must take the same turns.
            votes = np.array([not quick, due, max(signals, default=0)], np.int32)
            slow, due, caught = everywhere(votes).max(axis=0)
            chunks = max(1, chunks * 3 // 4) if slow else min(2 * chunks, 1 << 20)
            if stop == ahead[0] and not caught:
                self._measure()
                ahead.pop(0)
                if np.isfinite(score := np.mean(self.curves["returns"][-1])):
                    bar.set_postfix_str(f"return {score:,.4g}")
                if callback is not None and self._stopped_by(callback):
                    return
            if caught:
                self._keep()
                heed([caught])
            if save is not None and due and ahead:
                began = time.perf_counter()
                self._save(save)
                saved_at = time.perf_counter()
                save_cost = saved_at - began

    def _stopped_by(self, callback: Callback) -> bool:
        """Ask the callback. If it raises in one process, all do."""
        run, enough, failure = self._keep(), False, None
        try:
            enough = bool(callback(run))
        except BaseException as error:
            failure = error
        enough, failed = everywhere(np.array([enough, failure is not None])).max(axis=0)
        if failed:
            raise failure or RuntimeError("the callback raised in another process")
        return bool(enough)


def tell_if_slow(plan: Plan, devices: Sequence[Device] | None) -> None:
    """Say before a run if it cannot take the fast path that its devices have."""
    if Placement.on(plan.devices(devices)).fuse and (causes := plan.obstacles()):
        log.warning(
            f"the loop is not compiled as one kernel, because of {', '.join(causes)}; "
            "that can be several times slower"
        )


def report(run: AnyRun) -> AnyRun:
    """Tell the user of what went wrong in a finished run, and of what is worth knowing."""
    run.warn()
    for note in run.notes():
        log.warning(note)
    return run
