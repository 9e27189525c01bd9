"""Refuse what cannot fit, before any of it is allocated."""

from collections.abc import Mapping, Sequence

import psutil

from .fusion import Device


def require(needs: Mapping[str, float], devices: Sequence[Device] = ()) -> None:
    """`needs` gives bytes by the setting that would lower them."""
    limits = {"this machine": psutil.virtual_memory().available}
    accelerators = [(device.memory_stats() or {}).get("bytes_limit") for device in devices]
    if accelerators and all(accelerators):
        limits["its accelerators"] = sum(accelerators)
    total, place = sum(needs.values()), min(limits, key=limits.__getitem__)
    if total > limits[place]:
        raise ValueError(
            f"this needs about {total / 1e9:,.1f} GB of memory, and {limits[place] / 1e9:,.1f} GB "
            f"is free on {place}; lower {max(needs, key=needs.__getitem__)}"
        )
