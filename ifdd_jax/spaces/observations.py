"""From observations as users and environments give them to codes: one integer a variable."""

import bisect
import functools
import re
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from types import ModuleType

import numpy as np

from .._backend.pytrees import Array
from ..envs.base import MAX_OBJECT_VARIABLES, Variable, as_variables
from .binning import Bins, compared, is_fine, tolerated
from .derived import middles
from .forms import Forms, Observation, Piece, flat_values
from .standalone import code_of

INVALID = -2  # On the device, in place of a value that the host would refuse.
FEW_VALUES = 48  # Up to so many are encoded faster by Python than by NumPy.
TINY, _INTEGER = float(np.finfo(np.float32).tiny), (int, np.integer)


class UnseenWarning(UserWarning):
    """A policy from a log was asked about a value that the log never showed."""


class Encoded(np.ndarray):
    """What an adapter's `encode` returns. A policy with other bins encodes the original anew."""

    original: Observation = None
    variables: Sequence[Variable] = ()

    @classmethod
    def of(cls, codes: np.ndarray, original: Observation, variables: Sequence) -> "Encoded":
        encoded = codes.view(cls)
        encoded.original, encoded.variables = original, variables
        return encoded

    def __repr__(self) -> str:
        return repr(self.view(np.ndarray))


def _has_floats(column: Array) -> bool:
    if column.dtype.kind == "O":
        return any(isinstance(x, float | np.floating) for x in column.ravel())
    return column.dtype.kind == "f"


class ObservationSpace:
    """The variables of a simulator or a log, and how their values are written.

    Args:
        pieces: the arrays of an observation. Without any, observations are codes already, as those
            of a JAX environment are.
        by_function: the codes come from a function of the user's.
        unseen: for a log, the values of each variable that it never showed.
    """

    def __init__(
        self,
        variables: Sequence[Variable | int],
        pieces: Sequence[Piece] = (),
        by_function: bool = False,
        unseen: Mapping[str, list[int]] | None = None,
    ) -> None:
        self.variables, self.pieces = as_variables(variables, MAX_OBJECT_VARIABLES), tuple(pieces)
        self.by_function, self.unseen = by_function, unseen
        self.names = [variable.name for variable in self.variables]
        self.sizes = tuple(variable.size for variable in self.variables)
        starts = [x for piece in pieces for x in piece.start or [0] * len(piece.names)]
        self.starts = starts or [0] * len(self.names)
        self._bins, self._sizes = (
            Bins(self.variables, unseen is None),
            np.array(self.sizes, np.float32),
        )
        self._binned = np.array([variable.edges is not None for variable in self.variables])
        # bool[variable]: it is binned, and an observation has its value, and not its bin's number.
        has_units = bool(pieces) or unseen is not None
        self.in_units = np.array([has_units and v.is_binned for v in self.variables])

    def _codes(
        self, x: Array, which: int | slice, in_units: bool, xp: ModuleType
    ) -> tuple[Array, Array]:
        """Of numbers that are counted from their start: the codes, and which were clipped."""
        bins, clipped = self._bins.of(x, which, xp)
        binned, least = self._binned[which] & in_units, 0 if self.pieces else -1
        counts = (x >= least) & (x < self._sizes[which]) & (x == xp.floor(x))
        valid, codes = xp.where(binned, x == x, counts), xp.where(binned, bins.astype(x.dtype), x)
        if self.unseen is not None:
            valid, codes = valid | (x != x), xp.where(x != x, -1, codes)
        return xp.where(valid, codes, INVALID).astype(np.int32), clipped

    def encode(self, observation: Observation, xp: ModuleType) -> tuple[Array, Array]:
        """The values, -2 where invalid, and which were clipped. `xp` is NumPy or `jax.numpy`."""
        return self._codes(flat_values(self.pieces, observation, xp), slice(None), True, xp)

    @functools.cached_property
    def _lookups(self) -> list[tuple[list[float], float, float]]:
        """[variable]: its inner edges and its bounds. Empty if NumPy is quicker, or more exact."""
        if len(self.sizes) > FEW_VALUES or any(is_fine(v.edges or ()) for v in self.variables):
            return []
        edges = (compared(v.edges or (0, 0)) for v in self.variables)
        return [(x[1:-1].tolist(), *tolerated(x).tolist()) for x in edges]

    @functools.cached_property
    def _numbered(self) -> range:
        """The observations, if each is one integer."""
        single = len(self.pieces) == 1 and self.pieces[0].start and not self.pieces[0].shape
        plain = single and not self.pieces[0].path and not self.variables[0].edges
        return range(self.starts[0], self.starts[0] + self.sizes[0]) if plain else range(0)

    def _quickly(self, observation: Observation) -> tuple[list[int], list[bool]] | None:
        """`encode` for a few plain, valid numbers, since this runs at every step."""
        codes, clipped = list[int](), list[bool]()
        for piece in self.pieces:
            value = piece.of(observation)
            if piece.start and not piece.shape and isinstance(value, _INTEGER):
                if not 0 <= (code := int(value) - piece.start[0]) < self.sizes[len(codes)]:
                    return None
                codes.append(code)
                clipped.append(False)
                continue
            plain = type(value) is np.ndarray and value.dtype.kind in "iuf"
            if piece.start or not plain or value.shape != piece.shape:
                return None
            for x in piece.picked(value.astype(np.float32, copy=False).ravel()).tolist():
                if not (x == 0 or abs(x) >= TINY):
                    return None
                inner, low, high = self._lookups[len(codes)]
                codes.append(bisect.bisect_right(inner, x))
                clipped.append(not low <= x <= high)
        return codes, clipped

    def _listed(self, observation: Observation) -> tuple[list[int], list[bool]]:
        """`checked` as lists."""
        if type(observation) is int and observation in self._numbered:
            return [observation - self.starts[0]], [False]
        if self._lookups and self.pieces and (found := self._quickly(observation)):
            return found
        values, clipped = self.checked(observation)
        return values.tolist(), clipped.tolist()

    def checked(self, observation: Observation) -> tuple[np.ndarray, np.ndarray]:
        """`encode` on the host, where an invalid value is refused by name."""
        values, clipped = map(np.asarray, self.encode(observation, np))
        if values.min() == INVALID:
            variable = self.variables[int(values.argmin())]
            allowed = f"one of {variable.label(0)} to {variable.label(variable.size - 1)}"
            wanted = "a number, not NaN" if variable.edges else allowed
            raise ValueError(f"{variable.name!r} must be {wanted}; observed {observation!r}")
        return values, clipped

    def __call__(self, observation: Observation) -> np.ndarray:
        """One integer a variable, for `Learner` and `Policy`."""
        return np.array(self._listed(observation)[0], np.int32)

    def _numbers(self, number: int, x: Array, in_units: bool, xp: ModuleType) -> tuple:
        x = x.astype(np.int32) if x.dtype.kind in "bu" and x.itemsize < 4 else x
        return self._codes(
            (x - self.starts[number]).astype(float if xp is np else "f4"), number, in_units, xp
        )

    @functools.cached_property
    def facts(self) -> list[dict[str, object]]:
        """The variables as `standalone` takes them."""
        found = []
        for variable, start in zip(self.variables, self.starts, strict=True):
            facts: dict[str, object] = {"name": variable.name, "size": variable.size}
            if variable.labels:
                facts["labels"] = list(variable.labels)
            if variable.edges:
                facts["edges"] = [float(str(x)) for x in np.nan_to_num(compared(variable.edges))]
                facts |= {"fine": True} if is_fine(variable.edges) else {}
            if self.unseen is not None:
                facts |= {"unseen": self.unseen.get(variable.name, []), "missing": variable.missing}
            elif self.pieces and not variable.edges:
                facts["start"] = start
            found.append(facts)
        places = [[list(piece.path), i] for piece in self.pieces for i in piece.kept or ()]
        for facts, place in zip(found, places, strict=False):
            facts["place"] = place
        return found

    def cell(self, number: int, cell: object, in_units: bool = True) -> tuple[int, bool]:
        """The code of one value, which may be text, and whether the log showed it."""
        cell = cell.item() if isinstance(cell, np.generic) else cell
        code, known = code_of(cell, self.facts[number], in_units)
        return INVALID if code is None else code, known

    def column(self, number: int, x: np.ndarray, in_units: bool = True) -> np.ndarray:
        """The codes of one variable on the host, where a fault is refused with its row."""
        variable, logged = self.variables[number], self.unseen is not None
        if x.dtype.kind in "iufb" and (variable.is_binned or not logged):
            with np.errstate(over="ignore"):
                codes, new = self._numbers(number, x, in_units, np)
            new = new | ((codes == -1) & (not variable.missing))
        else:
            cells = [
                cell if cell is None or type(cell) is not float or cell == cell else None
                for cell in x.tolist()
            ]
            read = {cell: self.cell(number, cell, in_units) for cell in set(cells)}
            codes, known = np.array([read[cell] for cell in cells], np.int32).reshape(-1, 2).T
            new = known == 0
        for row in np.flatnonzero(codes == INVALID)[:1]:
            first, last = self.starts[number], self.starts[number] + variable.size - 1
            labels = ", ".join((variable.labels or ())[:12]) * (not variable.edges and not first)
            wanted = f"an integer from {first} to {last}" + f", or one of {labels}" * bool(labels)
            wanted = "a number" if variable.edges and in_units else labels if logged else wanted
            raise ValueError(
                f"row {row} has {x.tolist()[row]!r} for {variable.name!r}, which must be {wanted}"
            )
        if logged and new.any():
            shown = ", ".join(map(repr, list(dict.fromkeys(x[new].tolist()))[:5]))
            text = f"the log never showed {shown} for {variable.name!r}; the answer is a guess"
            warnings.warn(text, UnseenWarning, stacklevel=5)
        return codes

    def read(self, observation: Observation, xp: ModuleType = np) -> tuple[Array, tuple[int, ...]]:
        """`codes[row, variable]` of one observation or a batch, in any form, and its shape."""
        if isinstance(observation, Encoded) and observation.variables and self.pieces:
            observation = observation.original
        hint = "; it learned on the result of your encode=" * self.by_function
        columns = Forms(self.names, self.pieces, hint).columns(observation, xp)
        floats = any(map(_has_floats, columns))
        if floats and self.by_function:
            raise ValueError("this policy learned on the integers of your encode=; give it those")
        in_units = (
            bool(self.pieces) or floats
        )  # A JAX environment observes the numbers of its bins.
        one: Callable = self.column if xp is np else lambda *x: self._numbers(*x, xp)[0]  # type: ignore[call-arg]
        codes = [one(d, x.reshape(-1), in_units) for d, x in enumerate(columns)]
        return xp.stack(codes, 1), columns[0].shape

    def numbers(self, observation: Observation, xp: ModuleType = np) -> Array | None:
        """[row, variable] of what `read` has taken: the values in their units, NaN for a label."""
        if isinstance(observation, Encoded):
            observation = observation.original
        if not self.pieces or observation is None:
            return None
        columns = Forms(self.names, self.pieces, "").columns(observation, xp)
        plain = (x if x.dtype.kind in "iufb" else np.full(x.shape, np.nan) for x in columns)
        return xp.stack([x.reshape(-1) for x in plain], 1)

    @functools.cached_property
    def _middles(self) -> tuple[np.ndarray, np.ndarray]:
        """The number that each code stands for, and where each variable's code 0 is among those."""
        pairs = zip(self.variables, self.starts, strict=True)
        each = [np.append(0, middles(v) + start * (not v.labels)) for v, start in pairs]
        return np.hstack(each), np.cumsum([1, *map(len, each[:-1])], dtype=np.int32)

    def values(self, codes: Array, numbers: Array | None = None, xp: ModuleType = np) -> Array:
        """[row, variable] in their units: a Box's `numbers`, and else what the codes stand for."""
        (table, first), codes = self._middles, codes[:, : len(self.sizes)]
        usual = xp.asarray(table, float if xp is np else "f4")[xp.maximum(codes, -1) + first[None]]
        if numbers is None or not self.pieces:
            return usual
        return xp.where(self._binned[None] & (numbers == numbers), numbers, usual)

    def _from_labels(self, obs: Observation, name: str) -> np.ndarray:
        if hasattr(obs, "keys"):
            for missing in (x for x in self.names if x not in obs.keys()):  # noqa: SIM118
                raise ValueError(f"{name} lacks {missing!r}")
            obs = [obs[x] for x in self.names]
        obs = list(obs) if isinstance(obs, Iterable) and not isinstance(obs, str) else [obs]
        if len(obs) != len(self.variables):
            return np.asarray(obs)
        pairs = zip(self.variables, obs, strict=True)
        return np.asarray([v.value(x) if isinstance(x, str) else x for v, x in pairs])

    def checked_codes(self, obs: Observation, name: str = "obs") -> np.ndarray:
        """Check one code a variable: numbers or labels, in order or in a dict by name."""
        array = np.asarray(obs)
        if array.dtype.kind in "OU" and obs is not None:
            array = self._from_labels(obs, name)
        if array.shape == () and len(self.variables) == 1:
            array = array[None]
        if array.shape != (len(self.variables),) or array.dtype.kind not in "iufb":
            raise ValueError(
                f"{name} must have shape ({len(self.variables)},), one integer a variable, "
                f"not {array.dtype} with shape {array.shape}"
            )
        for variable, value in zip(self.variables, array.tolist(), strict=True):
            if not -1 <= value < variable.size or value % 1:
                raise ValueError(
                    f"{name} has {value} for {variable.name!r}, whose values are the integers 0 to "
                    f"{variable.size - 1}, or -1 for absent"
                )
        return array.astype(np.int32)

    def own_codes(self, obs: Observation) -> np.ndarray:
        """`checked_codes`, where what could be meant for other bins is encoded anew or refused."""
        if isinstance(obs, Encoded) and obs.variables not in ((), self.variables) and self.pieces:
            names = [variable.name for variable in obs.variables]
            if names != self.names and not (is_unnamed(names) or is_unnamed(self.names)):
                raise ValueError(f"obs has the variables {names}, and the policy {self.names}")
            return np.asarray(self.read(obs)[0][0])
        codes = self.checked_codes(obs)
        given = [obs[name] for name in self.names] if isinstance(obs, Mapping) else obs
        if np.asarray(given).dtype.kind == "f":
            bins, clipped = self._bins.of(codes.astype(np.float32), slice(None), np)
            if not clipped.any() and (bins != codes)[self._binned].any():
                raise ValueError(
                    f"obs is {given!r}, which could be the numbers of bins or values in their "
                    "units; give bins as integers, or use policy.predict for observations"
                )
        return codes


def is_unnamed(names: Sequence[str]) -> bool:
    """Whether these are the names that we give to what has none."""
    numbered = list(names) in ([f"{p}{i}" for i in range(len(names))] for p in ("", "x"))
    return numbered or all(re.fullmatch(r"obs(\[[\d, ]+\])*", name) for name in names)
