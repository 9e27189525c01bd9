"""Batch-iFDD (Geramifard et al., UAI 2013): add the unions of features where the errors are."""

import dataclasses
from collections.abc import Iterator, Sequence

import numpy as np

from ....features.relevance import Number, Plus, Relevance
from .lstd import Sparse
from .sets import Feature, union


@dataclasses.dataclass(frozen=True, eq=False)
class BatchPlus(Plus, saved_as="BatchPlus"):
    """As published for batches, it counts no extra visit: |Σδ|/√count."""

    def score(self, total: Number, visits: Number) -> Number:
        return super().score(total, visits - (visits > 0))


def batch_ifdd(
    features: Sequence[Feature], phi: Sparse, errors: np.ndarray, relevance: Relevance
) -> Iterator[Feature]:
    """The unions of two features, by their relevance over the steps in which both are active."""
    by_feature = phi.tocsc()
    active = np.split(by_feature.indices, by_feature.indptr[1:-1])
    scores = np.triu([relevance.over(phi[rows].tocsc(), errors[rows]) for rows in active], 1)
    first, second = np.nonzero(scores)
    for pair in np.argsort(-scores[first, second], kind="stable"):
        if both := union(features[first[pair]], features[second[pair]]):
            yield both
