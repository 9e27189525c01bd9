"""The contract between an environment and the trainer."""

import dataclasses
import functools
import math
import numbers
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp

MAX_ACTIONS = 4096  # of one choice, and so also of one part
MAX_PARTS = 4096
MAX_VARIABLES, MAX_OBJECT_VARIABLES = 2048, 16_384  # The latter is for a problem with objects.
MAX_INITIAL_FEATURES = 1 << 20
MAX_STEPS = 2_000_000_000  # Counters on the device are 32 bits wide.

EnvState = Any
"""Whatever pytree of arrays an environment chooses, for its state or its noise."""

Stepped = tuple[EnvState, jax.Array, jax.Array]
"""The next state, the reward, and whether the episode terminated."""


def _scalar(value: object) -> object:
    """The number in a NumPy or JAX array that holds one."""
    return value.item() if getattr(value, "size", 0) == 1 and hasattr(value, "item") else value


def whole(name: str, value: object, low: int = 1, high: int = MAX_STEPS) -> int:
    """Return `value` as an int, also from 1e6 or an array of one, or refuse it by name."""
    x = _scalar(value)
    if not isinstance(x, int | float) or isinstance(x, bool) or not low <= x <= high or x % 1:
        raise ValueError(f"{name} must be an integer from {low} to {high:,}, not {value!r}")
    return int(x)


def real(name: str, value: object, low: float = 0.0, high: float = math.inf) -> float:
    """Return `value` as a finite float, or refuse it by name."""
    x = _scalar(value)
    if not isinstance(x, numbers.Real) or not low <= float(x) <= high or math.isinf(x):
        raise ValueError(f"{name} must be a finite number from {low:g} to {high:g}, not {value!r}")
    return float(x)


@dataclasses.dataclass(frozen=True)
class Variable:
    """One entry of an observation, with the values 0 to `size - 1`, or -1 when it is absent.

    `labels` names each value wherever features are printed. A binned variable may give its
    `size + 1` `edges` instead, and is then labelled by its intervals. With `missing`, -1 stands for
    a missing value, which the conditions of `solve` and `fit` test as they do any other.
    With `thresholds`, those two start from the ranges between these values, in place of a feature
    for every value, and discover any others.
    """

    name: str
    size: int
    labels: Sequence[str] | None = None
    edges: Sequence[float] | None = dataclasses.field(default=None, kw_only=True)
    missing: bool = dataclasses.field(default=False, kw_only=True)
    thresholds: Sequence[int] | None = dataclasses.field(default=None, kw_only=True, repr=False)

    def __post_init__(self) -> None:
        size = whole(f"the size of variable {self.name!r}", self.size, 1, MAX_INITIAL_FEATURES)
        object.__setattr__(self, "name", str(self.name))
        object.__setattr__(self, "size", size)
        if self.thresholds is not None:
            name = f"a threshold of variable {self.name!r}"
            values = sorted({whole(name, x, 1, size - 1) for x in self.thresholds})
            object.__setattr__(self, "thresholds", tuple(values))
        if self.edges is not None:
            object.__setattr__(self, "edges", tuple(map(float, self.edges)))
            object.__setattr__(self, "labels", self.labels or _interval_labels(tuple(self.edges)))
        if self.labels is not None:
            object.__setattr__(self, "labels", tuple(map(str, self.labels)))
            if len(self.labels) != size:
                raise ValueError(
                    f"variable {self.name!r} has {size} values but {len(self.labels)} labels"
                )

    @property
    def is_binned(self) -> bool:
        """Whether its values stand for intervals of a continuous quantity."""
        return self.edges is not None and self.labels == _interval_labels(tuple(self.edges))

    @property
    def is_quantity(self) -> bool:
        """Whether neighbouring values are alike, so that conditions are on ranges of them."""
        return self.is_binned or bool(self.thresholds)

    def label(self, value: int) -> str:
        """The name of one value."""
        return str(value) if self.labels is None else self.labels[value]

    def value(self, label: int | str) -> int:
        """The inverse of `label`. A number stands for itself."""
        if not isinstance(label, str):
            return whole(f"the value of {self.name!r}", label, 0, self.size - 1)
        known = [self.label(value) for value in range(self.size)]
        if label not in known:
            raise ValueError(f"{self.name!r} has no value {label!r}, only {', '.join(known[:20])}")
        return known.index(label)


@dataclasses.dataclass(frozen=True)
class Range:
    """A part of an action that is an amount, from `low` to `high`: any, or an `integer`."""

    name: str
    low: float
    high: float
    integer: bool = dataclasses.field(default=False, kw_only=True)

    def __post_init__(self) -> None:
        if not -1e38 < self.low <= self.high < 1e38:
            raise ValueError(
                f"the action {self.name!r} must have finite, rising bounds, not {self.low:g} to "
                f"{self.high:g}; give it some, with Gymnasium's RescaleAction or RDDL's "
                "action-preconditions"
            )
        if self.integer and (self.low % 1 or self.high % 1):
            raise ValueError(f"the action {self.name!r} is an integer, so its bounds must be too")


def edge_names(edges: Sequence[float]) -> list[str]:
    """The edges with as few digits as keep them apart."""
    for digits in range(3, 18):
        names = [f"{edge:.{digits}g}" for edge in edges]
        if len(set(names)) == len(names):
            break
    return names


@functools.lru_cache(maxsize=2 * MAX_VARIABLES)
def _interval_labels(edges: tuple[float, ...]) -> tuple[str, ...]:
    names, last = edge_names(edges), len(edges) - 2
    return tuple(f"[{names[i]}, {names[i + 1]}{']' if i == last else ')'}" for i in range(last + 1))


def as_variables(
    variables: Sequence[Variable | int], most: int = MAX_VARIABLES
) -> tuple[Variable, ...]:
    """Check a list of variables against the size limits. A bare size becomes `x0`, `x1`, …"""
    if not hasattr(variables, "__len__") or not 1 <= len(variables) <= most:
        found = len(variables) if hasattr(variables, "__len__") else repr(variables)
        raise ValueError(f"sizes must list 1 to {most:,} variables, not {found}")
    named = tuple(
        v if isinstance(v, Variable) else Variable(f"x{i}", v) for i, v in enumerate(variables)
    )
    whole("the sum of the variables' sizes", sum(v.size for v in named), 1, MAX_INITIAL_FEATURES)
    names = [v.name for v in named]
    if len(set(names)) < len(names):
        twice = next(name for name in names if names.count(name) > 1)
        raise ValueError(f"two variables are named {twice!r}; give each its own name")
    return named


class Environment:
    """A pure-functional environment, written for one episode; the trainer vmaps it.

    Give `variables`, `num_actions`, `horizon`, `discount`, `reset`, and either `step` or the
    faster pair `noise` and `transition`. The time limit and the reset belong to the trainer.

    An action in parts has `actions` in place of `num_actions`: a `Variable` or a `Range` for each.
    `step` then gets an array with an entry for each part, of floats if any is a range.
    """

    variables: Sequence[Variable]
    num_actions: int
    horizon: int
    discount: float
    action_names: Sequence[str] | None = None

    def reset(self, key: jax.Array) -> EnvState:
        """Draw a start state: an array, or any pytree of arrays."""
        raise NotImplementedError(f"{type(self).__name__} must define reset(key)")

    def step(self, key: jax.Array, state: EnvState, action: jax.Array) -> Stepped:
        """Take a legal action. Returns `(state, reward, terminated)`."""
        return self.transition(state, action, self.noise(key))

    def noise(self, key: jax.Array) -> EnvState:
        """Draw all the randomness of one step, so that the trainer can draw many steps' at once."""
        return ()

    def transition(self, state: EnvState, action: jax.Array, noise: EnvState) -> Stepped:
        """The deterministic part of `step`."""
        raise NotImplementedError(
            f"{type(self).__name__} must define step(key, state, action), "
            "or transition(state, action, noise)"
        )

    def observe(self, state: EnvState) -> jax.Array:
        """One integer for each variable. By default, the state itself."""
        return jnp.asarray(state)

    def legal_actions(self, state: EnvState) -> jax.Array:
        """bool[num_actions]. By default, all of them.

        For an action in parts, it gives a mask for each, or None for one that is free. It may then
        take a second argument, `chosen`, with the earlier parts' choices and -1 for the rest.
        """
        if parts := declared_parts(self):
            return [None] * len(parts)  # type: ignore[return-value]
        return jnp.ones(int(self.num_actions), bool)

    def clipped(self, state: EnvState) -> jax.Array | None:
        """bool[variable]: which values `observe` had to clip, or None if it never does."""
        return None

    def truncated(self, state: EnvState) -> jax.Array | None:
        """Whether the episode is cut off here, as at the time limit; None if only that cuts it."""
        return None


def declared_parts(env: object) -> tuple[Variable | Range, ...]:
    """The parts of a JAX environment's action, if it has any."""
    if hasattr(env, "num_actions") or (parts := getattr(env, "actions", None)) is None:
        return ()
    parts = tuple(parts) if isinstance(parts, Sequence) else (parts,)
    if not all(isinstance(part, Variable | Range) for part in parts):
        raise ValueError("actions must list a Variable or a Range for each part of the action")
    whole("the number of parts of an action", len(parts), 1, MAX_PARTS)
    return parts


def define(env: Environment, **attributes: object) -> None:
    """Set the attributes that a frozen environment derives from its arguments."""
    for name, value in attributes.items():
        object.__setattr__(env, name, value)
