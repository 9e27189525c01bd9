"""Episodes of any policy, with every step kept. The same key gives every policy the same chance."""

import contextlib
import copy
import functools
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple, Protocol, TypeVar, cast

import jax
import numpy as np

from .._backend.defaults import near_host
from .._backend.keys import EVALUATION, stream
from .._backend.ops import arange
from .._backend.pytrees import lane, select
from ..envs.base import MAX_STEPS, Environment, EnvState
from ..envs.check import check_shapes
from ..spaces.actions import ActionSpace, Legal
from ..spaces.forms import Observation, flat_values
from ..spaces.observations import ObservationSpace
from ..spaces.problem import Problem, actions_of
from .choosing import Chooser, PolicyInput, decided
from .extended import bare, bare_state
from .in_parts import playable
from .python_envs import AnyEnvironment, Instance, PythonEnvironment, Step, episode_seed, going_on
from .simulator import Simulator
from .steps import Scores, Steps, View

MOST_INSTANCES, MOST_AT_ONCE = 8, 1024
JAX_WIDTHS = 16, 128, 256, 512, MOST_AT_ONCE  # few shapes to compile
Chance = TypeVar("Chance", contravariant=True)  # what a batch draws its episodes from
REACH = 3.0  # times 1/(1 − γ)
KEPT_VALUES = 1 << 25  # Beyond so many values of states and masks, only the scores go on.


class Player(NamedTuple):
    """A policy, with the environment in the form that it needs."""

    env: AnyEnvironment
    choose: Chooser
    width: int = MOST_AT_ONCE  # the episodes that it can keep apart


class TimeStep(NamedTuple):
    """One step of the episodes that are under way. A state with parts ends in their levels."""

    t: int
    episodes: np.ndarray
    steps: Steps[View]


def numbers_of(
    space: ObservationSpace, codes: np.ndarray, own: Callable[[int], Observation]
) -> np.ndarray:
    """[row, variable]: as the environment has them. An episode's last state may be anything."""
    if not space.pieces:
        return codes[:, : len(space.sizes)].astype(float)
    found = np.full((len(codes), len(space.sizes)), np.nan)
    for i in range(len(codes)):
        with contextlib.suppress(ValueError, TypeError, LookupError):
            found[i] = flat_values(space.pieces, own(i))
    return found


def _values(
    space: ObservationSpace, codes: np.ndarray, own: Callable[[int], Observation]
) -> np.ndarray:
    return np.asarray(space.values(codes, numbers_of(space, codes, own)))


@near_host
@functools.partial(jax.jit, static_argnums=0)
def _start(world: Simulator, key: jax.Array, numbers: jax.Array) -> tuple:
    keys = jax.vmap(jax.random.fold_in, (None, 0))(stream(key, EVALUATION, arange(1))[0], numbers)
    states = jax.vmap(lambda key: world.reset(jax.random.fold_in(key, 0)))(keys)
    return keys, states, jax.vmap(world.view, axis_size=len(keys))(states)


@near_host
@functools.partial(jax.jit, static_argnums=0)
def _move(
    world: Simulator, keys: jax.Array, states: EnvState, actions: jax.Array, t: jax.Array
) -> tuple:
    def one(key: jax.Array, state: EnvState, action: jax.Array) -> tuple:
        noise = world.noise(jax.random.fold_in(key, 2 * t + 2))
        after, reward, terminated = world.transition(state, jax.numpy.maximum(action, 0), noise)
        after = select((action >= 0).all(), after, state)
        return after, (world.view(after), reward, terminated, world.is_cut(after, t + 1))

    return jax.vmap(one)(keys, states, actions)


@near_host
@functools.partial(jax.jit, static_argnums=0)
def _masks(world: Simulator, states: EnvState, chosen: jax.Array) -> jax.Array:
    return jax.vmap(world.masks)(states, chosen)


class JaxBatch:
    """Episodes side by side in a JAX environment."""

    width = MOST_AT_ONCE

    def __init__(self, env: Environment) -> None:
        self.env, self.variables, self.world = env, check_shapes(env), Simulator(env)
        self.original: Callable | None = getattr(bare(env), "original", None)
        self.actions, self.dependent = actions_of(env), self.world.dependent
        self.space = Problem.of(env).observations
        if not any(variable.edges for variable in self.space.variables):  # Its codes say it all.
            self.space = ObservationSpace(self.space.variables)

    @functools.cached_property
    def _between(self) -> Simulator:
        return Simulator(self.env, places=True)

    def masks(self, rows: np.ndarray, chosen: np.ndarray) -> np.ndarray:
        everyone = np.full((len(self.view.obs), chosen.shape[1]), -1, np.int32)
        everyone[rows] = chosen
        return np.asarray(_masks(self.world, self.states, everyone))[rows]

    def sight(self, rows: np.ndarray) -> tuple[View, Callable[[int], Observation]]:
        view, states = View(self.view.obs[rows], self.view.legal[rows]), self.states
        if (original := self.original) is None:
            return view, view.obs[:, : len(bare(self.env).variables)].__getitem__
        given = functools.cache(lambda: jax.device_get(original(bare_state(self.env, states))))
        return view, lambda i: lane(given(), rows[i])

    def start(self, key: np.ndarray, numbers: np.ndarray) -> None:
        padded = np.resize(numbers, next(n for n in JAX_WIDTHS if n >= len(numbers)))
        self.keys, self.states, view = _start(self.world, key, padded)
        self.view = View(*map(np.asarray, view))
        self._check(np.arange(len(numbers)), np.zeros(1))

    def _check(self, rows: np.ndarray, reward: np.ndarray) -> None:
        (obs, legal), sizes = self.sight(rows)[0], np.array([v.size for v in self.variables])
        for row, d in np.argwhere((obs < -1) | (obs >= sizes))[:1]:
            raise ValueError(
                f"observe gave {obs[row, d]} for {self.variables[d].name!r}, whose values are 0 to "
                f"{sizes[d] - 1}, or -1 for absent"
            )
        for stuck in obs[~legal.any(1)][:1]:
            raise ValueError(
                f"legal_actions allows nothing at observation {stuck.tolist()}, although the "
                "episode goes on; allow an action, or terminate"
            )
        for wrong in reward[~np.isfinite(reward)][:1]:
            raise ValueError(f"step gave the reward {wrong}; keep it finite")

    def step(self, rows: np.ndarray, chosen: np.ndarray, t: int) -> tuple:
        world, dtype = (self._between, "f4") if chosen.dtype.kind == "f" else (self.world, "i4")
        actions = np.full((len(self.view.obs), *chosen.shape[1:]), -1, dtype)
        actions[rows] = chosen
        self.states, found = _move(world, self.keys, self.states, actions, np.int32(t))
        self.view = View(*map(np.asarray, found[0]))
        reward, terminated, cut = (np.asarray(x)[rows] for x in found[1:])
        self._check(rows[~terminated & ~cut], reward)
        return reward, terminated, cut


def _reset(instance: Instance, seed: int) -> Step:
    return going_on(instance.reset(seed))


def _step(instance: Instance, action: int | list[int]) -> Step:
    return instance.step(action)


def _masks_of(instance: Instance, chosen: np.ndarray) -> np.ndarray:
    return instance.masks(chosen)


def _observation(instance: Instance, _: None) -> Observation:
    return copy.deepcopy(instance.observation)


class PythonBatch:
    """Episodes side by side in instances of a Python environment."""

    def __init__(self, env: PythonEnvironment, width: int) -> None:
        self.env, self.width, self.horizon = env, width, env.horizon
        self.vector_env = env.vector_env(lambda _: env.open(), width)
        self.actions, self.dependent = actions_of(env), getattr(env, "_dependent", False)
        self.space = Problem.of(env).observations

    def masks(self, rows: np.ndarray, chosen: np.ndarray) -> np.ndarray:
        return np.array(
            self.vector_env.each(_masks_of, list(zip(rows.tolist(), chosen, strict=True)))
        )

    def sight(self, rows: np.ndarray) -> tuple[View, Callable[[int], Observation]]:
        numbers = rows.tolist()
        codes, flags, *_ = zip(*(self.latest[i] for i in numbers), strict=True)
        legal = np.frombuffer(bytearray().join(flags), bool).reshape(len(rows), -1)
        given = functools.cache(
            lambda: self.vector_env.each(_observation, [(i, None) for i in numbers])
        )
        return View(np.array(codes, np.int32), legal), lambda i: given()[i]

    def start(self, seed: Callable[[int], int], numbers: np.ndarray) -> None:
        self.latest = self.vector_env.each(_reset, list(enumerate(map(seed, numbers.tolist()))))

    def step(self, rows: np.ndarray, chosen: np.ndarray, t: int) -> tuple:
        results, orders = [], list(zip(rows.tolist(), chosen.tolist(), strict=True))
        for (i, _), step in zip(orders, self.vector_env.each(_step, orders), strict=True):
            cut = step.truncated or t + 1 >= self.horizon
            self.latest[i] = step if cut or step.terminated else going_on(step)
            results.append((step.reward, step.terminated, cut))
        return tuple(map(np.array, zip(*results, strict=True)))

    def close(self) -> None:
        self.vector_env.close()


class Batch(Protocol[Chance]):
    width: int
    space: ObservationSpace
    actions: ActionSpace
    dependent: bool  # whether a part's mask depends on the earlier parts

    def masks(self, rows: np.ndarray, chosen: np.ndarray) -> np.ndarray: ...
    def start(self, chance: Chance, numbers: np.ndarray, /) -> None: ...
    def sight(self, rows: np.ndarray) -> tuple[View, Callable[[int], Observation]]: ...
    def step(self, rows: np.ndarray, chosen: np.ndarray, t: int) -> tuple: ...


def play(
    batch: Batch[Chance],
    choose: Chooser,
    chance: Chance,
    episodes: range,
    longest: int = MAX_STEPS,
    width: int = MOST_AT_ONCE,
    copies: int = 1,
) -> Iterator[TimeStep]:
    """The loop of an episode, for those with these numbers. They take `longest` steps at most.

    So many `copies` in a row have the same chance.
    """
    for first in range(0, len(episodes), width := min(width, batch.width)):
        numbers = np.array(episodes[first : first + width], np.int32)
        batch.start(chance, numbers // copies)
        rows, t = np.arange(len(numbers)), 0
        view, own = batch.sight(rows)
        while len(rows):
            values = functools.partial(_values, batch.space, view.obs, own)
            sight = PolicyInput(view.obs, view.legal, own, numbers[rows], t, values=values)
            legal = Legal(functools.partial(batch.masks, rows), batch.dependent)
            view, levels = decided(batch.actions, choose, sight, legal)
            action = levels.reshape(len(rows), *batch.actions.shape)
            reward, terminated, cut = batch.step(rows, action, t)
            cut = cut | (t + 1 >= longest)
            (after, own), on = batch.sight(rows), ~(terminated | cut)
            steps = Steps(view, action, reward, terminated, cut & ~terminated, after)
            yield TimeStep(t, numbers[rows], steps)
            rows, t = rows[on], t + 1
            view, own = (after, own) if on.all() or not len(rows) else batch.sight(rows)


@contextlib.contextmanager
def opened(env: AnyEnvironment) -> Iterator[JaxBatch | PythonBatch]:
    """For playing several times with the same compiled code, or the same instances."""
    if not isinstance(env, PythonEnvironment):
        yield JaxBatch(cast(Environment, playable(env)))
        return
    with contextlib.closing(PythonBatch(env, MOST_INSTANCES)) as batch:
        yield batch


def rollout(
    env: AnyEnvironment | JaxBatch | PythonBatch,
    choose: Chooser,
    key: np.ndarray,
    episodes: range,
    width: int = MOST_AT_ONCE,
    longest: int = MAX_STEPS,
    copies: int = 1,
) -> Iterator[TimeStep]:
    """`play` in any environment, with at most `width` episodes side by side."""
    if isinstance(env, JaxBatch):
        yield from play(env, choose, key, episodes, longest, width, copies)
    elif isinstance(env, PythonBatch):
        seeds = functools.partial(episode_seed, *key)
        yield from play(env, choose, seeds, episodes, longest, width, copies)
    else:
        with opened(env) as batch:
            yield from rollout(batch, choose, key, episodes, width, longest, copies)


def longest_episode(env: AnyEnvironment) -> int:
    """The steps after which an episode of a trial or a search ends, since little else counts."""
    return int(min(REACH / (1 - env.discount + 1e-9), env.horizon))


def scores_of(played: Iterable[TimeStep], episodes: int, discount: float) -> Scores:
    """[episode]"""
    returns, discounted, lengths = np.zeros((3, episodes))
    for t, which, steps in played:
        returns[which] += steps.reward
        discounted[which] += float(discount) ** t * steps.reward
        lengths[which] = t + 1
    return Scores(returns, discounted, lengths)


class Collected(NamedTuple):
    scores: Scores  # [episode]
    visited: View  # [row]
    first: View  # [episode]
    last: View  # the states in which episodes were cut off
    tail: np.ndarray  # [episode]: γ to the power of its length if it was cut off, and else 0


def collect(
    where: AnyEnvironment | JaxBatch | PythonBatch,
    choose: Chooser,
    key: np.ndarray,
    episodes: int,
    longest: int = MAX_STEPS,
    width: int = MOST_AT_ONCE,
) -> Collected:
    """The scores and the states of episodes."""
    env = where.env if isinstance(where, JaxBatch | PythonBatch) else playable(where)
    tail, seen = np.zeros(episodes), list[View]()
    obs = np.zeros((2, episodes, len(env.variables)), np.int32)
    legal = np.ones((2, episodes, env.num_actions), bool)

    def noted() -> Iterator[TimeStep]:
        room = KEPT_VALUES
        for turn in rollout(where, choose, key, range(episodes), width, longest):
            t, which, (state, *_, cut, after) = turn
            if (room := room - state.obs.size - state.legal.size // 4) > 0 or not seen:
                seen.append(state)
            if t == 0 and state.obs.shape[1] == obs.shape[2]:
                obs[0, which], legal[0, which] = state
            if (cut := cut & after.legal.any(1)).any():
                obs[1, which[cut]], legal[1, which[cut]] = lane(after, cut)
                tail[which[cut]] = float(env.discount) ** (t + 1)
            yield turn

    scores = scores_of(noted(), episodes, env.discount)
    visited = View(*map(np.concatenate, zip(*seen, strict=True)))
    return Collected(scores, visited, View(obs[0], legal[0]), View(obs[1], legal[1]), tail)
