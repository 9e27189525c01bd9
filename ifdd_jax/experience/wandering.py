"""A few random steps, which show what kind of problem this is."""

import contextlib
from typing import NamedTuple

import numpy as np

from ..spaces.forms import flat_values
from ..spaces.problem import Problem
from .rollouts import JaxBatch, PolicyInput, PythonBatch, at_random, rollout

STEPS, LONGEST = 4000, 250  # in all, and of an episode
WIDTH = 16  # episodes side by side


class Walk(NamedTuple):
    """[row], episode after episode."""

    codes: np.ndarray  # [row, variable]
    numbers: np.ndarray  # [row, variable]: in their units; NaN if only the bin is known
    action: np.ndarray  # or its first part, if they are chosen in turn
    reward: np.ndarray
    terminated: np.ndarray
    cut: np.ndarray
    t: np.ndarray

    @property
    def goes_on(self) -> np.ndarray:
        """Whether the next row has the next state."""
        return np.append(self.t[1:] > 0, False)

    def completed(self, problem: Problem) -> np.ndarray:
        """The codes, with the derived variables of this problem."""
        return problem.derivation.along(self.codes, self.numbers, self.action, self.t)


def wander(batch: JaxBatch | PythonBatch, steps: int = STEPS) -> Walk:
    """At most so many steps, the same at every call."""
    space, explore = Problem.of(batch.env).observations, at_random(0)
    in_units = space.pieces and any(variable.is_binned for variable in space.variables)
    count = len(space.sizes)
    rows, numbers, left = list[tuple](), list[np.ndarray](), steps

    def choose(sight: PolicyInput) -> np.ndarray:
        nonlocal left
        if sight.part:
            return explore(sight)
        if (left := left - len(sight.obs)) < 0:
            raise EOFError
        own = (flat_values(space.pieces, sight.own(i)) for i in range(len(sight.obs)))
        numbers.append(
            np.array(list(own)) if in_units else np.full((len(sight.obs), count), np.nan)
        )
        return explore(sight)

    with contextlib.suppress(EOFError):
        key = np.array([0, 1], np.uint32)
        for t, which, step in rollout(batch, choose, key, range(steps), WIDTH, LONGEST):
            first = step.action.reshape(len(which), -1)[:, 0]
            rows.append(
                (which, step.state.obs[:, :count], numbers.pop(), first, *step[2:5], t + 0 * which)
            )
    episode, *columns = map(np.concatenate, zip(*rows, strict=True))
    order = np.argsort(episode, kind="stable")
    return Walk._make(column[order] for column in columns)
