"""Candidates and their relevance: what discovery on the host and on the device have in common."""

from typing import Any, NamedTuple

PROMOTED = -1  # In place of the visits of a candidate that became a feature.


class Dictionary(NamedTuple):
    """One seed's discoveries and candidates, in arrays of fixed capacity."""

    parents: Any  # [feature, 2], published or not
    born: Any  # [feature]: the step of its discovery
    count: Any  # type: ignore[assignment]  # features, the initial ones included
    pairs: Any  # [candidate, 2]: the two features that first proposed it
    errors: Any  # [candidate]: Σ|δ|, or Σδ under the `plus` rule
    visits: Any  # [candidate]
    candidates: Any
    full: Any  # bits of `status`

    @classmethod
    def empty(cls, xp: Any, initial: int, features: int, candidates: int, *seeds: int) -> Any:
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


# The next two use operators alone, so that Numba, JAX and NumPy all run this very code.


def evidence(error: Any, plus: bool) -> Any:
    """What one TD error adds to a candidate's total."""
    return error if plus else abs(error)


def relevance(total: Any, visits: Any, plus: bool) -> Any:
    """Σ|δ| (the paper), or |Σδ| / √(visits + 1) (iFDD+)."""
    return abs(total) / (visits + 1) ** 0.5 if plus else total
