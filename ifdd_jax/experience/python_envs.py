"""Environments that Python steps, such as Gymnasium's."""

import contextlib
from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from .._backend.keys import RESET
from .._backend.pytrees import Array, T
from .._backend.threads import in_caller
from .._backend.workers import Member, RemoteVectorEnv, VectorEnv, Workers
from ..envs.base import Environment, Variable
from ..envs.check import action_shape
from ..features.base import Snapshot
from .outcome import Outcome, unpacked
from .steps import View


class Step(NamedTuple):
    """What an instance of a Python environment returns. After termination, its state is not read.

    It holds no array, since making a small one takes as long as the step of a quick simulator.
    """

    codes: list[int]
    legal: bytes  # 0 or 1 for each action
    clipped: list[bool]
    reward: float = 0.0
    terminated: bool = False
    truncated: bool = False

    @property
    def view(self) -> View:
        return View(np.array(self.codes, np.int32), np.frombuffer(self.legal, bool))


class Instance(Protocol):
    observation: object  # the latest, as the environment gave it

    def reset(self, seed: int) -> Step: ...
    def step(self, action: float | list) -> Step: ...
    def masks(self, chosen: np.ndarray) -> np.ndarray:
        """bool[part, level], if parts are autoregressive."""

    def values(self) -> np.ndarray:
        """[variable]: the latest observation's codes, or for bins its values; NaN if unreadable."""

    def close(self) -> None: ...


class PythonEnvironment:
    """An environment with state of its own. It has the attributes of an `Environment`."""

    variables: Sequence[Variable]
    num_actions: int
    action_names: Sequence[str] | None = None
    horizon: int
    discount: float
    _workers: Workers | None = None  # They step its instances, if the user has asked for any.

    def open(self) -> Instance:
        """A new instance, whose episodes follow from their seed and their actions."""
        raise NotImplementedError

    def _vet(self, workers: Workers) -> None:
        """Refuse to go on if it is another environment in there."""

    def vector_env(self, make: Callable[[int], Member], size: int) -> VectorEnv[Member]:
        """For at most `size` things that hold an instance each."""
        if not (workers := self._workers):
            return VectorEnv(make)
        with workers.hired():
            if not workers.vetted:
                self._vet(workers)
                workers.vetted = True
            return RemoteVectorEnv(make, size, workers)


AnyEnvironment = Environment | PythonEnvironment


def workers_of(env: AnyEnvironment) -> Workers | None:
    return getattr(env, "_workers", None)


def staffed(env: AnyEnvironment) -> contextlib.AbstractContextManager:
    """Keep any workers running from one use of the environment to the next."""
    return workers.hired() if (workers := workers_of(env)) else contextlib.nullcontext()


def beside_instances(env: AnyEnvironment, work: Callable[..., T], *arguments: object) -> T:
    """Do work that takes many steps in the thread that steps them, to spare a handover for each."""
    is_here = isinstance(env, PythonEnvironment) and not workers_of(env)
    return in_caller(work, *arguments) if is_here else work(*arguments)


def episode_seed(*numbers: int) -> int:
    return int(np.random.SeedSequence(np.array(numbers, np.uint32)).generate_state(1)[0])


def going_on(step: Step) -> Step:
    if 1 not in step.legal:
        raise ValueError("the action mask allows no action, although the episode goes on")
    return step


def packed(reward: float, terminated: bool, truncated: bool, last: Step, now: Step) -> list[float]:
    """One episode's `Outcome` as a row, since a compiled call pays for each array that it takes."""
    return [reward, terminated, truncated, *last[0], *last[1], *now[0], *now[1], *now.clipped]


class _Episode:
    """One instance, with the record from which its current episode can be replayed."""

    def __init__(self, env: PythonEnvironment, identity: tuple, raw_values: bool) -> None:
        self.instance, self.horizon, self.identity = env.open(), env.horizon, identity
        self.raw_values, self.close = raw_values, self.instance.close

    def begin(self, number: int) -> tuple[list[float], np.ndarray | None]:
        self.number, self.actions = number, list[int | list[int]]()
        first = self.first = going_on(self.instance.reset(episode_seed(*self.identity, number)))
        self.latest = self.instance.values() if self.raw_values else None
        values = None if self.latest is None else np.zeros((2, len(self.latest)))
        return packed(0.0, False, False, first, first), values

    def step(self, action: int | list[int]) -> tuple[list[float], np.ndarray | None]:
        """Its row, and if it is `raw_values`, the values `[before or after, variable]`."""
        step, values = self.instance.step(action), None
        self.actions.append(action)
        if self.raw_values:
            before, self.latest = self.latest, self.instance.values()
            values = np.array([before, self.latest])
        if step.terminated or step.truncated or len(self.actions) >= self.horizon:
            self.begin(self.number + 1)
            last = self.first if step.terminated else step
            ending = step.terminated, not step.terminated
            return packed(step.reward, *ending, last, self.first), values
        return packed(step.reward, False, False, step, going_on(step)), values

    def masks(self, chosen: np.ndarray) -> np.ndarray:
        return self.instance.masks(chosen)

    def record(self, _: None) -> tuple[int, list]:
        return self.number, self.actions


class PythonEpisodes:
    """The instances of a group of seeds. Lanes that only pad the group share a seed's."""

    def __init__(
        self,
        env: PythonEnvironment,
        seeds: np.ndarray,
        keys: np.ndarray,
        num_envs: int,
        raw_values: bool = False,
    ) -> None:
        self.env, self.shape = env, (len(keys), num_envs)
        self.action_shape = action_shape(env).shape
        _, self.real, self.lanes = np.unique(seeds, True, True)
        self.keys = keys[self.real]
        identities = [(*key, RESET, slot) for key in self.keys for slot in range(num_envs)]
        self.all = range(len(identities))
        self.vector_env = env.vector_env(
            lambda i: _Episode(env, identities[i], raw_values), len(self.all)
        )
        with contextlib.ExitStack() as on_failure:
            on_failure.callback(self.close)
            self.latest = self.vector_env.each(_Episode.begin, [(i, 0) for i in self.all])
            on_failure.pop_all()
        self.vector_env.seconds = 0.0

    def _by_lane(self, each: list | np.ndarray, dtype: type) -> np.ndarray:
        found: np.ndarray = np.array(each, dtype)
        return found.reshape(-1, self.shape[1], *found.shape[1:]).take(self.lanes, 0)

    def rows(self) -> np.ndarray:
        """[lane, episode, word]: what each episode's latest step gave, `packed`."""
        return self._by_lane([row for row, _ in self.latest], np.float32)

    def values(self) -> np.ndarray:
        """[lane, episode, before or after, variable] of each episode's latest step."""
        return self._by_lane([values for _, values in self.latest], np.float32)

    def outcome(self) -> Outcome:
        return unpacked(self.rows(), len(self.env.variables))

    def _step(self, orders: list[tuple[int, int | list[int]]]) -> None:
        for (i, _), found in zip(orders, self.vector_env.each(_Episode.step, orders), strict=True):
            self.latest[i] = found

    def step(self, actions: np.ndarray, begin: int, end: int) -> np.ndarray:
        """Take `actions[lane, episode]` in the transitions `begin` to `end` of one round."""
        width, chosen = self.shape[1], actions.take(self.real, 0).reshape(-1, *self.action_shape)
        orders = list(enumerate(chosen.tolist()))
        if end - begin < width:
            orders = [x for x in orders if 0 <= x[0] % width - begin % width < end - begin]
        self._step(orders)
        return self.rows()

    def masks(self, chosen: np.ndarray) -> np.ndarray:
        """[lane, episode, part, level], after the levels `chosen[lane, episode]`."""
        orders = list(enumerate(chosen[self.real].reshape(len(self.all), -1)))
        return self._by_lane(self.vector_env.each(_Episode.masks, orders), bool)

    def _records(self) -> list[tuple[int, list]]:
        return self.vector_env.each(_Episode.record, [(i, None) for i in self.all])

    def snapshot(self) -> Snapshot:
        """What replays the episodes in progress."""
        records = self._records()
        counts = np.array([(number, len(taken)) for number, taken in records])
        actions = np.zeros((len(records), counts[:, 1].max() + 1, *self.action_shape), np.int32)
        for row, (_, taken) in zip(actions, records, strict=True):
            row[: len(taken)] = np.reshape(taken, (-1, *self.action_shape))
        replay = {"replay.counts": counts, "replay.actions": actions}
        return {name: self._by_lane(x, np.int32) for name, x in replay.items()}

    def restore(self, saved: Snapshot, obs: Array) -> None:
        """Replay the episodes, which must arrive at `obs[lane, episode]`."""
        numbers, lengths = saved["replay.counts"][self.real].reshape(-1, 2).T.tolist()
        actions = np.concatenate(saved["replay.actions"][self.real]).tolist()
        self.latest = self.vector_env.each(_Episode.begin, list(enumerate(numbers)))
        for t in range(max(lengths)):
            self._step([(i, actions[i][t]) for i in self.all if t < lengths[i]])
        same = (self.outcome().view.obs == obs)[self.real].all()
        if not same or [number for number, _ in self._records()] != numbers:
            raise ValueError(
                "cannot resume: the environment did not repeat its episode from the same "
                "seed and actions; make reset(seed=…) govern all of its randomness"
            )

    def close(self) -> None:
        self.vector_env.close()
