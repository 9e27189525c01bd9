"""Arrays `[seed, row, …]` without a table's unused room: the last rows, which are all alike."""

import math
import shutil
import tempfile
import weakref
from collections.abc import Sequence
from typing import IO

import numpy as np
import numpy.typing as npt

SMALL = 4096  # An array with at most so many bytes a seed is not worth a file.


def used_rows(array: np.ndarray) -> int:
    """The rows up to the first of those that repeat to the end."""
    differs = (array != array[:, -1:]).any(axis=0).reshape(array.shape[1], -1).any(axis=1)
    return int(np.flatnonzero(differs).max(initial=-1)) + 2


def trimmed(array: np.ndarray) -> np.ndarray:
    return array if array.ndim < 2 or array.size == 0 else array[:, : used_rows(array)]


def grown(array: np.ndarray, rows: int) -> np.ndarray:
    """The inverse of `trimmed`."""
    # Zeros take no memory until they are written.
    whole = np.zeros((len(array), rows, *array.shape[2:]), array.dtype)
    whole[:, : array.shape[1]] = array
    if array[:, -1].any():
        whole[:, array.shape[1] :] = array[:, -1:]
    return whole


def is_large(name: str, shape: Sequence[int], dtype: np.dtype) -> bool:
    return not name.startswith("curves.") and math.prod(shape[1:]) * dtype.itemsize > SMALL


class Spooled:
    """An array that waits, trimmed, in a temporary file. Indexing reads just the seeds asked for.

    A run of many processes has these, so that none holds the tables of the others' seeds.
    """

    def __init__(self, shape: Sequence[int], rows: int, dtype: np.dtype) -> None:
        self.shape, self.ndim, self.dtype = tuple(shape), len(shape), dtype
        self.stored = shape[0], rows, *shape[2:]
        self.file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self.file.close)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, index: int | slice | np.ndarray | tuple) -> np.ndarray:
        if isinstance(index, tuple):
            return np.asarray(self)[index]
        seeds = np.arange(len(self))[index]
        self.file.flush()
        rows = np.memmap(self.file, self.dtype, "r", shape=self.stored)[seeds.ravel()]
        return grown(rows, self.shape[1]).reshape(*seeds.shape, *self.shape[1:])

    def __array__(self, dtype: npt.DTypeLike | None = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self[:], dtype)

    def __reduce__(self) -> tuple:
        return np.asarray, (self[:],)

    def write(self, target: IO[bytes]) -> None:
        """The trimmed array as an `.npy` file."""
        header = {"descr": self.dtype.str, "fortran_order": False, "shape": self.stored}
        np.lib.format.write_array_header_1_0(target, header)
        self.file.truncate(math.prod(self.stored) * self.dtype.itemsize)
        self.file.seek(0)
        shutil.copyfileobj(self.file, target)
