"""Environments that are stepped on the host, one round at a time, through the same loop."""

import functools
import time
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import jax
import numpy as np

from .agent import Agent
from .evaluation import Scores, greedy
from .features.base import Table
from .groups import Group
from .loop import EVALUATION, RESET, Spec
from .placement import Placement, program
from .snapshots import Snapshot
from .worlds import Outcome, View


class Step(NamedTuple):
    """What an instance of a host environment returns. After termination, `view` is not read."""

    view: View
    clipped: np.ndarray
    reward: float = 0.0
    terminated: bool = False
    truncated: bool = False


class Instance(Protocol):
    def reset(self, seed: int) -> Step: ...
    def step(self, action: int) -> Step: ...
    def close(self) -> None: ...


class HostEnvironment:
    """An environment with state of its own. It has the attributes of an `Environment`."""

    variables: Any
    num_actions: int
    action_names: Any = None
    horizon: int
    discount: float

    def open(self) -> Instance:
        """A new instance, whose episodes follow from their seed and their actions."""
        raise NotImplementedError


def _seed(*numbers: Any) -> int:
    return int(np.random.SeedSequence([int(n) for n in numbers]).generate_state(1)[0])


def _stack(views: Sequence[View], *shape: int) -> View:
    return View(*(np.array(part).reshape(*shape, -1) for part in zip(*views, strict=True)))


def play(
    env: HostEnvironment, instances: list[Instance], act: Any, keys: Any, episodes: int
) -> Scores:
    """`episodes` greedy episodes in each instance, side by side: `Scores[instance, episode]`."""
    scores = np.zeros((3, len(instances), episodes), np.float32)
    for episode in range(episodes):
        seeds = [_seed(*key, episode) for key in keys]
        views = [one.reset(seed).view for one, seed in zip(instances, seeds, strict=True)]
        ties, playing = [np.random.default_rng(seed) for seed in seeds], set(range(len(seeds)))
        for t in range(env.horizon):
            if t % 64 == 0:
                bits = np.array(
                    [each.integers(1 << 32, size=(64, 1, 2)) for each in ties], np.uint32
                )
            actions = np.asarray(act(_stack(views, len(views), 1), bits[:, t % 64]))
            for i in sorted(playing):
                step = instances[i].step(int(actions[i, 0]))
                scores[:, i, episode] += step.reward, env.discount**t * step.reward, 1
                if step.terminated or step.truncated:
                    playing.remove(i)
                else:
                    views[i] = step.view
            if not playing:
                break
    return Scores(*scores)


def actor(placement: Placement, table: Table, weights: jax.Array) -> Any:
    """Greedy actions for `play`, from the tables of a group of seeds."""
    return functools.partial(program(placement, greedy, ()), table, weights)


class _Episode:
    """One instance, with the record from which its current episode can be replayed."""

    def __init__(self, env: HostEnvironment, identity: tuple) -> None:
        self.instance, self.horizon, self.identity = env.open(), env.horizon, identity
        self.begin(0)

    def begin(self, number: int) -> None:
        self.number, self.actions = number, list[int]()
        first = self.instance.reset(_seed(*self.identity, number))
        self.outcome = Outcome(0.0, False, False, first.view, first.view, first.clipped)

    def step(self, action: int) -> None:
        step = self.instance.step(action)
        self.actions.append(action)
        ended = step.terminated or step.truncated or len(self.actions) >= self.horizon
        view, clipped = step.view, step.clipped
        if ended:
            self.begin(self.number + 1)
            view, clipped = self.outcome.view, self.outcome.clipped
        truncated = ended and not step.terminated
        last = step.view if truncated else view
        self.outcome = Outcome(step.reward, step.terminated, truncated, last, view, clipped)


class HostedGroup(Group):
    def __init__(
        self,
        env: HostEnvironment,
        spec: Spec,
        placement: Placement,
        agent: Agent,
        keys: np.ndarray,
        schedule: Any,
    ) -> None:
        self.env, self.shape = env, (len(keys), spec.num_envs)
        # Lanes that only pad the group repeat a seed, and share its episodes.
        hyperparameters = np.column_stack([keys, *jax.tree.leaves(agent)])
        _, real, self.lanes = np.unique(hyperparameters, True, True, axis=0)
        self.real, self.host_keys = real, keys[real]
        self.episodes = [
            [_Episode(env, (*key, RESET, slot)) for slot in range(spec.num_envs)]
            for key in self.host_keys
        ]
        self.referees = [env.open() for _ in real] if spec.eval_episodes else []
        super().__init__(spec, placement, agent, keys, schedule)

    def start(self) -> Outcome:
        outcomes = [episode.outcome for lane in self.lanes for episode in self.episodes[lane]]
        reward, terminated, truncated, last, view, clipped = zip(*outcomes, strict=True)
        return Outcome(
            np.array(reward, np.float32).reshape(self.shape),
            np.array(terminated, bool).reshape(self.shape),
            np.array(truncated, bool).reshape(self.shape),
            _stack(last, *self.shape),
            _stack(view, *self.shape),
            np.array(clipped).reshape(*self.shape, -1),
        )

    def compile(self) -> None:
        self.prepare(0, 0)
        super().compile()

    def next_stop(self, begin: int, end: int) -> int:
        return min(end, begin - begin % self.shape[1] + self.shape[1])

    def prepare(self, begin: int, end: int) -> None:
        actions = np.array(self.state.model.traces.action)[self.real, :, 0]
        began = time.perf_counter()
        for episodes, chosen in zip(self.episodes, actions.tolist(), strict=True):
            for number in range(begin, end):
                episodes[number % len(episodes)].step(chosen[number % len(episodes)])
        self.state = self.state._replace(episodes=self.start())
        self.host_seconds += time.perf_counter() - began

    def play(self, step: int, horizon: int) -> tuple[Scores, Any]:
        everyone = actor(self.placement, self.state.model.table, self.state.model.weights)

        def act(view: View, bits: np.ndarray) -> np.ndarray:
            view = View(view.obs[self.lanes], view.legal[self.lanes])
            return np.asarray(everyone(view, bits[self.lanes]))[self.real]

        keys = [(*key, EVALUATION, step) for key in self.host_keys]
        scores = play(self.env, self.referees, act, keys, self.spec.eval_episodes if horizon else 1)
        means = Scores(*(x.mean(axis=1)[self.lanes] for x in scores))
        return means, np.zeros(len(self.lanes), np.int32)

    def snapshot(self) -> Snapshot:
        flat = [episode for lane in self.lanes for episode in self.episodes[lane]]
        counts = np.array([(e.number, len(e.actions)) for e in flat], np.int32)
        actions = np.zeros((len(flat), counts[:, 1].max() + 1), np.int32)
        for row, episode in zip(actions, flat, strict=True):
            row[: len(episode.actions)] = episode.actions
        replay = {"replay.counts": counts, "replay.actions": actions}
        return super().snapshot() | {k: v.reshape(*self.shape, -1) for k, v in replay.items()}

    def restore(self, saved: Snapshot) -> None:
        super().restore(saved)
        for episodes, lane in zip(self.episodes, self.real, strict=True):
            for slot, episode in enumerate(episodes):
                number, length = saved["replay.counts"][lane, slot]
                episode.begin(int(number))
                for action in saved["replay.actions"][lane, slot, :length].tolist():
                    episode.step(action)
                seen = saved["model.traces.obs"][lane, slot, 0]
                if episode.number != number or (episode.outcome.view.obs != seen).any():
                    raise ValueError(
                        "cannot resume: the environment did not repeat its episode from the same "
                        "seed and actions; make reset(seed=…) govern all of its randomness"
                    )

    def close(self) -> None:
        for instance in [*self.referees, *(e.instance for row in self.episodes for e in row)]:
            instance.close()
