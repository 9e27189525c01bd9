"""A group of seeds in `solve`: their state on the devices, and their dictionaries on the host."""

import functools
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np

from ..._backend.devices import Placement, copied, program
from ..._backend.pytrees import lane, stacked
from ...analysis.ranking import MET
from ...envs.base import EnvState
from ...experience.choosing import Chooser
from ...experience.python_envs import beside_instances
from ...experience.rollouts import Player
from ...experience.steps import Scores
from ...experience.transitions import Transitions
from ...features.base import Snapshot
from ...features.conditions.codes import codebook
from ...features.conditions.discovery import SEGMENT, with_initial
from ...features.conditions.table import exact
from ...policy.linear import LinearPolicy, part_policies
from ...running.seed_group import SeedGroup, Standing
from ...saving import snapshots
from ...settings import per_seed
from . import loop
from .exploration import exploration_strategy
from .hosts import OneChoiceHost, Round, host_of
from .plan import SolvingPlan
from .rules import update_rule
from .solver import LAST_DISCOUNT, Solver
from .state import SolvingState, Span, ValueModel, receive

LEVEL = 1024  # times the weights' sum, at which they keep 13 of their bits


def _weights(offset: float, solver: Solver, running: jax.Array) -> jax.Array:
    """A policy's. The constant feature gets the offset back, unless that would blur the others."""
    if offset:
        most = LEVEL * abs(running).sum(0).max()
        level = offset / jnp.maximum(1 - solver.discount, 1 - LAST_DISCOUNT)
        running = running.at[0].add(jnp.clip(level, -most, most))
    return exact(running)


def _exact_each(weights: jax.Array) -> jax.Array:
    return jax.vmap(exact)(weights)


class SolvingGroup(SeedGroup):
    def __init__(
        self,
        plan: SolvingPlan,
        placement: Placement,
        seeds: np.ndarray,
        parameters: EnvState = None,
    ) -> None:
        """`parameters` are those of an imagined world, for each seed."""
        super().__init__(plan.budget, placement, seeds)
        self._met_before = Snapshot()
        self.plan, self.step, spec = plan, 0, plan.spec(placement)
        self.finished = False  # whether the budget is spent
        self.rule, self._strategy = update_rule(spec), exploration_strategy(spec)
        variables, loose = plan.budget.problem.variables, placement.unfused()
        self.solver = placement.put(lane(per_seed(plan.agent, len(plan.budget.keys)), seeds))
        self._new_host = functools.partial(host_of, plan, spec, placement, seeds)
        self.host = self._new_host()
        compiled = functools.partial(program, loose)
        self._play = compiled(loop.absorb if self.python else loop.play, (spec,), 1, 2)
        self._learn = compiled(loop.learn, (spec,), 1, 2)
        self._advance = compiled(loop.advance, (spec,), 1, 2)
        # Whether a call takes many chunks.
        self._looped = placement.alone and not self.python and not plan.budget.raw_values
        self._survey = compiled(loop.survey, (spec,), 1)
        self._store = compiled(loop.take_in, (spec,), 0, 0)
        self._receive = compiled(receive, ())
        self._draw = compiled(loop.draw, (spec,), 1)
        self._exact = functools.partial(compiled(_weights, (spec.offset,)), self.solver)
        self._exact_heads = compiled(_exact_each, ())

        shapes = jax.eval_shape(lambda: plan.agent.features.init(spec.sizes, 0, jnp.zeros(())))
        empty = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), shapes)
        tables = stacked([with_initial(empty, variables)] * len(seeds))
        heads = self.host.first_heads()
        given = self.python.outcome() if self.python else None
        self.state: SolvingState = compiled(loop.init, (spec,))(
            tables, heads, self.keys, given, placement.put(parameters)
        )
        self._publish(
            tables,
            np.zeros(tables.born.shape, np.float32),
            heads and (heads.table, heads.seen, heads.credit),
        )
        if plan.warm_up:
            self._take_in([plan.warm_up] * len(seeds), plan.is_uniform)

    def _take_in(self, each: Sequence[Transitions], is_uniform: bool = False) -> None:
        """Put equally many steps of another policy into each seed's replay buffer."""
        if self.rule.needs_chances and not is_uniform:
            return
        steps, width = Transitions.joined(each).encoded(self.budget.problem), self.budget.num_envs
        choices, legal = self.rule.given(steps.action.astype(np.int32), steps.state.legal)
        steps = steps._replace(
            state=steps.state._replace(legal=legal), reward=steps.reward.astype(np.float32)
        )
        count, buffer = len(each[0].first), self.state.buffer
        firsts = count * np.arange(len(each))[:, None, None]
        for first in range(0, count, self.plan.every):
            rows = first + np.arange(self.plan.every).reshape(width, SEGMENT).T
            rows = np.broadcast_to(rows, (len(self.seeds), *rows.shape))
            chunk = lane((steps, choices), firsts + np.minimum(rows, count - 1))
            buffer = self._store(buffer, *self.placement.put((*chunk, rows < count)))
        self.state = self.state._replace(buffer=buffer)

    def _publish(self, tables: object, seen: np.ndarray, heads: tuple | None) -> None:
        model = self._receive(self.state.model, *self.placement.put((tables, seen, heads)))
        self.state = self.state._replace(model=model)

    def _span(self, begin: int, end: int) -> Span:
        return Span._make(np.array([begin, end, self.plan.steps], np.int32))

    @property
    def leader(self) -> ValueModel:
        """What is the result so far."""
        return self.state.model

    @property
    def acting(self) -> tuple[ValueModel, Solver]:
        """What takes the next steps, and how it explores."""
        return self.state.model, self.solver

    def rehearsals(self) -> list[Callable[[], object]]:
        span, solver, keys = self._span(self.step, self.step), self.solver, self.keys

        def play() -> None:
            self._play(solver, keys, copied(self.state), *self._acted(self.step, self.step), span)

        def discover() -> None:
            self._rounds(self._new_host(), self.plan.ceiling(self.plan.steps))

        def tally() -> None:
            from ...features.conditions import tallies  # Numba takes a moment to import.

            tallies.rehearse()

        def learn() -> None:
            self._learn(solver, keys, copied(self.state.model), self.state.buffer, span)

        def advance() -> None:
            self._advance(solver, keys, copied(self.state), span)

        return [*([advance] if self._looped else [play, learn]), discover, tally]

    def _acted(self, begin: int, end: int) -> tuple:
        """Who is to play a chunk, or in a Python environment, what came of it."""
        model, solver = self.acting
        if not self.python:  # One program serves both leaders, and it gives the state away.
            actor = self.rule.actor(model) if self.budget.raw_values else None
            return (copied(actor) if model is self.state.model else actor,)
        explorer = self.state.buffer.explorer
        draws = self._draw(solver, self.keys, explorer, self._span(begin, end))
        actor, guide = self.rule.actor(model), self._strategy.guide(explorer)
        first, width = begin - begin % self.plan.every, self.budget.num_envs
        rows, played = self.python.rows(), []
        for turn, start in enumerate(range(first, first + self.plan.every, width)):
            choice, action = self.host.choose(actor, self.python, rows, draws, guide, turn)
            with self.on_host():
                rows = self.python.step(action, max(begin, start), min(end, start + width))
                values = self.python.values() if self.budget.raw_values else None
            played.append((choice, rows, values))
        return jax.tree.map(lambda *x: np.stack(x, 1), *played)

    def _call(self, begin: int, end: int) -> None:
        span = self._span(begin, end)
        if self._looped:
            self.state = self._advance(self.solver, self.keys, self.state, span)
            return
        acted = beside_instances(self.budget.env, self._acted, begin, end)
        state = self._play(self.acting[1], self.keys, self.state, *acted, span)
        self.state = state._replace(
            model=self._learn(self.solver, self.keys, state.model, state.buffer, span)
        )

    def _rounds(self, host: OneChoiceHost, ceiling: int) -> tuple:
        """The tables after a round of discovery, and the rows that each feature had in it."""
        model, span = self.state.model, self._span(self.step, self.step)
        survey, table, heads, scale, stopped = jax.device_get(
            (
                self._survey(self.solver, self.state, span),
                model.table,
                model.heads and model.heads.table,
                model.scale,
                model.status,
            )
        )
        found = []
        with self.on_host():
            for k in range(len(self.seeds)):
                room = ceiling if scale[k] and not stopped[k] else 0
                own = Round(lane(survey, k), lane(table, k), lane(heads, k), room, self.step)
                found.append(host.discover(k, own))
        return stacked(found)

    def learn(self, begin: int, end: int) -> None:
        self._learn_from(self.step, self.plan.own(end))
        self.finished = end == self.budget.steps

    def _learn_from(self, begin: int, end: int) -> None:
        plan = self.plan
        while begin < end:
            self.step = min(end, (begin // plan.every + 1) * plan.every)
            while self._looped and self.step < end and not plan.is_due(begin, self.step):
                self.step = min(end, self.step + plan.every)
            self._call(begin, self.step)
            if plan.is_due(begin, self.step):
                self._publish(*self._rounds(self.host, plan.ceiling(self.step)))
            begin = self.step

    def status(self) -> jax.Array:
        self.host.refuse_stuck(flags := self.state.model.status)
        return flags

    def choosers(self, model: ValueModel) -> list[Chooser]:
        """Each seed's greedy policy."""
        problem, heads = self.budget.problem, model.heads
        parts = heads and (heads.table, self._exact_heads(heads.running))
        each = jax.device_get((model.table, self._exact(model.running), parts))
        return [
            LinearPolicy(
                problem, table, weights, part_policies(problem, *own) if own else ()
            ).choose
            for table, weights, own in (lane(each, i) for i in range(len(self.seeds)))
        ]

    def scores(self, step: int, horizon: int, episodes: int) -> tuple[Scores, np.ndarray]:
        if self.host.has_one_table:
            return super().scores(step, horizon, episodes)
        if not episodes or not horizon:
            return self.no_scores()
        played = [
            self.mean_scores(lane_number, Player(self.budget.env, choose), step, episodes)
            for lane_number, choose in enumerate(self.choosers(self.leader))
        ]
        return Scores(*np.array(played, np.float32).T), self.no_scores()[1]

    def standing(self) -> Standing:
        model = self.leader
        return Standing(model.table, self._exact(model.running), model.status, model.error)

    def arrays(self) -> Snapshot:
        """A finished run leaves its replay buffer out, which is most of its size."""
        buffer = None if self.finished else self.state.buffer
        state = self.state._replace(model=self.leader, buffer=buffer)  # type: ignore[arg-type]
        weights = {"model.weights": self.standing().weights}
        if heads := state.model.heads:
            weights["model.parts.weights"] = self._exact_heads(heads.running)
        before = {"bins": self.plan.binning}
        before |= {"probe": self.plan.probe.steps} if self.plan.probe.steps else {}
        spent = {name: np.full(len(self.seeds), x) for name, x in before.items()}
        spent["evaluation"] = self.evaluated
        counts = {f"steps.{name}": x.round().astype(np.int64) for name, x in spent.items()}
        return snapshots.flatten(state) | weights | counts | self._met()

    def _met(self) -> Snapshot:
        """Some of the latest states, by which a policy tells its most decisive features."""
        if not self.host.has_one_table or not (written := int(self.state.buffer.written[0])):
            return self._met_before
        steps, problem = self.state.buffer.stored.steps, self.budget.problem
        back, turn = np.divmod(np.arange(MET), 2)
        at = np.s_[
            :,
            (written - 1 - back % written % self.plan.segments) % self.plan.segments,
            (back + 12 * turn) % SEGMENT,
        ]
        codes, legal, action = (np.asarray(x)[at] for x in (*steps.state, steps.action))
        book = codebook(problem.sizes)
        obs = np.array([book.decode(x) - book.first_slot[:-1] - 1 for x in codes], np.int16)
        flags = np.unpackbits(
            np.ascontiguousarray(legal).view(np.uint8), -1, len(problem.actions), "little"
        )
        return {"met.obs": obs, "met.legal": (flags > 0) & (action >= 0)[..., None]}

    def _indexed(self, model: ValueModel) -> ValueModel:
        own = (heads := model.heads) and (heads.table, heads.seen, heads.credit)
        indexed = self._receive(model, model.table, model.seen, own)
        return model._replace(
            table=indexed.table, heads=heads and heads._replace(table=indexed.heads.table)
        )

    def restore(self, saved: Snapshot, step: int) -> None:
        saved = {"extreme": np.zeros(len(self.seeds), np.float32)} | saved  # Older files lack it.
        self._met_before = {name: x for name, x in saved.items() if name.startswith("met.")}
        if "memory.written" not in saved:
            saved = snapshots.flatten(self.state.buffer, "memory") | saved
        self.state = self.placement.put(snapshots.overlay(self.state, saved))
        self.state, self.step = (
            self.state._replace(model=self._indexed(self.state.model)),
            self.plan.own(step),
        )
        self.finished = step == self.budget.steps
        self.evaluated += saved.get("steps.evaluation", 0)
        if self.python:
            self.python.restore(saved, np.asarray(self.state.view.obs))
