"""The features of the batch methods: sets of initial features, all active where they match."""

from collections.abc import Sequence

import numpy as np
import scipy.sparse

from ....features.base import Sizes
from ....features.conditions.design import Matrix
from ....features.conditions.table import MAX_DEPTH, MAX_ROWS, Conditions, ConditionTable
from .lstd import Sparse

AT_ONCE = MAX_ROWS // MAX_DEPTH - 1  # features that always fit into one table
Feature = tuple[tuple[int, int], ...]
"""Its (variable, value) pairs, in order."""


def initial(sizes: Sizes) -> list[Feature]:
    return [((variable, value),) for variable, size in enumerate(sizes) for value in range(size)]


def union(first: Feature, second: Feature) -> Feature | None:
    """None if it could never be active, or would be too long."""
    both = tuple(sorted({*first, *second}))
    return both if len(dict(both)) == len(both) <= MAX_DEPTH else None


def matrix(sizes: Sizes, obs: np.ndarray, features: Sequence[Feature]) -> Sparse:
    """φ[row, feature]"""
    parts = []
    for first in range(0, len(features), AT_ONCE):
        table, places = as_table(sizes, features[first : first + AT_ONCE])
        parts.append(Matrix(table, obs).sparse()[:, places])
    return scipy.sparse.hstack(parts, "csr")


def as_table(sizes: Sizes, features: Sequence[Feature]) -> tuple[ConditionTable, list[int]]:
    """A table adds one condition at a time, so it has more rows than those of the features."""
    places: dict[Feature, int] = {(): 0}
    for feature in features:
        for length in range(len(feature)):
            places.setdefault(feature[: length + 1], len(places))
    parents = np.array([places[feature[:-1]] for feature in places])
    lasts = (feature[-1] for feature in places if feature)
    conditions = np.array([(0, -1, sizes[0] - 1, 0), *((d, x, x, 0) for d, x in lasts)])
    table = Conditions(max_features=len(places)).listed(sizes, parents, conditions)
    return table, [places[feature] for feature in features]
