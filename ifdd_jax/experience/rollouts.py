"""Episodes of any policy, with every step kept. The same key gives every policy the same chance."""

import functools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import jax
import numpy as np

from .. import status
from .._backend.keys import EVALUATION, stream
from .._backend.ops import arange
from .._backend.pytrees import lane, select
from ..envs.base import Environment, EnvState, Variable
from ..envs.check import check_shapes
from ..spaces.forms import Observation
from .evaluation import Scores
from .outcome import View, faults
from .python_envs import AnyEnvironment, PythonEnvironment, episode_seed, going_on
from .simulator import Simulator

MOST_INSTANCES, MOST_AT_ONCE = 25, 1024
KEPT_VALUES = 1 << 25  # Beyond so many values of states and masks, only the scores go on.


class States(NamedTuple):
    obs: np.ndarray  # [row, variable]
    legal: np.ndarray  # [row, action]


class Sight(NamedTuple):
    """The episodes that are under way."""

    obs: np.ndarray  # [row, variable]
    legal: np.ndarray
    own: Callable[[int], Observation]  # a row as the environment gives it


Chooser = Callable[[Sight], np.ndarray]
"""The number of an action for each row."""


class Turn(NamedTuple):
    """One step of the episodes that are under way."""

    t: int
    episodes: np.ndarray
    sight: Sight
    action: np.ndarray
    reward: np.ndarray
    terminated: np.ndarray
    cut: np.ndarray
    after: Sight


@functools.partial(jax.jit, static_argnums=0)
def _start(world: Simulator, key: jax.Array, numbers: jax.Array) -> tuple:
    keys = jax.vmap(jax.random.fold_in, (None, 0))(stream(key, EVALUATION, arange(1))[0], numbers)
    states = jax.vmap(lambda key: world.reset(jax.random.fold_in(key, 0)))(keys)
    return keys, states, jax.vmap(world.view, axis_size=len(keys))(states)


@functools.partial(jax.jit, static_argnums=0)
def _move(
    world: Simulator, keys: jax.Array, states: EnvState, actions: jax.Array, t: jax.Array
) -> tuple:
    def one(key: jax.Array, state: EnvState, action: jax.Array) -> tuple:
        noise = world.noise(jax.random.fold_in(key, 2 * t + 2))
        after, reward, terminated = world.transition(state, jax.numpy.maximum(action, 0), noise)
        after = select(action >= 0, after, state)
        return after, (world.view(after), reward, terminated, world.is_cut(after, t + 1))

    return jax.vmap(one)(keys, states, actions)


class _JaxEpisodes:
    def __init__(self, env: Environment) -> None:
        self.variables: tuple[Variable, ...] = check_shapes(env)
        self.world, self.width = Simulator(env), MOST_AT_ONCE
        self.original: Callable | None = getattr(env, "original", None)

    def sight(self, rows: np.ndarray) -> Sight:
        (obs, legal), states = lane(self.view, rows), self.states
        if (original := self.original) is None:
            return Sight(obs, legal, obs.__getitem__)
        given = functools.cache(lambda: jax.device_get(original(states)))
        return Sight(obs, legal, lambda i: lane(given(), rows[i]))

    def start(self, key: np.ndarray, numbers: np.ndarray) -> None:
        self.keys, self.states, view = _start(self.world, key, numbers)
        self.view = States(*map(np.asarray, view))
        self._check(np.arange(len(numbers)), np.zeros(1))

    def _check(self, rows: np.ndarray, reward: np.ndarray) -> None:
        obs, legal = lane(self.view, rows)
        sizes = tuple(variable.size for variable in self.variables)
        if ((obs < -1) | (obs >= sizes)).any() or not legal.any(1).all():
            status.raise_faults(np.array([faults(sizes, View(obs, legal), True)]), self.variables)
        if not np.isfinite(reward).all():
            status.raise_faults(np.array([status.BAD_REWARD]), self.variables)

    def step(self, rows: np.ndarray, chosen: np.ndarray, t: int) -> tuple:
        actions = np.full(len(self.view.obs), -1, np.int32)
        actions[rows] = chosen
        self.states, found = _move(self.world, self.keys, self.states, actions, np.int32(t))
        self.view = States(*map(np.asarray, found[0]))
        reward, terminated, cut = (np.asarray(x)[rows] for x in found[1:])
        self._check(rows[~terminated & ~cut], reward)
        return reward, terminated, cut

    def close(self) -> None:
        pass


class _PythonEpisodes:
    def __init__(self, env: PythonEnvironment, count: int) -> None:
        self.width, self.horizon = min(count, MOST_INSTANCES), env.horizon
        self.instances = [env.open() for _ in range(self.width)]

    def sight(self, rows: np.ndarray) -> Sight:
        obs, legal = map(np.array, zip(*(self.views[i] for i in rows), strict=True))
        own = [jax.tree.map(_copy, self.instances[i].observation) for i in rows]
        return Sight(obs, legal, own.__getitem__)

    def start(self, key: np.ndarray, numbers: np.ndarray) -> None:
        pairs = zip(self.instances, numbers, strict=False)
        self.views = [going_on(each.reset(episode_seed(*key, n)).view) for each, n in pairs]

    def step(self, rows: np.ndarray, chosen: np.ndarray, t: int) -> tuple:
        results = []
        for i, action in zip(rows.tolist(), chosen.tolist(), strict=True):
            step = self.instances[i].step(action)
            cut = step.truncated or t + 1 >= self.horizon
            self.views[i] = step.view if cut or step.terminated else going_on(step.view)
            results.append((step.reward, step.terminated, cut))
        return tuple(map(np.array, zip(*results, strict=True)))

    def close(self) -> None:
        for instance in self.instances:
            instance.close()


def _copy(leaf: object) -> object:
    return leaf.copy() if isinstance(leaf, np.ndarray) else leaf


def turns(env: AnyEnvironment, choose: Chooser, key: np.ndarray, episodes: range) -> Iterator[Turn]:
    """Play the episodes with these numbers side by side."""
    is_python = isinstance(env, PythonEnvironment)
    batch = _PythonEpisodes(env, len(episodes)) if is_python else _JaxEpisodes(env)  # type: ignore[arg-type]
    try:
        for first in range(0, len(episodes), batch.width):
            numbers = np.array(episodes[first : first + batch.width], np.int32)
            batch.start(key, numbers)
            rows, t = np.arange(len(numbers)), 0
            sight = batch.sight(rows)
            while len(rows):
                action = np.asarray(choose(sight))
                reward, terminated, cut = batch.step(rows, action, t)
                after, on = batch.sight(rows), ~(terminated | cut)
                yield Turn(
                    t, numbers[rows], sight, action, reward, terminated, cut & ~terminated, after
                )
                rows, t = rows[on], t + 1
                sight = after if on.all() or not len(rows) else batch.sight(rows)
    finally:
        batch.close()


class Rollout(NamedTuple):
    scores: Scores  # [episode]
    visited: States  # [row]
    first: States  # [episode]
    last: States  # the states in which episodes were cut off
    tail: np.ndarray  # [episode]: γ to the power of its length if it was cut off, and else 0


def roll_out(env: AnyEnvironment, choose: Chooser, key: np.ndarray, episodes: int) -> Rollout:
    """The scores and the states of episodes."""
    sums, tail = np.zeros((3, episodes)), np.zeros(episodes)
    seen, room = list[tuple](), KEPT_VALUES
    first, last = (
        States(
            np.zeros((episodes, len(env.variables)), np.int32),
            np.ones((episodes, env.num_actions), bool),
        )
        for _ in range(2)
    )
    for turn in turns(env, choose, key, range(episodes)):
        weight, which = float(env.discount) ** turn.t, turn.episodes
        sums[:, which] += turn.reward, weight * turn.reward, np.ones(len(which))
        if (room := room - turn.sight.obs.size - turn.sight.legal.size // 4) > 0 or not seen:
            seen.append(turn.sight[:2])
        if turn.t == 0:
            first.obs[which], first.legal[which] = turn.sight[:2]
        if (cut := turn.cut & turn.after.legal.any(1)).any():
            last.obs[which[cut]], last.legal[which[cut]] = lane(turn.after[:2], cut)
            tail[which[cut]] = weight * env.discount
    visited = States(*map(np.concatenate, zip(*seen, strict=True)))
    return Rollout(Scores(*sums), visited, first, last, tail)


def at_random(seed: np.ndarray | int) -> Chooser:
    """Every legal action is as likely."""
    generator = np.random.default_rng(seed)
    return lambda sight: (sight.legal * generator.uniform(1, 2, sight.legal.shape)).argmax(-1)
