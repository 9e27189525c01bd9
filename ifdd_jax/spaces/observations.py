"""From observations as an environment gives them to one integer a variable."""

from collections.abc import Sequence
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from .._backend.pytrees import Array
from ..envs.base import Variable, as_variables

INVALID = -2  # On the device, in place of a value that the host would refuse.

Observation = Any
"""An array or a number, or a nest of tuples and dicts of them."""


class Part(NamedTuple):
    """One array of an observation."""

    path: tuple[str | int, ...]
    shape: tuple[int, ...]
    start: tuple[int, ...] | None  # each entry's lowest value if it is discrete; None if binned

    @property
    def names(self) -> list[str]:
        base = "".join(f".{key}" if isinstance(key, str) else f"[{key}]" for key in self.path)
        base = base[1:] if base.startswith(".") else f"obs{base}"
        return [base + (str(list(i)) if i else "") for i in np.ndindex(self.shape)]

    def of(self, observation: Observation) -> Observation:
        try:
            for key in self.path:
                observation = observation[key]
        except (KeyError, IndexError, TypeError):
            raise ValueError(f"the observation lacks {self.names[0]!r}") from None
        return observation


def flat_values(parts: Sequence[Part], observation: Observation, xp: ModuleType = np) -> Array:
    """float32[variable], with discrete values counted from 0."""
    pieces = []
    for part in parts:
        value = xp.asarray(part.of(observation))
        if value.shape != part.shape or value.dtype.kind not in "iufb":
            raise ValueError(
                f"{part.names[0]!r} belongs to numbers of shape {part.shape}, but the "
                f"observation has {value.dtype} with shape {value.shape}"
            )
        pieces.append((value.reshape(-1) - np.array(part.start or 0, "i4")).astype(np.float32))
    return xp.concatenate(pieces)


def flushed(x: Array, xp: ModuleType) -> Array:
    """float32 without subnormals, which XLA reads as 0."""
    x = x.astype(np.float32)
    return xp.where(xp.abs(x) < np.finfo(np.float32).tiny, 0, x)


class Encoder:
    """The same on the host and on the device: values are compared with the edges in float32."""

    def __init__(self, parts: Sequence[Part], variables: Sequence[Variable]) -> None:
        self.parts, self.variables = tuple(parts), as_variables(variables)
        self._discrete = np.array([p.start is not None for p in parts for _ in np.ndindex(p.shape)])
        self._sizes = np.array([variable.size for variable in variables], np.float32)
        rows = [variable.edges or (-np.inf, np.inf) for variable in variables]
        self._low = np.array([row[0] for row in rows], np.float32)
        self._high = np.array([row[-1] for row in rows], np.float32)
        self._inner = np.full((len(rows), max(1, max(map(len, rows)) - 2)), np.nan, np.float32)
        for inner, row in zip(self._inner, rows, strict=True):
            inner[: len(row) - 2] = row[1:-1]
        self._all_discrete, self._unclipped = self._discrete.all(), np.zeros(len(rows), bool)

    def encode(self, observation: Observation, xp: ModuleType) -> tuple[Array, Array]:
        """The values, -2 where invalid, and which were clipped. `xp` is NumPy or `jax.numpy`."""
        x = flushed(flat_values(self.parts, observation, xp), xp)
        bins = (x[:, None] >= self._inner).sum(axis=1, dtype=np.int32)
        valid = xp.where(self._discrete, (x >= 0) & (x < self._sizes) & (x == xp.floor(x)), x == x)
        values = xp.where(valid, xp.where(self._discrete, x, bins.astype(np.float32)), INVALID)
        return values.astype(np.int32), (x < self._low) | (x > self._high)

    def _plain_integers(self, observation: Observation) -> list[int] | None:
        """The quick way for the commonest case, since this runs at every step."""
        found = []
        for part, variable in zip(self.parts, self.variables, strict=False):
            value = part.of(observation)
            if part.shape or not part.start or not isinstance(value, (int, np.integer)):
                return None
            if not 0 <= (value := int(value) - part.start[0]) < variable.size:
                return None
            found.append(value)
        return found

    def checked(self, observation: Observation) -> tuple[np.ndarray, np.ndarray]:
        """`encode` on the host, where an invalid value is refused by name."""
        if self._all_discrete and (plain := self._plain_integers(observation)):
            return np.array(plain, np.int32), self._unclipped
        values, clipped = map(np.asarray, self.encode(observation, np))
        if values.min() == INVALID:
            at = int(values.argmin())
            variable = self.variables[at]
            allowed = f"one of {variable.label(0)} to {variable.label(variable.size - 1)}"
            wanted = allowed if self._discrete[at] else "a number, not NaN"
            raise ValueError(f"{variable.name!r} must be {wanted}; observed {observation!r}")
        return values, clipped

    def __call__(self, observation: Observation) -> np.ndarray:
        """One integer a variable, for `Learner` and `Policy`."""
        return self.checked(observation)[0]
