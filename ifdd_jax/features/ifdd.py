"""The settings of iFDD: incremental Feature Dependency Discovery (Geramifard et al., 2011)."""

import dataclasses
import math
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np

from ..envs.base import MAX_STEPS
from ..hashing import EMPTY, slots_for
from ..settings import Hyperparameter, choice, number, size
from .base import MAX_EVERY, MAX_FEATURES, Features, Table, default_capacity
from .candidates import Dictionary
from .conjunctions import Conjunctions
from .dictionary import HostDictionary, RelevanceDictionary
from .discovery import Discovering

MAX_CANDIDATES = 1 << 28


@dataclasses.dataclass(frozen=True, eq=False)
class IFDD(Features):
    """Add the conjunction of two active features once the TD error persists where both are active.

    Without a `threshold`, `train` derives one from the TD errors of a short trial.
    """

    capacities: ClassVar[tuple[str, ...]] = ("max_features", "max_candidates")

    threshold: Hyperparameter = number(
        None, "the relevance ξ above which a candidate is added", high=math.inf, positional=True
    )
    relevance: str = choice(("absolute", "plus"), "Σ|δ|, or iFDD+'s |Σδ| / √(visits + 1)")
    every: int = size(256, "the steps between publications of new features", high=MAX_EVERY)
    until: Hyperparameter = number(None, "the step at which discovery ends")
    max_features: int | None = size(None, "room for features, initial ones too", high=MAX_FEATURES)
    max_candidates: int | None = size(None, "room for candidates", high=MAX_CANDIDATES)
    on_device: bool = choice((False, True), "discover on the device, so that train can be traced")

    @property
    def on_host(self) -> bool:
        return not self.on_device

    def last_step(self, xp: Any) -> Any:
        """`until` as an integer."""
        return xp.minimum(MAX_STEPS if self.until is None else self.until, MAX_STEPS).astype(
            "int32"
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
        features = default_capacity(max(steps / 16, 4 * initial), 4096, 1 << 17)
        candidates = default_capacity(min(2 * steps, 1 << 22) + 2 * pairs, 1 << 18, 1 << 24)
        return self.replace(
            max_features=self.max_features or initial + min(possible, features),
            max_candidates=self.max_candidates or max(1, min(possible, candidates)),
        )

    def footprint(self, sizes: tuple[int, ...], num_actions: int) -> dict[str, int]:
        assert self.max_features and self.max_candidates, "call `sized` first"
        row = 4 * num_actions + 4 * len(sizes) + (sum(sizes) + len(sizes)) // 8 + 32
        pairs = 8 * len(sizes) ** 3 if self.on_device else 0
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
            plus=self.relevance == "plus",
            threshold=self.threshold,
            until=self.last_step(jnp),
            dictionary=Dictionary.empty(jnp, sum(sizes), self.max_features, self.max_candidates),
            index=jnp.full(slots_for(self.max_candidates), EMPTY, jnp.int32),
        )

    def host(self, sizes: tuple[int, ...], keys: np.ndarray, schedule: Any) -> HostDictionary:
        return RelevanceDictionary(sizes, len(keys), self)
