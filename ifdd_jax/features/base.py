"""The contract between a representation and the training loop.

A representation has two halves: `Features`, the settings that a user gives to `Agent`, and
`Table`, one seed's arrays on the device. A table says which features are active in a state, and
may change itself through three hooks. `Features.host` adds growth on the host instead.
"""

import dataclasses
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self, TypeVar, dataclass_transform

import jax
import numpy as np

from ..envs.base import Variable
from ..settings import Settings

if TYPE_CHECKING:
    from .dictionary import HostDictionary

MAX_FEATURES = 1 << 22
MAX_EVERY = 1 << 20

T = TypeVar("T")


class Active(NamedTuple):
    """The features of one state: `index[k]`, padded with -1. `value` is None if they are binary."""

    index: jax.Array  # type: ignore[assignment]
    value: jax.Array | None = None


class Sample(NamedTuple):
    """One TD update, as `Table.update` sees it. `live` is false if it did not take place."""

    obs: jax.Array
    active: Active
    action: jax.Array
    target: jax.Array
    error: jax.Array
    step_size: jax.Array
    live: jax.Array


class Records(NamedTuple):
    """What discovery reads: `active[round, episode, k]` (all -1 if unused) and `error`, δ."""

    active: Any
    error: Any


def static() -> Any:
    """A field of `arrays` that shapes the computation."""
    return dataclasses.field(metadata={"static": True})


@dataclass_transform(frozen_default=True, field_specifiers=(static,))
def arrays(cls: type[T]) -> type[T]:
    """Make a frozen dataclass that is a pytree; fields marked with `static` are not leaves."""
    return jax.tree_util.register_dataclass(dataclasses.dataclass(frozen=True, eq=False)(cls))


@arrays
class Table:
    """One seed's features. Each hook must change nothing when its `live` or `due` is false."""

    sizes: tuple[int, ...] = static()
    count: jax.Array  # The features in use, which are the first rows of the weights.
    full: jax.Array  # Bits of `status`, set once something did not fit.

    @property
    def capacity(self) -> int:
        """The rows of the weights."""
        raise NotImplementedError

    @property
    def cover(self) -> int:
        """How many starting weights add up to one Q-value."""
        return 1

    def activate(self, obs: jax.Array) -> Active:
        """The features of one observation."""
        raise NotImplementedError

    def visit(
        self, weights: jax.Array, obs: jax.Array, bits: jax.Array, busy: jax.Array, live: jax.Array
    ) -> tuple[Self, jax.Array]:
        """Hook: training has reached `obs`. The features in `busy` must keep their rows."""
        return self, weights

    def update(self, sample: Sample) -> Self:
        """Hook: a TD update has taken place."""
        return self

    def grow(
        self, weights: jax.Array, records: Records, step: jax.Array, due: jax.Array
    ) -> tuple[Self, jax.Array]:
        """Hook: take in records that start at `step`, and publish new features if `due`."""
        return self, weights

    def reindexed(self) -> Self:
        """Rebuild what depends on the capacity, after the arrays were padded to a larger one."""
        return self

    def describe(self, feature: int, variables: Sequence[Variable]) -> str:
        """A feature's name. From here on, the arrays are NumPy's."""
        pairs = zip(variables, self.values(feature), strict=True)
        return " ∧ ".join(f"{v.name}={v.label(int(value))}" for v, value in pairs if value >= 0)

    def values(self, feature: int) -> np.ndarray:
        """The value that a feature asks of each variable, or -1."""
        raise ValueError(f"the features of {type(self).__name__} are not sets of initial features")

    def origin(self, feature: int) -> tuple[tuple[int, ...], int | None]:
        """A feature's parents and the step of its discovery, where the table keeps them."""
        return (), None

    def has(self, hook: str) -> bool:
        """Whether this kind of table uses a hook."""
        return getattr(type(self), hook) is not getattr(Table, hook)

    def replace(self, **changes: Any) -> Self:
        return dataclasses.replace(self, **changes)


@dataclasses.dataclass(frozen=True, eq=False)
class Features(Settings):
    """The settings of a representation."""

    capacities: ClassVar[tuple[str, ...]] = ("max_features",)

    @property
    def interval(self) -> int:
        """The transitions between two publications of new features."""
        return getattr(self, "every", 256)

    @property
    def on_host(self) -> bool:
        """Whether features grow on the host, which cannot be traced."""
        return False

    def sized(self, sizes: tuple[int, ...], steps: int) -> Self:
        """Fill in the capacities that were left to their defaults."""
        return self

    def footprint(self, sizes: tuple[int, ...], num_actions: int) -> dict[str, int]:
        """Roughly the bytes of one seed's weights and tables, by the setting that governs them."""
        rows = getattr(self, "max_features", sum(sizes))
        return {"max_features": rows * (4 * num_actions + 4 * len(sizes) + 16)}

    def search(self) -> dict[str, tuple[float, float]]:
        """The ranges of this representation's own hyperparameters, for `tune`."""
        return {}

    def init(self, sizes: tuple[int, ...], num_actions: int, initial_value: jax.Array) -> Table:
        """One seed's table before any learning."""
        raise NotImplementedError

    def host(self, sizes: tuple[int, ...], keys: np.ndarray, schedule: Any) -> "HostDictionary":
        """If `on_host`: what grows the features of these seeds."""
        raise NotImplementedError


def default_capacity(wanted: float, low: int, high: int) -> int:
    """A power of two, so that similar budgets share compiled code."""
    return 1 << (int(min(max(wanted, low), high)) - 1).bit_length()
