"""The contract between a representation and the learner.

A representation has two halves: `Features`, the settings that a user gives to `Agent`, and
`Table`, one seed's arrays on the device. A table says which features are active in a state. To
change itself, it also follows any of the protocols `Visiting`, `Updating` and `Growing`.
"""

import dataclasses
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple, Protocol, Self, runtime_checkable

import jax
import jax.numpy as jnp
import numpy as np

from .._backend.pytrees import Array, InPlace, arrays, fields_marked, laid_over, static
from ..envs.base import Variable
from ..settings import Settings
from .active import Active, q_values
from .weights import Weights

MAX_FEATURES = 1 << 22
MAX_EVERY = 1 << 20

Sizes = tuple[int, ...]
"""The number of values of each variable."""

Snapshot = dict[str, Array]
"""Arrays by their names in a file, each with the seed as its first axis."""


class Sample(NamedTuple):
    """One TD update, as `Updating.update` sees it. `live` is false if it did not take place."""

    obs: jax.Array
    active: Active
    action: jax.Array
    target: jax.Array
    error: jax.Array
    step_size: jax.Array
    live: jax.Array


class Records(NamedTuple):
    """What discovery reads: `active[round, episode, k]` (all -1 if unused) and `error`, δ."""

    active: Array
    error: Array


@arrays
class Table(InPlace):
    """One seed's features."""

    sizes: Sizes = static()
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

    @property
    def is_simple(self) -> bool:
        """Whether `look` is known to fit into a fused kernel, as that of our own tables does."""
        return type(self).__module__.startswith("ifdd_jax.")

    def activate(self, obs: jax.Array) -> Active:
        """The features of one observation."""
        raise NotImplementedError

    def look(self, weights: jax.Array, obs: jax.Array) -> tuple[Active, jax.Array]:
        """The features of one observation, and its Q-values."""
        active = self.activate(obs)
        return active, self.raised(q_values(weights, active), obs)

    def raised(self, q: jax.Array, obs: jax.Array) -> jax.Array:
        """Q, from the sum `q` of the active weights."""
        return q

    def valued(self, initial_value: jax.Array) -> Self:
        """This fresh table, for a learner whose Q-values start at `initial_value`."""
        return self

    def starting_weights(self, initial_value: jax.Array) -> jax.Array:
        """[feature]: the weights with which every Q-value is `initial_value`."""
        return jnp.full(self.capacity, initial_value / self.cover, jnp.float32)

    def adopt(self, earlier: "Table") -> Self:
        """This fresh table with the features of an `earlier` one, for which it has room."""
        if type(earlier) is not type(self):
            raise ValueError(
                f"start has the features of {type(earlier).__name__}, which "
                f"{type(self).__name__} cannot take over; use the same representation"
            )
        return self._overlaid(earlier, fields_marked(self, None))

    def _overlaid(self, earlier: "Table", names: Iterable[str]) -> Self:
        taken = {n: jax.tree.map(laid_over, getattr(self, n), getattr(earlier, n)) for n in names}
        return self.replace(**taken | {"full": self.full}).reindexed()

    def reindexed(self) -> Self:
        """Work out the `derived` fields from the others."""
        return self

    def describe(self, feature: int, variables: Sequence[Variable]) -> str:
        """A feature's name. From here on, the arrays are NumPy's."""
        pairs = zip(variables, self.values(feature), strict=True)
        return " ∧ ".join(f"{v.name}={v.label(int(value))}" for v, value in pairs if value >= 0)

    def values(self, feature: int) -> np.ndarray:
        """The value that a feature asks of each variable, or -1."""
        raise ValueError(f"the features of {type(self).__name__} are not sets of initial features")

    def conditions(self, feature: int) -> dict[int, np.ndarray]:
        """For each variable that a feature reads: whether it holds if absent, and at each value."""
        asked = enumerate(self.values(feature).tolist())
        return {d: np.arange(-1, self.sizes[d]) == value for d, value in asked if value >= 0}

    def origin(self, feature: int) -> tuple[tuple[int, ...], int | None]:
        """A feature's parents and the step of its discovery, where the table keeps them."""
        return (), None

    def inherited(self, weights: np.ndarray) -> np.ndarray:
        """[feature, action]: the part of the `weights` in use that the features' parents have."""
        parents = (list(self.origin(feature)[0]) for feature in range(len(weights)))
        return np.array([weights[each].sum(0) for each in parents]).reshape(weights.shape)

    def replace(self, **changes: object) -> Self:
        return dataclasses.replace(self, **changes)  # type: ignore[arg-type]


@runtime_checkable
class Visiting(Protocol):
    """A table that allocates features as states are reached."""

    def visit(
        self, weights: Weights, obs: jax.Array, bits: jax.Array, busy: jax.Array, live: jax.Array
    ) -> tuple[Self, Weights]:
        """If `live`, training has reached `obs`. The features in `busy` must keep their rows."""


@runtime_checkable
class Updating(Protocol):
    """A table that follows each TD update."""

    def update(self, sample: Sample) -> Self:
        """If `sample.live`, a TD update has taken place."""


@runtime_checkable
class Growing(Protocol):
    """A table that adds features from a chunk of TD errors."""

    def grow(
        self, weights: Weights, records: Records, step: jax.Array, due: jax.Array
    ) -> tuple[Self, Weights]:
        """Take in records that start at `step`, and publish new features if `due`."""


class Receiving(Protocol):
    """A table whose new features come from a `HostGrowth`."""

    def receive(self, weights: Weights, *news: jax.Array) -> tuple[Table, Weights]: ...


class HostGrowth(Protocol):
    """What finds the features of a group of seeds on the host. Arrays have an axis for the seed."""

    @property
    def full(self) -> np.ndarray:
        """Bits of `status`."""

    def take_in(self, records: Records, step: int, stop: int) -> None:
        """Read `records[seed, transition]`, which start at `step`; `stop` transitions are done."""

    def news(self) -> Iterator[tuple[np.ndarray, ...]]:
        """The arguments of `Receiving.receive`, for the features that were not yet sent."""

    def no_news(self) -> tuple[np.ndarray, ...]:
        """Arguments of the same shapes that add nothing."""

    def state(self) -> object:
        """A copy of all that must be saved."""

    def restore(self, table: Table, state: object = None) -> None:
        """Go on from the features in `table`, and from a saved `state` if there is one."""


@dataclasses.dataclass(frozen=True, eq=False)
class Features(Settings, saved_as="Features"):
    """The settings of a representation. Only `init` is required."""

    @property
    def interval(self) -> int:
        """The transitions between two publications of new features."""
        return getattr(self, "every", 256)

    @property
    def capacities(self) -> dict[str, int]:
        """The settings that size the arrays. A resume with more steps may raise them."""
        names = "max_features", "max_candidates"
        return {name: vars(self)[name] for name in names if name in vars(self)}

    def init(self, sizes: Sizes, num_actions: int, initial_value: jax.Array) -> Table:
        """One seed's table before any learning."""
        raise NotImplementedError

    def sized(self, sizes: Sizes, steps: int) -> Self:
        """Fill in the capacities that were left to their defaults."""
        return self

    def calibrated(self, sizes: Sizes, typical_error: Callable[[str], float]) -> Self:
        """Fill in what depends on the rewards' scale. `typical_error(setting)` runs a trial."""
        return self

    def footprint(self, sizes: Sizes, num_actions: int) -> dict[str, int]:
        """Roughly the bytes of one seed's weights and tables, by the setting that governs them."""
        rows = getattr(self, "max_features", sum(sizes))
        return {"max_features": rows * (4 * num_actions + 4 * len(sizes) + 16)}

    def search(
        self, sizes: Sizes, typical_error: Callable[[str], float]
    ) -> dict[str, tuple[float, float]]:
        """The ranges of this representation's own hyperparameters, for `tune`."""
        return {}

    def remedy(self, capacity: str) -> str:
        """What to do about a capacity that has filled."""
        return f"raise {capacity}"

    def notes(self, sizes: Sizes, result: Snapshot) -> list[str]:
        """What is worth knowing about a finished run."""
        return []

    @property
    def on_host(self) -> bool:
        """Whether features grow on the host, which cannot be traced."""
        return False

    @property
    def leader(self) -> Settings | None:
        """The features, or the agent, of a run that must go first on the same keys."""
        return None

    def host(self, sizes: Sizes, keys: np.ndarray, led: Table | None) -> HostGrowth:
        """If `on_host`: what grows the features of these seeds. `led` is the leader's table."""
        raise NotImplementedError


def default_capacity(wanted: float, low: int, high: int) -> int:
    """A power of two, so that similar budgets share compiled code."""
    return 1 << (int(min(max(wanted, low), high)) - 1).bit_length()
