"""The forms in which masks of an action in parts are written, and their one parser.

`export.py` copies this file, so it uses the standard library alone. The parser goes by structure,
and never by values, so it also takes traced arrays. Their last `batch` axes are those of a batch.
"""

from collections.abc import Mapping, Sequence
from itertools import accumulate, product
from math import inf, prod
from typing import Any, NamedTuple


class MaskedPart(NamedTuple):
    """What the parser knows of one part of an action."""

    name: str
    size: int
    path: tuple  # the keys and indices that lead to it in an action
    is_bit: bool  # of a MultiBinary space


class Joint(NamedTuple):
    """A flag for each combination of the parts, with the last part changing fastest."""

    flags: Any


class Bit(NamedTuple):
    """A bit's mask as one value. Gymnasium's 0 and 1 fix it, 2 frees it; a bool lets it be on."""

    value: Any


def mask_shape(mask: Any, batch: int) -> tuple | None:
    """The shape of an array or of nested lists; None if they are ragged or have gaps."""
    if hasattr(mask, "shape"):
        return tuple(mask.shape[: len(mask.shape) - batch])
    if not isinstance(mask, list | tuple):
        return None if mask is None or isinstance(mask, Mapping) else ()
    if mask and isinstance(mask[0], int | float):
        return (len(mask),)
    shapes = {mask_shape(item, batch) for item in mask}
    inner = shapes.pop() if len(shapes) == 1 else None
    return None if inner is None else (len(mask), *inner)


def mask_entries(mask: Any, batch: int) -> Any:
    """The entries of a rectangular mask along one axis."""
    if hasattr(mask, "shape"):
        shape = mask_shape(mask, batch) or ()
        return mask.reshape(prod(shape), *mask.shape[len(shape) :])
    if not isinstance(mask, list | tuple):
        return [mask]
    if isinstance(mask[0], int | float):
        return mask
    return [entry for item in mask for entry in mask_entries(item, batch)]


def _of_branches(mask: Any, parts: Sequence[MaskedPart], depth: int, batch: int) -> list | None:
    """`masks_by_part`, if the mask is nested as the action is."""
    branches: dict[object, list[MaskedPart]] = {}
    for part in parts:
        if len(part.path) <= depth:
            return None
        branches.setdefault(part.path[depth], []).append(part)
    if isinstance(mask, Mapping):
        items = [mask.get(key) for key in branches] if mask.keys() <= branches.keys() else []
    else:
        items = list(mask) if len(mask) == len(branches) else []
    found = [
        masks_by_part(item, inner, batch, depth + 1)
        for item, inner in zip(items, branches.values(), strict=False)
    ]
    return [x for each in found for x in each or ()] if found and None not in found else None


def masks_by_part(
    mask: Any, parts: Sequence[MaskedPart], batch: int = 0, depth: int = 0
) -> list | None:
    """For each part its flags, a `Bit`, or None if it is free. None if no form fits."""
    sizes, shape = [part.size for part in parts], mask_shape(mask, batch)
    if mask is None:
        return [None] * len(parts)
    if isinstance(mask, Mapping) and mask.keys() <= {part.name for part in parts}:
        named = [masks_by_part(mask.get(x.name), [x], batch, len(x.path)) for x in parts]
        if None not in named:
            return [x for each in named for x in each or ()]
    if isinstance(mask, Mapping):
        return _of_branches(mask, parts, depth, batch)
    if shape is not None and prod(shape) == len(parts) and all(part.is_bit for part in parts):
        return [Bit(value) for value in mask_entries(mask, batch)]
    if shape == ():
        return None
    if len(mask) == len(parts):  # listed, or stacked and padded
        pairs = list(zip(mask, sizes, strict=True))
        if all(x is None or mask_shape(x, batch) in ((n,), (max(sizes),)) for x, n in pairs):
            return [None if x is None else x[:n] for x, n in pairs]
    if (shape is None or len(shape) > 1) and (nested := _of_branches(mask, parts, depth, batch)):
        return nested
    if shape is not None and prod(shape) == sum(sizes):  # joined
        entries = mask_entries(mask, batch)
        return [entries[end - n : end] for n, end in zip(sizes, accumulate(sizes), strict=True)]
    return None


def parse_mask(mask: Any, parts: Sequence[MaskedPart], batch: int = 0) -> list | Joint:
    """`masks_by_part`, or else a mask over all combinations."""
    if isinstance(mask, Joint):
        return mask
    if (found := masks_by_part(mask, parts, batch)) is not None:
        return found
    sizes, shape = [part.size for part in parts], mask_shape(mask, batch)
    if shape is not None and [n for n in shape if n != 1] in (
        [prod(sizes)],
        [n for n in sizes if n != 1],
    ):
        return Joint(mask_entries(mask, batch))
    if isinstance(mask, list | tuple) and len(mask) == len(parts) and len(shape or ()) != 1:
        for item, part in zip(mask, parts, strict=True):
            if masks_by_part(item, [part], batch, len(part.path)) is None:
                raise ValueError(
                    f"the mask of {part.name!r} must have {part.size} flags, not the shape "
                    f"{mask_shape(item, batch)}"
                )
    listed = ", ".join(f"{part.size} for {part.name!r}" for part in parts[:12])
    given = repr(mask)[:200] if shape is None else f"the shape {shape}"
    raise ValueError(
        f"the legal actions must be a mask for each of the {len(parts)} parts, with its number of "
        f"flags ({listed}), or those joined, or a flag for each combination; not {given}"
    )


def plain_mask(mask: Any) -> Any:
    """The mask with lists in place of arrays."""
    if hasattr(mask, "tolist"):
        mask = mask.tolist()
    if isinstance(mask, Joint):
        return Joint(plain_mask(mask.flags))
    if isinstance(mask, Mapping):
        return {key: plain_mask(item) for key, item in mask.items()}
    if isinstance(mask, list | tuple) and not (mask and type(mask[0]) in (bool, int, float)):
        return [plain_mask(item) for item in mask]
    return mask


def checked_flags(flags: Any, name: str) -> list[bool]:
    """Bools, from flags, from logits of 0 and −inf, or from a `Bit`."""
    if isinstance(flags, Bit) and isinstance(flags.value, bool):
        return [True, flags.value]
    if isinstance(flags, Bit):
        if flags.value not in (0, 1, 2):
            raise ValueError(f"the mask of the bit {name!r} must be 0, 1 or 2, not {flags.value!r}")
        return [flags.value != 1, flags.value != 0]
    if (values := set(flags)) <= {0, 1}:
        return list(map(bool, flags))
    if values <= {0, -inf}:
        return [flag == 0 for flag in flags]
    raise ValueError(f"the mask of {name!r} must have flags, not {repr(flags)[:200]}")


def state_mask(mask: Any, parts: Sequence[MaskedPart]) -> list[list[bool]] | Joint:
    """The checked flags of one state."""
    found = parse_mask(plain_mask(mask), parts)
    if isinstance(found, Joint):
        return Joint(checked_flags(found.flags, "the combinations"))
    return [
        [True] * part.size if flags is None else checked_flags(flags, part.name)
        for flags, part in zip(found, parts, strict=True)
    ]


def open_levels(legal: Any, parts: Sequence[MaskedPart], chosen: list[int]) -> list[list[bool]]:
    """Each part's flags after the levels `chosen`, which has −1 for the parts still to come."""
    found = state_mask(legal(list(chosen)) if callable(legal) else legal, parts)
    if not isinstance(found, Joint):
        return found
    flags, masks = found.flags, [[True] * part.size for part in parts]
    for p, level in enumerate(chosen):
        block = len(flags) // parts[p].size
        masks[p] = [any(flags[i : i + block]) for i in range(0, len(flags), block)]
        if level < 0:
            break
        flags = flags[level * block : (level + 1) * block]
    return masks


def open_combinations(legal: Any, parts: Sequence[MaskedPart], before: tuple = ()) -> list[bool]:
    """A flag for each combination of the parts that follow the levels `before`."""
    if not callable(legal):
        found = state_mask(legal, parts)
        return found.flags if isinstance(found, Joint) else list(map(all, product(*found)))
    if (p := len(before)) == len(parts):
        return [True]
    closed, flags = [False] * prod(part.size for part in parts[p + 1 :]), []
    for level, is_open in enumerate(
        open_levels(legal, parts, [*before] + [-1] * len(parts[p:]))[p]
    ):
        flags += open_combinations(legal, parts, (*before, level)) if is_open else closed
    return flags
