"""Environments that Python steps, such as Gymnasium's."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np

from .._backend.keys import RESET
from .._backend.pytrees import Array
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
    def step(self, action: int | list[int]) -> Step: ...
    def masks(self, chosen: np.ndarray) -> np.ndarray:
        """bool[part, level], if parts are chosen in turn."""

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

    def open(self) -> Instance:
        """A new instance, whose episodes follow from their seed and their actions."""
        raise NotImplementedError


AnyEnvironment = Environment | PythonEnvironment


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

    def __init__(self, env: PythonEnvironment, identity: tuple, sighted: bool) -> None:
        self.sighted, self.values = (
            sighted,
            np.zeros((2, len(getattr(env, "_extends", env).variables))),
        )
        self.instance, self.horizon, self.identity = env.open(), env.horizon, identity
        self.begin(0)

    def begin(self, number: int) -> None:
        self.number, self.actions = number, list[int | list[int]]()
        first = self.first = going_on(self.instance.reset(episode_seed(*self.identity, number)))
        self.latest = self.instance.values() if self.sighted else None
        self.row = packed(0.0, False, False, first, first)

    def step(self, action: int | list[int]) -> None:
        step = self.instance.step(action)
        self.actions.append(action)
        if self.sighted:
            self.values[0] = self.latest
            self.values[1] = self.latest = self.instance.values()
        if step.terminated or step.truncated or len(self.actions) >= self.horizon:
            self.begin(self.number + 1)
            last = self.first if step.terminated else step
            self.row = packed(step.reward, step.terminated, not step.terminated, last, self.first)
        else:
            self.row = packed(step.reward, False, False, step, going_on(step))


class PythonEpisodes:
    """The instances of a group of seeds. Lanes that only pad the group share a seed's."""

    def __init__(
        self,
        env: PythonEnvironment,
        seeds: np.ndarray,
        keys: np.ndarray,
        num_envs: int,
        sighted: bool = False,
    ) -> None:
        self.env, self.shape = env, (len(keys), num_envs)
        self.action_shape = action_shape(env).shape
        _, self.real, self.lanes = np.unique(seeds, True, True)
        self.keys = keys[self.real]
        self.episodes = [
            [_Episode(env, (*key, RESET, slot), sighted) for slot in range(num_envs)]
            for key in self.keys
        ]

    def rows(self) -> np.ndarray:
        """[lane, episode, word]: what each episode's latest step gave, `packed`."""
        rows = [[episode.row for episode in episodes] for episodes in self.episodes]
        return np.array(rows, np.float32).take(self.lanes, 0)

    def values(self) -> np.ndarray:
        """[lane, episode, before or after, variable] of each episode's latest step."""
        return np.array([[x.values for x in each] for each in self.episodes], np.float32)[
            self.lanes
        ]

    def outcome(self) -> Outcome:
        return unpacked(self.rows(), len(self.env.variables))

    def step(self, actions: np.ndarray, begin: int, end: int) -> np.ndarray:
        """Take `actions[lane, episode]` in the transitions `begin` to `end` of one round."""
        for episodes, chosen in zip(
            self.episodes, actions.take(self.real, 0).tolist(), strict=True
        ):
            for number in range(begin, end):
                episodes[number % len(episodes)].step(chosen[number % len(episodes)])
        return self.rows()

    def masks(self, chosen: np.ndarray) -> np.ndarray:
        """[lane, episode, part, level], after the levels `chosen[lane, episode]`."""
        pairs = (
            zip(*each, strict=True) for each in zip(self.episodes, chosen[self.real], strict=True)
        )
        return np.array([[x.instance.masks(levels) for x, levels in each] for each in pairs])[
            self.lanes
        ]

    def snapshot(self) -> Snapshot:
        """What replays the episodes in progress."""
        flat = [episode for lane in self.lanes for episode in self.episodes[lane]]
        counts = np.array([(e.number, len(e.actions)) for e in flat], np.int32)
        actions = np.zeros((len(flat), counts[:, 1].max() + 1, *self.action_shape), np.int32)
        for row, episode in zip(actions, flat, strict=True):
            row[: len(episode.actions)] = np.reshape(episode.actions, (-1, *self.action_shape))
        replay = {"replay.counts": counts, "replay.actions": actions}
        return {name: x.reshape(*self.shape, *x.shape[1:]) for name, x in replay.items()}

    def restore(self, saved: Snapshot, obs: Array) -> None:
        """Replay the episodes, which must arrive at `obs[lane, episode]`."""
        for episodes, real in zip(self.episodes, self.real, strict=True):
            for slot, episode in enumerate(episodes):
                number, length = saved["replay.counts"][real, slot]
                episode.begin(int(number))
                for action in saved["replay.actions"][real, slot, :length].tolist():
                    episode.step(action)
                reached = unpacked(np.array(episode.row), len(self.env.variables)).view.obs
                if episode.number != number or (reached != obs[real, slot]).any():
                    raise ValueError(
                        "cannot resume: the environment did not repeat its episode from the same "
                        "seed and actions; make reset(seed=…) govern all of its randomness"
                    )

    def close(self) -> None:
        for episode in itertools.chain(*self.episodes):
            episode.instance.close()
