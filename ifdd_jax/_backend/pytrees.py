"""Dataclasses of arrays, and what is done to whole trees of them."""

import dataclasses
from collections.abc import Sequence
from typing import Any, TypeVar, dataclass_transform

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

T = TypeVar("T")

Array = jax.Array | np.ndarray
"""An array on a device or on the host."""

AnyArray = TypeVar("AnyArray", jax.Array, np.ndarray)
"""Either, but the same throughout."""


class InPlace:
    """Marks a tree whose large arrays compiled code updates where they lie."""


def static(*, default: object = dataclasses.MISSING) -> Any:
    """A field of `arrays` that shapes the computation, and is no array."""
    return dataclasses.field(default=default, metadata={"static": True})


def derived() -> Any:
    """A field of `arrays` that follows from the others, such as an index. It is never saved."""
    return dataclasses.field(metadata={"derived": True})


@dataclass_transform(frozen_default=True, field_specifiers=(static, derived))
def arrays(cls: type[T]) -> type[T]:
    """Make a frozen dataclass that is a pytree; fields marked with `static` are not leaves."""
    return jax.tree_util.register_dataclass(dataclasses.dataclass(frozen=True, eq=False)(cls))


def fields_marked(tree: object, mark: str | None) -> list[str]:
    """The `"static"` or the `"derived"` fields of an `arrays`; with None, all the others."""
    marks = {
        field.name: next((m for m in ("static", "derived") if m in field.metadata), None)
        for field in dataclasses.fields(tree)  # type: ignore[arg-type]
    }
    return [name for name, its in marks.items() if its == mark]


def select(condition: ArrayLike, new: T, old: T) -> T:
    """`new` if `condition`, else `old`, for whole pytrees."""
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), new, old)


def lane(tree: T, which: object) -> T:
    """Index every array of a tree along its first axis."""
    return jax.tree.map(lambda x: x[which], tree)


def laid_over(fresh: Array, earlier: Array) -> jax.Array:
    """`fresh`, with `earlier` written over it where their shapes overlap."""
    both = tuple(slice(min(m, n)) for m, n in zip(fresh.shape, earlier.shape, strict=True))
    return jnp.asarray(fresh).at[both].set(jnp.asarray(earlier[both], fresh.dtype))


def is_traced(tree: object) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


def stacked(trees: Sequence[T]) -> T:
    """The inverse of `lane`, on the host."""
    return jax.tree.map(lambda *leaves: np.stack(leaves), *trees)
