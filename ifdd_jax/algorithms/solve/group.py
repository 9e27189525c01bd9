"""A group of seeds in `solve`: their state on the devices, and their dictionaries on the host."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from ... import status
from ..._backend.devices import Placement, copied, program
from ..._backend.pytrees import T, lane
from ...experience.outcome import unpacked
from ...experience.rollouts import Sight, scores_of, turns
from ...experience.steps import Scores
from ...features.base import Snapshot
from ...features.conditions.discovery import STRETCH, Discovery, Errors, with_initial
from ...features.conditions.table import exact
from ...features.relevance import resolved
from ...policy.linear import LinearPolicy, part_policies
from ...running.seed_group import SeedGroup, Standing
from ...saving import snapshots
from ...settings import per_seed
from . import loop
from .in_turn import Chosen, act_in_turn
from .loop import SolvingState, Span
from .parts import PartDiscovery, coarseness
from .plan import SolvingPlan


def _stack(trees: list[T]) -> T:
    return jax.tree.map(lambda *leaves: np.stack(leaves), *trees)


def _in_turn(parts: list[LinearPolicy], sight: Sight) -> np.ndarray:
    return parts[sight.part].choose(sight)


def _exact_each(weights: jax.Array) -> jax.Array:
    return jax.vmap(exact)(weights)


class SolvingGroup(SeedGroup):
    def __init__(self, plan: SolvingPlan, placement: Placement, seeds: np.ndarray) -> None:
        super().__init__(plan.budget, placement, seeds)
        self.plan, self.step, spec = plan, 0, plan.spec(placement)
        variables, loose = plan.budget.problem.variables, placement.unfused()
        self.solver = placement.put(lane(per_seed(plan.agent, len(plan.budget.keys)), seeds))
        self._coarseness = (
            coarseness(spec.parts.parts[0]) if spec.parts and len(spec.parts) == 1 else 1
        )
        self.parts, self.dictionaries = plan.budget.problem.actions.turns, self._new_dictionaries()
        compiled = functools.partial(program, loose)
        self._play = compiled(loop.absorb if self.python else loop.play, (spec,), 1, 2)
        self._learn = compiled(loop.learn, (spec,), 1, 2)
        self._advance = compiled(loop.advance, (spec,), 1, 2)
        self._looped = placement.alone and not self.python  # A call takes many chunks.
        self._survey = compiled(loop.survey, (spec,), 1)
        self._receive = compiled(loop.receive, ())
        self._act = compiled(loop.act_on_rows, (spec,), 1)
        self._act_in_turn = compiled(act_in_turn, (spec,))
        self._chances = compiled(loop.chances, (spec,), 1)
        self._exact, self._exact_heads = compiled(exact, ()), compiled(_exact_each, ())

        shapes = jax.eval_shape(
            lambda: plan.agent.features.init(spec.sizes, 0, jax.numpy.zeros(()))
        )
        empty = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), shapes)
        tables = _stack([with_initial(empty, variables)] * len(seeds))
        heads = _stack([PartDiscovery(plan).start()] * len(seeds)) if self.parts else None
        given = self.python.outcome() if self.python else None
        self.state: SolvingState = compiled(loop.init, (spec,))(tables, heads, self.keys, given)
        self._publish(
            tables,
            np.zeros(tables.born.shape, np.float32),
            heads and (heads.table, heads.seen, heads.credit),
        )

    def _new_dictionaries(self) -> list[tuple[Discovery, PartDiscovery | None]]:
        problem, seeds = self.budget.problem, len(self.budget.keys)
        relevance = per_seed(resolved(self.plan.agent.relevance), seeds)
        given = (problem.variables, -(-len(problem.actions) // self._coarseness))
        in_turn = problem.actions.turns
        each = (lane(relevance, seed) for seed in self.seeds)
        return [
            (Discovery(*given, x), PartDiscovery(self.plan, x) if in_turn else None) for x in each
        ]

    def _publish(self, tables: object, seen: np.ndarray, heads: tuple | None) -> None:
        model = self._receive(self.state.model, *self.placement.put((tables, seen, heads)))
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

    def _chosen_in_python(self, rows: np.ndarray, draws: tuple, turn: int) -> Chosen:
        """Where masks depend on earlier parts, each call settles one more part."""
        assert self.python and self.parts
        obs = unpacked(rows, len(self.budget.problem.sizes)).view.obs
        levels, bits = np.full((*obs.shape[:2], len(self.parts)), -1), np.asarray(draws[0])[:, turn]
        masks = self.python.masks(levels)
        for p in range(len(self.parts) if getattr(self.budget.env, "_dependent", False) else 1):
            if p:
                masks[:, :, p] = self.python.masks(
                    np.where(np.arange(len(self.parts)) < p, levels, -1)
                )[:, :, p]
            chosen = jax.device_get(
                self._act_in_turn(self.state.model.heads, obs, masks, bits, draws[1])
            )
            levels = chosen.levels
        for part in np.flatnonzero(~masks.max(3).min((0, 1)))[:1]:
            self.parts.refuse_stuck(part)
        return chosen

    def _play_in_python(self, begin: int, end: int) -> tuple:
        assert self.python
        draws = self._chances(self.solver, self.keys, self._span(begin, end))
        model, width = self.state.model[:2], self.budget.num_envs
        first, actions, rows = begin - begin % self.plan.every, list[Any](), [self.python.rows()]
        for turn, start in enumerate(range(first, first + self.plan.every, width)):
            if self.parts:
                actions.append(self._chosen_in_python(rows[-1], draws, turn))
            else:
                actions.append(np.asarray(self._act(*model, rows[-1], draws, np.int32(turn))))
            with self.on_host():
                span = max(begin, start), min(end, start + width)
                rows.append(
                    self.python.step(actions[-1].levels if self.parts else actions[-1], *span)
                )
        return jax.tree.map(lambda *x: np.stack(x, 1), *actions), np.stack(rows[1:], 1)

    def _call(self, begin: int, end: int) -> None:
        span = self._span(begin, end)
        if self._looped:
            self.state = self._advance(self.solver, self.keys, self.state, span)
            return
        played = self._play_in_python(begin, end) if self.python else ()
        state = self._play(self.solver, self.keys, self.state, *played, span)
        self.state = state._replace(model=self._learn(self.solver, self.keys, *state[:2], span))

    def _rounds(self, dictionaries: list[tuple], ceiling: int) -> tuple:
        """The tables after a round of discovery, and the rows that each feature had in it."""
        found = self._survey(self.solver, self.state, self._span(self.step, self.step))
        model = self.state.model
        learning = (
            model.scale,
            model.status,
            model.table,
            model.heads and model.heads.table,
        )
        found, learning = jax.device_get((found, learning))
        rounds = []
        with self.on_host():
            for i, (dictionary, of_parts) in enumerate(dictionaries):
                (codes, action, error, choices), (scale, stopped, table, heads) = lane(
                    (found, learning), i
                )
                real, room = np.flatnonzero(action >= 0), ceiling if scale and not stopped else 0
                if of_parts:
                    heads = of_parts.round(heads, lane(choices, real), real, room, self.step)
                    real = real[real // STRETCH % 6 < 2]  # The value needs fewer rows.
                errors = Errors(
                    codes[real], action[real] // self._coarseness, error[real], real // STRETCH
                )
                rounds.append((*dictionary.round(table, errors, room, self.step), heads))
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
        flags = self.state.model.status
        for flag in np.asarray(flags) if self.parts else ():
            if self.parts and flag & status.ENVIRONMENT_FAULT == status.NO_LEGAL_ACTION:
                self.parts.refuse_stuck(flag >> status.VARIABLE_SHIFT)
        return flags

    def scores(self, step: int, horizon: int) -> tuple[Scores, np.ndarray]:
        if not (heads := self.state.model.heads) or not self.budget.eval_episodes or not horizon:
            return super().scores(step, horizon) if not heads else self.no_scores()
        each = jax.device_get((heads.table, self._exact_heads(heads.running)))
        problem = self.budget.problem
        found, episodes = [], self.budget.eval_episodes
        for i, key in enumerate(np.asarray(self.budget.keys)[self.seeds]):
            choose = functools.partial(_in_turn, part_policies(problem, *lane(each, i)))
            words = np.random.SeedSequence([*key.tolist(), step]).generate_state(2)
            played = turns(self.budget.env, choose, words, range(episodes))
            found.append(np.mean(scores_of(played, episodes, self.budget.env.discount), 1))
        return Scores(*np.array(found, np.float32).T), self.no_scores()[1]

    def standing(self) -> Standing:
        model = self.state.model
        return Standing(model.table, self._exact(model.running), model.status, model.error)

    def arrays(self) -> Snapshot:
        """A finished run leaves its memory out, which is most of its size."""
        finished = self.step == self.budget.steps
        state = self.state._replace(memory=None) if finished else self.state  # type: ignore[arg-type]
        weights = {"model.weights": self.standing().weights}
        if heads := state.model.heads:
            weights["model.parts.weights"] = self._exact_heads(heads.running)
        return snapshots.flatten(state) | weights

    def restore(self, saved: Snapshot, step: int) -> None:
        if "memory.written" not in saved:
            saved = snapshots.flatten(self.state.memory, "memory") | saved
        self.state = self.placement.put(snapshots.overlay(self.state, saved))
        model, self.step = self.state.model, step
        indexed = self._receive(
            model,
            model.table,
            model.seen,
            (heads := model.heads) and (heads.table, heads.seen, heads.credit),
        )
        heads = model.heads and model.heads._replace(table=indexed.heads.table)
        self.state = self.state._replace(model=model._replace(table=indexed.table, heads=heads))
        if self.python:
            self.python.restore(saved, np.asarray(self.state.view.obs))
