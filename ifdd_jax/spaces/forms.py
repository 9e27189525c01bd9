"""Observations and actions in the user's own forms and units, for a policy.

`Problem.interface` is None for a JAX environment or a `Learner`. Otherwise it has the `actions` in
their own form, and `parts`: the arrays of an observation, or None if a function of the user's
encoded it. That of a log also has `unseen`, the values of each variable that it never showed.
"""

import contextlib
import warnings
from collections.abc import Mapping, Sequence
from types import ModuleType
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from .._backend.pytrees import Array, is_traced
from ..experience.rebinning import Encoded
from .masks import KEYS, MaskReader
from .observations import INVALID, Observation, Part, flushed
from .problem import Problem
from .standalone import TRUTH, folded

Action = int | float | str | Array
"""One action as the environment takes it, or an array of them."""

LEGAL_PREFIX = "legal_"  # In a table, the column `legal_left` says where `left` is legal.


class UnseenWarning(UserWarning):
    """A policy from a log was asked about a value that the log never showed."""


class Rows(NamedTuple):
    obs: Array  # [row, variable]; under a trace, INVALID where the host would refuse
    legal: Array  # [row, action]
    shape: tuple[int, ...]  # of the batch; () for one observation


class Interface:
    def __init__(self, problem: Problem) -> None:
        self.problem, self.variables, facts = problem, problem.variables, problem.interface or {}
        self.names = [variable.name for variable in self.variables]
        self.parts = [
            Part(tuple(path), tuple(shape), start and tuple(start))
            for path, shape, start in facts.get("parts") or ()
        ]
        starts = [x for p in self.parts for x in p.start or [0] * len(p.names)]
        self.starts = starts or [0] * len(self.names)
        self.unseen: Mapping[str, list[int]] | None = facts.get("unseen")
        self.encoded_by_user = bool(facts) and facts["parts"] is None
        own = facts.get("actions", range(len(problem.action_names)))
        self.actions = np.array(own, facts.get("action_type", np.int32))
        self.legal_columns = [
            f"{LEGAL_PREFIX}{tuple(x) if isinstance(x, list) else x}" for x in self.actions.tolist()
        ]
        kind = facts.get("action_space", "Discrete")
        self._masks = MaskReader(kind, own if kind != "Discrete" else range(len(own)))

    def _by_name(self, table: Observation) -> list:
        keys = {key: key for key in table.keys()}  # noqa: SIM118
        keys = {folded(key): key for key in keys} | keys
        for name in self.names:
            if name not in keys and folded(name) not in keys:
                raise ValueError(f"the observation lacks {name!r}; it needs {self._listed}")
        return [table[keys.get(name, keys.get(folded(name)))] for name in self.names]

    @property
    def _listed(self) -> str:
        return ", ".join(self.names[:12]) + ", …" * (len(self.names) > 12)

    def _by_part(self, observation: Observation, xp: ModuleType) -> list | None:
        """The columns of an observation that has the structure of the environment's space."""
        columns, batches = [], set()
        for part in self.parts:
            value = xp.asarray(part.of(observation))
            batches.add(batch := value.shape[: value.ndim - len(part.shape)])
            if batch + part.shape != value.shape:
                return None
            columns += list(xp.moveaxis(value.reshape(*batch, len(part.names)), -1, 0))
        return columns if len(batches) == 1 else None

    def _columns(self, observation: Observation, xp: ModuleType) -> list:
        """For each variable, its value or an array of them."""
        paths, count = [part.path for part in self.parts], len(self.names)
        named = hasattr(observation, "keys")
        if named and all(name in observation.keys() for name in self.names):  # noqa: SIM118
            with contextlib.suppress(ValueError):
                if len({np.shape(x) for x in self._by_name(observation)}) == 1:
                    return self._by_name(observation)
        listed = isinstance(observation, list | tuple)
        if paths == [()]:
            structured = not named
        elif paths and isinstance(paths[0][0], str):
            structured = named
        else:  # A tuple has the parts of a space. A list has them only if it is no batch.
            structured = (
                bool(paths) and listed and len(observation) == len({path[0] for path in paths})
            )
        with contextlib.suppress(ValueError):
            found = self._by_part(observation, xp) if structured else None
            if found and not (isinstance(observation, list) and paths[0] and np.ndim(found[0])):
                return found
        if named:
            return self._by_name(observation)
        nested = any(len(part.path) > 1 or (part.path and part.shape) for part in self.parts)
        rows = listed and len(observation) and isinstance(observation[0], Mapping | list | tuple)
        if rows and (nested or isinstance(observation[0], Mapping)):
            each = [self._columns(one, xp) for one in observation]
            return [_array(column, xp) for column in zip(*each, strict=True)]
        flat = _array(observation, xp)
        flat = flat[..., None] if count == 1 and flat.shape[-1:] != (1,) else flat
        if flat.shape[-1:] != (count,):
            hint = "; it learned on the result of your encode=" * self.encoded_by_user
            raise ValueError(
                f"an observation has {count} values ({self._listed}), but this has the shape "
                f"{flat.shape}{hint}"
            )
        return list(xp.moveaxis(flat, -1, 0))

    def in_units(self, floats: bool) -> bool:
        """Whether binned variables come in their units. A JAX environment observes bins."""
        return bool(self.parts) or (floats and not self.encoded_by_user)

    def _numbers(self, number: int, x: Array, in_units: bool, xp: ModuleType) -> Array:
        variable = self.variables[number]
        if variable.edges and in_units:
            x, inner = flushed(x, xp), np.array(variable.edges[1:-1], np.float32)
            bins = xp.searchsorted(inner, x, side="right") if len(inner) else xp.zeros(x.shape, int)
            return xp.where(x == x, bins, INVALID).astype(np.int32)
        x = x.astype(np.int32 if x.dtype.kind in "bu" and x.itemsize < 4 else x.dtype)
        x, least = x - self.starts[number], 0 if self.parts else -1
        valid = (x >= least) & (x < variable.size) & (x == xp.floor(x))
        return xp.where(valid, x, INVALID).astype(np.int32)

    def cell(self, number: int, cell: object, in_units: bool) -> int:
        """One value that may be text."""
        variable, logged = self.variables[number], self.unseen is not None
        labels = list(variable.labels or map(str, range(variable.size)))
        if isinstance(cell, str) and cell in labels:
            return labels.index(cell)
        if logged and not variable.edges:
            text = f"{cell:g}" if isinstance(cell, float) else str(cell).strip()
            text = str(TRUTH.get(text.lower(), text)) if labels == ["False", "True"] else text
            missing = cell is None or text in ("", "nan", "<NA>")
            return INVALID if missing else labels.index(text) if text in labels else -1
        if not isinstance(cell, int | float | np.number | np.bool_):
            return INVALID
        return int(self._numbers(number, np.array([cell]), in_units, np)[0])

    def _values(self, number: int, x: np.ndarray, in_units: bool) -> np.ndarray:
        """One column on the host, where a fault is refused with its row."""
        variable, logged = self.variables[number], self.unseen is not None
        if x.dtype.kind in "iufb" and (variable.edges or not logged):
            values = np.asarray(self._numbers(number, x, in_units, np))
        else:
            cells = x.tolist()
            known = {cell: self.cell(number, cell, in_units) for cell in set(cells)}
            values = np.array([known[cell] for cell in cells], np.int32)
        for row in np.flatnonzero(values == INVALID)[:1]:
            first, last = self.starts[number], self.starts[number] + variable.size - 1
            labels = ", ".join((variable.labels or ())[:12]) * (not variable.edges and not first)
            wanted = f"an integer from {first} to {last}" + f", or one of {labels}" * bool(labels)
            wanted = "a number" if variable.edges and in_units else labels if logged else wanted
            raise ValueError(
                f"row {row} has {x.tolist()[row]!r} for {variable.name!r}, which must be {wanted}"
            )
        if self.unseen is not None:
            new = np.isin(values, [-1, *self.unseen.get(variable.name, ())])
            if variable.edges and x.dtype.kind in "iufb":
                edges, x32 = np.array(variable.edges, np.float32), x.astype(np.float32)
                new |= (x32 < edges[0]) | (x32 > edges[-1])
            if new.any():
                shown = ", ".join(map(repr, list(dict.fromkeys(x[new].tolist()))[:5]))
                text = f"the log never showed {shown} for {variable.name!r}; the answer is a guess"
                warnings.warn(text, UnseenWarning, stacklevel=5)
        return values

    def _own_mask(self, observation: Observation) -> object:
        """The legal actions that come with an observation, if any."""
        if isinstance(observation, list | tuple) and observation:
            first = isinstance(observation[0], Mapping) and self._own_mask(observation[0])
            return None if first is None or first is False else [*map(self._own_mask, observation)]
        given = observation.keys() if hasattr(observation, "keys") else ()
        keys = {folded(key): key for key in given if key not in self.names}
        for name in filter(keys.__contains__, map(folded, KEYS)):
            found = observation[keys[name]]
            return np.stack(list(found)) if hasattr(observation, "columns") else found
        columns = [keys.get(folded(name)) for name in self.legal_columns]
        if not any(columns):
            return None
        truth = np.vectorize(lambda x: TRUTH.get(str(x).strip().lower(), x), otypes=[object])
        flags = [np.asarray(True if key is None else observation[key]) for key in columns]
        flags = [x if x.dtype.kind in "iufb" else np.array(truth(x).tolist()) for x in flags]
        return np.stack(np.broadcast_arrays(*flags), -1)

    def _legal(self, legal: Observation, shape: tuple[int, ...], xp: ModuleType) -> Array:
        count = len(self.actions)
        if legal is not None and xp is np and self._masks.kind != "Discrete":
            each = legal if shape else [legal]
            legal = np.reshape([self._masks.read("mask", one) for one in each], (*shape, count))
        mask = xp.ones(count, bool) if legal is None else xp.asarray(legal)
        numbered = (
            self.unseen is not None and self.actions.dtype.kind == "i" and self.actions.ndim == 1
        )
        if (
            numbered
            and mask.ndim
            and 0 <= self.actions.min() <= self.actions.max() < mask.shape[-1]
        ):
            mask = mask[..., self.actions]  # It may cover actions that the log never showed.
        fits = mask.shape in ((count,), (*shape, count)) and mask.dtype.kind in "iufb"
        if not fits or (xp is np and mask.dtype != bool and not np.isin(mask, (0, 1)).all()):
            raise ValueError(
                f"legal must be a bool mask with the shape {(*shape, count)}, not {mask.dtype} "
                f"with the shape {mask.shape}"
            )
        mask = xp.broadcast_to(mask != 0, (*shape, count)).reshape(-1, count)
        for row in np.flatnonzero(~mask.any(1))[:1] if xp is np else ():
            raise ValueError(f"legal allows no action in row {row}")
        return mask

    def read(self, observation: Observation, legal: Observation = None) -> Rows:
        """Check and encode one observation or a batch."""
        if isinstance(observation, Encoded) and observation.original and self.parts:
            observation = observation.original[0]
        legal = self._own_mask(observation) if legal is None else legal
        plain = hasattr(observation, "columns") or not is_traced((observation, legal))
        xp: ModuleType = np if plain else jnp
        columns = [_array(column, xp) for column in self._columns(observation, xp)]
        for name, column in zip(self.names, columns, strict=True):
            if column.shape != columns[0].shape:
                raise ValueError(
                    f"{name!r} has the shape {column.shape}, but others {columns[0].shape}"
                )
        floats = any(map(_has_floats, columns))
        if floats and self.encoded_by_user:
            raise ValueError("this policy learned on the integers of your encode=; give it those")
        shape, in_units = columns[0].shape, self.in_units(floats)
        values = [
            self._values(d, np.ravel(x), in_units)
            if plain
            else self._numbers(d, x.reshape(-1), in_units, xp)
            for d, x in enumerate(columns)
        ]
        return Rows(xp.stack(values, 1), self._legal(legal, shape, xp), shape)

    def own(self, numbers: Array, shape: tuple[int, ...]) -> Action:
        """Actions in their own form. Under a trace, -1 stands for a refused row."""
        if is_traced(numbers):
            if self.actions.dtype.kind in "UO":
                return numbers.reshape(shape)
            refused = (numbers < 0).reshape(-1, *[1] * (self.actions.ndim - 1))
            found = jnp.where(
                refused, min(self.actions.min(), 0) - 1, jnp.array(self.actions)[numbers]
            )
            return found.reshape(shape + self.actions.shape[1:])
        actions = self.actions[numbers].reshape(shape + self.actions.shape[1:])
        return actions if actions.ndim else actions.item()

    def number(self, action: object) -> int:
        """The inverse of `own`, for one action. Its name does too."""
        given = np.asarray(action)
        if given.size == self.actions[0].size:
            own = self.actions.reshape(len(self.actions), -1).tolist()
            if (key := given.ravel().tolist()) in own:
                return own.index(key)
        if isinstance(action, str) and action in self.problem.action_names:
            return self.problem.action_names.index(action)
        raise ValueError(
            f"{action!r} is none of the actions {', '.join(self.problem.action_names[:12])}"
        )


def _array(values: Observation, xp: ModuleType) -> Array:
    """Numbers beside text stay numbers."""
    if xp is not np:
        return xp.asarray(values)
    try:
        array = np.asarray(values)
    except ValueError:
        raise ValueError("the observations differ in their number of values") from None
    return np.asarray(values, object) if array.dtype.kind == "U" else array


def _has_floats(column: Array) -> bool:
    if column.dtype.kind == "O":
        return any(isinstance(x, float | np.floating) for x in column.ravel())
    return column.dtype.kind == "f"


def misread(variables: Sequence, values: np.ndarray) -> bool:
    """Whether floats that pass for bins could as well be in their variables' units."""
    binned = [(v.edges, x) for v, x in zip(variables, values.tolist(), strict=True) if v.edges]
    within = all(edges[0] <= x <= edges[-1] for edges, x in binned)
    return within and any(np.searchsorted(e[1:-1], x, side="right") != x for e, x in binned)
