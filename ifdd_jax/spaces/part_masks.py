"""Masks of an action in parts as arrays, for one state or a batch, on the host or traced."""

import functools
from collections.abc import Callable, Mapping
from types import ModuleType

import jax.numpy as jnp
import numpy as np

from .._backend.pytrees import Array
from . import mask_forms
from .forms import Observation
from .mask_forms import Bit, Joint
from .parts import PartsSpace

Shape = tuple[int, ...]  # of a batch; () for one state


class ByRow(list):
    """A mask for each row of a batch, and not one for each part."""


def _arrays(mask: Observation, convert: Callable[[Observation], Array]) -> Observation:
    """The same structure, with each array or list of numbers converted."""

    def inner(item: Observation) -> Observation:
        is_array = isinstance(item, list) and mask_forms.mask_shape(item, 0) is not None
        return convert(item) if is_array else _arrays(item, convert)

    if isinstance(mask, Joint):
        return Joint(convert(mask.flags))
    if isinstance(mask, Mapping):
        return {key: inner(item) for key, item in mask.items()}
    if isinstance(mask, list | tuple) and len(mask_forms.mask_shape(mask, 0) or ()) != 1:
        return [inner(item) for item in mask]
    return None if mask is None else convert(mask)


def _flags(found: Observation, name: str, xp: ModuleType) -> Array:
    """bool[…, level], from what the parser found."""
    values = xp.asarray(found.value if isinstance(found, Bit) else found)
    if xp is np and values.dtype != bool:
        for value in np.unique(values).tolist():
            mask_forms.checked_flags(Bit(value) if isinstance(found, Bit) else [value], name)
    if isinstance(found, Bit):
        values = 2 * values if values.dtype == bool else values
        return xp.stack([values != 1, values != 0], -1)
    if values.dtype.kind == "f":
        values = xp.where((values == -np.inf).any(0), values == 0, values != 0)
    return xp.moveaxis(values != 0, 0, -1)


def _parsed(parts: PartsSpace, mask: Observation, shape: Shape, xp: ModuleType) -> Array | Joint:
    """bool[…, part, level], or a `Joint`. Each array is of the whole batch, or shared by it."""

    def batch_last(given: Observation, shared: bool) -> Array:
        array, axes = xp.asarray(given), tuple(range(len(shape)))
        if shared or array.ndim <= len(shape) or array.shape[: len(shape)] != shape:
            return array.reshape(*array.shape, *[1] * len(shape))
        return xp.moveaxis(array, axes, tuple(axis - len(shape) for axis in axes))

    def parse(shared: bool) -> list | Joint:
        arrays = _arrays(mask, functools.partial(batch_last, shared=shared))
        return mask_forms.parse_mask(arrays, parts.masked, len(shape))

    try:
        found = parse(shared=False)
    except ValueError:
        found = parse(shared=True)
    if isinstance(found, Joint):
        return Joint(_flags(found.flags, "the combinations", xp))
    masks = []
    for flags, part in zip(found, parts.masked, strict=True):
        flags = xp.ones(part.size, bool) if flags is None else _flags(flags, part.name, xp)
        padding = [(0, 0)] * (flags.ndim - 1) + [(0, max(parts.sizes) - part.size)]
        masks.append(xp.pad(flags, padding))
    return xp.stack(xp.broadcast_arrays(*masks), -2)


def _read(parts: PartsSpace, mask: Observation, shape: Shape, xp: ModuleType) -> Array | Joint:
    """`_parsed`, also from a list with a mask for each row."""
    if mask is None:
        return parts.exists
    if getattr(mask, "shape", ()) == (*shape, *parts.exists.shape) and mask.dtype == bool:
        return mask & xp.broadcast_to(parts.exists, mask.shape)
    if not (shape and isinstance(mask, list) and len(mask) == shape[0]):
        return _parsed(parts, mask, shape, xp)
    readings, errors = [], []
    for read in (_of_rows, _parsed)[: 1 if isinstance(mask, ByRow) else 2]:
        try:
            readings.append(read(parts, mask, shape, xp))
        except ValueError as error:
            errors.append(error)
    if not readings:
        raise errors[-1]
    if len(readings) > 1 and not hasattr(mask[0], "shape") and not _same(*readings):
        raise ValueError(
            "this list could have a mask for each row, or for each part; give an array with the "
            "rows first, or a tuple with an array for each part"
        )
    return readings[-1]


def _same(first: Array | Joint, second: Array | Joint) -> bool:
    return type(first) is type(second) and bool(np.all(np.equal(first, second)))


def _of_rows(parts: PartsSpace, rows: list, shape: Shape, xp: ModuleType) -> Array | Joint:
    each = [_read(parts, row, shape[1:], xp) for row in rows]
    if any(isinstance(row, Joint) for row in each):
        return Joint(xp.stack([_combinations(parts, row) for row in each]))
    return xp.stack(each)


def _combinations(parts: PartsSpace, read: Array | Joint) -> Array:
    if isinstance(read, Joint):
        return read.flags
    return read[..., np.arange(len(parts)), parts.joint].min(-1)


def _numpy_levels(legal: Observation) -> Observation:
    """A user's function takes `chosen` as an array."""
    return (lambda chosen: legal(np.array(chosen, np.int32))) if callable(legal) else legal


def by_part(parts: PartsSpace, legal: Observation, chosen: Array, xp: ModuleType = np) -> Array:
    """bool[…, part, level]: the levels that are open after those `chosen[…, part]`.

    `legal` is a mask in any form, or a function from `chosen` to one.
    """
    mask, shape = legal(chosen.copy()) if callable(legal) else legal, chosen.shape[:-1]
    if xp is np and not shape and mask is not None:
        found = np.zeros(parts.exists.shape, bool)
        each = mask_forms.open_levels(mask, parts.masked, chosen.tolist())
        found[parts.exists] = [flag for flags in each for flag in flags]
        return found
    read = _read(parts, mask, shape, xp)
    if isinstance(read, Joint):
        agrees = ((parts.joint == chosen[..., None, :]) | (chosen[..., None, :] < 0)).all(-1)
        has = parts.joint[..., None] == np.arange(max(parts.sizes))
        read = xp.tensordot(read.flags & agrees, has, 1)
    return xp.broadcast_to(read, (*shape, *parts.exists.shape))


def in_jax(parts: PartsSpace, mask: Observation) -> Array:
    """bool[part, level], from what a JAX environment gives for one state."""
    if isinstance(read := _read(parts, mask, (), jnp), Joint):
        raise ValueError("the legal actions must be one mask a part, not one of the combinations")
    return read


def jointly(parts: PartsSpace, legal: Observation, shape: Shape = (), xp: ModuleType = np) -> Array:
    """bool[…, combination], from the same forms."""
    if xp is np and not shape:
        return np.array(mask_forms.open_combinations(_numpy_levels(legal), parts.masked))
    if not callable(legal):
        flags = _combinations(parts, _read(parts, legal, shape, xp))
        return xp.broadcast_to(flags, (*shape, parts.count))

    @functools.cache
    def after(before: tuple[int, ...]) -> Array:
        chosen = np.array([*before, *[-1] * (len(parts) - len(before))], np.int32)
        return by_part(parts, legal, np.broadcast_to(chosen, (*shape, len(parts))), xp)

    each = (
        [after(tuple(x[:p]))[..., p, x[p]] for p in range(len(x))] for x in parts.joint.tolist()
    )
    return xp.stack([xp.stack(flags).all(0) for flags in each], -1)


def depends_on_chosen(parts: PartsSpace, legal: Observation, shape: Shape = ()) -> bool:
    """Whether a part's mask may change with the earlier parts."""
    return callable(legal) or isinstance(_read(parts, legal, shape, np), Joint)


def refuse_ambiguous(parts: PartsSpace, mask: Observation, name: str) -> None:
    """With two parts, a table of the combinations can have the shape of stacked masks."""
    could_be_both = parts.sizes == parts.exists.shape and max(parts.sizes) > 2
    if could_be_both and mask_forms.mask_shape(mask, 0) == parts.sizes:
        raise ValueError(
            f"the action mask {name} has the shape {parts.sizes}, so it could be a padded row for "
            "each part or a table of the combinations; give a tuple with each part's own flags, "
            "or flatten the table"
        )
