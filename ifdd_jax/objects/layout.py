"""One instance of a problem with objects: which variables and actions belong to which of them.

All types share one numbering. The last object is *the whole*, at which the other actions are aimed.
A *move* is a verb, such as "reboot", with the object that it is aimed at.
"""

import dataclasses
import functools
import hashlib
import json
from collections.abc import Sequence
from typing import Self

import numpy as np
import scipy.sparse

from ..envs.base import whole
from ..envs.objects import MAX_LINKS, MAX_OBJECTS, Declared, Objects, Relation
from ..experience.choosing import nearest
from ..settings import Plain
from ..spaces.actions import ActionSpace
from ..spaces.parts import PartsSpace
from ..spaces.problem import Problem

WHOLE = "the whole"


def _numbers(what: str, given: Sequence[str | int], names: Sequence[str]) -> list[int]:
    known = {name: number for number, name in enumerate(names)}
    for name in (x for x in given if isinstance(x, str) and x not in known):
        raise ValueError(f"{what} names {name!r}, which is none of {', '.join(names[:12])}")
    return [known[x] if isinstance(x, str) else whole(what, x, 0, len(names) - 1) for x in given]


def _count(kind: Objects) -> int:
    columns = {**kind.attributes, **kind.actions, **kind.fixed, "names": kind.names}
    lengths = {name: np.size(x) for name, x in columns.items() if x is not None}
    if len(set(lengths.values())) != 1:
        raise ValueError(f"each {kind.name} needs one entry in each list, but they have {lengths}")
    return whole(f"the number of objects of the type {kind.name!r}", max(lengths.values()))


def _links(relation: Relation, spans: dict[str, range]) -> tuple[tuple[str, str], np.ndarray]:
    """The types at its two ends, and its links in the common numbering."""
    source = relation.source or (next(iter(spans)) if len(spans) == 1 else None)
    ends, links = (source, relation.target or source), np.asarray(relation.links)
    if not set(ends) <= spans.keys():
        raise ValueError(f"the source and target of {relation.name!r} must be of {list(spans)}")
    own = [spans[str(name)] for name in ends]
    whole(f"the number of links of {relation.name!r}", len(links), 0, MAX_LINKS)
    if links.size and (
        links.shape[1:] != (2,)
        or links.dtype.kind not in "iu"
        or not ((links >= 0) & (links < list(map(len, own)))).all()
    ):
        raise ValueError(f"the links of {relation.name!r} must be pairs of the objects' numbers")
    links = np.unique(links.reshape(-1, 2).astype(int) + [x.start for x in own], axis=0)
    return (str(ends[0]), str(ends[1])), links


def _moves(problem: Problem, kinds: list[Objects], spans: dict[str, range]) -> Plain:
    """The verbs, and for each level of each head its verb and its object."""
    parts, verbs = Layout.heads_of(problem.actions), dict[str, int]()
    last = sum(map(len, spans.values()))
    verb, target = np.full(parts.exists.shape, -1), np.full(parts.exists.shape, last)
    is_own = np.zeros(parts.exists.shape, bool)
    for kind in kinds:
        for name, given in kind.actions.items():
            what, own = f"the action {name!r} of {kind.name}", np.array(spans[kind.name])
            if len(parts) == 1 or all(x in parts.parts[0].labels for x in given):
                levels = _numbers(what, given, parts.parts[0].labels)
                verb[:, levels] = verbs.setdefault(name, len(verbs))
                target[:, levels], is_own[:, levels] = own, True
                continue
            heads = _numbers(what, given, parts.names)
            # Amounts get no shared rules, so each may have levels of its own.
            if len({parts.parts[p].continuous or parts.parts[p].labels for p in heads}) > 1:
                raise ValueError(f"{what} must have the same values in each of its parts")
            labels, target[heads], is_own[heads] = parts.parts[heads[0]].labels, own[:, None], True
            for level in range(1, len(labels)):
                text = name if labels == ("0", "1") else f"{name} {labels[level]}"
                verb[heads, level] = verbs.setdefault(text, len(verbs))
    others = parts.exists & ~is_own
    others[np.arange(len(parts)), others.argmax(1)] = False  # The first counts as doing nothing.
    is_shared = len({part.labels for part in parts.parts}) == 1 and not is_own.all(1).any()
    for p, level in np.argwhere(others):
        text = parts.parts[p].labels[level]
        verb[p, level] = verbs.setdefault(
            text if is_shared else f"{parts.names[p]} {text}", len(verbs)
        )
    return {"verbs": tuple(verbs), "verb": verb, "target": target}


@dataclasses.dataclass(frozen=True, eq=False)
class Layout:
    types: dict[str, int]  # the number of objects of each, in order
    names: tuple[str, ...]  # [object]
    attributes: dict[str, np.ndarray]  # [object]: its variable, or -1. All have a global one.
    fixed: dict[str, np.ndarray]  # [object]: NaN where it has none
    relations: dict[str, np.ndarray]  # [link, from or to]
    ends: dict[str, Sequence[str]]  # the types that each relation links
    verbs: tuple[str, ...]
    verb: np.ndarray  # [head, level]: -1 for doing nothing
    target: np.ndarray  # [head, level]
    budgets: dict[str, int]  # by type

    @classmethod
    def of(cls, problem: Problem, declared: Declared) -> Self:
        """Check what an environment declares."""
        declared = [declared] if isinstance(declared, Objects) else list(declared)
        kinds = [x for x in declared if isinstance(x, Objects)]
        relations = [x for x in declared if isinstance(x, Relation)]
        if not kinds or len(kinds) + len(relations) < len(declared):
            raise ValueError("objects must list an ifdd.Objects for each type, and any Relation")
        ends = np.cumsum([0, *map(_count, kinds)]).tolist()
        spans = {x.name: range(a, b) for x, a, b in zip(kinds, ends, ends[1:], strict=False)}
        count, variables = (
            whole("the number of objects", ends[-1], 1, MAX_OBJECTS),
            problem.observations.names,
        )
        attributes, fixed, names = dict[str, np.ndarray](), dict[str, np.ndarray](), list[str]()
        for kind in kinds:
            own = spans[kind.name]
            names += kind.names or [f"{kind.name} {i}" for i in range(len(own))]
            for name, given in kind.attributes.items():
                numbers = _numbers(f"the attribute {name!r}", given, variables)
                attributes.setdefault(name, np.full(count + 1, -1))[own] = numbers
            for name, values in kind.fixed.items():
                fixed.setdefault(name, np.full(count + 1, np.nan))[own] = values
        owned = {d for numbers in attributes.values() for d in numbers.tolist()}
        links = {relation.name: _links(relation, spans) for relation in relations}
        for d, name in enumerate(variables):  # A relation's own matrix may be among the variables.
            if d not in owned and name.partition("[")[0] not in links:
                attributes[name] = np.full(count + 1, d)
        every = [*attributes, *fixed, *(x.name for x in relations)]
        for name in (x for x in [*every, *spans] if every.count(x) > 1 or len(spans) < len(kinds)):
            raise ValueError(f"{name!r} names two types, attributes or relations; rename one")
        return cls(
            {name: len(own) for name, own in spans.items()},
            (*map(str, names), WHOLE),
            attributes,
            fixed,
            {name: own for name, (_, own) in links.items()},
            {name: ends for name, (ends, _) in links.items()},
            **_moves(problem, kinds, spans),
            budgets={x.name: whole("budget", x.budget, 0) for x in kinds if x.budget is not None},
        )

    def to_dict(self) -> Plain:
        fixed = {k: [None if np.isnan(x) else x for x in v.tolist()] for k, v in self.fixed.items()}
        own = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        return json.loads(json.dumps(own | {"fixed": fixed}, default=np.ndarray.tolist))

    @classmethod
    def from_dict(cls, plain: Plain) -> Self:
        return cls(
            plain["types"],
            tuple(plain["names"]),
            {name: np.array(x, int) for name, x in plain["attributes"].items()},
            {name: np.array(x, float) for name, x in plain["fixed"].items()},
            {name: np.array(x, int).reshape(-1, 2) for name, x in plain["relations"].items()},
            plain["ends"],
            tuple(plain["verbs"]),
            np.array(plain["verb"], int),
            np.array(plain["target"], int),
            plain["budgets"],
        )

    def __len__(self) -> int:
        """The objects, with the whole."""
        return len(self.names)

    @functools.cached_property
    def digest(self) -> str:
        """What tells one instance from another."""
        facts = [x for name, x in self.to_dict().items() if name in ("names", "fixed", "relations")]
        return hashlib.sha256(json.dumps(facts).encode()).hexdigest()[:12]

    @functools.cached_property
    def kinds(self) -> np.ndarray:
        """[object]: the number of its type."""
        return np.repeat(np.arange(len(self.types) + 1), [*self.types.values(), 1])

    @functools.cached_property
    def has_slots(self) -> bool:
        """Whether all heads choose among the same moves, and not each for an object of its own."""
        return bool((self.verb == self.verb[0]).all() and (self.target == self.target[0]).all())

    @staticmethod
    def heads_of(actions: ActionSpace) -> PartsSpace:
        """The heads that a layout has: one for each part, even where those are chosen jointly."""
        return actions.by_parts().heads

    def by_head(
        self, actions: ActionSpace, action: np.ndarray, legal: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """`[step, head]` and `[step, head, level]`, from a learner's actions and flags."""
        heads, action = self.heads_of(actions), nearest(action)
        if len(heads) == len(actions.heads):
            return action.reshape(len(action), -1), legal.reshape(-1, *heads.exists.shape)
        has_level = heads.joint[..., None] == np.arange(max(heads.sizes))
        return heads.joint[action], np.tensordot(legal, has_level, 1)

    def matrix(self, links: np.ndarray) -> scipy.sparse.csr_array:
        """[from, to]"""
        ones, shape = np.ones(len(links), np.int16), (len(self), len(self))
        return scipy.sparse.csr_array((ones, tuple(links.T)), shape)

    @functools.cached_property
    def matrices(self) -> dict[tuple[str, bool], scipy.sparse.csr_array]:
        """By a relation, and whether it is followed backwards."""
        return {
            (name, back): self.matrix(links[:, :: -1 if back else 1])
            for name, links in self.relations.items()
            for back in (False, True)
        }

    def is_symmetric(self, relation: str) -> bool:
        return not (self.matrices[relation, False] != self.matrices[relation, True]).nnz
