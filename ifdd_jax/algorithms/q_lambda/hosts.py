"""The host's side of each update rule: its dictionaries, and its choices in a Python simulator."""

import functools
from typing import NamedTuple, cast

import jax
import numpy as np

from ... import status
from ..._backend.devices import Placement, program
from ..._backend.pytrees import lane, stacked
from ...experience.outcome import unpacked
from ...experience.python_envs import PythonEpisodes
from ...features.conditions.discovery import SEGMENT, Discovery, Errors
from ...features.conditions.table import ConditionTable
from ...features.relevance import resolved
from ...settings import per_seed
from . import autoregressive, loop
from .autoregressive import Chosen
from .loop import Survey
from .part_discovery import PartDiscovery, coarseness
from .plan import SolvingPlan
from .rules import Choice
from .spec import SolvingSpec
from .state import Heads


class Round(NamedTuple):
    """What a round of discovery is given, for one seed."""

    survey: Survey
    table: ConditionTable
    heads: ConditionTable | None  # the tables of autoregressive parts
    room: int  # the most features
    step: int


class OneChoiceHost:
    """For a group of seeds, each in its lane."""

    has_one_table = True  # Compiled code can then play its greedy policy.

    def __init__(
        self, plan: SolvingPlan, spec: SolvingSpec, placement: Placement, seeds: np.ndarray
    ) -> None:
        problem, parts = plan.budget.problem, spec.parts
        relevance = per_seed(resolved(plan.agent.relevance), len(plan.budget.keys))
        self._relevances = [lane(relevance, seed) for seed in seeds]
        self._coarseness = coarseness(parts.parts[0]) if parts and len(parts) == 1 else 1
        actions = -(-len(problem.actions) // self._coarseness)
        self._dictionaries = [Discovery(problem.variables, actions, x) for x in self._relevances]
        self._act = program(placement.unfused(), loop.act_on_rows, (spec,), 1)
        self._placement = placement

    @functools.cached_property
    def _turns(self) -> list[np.int32]:
        """A call takes longer for each array that is not on the devices yet."""
        return [self._placement.share(np.int32(turn)) for turn in range(SEGMENT)]

    def first_heads(self) -> Heads | None:
        return None

    def _grown(self, number: int, given: Round, rows: np.ndarray) -> tuple:
        codes, action, error = (np.asarray(x)[rows] for x in given.survey[:3])
        errors = Errors(codes, action // self._coarseness, error, rows // SEGMENT)
        return self._dictionaries[number].round(given.table, errors, given.room, given.step)

    def discover(self, number: int, given: Round) -> tuple:
        """What `receive` takes for one lane: its table, each feature's rows, and any heads."""
        return *self._grown(number, given, np.flatnonzero(given.survey.action >= 0)), None

    def choose(
        self,
        actor: tuple,
        episodes: PythonEpisodes,
        rows: np.ndarray,
        draws: tuple,
        guide: jax.Array | None,
        turn: int,
    ) -> tuple[Choice, np.ndarray]:
        """The choices of one round of a chunk, and those as the simulator takes them."""
        actions = np.asarray(self._act(actor, rows, draws, guide, self._turns[turn]))
        return cast(Choice, actions), actions

    def refuse_stuck(self, flags: jax.Array) -> None:
        """Name the part of an action that had no legal choice, if the status `flags` say so."""


class AutoregressiveHost(OneChoiceHost):
    has_one_table = False

    def __init__(
        self, plan: SolvingPlan, spec: SolvingSpec, placement: Placement, seeds: np.ndarray
    ) -> None:
        super().__init__(plan, spec, placement, seeds)
        self._parts, self._variables = plan.budget.problem.actions.heads, len(spec.sizes)
        self._of_parts = [PartDiscovery(plan, x) for x in self._relevances]
        self._dependent = getattr(plan.budget.env, "_dependent", False)
        self._act = program(placement.unfused(), autoregressive.act, (spec,))

    def first_heads(self) -> Heads:
        return stacked([self._of_parts[0].start()] * len(self._of_parts))

    def discover(self, number: int, given: Round) -> tuple:
        assert given.heads
        rows = np.flatnonzero(given.survey.action >= 0)
        choices = cast(tuple, lane(given.survey.choices, rows))
        heads = self._of_parts[number].round(given.heads, choices, rows, given.room, given.step)
        fewer = rows[rows // SEGMENT % 6 < 2]  # The value needs fewer rows than the parts do.
        return *self._grown(number, given, fewer), heads

    def choose(
        self,
        actor: tuple,
        episodes: PythonEpisodes,
        rows: np.ndarray,
        draws: tuple,
        guide: jax.Array | None,
        turn: int,
    ) -> tuple[Chosen, np.ndarray]:
        """Where masks depend on earlier parts, each call settles one more part."""
        obs, places = unpacked(rows, self._variables).view.obs, np.arange(len(self._parts))
        levels, bits = np.full((*obs.shape[:2], len(places)), -1), np.asarray(draws[0])[:, turn]
        masks = episodes.masks(levels)
        for p in places if self._dependent else places[:1]:
            if p:
                masks[:, :, p] = episodes.masks(np.where(places < p, levels, -1))[:, :, p]
            chosen = jax.device_get(self._act(actor, obs, masks, bits, draws[1].epsilon))
            levels = chosen.levels
        for part in np.flatnonzero(~masks.max(3).min((0, 1)))[:1]:
            self._parts.refuse_stuck(part)
        return chosen, levels

    def refuse_stuck(self, flags: jax.Array) -> None:
        for flag in np.asarray(flags):
            if flag & status.ENVIRONMENT_FAULT == status.NO_LEGAL_ACTION:
                self._parts.refuse_stuck(flag >> status.VARIABLE_SHIFT)


def host_of(
    plan: SolvingPlan, spec: SolvingSpec, placement: Placement, seeds: np.ndarray
) -> OneChoiceHost:
    kind = AutoregressiveHost if spec.autoregressive else OneChoiceHost
    return kind(plan, spec, placement, seeds)
