"""OMP-TD (Painter-Wakefield and Parr, 2012): add those of a fixed bag that fit the errors."""

import itertools
from collections.abc import Iterator

import numpy as np

from ...._backend import memory
from ....features.base import Sizes
from ....features.conditions.table import MAX_DEPTH
from .batch_ifdd import BatchPlus
from .sets import Feature, matrix


def _everything(sizes: Sizes) -> Iterator[Feature]:
    """The initial features, then all pairs, then all triples, and so on."""
    for length in range(1, min(len(sizes), MAX_DEPTH) + 1):
        for variables in itertools.combinations(range(len(sizes)), length):
            for values in itertools.product(*(range(sizes[d]) for d in variables)):
                yield tuple(zip(variables, values, strict=True))


class Bag:
    def __init__(self, sizes: Sizes, obs: np.ndarray, size: int) -> None:
        """`obs` has the state of each step."""
        self.features = list(itertools.islice(_everything(sizes), size))
        active = len({tuple(dict(feature)) for feature in self.features})
        memory.require({"bag": 40 * active * len(obs)})
        self.phi = matrix(sizes, obs, self.features).tocsc()

    def omp_td(self, errors: np.ndarray) -> Iterator[Feature]:
        """The bag by |Σδ|/√count."""
        relevance = BatchPlus().over(self.phi, errors)
        return (self.features[i] for i in np.argsort(-relevance, kind="stable") if relevance[i])
