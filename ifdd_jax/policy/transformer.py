"""A policy's features for other learners, in the form of a scikit-learn transformer."""

from typing import TYPE_CHECKING, Self

import jax
import numpy as np

from .._backend.defaults import near_host
from ..features.active import Active
from ..features.base import Table
from ..spaces.forms import Observation
from .linear import LinearPolicy

if TYPE_CHECKING:
    from scipy.sparse import csr_matrix

ROWS = 1024  # that are activated at once


@near_host
@jax.jit
def activated(table: Table, obs: jax.Array) -> Active:
    """[row, k]"""
    return jax.vmap(table.activate)(obs)


class Transformer(LinearPolicy):
    def feature_matrix(self, obs: np.ndarray) -> "csr_matrix":
        """[row, feature], for checked observations."""
        from scipy import sparse  # It is slow to import.

        count, size = int(self.model[0].count), 1 if len(obs) == 1 else ROWS
        blocks = [sparse.csr_matrix((0, count), dtype=np.float32)]
        for first in range(0, len(obs), size):
            rows = np.resize(obs[first : first + size], (size, obs.shape[1]))
            index, value = jax.device_get(activated(self._on_device[0], rows))
            is_active = (index >= 0) & (index < count)
            values = (is_active if value is None else value)[is_active].astype(np.float32)
            places = is_active.nonzero()[0], index[is_active]
            blocks.append(sparse.csr_matrix((values, places), (size, count)))
        return sparse.vstack(blocks, "csr")[: len(obs)]

    def _require_features(self) -> None:
        if not self.is_linear:
            raise ValueError("only a policy with features transforms; this has formulas or rules")

    def transform(self, observations: Observation) -> "csr_matrix":
        """The features of a batch, as a sparse matrix `[row, feature]`.

        It takes what `predict` does. With parts in turn, they are those of the state's value.
        """
        self._require_features()
        obs = self.problem.observations.read(observations)[0]
        return self.feature_matrix(np.asarray(self.completed(np.maximum(obs, -1))))

    def get_feature_names_out(self, input_features: object = None) -> np.ndarray:
        """The names of the columns of `transform`."""
        self._require_features()
        return np.array(list(map(self.name, range(self.model[0].count))), object)

    def fit(self, observations: Observation = None, targets: object = None) -> Self:
        """Do nothing. A scikit-learn pipeline calls this, and a policy never changes."""
        return self

    def __sklearn_clone__(self) -> Self:
        return self

    def __sklearn_is_fitted__(self) -> bool:
        return True
