"""What an exported policy runs. `export.py` copies it, so it uses the standard library alone."""

from array import array
from bisect import bisect_right
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import reduce
from math import isclose
from operator import getitem
from re import fullmatch, split
from typing import Any
from warnings import warn

TRUTH = dict.fromkeys(["true", "t", "yes", "y", "on", "1", "1.0"], True)
TRUTH |= dict.fromkeys(["false", "f", "no", "n", "off", "0", "0.0"], False)
MISSING = ("", "NA", "N/A", "n/a", "#N/A", "nan", "NaN", "NULL", "null", "None", "<NA>", "NaT")
GROUPED = r"[-+]?\d{1,3}((,\d{3})+\.\d+|(,\d{3}){2,})"  # whose commas can only mark thousands
EVERYONE = "(everyone)"  # the one constant variable of a log that has none


def folded(name: object) -> str:
    """A name without its case, spaces and underscores."""
    return "".join(str(name).casefold().replace("_", " ").replace("-", " ").split())


def flat(values: object) -> list:
    """The entries of nested lists, in order."""
    values = values.tolist() if hasattr(values, "tolist") else values
    return (
        [x for part in values for x in flat(part)] if isinstance(values, list | tuple) else [values]
    )


def by_name(observation: object, names: Sequence[str]) -> object:
    """A named tuple that has all of these `names`, as a dict. Anything else stays as it is."""
    fields = getattr(observation, "_fields", ())
    if isinstance(observation, tuple) and set(map(folded, names)) <= set(map(folded, fields)):
        return dict(zip(fields, observation, strict=True))
    return observation


def entries(observation: object, variables: list[dict], paths: list[list]) -> list:
    """One entry for each variable, from a list, a row by name, or the environment's own dict."""
    if variables[0]["name"] == EVERYONE:
        return [0]
    whole = isinstance(observation, Mapping) or len(flat(observation)) != len(variables)
    if "place" in variables[0] and whole:  # Some of its entries are ignored.
        with suppress(LookupError, TypeError):
            places = (variable["place"] for variable in variables)
            return [flat(reduce(getitem, path, observation))[i] for path, i in places]  # type: ignore[arg-type]
    if not isinstance(observation, Mapping):
        return flat(observation)
    named = {folded(key): value for key, value in observation.items()} | dict(observation)
    keys = [v["name"] if v["name"] in named else folded(v["name"]) for v in variables]
    lacking = [v["name"] for v, key in zip(variables, keys, strict=True) if key not in named]
    if not lacking:
        return flat([named[key] for key in keys])
    parts = []
    for path in paths or [lacking]:
        part = observation
        for key in path:
            if isinstance(part, Mapping) and key not in part:
                raise ValueError(f"the observation lacks {lacking[0]!r}")
            part = part[key]
        parts.append(part)
    return flat(parts)


def text_of(x: object) -> str:
    """A cell as it would be written, with 7 for 7.0."""
    return str(int(x)) if isinstance(x, float) and x.is_integer() else str(x).strip()


def number_of(x: object) -> float | None:
    try:
        x = x.replace(",", "") if isinstance(x, str) and fullmatch(GROUPED, x.strip()) else x
        return float(x)  # type: ignore[arg-type]
    except (TypeError, ValueError):
        return None


def _logged(x: object, variable: dict) -> tuple[int, bool]:
    """`code_of` for a label, or for a missing value."""
    labels, text, number = variable.get("labels", []), text_of(x), number_of(x)
    text = str(TRUTH.get(text.lower(), text)) if labels == ["False", "True"] else text
    if text in labels and (isinstance(x, str) or text not in MISSING):
        return labels.index(text), True
    if text in MISSING and variable.get("missing"):
        return -1, True
    # Another reader of the same file may have made nothing of NA, or 7 of 007.
    alike = [i for i, label in enumerate(labels) if text in MISSING and label in MISSING]
    if number is not None and abs(number) < 2**53:
        alike = [i for i, label in enumerate(labels) if number_of(label) == number]
    return (alike[0], True) if len(alike) == 1 else (-1, False)


def code_of(x: object, variable: dict, in_units: bool) -> tuple[int | None, bool]:
    """The number of a value or its bin, and whether a log showed it. -1 is absent, None invalid."""
    labels, edges, start = variable.get("labels"), variable.get("edges"), variable.get("start", 0)
    logged = "unseen" in variable
    if logged and (not edges or text_of(x) in MISSING):
        return _logged(x, variable)
    if isinstance(x, str) and not (logged and number_of(x) is not None):
        labels = labels or ([] if logged else list(map(str, range(variable["size"]))))
        return labels.index(x) if x in labels else None, True
    if (number := number_of(x)) is None or number != number:
        return None, True
    if not (edges and in_units):
        valid = number - start in range(0 if "start" in variable else -1, variable["size"])
        return int(number - start) if valid else None, True
    tiny = abs(number) < 1.17549435e-38
    near, *edges = array("d" if variable.get("fine") else "f", [0 if tiny else number, *edges])
    code = bisect_right(edges[1:-1], near)
    if logged and (own := labels and number_of(labels[code])) not in (None, []):
        return code, isclose(own, number, rel_tol=1e-7 * (own % 1 > 0)) and code not in variable[
            "unseen"
        ]
    return code, edges[0] <= near <= edges[-1]


def encode(observation: object, variables: list[dict], paths: list[list]) -> list[int]:
    """Without `paths`, integers are the numbers of bins, and floats are in their units."""
    given, codes = entries(observation, variables, paths), []
    if len(given) != len(variables):
        raise ValueError(f"an observation has {len(variables)} values, not {len(given)}")
    in_units = bool(paths) or any(isinstance(x, float) for x in given)
    for x, variable in zip(given, variables, strict=True):
        code, known = code_of(x, variable, in_units)
        if code is None:
            raise ValueError(f"{variable['name']!r} has no value {x!r}")
        if not known and "unseen" in variable:
            warn(f"the log never showed {x!r} for {variable['name']!r}", stacklevel=4)
        codes.append(code)
    return codes


def bin_of(x: float, edges: list[float]) -> int:
    near, *edges = array("f", [x, *edges])
    return bisect_right(edges[1:-1], near)


def values_of(observation: object, x: list[int], variables: list[dict], paths: list) -> list[float]:
    """What is remembered of an observation: its codes `x`, but for bins its numbers or middles."""
    found = []
    for given, code, variable in zip(
        entries(observation, variables, paths), x, variables, strict=True
    ):
        edges = [] if "labels" in variable else variable.get("edges", [])
        middle = sum(edges[code : code + 2]) / 2 if edges else code
        found.append(given if edges and paths and not isinstance(given, str) else middle)
    return list(array("f", found))


def in_units(observation: object, x: list[int], variables: list[dict], paths: list) -> list[float]:
    """What formulas take of an observation: a Box's numbers, and else what the codes stand for."""
    found = []
    for given, code, variable in zip(
        entries(observation, variables, paths), x, variables, strict=True
    ):
        edges, labels = variable.get("edges"), variable.get("labels")
        if edges and paths and not isinstance(given, str):
            found.append(float(given))
        elif code < 0 or labels:
            found.append((number_of(labels[code]) or 0) if code >= 0 and labels else 0)
        else:
            found.append(
                sum(edges[code : code + 2]) / 2 if edges else code + variable.get("start", 0)
            )
    return found


def legal_amount(amount: float, levels: list, legal: list[bool]) -> tuple[float, int]:
    """The amount within the range and its level, or if that is not legal, the nearest that is."""
    amount = min(max(amount, levels[0]), levels[-1])
    near = sorted(range(len(levels)), key=lambda level: abs(levels[level] - amount))
    level = first_legal(near, legal, list(range(len(levels))))
    assert isinstance(level, int)
    if level != near[0]:
        return levels[level], level
    return round(amount) if isinstance(levels[0], int) else amount, level


def clipped(action: Any, low: Any, high: Any) -> object:
    """An amount or nested lists of them, within bounds of the same shape, or single ones."""
    if not isinstance(action, list):
        return type(action)(min(max(action, flat(low)[0]), flat(high)[0]))
    ends = (list(x) if len(flat(x)) > 1 else flat(x) * len(action) for x in (low, high))
    return [clipped(*each) for each in zip(action, *ends, strict=True)]


def derived(
    x: list[int], values: list[float], past: list[list], variables: list[dict]
) -> list[int]:
    """`x` with its memories and sums. `past` has the episode's start, and then the latest steps."""
    x = list(x)
    for variable in variables:
        if "terms" in variable:
            x.append(
                bin_of(sum(adds[x[d] + 1] for d, adds in variable["terms"]), variable["edges"])
            )
            continue
        old, edges = past[variable["ago"]][variable["source"]], variable.get("edges")
        x.append(bin_of(values[variable["source"]] - old, edges) if edges else int(old))
    return x


def flag_of(x: object) -> bool:
    """An empty cell is false."""
    if (text := text_of(x)).lower() not in TRUTH and text not in MISSING:
        raise ValueError(f"{x!r} is neither true nor false")
    return TRUTH.get(text.lower(), False)


def listed(cell: object, actions: list) -> list[bool]:
    """A flag for each of a log's actions, from `left|right`, a list of actions, or flags."""
    names = list(map(text_of, actions))
    if written := isinstance(cell, str) and cell.strip() not in names:
        separator = r"\s*[|;,]\s*" if any(" " in name for name in names) else r"[|;,\s]+"
        cell = [item.strip("'\"") for item in split(separator, str(cell).strip("[](){} "))]
    items = list(map(text_of, flat(list(cell) if isinstance(cell, set | frozenset) else cell)))
    flags = [TRUTH.get(x.lower()) if x in ("0", "1", "True", "False") else None for x in items]
    is_list = len(set(items)) == len(items) and set(items) <= set(names)
    if None not in flags and len(flags) >= len(actions) > 1 and not (written and is_list):
        if all(isinstance(a, int) and 0 <= a < len(flags) for a in actions):
            return [bool(flags[a]) for a in actions]  # It may cover actions that were never taken.
        if len(flags) == len(actions):
            return list(map(bool, flags))
    if len(set(items)) < len(items):
        raise ValueError(f"{cell!r} is neither a list of actions nor a flag for each")
    return [name in items for name in names]


def carried(row: Mapping, keys: list[str], columns: list[str | None]) -> object:
    """The legal actions that come with an observation, under one of `keys` or in `columns`."""
    named = {folded(key): value for key, value in row.items()}
    for key in filter(named.__contains__, keys):
        return named[key]
    return [column not in named or flag_of(named[column]) for column in columns]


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


def nested(pieces: list[tuple]) -> object:
    """Dicts and tuples, from the path and the value of each leaf."""
    if not pieces[0][0]:
        return pieces[0][1]
    keys = dict.fromkeys(path[0] for path, _ in pieces)
    found = {key: nested([(path[1:], x) for path, x in pieces if path[0] == key]) for key in keys}
    return found if isinstance(pieces[0][0][0], str) else tuple(found.values())


def filled(places: object, values: list) -> object:
    """Nested lists of places, with the values at those places."""
    return [filled(x, values) for x in places] if isinstance(places, list) else values[places]  # type: ignore[call-overload]


def first_legal(ranking: list[int], legal: object, actions: list) -> object:
    """`legal` is None, or has a flag for each action."""
    flags = [1] * len(actions) if legal is None else flat(legal)
    if len(flags) != len(actions) or not set(flags) <= {0, 1} or not any(flags):
        raise ValueError(f"legal must have {len(actions)} flags, at least one of them true")
    return next(actions[a] for a in [*ranking, *range(len(actions))] if flags[a])
