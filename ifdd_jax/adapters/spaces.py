"""From an observation space of Gymnasium or gymnax to variables."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..envs.base import MAX_VARIABLES, Variable, as_variables, whole

DEFAULT_BINS, MAX_BINS = 8, 4096
MOST_INTEGERS = 256  # An integer Box with up to this many values gets one bin for each.
UNBOUNDED = 1e38
INVALID = -2  # On the device, in place of a value that the host would refuse.


class _Part(NamedTuple):
    """One array of an observation, with its bounds flattened."""

    path: tuple
    shape: tuple[int, ...]
    low: np.ndarray
    high: np.ndarray
    kind: str  # "discrete", "integer" for a Box of integers, or "real"

    @property
    def names(self) -> list[str]:
        base = "".join(f".{key}" if isinstance(key, str) else f"[{key}]" for key in self.path)
        base = base[1:] if base.startswith(".") else f"obs{base}"
        return [base + (str(list(i)) if i else "") for i in np.ndindex(self.shape)]


def kind_of(space: Any) -> str:
    """The name of the space class that `space` derives from, in either library."""
    known = ("Discrete", "MultiDiscrete", "MultiBinary", "Box", "Tuple", "Dict")
    names = [cls.__name__ for cls in type(space).__mro__]
    return next((name for name in names if name in known), names[0])


def discrete_range(space: Any) -> tuple[Any, Any]:
    """The lowest and highest values of a Discrete, MultiDiscrete or MultiBinary space."""
    count = {"Discrete": "n", "MultiDiscrete": "nvec"}.get(kind_of(space))
    low = np.asarray(getattr(space, "start", 0), np.int64)
    return low, low + (np.asarray(getattr(space, count), np.int64) if count else 2) - 1


def _parts(space: Any, path: tuple = ()) -> Iterator[_Part]:
    kind = kind_of(space)
    if kind in ("Tuple", "Dict"):
        for key, inner in space.spaces.items() if kind == "Dict" else enumerate(space.spaces):
            yield from _parts(inner, (*path, key))
        return
    if kind == "Box":
        bounds, kind = (
            (space.low, space.high),
            "real" if np.dtype(space.dtype).kind == "f" else "integer",
        )
    elif kind in ("Discrete", "MultiDiscrete", "MultiBinary"):
        bounds, kind = discrete_range(space), "discrete"
    else:
        raise ValueError(f"a {kind} space has no fixed variables; give encode= and variables=")
    shape = (space.shape,) if isinstance(space.shape, int) else tuple(map(int, space.shape))
    whole("the number of values in an observation", int(np.prod(shape)), 1, MAX_VARIABLES)
    low, high = (np.broadcast_to(np.asarray(x, np.float64), shape).ravel() for x in bounds)
    yield _Part(path, shape, low, high, kind)


def _by_variable(option: str, given: Any, names: list[str]) -> list[Any]:
    """One entry a variable, from one for all, a list, or a dict by name or position."""
    if isinstance(given, Mapping):
        if unknown := [key for key in given if key not in [*names, *range(len(names))]]:
            raise ValueError(f"{option} names {unknown[0]!r}; the variables are {', '.join(names)}")
        return [given.get(name, given.get(i)) for i, name in enumerate(names)]
    if not hasattr(given, "__len__") or (option == "bounds" and all(map(np.isscalar, given))):
        return [given] * len(names)
    if len(given) != len(names):
        raise ValueError(f"{option} has {len(given)} entries for {len(names)} variables")
    return list(given)


def _edges(name: str, bins: Any, bounds: Any, space_bounds: tuple, seen: Any) -> np.ndarray:
    """All edges of one continuous variable, the two bounds included."""
    if bounds is not None and np.shape(bounds) != (2,):
        raise ValueError(f"the bounds of {name!r} must be (low, high), not {bounds!r}")
    if hasattr(bins, "__len__"):
        if bounds is not None:
            raise ValueError(f"{name!r} has both edges and bounds; its outer edges are its bounds")
        edges = np.asarray(bins, np.float64)
    else:
        count = whole(f"bins for {name!r}", DEFAULT_BINS if bins is None else bins, 1, MAX_BINS)
        fitted = seen is not None and bounds is None
        low, high = (
            (seen.min(), seen.max()) if fitted else space_bounds if bounds is None else bounds
        )
        if not max(abs(low), abs(high)) < UNBOUNDED:
            raise ValueError(
                f"{name!r} is unbounded ({low:g} to {high:g}), so it cannot be binned; give "
                f"bounds={{{name!r}: (low, high)}}, edges in bins=, or samples= to fit them "
                "(--bounds or --samples on the command line)"
            )
        if low == high and bounds is None:  # A constant.
            return np.array([low, high], np.float32)
        edges = np.linspace(low, high, count + 1)
        if seen is not None and low < high:
            inner = np.quantile(np.clip(seen, low, high), np.arange(1, count) / count)
            edges = np.unique(np.array([low, *inner, high], np.float32))
    sound = edges.ndim == 1 and 2 <= len(edges) <= MAX_BINS + 1 and (abs(edges) < UNBOUNDED).all()
    if not sound or not (np.diff(edges.astype(np.float32)) > 0).all():
        raise ValueError(f"the edges or bounds of {name!r} must be finite and rising, not {edges}")
    return edges.astype(np.float32)


class Discretizer:
    """Turn the observations of a space into one integer a variable, alike on host and device.

    Values are compared with the edges in float32. A bin holds its lower edge, and the last also
    its upper one. A value beyond the outer edges is clipped into the nearest bin.

    Args:
        space: Discrete, MultiDiscrete, MultiBinary, Box, or a Tuple or Dict of these.
        bins: for Box values, a number of bins (8 by default) or a list of all edges.
        bounds: for Box values, `(low, high)` in place of the space's own.
        samples: observations; bins then hold equal shares of them.
        names: the variables' names.

    `bins` and `bounds` take one entry for all variables, a list with one entry each, or a dict by
    name or position.
    """

    def __init__(
        self,
        space: Any,
        *,
        bins: Any = None,
        bounds: Any = None,
        samples: Sequence[Any] | None = None,
        names: Sequence[str] | None = None,
    ) -> None:
        self._parts = list(_parts(space))
        own = [name for part in self._parts for name in part.names]
        names = own if names is None else list(names)
        if len(names) != len(own):
            raise ValueError(f"names has {len(names)} entries for the variables {', '.join(own)}")
        kinds = [part.kind for part in self._parts for _ in part.low]
        low, high = np.concatenate([(part.low, part.high) for part in self._parts], axis=1)
        self._discrete = np.array([kind == "discrete" for kind in kinds])
        self._all_discrete = bool(self._discrete.all())
        if self._all_discrete and any(x is not None for x in (bins, bounds, samples)):
            raise ValueError("this space is discrete, so it takes no bins, bounds or samples")
        seen: Any = [None] * len(own)
        if samples is not None:
            seen = np.array([self._values(sample, np) for sample in samples]).T
            if not seen.size or not np.isfinite(seen).all():
                raise ValueError("samples must be one or more observations, all finite")
        options = _by_variable("bins", bins, names), _by_variable("bounds", bounds, names)
        variables = []
        for name, kind, lo, hi, n, b, x in zip(
            names, kinds, low, high, *options, seen, strict=True
        ):
            countable = kind == "integer" and n is None and b is None and hi - lo < MOST_INTEGERS
            if kind == "discrete" or countable:
                labels = [str(x) for x in range(int(lo), int(hi) + 1)] if lo or countable else None
                edges = (np.arange(lo, hi + 2) - 0.5).tolist() if countable else None
                variables.append(Variable(name, int(hi - lo + 1), labels, edges=edges))
            else:
                cuts = _edges(name, n, b, (lo, hi), x)
                variables.append(Variable(name, len(cuts) - 1, edges=cuts.tolist()))
        self.variables = as_variables(variables)
        self._sizes = np.array([variable.size for variable in variables], np.float32)
        rows = [variable.edges or (-np.inf, np.inf) for variable in variables]
        self._low, self._high = np.array([(row[0], row[-1]) for row in rows], np.float32).T
        self._inner = np.full((len(rows), max(1, max(map(len, rows)) - 2)), np.nan, np.float32)
        for inner, row in zip(self._inner, rows, strict=True):
            inner[: len(row) - 2] = row[1:-1]

    def _values(self, observation: Any, xp: Any) -> Any:
        """float32[variable], with discrete values counted from 0."""
        pieces = []
        for part in self._parts:
            value = observation
            try:
                for key in part.path:
                    value = value[key]
            except (KeyError, IndexError, TypeError):
                raise ValueError(f"the observation lacks {part.names[0]!r}") from None
            value = xp.asarray(value)
            if value.shape != part.shape or value.dtype.kind not in "iufb":
                raise ValueError(
                    f"{part.names[0]!r} belongs to numbers of shape {part.shape}, but the "
                    f"observation has {value.dtype} with shape {value.shape}"
                )
            start = part.low.astype(np.int32) if part.kind == "discrete" else 0
            pieces.append((value.reshape(-1) - start).astype(np.float32))
        return xp.concatenate(pieces)

    def encode(self, observation: Any, xp: Any) -> tuple[Any, Any]:
        """The values, -2 where invalid, and which were clipped. `xp` is NumPy or `jax.numpy`."""
        x = self._values(observation, xp)
        x = xp.where(abs(x) < np.finfo(np.float32).tiny, 0, x)  # XLA reads subnormals as 0.
        bins = (x[:, None] >= self._inner).sum(axis=1, dtype=np.int32)
        valid = xp.where(self._discrete, (x >= 0) & (x < self._sizes) & (x == xp.floor(x)), x == x)
        values = xp.where(valid, xp.where(self._discrete, x, bins.astype(np.float32)), INVALID)
        return values.astype(np.int32), (x < self._low) | (x > self._high)

    def checked(self, observation: Any) -> tuple[np.ndarray, np.ndarray]:
        """`encode` on the host, where an invalid value is refused by name."""
        if self._all_discrete:  # This runs at every step, and such spaces need no binning.
            x = self._values(observation, np).tolist()
            if all(
                0 <= v < each.size and not v % 1 for v, each in zip(x, self.variables, strict=True)
            ):
                return np.array(x, np.int32), np.zeros(len(x), bool)
        values, clipped = self.encode(observation, np)
        if values.min() == INVALID:
            at = int(values.argmin())
            variable = self.variables[at]
            allowed = f"one of {variable.label(0)} to {variable.label(variable.size - 1)}"
            wanted = allowed if self._discrete[at] else "a number, not NaN"
            raise ValueError(f"{variable.name!r} must be {wanted}; observed {observation!r}")
        return values, clipped

    def __call__(self, observation: Any) -> np.ndarray:
        """One integer a variable, for `Learner` and `Policy`."""
        return self.checked(observation)[0]
