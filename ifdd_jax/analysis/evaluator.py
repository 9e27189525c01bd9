"""Plays a policy in an environment, whose variables and actions are matched to its own."""

import contextlib
import dataclasses
import functools
import math
import weakref
from collections.abc import Callable, Iterator
from typing import cast

import jax
import numpy as np

from .. import status
from .._backend.devices import Placement, program
from .._backend.keys import Keys, one_key
from .._backend.pytrees import Array, lane
from ..envs.base import MAX_STEPS, whole
from ..experience.choosing import Chooser, PolicyInput, nearest
from ..experience.evaluation import MAX_EPISODES, evaluate_each, watched
from ..experience.python_envs import AnyEnvironment, PythonEnvironment
from ..experience.rollouts import (
    MOST_AT_ONCE,
    Collected,
    JaxBatch,
    PythonBatch,
    TimeStep,
    collect,
    opened,
    rollout,
    scores_of,
)
from ..experience.steps import Scores, View
from ..features.base import Table
from ..policy.linear import LinearPolicy
from ..policy.matching import match
from ..spaces.problem import Problem, actions_of


def sample(states: View, most: int, generator: np.random.Generator) -> View:
    """At most so many rows."""
    rows = generator.permutation(len(states.obs))[:most]
    return View(states.obs[rows], states.legal[rows])


class OutOfSteps(ValueError):
    """An evaluator's `limit` was reached, and the episodes under way are lost."""


class Evaluator:
    """Choosers and results have the variables and actions in the policy's order."""

    def __init__(self, problem: Problem, env: AnyEnvironment, key: Keys | None) -> None:
        self.problem, self.match, self.key = problem, match(problem, env), one_key(key)
        self.env, self._theirs = self.match.env, actions_of(self.match.env).heads.exists
        self.spent, self.limit = 0, math.inf  # steps of the environment
        self.tick: Callable[[int], object] = int  # is told of them

    @functools.cached_property
    def _same_levels(self) -> bool:
        same = all(np.array_equal(x, np.arange(len(x))) for x in self.match.levels)
        return same and np.array_equal(self._theirs, self.problem.actions.heads.exists)

    def _ours(self, obs: np.ndarray, masks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """States with their trailing levels, and `masks[row, head, level]`, for the policy."""
        count, exists = len(self.env.variables), self.problem.actions.heads.exists
        obs = np.hstack([self.match.observed(obs[:, :count]), obs[:, count:]])
        if self._same_levels:
            return obs, masks
        legal = np.zeros((len(obs), *exists.shape), bool)
        for p, theirs in enumerate(self.match.levels):
            legal[:, p, : len(theirs)] = masks[:, p, theirs]
            legal[:, p] |= exists[p] & ~legal[:, p].any(1, keepdims=True)
        first = len(self.match.variables)
        for column, theirs in zip(obs.T[first:], self.match.levels, strict=False):
            column[:] = np.where((same := column[:, None] == theirs).any(1), same.argmax(1), -1)
        return obs, legal

    def _view(self, view: View) -> View:
        if view.legal.shape[1] != self._theirs.size:  # No head has had its turn in these states.
            return View(self.match.observed(view.obs), view.legal)
        obs, masks = self._ours(view.obs, view.legal.reshape(-1, *self._theirs.shape))
        return View(obs, masks.reshape(len(obs), self.problem.actions.flags))

    def outward(self, choose: Chooser) -> Chooser:
        """The same choices in the environment's order. If none of ours is legal, its first."""
        order = list(self.match.variables[: len(self.problem.observations.sizes)])
        if (
            self._same_levels
            and not self.match.values
            and (np.diff(self.match.variables) == 1).all()
            and len(self.match.variables) == len(self.env.variables)
        ):
            return choose

        def theirs(sight: PolicyInput) -> np.ndarray:
            (obs, masks), levels = self._ours(sight.obs, sight.masks), self.match.levels[sight.head]
            legal = masks[:, sight.head, : len(levels)]
            given = sight.values
            values = (lambda: given()[:, order]) if given else None
            chosen = choose(sight._replace(obs=obs, legal=legal, others=masks, values=values))
            if chosen.dtype.kind == "f":
                chosen = np.interp(chosen, np.arange(len(levels)), levels)
            else:
                chosen = levels[chosen]
            allowed = sight.legal[np.arange(len(chosen)), nearest(chosen)]
            return np.where(allowed, chosen, sight.legal.argmax(1))

        return theirs

    @functools.cached_property
    def batch(self) -> JaxBatch | PythonBatch:
        """Tracing or building an environment takes longer than many a trial, so it is done once."""
        stack = contextlib.ExitStack()
        weakref.finalize(self, stack.close)
        return stack.enter_context(opened(self.env))

    @property
    def compiled(self) -> bool:
        """Whether `scores` works: in JAX with no limit, for one choice with its own actions."""
        first, in_jax = self.match.levels[0], not isinstance(self.env, PythonEnvironment)
        is_plain = not self.problem.actions.trailing and len(set(first.tolist())) == len(first)
        return in_jax and is_plain and self.limit == math.inf

    def _spend(self, steps: int) -> None:
        if self.spent + steps > self.limit:
            raise OutOfSteps("the steps are too few for a tree and its trials; give more")
        self.spent += steps
        self.tick(steps)

    def _key(self, batch: int | None) -> np.ndarray:
        if batch is None:
            return self.key
        return np.random.SeedSequence([*self.key.tolist(), batch]).generate_state(2)

    def scores(self, table: Table, weights: Array, episodes: int, batch: int | None) -> Scores:
        """[episode]: greedy episodes of a JAX environment, in compiled code."""
        env, keys = self.env, self._key(batch)[None]
        model = lane(self.match.arranged(table, weights), None)
        world = cast(JaxBatch, self.batch).world
        placement = Placement.on(None, world.is_simple() and table.is_simple)
        run = program(placement, evaluate_each, (world, episodes, False), 2)
        scores, faults = jax.device_get(run(keys, *model, np.int32(0), np.int32(env.horizon)))
        status.raise_faults(faults, env.variables)
        self._spend(int(scores.lengths.sum()))
        return lane(scores, 0)

    def watch(
        self, model: tuple[Table, Array], episodes: int, batch: int, form: tuple[int, int, bool]
    ) -> tuple[Scores, View]:
        """`scores`, and some of the states. The code is compiled for the `form` of `watched`."""
        world, given = cast(JaxBatch, self.batch).world, self.match.arranged(*model)
        placement = Placement.on(None, world.is_simple() and model[0].is_simple)
        run = program(dataclasses.replace(placement, alone=True), watched, (world, *form), 1)
        found = run(*lane((self._key(batch), *given), None), np.int32(episodes))
        scores, faults, states, real = lane(jax.device_get(found), 0)
        status.raise_faults(faults, self.env.variables)
        self._spend(int(scores.lengths.sum()))
        return lane(scores, np.s_[:episodes]), self._view(lane(states, real))

    def evaluate(self, policy: LinearPolicy, episodes: int) -> Scores:
        """[episode], by the quickest way that the environment allows."""
        episodes = whole("episodes", episodes, 1, MAX_EPISODES)
        if self.compiled and policy.is_linear:
            return self.scores(*policy.model, episodes, None)
        choose = self.outward(policy.choose)
        played = rollout(self.batch, choose, self.key, range(episodes))
        return Scores(*np.array(scores_of(played, episodes, self.env.discount), np.float32))

    def play(
        self, choose: Chooser, episodes: int, batch: int = 0, longest: int = MAX_STEPS
    ) -> Collected:
        """Episodes are the same for the same `batch`, and others for another."""
        return self.play_theirs(self.outward(choose), episodes, batch, longest)

    def turns(
        self, choose: Chooser, key: np.ndarray, episodes: int, copies: int
    ) -> Iterator[TimeStep]:
        """`rollout` of so many episodes, in which only the choices have the policy's order."""
        for turn in rollout(self.batch, self.outward(choose), key, range(episodes), copies=copies):
            self._spend(len(turn.episodes))
            yield turn

    def play_theirs(
        self,
        choose: Chooser,
        episodes: int,
        batch: int = 0,
        longest: int = MAX_STEPS,
        width: int = MOST_AT_ONCE,
    ) -> Collected:
        """`play`, for choices in the environment's order."""

        def counting(sight: PolicyInput) -> np.ndarray:
            self._spend(0 if sight.head else len(sight.obs))
            return choose(sight)

        played = collect(
            self.batch,
            counting,
            self._key(batch),
            whole("episodes", episodes, 1, MAX_EPISODES),
            longest,
            width,
        )
        return Collected(played.scores, *map(self._view, played[1:4]), played.tail)  # type: ignore


def is_environment(env: object) -> bool:
    return not hasattr(env, "keys") and any(
        hasattr(env, name) for name in ("_sample", "variables", "action_space")
    )
