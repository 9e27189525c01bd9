"""An environment as a policy sees it: where its choices are tried, and its states come from."""

import functools
import inspect
from collections.abc import Callable

import jax
import numpy as np

from .. import status
from .._backend.devices import Placement, program
from .._backend.keys import Keys, one_key
from .._backend.pytrees import Array, lane
from ..envs.base import whole
from ..envs.check import check_shapes
from ..experience.evaluation import MAX_EPISODES, SIDE_BY_SIDE, evaluate_each
from ..experience.python_envs import AnyEnvironment, PythonEnvironment
from ..experience.rollouts import Chooser, Rollout, Sight, roll_out, scores_of, turns
from ..experience.simulator import Simulator
from ..experience.steps import Scores, View
from ..features.base import Table
from ..policy.linear import LinearPolicy
from ..policy.matching import match
from ..spaces.problem import Problem


def users_function(function: Callable, problem: Problem) -> Chooser:
    """`function(observation)` or `function(observation, legal)`, in the environment's forms."""
    if not callable(function):
        raise ValueError(f"a policy must be a function of the observation, not {function!r}")
    wanted = inspect.signature(function).parameters.values()
    needed = [p for p in wanted if p.default is p.empty or p.name in ("legal", "mask")]
    takes_legal = len(needed) > 1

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

    return choose


def sample(states: View, most: int, generator: np.random.Generator) -> View:
    """At most so many rows."""
    rows = generator.permutation(len(states.obs))[:most]
    return View(states.obs[rows], states.legal[rows])


class Arena:
    """Choosers and results have the variables and actions in the policy's order."""

    def __init__(self, problem: Problem, env: AnyEnvironment, key: Keys | None) -> None:
        self._match, self.key = match(problem, env), one_key(key)
        self.env, self._actions = self._match.env, np.array(self._match.actions)
        self._back = np.argsort(self._actions)[-len(problem.action_names) :]

    def _view(self, view: View | Sight) -> View:
        legal = view.legal[:, self._back]
        return View(self._match.observed(view.obs), legal | ~legal.any(1, keepdims=True))

    def chooser(self, function: Callable) -> Chooser:
        """For a function of the user's. It is in the environment's order already."""
        return users_function(function, Problem.of(self.env))

    def outward(self, choose: Chooser) -> Chooser:
        """The same choices in the environment's order. If none of ours is legal, its first."""

        def theirs(sight: Sight) -> np.ndarray:
            actions = self._back[choose(sight._replace(**self._view(sight)._asdict()))]
            allowed = sight.legal[np.arange(len(actions)), actions]
            return np.where(allowed, actions, sight.legal.argmax(1))

        return theirs

    @functools.cached_property
    def _world(self) -> Simulator:
        assert not isinstance(self.env, PythonEnvironment)
        check_shapes(self.env)
        return Simulator(self.env)

    def _key(self, batch: int | None) -> np.ndarray:
        if batch is None:
            return self.key
        return np.random.SeedSequence([*self.key.tolist(), batch]).generate_state(2)

    def scores(self, table: Table, weights: Array, episodes: int, batch: int | None) -> Scores:
        """[episode]: greedy episodes of a JAX environment, in compiled code."""
        env, keys, device = self.env, self._key(batch)[None], jax.local_devices()[:1]
        model = lane(self._match.arranged(table, weights), None)
        placement = Placement.on(device, self._world.is_simple() and table.is_simple)
        run = program(placement, evaluate_each, (self._world, episodes, False), 2)
        scores, faults = jax.device_get(run(keys, *model, np.int32(0), np.int32(env.horizon)))
        status.raise_faults(faults, env.variables)
        return lane(scores, 0)

    def evaluate(self, policy: LinearPolicy, episodes: int) -> Scores:
        """[episode], by the quickest way that the environment allows."""
        episodes = whole("episodes", episodes, 1, MAX_EPISODES)
        if not isinstance(self.env, PythonEnvironment):
            return self.scores(*policy.model, episodes, None)
        choose = self.outward(policy.choose)
        played = turns(self.env, choose, self.key, range(episodes), SIDE_BY_SIDE)
        return Scores(*np.array(scores_of(played, episodes, self.env.discount), np.float32))

    def play(self, choose: Chooser, episodes: int, batch: int = 0) -> Rollout:
        """Episodes are the same for the same `batch`, and others for another."""
        return self.play_theirs(self.outward(choose), episodes, batch)

    def play_theirs(self, choose: Chooser, episodes: int, batch: int = 0) -> Rollout:
        """`play`, for choices in the environment's order."""
        played = roll_out(
            self.env, choose, self._key(batch), whole("episodes", episodes, 1, MAX_EPISODES)
        )
        return Rollout(played.scores, *map(self._view, played[1:4]), played.tail)  # type: ignore


def is_environment(env: object) -> bool:
    return not hasattr(env, "keys") and (hasattr(env, "variables") or hasattr(env, "action_space"))
