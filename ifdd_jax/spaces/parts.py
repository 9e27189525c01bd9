"""Actions in parts. The learners choose a *level* of each part, one after another.

A discrete part's levels are its values. A range has some amounts as its levels, between which
learning is shared, so that their number costs no steps. A formula or a user's function may give any
amount, which is then a *place*: a level with a fraction, in an array of floats.
"""

import dataclasses
import functools
import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from types import ModuleType
from typing import NamedTuple, NoReturn

import jax
import jax.numpy as jnp
import numpy as np

from .._backend.pytrees import Array, is_traced
from ..envs.base import MAX_ACTIONS, MAX_PARTS, Range, Variable, edge_names, whole
from ..settings import Plain
from .forms import Observation, Piece
from .mask_forms import MaskedPart
from .standalone import nested, text_of

LEVELS = 33
JOINT = 64  # Up to so many combinations of discrete parts are best learned as one choice.
SCALES = (0.4, 0.6), (0.15, 0.3), (0.04, 0.1)  # a reach, as a share of the range, and its weight


class Part(NamedTuple):
    name: str
    values: tuple  # [level]: as the environment or the log has them
    labels: tuple[str, ...]
    continuous: bool = False

    @classmethod
    def of(cls, declared: Variable | Range, start: int = 0) -> "Part":
        if isinstance(declared, Range):
            count = LEVELS if declared.low < declared.high else 1
            levels = np.linspace(declared.low, declared.high, count)
            if declared.low < 0 < declared.high:  # Doing nothing is often unlike doing a little.
                levels[1 + abs(levels[1:-1]).argmin()] = 0
            return cls.between(declared.name, levels, declared.integer)
        values = range(
            start, start + whole(f"the size of {declared.name!r}", declared.size, 1, MAX_ACTIONS)
        )
        return cls(declared.name, tuple(values), tuple(declared.labels or map(str, values)))

    @classmethod
    def between(cls, name: str, levels: np.ndarray, integer: bool = False) -> "Part":
        if integer:
            values = np.unique(np.rint(levels).astype(np.int64)).tolist()
            return cls(name, tuple(values), tuple(map(str, values)), True)
        return cls(name, tuple(levels.tolist()), tuple(edge_names(levels.tolist())), True)

    @property
    def is_integer(self) -> bool:
        return isinstance(self.values[0], int)

    @property
    def origin(self) -> float:
        """The amount of a range that is nearest to 0."""
        return float(np.clip(0, self.values[0], self.values[-1]))

    def zoomed(self, low: float, high: float) -> "Part":
        """With every other level moved into this part of the range. The bounds and 0 stay."""
        old = np.array(self.values, float)
        kept = np.union1d(old[::2], [old[-1], self.origin])
        fine = np.linspace(low, high, len(old) - len(kept))
        fine = fine.round(1 - math.floor(math.log10(fine[1] - fine[0]))).clip(old[0], old[-1])
        return self.between(self.name, np.union1d(kept, fine), self.is_integer)

    def _is_amount(self, value: object) -> bool:
        return self.continuous and not isinstance(value, str) and bool(np.isfinite(value))  # type: ignore[call-overload]

    def level(self, value: object) -> int:
        """The nearest, if the part is continuous. A label does too."""
        if self._is_amount(value):
            return int(abs(np.array(self.values) - value).argmin())
        for known in self.labels if isinstance(value, str) else (), self.values:
            if value in known:
                return known.index(value)
        choices = ", ".join(map(text_of, self.values[:12]))
        raise ValueError(f"{value!r} is none of the choices of {self.name!r}: {choices}")

    def place(self, value: object) -> float:
        """`level`, with the fraction by which an amount lies beyond it."""
        if self._is_amount(value):
            return float(np.interp(value, self.values, np.arange(len(self.values))))  # type: ignore[call-overload]
        return self.level(value)

    def at(self, places: Array) -> Array:
        """The inverse of `place`, for numbers. The digits that the way there has blurred go."""
        xp = jnp if is_traced(places) else np
        values = xp.asarray(self.values, float if xp is np else places.dtype)
        found = xp.interp(places, xp.arange(len(values), dtype=values.dtype), values)
        size = max(map(abs, self.values)) or 1
        digits = np.finfo(found.dtype).precision - 1 - math.floor(math.log10(size))
        rounded = xp.round(found, 0 if self.is_integer else digits)
        return xp.where(places % 1 == 0, found, rounded).clip(values[0], values[-1])

    def variable(self, name: str) -> Variable:
        """For conditions on what was chosen."""
        if not self.continuous or len(self.values) == 1:
            return Variable(name, len(self.values), self.labels)
        around = np.array([self.values[0], *self.values, self.values[-1]])
        return Variable(name, len(self.values), edges=((around[:-1] + around[1:]) / 2).tolist())

    def sharing(self, width: int) -> np.ndarray:
        """[level, level]: how much of what is learned of one goes to the other."""
        if not self.continuous:
            return np.eye(width, dtype=np.float32)
        apart = np.subtract.outer(np.arange(width), np.arange(width)) / len(self.values)
        return sum(w * np.exp(-((apart / reach) ** 2) / 2) for reach, w in SCALES).astype("f4")  # type: ignore[union-attr]


class Slot(NamedTuple):
    """One array of an action, which holds some neighbouring parts."""

    path: tuple[str | int, ...]
    shape: tuple[int, ...]
    dtype: str


def _as_slot(values: Array, slot: Slot, xp: ModuleType) -> Array:
    values = values.astype(slot.dtype if xp is np else jax.dtypes.canonicalize_dtype(slot.dtype))
    return values.item() if xp is np and not values.ndim and values.dtype.kind == "i" else values


@dataclasses.dataclass(frozen=True)
class PartsSpace:
    parts: tuple[Part, ...]
    slots: tuple[Slot, ...]
    kind: str = "Parts"  # the class of Gymnasium's space, which says how masks are written

    def __post_init__(self) -> None:
        whole("the number of parts of an action", len(self), 1, MAX_PARTS)
        for name in (name for name, count in Counter(self.names).items() if count > 1):
            raise ValueError(f"two parts of the action are named {name!r}; give each its own name")

    @classmethod
    def in_one_array(cls, parts: Sequence[Part], bits: int = 32) -> "PartsSpace":
        kinds = {type(value) for part in parts for value in part.values}
        dtype = f"int{bits}" if kinds <= {int} else f"float{bits}" if kinds <= {int, float} else "O"
        return cls(tuple(parts), (Slot((), (len(parts),), dtype),))

    @classmethod
    def from_dict(cls, plain: Plain) -> "PartsSpace":
        parts = (Part(name, tuple(x), tuple(labels), c) for name, x, labels, c in plain["parts"])
        slots = (Slot(tuple(path), tuple(shape), dtype) for path, shape, dtype in plain["slots"])
        return cls(tuple(parts), tuple(slots), plain["kind"])

    def __len__(self) -> int:
        return len(self.parts)

    @functools.cached_property
    def names(self) -> list[str]:
        return [part.name for part in self.parts]

    @functools.cached_property
    def sizes(self) -> tuple[int, ...]:
        return tuple(len(part.values) for part in self.parts)

    @property
    def count(self) -> int:
        """Of the joint actions."""
        return math.prod(self.sizes)

    @property
    def continuous(self) -> bool:
        return any(part.continuous for part in self.parts)

    @functools.cached_property
    def exists(self) -> np.ndarray:
        """bool[part, level]. All masks have this shape."""
        return np.arange(max(self.sizes)) < np.array(self.sizes)[:, None]

    @functools.cached_property
    def joint(self) -> np.ndarray:
        """[joint action, part]: its levels."""
        whole("the number of joint actions", self.count, 1, MAX_ACTIONS)
        return np.array(list(np.ndindex(self.sizes)), np.int32)

    @functools.cached_property
    def legal_columns(self) -> list[list[str]]:
        """[part, level]: the column of a table that says where it is legal."""
        return [[f"legal_{x.name}={text_of(value)}" for value in x.values] for x in self.parts]

    def variables(self, observed: Sequence[Variable]) -> tuple[Variable, ...]:
        """Those that a part's conditions may ask about: the `observed` ones, and then the parts."""
        taken = {variable.name for variable in observed}
        return (
            *observed,
            *(x.variable("action." * (x.name in taken) + x.name) for x in self.parts),
        )

    @functools.cached_property
    def by_slot(self) -> list[np.ndarray]:
        """For each slot, the numbers of its parts."""
        ends = np.cumsum([math.prod(slot.shape) for slot in self.slots])[:-1]
        pairs = zip(np.split(np.arange(len(self)), ends), self.slots, strict=True)
        return [numbers.reshape(slot.shape) for numbers, slot in pairs]

    @functools.cached_property
    def _tables(self) -> list[np.ndarray]:
        """For each slot: [its part, level]."""
        padded = [
            [*x.values, *x.values[:1] * (max(self.sizes) - len(x.values))] for x in self.parts
        ]
        pairs = zip(self.by_slot, self.slots, strict=True)
        return [np.array([padded[p] for p in numbers.flat], slot.dtype) for numbers, slot in pairs]

    def own(self, levels: Array) -> Observation:
        """Actions in their own form, from `levels[…, part]` or from such places."""
        found, xp = [], jnp if is_traced(levels) else np
        if levels.dtype.kind == "f":
            each = xp.stack([part.at(levels[..., p]) for p, part in enumerate(self.parts)], -1)
            pairs = zip(self.slots, self.by_slot, strict=True)
            return nested([(x.path, _as_slot(each[..., numbers], x, xp)) for x, numbers in pairs])
        for slot, numbers, table in zip(self.slots, self.by_slot, self._tables, strict=True):
            mine = levels[..., int(numbers.min()) : int(numbers.max()) + 1]
            counted = xp is jnp and (
                table.dtype == object
                or (table == np.arange(table.shape[1]))[self.exists[numbers.ravel()]].all()
            )
            values = (
                mine if counted else xp.asarray(table)[np.arange(len(table), dtype=np.int32), mine]
            )
            values = values.astype(jnp.float32) if counted and table.dtype.kind == "f" else values
            values = values.reshape(levels.shape[:-1] + slot.shape)
            is_number = xp is np and not values.ndim and table.dtype.kind == "i"
            found.append((slot.path, values.item() if is_number else values))
        return nested(found)

    def of_choice(self, action: Array) -> Observation:
        """`own`, from one action as a learner gives it: the levels, or a joint action's number."""
        if action.ndim or len(self) == 1:
            return self.own(action.reshape(len(self)))
        return self.own(jnp.asarray(self.joint)[action])

    def values(self, levels: np.ndarray) -> list[np.ndarray]:
        """For each part, a column of its own values."""
        return [
            np.asarray(part.at(x), type(part.values[0]))
            if part.continuous
            else np.array(part.values)[x.astype(int)]
            for part, x in zip(self.parts, levels.T, strict=True)
        ]

    def levels(self, action: Observation, exact: bool = False) -> np.ndarray:
        """The inverse of `own`, for one action. A dict by the parts' names does too.

        If it is `exact`, these are places.
        """
        if isinstance(action, Mapping) and set(self.names) <= action.keys():
            given = [action[name] for name in self.names]
        else:
            arrays = (Piece(slot.path, slot.shape, None).of(action) for slot in self.slots)
            given = [x for array in arrays for x in np.array(array, object).ravel().tolist()]
        if len(given) != len(self):
            raise ValueError(
                f"an action has {len(self)} parts ({', '.join(self.names[:12])}), not {action!r}"
            )
        found = map(Part.place if exact else Part.level, self.parts, given)
        return np.array(list(found), float if exact else np.int32)

    def has_bounds_of(self, other: "PartsSpace") -> bool:
        """Whether they differ at most in the inner levels of what the `other` has as ranges."""

        def is_alike(mine: Part, theirs: Part) -> bool:
            if not theirs.continuous or not (mine.continuous or mine.is_integer):
                return mine == theirs
            bounds = ((x.name, x.values[0], x.values[-1], x.is_integer) for x in (mine, theirs))
            return next(bounds) == next(bounds)

        is_same = (self.slots, self.kind) == (other.slots, other.kind)
        return is_same and all(map(is_alike, self.parts, other.parts))

    def replacing(self, parts: Iterable[Part]) -> "PartsSpace":
        return dataclasses.replace(self, parts=tuple(parts))

    @functools.cached_property
    def masked(self) -> list[MaskedPart]:
        """The parts, for the parser of masks."""
        slots = [(slot, index) for slot in self.slots for index in np.ndindex(slot.shape)]
        return [
            MaskedPart(name, size, (*slot.path, *index), size == 2 and slot.dtype == "int8")
            for name, size, (slot, index) in zip(self.names, self.sizes, slots, strict=True)
        ]

    def refuse_stuck(self, part: int) -> NoReturn:
        raise ValueError(
            f"the part {self.names[part]!r} of the action has no legal choice, although the "
            "episode goes on; always allow one, such as doing nothing"
        )
