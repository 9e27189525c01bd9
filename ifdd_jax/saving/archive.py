"""The file format of runs and learners: one `.npz`, with no pickle, written atomically."""

import contextlib
import json
import os
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO

import numpy as np

from ..features.base import Snapshot
from ..settings import Plain
from .versions import VERSION, upgraded

FORMAT = "ifdd_jax"

PathLike = str | os.PathLike[str]


@contextlib.contextmanager
def atomic(path: PathLike) -> Iterator[IO[bytes]]:
    """Write a file that appears whole or not at all."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.partial")
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def _trim(array: np.ndarray) -> np.ndarray:
    """Drop the rows at the end of axis 1 that repeat the one before: a table's unused room."""
    if array.ndim < 2 or array.size == 0:
        return array
    differs = (array != array[:, -1:]).any(axis=0).reshape(array.shape[1], -1).any(axis=1)
    return array[:, : np.flatnonzero(differs).max(initial=-1) + 2]


def write(path: PathLike, header: Plain, arrays: Snapshot) -> None:
    """Save JSON-ready facts, and arrays whose first axis is the seed."""
    arrays = {name: np.asarray(array) for name, array in arrays.items()}
    shapes = {name: array.shape for name, array in arrays.items()}
    text = json.dumps({"format": FORMAT, "version": VERSION, **header, "shapes": shapes})
    contents: Plain = {name: _trim(np.asarray(array)) for name, array in arrays.items()}
    with atomic(path) as file:
        np.savez(file, header=np.frombuffer(text.encode(), np.uint8), **contents)


def read(path: PathLike) -> tuple[Plain, Snapshot]:
    """The inverse of `write`. A file that is not whole and ours is refused, and left alone."""
    with open(path, "rb") as file:
        if not b"PK\x03\x04".startswith(file.read(4)):
            raise ValueError(f"{path} was not saved by ifdd_jax: it is not an .npz archive")
        try:
            with zipfile.ZipFile(file) as archive:
                return _unpack(path, archive)
        except (zipfile.BadZipFile, zlib.error, EOFError, KeyError, OSError) as error:
            raise ValueError(
                f"{path} is truncated or damaged ({error}); use another copy"
            ) from None


def _unpack(path: PathLike, archive: zipfile.ZipFile) -> tuple[Plain, Snapshot]:
    def member(name: str) -> np.ndarray:
        with archive.open(f"{name}.npy") as file:
            return np.lib.format.read_array(file, allow_pickle=False)

    if damaged := archive.testzip():
        raise zipfile.BadZipFile(f"bad checksum in {damaged}")
    try:
        header = json.loads(member("header").tobytes())
        ours = header["format"] == FORMAT
    except (KeyError, ValueError, TypeError):
        ours = False
    if not ours:
        raise ValueError(f"{path} was not saved by ifdd_jax: it has no ifdd_jax header")
    if header["version"] > VERSION:
        raise ValueError(
            f"{path} has format version {header['version']}, newer than this release reads "
            f"({VERSION}); upgrade ifdd_jax"
        )
    arrays: Snapshot = {}
    for name, shape in header.pop("shapes").items():
        array = member(name)
        missing = [(0, wanted - has) for wanted, has in zip(shape, array.shape, strict=True)]
        arrays[name] = np.pad(array, missing, mode="edge")
    return upgraded(header, arrays)
