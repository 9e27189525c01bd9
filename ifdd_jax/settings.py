"""Settings objects: validated dataclasses whose hyperparameters are traced and the rest static."""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from types import ModuleType
from typing import Any, ClassVar, Self, cast

import jax
import numpy as np
from jax.typing import ArrayLike

from ._backend.pytrees import Array, T, is_traced
from .envs.base import MAX_STEPS, whole

Hyperparameter = Any
"""A number, or a sequence with one number for each seed."""

Plain = dict[str, Any]
"""What JSON can hold."""

_LARGEST = float(np.finfo(np.float32).max)


def _field(kind: type, default: object, doc: str, check: Callable, **extra: object) -> Any:
    return dataclasses.field(
        default=default,
        kw_only=not extra.pop("positional", False),
        metadata={"kind": kind, "doc": doc, "check": check, **extra},
    )


def number(
    default: float | None,
    doc: str,
    *,
    low: float = 0.0,
    high: float = _LARGEST,
    positive: bool = False,
    positional: bool = False,
) -> Any:
    """A hyperparameter: traced, so that changing it compiles nothing, and settable by seed."""

    def check(name: str, value: object) -> Array | float:
        if is_traced(value):
            return jax.numpy.asarray(value)
        try:
            array = np.asarray(value)
        except ValueError:
            array = np.asarray(None)
        if array.dtype.kind not in "iuf" or array.ndim > 1 or array.size == 0:
            raise ValueError(f"{name} must be a number, or one number a seed, not {value!r}")
        good = (array >= low) & (array <= high) & ((array > 0) | (not positive))
        if not good.all():
            bound = "above 0" if positive else "" if low == -_LARGEST else f"at least {low:g}"
            top = {_LARGEST: "finite", math.inf: ""}.get(high, f"at most {high:g}")
            wanted = " and ".join(filter(None, [bound, top]))
            raise ValueError(f"{name} must be {wanted}, not {array[~good].flat[0]}")
        return array.astype(np.float64) if array.ndim else float(array)

    return _field(float, default, doc, check, traced=True, positional=positional)


def signed(default: float, doc: str) -> Any:
    """A hyperparameter that may be negative."""
    return number(default, doc, low=-_LARGEST)


def size(default: int | None, doc: str, *, low: int = 1, high: int = MAX_STEPS) -> Any:
    """A static integer, shared by all seeds."""
    return _field(int, default, doc, lambda name, value: whole(name, value, low, high))


def spelled(value: object) -> object:
    """`Q-learning` for `q_learning`."""
    return value.lower().replace("-", "_").replace(" ", "_") if isinstance(value, str) else value


def choice(options: tuple, doc: str) -> Any:
    """A static choice, shared by all seeds. The first option is the default."""

    def check(name: str, value: object) -> object:
        value = value if isinstance(value, str) and value in options else spelled(value)
        if not isinstance(value, (str, int, np.bool_, np.integer)) or value not in options:
            raise ValueError(f"{name} must be {' or '.join(map(repr, options))}, not {value!r}")
        return options[options.index(value)]

    return _field(type(options[0]), options[0], doc, check, options=options)


def part(base: type["Settings"], named: Mapping[str, Callable[[], "Settings"]], doc: str) -> Any:
    """A choice among `named` parts, the first by default, or any object of the class `base`."""

    def check(name: str, value: object) -> object:
        value = spelled(value)
        if not isinstance(value, base) and not (isinstance(value, str) and value in named):
            raise ValueError(
                f"{name} must be {', '.join(map(repr, named))} or an instance of "
                f"ifdd.extend.{base.__name__}, not {value!r}"
            )
        return value

    return _field(str, next(iter(named)), doc, check, options=tuple(named), traced=True)


def nested(factory: Callable[[], "Settings"]) -> Any:
    """A positional field that holds other settings."""
    return dataclasses.field(default_factory=factory, metadata={"traced": True})


_OURS: dict[str, type["Settings"]] = {}
_USERS: dict[str, type["Settings"]] = {}


@dataclasses.dataclass(frozen=True, eq=False)
class Settings:
    """Base class: checks each field, and makes the subclass a pytree of its hyperparameters.

    Files know our own classes by their `saved_as`, and a user's by the name of the class.
    """

    type_name: ClassVar[str]
    is_ours: ClassVar[bool]

    def __init_subclass__(cls, saved_as: str | None = None) -> None:
        cls.is_ours, cls.type_name = saved_as is not None, saved_as or cls.__name__
        if not cls.is_ours and cls.type_name in _OURS:
            cls.type_name = f"user.{cls.type_name}"
        (_OURS if cls.is_ours else _USERS)[cls.type_name] = cls
        jax.tree_util.register_pytree_with_keys(
            cls, cls._flatten_with_keys, cls._unflatten, cls._flatten
        )

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            if "check" in field.metadata and not (value is None and field.default is None):
                object.__setattr__(self, field.name, field.metadata["check"](field.name, value))

    @classmethod
    @functools.cache  # Every compiled call flattens its settings.
    def _names(cls) -> tuple[list[str], list[str]]:
        """The traced fields, and the static ones."""
        traced = [field.name for field in dataclasses.fields(cls) if field.metadata.get("traced")]
        return traced, [field.name for field in dataclasses.fields(cls) if field.name not in traced]

    def _flatten(self) -> tuple[list, tuple]:
        (traced, static), values = self._names(), vars(self)
        # A part that is chosen by its name is static after all.
        fixed = [*static, *(name for name in traced if isinstance(values[name], str))]
        leaves = [None if name in fixed else values[name] for name in traced]
        return leaves, tuple((name, values[name]) for name in fixed)

    def _flatten_with_keys(self) -> tuple[list, tuple]:
        traced, static = self._flatten()
        return list(
            zip(map(jax.tree_util.GetAttrKey, self._names()[0]), traced, strict=True)
        ), static

    @classmethod
    def _unflatten(cls, static: tuple, traced: Iterable) -> Self:
        settings = object.__new__(cls)  # JAX passes placeholders here, which must not be checked.
        vars(settings).update(zip(cls._names()[0], traced, strict=True), **dict(static))
        return settings

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Settings) and self.to_dict() == other.to_dict()

    def __hash__(self) -> int:
        return hash(str(self.to_dict()))

    def replace(self, **changes: object) -> Self:
        """A copy with some settings changed. Those of nested settings are found by name too."""
        own = {name: changes.pop(name) for name in list(changes) if name in vars(self)}
        for name, value in (vars(self) | own).items():
            if isinstance(value, Settings):
                theirs = {key: changes.pop(key) for key in list(changes) if value.has(key)}
                own[name] = value.replace(**theirs) if theirs else value
        if changes:
            raise ValueError(f"{type(self).__name__} has no setting {next(iter(changes))!r}")
        return dataclasses.replace(self, **own)

    def parts(self) -> Iterator["Settings"]:
        """These settings, and all that are nested in them."""
        yield self
        for value in vars(self).values():
            if isinstance(value, Settings):
                yield from value.parts()

    def has(self, name: str) -> bool:
        """Whether `replace` would find a setting."""
        return any(name in vars(each) for each in self.parts())

    def to_dict(self) -> Plain:
        """The settings as plain values that JSON can hold."""
        plain = {
            name: value.to_dict() if isinstance(value, Settings) else np.asarray(value).tolist()
            for name, value in vars(self).items()
        }
        return {"type": self.type_name} | {
            name: "inf" if value == math.inf else value for name, value in sorted(plain.items())
        }

    @classmethod
    def from_dict(cls, plain: Plain) -> Self:
        """The inverse of `to_dict`. Missing settings take their defaults. It imports nothing."""
        values: Plain = {
            name: Settings.from_dict(value)
            if isinstance(value, dict)
            else (math.inf if value == "inf" else value)
            for name, value in plain.items()
        }
        name = values.pop("type")
        found = _OURS.get(name) or _USERS.get(name)
        if found is None:
            raise ValueError(
                f"this was saved with the class {name!r}, which is not part of ifdd_jax; import or "
                "define it first, since loading runs no code that a file names"
            )
        if unknown := values.keys() - {field.name for field in dataclasses.fields(found)}:
            raise ValueError(
                f"{name} was saved with the setting {min(unknown)!r}, which it does not have here; "
                "use the version that saved it, or a later one"
            )
        return cast(Self, found(**values))


def per_seed(settings: T, seeds: int) -> T:
    """Give each hyperparameter one float32 value a seed."""

    def spread(path: tuple, value: ArrayLike) -> Array:
        xp: ModuleType = jax.numpy if isinstance(value, jax.core.Tracer) else np
        if np.shape(value) not in [(), (seeds,)]:
            raise ValueError(
                f"{path[-1].name} has shape {np.shape(value)}, but there are {seeds} seeds; "
                "give one number, or one for each seed"
            )
        return xp.broadcast_to(xp.asarray(value, np.float32), (seeds,))

    return jax.tree.map_with_path(spread, settings)
