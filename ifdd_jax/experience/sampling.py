"""A few real steps of any policy as `Transitions`, also before there are bins for them."""

import collections
import contextlib
from collections.abc import Iterator

import numpy as np

from .._backend.pytrees import lane
from ..envs.base import MAX_STEPS
from ..spaces.binning import Bins
from ..spaces.observations import ObservationSpace
from ..spaces.problem import Problem
from .choosing import Chooser, PolicyInput, at_random
from .rollouts import JaxBatch, PythonBatch, TimeStep, numbers_of, rollout
from .transitions import Transitions

STEPS, LONGEST = 4000, 250  # of a random rollout: in all, and of an episode
WIDTH = 16  # the most episodes side by side
KEY = np.array([0, 1], np.uint32)


class Recorder:
    """Plays episodes, and keeps their steps with each variable in its units."""

    def __init__(self, batch: JaxBatch | PythonBatch, longest: int, width: int) -> None:
        self.batch, self.longest, self.width = batch, longest, min(width, batch.width)
        self._rounds, self._episodes = list[Transitions](), list[np.ndarray]()
        self._begun = self.steps = 0  # episodes, and their steps

    def play(
        self, choose: Chooser, key: np.ndarray, episodes: int, copies: int = 1
    ) -> Iterator[TimeStep]:
        """`rollout` of so many episodes."""
        batch, first, before = self.batch, self._begun, list[np.ndarray]()
        self._begun += episodes

        def noting(sight: PolicyInput) -> np.ndarray:
            if sight.head == 0:
                before.append(numbers_of(batch.space, sight.obs, sight.own))
            return choose(sight)

        for turn in rollout(batch, noting, key, range(episodes), self.width, self.longest, copies):
            t, which, step = turn
            after = numbers_of(batch.space, step.after.obs, batch.sight(which % self.width)[1])
            step = step._replace(
                state=step.state._replace(obs=before.pop()), after=step.after._replace(obs=after)
            )
            self._rounds.append(Transitions(step, np.full(len(which), t == 0)))
            self._episodes.append(first + which)
            self.steps += len(which)
            yield turn

    def transitions(self) -> Transitions:
        order = np.argsort(np.concatenate(self._episodes), kind="stable")
        found = lane(Transitions.joined(self._rounds), order)
        cut = ~found.goes_on & ~found.steps.terminated
        return found._replace(steps=found.steps._replace(cut=cut))


def limited(choose: Chooser, steps: int) -> Chooser:
    """It raises `EOFError` in place of taking more than so many steps."""

    def counting(sight: PolicyInput) -> np.ndarray:
        nonlocal steps
        if sight.head == 0 and (steps := steps - len(sight.obs)) < 0:
            raise EOFError
        return choose(sight)

    return counting


def sampled_steps(
    batch: JaxBatch | PythonBatch,
    choose: Chooser,
    steps: int,
    longest: int = MAX_STEPS,
    width: int = WIDTH,
    key: np.ndarray = KEY,
) -> Transitions:
    """At most so many steps, in the same episodes for a key, and each variable in its units.

    Few episodes run side by side, so that they can reach their end.
    """
    length = min(longest, int(batch.env.horizon))
    recorder = Recorder(batch, longest, int(np.clip(steps // (2 * length), 1, width)))
    with contextlib.suppress(EOFError):
        collections.deque(recorder.play(limited(choose, steps), key, steps + 1), 0)
    return recorder.transitions()


def in_bins(sampled: Transitions, space: ObservationSpace) -> Transitions:
    """`sampled_steps` as `Transitions` are in this space: a discrete variable has its code."""
    if not space.pieces:
        return sampled
    bins, steps = Bins(space.variables), sampled.steps
    now, after = steps.state.obs.copy(), steps.after.obs.copy()
    for d, variable in enumerate(space.variables):
        if variable.edges and not variable.is_binned:
            for values in now, after:
                values[:, d] = bins.of(values[:, d], d, np)[0] + 0 * values[:, d]
        if not variable.is_binned:
            after[(after[:, d] < 0) | (after[:, d] >= variable.size)] = np.nan
    after[~np.isfinite(after).all(1)] = np.nan
    steps = steps._replace(
        state=steps.state._replace(obs=now), after=steps.after._replace(obs=after)
    )
    return sampled._replace(steps=steps)


def random_rollout(batch: JaxBatch | PythonBatch, steps: int = STEPS) -> Transitions:
    """At most so many steps of a uniformly random policy."""
    found = sampled_steps(batch, at_random(0), steps, LONGEST)
    return in_bins(found, Problem.of(batch.env).observations)
