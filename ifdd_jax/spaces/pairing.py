"""Pairs the names and the actions of a policy with those of an environment."""

from collections.abc import Sequence

import numpy as np

from .actions import ActionSpace
from .observations import is_unnamed
from .parts import PartsSpace


def order_of(what: str, wanted: Sequence[str], given: Sequence[str]) -> tuple[int, ...]:
    """Where each of `wanted` is in `given`: by name, or by position if one side has no names."""
    wanted, given = list(wanted), list(given)
    if sorted(wanted) == sorted(given) and len(set(given)) == len(given):
        return tuple(map(given.index, wanted))
    if len(wanted) == len(given) and (wanted == given or is_unnamed(wanted) or is_unnamed(given)):
        return tuple(range(len(given)))
    odd = ", ".join([name for name in wanted + given if (name in wanted) != (name in given)][:6])
    raise ValueError(
        f"the policy and the environment differ in their {what} ({odd or 'their number'}); use the "
        "environment that it learned on"
    )


def _levels(ours: PartsSpace, theirs: PartsSpace) -> tuple[np.ndarray, ...]:
    named = set(ours.names) & set(theirs.names)
    if len(ours) != len(theirs) or (named and ours.names != theirs.names):
        raise ValueError(
            f"the policy has the parts {', '.join(ours.names[:12])}, and the environment "
            f"{', '.join(theirs.names[:12])}; they must be the same, in the same order"
        )
    pairs = zip(ours.parts, theirs.parts, strict=True)
    return tuple(np.array(list(map(other.level, part.values))) for part, other in pairs)


def paired(
    ours: ActionSpace, theirs: ActionSpace
) -> tuple[tuple[int, ...], tuple[np.ndarray, ...]]:
    """For each of their columns of weights, ours or -1; and for each of our heads, their levels."""
    if ours.autoregressive:
        return (0,), _levels(ours.heads, theirs.heads)
    if not ours.logged:
        order = order_of("actions", theirs.names, ours.names)
        return order, (np.argsort(order),)
    numbers, columns = np.array(list(map(theirs.number, ours.values))), np.full(len(theirs), -1)
    columns[numbers] = range(len(numbers))
    return tuple(columns.tolist()), (numbers,)
