"""What an exported policy runs. `export.py` copies it, so it uses the standard library alone."""

from array import array
from bisect import bisect_right
from collections.abc import Mapping
from warnings import warn

TRUTH = dict.fromkeys(["true", "t", "yes", "y", "on", "1", "1.0"], True)
TRUTH |= dict.fromkeys(["false", "f", "no", "n", "off", "0", "0.0"], False)


def folded(name: object) -> str:
    """A name without its case, spaces and underscores."""
    return "".join(str(name).casefold().replace("_", " ").replace("-", " ").split())


def flat(values: object) -> list:
    """The entries of nested lists, in order."""
    values = values.tolist() if hasattr(values, "tolist") else values
    return (
        [x for part in values for x in flat(part)] if isinstance(values, list | tuple) else [values]
    )


def entries(observation: object, variables: list[dict], paths: list[list]) -> list:
    """One entry for each variable, from a list, a dict by name, or the environment's own dict."""
    if not isinstance(observation, Mapping):
        return flat(observation)
    named = {folded(key): value for key, value in observation.items()} | dict(observation)
    found = [named.get(v["name"], named.get(folded(v["name"]))) for v in variables]
    if None not in flat(found):
        return flat(found)
    missing, parts = variables[flat(found).index(None)]["name"], []
    for path in paths or [[missing]]:
        part = observation
        for key in path:
            if isinstance(part, Mapping) and key not in part:
                raise ValueError(f"the observation lacks {missing!r}")
            part = part[key]
        parts.append(part)
    return flat(parts)


def value_of(x: object, variable: dict, in_units: bool) -> int:
    """The number of a variable's value or bin, from 0; -1 if it is absent."""
    labels, edges, logged = variable.get("labels", []), variable.get("edges"), "unseen" in variable
    value, known = None, True
    if isinstance(x, str) and x in labels:
        value = labels.index(x)
    elif logged and not edges and x == x and x != "":
        text = f"{x:g}" if isinstance(x, float) else str(x).strip()
        text = str(TRUTH.get(text.lower(), text)) if labels == ["False", "True"] else text
        value = labels.index(text) if text in labels else -1
    elif isinstance(x, int | float) and edges and in_units and x == x:
        near, *edges = array("f", [x if abs(x) > 1.2e-38 else 0, *edges])
        value, known = bisect_right(edges[1:-1], near), edges[0] <= near <= edges[-1]
    elif isinstance(x, int | float) and x - variable.get("start", 0) in range(-1, variable["size"]):
        value = int(x) - variable.get("start", 0)
    if value is None or (value < 0 and "start" in variable):
        raise ValueError(f"{variable['name']!r} has no value {x!r}")
    if logged and (not known or value in [-1, *variable["unseen"]]):
        warn(f"the log never showed {x!r} for {variable['name']!r}", stacklevel=4)
    return value


def encode(observation: object, variables: list[dict], paths: list[list]) -> list[int]:
    """Without `paths`, integers are the numbers of bins, and floats are in their units."""
    given = entries(observation, variables, paths)
    if len(given) != len(variables):
        raise ValueError(f"an observation has {len(variables)} values, not {len(given)}")
    in_units = bool(paths) or any(isinstance(x, float) for x in given)
    return [value_of(x, v, in_units) for x, v in zip(given, variables, strict=True)]


def holding(x: list[int], rules: list[tuple]) -> list[tuple]:
    """The rules whose conditions all hold."""
    return [rule for rule in rules if all(x[d] in values for d, values in rule[1].items())]


def covering(rules: list[tuple]) -> list[tuple]:
    """iFDD's choice: the largest and newest first, and no variable twice."""
    chosen: list[tuple] = []
    for rule in reversed(sorted(rules, key=lambda rule: len(rule[1]))):
        if not any(rule[1].keys() & other[1].keys() for other in chosen):
            chosen.append(rule)
    return sorted(chosen, key=lambda rule: min(rule[1]))


def total(weights: list[list[float]]) -> list[float]:
    """The sum for each action, in the 32-bit floats in which the policy learned."""
    sums = array("f", weights[0])
    for row in weights[1:]:
        sums = array("f", map(float.__add__, sums, array("f", row)))
    return list(sums)


def first_legal(ranking: list[int], legal: object, actions: list) -> object:
    """`legal` is None, or has a flag for each action."""
    flags = [1] * len(actions) if legal is None else flat(legal)
    if len(flags) != len(actions) or not set(flags) <= {0, 1} or not any(flags):
        raise ValueError(f"legal must have {len(actions)} flags, at least one of them true")
    return next(actions[a] for a in [*ranking, *range(len(actions))] if flags[a])
