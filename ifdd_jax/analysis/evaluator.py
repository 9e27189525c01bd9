"""Plays a policy in an environment, whose variables and actions are matched to its own."""

import contextlib
import dataclasses
import functools
import math
import weakref
from collections.abc import Callable
from typing import cast

import jax
import numpy as np

from .. import status
from .._backend.devices import Placement, program
from .._backend.keys import Keys, one_key
from .._backend.pytrees import Array, lane
from ..envs.base import MAX_STEPS, whole
from ..experience.evaluation import MAX_EPISODES, evaluate_each, watched
from ..experience.python_envs import AnyEnvironment, PythonEnvironment
from ..experience.rollouts import (
    MOST_AT_ONCE,
    Chooser,
    Collected,
    JaxBatch,
    PolicyInput,
    PythonBatch,
    collect,
    opened,
    rollout,
    scores_of,
)
from ..experience.steps import Scores, View
from ..features.base import Table
from ..policy.linear import LinearPolicy
from ..policy.matching import match
from ..spaces.problem import Problem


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
        self.env, self._actions = self.match.env, np.array(self.match.actions)
        self.parts, levels = problem.actions.autoregressive, self.match.levels
        self.spent, self.limit = 0, math.inf  # steps of the environment
        self.tick: Callable[[int], object] = int  # is told of them
        self._back = levels[0] if levels else np.argsort(self._actions)

    def _in_parts(self, obs: np.ndarray, masks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """States that end in levels, and `masks[row, part, level]`, as the policy has them."""
        assert self.parts
        levels, count = self.match.levels, len(self.parts)
        seen = self.match.observed(obs[:, :-count])
        if masks.shape[1:] == self.parts.exists.shape and self._same_levels:
            return np.hstack([seen, obs[:, -count:]]), masks
        legal, chosen = np.zeros((len(obs), *self.parts.exists.shape), bool), obs[:, -count:].copy()
        for p, theirs in enumerate(levels):
            legal[:, p, : len(theirs)] = masks[:, p, theirs]
            legal[:, p] |= self.parts.exists[p] & ~legal[:, p].any(1, keepdims=True)
            chosen[:, p] = np.where(
                (same := chosen[:, p, None] == theirs).any(1), same.argmax(1), -1
            )
        return np.hstack([seen, chosen]), legal

    @functools.cached_property
    def _same_levels(self) -> bool:
        return all(np.array_equal(x, np.arange(len(x))) for x in self.match.levels)

    def _view(self, view: View | PolicyInput) -> View:
        if self.parts and view.obs.shape[1] == len(self.env.variables):
            return View(self.match.observed(view.obs), view.legal)
        if self.parts:
            obs, masks = self._in_parts(
                view.obs, view.legal.reshape(len(view.obs), len(self.parts), -1)
            )
            return View(obs, masks.reshape(len(obs), -1))
        legal = view.legal[:, self._back]
        return View(self.match.observed(view.obs), legal | ~legal.any(1, keepdims=True))

    def outward(self, choose: Chooser) -> Chooser:
        """The same choices in the environment's order. If none of ours is legal, its first."""

        def theirs(sight: PolicyInput) -> np.ndarray:
            if self.parts and sight.masks is not None:
                (obs, masks) = self._in_parts(sight.obs, sight.masks)
                levels = self.match.levels[sight.part]
                legal = masks[:, sight.part, : len(levels)]
                actions = levels[choose(sight._replace(obs=obs, legal=legal, masks=masks))]
            else:
                actions = self._back[choose(sight._replace(**self._view(sight)._asdict()))]
            allowed = sight.legal[np.arange(len(actions)), actions]
            return np.where(allowed, actions, sight.legal.argmax(1))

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
        apart = len(set(self._back.tolist())) == len(self._back)
        return (
            not isinstance(self.env, PythonEnvironment)
            and not self.parts
            and apart
            and self.limit == math.inf
        )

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
        env, keys, device = self.env, self._key(batch)[None], jax.local_devices()[:1]
        model = lane(self.match.arranged(table, weights), None)
        world = cast(JaxBatch, self.batch).world
        placement = Placement.on(device, world.is_simple() and table.is_simple)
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
        placement = Placement.on(jax.local_devices()[:1], world.is_simple() and model[0].is_simple)
        run = program(dataclasses.replace(placement, alone=True), watched, (world, *form), 1)
        found = run(*lane((self._key(batch), *given), None), np.int32(episodes))
        scores, faults, states, real = lane(jax.device_get(found), 0)
        status.raise_faults(faults, self.env.variables)
        self._spend(int(scores.lengths.sum()))
        return lane(scores, np.s_[:episodes]), self._view(lane(states, real))

    def evaluate(self, policy: LinearPolicy, episodes: int) -> Scores:
        """[episode], by the quickest way that the environment allows."""
        episodes = whole("episodes", episodes, 1, MAX_EPISODES)
        if self.compiled:
            return self.scores(*policy.model, episodes, None)
        choose = self.outward(policy.choose)
        played = rollout(self.batch, choose, self.key, range(episodes))
        return Scores(*np.array(scores_of(played, episodes, self.env.discount), np.float32))

    def play(
        self, choose: Chooser, episodes: int, batch: int = 0, longest: int = MAX_STEPS
    ) -> Collected:
        """Episodes are the same for the same `batch`, and others for another."""
        return self.play_theirs(self.outward(choose), episodes, batch, longest)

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
            self._spend(0 if sight.part else len(sight.obs))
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
