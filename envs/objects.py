"""How an environment says that it is many of one thing. `solve` then learns rules for all alike."""

import dataclasses
from collections.abc import Mapping, Sequence

import numpy.typing as npt

MAX_OBJECTS, MAX_LINKS = 4096, 1 << 20


@dataclasses.dataclass(frozen=True, eq=False)
class Objects:
    """The objects of one type, as a view of an environment's variables and actions.

    An environment lists these in `objects`, with any `Relation`. Each sequence has an entry for
    each object, and a variable, action or part may be given by its name or its number.

    Args:
        name: of the type, such as "machine".
        attributes: for each that changes, the variables that hold it.
        actions: for each kind, the actions that are aimed at the objects. If the action has parts,
            those of the objects, whose first value must stand for doing nothing.
        fixed: for each attribute that never changes, its numbers.
        names: those of the objects.
        budget: the most that the numbers of their parts' values may add up to.

    Example:
        >>> Objects("pump", {"wear": ["wear0", "wear1"]}, {"repair": [0, 1]}).name
        'pump'
    """

    name: str
    attributes: Mapping[str, Sequence[str | int]] = dataclasses.field(default_factory=dict)
    actions: Mapping[str, Sequence[str | int]] = dataclasses.field(default_factory=dict)
    fixed: Mapping[str, npt.ArrayLike] = dataclasses.field(default_factory=dict)
    names: Sequence[str] | None = None
    budget: int | None = None


@dataclasses.dataclass(frozen=True, eq=False)
class Relation:
    """Fixed links from objects to objects.

    Args:
        name: such as "feeds".
        links: pairs of the objects' numbers.
        source: the type of the first of each pair, if there are several types.
        target: that of the second; by default the same.
    """

    name: str
    links: npt.ArrayLike
    source: str | None = None
    target: str | None = None


Declared = Sequence[Objects | Relation]
