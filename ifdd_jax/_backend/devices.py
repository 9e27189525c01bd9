"""Where seeds run: how they are dealt to processes, groups and devices, and compiled there."""

import dataclasses
import functools
from collections.abc import Callable, Sequence

import jax
import numpy as np
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

from .defaults import Device, cores, cpus, default_devices, on_platform_of
from .executables import kept
from .fusion import COMPILER_OPTIONS, fixed_loops, fused, fuses_on
from .pytrees import T, lane

CPU_GROUP = 32  # Seeds in a group on a CPU: more would push each other out of the cache.
ACCELERATOR_GROUP = 512  # With fewer seeds, a step's time is that of starting its kernels.


@dataclasses.dataclass(frozen=True)
class Placement:
    """This process's devices. A group's seeds are sharded over all of them."""

    devices: tuple[Device, ...]
    fuse: bool  # A whole program is one kernel.
    kernels: bool = False  # A program may call kernels, even where it is not one itself.
    alone: bool = False  # Each device has one seed of a group, and needs no vmap.
    in_turn: bool = False  # A device's seeds run one after another, and none waits for the others.

    @classmethod
    def on(cls, devices: Sequence[Device] | None = None, simple: bool = True) -> "Placement":
        """By default, on one device, for work that is small."""
        devices = tuple(default_devices()[:1] if devices is None else devices)
        if not devices or not any(set(devices) <= set(x) for x in (jax.local_devices(), cpus())):
            raise ValueError(
                f"devices must be some of jax.local_devices(), or of its CPUs, not {devices}"
            )
        return cls(devices, simple and fuses_on(devices[0]))

    @property
    def on_cpu(self) -> bool:
        return self.devices[0].platform == "cpu"

    @functools.cached_property
    def has_fixed_loops(self) -> bool:
        with on_platform_of(self.devices[0]):
            return fixed_loops()

    def unfused(self) -> "Placement":
        """For code that sorts or scatters, and runs too seldom for its speed to matter."""
        return dataclasses.replace(self, fuse=False)

    def uneven(self) -> "Placement":
        """For loops whose length differs much between seeds."""
        return dataclasses.replace(self, in_turn=self.fuse)

    @functools.cached_property
    def sharding(self) -> NamedSharding:
        mesh = Mesh(np.array(self.devices), ("seed",), axis_types=(AxisType.Auto,))
        return NamedSharding(mesh, PartitionSpec("seed"))

    def put(self, tree: T) -> T:
        """Send arrays whose first axis is the seed to the devices."""
        return jax.device_put(tree, self.sharding)

    def share(self, tree: T) -> T:
        """Send arrays that are the same for all seeds."""
        return jax.device_put(tree, NamedSharding(self.sharding.mesh, PartitionSpec()))

    def served_groups(self, seeds: int) -> int:
        """The groups for a learner that discovers on the host, which serves them in turn."""
        each = seeds // (jax.process_count() * len(self.devices) * ACCELERATOR_GROUP)
        return 2 if self.on_cpu else max(2, min(cores(), each))

    def deal(self, seeds: int, processes: int, groups: int | None) -> np.ndarray:
        """[process, group, lane]: the seed in each lane. Spare lanes repeat the last seed."""
        each = -(-seeds // (processes * len(self.devices)))
        if self.alone:
            groups = each
        elif groups is None:  # One thread a core, each with a whole number of groups.
            threads = max(1, min(cores() // len(self.devices), each // 2))
            groups = threads * -(-each // (threads * CPU_GROUP))
        groups = min(groups, each)
        # XLA compiles a batch of one differently, which could change a seed's last bits.
        lanes = len(self.devices) * max(1 if self.alone else 2, -(-each // groups))
        dealt = np.minimum(np.arange(processes * groups * lanes), seeds - 1)
        return dealt.reshape(processes, groups, lanes)


def copied(tree: T) -> T:
    """Arrays that a program may use up."""
    return jax.device_put(tree, may_alias=False)


def _single(function: Callable, axes: tuple) -> Callable:
    """`vmap` for a batch of one."""

    def batch(*arguments: object) -> object:
        own = (x if axis is None else lane(x, 0) for x, axis in zip(arguments, axes, strict=True))
        return lane(function(*own), None)

    return batch


def _in_turn(function: Callable, axes: tuple) -> Callable:
    """`vmap` as a loop."""
    own = axes.count(0)
    return lambda *given: jax.lax.map(lambda x: function(*x, *given[own:]), given[:own])


def program(
    placement: Placement,
    function: Callable,
    static: tuple,
    shared: int = 0,
    donate: int | tuple[int, ...] = (),
) -> Callable:
    """Compile `function(*static, …)`, written for one seed, for a group of seeds.

    Its last `shared` arguments are the same for all seeds.
    """
    details = function, static, shared, donate
    form = placement.fuse, placement.kernels, placement.alone, placement.in_turn
    return kept(functools.partial(_jitted, placement, *details), (form, details))


@functools.lru_cache(maxsize=32)  # Each holds a few megabytes of machine code.
def _jitted(
    placement: Placement,
    function: Callable,
    static: tuple,
    shared: int,
    donate: int | tuple[int, ...],
    suffix: str,
) -> jax.stages.Wrapped:
    def over_seeds(*arguments: object) -> object:
        axes = (0,) * (len(arguments) - shared) + (None,) * shared
        vmap: Callable = _single if placement.alone else _in_turn if placement.in_turn else jax.vmap
        batch = vmap(functools.partial(function, *static), axes)
        batch = fused(batch) if placement.fuse else batch
        if len(placement.devices) > 1:  # Each device loops by itself, with no collective.
            mesh, spec = placement.sharding.mesh, placement.sharding.spec
            specs = tuple(spec if axis == 0 else PartitionSpec() for axis in axes)
            batch = jax.shard_map(batch, mesh=mesh, in_specs=specs, out_specs=spec, check_vma=False)
        with on_platform_of(placement.devices[0]):
            return batch(*arguments)

    over_seeds.__name__ = function.__name__ + suffix
    return jax.jit(
        over_seeds,
        donate_argnums=donate,
        out_shardings=placement.sharding,
        compiler_options=COMPILER_OPTIONS if placement.fuse or placement.kernels else None,
    )
