"""Compile a whole loop as one CPU kernel.

XLA's CPU runtime starts each of a step's hundred small operations separately, and hands them
from thread to thread. That is ten times slower for a few seeds, and slower on two cores than on
one. It can instead compile a marked call into one function, as it does for its own small loops,
provided that the call holds only simple operations. A scatter is not one, so `scatter` here turns
into a loop inside such a call.
"""

import contextvars
import functools
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
from jax.experimental.xla_metadata import set_xla_metadata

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
# Large reductions would otherwise go to a library, which a kernel cannot call.
COMPILER_OPTIONS = {"xla_cpu_experimental_ynn_fusion_type": ""}
_COMBINE = {"set": lambda old, new: new, "add": jnp.add, "min": jnp.minimum}
_fusing = contextvars.ContextVar("fusing", default=False)


def _primitives(jaxpr: Any) -> Iterator[str]:
    for equation in jaxpr.eqns:
        yield equation.primitive.name
        for inner in jax.tree.leaves(list(equation.params.values())):
            if hasattr(inner, "eqns"):
                yield from _primitives(inner)


def is_simple(function: Callable, *arguments: Any) -> bool:
    """Whether a function that is not ours can be part of a fused call."""
    return _SIMPLE.issuperset(_primitives(jax.make_jaxpr(function)(*arguments)))


def fused(function: Callable) -> Callable:
    """Mark each call of `function` to be compiled as one kernel. Needs `COMPILER_OPTIONS`."""

    def marked(*arguments: Any) -> Any:
        token = _fusing.set(True)
        try:
            leaves, tree = jax.tree.flatten(jax.jit(lambda *x: function(*x))(*arguments))
        finally:
            _fusing.reset(token)
        # Marking one result marks the call that made it.
        leaves[-1] = set_xla_metadata(leaves[-1], xla_cpu_small_call="true", inlineable="false")
        return jax.tree.unflatten(tree, leaves)

    return marked


@functools.cache
def _scatter_loop(operation: str) -> Callable:
    @jax.custom_batching.custom_vmap
    def loop(array: jax.Array, index: tuple, values: jax.Array) -> jax.Array:
        rest = array.shape[len(index) :]

        def write(i: jax.Array, array: jax.Array) -> jax.Array:
            pick = functools.partial(jax.lax.dynamic_index_in_dim, allow_negative_indices=False)
            *start, value = (pick(x, i, keepdims=False) for x in (*index, values))
            wanted = functools.reduce(jnp.bitwise_or, start) >= 0
            start += [jnp.int32(0)] * len(rest)
            shape = (1,) * len(index) + rest
            old = jax.lax.dynamic_slice(array, start, shape, allow_negative_indices=False)
            new = jnp.where(wanted, _COMBINE[operation](old, value.reshape(shape)), old)
            return jax.lax.dynamic_update_slice(array, new, start, allow_negative_indices=False)

        return jax.lax.fori_loop(0, len(values), write, array)

    @loop.def_vmap
    def loop_over_lanes(size: int, batched: Any, *arguments: Any) -> tuple[jax.Array, bool]:
        array, index, values = jax.tree.map(
            lambda x, has: x if has else jnp.broadcast_to(x, (size, *x.shape)),
            arguments,
            tuple(batched),
        )
        index = jax.lax.broadcasted_iota(jnp.int32, index[0].shape, 0), *index
        flat = jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), (index, values))
        return loop(array, *flat), True

    return loop


def scatter(operation: str, array: jax.Array, index: tuple, values: Any) -> jax.Array:
    """`array.at[index].set(values)`, or `add` or `min`, skipping entries with an index of -1."""
    if not _fusing.get():
        at = array.at[index]
        return getattr(at, operation)(values, mode="drop", wrap_negative_indices=False)
    parts, rest = jnp.broadcast_arrays(*index), array.shape[len(index) :]
    values = jnp.broadcast_to(jnp.asarray(values, array.dtype), parts[0].shape + rest)
    flat = tuple(part.reshape(-1).astype(jnp.int32) for part in parts)
    return _scatter_loop(operation)(array, flat, values.reshape(-1, *rest))
