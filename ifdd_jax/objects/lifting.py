"""The variables of one object, which mean the same for every object and in every instance.

They are its attributes, counts among its neighbours, shares of all objects, and ranks among those.
Arrays are `[variable, object, state]`, in bytes, and -1 where an object lacks a variable.
"""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import scipy

from ..envs.base import Variable
from ..features.conditions.table import holds
from ..features.wording import conjunction_text, is_amount
from ..settings import Plain
from ..spaces import binning
from ..spaces.binning import bin_of
from ..spaces.observations import ObservationSpace
from ..spaces.problem import Problem
from .layout import WHOLE, Layout

MOST_TERMS, MOST_VERBS, MOST_VALUES, BINS = 96, 32, 127, 24
MOST_COUNT = 8  # of neighbours. More count as so many.
SHARES = 0, 1e-4, 0.1, 0.25, 0.5, 0.75, 0.9, 0.9999, 1  # the edges of shares and ranks
LENGTHS = {"identity": 4, "share": 2, "rank": 3}  # of a condition, where it is not 1

Condition = tuple[int, int, int, int]
"""A variable, and the bounds that `holds` takes."""
Conjunction = tuple[Condition, ...]


class Term(NamedTuple):
    """How one variable of an object is worked out."""

    kind: str  # type, identity, attribute, fixed, rank, to, from or share
    of: str  # the instance's digest, an attribute, a relation or a type
    variable: Variable
    when: Conjunction = ()  # what the objects that are counted must have

    def to_dict(self) -> Plain:
        own = self.variable
        facts = {"name": own.name, "size": own.size, "labels": own.labels, "edges": own.edges}
        return self._asdict() | {"variable": facts}

    @classmethod
    def from_dict(cls, plain: Plain) -> "Term":
        when = tuple(map(tuple, plain["when"]))
        return cls(plain["kind"], plain["of"], Variable(**plain["variable"]), when)


class States(NamedTuple):
    """Of a flat problem, as `[state, variable]`."""

    codes: np.ndarray
    values: np.ndarray  # in their units

    @classmethod
    def of(cls, space: ObservationSpace, numbers: np.ndarray) -> "States":
        """From each variable as the environment has it."""
        codes = np.clip(numbers, -1, np.array(space.sizes) - 1).astype(np.int32)
        return cls(codes, np.asarray(space.values(codes, numbers)))


def satisfied(conjunction: Conjunction, lifted: np.ndarray | Sequence[np.ndarray]) -> np.ndarray:
    """Where it holds, in an array with the variable first."""
    found = np.ones(lifted[0].shape, bool)
    for d, *bounds in conjunction:
        found &= holds(lifted[d], *bounds)
    return found


def length(conjunction: Conjunction, terms: Sequence[Term]) -> int:
    """How much there is to read. What tells of one instance alone counts for more."""
    return sum(
        LENGTHS.get(terms[d].kind, 1) + length(terms[d].when, terms) + _is_degree(terms[d])
        for d, *_ in conjunction
    )


def _is_degree(term: Term) -> bool:
    return term.kind in ("to", "from") and not term.when


def text(conjunction: Conjunction, terms: Sequence[Term]) -> str:
    allowed = dict[int, np.ndarray]()
    for d, *bounds in sorted(conjunction):
        own = holds(np.arange(-1, terms[d].variable.size), *bounds)
        allowed[d] = own & allowed.get(d, True)
    return conjunction_text(allowed, [term.variable for term in terms])


def _binned(values: np.ndarray, variable: Variable) -> np.ndarray:
    found = bin_of(values, np.array(variable.edges or ())[1:-1])
    return np.where(np.isnan(values), -1, found)


def _worked_out(term: Term, layout: Layout, states: States, earlier: np.ndarray) -> np.ndarray:
    """[object, state], or what broadcasts to that."""
    if term.kind in ("to", "from"):
        links = layout.matrices[term.of, term.kind == "from"]
        return np.minimum(links @ satisfied(term.when, earlier).astype(np.int16), MOST_COUNT)
    if term.kind == "share":
        own = layout.kinds == list(layout.types).index(term.of)
        return _binned(satisfied(term.when, earlier)[own].mean(0), term.variable)
    if term.kind == "fixed":
        return _binned(layout.fixed[term.of], term.variable)[:, None]
    if term.kind == "type":
        kinds = [*layout.types, WHOLE]
        return np.array(list(map(term.variable.value, kinds)))[layout.kinds, None]
    if term.kind == "identity":
        return np.arange(len(layout))[:, None] if term.of == layout.digest else np.array(-1)
    where = layout.attributes[term.of]
    if term.kind == "attribute" and not term.variable.edges:
        return np.where(where[:, None] < 0, -1, states.codes.T[where])
    values = np.where(where[:, None] < 0, np.nan, states.values.T[where])
    if term.kind == "rank":  # the share of the others that have less
        own = values[where >= 0]
        values[where >= 0] = (scipy.stats.rankdata(own, "min", axis=0) - 1) / max(1, len(own) - 1)
    return _binned(values, term.variable)


def lifted(
    terms: Sequence[Term], layout: Layout, states: States, known: np.ndarray | None = None
) -> np.ndarray:
    """[variable, object, state], of which the first variables may be `known`."""
    found = np.empty((len(terms), len(layout), len(states.codes)), np.int8)
    first = 0 if known is None else len(known)
    found[:first] = 0 if known is None else known
    for d in range(first, len(terms)):
        found[d] = _worked_out(terms[d], layout, states, found)
    return found


def _amount(name: str, seen: np.ndarray) -> Variable:
    seen = seen[np.isfinite(seen)] if np.isfinite(seen).any() else np.zeros(1)
    if len(values := np.unique(seen.astype(np.float32))) <= BINS:
        return binning.each_value(name, values)
    return binning.fitted(name, seen, -np.inf, np.inf, BINS, tails=False)


class Instance(NamedTuple):
    layout: Layout
    space: ObservationSpace
    states: States  # some that were seen


def attribute_variable(name: str, layout: Layout, space: ObservationSpace) -> Variable | None:
    """That of an attribute with a few values, and None for an amount that needs bins."""
    own = [space.variables[d] for d in np.unique(layout.attributes[name]) if d >= 0]
    if all(v.edges or (is_amount(v) and v.size > MOST_VALUES) for v in own):
        return None
    if len({(v.size, v.labels) for v in own}) > 1 or own[0].size > MOST_VALUES:
        raise ValueError(
            f"all objects must have the same values of {name!r}, at most {MOST_VALUES}"
        )
    return Variable(name, own[0].size, own[0].labels)


def obstacle(problem: Problem, layout: Layout) -> str | None:
    """Why a problem's objects can have no shared rules."""
    if problem.actions.is_range:
        return "its action has amounts"
    if (count := 2 * len(layout.attributes) + len(layout.fixed) + 2) > MOST_TERMS:
        return f"an object would have up to {count} variables, and the limit is {MOST_TERMS}"
    if not 0 < len(layout.verbs) <= MOST_VERBS:
        return f"it has {len(layout.verbs)} kinds of action, and the limit is {MOST_VERBS}"
    for name in layout.attributes:
        attribute_variable(name, layout, problem.observations)
    return None


def type_term(layout: Layout) -> Term:
    """It is the first of all lists of terms."""
    return Term("type", "", Variable("type", len(layout.types) + 1, (*layout.types, WHOLE)))


def _own_terms(instances: Sequence[Instance]) -> Iterator[Term]:
    layout, space, _ = instances[0]
    yield type_term(layout)
    for name, where in layout.attributes.items():
        seen = [x.states.values[:, (d := x.layout.attributes[name])[d >= 0]] for x in instances]
        variable = attribute_variable(name, layout, space)
        variable = variable or _amount(name, np.concatenate(seen, None))
        yield Term("attribute", name, variable)
        if variable.size > 4 and is_amount(variable) and where[-1] < 0:
            yield Term("rank", name, Variable(f"rank of {name}", len(SHARES) - 1, edges=SHARES))
    for name in layout.fixed:
        variable = _amount(name, np.concatenate([x.layout.fixed[name] for x in instances]))
        if variable.size > 1:
            yield Term("fixed", name, variable)
    if len(instances) == 1 and len(layout) <= MOST_VALUES and len(set(layout.names)) == len(layout):
        yield Term("identity", layout.digest, Variable("object", len(layout), layout.names))


def _flags(d: int, variable: Variable, seen: np.ndarray) -> list[Conjunction]:
    """What is worth counting of a variable: each of a few values, or else low and high ones."""
    if variable.size <= 4 or not is_amount(variable):
        return [((d, x, x, 0),) for x in range(min(variable.size, MOST_COUNT))]
    low, high = np.quantile(
        seen[seen >= seen.max().clip(max=0)], [0.25, 0.75], method="lower"
    ).tolist()
    return [((d, 0, low, 0),), ((d, high + 1, variable.size, 0),)]


def simple_conditions(terms: Sequence[Term]) -> tuple[list[Condition], list[Condition]]:
    """Those on an object's own variables, and the first few thresholds of its plain counts."""
    own, counted = list[Condition](), list[Condition]()
    for d, (kind, _, variable, when) in enumerate(terms):
        size = variable.size
        if kind in ("type", "attribute", "fixed") and (size <= 3 or not is_amount(variable)):
            own += [(d, x, x, 0) for x in range(min(size, BINS))]
        elif kind in ("attribute", "fixed"):
            own += [(d, x, size, 0) for x in range(1, size, -(-size // BINS))]
        elif kind in ("to", "from") and when and length(when, terms) <= 2:
            counted += [(d, 0, 0, 0), *((d, x, size, 0) for x in (1, 2, 3))]
    return own, counted


def counts(when: Conjunction, terms: Sequence[Term], layouts: Sequence[Layout]) -> Iterator[Term]:
    """Of the neighbours that satisfy a conjunction, by each relation and in each direction."""
    having = f" ({text(when, terms)})" if when else ""
    for name in layouts[0].relations:
        is_symmetric = all(layout.is_symmetric(name) for layout in layouts)
        for way in ("to", "from")[: 1 if is_symmetric else 2]:
            own = f"#{name}{'' if is_symmetric else f' {way}'}{having}"
            yield Term(way, name, Variable(own, MOST_COUNT + 1), when)


def extended(
    terms: Sequence[Term], offered: Iterable[Term], instances: Sequence[Instance], most: int
) -> list[Term]:
    """With those of the `offered` that vary and are like no other, until there are `most`."""
    terms, known = list(terms), [lifted(terms, x.layout, x.states) for x in instances]
    seen = {b"".join(x[d].tobytes() for x in known) for d in range(len(terms))}
    for term in offered:
        if len(terms) >= most:
            break
        pairs = zip(instances, known, strict=True)
        more = [lifted([*terms, term], x.layout, x.states, own) for x, own in pairs]
        mark = b"".join(x[-1].tobytes() for x in more)
        if mark not in seen and len(set(mark)) > 1:
            terms, known, seen = [*terms, term], more, seen | {mark}
    return terms


def first_terms(instances: Sequence[Instance]) -> list[Term]:
    """An object's own variables, and counts and shares of the objects with each attribute."""
    terms, (layout, _, states) = list(_own_terms(instances)), instances[0]
    seen, layouts = lifted(terms, layout, states), [x.layout for x in instances]
    changing, fixed = list[Conjunction](), list[Conjunction]()
    for d, (kind, name, variable, _) in enumerate(terms):
        if kind == "attribute" and layout.attributes[name][-1] < 0:
            changing += _flags(d, variable, seen[d])
        elif kind == "fixed" and variable.size == 2:
            fixed.append(((d, 1, 1, 0),))
    pairs = [a + b for a, b in itertools.product(changing, fixed)]

    def offered() -> Iterator[Term]:
        for when in (), *changing, *fixed, *pairs:
            yield from counts(when, terms, layouts)
            for name in layout.types if when and when not in fixed else ():
                own = Variable(
                    f"share of {name} ({text(when, terms)})", len(SHARES) - 1, edges=SHARES
                )
                yield Term("share", name, own, when)

    return extended(terms, offered(), instances, max(len(terms), MOST_TERMS * 2 // 3))
