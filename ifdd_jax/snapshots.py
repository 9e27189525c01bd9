"""Learners as flat dictionaries of named arrays, each with the seed as its first axis."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

Snapshot = dict[str, Any]


def _name(prefix: str, path: tuple) -> str:
    return ".".join(filter(None, [prefix, jax.tree_util.keystr(path, simple=True, separator=".")]))


def _is_key(x: Any) -> bool:
    return jax.dtypes.issubdtype(x.dtype, jax.dtypes.prng_key)


def flatten(tree: Any, prefix: str = "") -> Snapshot:
    """Name each leaf by its path, such as `model.table.count`."""
    return {
        _name(prefix, path): jax.random.key_data(leaf) if _is_key(leaf) else leaf
        for path, leaf in jax.tree.leaves_with_path(tree)
    }


def unflatten(like: Any, snapshot: Snapshot, prefix: str = "") -> Any:
    """The inverse of `flatten`, given a tree of the same structure."""
    return jax.tree.map_with_path(lambda path, _: snapshot[_name(prefix, path)], like)


def overlay(fresh: Any, snapshot: Snapshot) -> Any:
    """Write saved arrays over the start of a fresh state's, whose tables may be larger."""

    def write(path: tuple, leaf: jax.Array) -> Any:
        saved = snapshot[_name("", path)]
        if _is_key(leaf):
            return jax.random.wrap_key_data(saved, impl=jax.random.key_impl(leaf))
        array = np.array(leaf)
        array[tuple(map(slice, saved.shape))] = saved
        return array

    return jax.tree.map_with_path(write, fresh)


def select(snapshot: Snapshot, seeds: Any) -> Snapshot:
    """Some of the seeds."""
    return {name: array[seeds] for name, array in snapshot.items()}


def _pad(array: np.ndarray, shape: Sequence[int]) -> np.ndarray:
    missing = [(0, wanted - has) for wanted, has in zip(shape, array.shape, strict=True)]
    return array if array.shape == tuple(shape) else np.pad(array, missing)


def join(parts: Sequence[Snapshot]) -> Snapshot:
    """All seeds of all parts, and of all processes, on the host. Short arrays get zeros."""
    joined = {}
    for name in parts[0]:
        pieces = [np.asarray(part[name]) for part in parts]
        shape = np.max([piece.shape for piece in pieces], axis=0)
        joined[name] = np.concatenate([_pad(piece, shape) for piece in pieces])
    if jax.process_count() == 1:
        return joined
    shapes = everywhere({name: np.array(array.shape, np.int32) for name, array in joined.items()})
    padded = {name: _pad(array, shapes[name].max(axis=0)) for name, array in joined.items()}
    return {name: np.concatenate(pieces) for name, pieces in everywhere(padded).items()}


def everywhere(tree: Any) -> Any:
    """Each process's copy of `tree`, stacked along a new first axis."""
    if jax.process_count() == 1:
        return jax.tree.map(lambda x: np.asarray(x)[None], tree)
    from jax.experimental import multihost_utils

    return multihost_utils.process_allgather(tree)
