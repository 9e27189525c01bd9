"""Conditions in the user's names and units."""

import re
from collections.abc import Mapping, Sequence

import numpy as np

from ..envs.base import Variable, edge_names
from ..spaces.derived import WeightedSum, middles


def is_ordered(variable: Variable) -> bool:
    """Whether `≤` can be read on its labels."""
    labels = variable.labels or ()
    numbers = [float(x) for x in labels if re.fullmatch(r"-?\d+(\.\d+)?", x)]
    return len(numbers) == len(labels) and numbers == sorted(numbers)


def is_amount(variable: Variable) -> bool:
    """Whether its values are numbers, which may be multiplied. A label is none."""
    return variable.is_binned or is_ordered(variable)


def _range_text(variable: Variable, low: int, high: int) -> str:
    name, top = variable.name, variable.size - 1
    if variable.is_binned:
        edges = edge_names(variable.edges or ())
        least, below = edges[low], f"< {edges[high + 1]}"
    else:
        least, below = variable.label(low), f"≤ {variable.label(high)}"
    if low == 0:
        return f"{name} {below}"
    return f"{name} ≥ {least}" if high == top else f"{least} ≤ {name} {below}"


def _comparison(variable: WeightedSum, inside: np.ndarray) -> str | None:
    """`a > b` in place of `a - b ≥ 1`."""
    sides, values = variable.name.split(" - "), middles(variable)
    if [weight for _, weight in variable.terms] != [1, -1] or len(sides) != 2 or variable.is_binned:
        return None
    signs = {">": values > 0, "≥": values >= 0, "<": values < 0, "≤": values <= 0}
    signs |= {"=": values == 0, "≠": values != 0}
    same = (sign for sign, holds in signs.items() if np.array_equal(np.flatnonzero(holds), inside))
    return next((f"{sides[0]} {sign} {sides[1]}" for sign in same), None)


def condition_text(variable: Variable, holds: np.ndarray) -> str:
    """Such as `stock ≤ 3`. `holds` has an entry for absent, and then one for each value.

    >>> stock = Variable("stock", 6)
    >>> [condition_text(stock, np.isin(range(-1, 6), x)) for x in ([2], [0, 1, 2], [1, 4])]
    ['stock=2', 'stock ≤ 2', 'stock ∈ {1, 4}']
    """
    name, inside, outside = variable.name, np.flatnonzero(holds[1:]), np.flatnonzero(~holds[1:])
    if not len(inside):
        return f"{name} is {'missing' if variable.missing else 'absent'}"
    if not len(outside) and (variable.size > 1 or variable.missing):
        return f"{name} is present"
    if variable.missing and holds[0]:
        return f"({condition_text(variable, np.append(False, holds[1:]))} or missing)"
    if isinstance(variable, WeightedSum) and (text := _comparison(variable, inside)):
        return text
    if len(inside) == 1 and not variable.is_binned:
        return f"{name}={variable.label(inside[0])}"
    unbroken = inside[-1] - inside[0] + 1 == len(inside)
    if unbroken and is_amount(variable):
        return _range_text(variable, inside[0], inside[-1])
    gaps = outside[(outside > inside[0]) & (outside < inside[-1])]
    if len(gaps) < min(3, len(outside), len(inside) - 2) and is_amount(variable):
        others = (f"{name}≠{variable.label(x)}" for x in gaps)
        return " ∧ ".join([_range_text(variable, inside[0], inside[-1]), *others])
    if len(outside) == 1:
        return f"{name}≠{variable.label(outside[0])}"
    sign, listed = ("∈", inside) if len(inside) <= len(outside) else ("∉", outside)
    return f"{name} {sign} {{{', '.join(map(variable.label, listed.tolist()))}}}"


def conjunction_text(conditions: Mapping[int, np.ndarray], variables: Sequence[Variable]) -> str:
    texts = [condition_text(variables[number], holds) for number, holds in conditions.items()]
    return " ∧ ".join(texts) or "always"
