"""What `standalone.py` needs to know of a priority rule and of the instance that it is for."""

import json

import numpy as np

from ..settings import Plain
from ..spaces.masks import KEYS
from ..spaces.problem import Problem
from .layout import Layout
from .priorities import Priorities


def _runs(layout: Layout) -> list[tuple[str | None, list[int]]] | None:
    """The order of the moves as runs over all objects of a type, if that is how they are laid out.

    In a run each object has the same verbs: as neighbouring levels, or as the levels of its head.
    """
    each = list[tuple[int, list[int]]]()
    if layout.has_slots:
        for verb, target in zip(layout.verb[0].tolist(), layout.target[0].tolist(), strict=True):
            is_same = each and each[-1][0] == target < len(layout) - 1 and len(layout) > 2
            each[-1][1].append(verb) if is_same else each.append((target, [verb]))
    else:
        each = [
            (x[0], [-1, *verbs[verbs >= 0].tolist()])
            for x, verbs in zip(layout.target.tolist(), layout.verb, strict=True)
        ]
    runs = list[tuple[str | None, list[int]]]()
    while each:
        first, verbs = each[0]
        kind = [*layout.types, None][layout.kinds[first]]
        members = np.flatnonzero(layout.kinds == layout.kinds[first]).tolist()
        if each[: len(members)] != [(i, verbs) for i in members]:
            return None
        runs, each = [*runs, (kind, verbs)], each[len(members) :]
    return runs


def facts_of(problem: Problem, layout: Layout, priorities: Priorities) -> Plain:
    """As JSON would hold them."""
    space, kinds, used = problem.observations, list(layout.types), {x.of for x in priorities.terms}
    firsts = np.cumsum([0, *layout.types.values()])

    def owners(has: np.ndarray) -> list[str]:
        return [] if has[-1] else [kinds[k] for k in np.unique(layout.kinds[has])]

    columns: Plain = {
        name: (owners(x >= 0), None)
        for name, x in layout.attributes.items()
        if name in used or x[-1] < 0
    }
    columns |= {
        name: (owners(~np.isnan(x)), x[~np.isnan(x)].tolist())
        for name, x in layout.fixed.items()
        if name in used
    }
    links = {}
    for name in used & layout.relations.keys():
        ends = list(map(kinds.index, layout.ends[name]))
        links[name] = *layout.ends[name], (layout.relations[name] - firsts[ends]).tolist()
    entries = {str(piece.path[0]) if piece.path else "obs": piece for piece in space.pieces}
    shapes = {name: entries[name].shape for name in links if name in entries}
    first = {name: int(x.max()) for name, x in layout.attributes.items()}
    heads, is_joint = (
        layout.heads_of(problem.actions),
        not problem.actions.trailing and len(layout.verb) == 1,
    )
    found = {
        "types": layout.types,
        "digest": layout.digest,
        "columns": columns,
        "links": links,
        "matrices": dict.fromkeys(shapes, True)
        | ({"edge_links": False} if "nodes" in entries else {}),
        "entries": [x for x in columns if x.partition("[")[0] in entries],
        "starts": {name: space.starts[d] for name, d in first.items()},
        "labels": {
            name: space.variables[d].labels
            for name, d in first.items()
            if not space.variables[d].edges
        },
        "variables": {
            name: x[x >= 0].tolist() for name, x in layout.attributes.items() if name in columns
        },
        "moves": [
            (layout.verb[p, :n].tolist(), layout.target[p, :n].tolist())
            for p, n in enumerate(heads.sizes)
        ],
        "runs": _runs(layout),
        "slots": len(layout.verb) * layout.has_slots,
        "budgets": layout.budgets,
        "first_value": int(np.ravel(problem.actions.values)[0])
        if is_joint
        else heads.parts[0].values[0],
        "mask_keys": KEYS,
        "digits": priorities.digits + 1,
    }
    return json.loads(json.dumps(found | priorities.to_dict()))
