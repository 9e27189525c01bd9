"""A group of seeds in `train`: its state on the devices, and its dictionaries on the host."""

import dataclasses
import time
from collections.abc import Callable

import jax
import numpy as np

from ..._backend.devices import Placement, copied, program
from ..._backend.packing import Layout, pack
from ..._backend.pytrees import lane
from ...features.base import Records, Snapshot, Table
from ...features.ifdd.on_host import HostDictionary
from ...running.seed_group import SeedGroup, Standing
from ...saving import snapshots
from ...saving.snapshots import reindexed
from . import loop
from .held import hold, layout_of, release
from .loop import TrainingState
from .model import receive
from .plan import MAX_ROUNDS, TrainingPlan

SEARCHED = 256, 1024, 4096, 16_384


class TrainingGroup(SeedGroup):
    random_ties = True  # The paper's protocol evaluates the learner itself, with ε = 0.

    def __init__(
        self, plan: TrainingPlan, led: Table | None, placement: Placement, seeds: np.ndarray
    ) -> None:
        super().__init__(plan.budget, placement, seeds)
        spec = self.spec = plan.spec
        agent, keys, led = lane((plan.per_seed, plan.budget.keys, led), seeds)
        features = agent.features
        self.host = features.host(spec.sizes, np.asarray(keys), led) if features.on_host else None
        self.agent = placement.put(agent)
        begin = program(placement.unfused() if plan.start else placement, loop.init, (spec,), 1)
        given = self.python.outcome() if self.python else None
        self.state: TrainingState = begin(self.agent, self.keys, given, plan.start)
        if self.host and plan.start:
            self.host.restore(self.state.model.table)
        if self.python:
            one = jax.eval_shape(lambda x: lane(x, 0), (self._beside(), self.state.model))
            layout = layout_of(*one)
            self._loop = program(placement, loop.relay, (spec, layout), 1, 0)
            self._pack = program(placement.unfused(), pack, ())
            self._unpack = program(placement.unfused(), Layout.unpack, (layout,))
        else:
            self._loop = self._loop_for(self._searched())
        self._receive = program(placement, receive, (), 0, 0)

    def _searched(self) -> int | None:
        """The rows that hold every published feature, in few sizes, since each is compiled."""
        if not self.placement.has_fixed_loops or not isinstance(self.host, HostDictionary):
            return None
        used, capacity = self.host.published.max(), self.host.members.shape[1]
        return next((n for n in SEARCHED if used <= n <= capacity // 2), None)

    def _loop_for(self, searched: int | None) -> Callable:
        self._rows, spec = searched, dataclasses.replace(self.spec, searched=searched)
        return program(self.placement, loop.collect if self.host else loop.advance, (spec,), 2, 2)

    def _beside(self) -> tuple:
        return self.agent, self.keys, self.state.clipped

    def rehearsals(self) -> list[Callable[[], object]]:
        def learn() -> None:
            state, zero = copied(self.state), np.int32(0)
            if self.python:
                held = hold(self._beside(), state.model, self._pack)
                self._unpack(self._loop(held, self.python.rows(), np.zeros(2, np.int32))[0].words)
            else:
                self._loop(self.agent, self.keys, state, zero, zero)

        def publish() -> None:
            assert self.host
            self._receive(copied(self.state.model), *self.host.no_news())

        def discover() -> None:
            assert self.host
            shape = len(self.seeds), 1, self.state.model.traces.active.index.shape[-1]
            self.host.take_in(Records(np.full(shape, -1, "i4"), np.zeros(shape[:2], "f4")), 0, 0)

        return [learn, publish, discover] if self.host else [learn]

    def _discover(self, active: np.ndarray, error: np.ndarray, begin: int, end: int) -> None:
        """Let the host read the records of some rounds, and publish if a chunk is complete."""
        assert self.host
        seeds = len(error)
        records = Records(active.reshape(seeds, error[0].size, -1), error.reshape(seeds, -1))
        with self.on_host():
            self.host.take_in(records, begin - begin % self.spec.num_envs, end)
            news = list(self.host.news()) if end % self.spec.every == 0 else []
        for batch in news:
            self.state = self.state._replace(model=self._receive(self.state.model, *batch))

    def _chunk(self, begin: int, end: int) -> int:
        """Learn up to `end` or until the host has its turn, and return where that was."""
        end = loop.chunk_end(self.spec, begin, end) if self.host else end
        if (searched := self._searched()) != self._rows:
            self._loop = self._loop_for(searched)
        result = self._loop(self.agent, self.keys, self.state, np.int32(begin), np.int32(end))
        self.state = result[0] if self.host else result
        if self.host:
            self._discover(np.asarray(result[1].active), np.asarray(result[1].error), begin, end)
        return end

    def _chunk_in_python(self, begin: int, end: int) -> int:
        """`_chunk`, with one call on the device for each round."""
        assert self.python
        width, step, rows = self.spec.num_envs, begin, []
        end = loop.chunk_end(dataclasses.replace(self.spec, rounds=MAX_ROUNDS), begin, end)
        actions = np.array(self.state.model.traces.action)[:, :, 0]
        held = hold(self._beside(), self.state.model, self._pack)
        while step < end:
            stop, began = loop.chunk_end(self.spec, step, end), time.perf_counter()
            played = self.python.step(actions, step, stop)
            self.host_seconds += time.perf_counter() - began
            span = np.array([step, stop], np.int32)
            held, row = self._loop(held, played, span)
            rows.append(np.asarray(row))
            actions, step = rows[-1][:, :width], stop
        (_, _, clipped), model = release(self._unpack, held)
        self.state = TrainingState(model, self.python.outcome(), clipped)
        if self.host:
            _, error, active = map(np.array, np.split(np.stack(rows, 1), [width, 2 * width], 2))
            self._discover(active, error.view(np.float32), begin, end)
        return end

    def learn(self, begin: int, end: int) -> None:
        while begin < end:
            begin = (self._chunk_in_python if self.python else self._chunk)(begin, end)

    def standing(self) -> Standing:
        return loop.standing(self.state)

    def arrays(self) -> Snapshot:
        host = {"dictionary": self.host.state()} if self.host else {}
        return snapshots.flatten(loop.parts(self.state) | host)

    def restore(self, saved: Snapshot, step: int) -> None:
        parts = snapshots.overlay(loop.parts(self.state), saved)
        state = TrainingState._make(parts[name] for name in loop.parts(self.state))
        model = state.model._replace(table=reindexed(state.model.table))
        self.state = self.placement.put(state._replace(model=model))
        if self.host:
            book = snapshots.unflatten(self.host.state(), saved, "dictionary")
            self.host.restore(state.model.table, book)
        if self.python:
            self.python.restore(saved, state.model.traces.obs[:, :, 0])
