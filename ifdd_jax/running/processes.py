"""What the processes of one run tell each other. Each must make the same calls."""

from typing import cast

import jax
import numpy as np

from .._backend.pytrees import T
from ..features.base import Snapshot
from ..saving.snapshots import padded
from ..saving.trimming import Spooled, is_large, used_rows

PARCEL = 1 << 22  # the bytes that a process receives at a time, from all others together


def everywhere(tree: T) -> T:
    """Each process's copy of `tree`, stacked along a new first axis."""
    if jax.process_count() == 1:
        return jax.tree.map(lambda x: np.asarray(x)[None], tree)
    from jax.experimental import multihost_utils

    return multihost_utils.process_allgather(tree)


def _spooled(mine: np.ndarray, seeds: int) -> Spooled:
    rows = int(everywhere(np.int32(used_rows(mine))).max())
    whole = Spooled((seeds, *mine.shape[1:]), rows, mine.dtype)
    data = np.ascontiguousarray(mine[:, :rows]).reshape(-1).view(np.uint8)
    # Few sizes of parcel, since each is compiled.
    size = min(max(PARCEL // jax.process_count(), 1 << 16), 16 ** len(f"{len(data):x}"))
    for start in range(0, len(data), size):
        piece = data[start : start + size]
        for process, parcel in enumerate(everywhere(padded(piece, (size,)))):
            whole.file.seek(process * len(data) + start)
            whole.file.write(parcel[: len(piece)].data)
    return whole


def gathered(mine: Snapshot, seeds: int) -> Snapshot:
    """The first `seeds` seeds of all processes. Short arrays get zeros."""
    if jax.process_count() == 1:
        return {name: array[:seeds] for name, array in mine.items()}
    shapes = everywhere({name: np.array(array.shape, np.int32) for name, array in mine.items()})
    found = Snapshot()
    for name in sorted(mine):
        array = padded(np.asarray(mine[name]), shapes[name].max(axis=0))
        if is_large(name, array.shape, array.dtype):
            found[name] = cast(np.ndarray, _spooled(array, seeds))
        else:
            found[name] = np.concatenate(everywhere(array))[:seeds]
    return found
