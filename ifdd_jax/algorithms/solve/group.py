"""A group of seeds in `solve`: their state on the devices, and their dictionaries on the host."""

import functools
from collections.abc import Callable

import jax
import numpy as np

from ..._backend.devices import Placement, copied, program
from ..._backend.pytrees import T, lane
from ...features.base import Snapshot
from ...features.conditions.discovery import STRETCH, Discovery, Errors, with_initial
from ...features.conditions.table import exact
from ...features.relevance import resolved
from ...running.seed_group import SeedGroup, Standing
from ...saving import snapshots
from ...settings import per_seed
from . import loop
from .loop import SolvingState, Span
from .plan import SolvingPlan


def _stack(trees: list[T]) -> T:
    return jax.tree.map(lambda *leaves: np.stack(leaves), *trees)


class SolvingGroup(SeedGroup):
    def __init__(self, plan: SolvingPlan, placement: Placement, seeds: np.ndarray) -> None:
        super().__init__(plan.budget, placement, seeds)
        self.plan, self.step, spec = plan, 0, plan.spec(placement)
        variables, loose = plan.budget.problem.variables, placement.unfused()
        self.solver = placement.put(lane(per_seed(plan.agent, len(plan.budget.keys)), seeds))
        self.dictionaries = self._new_dictionaries()
        compiled = functools.partial(program, loose)
        self._play = compiled(loop.absorb if self.python else loop.play, (spec,), 1, 2)
        self._learn = compiled(loop.learn, (spec,), 1, 2)
        self._advance = compiled(loop.advance, (spec,), 1, 2)
        self._looped = placement.alone and not self.python  # A call takes many chunks.
        self._survey = compiled(loop.survey, (spec,), 1)
        self._receive = compiled(loop.receive, ())
        self._act = compiled(loop.act_on_rows, (spec,), 1)
        self._chances = compiled(loop.chances, (spec,), 1)
        self._exact = compiled(exact, ())

        shapes = jax.eval_shape(
            lambda: plan.agent.features.init(spec.sizes, 0, jax.numpy.zeros(()))
        )
        empty = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), shapes)
        tables = _stack([with_initial(empty, variables)] * len(seeds))
        given = self.python.outcome() if self.python else None
        self.state: SolvingState = compiled(loop.init, (spec,))(tables, self.keys, given)
        self._publish(tables, np.zeros(tables.born.shape, np.float32))

    def _new_dictionaries(self) -> list[Discovery]:
        problem, seeds = self.budget.problem, len(self.budget.keys)
        relevance = per_seed(resolved(self.plan.agent.relevance), seeds)
        given = problem.variables, len(problem.actions)
        return [Discovery(*given, lane(relevance, seed)) for seed in self.seeds]

    def _publish(self, tables: object, seen: np.ndarray) -> None:
        model = self._receive(self.state.model, *self.placement.put((tables, seen)))
        self.state = self.state._replace(model=model)

    def _span(self, begin: int, end: int) -> Span:
        return Span._make(np.array([begin, end, self.budget.steps], np.int32))

    def rehearsals(self) -> list[Callable[[], object]]:
        span, solver, keys = self._span(self.step, self.step), self.solver, self.keys

        def play() -> None:
            played = self._play_in_python(self.step, self.step) if self.python else ()
            self._play(solver, keys, copied(self.state), *played, span)

        def discover() -> None:
            self._rounds(self._new_dictionaries(), self.plan.ceiling(self.budget.steps))

        def learn() -> None:
            self._learn(solver, keys, copied(self.state.model), self.state.memory, span)

        def advance() -> None:
            self._advance(solver, keys, copied(self.state), span)

        return [advance, discover] if self._looped else [play, learn, discover]

    def _play_in_python(self, begin: int, end: int) -> tuple:
        assert self.python
        draws = self._chances(self.solver, self.keys, self._span(begin, end))
        model, width = self.state.model[:2], self.budget.num_envs
        first, actions, rows = begin - begin % self.plan.every, [], [self.python.rows()]
        for turn, start in enumerate(range(first, first + self.plan.every, width)):
            actions.append(np.asarray(self._act(*model, rows[-1], draws, np.int32(turn))))
            with self.on_host():
                span = max(begin, start), min(end, start + width)
                rows.append(self.python.step(actions[-1], *span))
        return np.stack(actions, 1), np.stack(rows[1:], 1)

    def _call(self, begin: int, end: int) -> None:
        span = self._span(begin, end)
        if self._looped:
            self.state = self._advance(self.solver, self.keys, self.state, span)
            return
        played = self._play_in_python(begin, end) if self.python else ()
        state = self._play(self.solver, self.keys, self.state, *played, span)
        self.state = state._replace(model=self._learn(self.solver, self.keys, *state[:2], span))

    def _rounds(self, dictionaries: list[Discovery], ceiling: int) -> tuple:
        """The tables after a round of discovery, and the rows that each feature had in it."""
        found = self._survey(self.solver, self.state, self._span(self.step, self.step))
        model = self.state.model
        found, tables, learning = jax.device_get((found, model.table, (model.scale, model.status)))
        rounds = []
        with self.on_host():
            for i, dictionary in enumerate(dictionaries):
                (codes, action, error), (scale, stopped) = lane((found, learning), i)
                real = np.flatnonzero(action >= 0)
                errors = Errors(codes[real], action[real], error[real], real // STRETCH)
                room = ceiling if scale and not stopped else 0
                rounds.append(dictionary.round(lane(tables, i), errors, room, self.step))
        return _stack(rounds)

    def learn(self, begin: int, end: int) -> None:
        plan = self.plan
        while begin < end:
            self.step = min(end, (begin // plan.every + 1) * plan.every)
            while self._looped and self.step < end and not plan.is_due(begin, self.step):
                self.step = min(end, self.step + plan.every)
            self._call(begin, self.step)
            if plan.is_due(begin, self.step):
                self._publish(*self._rounds(self.dictionaries, plan.ceiling(self.step)))
            begin = self.step

    def status(self) -> jax.Array:
        return self.state.model.status

    def standing(self) -> Standing:
        model = self.state.model
        return Standing(model.table, self._exact(model.running), model.status, model.error)

    def arrays(self) -> Snapshot:
        """A finished run leaves its memory out, which is most of its size."""
        finished = self.step == self.budget.steps
        state = self.state._replace(memory=None) if finished else self.state  # type: ignore[arg-type]
        return snapshots.flatten(state) | {"model.weights": self.standing().weights}

    def restore(self, saved: Snapshot, step: int) -> None:
        if "memory.written" not in saved:
            saved = snapshots.flatten(self.state.memory, "memory") | saved
        self.state = self.placement.put(snapshots.overlay(self.state, saved))
        model, self.step = self.state.model, step
        table = self._receive(model, model.table, model.seen).table
        self.state = self.state._replace(model=model._replace(table=table))
        if self.python:
            self.python.restore(saved, np.asarray(self.state.view.obs))
