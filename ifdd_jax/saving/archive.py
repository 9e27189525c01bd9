"""The file format of runs and learners: one `.npz`, with no pickle, written atomically."""

import contextlib
import json
import math
import os
import shutil
import uuid
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO, cast

import numpy as np
from numpy.lib import format as npy

from .._backend import memory
from ..features.base import MAX_FEATURES, Snapshot
from ..settings import Plain, Settings
from .trimming import Spooled, grown, is_large, trimmed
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


def write(path: PathLike, header: Plain, arrays: Snapshot) -> None:
    """Save JSON-ready facts, and arrays whose first axis is the seed."""
    shapes = {name: np.shape(array) for name, array in arrays.items()}
    text = json.dumps({"format": FORMAT, "version": VERSION, **header, "shapes": shapes})
    contents: Snapshot = {"header": np.frombuffer(text.encode(), np.uint8)}
    longest = _longest_axis(json.loads(text))
    with atomic(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, array in (contents | arrays).items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                if isinstance(array, Spooled):
                    array.write(member)
                else:  # Only what `opened` will agree to restore is trimmed.
                    array = np.asarray(array)
                    kept = array if max(array.shape[1:2], default=0) > longest else trimmed(array)
                    npy.write_array(member, kept, allow_pickle=False)


@contextlib.contextmanager
def opened(path: PathLike, spool: bool = False) -> Iterator[tuple[Plain, Snapshot]]:
    """The inverse of `write`. A file that is not whole and ours is refused, and left alone.

    So is one whose header does not fit what the body of the `with` takes from it. With
    `spool`, large arrays are `Spooled`.
    """
    with open(path, "rb") as file:
        if not b"PK\x03\x04".startswith(file.read(4)):
            raise ValueError(f"{path} was not saved by ifdd_jax: it is not an .npz archive")
        try:
            with zipfile.ZipFile(file) as archive:
                yield _unpack(path, archive, spool)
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
    """How much unused room the header's settings can account for.

    The least is above the 20,000 states of a log, which version 2 trimmed whatever its settings.
    """
    sizes = [variable["size"] + 1 for variable in header["problem"]["variables"]]
    counts = [
        sum(sizes),
        len(header["problem"]["action_names"]),
        len(header.get("checkpoints", ())),
    ]
    counts += [header.get("request", {}).get("num_envs", 1), 4096]
    for part in Settings.from_dict(header["agent"]).parts():
        counts += [x for x in vars(part).values() if isinstance(x, int)]
        counts += [MAX_FEATURES] * (not part.is_ours)
    return 8 * max(counts)


def _check_shape(name: str, has: Sequence[int], shape: list[int], longest: int) -> None:
    others = [*has[:1], *has[2:]] == shape[:1] + shape[2:]
    is_trimmed = others and len(has) == len(shape) > 1 and 0 < has[1] < shape[1] <= longest
    if list(has) != shape and not is_trimmed:
        raise Damaged(f"its header gives {name} the shape {shape}, but it has {tuple(has)}")


def _member(archive: zipfile.ZipFile, name: str) -> np.ndarray:
    with archive.open(f"{name}.npy") as file:
        try:
            return npy.read_array(file, allow_pickle=False)
        except ValueError as error:
            raise Damaged(f"{name}: {error}") from None


def _whole(archive: zipfile.ZipFile, name: str, shape: list[int], longest: int) -> np.ndarray:
    array = _member(archive, name)
    _check_shape(name, array.shape, shape, longest)
    if list(array.shape) == shape:
        return array
    memory.require({"max_features when you save": math.prod(shape) * array.itemsize})
    return grown(array, shape[1])


def _spooled(archive: zipfile.ZipFile, name: str, shape: list[int], longest: int) -> np.ndarray:
    with archive.open(f"{name}.npy") as file:
        npy.read_magic(file)
        has, by_columns, dtype = npy.read_array_header_1_0(file)
        if by_columns or dtype.hasobject or not is_large(name, shape, dtype):
            return _whole(archive, name, shape, longest)
        _check_shape(name, has, shape, longest)
        array = Spooled(shape, has[1], dtype)
        shutil.copyfileobj(file, array.file)
    return cast(np.ndarray, array)


def _unpack(path: PathLike, archive: zipfile.ZipFile, spool: bool) -> tuple[Plain, Snapshot]:
    if not spool:
        memory.require({"the seeds when you save": sum(x.file_size for x in archive.infolist())})
    if damaged := archive.testzip():
        raise Damaged(f"bad checksum in {damaged}")
    try:
        header = json.loads(_member(archive, "header").tobytes())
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
    read = _spooled if spool else _whole
    return upgraded(header, {k: read(archive, k, v, longest) for k, v in shapes.items()})
