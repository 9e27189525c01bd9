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

    def for_a_model(self) -> "Transitions":
        """In 32 bits, and without the legal actions of the next states."""
        state, action, reward, *ending, after = self.steps
        now, then = View(state.obs.astype("f4"), state.legal), View(after.obs.astype("f4"), None)
        steps = Steps(now, action.astype("i4"), reward.astype("f4"), ending[0], ending[1], then)
        return self._replace(steps=steps)

    def _with_last_states(self) -> tuple["Transitions", np.ndarray]:
        """With a further row for the state in which each episode ends, and the rows of the steps.

        A last state that was not seen repeats the one before it.
        """
        rows = np.arange(len(self.first)) + np.cumsum(self.first) - 1
        found, ends = lane(self, np.arange(len(rows)).repeat(2 - self.goes_on)), ~self.goes_on
        now, after = self.steps.state.obs[ends], self.steps.after.obs[ends]
        found.steps.state.obs[rows[ends] + 1] = np.where(np.isnan(after), now, after)
        found.first[rows[ends] + 1] = False
        return found, rows

    def encoded(self, problem: Problem) -> Steps[View]:
        """The steps with the `completed` codes of both their states."""
        states, rows = self._with_last_states()
        codes, steps = states.completed(problem), self.steps
        return steps._replace(
            state=steps.state._replace(obs=codes[rows]),
            after=steps.after._replace(obs=codes[rows + 1]),
        )

    def with_lags(self, problem: Problem) -> "Transitions":
        """With the raw values of the problem's lagged variables after the observed ones."""
        own, steps = problem.derivation, self.steps
        if not own.lagged:
            return self
        states, rows = self._with_last_states()
        codes = states.codes(problem)
        values = own.values(codes, states.numbers(problem), np)
        past = own.pasts(values, states.choice, states.t)
        in_units = [variable.is_binned for variable in own.lagged]
        lags = np.where(in_units, own.recalled(values, past, np), own.memories(values, past, np))
        now, after = (
            view._replace(obs=np.hstack([view.obs, lags[at]], dtype=view.obs.dtype))
            for view, at in ((steps.state, rows), (steps.after, rows + 1))
        )
        return self._replace(steps=steps._replace(state=now, after=after))
