"""A model's rules in the user's names."""

import re
from collections.abc import Iterable, Iterator

import numpy as np

from ..features.conditions.table import holds
from ..features.wording import condition_text
from ..settings import Plain
from ..spaces.observations import TINY
from .inputs import Inputs
from .rules import AMOUNT, DRAW, LEAF, Condition, ModelParameters

END, REWARD = "the end", "the reward"
SHOWN_OUTCOMES = 5


def names(inputs: Inputs) -> list[str]:
    """[target]"""
    return [*(variable.name for variable in inputs.problem.variables), END, REWARD]


def _interval_text(name: str, conditions: list[Condition]) -> str:
    low, high, holes = -np.inf, np.inf, []
    for _, least, most, negated in conditions:
        most = 0 if abs(most) <= TINY else most
        if not negated:
            low, high = max(low, least), min(high, most)
        elif np.isinf(least) or np.isinf(most):
            low, high = (max(low, most), high) if np.isinf(least) else (low, min(high, least))
        else:
            holes.append(f"not {least:.4g} ≤ {name} < {most:.4g}")
    sides = f"{low:.4g} ≤ " * (low > -np.inf) + name + f" < {high:.4g}" * (high < np.inf)
    plain = f"{name} ≥ {low:.4g}" if high == np.inf else sides
    return " ∧ ".join([plain] * (sides != name) + holes)


def _actions_text(inputs: Inputs, conditions: list[Condition]) -> str:
    """Conditions on a flat action and its digits, if possible as a pattern such as `*/loiter`."""
    variable, table = inputs.variables[inputs.count], inputs.table
    inside = np.all([holds(table[:, d - inputs.count], *rest) for d, *rest in conditions], 0)  # type: ignore[arg-type]
    split = [re.split(r"([/→, ])", name) for name in variable.labels or ()]
    if len(set(map(len, split))) == 1 and len(split[0]) > 1:
        words = np.array(split).T
        allowed = np.array([np.isin(x, x[inside]) for x in words])
        if (allowed.all(0) == inside).all():
            each = ("|".join(dict.fromkeys(x[inside])) for x in words)
            pairs = zip(each, map(all, allowed), strict=True)
            return "action=" + "".join("*" if free and "|" in x else x for x, free in pairs)
    return condition_text(variable, np.append(False, inside))


def _conjunction(inputs: Inputs, conditions: list[Condition]) -> str:
    texts, numbers = [], [inputs.count if inputs.digits[x[0]] else x[0] for x in conditions]
    for number in sorted(set(numbers)):
        mine = [x for x, own in zip(conditions, numbers, strict=True) if own == number]
        variable = inputs.variables[number]
        if number == inputs.count and not inputs.problem.actions.parts:
            texts.append(_actions_text(inputs, mine))
        elif inputs.continuous[number]:
            texts.append(_interval_text(variable.name, mine))
        else:
            values = np.arange(-1, variable.size) + inputs.least[number]
            inside = np.all([holds(values, *x[1:]) for x in mine], 0)  # type: ignore[arg-type]
            texts += [condition_text(variable, inside)] * (not inside.all())
    return " ∧ ".join(filter(None, texts))


def _leaves(
    given: ModelParameters, node: int, path: list[Condition]
) -> Iterator[tuple[list[Condition], int]]:
    """The nodes at which a tree stops asking, each with the way there."""
    asked, child, _ = given.links[node].tolist()
    if asked < 0:
        yield path, node
        return
    low, high = given.bounds[node].tolist()
    for negated in range(2):
        yield from _leaves(given, child + negated, [*path, (asked, low, high, negated)])


def _outcomes(given: ModelParameters, node: int) -> list[tuple[int, float, bool]]:
    """Below a leaf: the real steps with each outcome, that, and whether it is a change."""
    asked, child, rows = given.links[node].tolist()
    if asked == DRAW:
        return _outcomes(given, child) + _outcomes(given, child + 1)
    assert asked == LEAF
    return [(rows, float(given.bounds[node, 0]), bool(child))]


def _label(inputs: Inputs, target: int, value: float) -> str:
    if target == inputs.count:
        return ("no", "yes")[int(value)]
    return "absent" if value < 0 else inputs.variables[target].label(int(value))


def _chances(texts: Iterable[tuple[int, str]]) -> str:
    texts = sorted(texts, key=lambda x: -x[0])
    total = sum(rows for rows, _ in texts)
    shown = [f"{text} ({rows / total:.0%})" for rows, text in texts[:SHOWN_OUTCOMES]]
    return texts[0][1] if len(texts) == 1 else ", ".join(shown) + ", …" * (len(texts) > len(shown))


def _outcome_text(inputs: Inputs, target: int, value: float, changes: bool) -> str:
    if target == inputs.count:
        return "ends" if value else "goes on"
    if not changes:
        return f"becomes {_label(inputs, target, value)}"
    return f"{'rises' if value > 0 else 'falls'} by {abs(value):g}" if value else "stays"


def _terms(
    given: ModelParameters, target: int
) -> Iterator[tuple[float, list[Condition], list[Condition]]]:
    """Each term's weight, its conditions and its amounts."""
    factors = list[Condition]()
    for factor in range(*given.spans[target]):
        (number, kind, last), (low, high, weight) = (x[factor].tolist() for x in given[4:6])
        factors += [(number, low, high, kind)] * (low > -np.inf or high < np.inf)
        if last:
            yield weight, *([x for x in factors if (x[3] == AMOUNT) == y] for y in (False, True))  # type: ignore[misc]
            factors = []


def _term_text(
    inputs: Inputs, weight: float, conditions: list[Condition], amounts: list[Condition]
) -> str:
    texts = [f"{weight:+.3g}"]
    for number, centre, *_ in dict.fromkeys(amounts):
        name, power = inputs.variables[number].name, [x[0] for x in amounts].count(number)
        labels = (
            ()
            if inputs.continuous[number] or number >= inputs.change
            else inputs.variables[number].labels
        )
        counts = not labels or list(labels) == list(map(str, range(len(labels))))
        text = f"({name} {-centre:+g})" if centre else name if counts else f"level({name})"
        texts.append(text + f"^{power}" * (power > 1))
    where = _conjunction(inputs, conditions)
    return " · ".join(texts) + f" if {where}" * bool(where)


def _of_target(inputs: Inputs, given: ModelParameters, target: int) -> list[Plain]:
    name, root, found = names(inputs)[target], int(given.roots[target]), list[Plain]()
    terms = [_term_text(inputs, *term) for term in _terms(given, target)]
    if target > inputs.count or (target < inputs.count and inputs.real[target]):
        verb = "is" if target > inputs.count else "changes by"
        noise = np.std([value for _, value, _ in _outcomes(given, root)])
        found.append(
            {"rule": f"{name} {verb} this sum" + f", give or take {noise:.2g}" * bool(noise) + ":"}
        )
        return found + [{"rule": f"    {term}"} for term in terms]
    for path, node in sorted(_leaves(given, root, []), key=lambda x: -given.links[x[1], 2]):
        outcomes = _outcomes(given, node)
        said = _chances((rows, _outcome_text(inputs, target, x, y)) for rows, x, y in outcomes)
        where, subject = _conjunction(inputs, path), "the episode" if name == END else name
        found.append(
            {
                "rule": f"{subject} {said}" + f" if {where}" * bool(where),
                "steps": int(given.links[node, 2]),
            }
        )
    fixed = given.limits[target, 2:] == 0
    if len(found) > 1 and target < inputs.count and fixed.sum() == 1:
        found.insert(0, {"rule": f"{name} never {'falls' if fixed[0] else 'rises'}"})
    if terms and target < inputs.count and inputs.counted[target]:
        said = f"where {name} rises, falls or stays, it also changes by this sum:"
        return [{"rule": said}, *({"rule": f"    {term}"} for term in terms), *found]
    if terms:
        subject = END if name == END else f"{name}={_label(inputs, target, 1)}"
        found.append({"rule": f"the log-odds of {subject} shift by this sum:"})
    return found + [{"rule": f"    {term}"} for term in terms]


def rules(inputs: Inputs, given: ModelParameters, most: int | None = None) -> list[Plain]:
    """Each target's, of which a long list keeps only its first so many."""
    found = []
    for target, name in enumerate(names(inputs)):
        mine = _of_target(inputs, given, target)
        if most and len(mine) > most + 1:
            mine[most:] = [{"rule": f"    … and {len(mine) - most} more in model.rules"}]
        found += [{"of": name, "steps": None} | row for row in mine]
    return found


def causes(inputs: Inputs, given: ModelParameters) -> dict[str, list[str]]:
    found = {}
    for target, name in enumerate(names(inputs)):
        asked = [x for path, _ in _leaves(given, int(given.roots[target]), []) for x in path]
        asked += [
            x for _, conditions, amounts in _terms(given, target) for x in conditions + amounts
        ]
        sources = sorted({inputs.source(x[0]) for x in asked})
        found[name] = [END if x == inputs.ended else inputs.variables[x].name for x in sources]
    return found


def accuracy(inputs: Inputs, given: ModelParameters, scores: np.ndarray | None) -> list[Plain]:
    found, smooth = [], [*inputs.real, False, True]
    for target, (name, asked) in enumerate(causes(inputs, given).items()):
        score = np.nan if scores is None else float(scores[target])
        measure = "variance explained" if smooth[target] else "draws right"
        found.append(
            {"of": name, "share": score, "measure": measure, "depends on": ", ".join(asked)}
        )
    return found


def outlook(inputs: Inputs, state: np.ndarray, drawn: np.ndarray) -> list[Plain]:
    """From the outcomes `[draw, target]` of one step."""
    found, smooth = [], [*inputs.real, False, True]
    for target, (name, column) in enumerate(zip(names(inputs), drawn.T, strict=True)):
        now = None if target >= inputs.count else f"{state[target]:.4g}"
        if smooth[target]:
            then = "{:.4g} to {:.4g}".format(*np.quantile(column, [0.05, 0.95]))
        else:
            now = now and _label(inputs, target, state[target])
            each = zip(*np.unique(column, return_counts=True), strict=True)
            then = _chances((rows, _label(inputs, target, value)) for value, rows in each)
        found.append({"of": name, "now": now, "next": then, "mean": float(column.mean())})
    return found
