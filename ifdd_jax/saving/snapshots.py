"""Learners as flat dictionaries of named arrays, each with the seed as its first axis."""

import functools
from collections.abc import Callable, Sequence

import jax
import numpy as np

from .._backend.pytrees import Array, T, fields_marked
from ..experience.steps import Steps, View
from ..experience.transitions import Transitions
from ..features.base import Features, Snapshot, Table
from ..spaces.problem import Problem
from .layout import map_saved


def _is_key(x: Array) -> bool:
    return jax.dtypes.issubdtype(x.dtype, jax.dtypes.prng_key)


def flatten(tree: object, prefix: str = "") -> Snapshot:
    """The arrays of a tree that are saved, by names such as `model.table.count`."""
    found: Snapshot = {}

    def note(name: str, array: Array) -> Array:
        found[name] = jax.random.key_data(array) if _is_key(array) else array
        return array

    map_saved(note, tree, prefix)
    return found


def _saved(snapshot: Snapshot, name: str) -> Array:
    if name not in snapshot:
        raise ValueError(f"the saved run lacks {name!r}; was it saved with other code?")
    return snapshot[name]


def unflatten(like: T, snapshot: Snapshot, prefix: str = "") -> T:
    """The inverse of `flatten`, given a tree of the same structure."""
    return map_saved(lambda name, _: _saved(snapshot, name), like, prefix)


def transitions(snapshot: Snapshot, prefix: str) -> Transitions:
    like = Transitions(Steps(View(0, 0), 0, 0, 0, 0, View(0, 0)), 0)  # type: ignore[arg-type]
    return unflatten(like, snapshot, prefix)


def overlay(fresh: T, snapshot: Snapshot, prefix: str = "") -> T:
    """Write saved arrays over the start of a fresh state's, whose tables may be larger."""

    def write(name: str, leaf: Array) -> Array:
        saved = _saved(snapshot, name)
        if _is_key(leaf):
            return jax.random.wrap_key_data(saved, impl=jax.random.key_impl(leaf))  # type: ignore[arg-type]
        array = np.array(leaf)
        array[tuple(map(slice, saved.shape))] = saved
        return array

    return map_saved(write, fresh, prefix)


@functools.partial(jax.jit, static_argnums=1)
def _reindexed(table: Table, axes: int) -> Table:
    rebuild: Callable = type(table).reindexed
    for _ in range(axes):
        rebuild = jax.vmap(rebuild)
    return rebuild(table)


def reindexed(table: Table) -> Table:
    """A table with its indexes rebuilt, whatever its leading axes."""
    if not (indexes := fields_marked(table, "derived")):
        return table
    return _reindexed(table.replace(**dict.fromkeys(indexes)), np.ndim(table.count))


def read_table(
    features: Features, problem: Problem, snapshot: Snapshot, axes: int | None = None
) -> Table:
    """The table of a snapshot, without its indexes. Given its leading `axes`, check its shapes."""
    scalars = jax.tree.map(lambda _: np.float32(0), (features, 0))
    shape = problem.sizes, len(problem.action_names)
    like = jax.eval_shape(lambda features, value: features.init(*shape, value), *scalars)
    like = like.replace(**dict.fromkeys(fields_marked(like, "derived")))
    table = unflatten(like, snapshot, "model.table")
    if axes is not None:
        for name, wanted in ((k, v.shape) for k, v in flatten(like, "model.table").items()):
            if snapshot[name].shape[axes:] != wanted:
                raise TypeError(f"its settings give {name} the shape {wanted}")
    return table


def padded(array: np.ndarray, shape: Sequence[int]) -> np.ndarray:
    missing = [(0, wanted - has) for wanted, has in zip(shape, array.shape, strict=True)]
    return array if array.shape == tuple(shape) else np.pad(array, missing)


def join(parts: Sequence[Snapshot]) -> Snapshot:
    """All seeds of all parts, on the host. Short arrays get zeros."""
    joined: Snapshot = {}
    for name in parts[0]:
        pieces = [np.asarray(part[name]) for part in parts]
        shape = np.max([piece.shape for piece in pieces], axis=0)
        joined[name] = np.concatenate([padded(piece, shape) for piece in pieces])
    return joined
