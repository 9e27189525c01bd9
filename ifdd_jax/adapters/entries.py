"""From an observation space of Gymnasium or gymnax to variables."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..envs.base import MAX_OBJECT_VARIABLES, Variable, whole
from ..features.conditions.table import MAX_VALUES
from ..spaces import binning
from ..spaces.forms import Observation, Piece, flat_values
from ..spaces.observations import ObservationSpace

DEFAULT_BINS, MAX_BINS = 8, 4096
UNBOUNDED = 1e38

Space = Any
"""A space of Gymnasium or gymnax, which share no base class."""

ByVariable = Any
"""One entry for all variables, a list with one entry each, or a dict by name or position."""


class Unbounded(ValueError):
    """A variable has no bounds to spread equal bins between."""


class _Entry(NamedTuple):
    """One number of an observation, and what the user has said of it."""

    name: str
    kind: str  # "discrete", "integer" for a Box of integers, or "real"
    low: float
    high: float
    bins: int | Sequence[float] | None
    bounds: tuple[float, float] | None


def kind_of(space: Space) -> str:
    """The name of the space class that `space` derives from, in either library."""
    known = ("Discrete", "MultiDiscrete", "MultiBinary", "Box", "Tuple", "Dict", "Graph")
    names = [cls.__name__ for cls in type(space).__mro__]
    return next((name for name in names if name in known), names[0])


def discrete_range(space: Space) -> tuple[np.ndarray, np.ndarray]:
    """The lowest and highest values of a Discrete, MultiDiscrete or MultiBinary space."""
    count = {"Discrete": "n", "MultiDiscrete": "nvec"}.get(kind_of(space))
    low = np.asarray(getattr(space, "start", 0), np.int64)
    return low, low + (np.asarray(getattr(space, count), np.int64) if count else 2) - 1


def _pieces(
    space: Space, ignore: list, path: tuple = ()
) -> Iterator[tuple[Piece, str, np.ndarray, np.ndarray]]:
    """Each array of a space, with its kind and its flat bounds. It takes names out of `ignore`."""
    kind, name = kind_of(space), Piece(path, (), None).names[0]
    if path and name in ignore:
        ignore.remove(name)
        return
    if kind in ("Tuple", "Dict"):
        for key, inner in space.spaces.items() if kind == "Dict" else enumerate(space.spaces):
            yield from _pieces(inner, ignore, (*path, key))
        return
    if kind == "Box":
        bounds = space.low, space.high
        if np.dtype(space.dtype).kind in "iu" and np.dtype(space.dtype).itemsize > 1:
            ends = np.iinfo(space.dtype)  # They stand for infinity.
            low = np.where((space.low == ends.min) & (ends.min < 0), -np.inf, space.low)
            bounds = low, np.where(space.high == ends.max, np.inf, space.high)
        kind = "real" if np.dtype(space.dtype).kind == "f" else "integer"
    elif kind in ("Discrete", "MultiDiscrete", "MultiBinary"):
        bounds, kind = discrete_range(space), "discrete"
    else:
        leave = f", or ignore=[{name!r}]" * bool(path)
        raise ValueError(
            f"a {kind} space has no fixed variables; give encode= and variables={leave}"
        )
    shape = (space.shape,) if isinstance(space.shape, int) else tuple(map(int, space.shape))
    whole("the number of values in an observation", int(np.prod(shape)), 1, MAX_OBJECT_VARIABLES)
    low, high = (np.broadcast_to(np.asarray(x, np.float64), shape).ravel() for x in bounds)
    yield Piece(path, shape, tuple(map(int, low)) if kind == "discrete" else None), kind, low, high


def _kept(
    space: Space, ignore: Sequence[str | int], names: Sequence[str] | None
) -> tuple[list[tuple], list[str]]:
    """`_pieces` without what is ignored, and the names of the variables that are left."""
    left = list(dict.fromkeys(ignore))
    pieces = list(_pieces(space, left))
    own = [name for piece, *_ in pieces for name in piece.names]
    names = own if names is None else list(names)
    either = names if len(names) == len(own) else own
    if unknown := [x for x in left if x not in [*own, *either, *range(len(own))]]:
        raise ValueError(f"ignore names {unknown[0]!r}; the variables are {', '.join(either[:20])}")
    keep = [not {d, *both} & set(left) for d, both in enumerate(zip(own, either, strict=True))]
    if not any(keep):
        raise ValueError("ignore leaves no variable")
    names = list(itertools.compress(names, keep)) if names is either else names
    if len(names) != sum(keep):
        raise ValueError(f"names has {len(names)} entries for the variables {', '.join(own)}")
    found, flags = [], iter(keep)
    for piece, kind, low, high in pieces if ignore else ():
        if kept := [i for i in range(len(low)) if next(flags)]:
            start = piece.start and tuple(piece.start[i] for i in kept)
            found.append(
                (piece._replace(start=start, kept=tuple(kept)), kind, low[kept], high[kept])
            )
    return found or pieces, names


def _by_variable(option: str, given: ByVariable, names: list[str]) -> list:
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


def _edges(entry: _Entry, seen: np.ndarray | None) -> np.ndarray:
    """All edges of one continuous variable, the two bounds included."""
    name, bins, bounds = entry.name, entry.bins, entry.bounds
    if bounds is not None and np.shape(bounds) != (2,):
        raise ValueError(f"the bounds of {name!r} must be (low, high), not {bounds!r}")
    if hasattr(bins, "__len__"):
        if bounds is not None:
            raise ValueError(f"{name!r} has both edges and bounds; its outer edges are its bounds")
        edges = np.asarray(bins, np.float64)
    else:
        count = whole(f"bins for {name!r}", DEFAULT_BINS if bins is None else bins, 1, MAX_BINS)
        low, high = (entry.low, entry.high) if seen is None else (seen.min(), seen.max())
        low, high = (low, high) if bounds is None else bounds
        if not max(abs(low), abs(high)) < UNBOUNDED:
            raise Unbounded(
                f"{name!r} is unbounded ({low:g} to {high:g}), so it cannot be binned; give "
                f"bounds={{{name!r}: (low, high)}}, edges in bins=, or samples= to fit them "
                "(--bounds or --samples on the command line); solve needs none of them"
            )
        if low == high and bounds is None:  # A constant.
            return binning.compared([low, high])
        shared = seen is not None and low < high
        edges = binning.spread(count, low, high, seen if shared else None)
        edges = np.unique(binning.compared(edges)) if shared else edges
    sound = edges.ndim == 1 and 2 <= len(edges) <= MAX_BINS + 1 and (abs(edges) < UNBOUNDED).all()
    if not sound or not (np.diff(binning.compared(edges)) > 0).all():
        raise ValueError(f"the edges or bounds of {name!r} must be finite and rising, not {edges}")
    return binning.compared(edges)


def _variable(entry: _Entry, seen: np.ndarray | None) -> Variable:
    name, kind, low, high, bins, bounds = entry
    if kind == "discrete":
        labels = [str(x) for x in range(int(low), int(high) + 1)] if low else None
        return Variable(name, int(high - low + 1), labels)
    if kind == "integer" and bins is None and bounds is None and high - low < binning.MOST_INTEGERS:
        return binning.integers(name, low, high)
    edges = _edges(entry, seen)
    return Variable(name, len(edges) - 1, edges=edges.tolist())


class Entries:
    """The numbers of a space, with the user's options. `Discretizer` has what they mean."""

    def __init__(
        self,
        space: Space,
        *,
        bins: ByVariable = None,
        bounds: ByVariable = None,
        samples: Sequence[Observation] | None = None,
        names: Sequence[str] | None = None,
        ignore: Sequence[str | int] | str | int = (),
    ) -> None:
        pieces, names = _kept(space, [ignore] if isinstance(ignore, str | int) else ignore, names)
        self.pieces, kinds, lows, highs = zip(*pieces, strict=True)
        if set(kinds) == {"discrete"} and any(x is not None for x in (bins, bounds, samples)):
            raise ValueError("this space is discrete, so it takes no bins, bounds or samples")
        columns = np.repeat(kinds, list(map(len, lows))).tolist(), np.hstack(lows), np.hstack(highs)
        options = _by_variable("bins", bins, names), _by_variable("bounds", bounds, names)
        self.entries = list(map(_Entry._make, zip(names, *columns, *options, strict=True)))
        self.seen = [None] * len(names) if samples is None else list(self.columns(samples))
        self.open = [
            samples is None and entry.kind != "discrete" and entry.bins is None
            for entry in self.entries
        ]

    def columns(self, samples: Sequence[Observation]) -> np.ndarray:
        """[variable, sample]"""
        seen = np.array([flat_values(self.pieces, sample) for sample in samples]).T
        if not seen.size or not np.isfinite(seen).all():
            raise ValueError("samples must be one or more observations, all finite")
        return seen

    def variables(self) -> list[Variable]:
        return list(map(_variable, self.entries, self.seen))

    def outline(self) -> list[Variable]:
        """`variables`, with one bin for each that is `open`."""
        return [
            Variable(e.name, 1, edges=(0, 1)) if is_open else _variable(e, None)
            for e, is_open in zip(self.entries, self.open, strict=True)
        ]

    def fitted(self, columns: np.ndarray) -> list[Variable]:
        """`variables`, where those that are `open` follow some `columns`."""
        for row in np.flatnonzero(~np.isfinite(columns).all(1))[:1]:
            raise ValueError(f"{self.entries[row].name!r} was not a finite number in some step")
        bins = int(np.clip(MAX_VALUES // 2 // len(self.entries), 2, binning.BINS))

        def fitted(entry: _Entry, seen: np.ndarray) -> Variable:
            low, high = (entry.low, entry.high) if entry.bounds is None else entry.bounds
            return binning.of_a_simulator(entry.name, seen, low, high, bins, entry.kind != "real")

        return [
            fitted(entry, seen) if is_open else _variable(entry, None)
            for entry, seen, is_open in zip(self.entries, columns, self.open, strict=True)
        ]


class Discretizer(ObservationSpace):
    """Turn the observations of a space into one integer a variable, alike on host and device.

    Values are compared with the edges in float32, unless that would blur them. A bin holds its
    lower edge, and the last also its upper one. A value beyond is clipped into the nearest bin.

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
        space: Space,
        *,
        bins: ByVariable = None,
        bounds: ByVariable = None,
        samples: Sequence[Observation] | None = None,
        names: Sequence[str] | None = None,
    ) -> None:
        entries = Entries(space, bins=bins, bounds=bounds, samples=samples, names=names)
        super().__init__(entries.variables(), entries.pieces)
