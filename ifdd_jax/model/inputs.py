"""What a model's rules may ask about, as one row of numbers for each step.

A row has the state, the action's columns, the next state, the changes and whether the episode
ended. A continuous variable is in its own units there, and any other has its code.
"""

import functools
from types import ModuleType
from typing import NamedTuple

import numpy as np

from .._backend.pytrees import Array
from ..envs.base import Variable
from ..experience.steps import Steps, View
from ..features.wording import is_ordered
from ..spaces import binning
from ..spaces.observations import TINY
from ..spaces.problem import Problem

MOST_VARIABLES, MOST_SIZE = 256, 1024
MOST_BASE = 16  # values of a digit of a flat action


def obstacle(problem: Problem) -> str | None:
    """Why a problem can have no model."""
    actions = problem.actions
    if max(len(problem.derivation.plain), len(actions.heads)) > MOST_VARIABLES:
        return f"it has more than {MOST_VARIABLES} variables, or parts of the action"
    if max(problem.sizes) > MOST_SIZE or actions.flags > MOST_SIZE:
        return f"a variable or the action has more than {MOST_SIZE:,} values"
    return None


class Inputs:
    def __init__(self, problem: Problem) -> None:
        """A lagged variable is modelled like an observed one. A sum follows from the others."""
        problem = self.problem = problem.deriving(problem.derivation.lagged)
        actions, changes = problem.actions, [variable.is_binned for variable in problem.derived]
        self.real = np.append(problem.observations.in_units, changes) > 0
        self.count, self.shape, self.exists = len(self.real), actions.shape, actions.heads.exists
        if parts := actions.parts:
            self.columns = list(parts.variables(problem.variables)[self.count :])
            self.ranged = [part.continuous and len(part.values) > 1 for part in parts.parts]
            width = max(parts.sizes)
            pairs = zip(parts.parts, self.ranged, strict=True)
            table = np.array([np.resize(x.values, width) if r else range(width) for x, r in pairs])
            self.table = table if self.shape else table[np.arange(len(parts)), parts.joint]
        else:
            self.columns, self.table = self._digits(np.array(actions.names))
            self.ranged = [False] * len(self.columns)
        self.table = self.table.astype(np.float32)
        self.after = self.count + len(self.columns)  # where each kind of input begins
        self.change, self.ended = self.after + self.count, self.after + 2 * self.count
        self.width = self.ended + 1
        self.flags = actions.flags

    @functools.cached_property
    def _facts(self) -> tuple:
        return (
            self.real.tobytes(),
            self.table.tobytes(),
            self.table.shape,
            self.shape,
        )

    def __hash__(self) -> int:
        return hash(self._facts)

    def __eq__(self, other: object) -> bool:
        """Whether compiled code can tell them apart."""
        return isinstance(other, Inputs) and self._facts == other._facts

    @staticmethod
    def _digits(names: np.ndarray) -> tuple[list[Variable], np.ndarray]:
        """A flat action often numbers the combinations of parts, which are then its digits."""
        numbers, count = np.arange(len(names)), len(names)
        digits = [
            numbers // stride % base
            for base in range(2, min(count, MOST_BASE + 1))
            for stride in range(1, count // base + 1)
            if count % (stride * base) == 0
        ]
        each = [Variable("action", int(digit.max()) + 1) for digit in digits]
        return [Variable("action", count, names.tolist()), *each], np.stack([numbers, *digits], 1)

    def of_action(self, action: Array, xp: ModuleType) -> Array:
        """[…, column]"""
        table = xp.asarray(self.table)
        return table[np.arange(len(table), dtype=np.int32), action] if self.shape else table[action]

    def rows(self, steps: Steps[View]) -> np.ndarray:
        """[step, input]. Where the next state is unknown, nothing changes."""
        now, after = steps.state.obs, steps.after.obs
        after = np.where(np.isnan(after), now, after)
        given = now, self.of_action(steps.action, np), after, after - now, steps.terminated[:, None]
        return np.hstack(given, dtype=np.float32)

    @functools.cached_property
    def continuous(self) -> np.ndarray:
        """bool[input]"""
        return np.concatenate([self.real, self.ranged, self.real, self.real, [False]])

    @functools.cached_property
    def variables(self) -> list[Variable]:
        """[input]. A change counts from minus the variable's size."""
        own = self.problem.variables
        later = [Variable(f"next {v.name}", v.size, v.labels, missing=v.missing) for v in own]
        changes = [
            Variable(
                f"change in {v.name}", 2 * v.size + 1, list(map(str, range(-v.size, v.size + 1)))
            )
            for v in own
        ]
        return [*own, *self.columns, *later, *changes, Variable("ended", 2, ("no", "yes"))]

    @functools.cached_property
    def least(self) -> np.ndarray:
        """[input]: the value of a discrete one's code 0."""
        least = np.zeros(self.width, np.int32)
        least[self.change : self.ended] = [-size for size in self.problem.sizes]
        return least

    @functools.cached_property
    def counted(self) -> np.ndarray:
        """bool[input]: its values are amounts, so that they can be multiplied."""
        amounts = [is_ordered(v) and v.size > 2 for v in self.variables]
        return self.continuous | (amounts & ~self.digits)

    @property
    def digits(self) -> np.ndarray:
        """bool[input]: it is a digit of a flat action."""
        numbers = np.arange(self.width)
        return (self.count < numbers) & (numbers < self.after) & (not self.problem.actions.parts)

    def source(self, number: int) -> int:
        """The variable or the action's column that an input tells of."""
        flat = not self.problem.actions.parts and self.count <= number < self.after
        later = self.after <= number < self.ended
        return self.count if flat else (number - self.after) % self.count if later else number


def kinds_of(rows: np.ndarray) -> np.ndarray:
    """[row]: a number from 0 that equal rows share. It is far quicker than along an axis."""
    whole = np.ascontiguousarray(rows).view((np.void, rows[0].nbytes))
    return np.unique(whole.ravel(), return_inverse=True)[1]


class Coded(NamedTuple):
    """Rows of inputs, and their codes, in which conditions are searched for."""

    rows: np.ndarray  # [step, input]
    codes: np.ndarray  # [step, input], from 0
    values: list[np.ndarray]  # [input, code]: its least value, and then the end of the last

    @classmethod
    def of(cls, inputs: Inputs, rows: np.ndarray) -> "Coded":
        codes, values = np.zeros(rows.shape, np.int16), []
        for number, column in enumerate(rows.T):
            if inputs.continuous[number]:
                edges = binning.fitted(
                    "", column[:: 1 + len(column) // 8192], -1e38, 1e38, tails=False
                ).edges
                starts = np.unique(np.array([-np.inf, *(edges or ())[1:-1]], np.float32))
            else:
                starts = np.unique(column)
            codes[:, number] = binning.bin_of(column, starts[1:])
            values.append(np.append(starts, np.float32(np.inf)))
        return cls(rows, codes, values)

    @property
    def sizes(self) -> np.ndarray:
        return np.array([len(x) - 1 for x in self.values], np.int32)

    def bounds(self, number: int, low: int, high: int, exactly: bool) -> tuple[float, float]:
        """The values of the codes from `low` to `high`, both included."""
        starts = self.values[number]
        if exactly:
            return float(starts[low]), float(starts[high])
        most = float(np.nextafter(starts[high + 1], -np.float32(np.inf)))
        most = -TINY if abs(most) < TINY else most  # XLA reads subnormals as 0.
        return -np.inf if low == 0 else float(starts[low]), most
