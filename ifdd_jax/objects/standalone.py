"""A priority rule on objects that are given by name, however many they are.

An exported rule has a copy of this file, so it uses the standard library alone. `rule` is what
`PriorityRule` writes of itself. All types share one numbering, and the last object is the whole.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Mapping
from functools import reduce
from itertools import accumulate
from operator import getitem
from re import findall, fullmatch
from typing import Any


def as_lists(value: Any) -> Any:
    if hasattr(value, "tolist"):
        return value.tolist()
    return list(map(as_lists, value)) if isinstance(value, list | tuple) else value


def by_keys(observation: Any) -> Mapping:
    """A dict, a named tuple such as a graph, or else an array, which is then called `obs`."""
    if hasattr(observation, "_asdict"):
        return observation._asdict()
    return observation if isinstance(observation, Mapping) else {"obs": observation}


def entry_of(given: Mapping, name: str) -> Any:
    """Also a column such as `obs[:, 2]`, or an element such as `prices[1]`. None if it lacks it."""
    if name in given or not (found := fullmatch(r"(.*)\[(:, )?([\d, ]+)\]", name)):
        return as_lists(given.get(name))
    whole, places = as_lists(given.get(found[1])), list(map(int, findall(r"\d+", found[3])))
    try:
        return [row[places[0]] for row in whole] if found[2] else reduce(getitem, places, whole)
    except (TypeError, IndexError):
        return None


def links_of(value: list, shape: tuple[int, int], is_matrix: bool | None) -> list[list[int]]:
    """From pairs, or from a matrix. With two objects, only the caller can tell which it is."""
    if is_matrix is None:
        is_matrix = len(value) == shape[0] and all(len(row) == shape[1] != 2 for row in value)
    if is_matrix:
        return [[i, j] for i, row in enumerate(value) for j, x in enumerate(row) if x]
    if not all(len(x) == 2 and 0 <= x[0] < shape[0] and 0 <= x[1] < shape[1] for x in value):
        raise ValueError("a relation must be pairs of the objects' numbers, or a matrix")
    return sorted(map(list, {(int(i), int(j)) for i, j in value}))


def described(observation: Any, rule: dict) -> dict:
    """The objects of an observation by name. What it lacks of the fixed facts is as in training."""
    given, counts = by_keys(observation), dict[str, int]()
    columns = {name: entry_of(given, name) for name in rule["columns"]}
    for name, (kinds, _) in rule["columns"].items():
        is_counted = len(kinds) == 1 and isinstance(own := columns[name], list)
        if is_counted and counts.setdefault(kinds[0], len(own)) != len(own):
            raise ValueError(f"{name!r} must have {counts[kinds[0]]} entries, as the others do")
    counts = {kind: counts.get(kind, count) for kind, count in rule["types"].items()}
    firsts = dict(zip(counts, accumulate([0, *counts.values()]), strict=False))
    total, is_home = sum(counts.values()) + 1, counts == rule["types"]
    found: dict = {"types": counts, "firsts": firsts, "columns": {}, "links": {}}
    for name, (kinds, usual) in rule["columns"].items():
        places = [firsts[kind] + i for kind in kinds for i in range(counts[kind])]
        own = usual if columns[name] is None and counts == rule["types"] else columns[name]
        if own is None or (len(own) != len(places) if isinstance(own, list) else places):
            raise ValueError(
                f"the observation must have {name!r}" + f" of {len(places)} objects" * bool(places)
            )
        is_home &= usual in (None, own)
        found["columns"][name] = (
            dict(zip(places, own, strict=True)) if kinds else dict.fromkeys(range(total), own)
        )
    for name, (source, target, usual) in rule["links"].items():
        if (own := entry_of(given, name)) is None and counts != rule["types"]:
            raise ValueError(f"the observation must have the links of {name!r}")
        shape = counts[source], counts[target]
        own = usual if own is None else links_of(own, shape, rule["matrices"].get(name))
        is_home &= own == usual
        found["links"][name] = [(firsts[source] + i, firsts[target] + j) for i, j in own]
    return found | {"is_home": is_home, "count": total}


def is_true(conjunction: list, variables: list[list[int]], i: int) -> bool:
    return all((low <= variables[d][i] <= high) != negated for d, low, high, negated in conjunction)


def value_of(x: Any, term: dict, rule: dict) -> int:
    """The number of an attribute's value or bin."""
    variable = term["variable"]
    if variable["edges"]:
        return bisect_right(variable["edges"][1:-1], float(x))
    labels, start = variable["labels"] or [], rule["starts"].get(term["of"], 0)
    code = labels.index(x) if x in labels else None if isinstance(x, str) else x - start
    if code is None or code not in range(variable["size"]):
        raise ValueError(f"{term['of']!r} has no value {x!r}")
    return int(code)


def object_variables(scene: dict, rule: dict) -> list[list[int]]:
    """[variable][object], with -1 where an object lacks one."""
    variables, every = list[list[int]](), range(scene["count"])
    for term in rule["terms"]:
        kind, name, edges = term["kind"], term["of"], (term["variable"]["edges"] or [])[1:-1]
        if kind == "type":
            own = [k for k, count in enumerate([*scene["types"].values(), 1]) for _ in range(count)]
        elif kind == "identity":
            own = [i if scene["is_home"] and name == rule["digest"] else -1 for i in every]
        elif kind in ("to", "from"):
            own, flags = [0] * len(every), [is_true(term["when"], variables, i) for i in every]
            for i, j in (link if kind == "to" else link[::-1] for link in scene["links"][name]):
                own[i] = min(term["variable"]["size"] - 1, own[i] + flags[j])
        elif kind == "share":
            among = range(first := scene["firsts"][name], first + scene["types"][name])
            share = sum(is_true(term["when"], variables, i) for i in among) / len(among)
            own = [bisect_right(edges, share)] * len(every)
        elif kind == "rank":
            column, labels = scene["columns"][name], rule["labels"].get(name) or []
            column = {i: labels.index(x) if x in labels else x for i, x in column.items()}
            order = sorted(column.values())
            shares = {i: bisect_left(order, x) / max(1, len(order) - 1) for i, x in column.items()}
            own = [bisect_right(edges, shares[i]) if i in shares else -1 for i in every]
        else:
            column = scene["columns"][name]
            own = [
                value_of(column[i], term, rule) if column.get(i) is not None else -1 for i in every
            ]
        variables.append(own)
    return variables


def moves_of(scene: dict, rule: dict) -> list[list[tuple[int, int]]]:
    """[head][level]: its verb and its object. A run is of a type's objects, or of the whole."""
    if scene["types"] == rule["types"]:
        return [list(zip(*head, strict=True)) for head in rule["moves"]]
    if not rule["runs"]:
        raise ValueError("its actions follow no order that holds for other numbers of objects")
    each = [
        [(verb, scene["firsts"][kind] + i if kind else scene["count"] - 1) for verb in verbs]
        for kind, verbs in rule["runs"]
        for i in range(scene["types"][kind] if kind else 1)
    ]
    return [[move for own in each for move in own]] * rule["slots"] if rule["slots"] else each


def within_budget(scores: list[list[float]], budget: int) -> list[int]:
    """Raise one level after another, by the gain for what it takes of the budget."""
    levels = [0] * len(scores)
    for _ in range(budget):
        left = budget - sum(levels)
        offers = [
            ((own[level] - max(own[now], -1e30)) / (level - now), -head, -level)
            for head, (own, now) in enumerate(zip(scores, levels, strict=True))
            for level in range(now + 1, min(len(own), now + left + 1))
        ]
        if not offers or (best := max(offers))[0] <= 0:
            break
        levels[-best[1]] = -best[2]
    return levels


def planned(
    scene: dict, variables: list, rule: dict, legal: list | None
) -> tuple[list, list[int], list]:
    """The `moves_of` a scene, each head's best level among its `legal` ones, and all scores."""
    moves, rules, levels = (
        moves_of(scene, rule),
        list(zip(rule["rules"], rule["weights"], strict=True)),
        list[int](),
    )
    legal = legal or [[True] * len(own) for own in moves]
    if list(map(len, legal)) != list(map(len, moves)) or not all(map(any, legal)):
        raise ValueError(
            f"legal must have {len(moves[0])} flags for each of {len(moves)} parts, not all false"
        )
    scores = [
        [
            round(
                sum(w for (v, x), w in rules if v == verb and is_true(x, variables, i)),
                rule["digits"],
            )
            if flag
            else float("-inf")
            for (verb, i), flag in zip(own, flags, strict=True)
        ]
        for own, flags in zip(moves, legal, strict=True)
    ]
    for own, listed in zip(scores, moves, strict=True):
        free = (
            k for k in range(len(own)) if not rule["slots"] or k not in levels or listed[k][0] < 0
        )
        levels.append(max(free, key=own.__getitem__))
    for kind, budget in rule["budgets"].items() if not rule["slots"] else ():
        among = range(first := scene["firsts"][kind], first + scene["types"][kind])
        heads = [head for head, own in enumerate(moves) if own[0][1] in among]
        if sum(levels[head] for head in heads) > budget:
            for head, level in zip(
                heads, within_budget([scores[h] for h in heads], budget), strict=True
            ):
                levels[head] = level
    return moves, levels, scores


def masks_of(legal: Any, observation: Any, rule: dict) -> list | None:
    """[head][level], from flags for one choice, or for each part."""
    carried = (x for key, x in by_keys(observation).items() if key in rule["mask_keys"])
    legal = as_lists(next(carried, None) if legal is None else legal)
    return legal if legal is None or isinstance(legal[0], list) else [legal] * max(1, rule["slots"])


def by_objects(observation: Any, legal: Any, rule: dict) -> int | list[int]:
    """The action for an observation by name, as the number of a choice or of each part's."""
    scene = described(observation, rule)
    levels = planned(
        scene, object_variables(scene, rule), rule, masks_of(legal, observation, rule)
    )[1]
    values = [level + rule["first_value"] for level in levels]
    return values[0] if rule["slots"] == 1 else values


def is_described(observation: Any, rule: dict) -> bool:
    """Whether an observation says more than the environment's own variables, or has other sizes."""
    given = by_keys(observation)
    for name, (kinds, usual) in rule["columns"].items():
        own = entry_of(given, name)
        if kinds and isinstance(own, list) and not (own and isinstance(own[0], list)):
            is_other = len(own) != sum(rule["types"][kind] for kind in kinds)
            if (
                is_other
                or usual
                or name not in rule["entries"]
                or given.keys() & rule["links"].keys()
            ):
                return True
    return False
