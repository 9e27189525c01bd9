"""Real steps on the host, in raw values. Codes and lagged variables are views of them.

Random rollouts, the steps of a run and a log all take this form before anything but the
temporal-difference learners reads them.
"""

from collections.abc import Iterable
from typing import NamedTuple

import jax
import numpy as np

from .._backend.pytrees import lane
from ..spaces.binning import Bins
from ..spaces.derived import ages
from ..spaces.problem import Problem
from .steps import Steps, View


class Transitions(NamedTuple):
    """Steps, with those of each episode together and in order.

    A variable that is `in_units` has its value there, and any other its code. A next state that
    was not seen is NaN. With autoregressive parts, the action is `[step, part]`, and `legal` has
    the masks that applied, joined. A step whose legal actions are unknown has none.
    """

    steps: Steps[View]
    first: np.ndarray  # bool[step]: it begins an episode

    @staticmethod
    def joined(each: Iterable["Transitions"]) -> "Transitions":
        return jax.tree.map(lambda *arrays: np.concatenate(arrays), *each)

    def part(self, kept: np.ndarray) -> "Transitions":
        """The steps that are `kept`. One whose successor is left out counts as cut."""
        cut = self.steps.cut | ~np.append(kept[1:], False)
        steps = self.steps._replace(cut=cut & ~self.steps.terminated)
        return lane(self._replace(steps=steps), kept)

    @property
    def t(self) -> np.ndarray:
        """[step]: the earlier steps of its episode."""
        return ages(self.first)

    @property
    def goes_on(self) -> np.ndarray:
        """bool[step]: the next row has the next state."""
        return np.append(~self.first[1:], False)

    @property
    def choice(self) -> np.ndarray:
        """[step]: the action's number, or the level of its first part."""
        return self.steps.action.reshape(len(self.first), -1)[:, 0]

    def codes(self, problem: Problem) -> np.ndarray:
        """[step, variable]: each state in this problem's bins, without derived variables."""
        space, values = problem.observations, self.steps.state.obs
        bins, codes = Bins(space.variables), np.where(space.in_units, 0, values).astype(np.int32)
        for d in np.flatnonzero(space.in_units).tolist():
            codes[:, d] = bins.of(values[:, d], d, np)[0]
        return codes

    def numbers(self, problem: Problem) -> np.ndarray:
        """[step, variable]: the values that are in their units, and NaN for the others."""
        return np.where(problem.observations.in_units, self.steps.state.obs, np.nan)

    def completed(self, problem: Problem) -> np.ndarray:
        """`codes`, followed by those of the problem's derived variables."""
        given = self.codes(problem), self.numbers(problem), self.choice, self.t
        return problem.derivation.along(*given)
