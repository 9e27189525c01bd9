"""An environment as a policy sees it: where its choices are tried, and its states come from."""

import contextlib
import dataclasses
import functools
import inspect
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
    Chooser,
    JaxBatch,
    PythonBatch,
    Rollout,
    Sight,
    opened,
    roll_out,
    scores_of,
    turns,
)
from ..experience.steps import Scores, View
from ..features.base import Table
from ..policy.linear import LinearPolicy
from ..policy.matching import match
from ..spaces.problem import Problem


def users_function(function: Callable, problem: Problem, strict: bool = True) -> Chooser:
    """`function(observation)` or `function(observation, legal)`, in the environment's forms.

    Unless it is `strict`, an illegal level of a part is left to the caller.
    """
    if not callable(function):
        raise ValueError(f"a policy must be a function of the observation, not {function!r}")
    wanted = inspect.signature(function).parameters.values()
    needed = [p for p in wanted if p.default is p.empty or p.name in ("legal", "mask")]
    takes_legal = len(needed) > 1

    parts, decided = problem.actions.parts, list[np.ndarray]()

    def in_turn(sight: Sight) -> np.ndarray:
        """It is asked for the whole action, at the first part."""
        assert parts and sight.masks is not None
        if sight.part == 0:
            masks = (
                [mask[:size] for mask, size in zip(x, parts.sizes, strict=True)]
                for x in sight.masks
            )
            given = (function(*(sight.own(i), x)[: 1 + takes_legal]) for i, x in enumerate(masks))
            decided[:] = [np.array(list(map(parts.levels, given)))]
        levels, part = decided[0][:, sight.part], parts.parts[sight.part]
        for i in np.flatnonzero(~sight.legal[np.arange(len(levels)), levels])[:1] if strict else ():
            raise ValueError(
                f"the function chose {part.labels[levels[i]]} for {part.name!r} at {sight.own(i)}, "
                "where that is not legal"
            )
        return levels

    def choose(sight: Sight) -> np.ndarray:
        rows = enumerate(sight.legal)
        given = [function(*(sight.own(i), legal)[: 1 + takes_legal]) for i, legal in rows]
        actions = np.array(list(map(problem.actions.number, given)))
        for i in np.flatnonzero(~sight.legal[np.arange(len(actions)), actions])[:1]:
            raise ValueError(
                f"the function chose {given[i]!r} at {sight.own(i)}, where it is not legal; let it "
                "take a second argument, the mask of legal actions"
            )
        return actions

    return in_turn if problem.actions.turns else choose


def sample(states: View, most: int, generator: np.random.Generator) -> View:
    """At most so many rows."""
    rows = generator.permutation(len(states.obs))[:most]
    return View(states.obs[rows], states.legal[rows])


class OutOfSteps(ValueError):
    """An arena's `limit` was reached, and the episodes under way are lost."""


class Arena:
    """Choosers and results have the variables and actions in the policy's order."""

    def __init__(self, problem: Problem, env: AnyEnvironment, key: Keys | None) -> None:
        self.problem, self._match, self.key = problem, match(problem, env), one_key(key)
        self.env, self._actions = self._match.env, np.array(self._match.actions)
        self.parts, levels = problem.actions.turns, self._match.levels
        self.spent, self.limit = 0, math.inf  # steps of the environment
        self.tick: Callable[[int], object] = int  # is told of them
        self._back = levels[0] if levels else np.argsort(self._actions)

    def _in_parts(self, obs: np.ndarray, masks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """States that end in levels, and `masks[row, part, level]`, as the policy has them."""
        assert self.parts
        levels, count = self._match.levels, len(self.parts)
        seen = self._match.observed(obs[:, :-count])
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
        return all(np.array_equal(x, np.arange(len(x))) for x in self._match.levels)

    def _view(self, view: View | Sight) -> View:
        if self.parts and view.obs.shape[1] == len(self.env.variables):
            return View(self._match.observed(view.obs), view.legal)
        if self.parts:
            obs, masks = self._in_parts(
                view.obs, view.legal.reshape(len(view.obs), len(self.parts), -1)
            )
            return View(obs, masks.reshape(len(obs), -1))
        legal = view.legal[:, self._back]
        return View(self._match.observed(view.obs), legal | ~legal.any(1, keepdims=True))

    def chooser(self, function: Callable) -> Chooser:
        """For a function of the user's. It is in the environment's order already."""
        return users_function(function, Problem.of(self.env))

    def outward(self, choose: Chooser) -> Chooser:
        """The same choices in the environment's order. If none of ours is legal, its first."""

        def theirs(sight: Sight) -> np.ndarray:
            if self.parts and sight.masks is not None:
                (obs, masks) = self._in_parts(sight.obs, sight.masks)
                levels = self._match.levels[sight.part]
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
        model = lane(self._match.arranged(table, weights), None)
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
        world, given = cast(JaxBatch, self.batch).world, self._match.arranged(*model)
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
        played = turns(self.batch, choose, self.key, range(episodes))
        return Scores(*np.array(scores_of(played, episodes, self.env.discount), np.float32))

    def play(
        self, choose: Chooser, episodes: int, batch: int = 0, longest: int = MAX_STEPS
    ) -> Rollout:
        """Episodes are the same for the same `batch`, and others for another."""
        return self.play_theirs(self.outward(choose), episodes, batch, longest)

    def play_theirs(
        self, choose: Chooser, episodes: int, batch: int = 0, longest: int = MAX_STEPS
    ) -> Rollout:
        """`play`, for choices in the environment's order."""

        def counting(sight: Sight) -> np.ndarray:
            self._spend(0 if sight.part else len(sight.obs))
            return choose(sight)

        played = roll_out(
            self.batch,
            counting,
            self._key(batch),
            whole("episodes", episodes, 1, MAX_EPISODES),
            longest,
        )
        return Rollout(played.scores, *map(self._view, played[1:4]), played.tail)  # type: ignore


def is_environment(env: object) -> bool:
    return not hasattr(env, "keys") and any(
        hasattr(env, name) for name in ("_sample", "variables", "action_space")
    )
