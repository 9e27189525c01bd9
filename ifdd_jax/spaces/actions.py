"""Actions in the user's own form and as numbers, and which of them are legal.

A learner makes the choices of an action's `heads` in turn, each among some *levels*. Autoregressive
parts have a head each. Any other action has one head, whose levels are the actions.
"""

import functools
import itertools
from collections.abc import Callable, Collection, Mapping, Sequence
from types import ModuleType
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from .._backend.pytrees import Array, is_traced
from ..envs.base import whole
from . import part_masks
from .forms import Observation
from .mask_forms import Joint
from .masks import KEYS, LISTED_KINDS, MaskReader
from .parts import Part, PartsSpace
from .standalone import flag_of, flat, folded, listed

Action = int | float | str | Array
"""One action as the environment takes it, or an array of them."""
VALUE = "(value)"  # the one column of weights that autoregressive parts share
NAMED_PARTS = 10
LEGAL_PREFIX = "legal_"  # In a table, the column `legal_left` says where `left` is legal.


class Legal(NamedTuple):
    """The legal actions of some states."""

    after: Callable[[Array], Array]  # bool[row, head, level], from the levels `chosen[row, head]`
    dependent: bool = False  # whether those of a head depend on the earlier ones


def has_bounds(legal: object) -> bool:
    """Whether the legal actions are given as a Box or a `Range`."""
    return hasattr(legal, "low") and hasattr(legal, "high")


def within(action: Action, legal: Observation) -> Action:
    """The action, clipped if `legal` `has_bounds`."""
    if not has_bounds(legal):
        return action
    xp: ModuleType = jnp if is_traced((action, legal.low, legal.high)) else np
    given = xp.asarray(action)
    return xp.asarray(xp.minimum(xp.maximum(given, legal.low), legal.high), given.dtype)


class ActionSpace:
    """One choice among `names`.

    Args:
        values: the actions as the environment or the log has them; by default their numbers.
        kind: the class of Gymnasium's space, which says how masks are written.
        logged: these are the actions that a log showed, of possibly more.
        column: where a log listed its legal actions.
        parts: those of an action that has any. Either `names` lists all their combinations, or the
            parts are autoregressive, and it has the one name `VALUE`.
    """

    def __init__(
        self,
        names: Sequence[object],
        values: np.ndarray | None = None,
        kind: str = "Discrete",
        logged: bool = False,
        column: str | None = None,
        parts: PartsSpace | None = None,
    ) -> None:
        self.column, self.parts = column, parts
        self.names, self.kind, self.logged = tuple(map(str, names)), kind, logged
        self.values = np.arange(len(names), dtype=np.int32) if values is None else values

    @classmethod
    def autoregressively(cls, parts: PartsSpace, logged: bool = False) -> "ActionSpace":
        return cls([VALUE], None, parts.kind, logged, parts=parts)

    @classmethod
    def jointly(cls, parts: PartsSpace) -> "ActionSpace":
        """One choice among all combinations."""
        values = (
            parts.own(parts.joint)
            if len(parts.slots) == 1 and not parts.slots[0].path
            else parts.joint
        )
        pairs = (zip(parts.parts, levels, strict=True) for levels in parts.joint)
        names = ["/".join(part.labels[level] for part, level in each) for each in pairs]
        return cls(names, values, parts.kind, parts=parts)

    @property
    def autoregressive(self) -> PartsSpace | None:
        """The parts, if they are autoregressive."""
        return self.parts if self.names == (VALUE,) else None

    @functools.cached_property
    def _whole(self) -> PartsSpace:
        return PartsSpace.in_one_array([Part("action", tuple(range(len(self))), self.names)])

    @property
    def heads(self) -> PartsSpace:
        return self.autoregressive or self._whole

    @property
    def shape(self) -> tuple[int, ...]:
        """That of one action as a learner gives it: a level for each part, or one number."""
        return (len(self.autoregressive),) if self.autoregressive else ()

    @property
    def trailing(self) -> int:
        """The levels in which a state ends, for later heads to ask about."""
        return sum(self.shape)

    @property
    def flags(self) -> int:
        """How many flags say what is legal in a state: the heads' masks, padded and joined."""
        return self.heads.exists.size

    def flags_of(self, head: int) -> slice:
        sizes = self.heads.sizes
        return slice(head * max(sizes), head * max(sizes) + sizes[head])

    @functools.cached_property
    def joint(self) -> "ActionSpace":
        """The same actions as one choice, if they are few enough to list."""
        return self.jointly(self.autoregressive) if self.autoregressive else self

    def by_parts(self) -> "ActionSpace":
        """The same actions with a head for each part."""
        if self.autoregressive or not self.parts or len(self.parts) == 1:
            return self
        return self.autoregressively(self.parts, self.logged)

    @property
    def is_range(self) -> bool:
        """Whether some head chooses among the levels of a continuous part."""
        return bool(self.parts and self.parts.continuous)

    def levels(self, action: object) -> np.ndarray:
        """[head], from one action in its own form."""
        if self.autoregressive:
            return self.autoregressive.levels(action)
        return np.array([self.number(action)], np.int32)

    def places(self, action: object) -> np.ndarray:
        """`levels`, but as floats with an amount's fraction if there is a range."""
        return (
            self.parts.levels(action, True) if self.parts and self.is_range else self.levels(action)
        )

    def from_levels(self, levels: Array, shape: tuple[int, ...]) -> Action:
        """Actions in their own form, from levels or places. Under a trace, -1 refuses a row."""
        if not (parts := self.parts if levels.dtype.kind == "f" else self.autoregressive):
            return self.own(levels[:, 0], shape)
        own = parts.own(levels.reshape(*shape, len(parts)))
        if not is_traced(levels):
            return own
        sound = (levels >= 0).all(1)
        return jax.tree.map(
            lambda x: jnp.where(sound.reshape(shape + (1,) * (x.ndim - len(shape))), x, -1), own
        )

    def name_of(self, levels: Sequence[int] | np.ndarray) -> str:
        pairs = zip(self.heads.parts[:NAMED_PARTS], levels, strict=False)
        return "/".join(part.labels[level] for part, level in pairs) + "/…" * (
            len(levels) > NAMED_PARTS
        )

    def legal(self, given: Observation, shape: tuple[int, ...], xp: ModuleType = np) -> Legal:
        """From masks in any of the user's forms, for a batch of this `shape`."""
        if has_bounds(given):
            if not self.parts or self.parts.slots[0].path or self.kind in LISTED_KINDS:
                raise ValueError("legal has bounds, which are for an action that is one Box")
            given = None
        if not (parts := self.autoregressive):
            mask = self.read_masks(given, shape, xp)[:, None]
            return Legal(lambda _: mask)

        def after(chosen: Array) -> Array:
            found = part_masks.by_part(parts, given, chosen.reshape(*shape, len(parts)), xp)
            return found.reshape(-1, *parts.exists.shape)

        return Legal(after, xp is not np or part_masks.depends_on_chosen(parts, given, shape))

    def flags_in_jax(self, given: Observation) -> jax.Array | None:
        """The flags that a state keeps, from a JAX environment's mask; None if all are set."""
        if given is None or self.autoregressive:
            return None
        if self.parts:
            return jnp.asarray(part_masks.jointly(self.parts, given, (), jnp), bool)
        return jnp.asarray(given, bool).reshape(-1)

    def at_random(
        self, legal: np.ndarray, given: Observation, generator: np.random.Generator
    ) -> int | list[int]:
        """One of the `legal` numbers, or else a level of each part that the mask `given` allows."""
        if not (parts := self.autoregressive):
            return generator.choice(legal)
        chosen = np.full(len(parts), -1)
        for p in range(len(parts)):
            if not len(levels := np.flatnonzero(part_masks.by_part(parts, given, chosen)[p])):
                parts.refuse_stuck(p)
            chosen[p] = levels[generator.integers(len(levels))]
        return chosen.tolist()

    def legal_of_flags(self, flags: np.ndarray) -> Legal:
        """From `flags[row]` as a state keeps them."""
        masks = flags.reshape(len(flags), *self.heads.exists.shape)
        return Legal(lambda _: masks)

    def legal_of_joint(self, flags: np.ndarray) -> Legal:
        """From `flags[row]`, with one for each of the `joint` actions."""
        return self.legal(Joint(flags) if self.autoregressive else flags, (len(flags),))

    def legal_by_number(self, given: Observation) -> Legal:
        """For one state. A single head's mask goes by the actions' numbers, even for a log."""
        if self.autoregressive:
            return self.legal(given, ())
        return self.legal_of_flags(self.checked_mask(given)[None])

    def users_masks(self, masks: np.ndarray) -> Observation:
        """One state's `masks[head, level]` as a user's function gets them."""
        each = [mask[:size] for mask, size in zip(masks, self.heads.sizes, strict=True)]
        return each if self.autoregressive else each[0]

    def as_columns(self, taken: np.ndarray, legal: np.ndarray) -> tuple[dict, dict]:
        """A log's columns for some steps: of their actions, and of any that are not all legal."""
        if not (parts := self.parts) or not self.has_columns_by_part:
            own, masks = self.values[taken], dict(zip(self.legal_columns, legal.T, strict=True))
            column = own if own.ndim == 1 else list(map(tuple, own.tolist()))
            return {"action": column}, {} if legal.all() else masks
        if not self.autoregressive:
            taken = taken[:, None] if len(parts) == 1 else parts.joint[taken]
            legal = np.asarray(part_masks.by_part(parts, Joint(legal), np.full(taken.shape, -1)))
        names = [name if name.startswith("action") else f"action.{name}" for name in parts.names]
        by_level = legal.reshape(len(legal), -1).T[parts.exists.ravel()]
        flags = zip(itertools.chain(*parts.legal_columns), by_level, strict=True)
        own = dict(zip(names if len(names) > 1 else ["action"], parts.values(taken), strict=True))
        return own, {name: column for name, column in flags if not column.all()}

    def each_own(self) -> list:
        """Every action in its own form, as plain Python."""
        if not self.parts or self.logged:
            return self.values.tolist()
        return [
            jax.tree.map(lambda x: np.asarray(x).tolist(), self.parts.own(x))
            for x in self.parts.joint
        ]

    def each_for_a_simulator(self) -> list:
        """Every action as a simulator's `step` takes it. Autoregressive parts are not listed."""
        if self.autoregressive:
            return []
        if self.parts and self.parts.slots[0].path:
            return list(map(self.parts.own, self.parts.joint))
        return self.values.tolist() if self.kind == "Discrete" else list(self.values)

    def __len__(self) -> int:
        return len(self.names)

    @functools.cached_property
    def masks(self) -> MaskReader:
        return MaskReader(self.values.tolist(), self.parts, bool(self.autoregressive))

    @property
    def has_columns_by_part(self) -> bool:
        """Whether a table has columns for each part, or else for the action as a whole."""
        return bool(self.parts and (self.autoregressive or self.kind not in LISTED_KINDS))

    @property
    def mask_keys(self) -> list[str]:
        """The names under which an observation may carry its legal actions, `folded`."""
        keys = [self.column, "legal", *KEYS] if self.logged else KEYS
        return list(dict.fromkeys(folded(key) for key in keys if key))

    @functools.cached_property
    def legal_columns(self) -> list[str]:
        if self.parts and self.has_columns_by_part and len(self.parts) > 1:
            return list(itertools.chain(*self.parts.legal_columns))
        values = self.values.tolist()
        return [f"{LEGAL_PREFIX}{tuple(x) if isinstance(x, list) else x}" for x in values]

    def standalone_facts(self, variables: Collection[str]) -> dict[str, object]:
        """The constants of an exported file. None of the `folded` `variables` names a mask."""

        def columns(names: Sequence[str]) -> list[str | None]:
            return [None if key in variables else key for key in map(folded, names)]

        facts: dict[str, object] = {
            "MASKED": self.parts and self.parts.masked,
            "MASK_KEYS": [key for key in self.mask_keys if key not in variables],
        }
        if parts := self.autoregressive:
            return facts | {"LEGAL_COLUMNS": list(map(columns, parts.legal_columns))}
        return facts | {
            "ACTIONS": self.each_own(),
            "LEGAL_COLUMNS": columns(self.legal_columns),
            "WHOLE_COLUMNS": not self.has_columns_by_part,
        }

    def own(self, numbers: Array, shape: tuple[int, ...]) -> Action:
        """Actions in their own form. Under a trace, -1 stands for a refused row."""
        values = self.values
        if self.parts and self.parts.slots[0].path:
            joint = jnp.asarray(self.parts.joint) if is_traced(numbers) else self.parts.joint
            return self.parts.own(joint[numbers].reshape(*shape, -1))
        if not is_traced(numbers):
            actions = values[numbers].reshape(shape + values.shape[1:])
            return actions if actions.ndim else actions.item()
        if values.dtype.kind in "UO":
            return numbers.reshape(shape)
        refused = (numbers < 0).reshape(-1, *[1] * (values.ndim - 1))
        found = jnp.where(refused, min(values.min(), 0) - 1, jnp.array(values)[numbers])
        return found.reshape(shape + values.shape[1:])

    @functools.cached_property
    def _numbers(self) -> dict[tuple, int]:
        rows = self.values.reshape(len(self), -1).tolist()
        return {(name,): i for i, name in enumerate(self.names)} | {
            tuple(row): i for i, row in enumerate(rows)
        }

    def number(self, action: object) -> int:
        """The inverse of `own`, for one action. Its name does too."""
        if self.parts and not (isinstance(action, str) and action in self.names):
            return int(np.ravel_multi_index(tuple(self.parts.levels(action)), self.parts.sizes))
        if (number := self._numbers.get(tuple(np.ravel(np.asarray(action)).tolist()))) is None:
            raise ValueError(f"{action!r} is none of the actions {', '.join(self.names[:12])}")
        return number

    def checked(self, action: object, legal: np.ndarray | None = None, name: str = "action") -> int:
        """Check an action's number or name, and that `legal` allows it."""
        if isinstance(action, str) and self.names.count(action) == 1:
            action = self.names.index(action)
        action = int(action) if isinstance(action, bool | np.bool_) else action
        action = whole(name, action, 0, len(self.names) - 1)
        if legal is not None and not legal[action]:
            raise ValueError(f"{name} {action} ({self.names[action]}) is not legal here")
        return action

    def checked_mask(self, legal: object, name: str = "legal") -> np.ndarray:
        """Check one flag an action; None allows all."""
        if legal is None:
            return np.ones(len(self.names), bool)
        array = np.asarray(legal)
        fits = array.shape == (len(self.names),) and array.dtype.kind in "iufb"
        if not fits or not (values := set(array.tolist())) <= {0, 1}:
            raise ValueError(
                f"{name} must be a bool mask with shape ({len(self.names)},), "
                f"not {array.dtype} with shape {array.shape}"
            )
        if 1 not in values:
            raise ValueError(f"{name} allows no action, although the episode goes on")
        return array.astype(bool)

    def carried(self, observation: Observation, variables: Collection[str]) -> object:
        """The legal actions that come with an observation, if any."""
        if isinstance(observation, list | tuple) and observation:
            rows = observation if isinstance(observation[0], Mapping) else [None]
            masks = [self.carried(row, variables) for row in rows]
            return None if masks[0] is None else part_masks.ByRow(masks)
        given = observation.keys() if hasattr(observation, "keys") else ()
        keys = {folded(key): key for key in given if key not in variables}
        for name in filter(keys.__contains__, self.mask_keys):
            found = observation[keys[name]]
            return part_masks.ByRow(found) if hasattr(observation, "columns") else found
        columns = [keys.get(folded(name)) for name in self.legal_columns] if keys else []
        if not any(columns):
            return None
        flags = [np.asarray(True if key is None else observation[key]) for key in columns]
        flags = [x if x.dtype.kind in "iub" else np.vectorize(flag_of, "?")(x) for x in flags]
        stacked = np.stack(np.broadcast_arrays(*flags), -1)
        return Joint(stacked) if self.parts and not self.has_columns_by_part else stacked

    def _listed(self, legal: Observation, shape: tuple[int, ...]) -> Array:
        """Flags, from whatever a log's column of legal actions may hold."""
        if isinstance(legal, np.ndarray) and legal.dtype.kind == "b":
            return legal
        actions = self.values.tolist()
        cells = np.asarray(legal).tolist() if hasattr(legal, "dtype") else legal
        each = bool(shape) and not isinstance(cells, str) and len(cells) == shape[0]
        if each and (
            shape[0] != len(self)
            or not all(cell in (0, 1) for cell in flat(cells[0]))
            or np.ndim(cells[0])
        ):
            return np.array([self._listed(cell, shape[1:]) for cell in cells])
        return np.array(listed(cells, actions))

    def read_masks(self, legal: Observation, shape: tuple[int, ...], xp: ModuleType) -> Array:
        """bool[row, action], for a batch of this `shape`."""
        count, values = len(self), self.values
        if self.parts and legal is not None:
            legal = part_masks.jointly(self.parts, legal, shape, xp)
        if legal is not None and xp is np and self.logged and not self.parts:
            legal = self._listed(legal, shape)
        mask = xp.ones(count, bool) if legal is None else xp.asarray(legal)
        numbered = self.logged and values.dtype.kind == "i" and values.ndim == 1 and mask.ndim
        if numbered and 0 <= values.min() <= values.max() < mask.shape[-1]:
            mask = mask[..., values]  # It may cover actions that the log never showed.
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
