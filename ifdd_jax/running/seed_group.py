"""A group of seeds that are vmapped together, as the driver sees it."""

import contextlib
import time
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from .._backend.devices import Placement, program
from .._backend.pytrees import T, is_traced, lane
from ..experience.evaluation import PythonEvaluator, evaluate, greedy
from ..experience.python_envs import PythonEnvironment, PythonEpisodes, beside_instances
from ..experience.rollouts import Player, rollout, scores_of
from ..experience.steps import Scores, View
from ..features.base import Snapshot, Table
from .plan import Budget

LATER = 1 << 30  # marks the step, for a checkpoint's second batch of episodes
SELECTING = 2**31 - 1  # in place of the step, for the episodes that choose the best seed


class Standing(NamedTuple):
    """Where learning stands."""

    table: Table
    weights: jax.Array  # [feature, action]
    status: jax.Array
    error: jax.Array  # a running mean of |δ|


def readings(standing: Standing, scores: Scores) -> Snapshot:
    """What a checkpoint records, with one value a seed. A stopped seed has no scores."""
    xp: ModuleType = jnp if is_traced(standing.status) else np
    stopped = xp.asarray(standing.status) != 0
    values = {name: xp.where(stopped, np.nan, x) for name, x in scores._asdict().items()}
    counts, errors = xp.array(standing.table.count), xp.array(standing.error)
    return values | {"feature_counts": counts, "td_errors": errors}


def selection(found: Snapshot) -> Snapshot:
    """What `Run.best_seed` goes by, from `readings`."""
    xp: ModuleType = jnp if is_traced(found) else np
    return {"curves.selection": xp.stack([found["returns"], found["discounted_returns"]], -1)}


class SeedGroup:
    """Groups share nothing, so each can have its own thread. Each way to learn has its subclass."""

    random_ties = False  # whether evaluation breaks ties as the learner does, not as its policy

    def __init__(self, budget: Budget, placement: Placement, seeds: np.ndarray) -> None:
        self.budget, self.placement, self.seeds = budget, placement, seeds
        keys = np.asarray(budget.keys)[seeds]
        self.keys, self.python = placement.put(keys), None
        if isinstance(budget.env, PythonEnvironment):
            self.python = PythonEpisodes(
                budget.env, seeds, keys, budget.num_envs, budget.raw_values
            )
        self.host_seconds = self.seconds = 0.0
        self.evaluated = np.zeros(len(seeds))  # the steps that checkpoints have taken
        self.python_evaluator: PythonEvaluator | None = None

    def rehearsals(self) -> list[Callable[[], object]]:
        """Calls that compile the programs, and may run side by side. They change no state."""
        raise NotImplementedError

    def learn(self, begin: int, end: int) -> None:
        """Learn from transitions `begin` to `end`."""
        raise NotImplementedError

    def standing(self) -> Standing:
        raise NotImplementedError

    def status(self) -> jax.Array:
        return self.standing().status

    def arrays(self) -> Snapshot:
        """All that the learners need to go on. It is valid until the next `learn`."""
        raise NotImplementedError

    def restore(self, saved: Snapshot, step: int) -> None:
        """Go on from a snapshot of the same seeds, whose tables may be smaller."""
        raise NotImplementedError

    def by_lane(self, work: Callable[[int], T]) -> list[T]:
        """`work(lane)` for each. A spare lane repeats a seed, whose real steps are taken once."""
        _, lanes, back = np.unique(self.seeds, return_index=True, return_inverse=True)
        found = list(map(work, lanes.tolist()))
        return [found[k] for k in back]

    @contextlib.contextmanager
    def on_host(self) -> Iterator[None]:
        """Count the time inside as the host's."""
        began = time.perf_counter()
        yield
        self.host_seconds += time.perf_counter() - began

    def advance(self, begin: int, end: int) -> None:
        began = time.perf_counter()
        self.learn(begin, end)
        jax.block_until_ready(self.status())
        self.seconds += time.perf_counter() - began

    def _refereed(self, own: PythonEpisodes, now: Standing, *which: int) -> Scores:
        self.python_evaluator = self.python_evaluator or PythonEvaluator(
            own.env, own.keys, self.budget.eval_episodes
        )
        best = program(self.placement, greedy, ())

        def act(view: View, bits: np.ndarray) -> np.ndarray:
            given = lane((view, bits if self.random_ties else None), own.lanes)
            return np.asarray(best(now.table, now.weights, *given))[own.real]

        return lane(self.python_evaluator(act, *which), own.lanes)

    def no_scores(self) -> tuple[Scores, np.ndarray]:
        nothing = np.full(len(self.seeds), np.nan, np.float32)
        return Scores(nothing, nothing, nothing), np.zeros(len(self.seeds), np.int32)

    def scores(self, step: int, horizon: int, episodes: int) -> tuple[Scores, np.ndarray]:
        """[seed]: the means of greedy episodes, and status bits for their faults."""
        standing, world = self.standing(), self.budget.world
        if not episodes:
            return self.no_scores()
        if self.python:
            found = self._refereed(self.python, standing, step, episodes if horizon else 1, horizon)
            return found, self.no_scores()[1]
        run = program(self.placement.uneven(), evaluate, (world, episodes, self.random_ties), 2)
        return jax.device_get(run(self.keys, *standing[:2], np.int32(step), np.int32(horizon)))

    def mean_scores(self, lane_number: int, player: Player, step: int, episodes: int) -> np.ndarray:
        """`Scores` of a policy that chooses on the host, at a checkpoint of one seed."""
        key = np.asarray(self.budget.keys)[self.seeds[lane_number]]
        words = np.random.SeedSequence([*key.tolist(), step]).generate_state(2)
        played = rollout(player.env, player.choose, words, range(episodes), player.width)
        return np.mean(scores_of(played, episodes, self.budget.env.discount), 1)

    def rationed_scores(self, step: int, horizon: int) -> tuple[Scores, np.ndarray]:
        """A first episode tells how many more the budget's `ration` allows."""
        episodes, ration = self.budget.eval_episodes, self.budget.ration(step)
        first = episodes if episodes * horizon <= ration else 1
        scores, faults = self.scores(step, horizon, first)
        more = first < episodes and int(min(episodes, ration // scores.lengths.max())) - 1
        if more > 0:
            later = self.scores(step ^ LATER, horizon, more)[0]
            scores = Scores(*(np.array(scores) + more * np.array(later)) / np.float32(1 + more))
        if horizon and episodes:
            self.evaluated += np.nan_to_num(scores.lengths) * (first + max(0, more))
        return scores, faults

    def measure(self, step: int, horizon: int) -> Snapshot:
        """The readings of a checkpoint, with `faults`. A `horizon` of 0 only compiles."""
        scores, faults = beside_instances(self.budget.env, self.rationed_scores, step, horizon)
        return readings(self.standing(), scores) | {"faults": faults}

    def snapshot(self) -> Snapshot:
        return self.arrays() | {"keys": self.keys} | (self.python.snapshot() if self.python else {})

    def close(self) -> None:
        with contextlib.ExitStack() as stack:
            if self.python:
                stack.callback(self.python.close)
            if self.python_evaluator:
                stack.callback(self.python_evaluator.batch.close)
