"""The features of the batch methods: sets of initial features, all active where they match."""

import functools
from collections.abc import Iterable, Sequence

import numpy as np
import scipy.sparse

from ....features.base import Sizes
from ....features.conditions.table import MAX_DEPTH, Conditions, ConditionTable
from .lstd import Sparse

Feature = tuple[tuple[int, int], ...]
"""Its (variable, value) pairs, in order."""


def initial(sizes: Sizes) -> list[Feature]:
    return [((variable, value),) for variable, size in enumerate(sizes) for value in range(size)]


def union(first: Feature, second: Feature) -> Feature | None:
    """None if it could never be active, or would be too long."""
    both = tuple(sorted({*first, *second}))
    return both if len(dict(both)) == len(both) <= MAX_DEPTH else None


def matrix(obs: np.ndarray, features: Iterable[Feature]) -> Sparse:
    """φ[row, feature]"""

    @functools.cache
    def rows(feature: Feature) -> np.ndarray:
        within = rows(feature[:-1]) if feature[1:] else np.arange(len(obs), dtype=np.int32)
        return within[obs[within, feature[-1][0]] == feature[-1][1]]

    columns = list(map(rows, features))
    ends = np.cumsum([0, *map(len, columns)])
    arrays = np.ones(ends[-1]), np.concatenate(columns), ends
    return scipy.sparse.csc_array(arrays, (len(obs), len(columns))).tocsr()


def as_table(
    sizes: Sizes, features: Sequence[Feature], weights: np.ndarray
) -> tuple[ConditionTable, np.ndarray]:
    """A table adds one condition at a time, so it may need further features, of weight 0."""
    places: dict[Feature, int] = {(): 0}
    for feature in features:
        for length in range(len(feature)):
            places.setdefault(feature[: length + 1], len(places))
    parents = np.array([places[feature[:-1]] for feature in places])
    lasts = (feature[-1] for feature in places if feature)
    conditions = np.array([(0, -1, sizes[0] - 1, 0), *((d, x, x, 0) for d, x in lasts)])
    placed = np.zeros((len(places), weights.shape[1]))
    placed[[places[feature] for feature in features]] = weights
    return Conditions(max_features=len(places)).listed(sizes, parents, conditions), placed
