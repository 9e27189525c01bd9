"""Memory on the host: refuse what cannot fit, and take no more than is used."""

import contextlib
import math
import mmap
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import psutil
from numpy.typing import DTypeLike

from .defaults import Device

# The files with a group's limit and its use, in versions 2 and 1 of Linux's control groups.
_CGROUPS = {
    "": ("", "memory.max", "memory.current"),
    "memory": ("memory", "memory.limit_in_bytes", "memory.usage_in_bytes"),
}


def cgroup_room(root: Path = Path("/")) -> float:
    """The bytes left under the limits of a container or a scheduler's job."""
    room, listing = math.inf, root / "proc/self/cgroup"
    for line in listing.read_text().splitlines() if listing.exists() else []:
        _, controller, group = line.split(":", 2)
        if controller not in _CGROUPS:
            continue
        mount, limit, use = _CGROUPS[controller]
        for level in (Path(group), *Path(group).parents):
            folder = root / "sys/fs/cgroup" / mount / level.relative_to("/")
            with contextlib.suppress(OSError, ValueError):  # There is none here, or it is "max".
                most, used = (int((folder / name).read_text()) for name in (limit, use))
                cached = re.findall(r"inactive_file (\d+)", (folder / "memory.stat").read_text())
                room = min(room, most - used + max(map(int, cached), default=0))
    return room


def sparse_zeros(shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    """For a table that stays mostly empty. NumPy would clear 2 MB wherever a seed first writes."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    pages = mmap.mmap(-1, max(size, 1), access=mmap.ACCESS_COPY)
    return np.frombuffer(pages, dtype, math.prod(shape)).reshape(shape)


def require(needs: Mapping[str, float], devices: Sequence[Device] = ()) -> None:
    """`needs` gives bytes by the setting that would lower them."""
    limits = {"this machine": min(psutil.virtual_memory().available, cgroup_room())}
    accelerators = [(device.memory_stats() or {}).get("bytes_limit") for device in devices]
    if accelerators and all(accelerators):
        limits["its accelerators"] = sum(accelerators)
    total, place = sum(needs.values()), min(limits, key=limits.__getitem__)
    if total > limits[place]:
        raise ValueError(
            f"this needs about {total / 1e9:,.1f} GB of memory, and {limits[place] / 1e9:,.1f} GB "
            f"is free on {place}; lower {max(needs, key=needs.__getitem__)}"
        )
