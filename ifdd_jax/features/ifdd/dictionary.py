"""The dictionary: what discovery keeps, on the host and on the device alike."""

from types import ModuleType
from typing import Generic, NamedTuple

from ..._backend.pytrees import AnyArray

PROMOTED = -1  # In place of the visits of a candidate that became a feature.


class Dictionary(NamedTuple, Generic[AnyArray]):
    """One seed's discoveries and candidates, in arrays of fixed capacity."""

    parents: AnyArray  # [feature, 2], published or not
    born: AnyArray  # [feature]: the step of its discovery
    count: AnyArray  # type: ignore[assignment]  # features, the initial ones included
    pairs: AnyArray  # [candidate, 2]: the two features that first proposed it
    errors: AnyArray  # [candidate]: the total of its relevance
    visits: AnyArray  # [candidate]
    candidates: AnyArray
    full: AnyArray  # bits of `status`

    @classmethod
    def empty(
        cls, xp: ModuleType, initial: int, features: int, candidates: int, *seeds: int
    ) -> "Dictionary":
        """Allocate with `xp`, which is NumPy or `jax.numpy`."""
        return cls(
            parents=xp.zeros((*seeds, features, 2), "int32"),
            born=xp.zeros((*seeds, features), "int32"),
            count=xp.full(seeds, initial, "int32"),
            pairs=xp.zeros((*seeds, candidates, 2), "int32"),
            errors=xp.zeros((*seeds, candidates), "float32"),
            visits=xp.zeros((*seeds, candidates), "int32"),
            candidates=xp.zeros(seeds, "int32"),
            full=xp.zeros(seeds, "int32"),
        )
