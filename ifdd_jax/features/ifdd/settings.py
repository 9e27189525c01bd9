"""The settings of iFDD: incremental Feature Dependency Discovery (Geramifard et al., 2011)."""

import dataclasses
import logging
import math
from collections.abc import Callable
from types import ModuleType
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np

from ..._backend.hashing import EMPTY, slots_for
from ..._backend.pytrees import Array
from ...envs.base import MAX_STEPS
from ...settings import Hyperparameter, choice, number, part, size
from ..base import (
    MAX_EVERY,
    MAX_FEATURES,
    Features,
    HostGrowth,
    Sizes,
    Snapshot,
    Table,
    default_capacity,
)
from ..relevance import RELEVANCES, Relevance, resolved
from .conjunctions import Conjunctions
from .dictionary import Dictionary
from .on_device import Discovering
from .on_host import RelevanceDictionary, shortcuts_for

MAX_CANDIDATES = 1 << 28

log = logging.getLogger("ifdd_jax")


@dataclasses.dataclass(frozen=True, eq=False)
class IFDD(Features, saved_as="IFDD"):
    """Add the conjunction of two active features once the TD error persists where both are active.

    Without a `threshold`, `train` derives one from the TD errors of a short trial.
    """

    threshold: Hyperparameter = number(
        None, "the relevance ξ above which a candidate is added", high=math.inf, positional=True
    )
    relevance: str | Relevance = part(
        Relevance, RELEVANCES, "Σ|δ|, or iFDD+'s |Σδ| / √(visits + 1)"
    )
    every: int = size(256, "the steps between publications of new features", high=MAX_EVERY)
    until: Hyperparameter = number(None, "the step at which discovery ends")
    max_features: int | None = size(None, "room for features, initial ones too", high=MAX_FEATURES)
    max_candidates: int | None = size(None, "room for candidates", high=MAX_CANDIDATES)
    on_device: bool = choice((False, True), "discover on the device, so that train can be traced")

    @property
    def on_host(self) -> bool:
        return not self.on_device

    @property
    def _relevance(self) -> Relevance:
        return resolved(self.relevance)

    def _last_step(self, xp: ModuleType) -> Array:
        """`until` as an integer."""
        until = MAX_STEPS if self.until is None else self.until
        return xp.minimum(until, MAX_STEPS).astype("int32")

    def calibrated(self, sizes: Sizes, typical_error: Callable[[str], float]) -> Self:
        if self.threshold is not None:
            return self
        if len(sizes) == 1:  # There is nothing to discover.
            return self.replace(threshold=np.inf)
        if (factor := self._relevance.threshold_in_errors) is None:
            raise ValueError(
                f"no threshold can be derived for {type(self.relevance).__name__}; give IFDD one, "
                "or give that class a threshold_in_errors"
            )
        error = typical_error("threshold")
        threshold = float(f"{factor * error:.3g}") or 1.0
        why = f"{factor:g} times the mean |δ| of" if error else "a guess: there was no TD error in"
        log.warning(f"threshold {threshold:g}, {why} a short trial")
        return self.replace(threshold=threshold)

    def search(
        self, sizes: Sizes, typical_error: Callable[[str], float]
    ) -> dict[str, tuple[float, float]]:
        factor, span = self._relevance.threshold_in_errors, self._relevance.search_span
        if len(sizes) == 1 or (factor is None and self.threshold is None):
            return {}
        middle = factor * typical_error("threshold") if factor else np.median(self.threshold)
        return {"threshold": ((middle or 1.0) / span, (middle or 1.0) * span)}

    def remedy(self, capacity: str) -> str:
        return f"raise {capacity} or the threshold"

    def notes(self, sizes: Sizes, result: Snapshot) -> list[str]:
        if (result["model.table.count"] > sum(sizes)).any():
            return []
        return [f"no feature was discovered: {self._why_barren(sizes, result)}"]

    def _why_barren(self, sizes: Sizes, result: Snapshot) -> str:
        prefix = "dictionary" if self.on_host else "model.table.dictionary"
        full, count, totals, visits = (
            np.asarray(result[f"{prefix}.{name}"]) for name in ("full", "count", "errors", "visits")
        )
        if len(sizes) == 1:
            return "a single variable has nothing to be joined with, so this learner is tabular"
        if full.any():
            return "there was no room; raise max_features"
        if (count > sum(sizes)).any():
            return f"features appear every {self.every} steps; train longer, or lower every"
        relevance = jax.tree.map(lambda x: np.reshape(x, (-1, 1)), self._relevance)
        highest = np.max(relevance.score(totals, np.maximum(visits, 1)), initial=0)
        if highest == 0:
            return "no candidate saw a TD error; check the rewards, or explore more"
        return (
            f"the highest relevance was {highest:.3g}, and the threshold is "
            f"{np.min(self.threshold):.3g}; lower the threshold, or train longer"
        )

    def sized(self, sizes: tuple[int, ...], steps: int) -> Self:
        initial = sum(sizes)
        if self.max_features is not None and self.max_features < initial:
            raise ValueError(
                f"max_features is {self.max_features}, but it also counts the {initial} initial "
                f"features; make it at least {initial}"
            )
        possible = math.prod(size + 1 for size in sizes) - 1 - initial
        pairs = (initial**2 - sum(size**2 for size in sizes)) // 2
        # A feature takes a bit for each initial one, so very many of those get less room.
        features = default_capacity(
            max(steps / 16, min(4 * initial, 2**29 / initial)), 4096, 1 << 17
        )
        candidates = default_capacity(min(2 * steps, 1 << 22) + 2 * pairs, 1 << 18, 1 << 24)
        return self.replace(
            max_features=self.max_features or initial + min(possible, features),
            max_candidates=self.max_candidates or max(1, min(possible, candidates)),
        )

    def footprint(self, sizes: tuple[int, ...], num_actions: int) -> dict[str, int]:
        assert self.max_features and self.max_candidates, "call `sized` first"
        row = 4 * num_actions + 4 * len(sizes) + (sum(sizes) + len(sizes)) // 8 + 32
        pairs = (
            8 * len(sizes) ** 3
            if self.on_device
            else 4 * shortcuts_for(sum(sizes), self.max_features)
        )
        return {
            "max_features": self.max_features * row + pairs,
            "max_candidates": 16 * self.max_candidates + 4 * slots_for(self.max_candidates),
        }

    def init(self, sizes: tuple[int, ...], num_actions: int, initial_value: jax.Array) -> Table:
        assert self.max_features and self.max_candidates, "call `sized` first"
        if self.on_host:
            return Conjunctions.empty(sizes, self.max_features)
        return Discovering.empty(
            sizes,
            self.max_features,
            relevance=self._relevance,
            threshold=self.threshold,
            until=self._last_step(jnp),
            dictionary=Dictionary.empty(jnp, sum(sizes), self.max_features, self.max_candidates),
            index=jnp.full(slots_for(self.max_candidates), EMPTY, jnp.int32),
        )

    def host(self, sizes: Sizes, keys: np.ndarray, led: Table | None) -> HostGrowth:
        assert self.max_features and self.max_candidates, "call `sized` first"
        room, thresholds = (self.max_features, self.max_candidates), np.array(self.threshold, "f4")
        until = np.broadcast_to(self._last_step(np), len(keys)).astype(np.int64)
        return RelevanceDictionary(sizes, room, self._relevance, thresholds, until)
