"""A group of seeds in `train`: its state on the devices, and its dictionaries on the host."""

import jax
import numpy as np

from .._backend.devices import Placement, program
from .._backend.pytrees import lane
from ..features.base import Records, Snapshot, Table
from ..learning.model import receive
from ..running.seed_group import SeedGroup, Standing
from ..saving import snapshots
from ..saving.snapshots import reindexed
from . import loop
from .loop import Progress
from .plan import TrainingPlan


class TrainingGroup(SeedGroup):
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
        self.state: Progress = begin(self.agent, self.keys, given, plan.start)
        if self.host and plan.start:
            self.host.restore(self.state.model.table)
        self._loop = program(placement, loop.collect if self.host else loop.advance, (spec,), 2, 2)
        self._receive = program(placement, receive, (), 0, 0)

    def compile(self) -> None:
        self._call(0, 0)
        if self.host:
            self._send(self.host.no_news())
        jax.block_until_ready(self.state)

    def _send(self, news: tuple[np.ndarray, ...]) -> None:
        self.state = self.state._replace(model=self._receive(self.state.model, *news))

    def _call(self, begin: int, end: int) -> None:
        """One call on the device, with the host's parts before and after it."""
        if self.python:
            actions = np.array(self.state.model.traces.action)[:, :, 0]
            with self.on_host():
                self.state = self.state._replace(episodes=self.python.step(actions, begin, end))
        result = self._loop(self.agent, self.keys, self.state, np.int32(begin), np.int32(end))
        if not self.host:
            self.state = result
            return
        self.state, (active, error) = result[0], map(np.asarray, result[1])
        seeds = len(error)
        records = Records(active.reshape(seeds, error[0].size, -1), error.reshape(seeds, -1))
        with self.on_host():
            self.host.take_in(records, begin - begin % self.spec.num_envs, end)
            news = list(self.host.news()) if end % self.spec.every == 0 and end else []
        for batch in news:
            self._send(batch)

    def learn(self, begin: int, end: int) -> None:
        while begin < end:
            stop = loop.chunk_end(self.spec, begin, end) if self.host or self.python else end
            self._call(begin, stop)
            begin = stop

    def standing(self) -> Standing:
        return loop.standing(self.state)

    def arrays(self) -> Snapshot:
        host = {"dictionary": self.host.state()} if self.host else {}
        return snapshots.flatten(loop.parts(self.state) | host)

    def restore(self, saved: Snapshot, step: int) -> None:
        parts = snapshots.overlay(loop.parts(self.state), saved)
        state = Progress._make(parts[name] for name in loop.parts(self.state))
        model = state.model._replace(table=reindexed(state.model.table))
        self.state = self.placement.put(state._replace(model=model))
        if self.host:
            book = snapshots.unflatten(self.host.state(), saved, "dictionary")
            self.host.restore(state.model.table, book)
        if self.python:
            self.python.restore(saved, state.model.traces.obs[:, :, 0])
