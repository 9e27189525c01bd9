"""Compile a whole loop as one CPU kernel.

XLA's CPU runtime starts each of a step's hundred small operations separately, and hands them
from thread to thread. That is ten times slower for a few seeds, and slower on two cores than on
one. It can instead compile a marked call into one function, as it does for its own small loops,
provided that the call holds only simple operations. A scatter is not one, so `scatter` here turns
into a loop inside such a call.
"""

import contextlib
import contextvars
import functools
import logging
import os
from collections.abc import Callable, Iterator, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.xla_metadata import set_xla_metadata
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn
from jax.typing import ArrayLike

from .defaults import Device, cpus, platform
from .pytrees import InPlace, T

# What an environment may use and still be fused; anything else takes XLA's usual path.
_SIMPLE = frozenset(
    """abs add and argmax argmin atan2 bitcast_convert_type broadcast_in_dim ceil clamp clz
    concatenate cond convert_element_type copy cos custom_jvp_call div dynamic_slice eq erf_inv exp
    floor gather ge gt integer_pow iota is_finite jit le log log1p logistic lt max min mul ne neg
    nextafter not or pad pow random_bits random_fold_in random_split random_unwrap random_wrap
    reduce_and reduce_max reduce_min reduce_or reduce_sum rem reshape rev round rsqrt select_n
    shift_left shift_right_arithmetic shift_right_logical sign sin slice split sqrt square squeeze
    stack stop_gradient sub tan tanh transpose unstack xor""".split()  # noqa: SIM905
)
# What the loops of `ops` and `scatter` turn into.
_LOOPS = frozenset({"custom_vmap_call", "dynamic_update_slice", "scan", "while"})
# Large reductions would otherwise go to a library, which a kernel cannot call.
COMPILER_OPTIONS = {"xla_cpu_experimental_ynn_fusion_type": ""}
LARGE_REDUCTION = 4096  # elements
_COMBINE: dict[str, Callable] = {"set": lambda old, new: new, "add": jnp.add, "min": jnp.minimum}
_fusing = contextvars.ContextVar("fusing", default=False)


def _equations(jaxpr: Jaxpr | ClosedJaxpr) -> Iterator[JaxprEqn]:
    for equation in jaxpr.eqns:
        yield equation
        for inner in jax.tree.leaves(list(equation.params.values())):
            if hasattr(inner, "eqns"):
                yield from _equations(inner)


@contextlib.contextmanager
def _inside_kernel() -> Iterator[None]:
    token = _fusing.set(True)
    try:
        yield
    finally:
        _fusing.reset(token)


def in_kernel() -> bool:
    """Whether the code being traced will be part of a fused call."""
    return _fusing.get()


def _largest_reduction(equations: Sequence[JaxprEqn]) -> int:
    reductions = (x for x in equations if x.primitive.name.startswith("reduce_"))
    return max((getattr(x.invars[0].aval, "size", 0) for x in reductions), default=0)


def obstacles(
    function: Callable, *arguments: object, loops: bool = False, options: bool = True
) -> list[str]:
    """What keeps a function from being part of a fused call, with `COMPILER_OPTIONS` or without."""
    with _inside_kernel():
        jaxpr = jax.make_jaxpr(function)(*arguments)
    equations = list(_equations(jaxpr))
    found = sorted({x.primitive.name for x in equations} - (_SIMPLE | _LOOPS if loops else _SIMPLE))
    if any(not x.size for x in jaxpr.out_avals):
        found.append("an empty array")
    if not options and _largest_reduction(equations) >= LARGE_REDUCTION:
        found.append("a large reduction")
    return found


@functools.cache
def _xla_fuses() -> bool:
    """Whether this XLA still keeps a marked call whole, which is no stable interface."""
    try:
        probe = jax.jit(fused(jnp.negative), compiler_options=COMPILER_OPTIONS)
        text = probe.lower(np.zeros(2, np.float32)).compile().as_text() or ""
        why = None if " call(" in text and "xla_cpu_small_call" in text else "it ignores the mark"
    except jax.errors.JaxRuntimeError as error:
        why = str(error)
    if why:
        logging.getLogger("ifdd_jax").warning(
            f"JAX {jax.__version__} cannot compile a loop as one kernel ({why}), so learning is "
            "several times slower; JAX 0.10 to 0.12 can"
        )
    return not why


def fuses_on(device: Device) -> bool:
    """Whether to fuse at all. `IFDD_JAX_FUSE=0` in the environment takes XLA's usual path."""
    usual = os.environ.get("IFDD_JAX_FUSE") == "0" or os.environ.get("IFDD_JAX_LOOPS") == "fixed"
    if device.platform != "cpu" or usual:
        return False
    with jax.default_device(device):
        return _xla_fuses()


def _fuses_here() -> bool:
    return platform() == "cpu" and not in_kernel() and fuses_on(cpus()[0])


def fixed_loops() -> bool:
    """Whether no loop or branch should depend on data, since an accelerator would wait there.

    `IFDD_JAX_LOOPS=fixed` in the environment selects that form on a CPU.
    """
    asked = os.environ.get("IFDD_JAX_LOOPS") == "fixed"
    return not in_kernel() and (asked or platform() != "cpu")


@jax.jit
def _touch(leaf: jax.Array) -> jax.Array:
    if jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key):
        leaf = jax.random.key_data(leaf)
    return leaf[(0,) * leaf.ndim].astype(jnp.float32)


def _is_in_place(part: object) -> bool:
    return isinstance(part, InPlace)


def _to_touch(arguments: tuple, result: object) -> Iterator[jax.Array]:
    """All arrays but the large ones that are updated in place, which a reading would copy."""
    returned = list(filter(_is_in_place, jax.tree.leaves(result, is_leaf=_is_in_place)))
    for part in jax.tree.leaves(arguments, is_leaf=_is_in_place):
        leaves, structure = jax.tree.flatten(part)
        alike = (x for x in returned if jax.tree.structure(x) == structure)  # type: ignore[operator]
        successor = next(alike, part)
        for old, new in zip(leaves, jax.tree.leaves(successor), strict=True):
            if new is old or old.size <= 1024:
                yield old


def fused(function: Callable[..., T]) -> Callable[..., T]:
    """Mark each call of `function` to be compiled as one kernel. Needs `COMPILER_OPTIONS`.

    XLA aborts the process if a kernel has a parameter that nothing reads. So the kernel reads each
    of its arguments, and `function` must not close over traced values.
    """

    def marked(*arguments: object) -> T:
        if in_kernel():
            return function(*arguments)

        def kernel(*arguments: object) -> tuple:
            result = function(*arguments)
            return result, sum(map(_touch, _to_touch(arguments, result)))

        # XLA would copy a constant argument into the kernel, and leave its parameter unread.
        opaque = jax.lax.optimization_barrier(arguments)
        with _inside_kernel():
            result, witness = jax.jit(kernel)(*opaque)
        # Marking one result marks the call that made it, and the barrier keeps that result alive.
        witness = set_xla_metadata(witness, xla_cpu_small_call="true", inlineable="false")
        return jax.lax.optimization_barrier((result, witness))[0]

    return marked


def _fused_if_possible(function: Callable[..., T]) -> Callable[..., T]:
    """Each `vmap` around it goes inside the kernel."""

    @jax.custom_batching.custom_vmap
    def call(*arguments: object) -> T:
        is_simple = not obstacles(function, *arguments, loops=True, options=False)
        return (fused(function) if is_simple else function)(*arguments)

    @call.def_vmap
    def over_lanes(size: int, batched: Sequence, *arguments: object) -> tuple[T, T]:
        axes = jax.tree.map(lambda has_axis: 0 if has_axis else None, tuple(batched))
        batch = _fused_if_possible(jax.vmap(function, axes, axis_size=size))
        result = batch(*jax.tree.map(jnp.asarray, arguments))
        return result, jax.tree.map(lambda _: True, result)

    return call


def fused_in_any_program(function: Callable[..., T]) -> Callable[..., T]:
    """`fused` for a user's `jit`, which lacks `COMPILER_OPTIONS`, and may vmap or differentiate.

    A batch that is too large for that runs as usual, since it shares the cost of each operation.
    """
    marked = jax.custom_jvp(_fused_if_possible(function))
    marked.defjvp(functools.partial(jax.jvp, function))
    return lambda *arguments: (marked if _fuses_here() else function)(*arguments)


def _all_batched(size: int, batched: Sequence, arguments: Sequence) -> tuple:
    def spread(x: jax.Array, has_axis: bool) -> jax.Array:
        return x if has_axis else jnp.broadcast_to(x, (size, *x.shape))

    return jax.tree.map(spread, tuple(arguments), tuple(batched))


def _merge_axes(tree: T) -> T:
    return jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), tree)


def lane_by_lane(search: Callable, tables: tuple, item: object) -> jax.Array:
    """`search(tables, lane, item)`, where `lane` is a tuple of indices to put first in each table.

    Inside a kernel, vmapped lanes take turns, so that each stops when its own search is done.
    """
    if not _fusing.get():
        return search(tables, (), item)

    @jax.custom_batching.custom_vmap
    def loop(tables: tuple, lanes: jax.Array, items: object) -> jax.Array:
        return jax.lax.map(lambda x: search(tables, (x[0],), x[1]), (lanes, items))

    @loop.def_vmap
    def loop_over_lanes(size: int, batched: Sequence, tables: tuple, *rest: object) -> tuple:
        lanes, items = _all_batched(size, batched[1:], rest)
        if any(batched[0]):
            tables = _all_batched(size, batched[0], tables)
            lanes += tables[0].shape[1] * jax.lax.broadcasted_iota(jnp.int32, lanes.shape, 0)
            tables = _merge_axes(tables)
        found = loop(tables, *_merge_axes((lanes, items)))
        return found.reshape(size, -1, *found.shape[1:]), True

    tables, items = jax.tree.map(lambda x: x[None], (tables, item))
    return loop(tables, jnp.zeros(1, jnp.int32), items)[0]


def _wanted(index: Sequence[jax.Array]) -> jax.Array:
    return functools.reduce(jnp.bitwise_or, index) >= 0


@functools.cache
def _scatter_loop(operation: str) -> Callable:
    @jax.custom_batching.custom_vmap
    def loop(array: jax.Array, index: tuple, values: jax.Array) -> jax.Array:
        rest = array.shape[len(index) :]

        def write(i: jax.Array, array: jax.Array) -> jax.Array:
            pick = functools.partial(jax.lax.dynamic_index_in_dim, allow_negative_indices=False)
            *start, value = (pick(x, i, keepdims=False) for x in (*index, values))
            wanted = _wanted(start)
            start = [x.astype(jnp.uint32) for x in start] + [jnp.uint32(0)] * len(rest)
            shape = (1,) * len(index) + rest
            old = jax.lax.dynamic_slice(array, start, shape, allow_negative_indices=False)
            new = _COMBINE[operation](old, value.reshape(shape))
            new = new if operation == "add" else jnp.where(wanted, new, old)
            return jax.lax.dynamic_update_slice(array, new, start, allow_negative_indices=False)

        return jax.lax.fori_loop(0, len(values), write, array)

    @loop.def_vmap
    def loop_over_lanes(size: int, batched: Sequence, *arguments: object) -> tuple[jax.Array, bool]:
        array, index, values = _all_batched(size, batched, arguments)
        index = jax.lax.broadcasted_iota(jnp.int32, index[0].shape, 0), *index
        return loop(array, *_merge_axes((index, values))), True

    return loop


def scatter(operation: str, array: jax.Array, index: tuple, values: ArrayLike) -> jax.Array:
    """`array.at[index].set(values)`, or `add` or `min`, skipping entries with an index of -1."""
    if not _fusing.get():
        at = array.at[index]
        return getattr(at, operation)(values, mode="drop", wrap_negative_indices=False)
    parts, rest = jnp.broadcast_arrays(*index), array.shape[len(index) :]
    values = jnp.broadcast_to(jnp.asarray(values, array.dtype), parts[0].shape + rest)
    flat = tuple(part.reshape(-1).astype(jnp.int32) for part in parts)
    values = values.reshape(-1, *rest)
    if operation == "add":  # Adding nothing is quicker than an unpredictable branch.
        values = jnp.where(_wanted(flat).reshape(-1, *(1,) * len(rest)), values, 0)
    return _scatter_loop(operation)(array, flat, values)
