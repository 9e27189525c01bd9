"""The file format of runs and learners: one `.npz`, with no pickle, written atomically."""

import contextlib
import json
import math
import os
import uuid
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO

import numpy as np

from .._backend import memory
from ..features.base import MAX_FEATURES, Snapshot
from ..settings import Plain, Settings
from .versions import VERSION, upgraded

FORMAT, PARTIAL = "ifdd_jax", ".ifdd-partial"

PathLike = str | os.PathLike[str]


@contextlib.contextmanager
def atomic(path: PathLike) -> Iterator[IO[bytes]]:
    """Write a file that appears whole or not at all. A symlink is written through."""
    path = Path(path).resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex[:12]}{PARTIAL}")
    try:
        with partial.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        move(partial, path)
    finally:
        partial.unlink(missing_ok=True)


def move(source: Path, target: Path) -> None:
    """Rename a file, so that the new name outlasts a power cut."""
    source.replace(target)
    if os.name == "posix":  # Windows cannot open a folder.
        folder = os.open(target.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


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


@contextlib.contextmanager
def opened(path: PathLike) -> Iterator[tuple[Plain, Snapshot]]:
    """The inverse of `write`. A file that is not whole and ours is refused, and left alone.

    So is one whose header does not fit what the body of the `with` takes from it.
    """
    with open(path, "rb") as file:
        if not b"PK\x03\x04".startswith(file.read(4)):
            raise ValueError(f"{path} was not saved by ifdd_jax: it is not an .npz archive")
        try:
            with zipfile.ZipFile(file) as archive:
                yield _unpack(path, archive)
        except _DAMAGE as error:
            cause = f"its header or body lacks {error}" if isinstance(error, KeyError) else error
            raise ValueError(
                f"{path} is truncated or damaged ({cause}); use another copy"
            ) from error


class Damaged(Exception):
    """The parts of a file do not fit together."""


_DAMAGE = Damaged, zipfile.BadZipFile, zlib.error, EOFError, OSError, LookupError, TypeError
_DAMAGE += AttributeError, MemoryError, NotImplementedError, OverflowError  # type: ignore[assignment]


def _longest_axis(header: Plain) -> int:
    """How much unused room the header's settings can account for."""
    sizes = [variable["size"] + 1 for variable in header["problem"]["variables"]]
    counts = [
        sum(sizes),
        len(header["problem"]["action_names"]),
        len(header.get("checkpoints", ())),
    ]
    counts += [header.get("request", {}).get("num_envs", 1), 1024]
    for part in Settings.from_dict(header["agent"]).parts():
        counts += [x for x in vars(part).values() if isinstance(x, int)]
        counts += [MAX_FEATURES] * (not part.is_ours)
    return 8 * max(counts)


def _grown(name: str, array: np.ndarray, shape: list[int], longest: int) -> np.ndarray:
    """The inverse of `_trim`."""
    if list(array.shape) == shape:
        return array
    others = [*array.shape[:1], *array.shape[2:]] == shape[:1] + shape[2:]
    if not (others and array.ndim == len(shape) > 1 and 0 < array.shape[1] < shape[1] <= longest):
        raise Damaged(f"its header gives {name} the shape {shape}, but it has {array.shape}")
    memory.require({"max_features when you save": math.prod(shape) * array.itemsize})
    grown = np.zeros(shape, array.dtype)  # Zeros take no memory until they are written.
    grown[:, : array.shape[1]] = array
    if array[:, -1].any():
        grown[:, array.shape[1] :] = array[:, -1:]
    return grown


def _unpack(path: PathLike, archive: zipfile.ZipFile) -> tuple[Plain, Snapshot]:
    def member(name: str) -> np.ndarray:
        with archive.open(f"{name}.npy") as file:
            try:
                return np.lib.format.read_array(file, allow_pickle=False)
            except ValueError as error:
                raise Damaged(f"{name}: {error}") from None

    memory.require({"the seeds when you save": sum(x.file_size for x in archive.infolist())})
    if damaged := archive.testzip():
        raise Damaged(f"bad checksum in {damaged}")
    try:
        header = json.loads(member("header").tobytes())
        ours = header["format"] == FORMAT
    except (KeyError, ValueError, TypeError, Damaged):
        ours = False
    if not ours:
        raise ValueError(f"{path} is damaged, or was not saved by ifdd_jax: it lacks our header")
    if header["version"] > VERSION:
        raise ValueError(
            f"{path} has format version {header['version']}, newer than this release reads "
            f"({VERSION}); upgrade ifdd_jax"
        )
    shapes, longest = header.pop("shapes"), _longest_axis(header)
    return upgraded(header, {k: _grown(k, member(k), v, longest) for k, v in shapes.items()})
