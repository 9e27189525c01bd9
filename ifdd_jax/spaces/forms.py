"""The forms in which users give observations: arrays, nests of them, dicts by name and tables."""

import contextlib
import math
from collections.abc import Mapping, Sequence
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from .._backend.pytrees import Array
from .standalone import EVERYONE, by_name, folded

Observation = Any
"""An array or a number, or a nest of tuples and dicts of them."""


class Piece(NamedTuple):
    """One array of an observation."""

    path: tuple[str | int, ...]
    shape: tuple[int, ...]
    start: tuple[int, ...] | None  # each entry's lowest value if it is discrete; None if binned
    kept: tuple[int, ...] | None = None  # the entries that are variables, if any is ignored

    @property
    def names(self) -> list[str]:
        base = "".join(f".{key}" if isinstance(key, str) else f"[{key}]" for key in self.path)
        base = base[1:] if base.startswith(".") else f"obs{base}"
        names = [base + (str(list(i)) if i else "") for i in np.ndindex(self.shape)]
        return names if self.kept is None else [names[i] for i in self.kept]

    def picked(self, entries: Array) -> Array:
        """[…, variable], from […, entry]."""
        return entries if self.kept is None else entries[..., np.array(self.kept, np.int32)]

    def of(self, observation: Observation) -> Observation:
        try:
            for key in self.path:
                is_field = isinstance(key, str) and hasattr(observation, "_fields")  # of a graph
                observation = (observation._asdict() if is_field else observation)[key]
        except (KeyError, IndexError, TypeError):
            raise ValueError(f"the observation lacks {self.names[0]!r}") from None
        return observation


def flat_values(pieces: Sequence[Piece], observation: Observation, xp: ModuleType = np) -> Array:
    """[variable] of one observation, with discrete values counted from 0."""
    found, dtype = [], np.float64 if xp is np else np.float32
    for piece in pieces:
        value = xp.asarray(piece.of(observation))
        fits = value.shape == piece.shape or value.size == math.prod(piece.shape) == 1
        if not fits or value.dtype.kind not in "iufb":
            raise ValueError(
                f"{piece.names[0]!r} belongs to numbers of shape {piece.shape}, but the "
                f"observation has {value.dtype} with shape {value.shape}"
            )
        found.append(
            (piece.picked(value.reshape(-1)) - np.array(piece.start or 0, "i4")).astype(dtype)
        )
    return xp.concatenate(found)


def _array(values: Observation, xp: ModuleType) -> Array:
    """Numbers beside text stay numbers."""
    if xp is not np:
        return xp.asarray(values)
    try:
        array = np.asarray(values)
    except ValueError:
        raise ValueError("the observations differ in their number of values") from None
    return np.asarray(values, object) if array.dtype.kind == "U" else array


class Forms(NamedTuple):
    """Takes one observation or a batch apart, into a column for each variable."""

    names: Sequence[str]
    pieces: Sequence[Piece]
    hint: str  # for a wrong shape

    @property
    def _listed(self) -> str:
        return ", ".join(self.names[:12]) + ", …" * (len(self.names) > 12)

    def _by_name(self, table: Observation) -> list:
        keys = {key: key for key in table.keys()}  # noqa: SIM118
        keys = {folded(key): key for key in keys} | keys
        for name in self.names:
            if name not in keys and folded(name) not in keys:
                raise ValueError(f"the observation lacks {name!r}; it needs {self._listed}")
        return [table[keys.get(name, keys.get(folded(name)))] for name in self.names]

    def _by_piece(self, observation: Observation, xp: ModuleType) -> list | None:
        """The columns of an observation that has the structure of the environment's space."""
        columns, batches = [], set()
        for piece in self.pieces:
            value = xp.asarray(piece.of(observation))
            batches.add(batch := value.shape[: value.ndim - len(piece.shape)])
            if batch + piece.shape != value.shape:
                return None
            columns += list(
                xp.moveaxis(piece.picked(value.reshape(*batch, math.prod(piece.shape))), -1, 0)
            )
        return columns if len(batches) == 1 else None

    def _apart(self, observation: Observation, xp: ModuleType) -> list:
        paths, count = [piece.path for piece in self.pieces], len(self.names)
        observation = by_name(observation, self.names)
        named, listed = hasattr(observation, "keys"), isinstance(observation, list | tuple)
        if named and all(name in observation.keys() for name in self.names):  # noqa: SIM118
            with contextlib.suppress(ValueError):
                if len({np.shape(x) for x in self._by_name(observation)}) == 1:
                    return self._by_name(observation)
        if paths == [()]:
            structured = not named
        elif paths and isinstance(paths[0][0], str):
            structured = named or hasattr(observation, "_fields")
        else:  # A tuple has the pieces of a space. A list has them only if it is no batch.
            structured = bool(paths) and listed and len(observation) == len({p[0] for p in paths})
            structured |= isinstance(observation, tuple) and any(x.kept for x in self.pieces)
        with contextlib.suppress(ValueError):
            found = self._by_piece(observation, xp) if structured else None
            if found and not (isinstance(observation, list) and paths[0] and np.ndim(found[0])):
                return found
        if named:
            return self._by_name(observation)
        nested = any(len(piece.path) > 1 or (piece.path and piece.shape) for piece in self.pieces)
        rows = listed and len(observation) and isinstance(observation[0], Mapping | list | tuple)
        if rows and (nested or isinstance(observation[0], Mapping)):
            return list(zip(*(self._apart(one, xp) for one in observation), strict=True))
        flat = _array(observation, xp)
        flat = flat[..., None] if count == 1 and flat.shape[-1:] != (1,) else flat
        if flat.shape[-1:] != (count,):
            raise ValueError(
                f"an observation has {count} values ({self._listed}), but this has the shape "
                f"{flat.shape}{self.hint}"
            )
        return list(xp.moveaxis(flat, -1, 0))

    def columns(self, observation: Observation, xp: ModuleType) -> list[Array]:
        """For each variable an array, with the shape of the batch."""
        if self.names[0] == EVERYONE:
            is_batch = hasattr(observation, "columns") or np.ndim(observation) > 1
            return [xp.zeros((len(observation),) * is_batch, int)]
        columns = [_array(column, xp) for column in self._apart(observation, xp)]
        for name, column in zip(self.names, columns, strict=True):
            if column.shape != (usual := columns[0].shape):
                raise ValueError(f"{name!r} has the shape {column.shape}, but others {usual}")
        return columns
