"""Batch-iFDD (Geramifard et al., UAI 2013): add the unions of features where the errors are."""

from collections.abc import Iterator, Sequence

import numpy as np
import scipy.sparse

from .lstd import Sparse
from .sets import Feature, union


def batch_ifdd(
    features: Sequence[Feature], phi: Sparse, errors: np.ndarray, plus: bool
) -> Iterator[Feature]:
    """The unions of two features, by their relevance over the steps in which both are active.

    That is |Σδ|/√count for Batch-iFDD+, and Σ|δ| for the older rule.
    """
    weighted = scipy.sparse.diags_array(errors if plus else abs(errors)) @ phi
    relevance = abs((phi.T @ weighted).toarray())
    if plus:
        relevance /= np.sqrt(np.maximum((phi.T @ phi).toarray(), 1))
    first, second = np.nonzero(np.triu(relevance, 1))
    for pair in np.argsort(-relevance[first, second], kind="stable"):
        if both := union(features[first[pair]], features[second[pair]]):
            yield both
