"""Which devices do the work, where the user has named none.

An accelerator takes about as long for a step of one seed as for a step of hundreds, and each call
to it costs more than a CPU needs for the work itself. So it gets only large batches of seeds.
"""

import contextlib
import functools
from collections.abc import Callable
from typing import ParamSpec, TypeAlias

import jax
import loky

from .pytrees import T, is_traced

Device: TypeAlias = jax.Device  # type: ignore[valid-type]
Arguments = ParamSpec("Arguments")

SEEDS_A_CORE = 256  # With so many, an H100 is level with its host's cores.


def cores() -> int:
    """The CPU cores that this process may use, by its affinity and its container's quota."""
    return loky.cpu_count()


def cpus() -> list[Device]:
    """None, if `JAX_PLATFORMS` leaves them out."""
    try:
        return jax.local_devices(backend="cpu")
    except RuntimeError:
        return []


def default_devices(seeds: int = 1) -> list[Device]:
    """For so many seeds side by side. JAX's own `default_device` decides, if it is set."""
    if asked := jax.default_device.value:
        return jax.local_devices(backend=asked) if isinstance(asked, str) else [asked]
    are_many = seeds >= SEEDS_A_CORE and seeds >= SEEDS_A_CORE * cores()  # Counting those is slow.
    if are_many or jax.default_backend() == "cpu" or jax.process_count() > 1:
        return jax.local_devices()
    return cpus() or jax.local_devices()


def platform() -> str:
    """That of the code being traced."""
    asked = jax.default_device.value
    return getattr(asked, "platform", asked) or jax.default_backend()


def on_platform_of(device: Device) -> contextlib.AbstractContextManager:
    """JAX traces a function anew for each default device, so it is set only where it matters."""
    return contextlib.nullcontext() if device.platform == platform() else jax.default_device(device)


def near_host(function: Callable[Arguments, T]) -> Callable[Arguments, T]:
    """For compiled work that is small, or that takes turns with Python."""

    @functools.wraps(function)
    def call(*arguments: Arguments.args, **options: Arguments.kwargs) -> T:
        if platform() == "cpu" or is_traced((arguments, options)):
            return function(*arguments, **options)
        with on_platform_of(default_devices()[0]):
            return function(*arguments, **options)

    return call
