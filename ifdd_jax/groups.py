"""A group of seeds in training: its state on the devices, and its dictionaries on the host."""

import time
from typing import Any

import jax
import numpy as np

from . import learning, loop, snapshots
from .agent import Agent
from .evaluation import Scores, evaluate
from .features.base import Records
from .features.dictionary import BATCH
from .placement import Placement, program
from .snapshots import Snapshot


def readings(model: learning.Model, scores: Scores) -> Snapshot:
    """What a checkpoint records, with one value a seed. A stopped seed has no scores."""
    xp: Any = jax.numpy if isinstance(model.status, jax.core.Tracer) else np
    stopped = xp.asarray(model.status) != 0
    values = {name: xp.where(stopped, np.nan, x) for name, x in scores._asdict().items()}
    counts, errors = xp.array(model.table.count), xp.array(model.error)
    return values | {"feature_counts": counts, "td_errors": errors}


def _reindexed(state: loop.State) -> loop.State:
    return state._replace(model=state.model._replace(table=state.model.table.reindexed()))


class Group:
    """Seeds that are vmapped together. Groups share nothing, so each can have its own thread."""

    def __init__(
        self, spec: loop.Spec, placement: Placement, agent: Agent, keys: np.ndarray, schedule: Any
    ) -> None:
        self.spec, self.placement = spec, placement
        features = agent.features
        self.host = features.host(spec.sizes, keys, schedule) if features.on_host else None
        self.agent, self.keys = placement.put((agent, keys))
        self.state = program(placement, loop.init, (spec,))(self.agent, self.keys, self.start())
        self.device_seconds = self.host_seconds = 0.0
        self._loop = program(placement, loop.collect if self.host else loop.advance, (spec,), 2, 2)
        self._publish = program(placement, learning.publish, (), 0, 0)

    def start(self) -> Any:
        """The first outcome of an environment that lives on the host."""
        return None

    def compile(self) -> None:
        """Run each training program on nothing, so that no later call has to compile."""
        self._learn(0, 0)
        if self.host:
            zeros = np.zeros((len(self.keys), BATCH, 2), np.int32)
            self._send(zeros, zeros[..., 0], zeros[:, 0, 0])
        jax.block_until_ready(self.state)
        self.device_seconds = self.host_seconds = 0.0

    def _send(self, *news: np.ndarray) -> None:
        self.state = self.state._replace(model=self._publish(self.state.model, *news))

    def _learn(self, begin: int, end: int) -> None:
        """One call on the device, and the host's part after it."""
        result = self._loop(self.agent, self.keys, self.state, np.int32(begin), np.int32(end))
        if not self.host:
            self.state = result
            return
        self.state, (active, error) = result[0], map(np.asarray, result[1])
        records = Records(
            active.reshape(len(error), error[0].size, -1), error.reshape(len(error), -1)
        )
        began = time.perf_counter()
        self.host.take_in(records, begin - begin % self.spec.num_envs, end)
        news = list(self.host.news()) if end % self.spec.every == 0 and end else []
        self.host_seconds += time.perf_counter() - began
        for batch in news:
            self._send(*batch)

    def next_stop(self, begin: int, end: int) -> int:
        """How far one call on the device can go."""
        return loop.chunk_end(self.spec, begin, end) if self.host else end

    def advance(self, begin: int, end: int) -> None:
        """Learn from transitions `begin` to `end`."""
        began, on_host = time.perf_counter(), self.host_seconds
        while begin < end:
            stop = self.next_stop(begin, end)
            self.prepare(begin, stop)
            self._learn(begin, stop)
            begin = stop
        jax.block_until_ready(self.state)
        self.device_seconds += time.perf_counter() - began - (self.host_seconds - on_host)

    def prepare(self, begin: int, end: int) -> None:
        """Step an environment that lives on the host."""

    def play(self, step: int, horizon: int) -> tuple[Scores, Any]:
        """Each seed's mean greedy scores, and status bits for a faulty environment."""
        model, shared = self.state.model, (np.int32(step), np.int32(horizon))
        run = program(self.placement, evaluate, (self.spec,), 2)
        return jax.device_get(run(self.keys, model.table, model.weights, *shared))

    def measure(self, step: int, horizon: int) -> Snapshot:
        """The readings of a checkpoint, with `faults`."""
        nothing = np.full(len(self.keys), np.nan, np.float32)
        scores, faults = Scores(nothing, nothing, nothing), np.zeros(len(self.keys), np.int32)
        if self.spec.eval_episodes:
            scores, faults = self.play(step, horizon)
        return readings(self.state.model, scores) | {"faults": faults}

    def snapshot(self) -> Snapshot:
        """All that the seeds need to go on. It is valid until the next `advance`."""
        arrays = snapshots.flatten(self.state) | {"keys": self.keys}
        return arrays | (snapshots.flatten(self.host.trimmed(), "dictionary") if self.host else {})

    def restore(self, saved: Snapshot) -> None:
        """Go on from a snapshot of the same seeds, whose tables may be smaller."""
        state = self.placement.put(snapshots.overlay(self.state, saved))
        self.state = program(self.placement, _reindexed, (), 0, 0)(state)
        if self.host:
            self.host.restore(saved)

    def close(self) -> None:
        """Release the environments that live on the host."""
