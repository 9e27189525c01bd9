"""A policy as one Python file that needs only the standard library."""

import inspect
from collections.abc import Callable, Iterable, Iterator, Sequence
from types import ModuleType

import numpy as np

from ..features.base import Table
from ..features.baselines.tabular import StateTable
from ..features.conditions.table import ConditionTable
from ..features.ifdd.conjunctions import Conjunctions
from ..features.initial import InitialTable
from ..objects import standalone as by_objects
from ..settings import Plain
from ..spaces import mask_forms, standalone
from ..spaces.derived import Derivation, Lagged, WeightedSum, worths
from ..spaces.parts import PartsSpace
from ..spaces.problem import Problem
from .formula import Formula
from .tree import Node

_HEAD = '''"""A policy exported by ifdd_jax. It needs Python 3.10 or later, and nothing else.

    acting = actor()  # for one episode at a time; call acting.reset() as the next one starts
    action = acting.predict(observation, legal=None)

Unless the policy has a memory, `predict(observation, legal=None)` does the same with no actor.
An observation is a list with a value for each of VARIABLES, or a dict by their names. `legal` has a
flag for each of ACTIONS. The policy itself is at the end of this file.
"""'''
_ACTING = '''class Actor:
    def __init__(self):
        self.past = []

    def predict(self, observation, legal=None):
        if hasattr(legal, "low") and hasattr(legal, "high"):
            return clipped(decide(observation, None, self.past), legal.low, legal.high)
        return decide(observation, legal, self.past)

    def reset(self):
        self.past = []


def actor():
    """The policy at the start of an episode, with a past of its own."""
    return Actor()


def predict(observation, legal=None):
    if DEPTH:
        raise ValueError("this policy has a memory; use actor().predict, with an actor an episode")
    return Actor().predict(observation, legal)'''
_ONE_CHOICE = '''def decide(observation, legal, past):
    """The best legal action. This step joins the `past`."""
    observation = by_name(observation, [variable["name"] for variable in VARIABLES])
    if hasattr(observation, "keys"):
        observation = {key: observation[key] for key in observation.keys()}
        if legal is None:
            legal = carried(observation, MASK_KEYS, LEGAL_COLUMNS)
            if MASKED and WHOLE_COLUMNS and not set(MASK_KEYS) & set(map(folded, observation)):
                legal = Joint(legal)
    if legal is not None and MASKED:
        legal = open_combinations(legal, MASKED)
    elif legal is not None and "unseen" in VARIABLES[0]:
        legal = listed(legal, ACTIONS)
    x = encode(observation, VARIABLES, PATHS)
    values = values_of(observation, x, VARIABLES, PATHS) if DEPTH else []
    past[:] = past or [[*values, len(ACTIONS)]] * (DEPTH + 1)
    action = first_legal(ranking(derived(x, values, past, DERIVED)), legal, range(len(ACTIONS)))
    past[1:] = [[*values, action], *past[1:]][:DEPTH]
    return ACTIONS[action]'''
_IN_PARTS = '''def decide(observation, legal, past):
    """`legal` has flags for each part, or is a function from the levels so far to those."""
    observation = by_name(observation, [variable["name"] for variable in VARIABLES])
    named = {}
    if hasattr(observation, "keys"):
        observation = {key: observation[key] for key in observation.keys()}
        named = {folded(key): value for key, value in observation.items()}
    if legal is None:
        flags = [carried(named, [], columns) for columns in LEGAL_COLUMNS]
        legal = next((named[key] for key in MASK_KEYS if key in named), flags)
    x = encode(observation, VARIABLES, PATHS)
    seen = values_of(observation, x, VARIABLES, PATHS) if DEPTH else []
    past[:] = past or [[*seen, 0]] * (DEPTH + 1)
    x = derived(x, seen, past, DERIVED)
    chosen = [-1] * len(PARTS)
    for p, (_, values, ranking) in enumerate(PARTS):
        mask = open_levels(legal, MASKED, chosen)[p]
        chosen[p] = first_legal(ranking(x + chosen), mask, range(len(values)))
    past[1:] = [[*seen, 0], *past[1:]][:DEPTH]
    values = [part[1][level] for part, level in zip(PARTS, chosen)]
    return nested([(path, filled(places, values)) for path, places in SLOTS])'''
_FORMULAS = '''def decide(observation, legal, past):
    """Each amount by its formula, or where that is not legal, the nearest that is."""
    observation = by_name(observation, [variable["name"] for variable in VARIABLES])
    if hasattr(observation, "keys"):
        observation = {key: observation[key] for key in observation.keys()}
        named = {folded(key): value for key, value in observation.items()}
        legal = next((named[key] for key in MASK_KEYS if key in named and legal is None), legal)
    x = encode(observation, VARIABLES, PATHS)
    seen = values_of(observation, x, VARIABLES, PATHS) if DEPTH else []
    past[:] = past or [[*seen, len(PARTS[0][1])]] * (DEPTH + 1)
    v = in_units(observation, x, VARIABLES, PATHS)
    x = derived(x, seen, past, DERIVED)
    chosen, values = [-1] * len(PARTS), []
    for p, (_, levels, amount) in enumerate(PARTS):
        mask = open_levels(legal, MASKED, chosen)[p]
        value, chosen[p] = legal_amount(amount(x + chosen, v), levels, mask)
        values.append(value)
    past[1:] = [[*seen, chosen[0]], *past[1:]][:DEPTH]
    return nested([(path, filled(places, values)) for path, places in SLOTS])'''

_OBJECTS = '''def decide(observation, legal, past):
    """For the environment's own observation, or for a dict of any number of objects by name."""
    if is_described(observation, RULE):
        return by_objects(observation, legal, RULE)
    observation = by_name(observation, [variable["name"] for variable in VARIABLES])
    if hasattr(observation, "keys") or hasattr(observation, "nodes"):
        observation = {key: by_keys(observation)[key] for key in by_keys(observation).keys()}
        named = {folded(key): value for key, value in observation.items()}
        legal = next((named[key] for key in MASK_KEYS if key in named and legal is None), legal)
    x = encode(observation, VARIABLES, PATHS)
    v, own = in_units(observation, x, VARIABLES, PATHS), {}
    for name, numbers in RULE["variables"].items():
        each = [v[d] if "edges" in VARIABLES[d] else x[d] + RULE["starts"][name] for d in numbers]
        own[name] = each if RULE["columns"][name][0] else each[0]
    scene, chosen = described(own, RULE), [-1] * len(RULE["moves"])
    masks = open_levels(legal, MASKED, chosen) if MASKED else masks_of(legal, {}, RULE)
    _, levels, scores = planned(scene, object_variables(scene, RULE), RULE, masks)
    if not MASKED:
        return ACTIONS[levels[0]]
    for p, level in enumerate(levels):
        mask = masks[p] if legal is None else open_levels(legal, MASKED, chosen)[p]
        ranking = sorted(range(len(mask)), key=lambda k: -scores[p][k])
        chosen[p] = first_legal([level, *ranking], mask, range(len(mask)))
    values = [own[level] for own, level in zip(VALUES, chosen)]
    return nested([(path, filled(places, values)) for path, places in SLOTS])'''

_RANKING = '''def ranking(x):
    """The actions, from the highest total weight down."""
    rules = {rules}
    q = total([rule[2] for rule in rules] + [{rest}])
    return sorted(range(len(q)), key=lambda a: -q[a])'''


def _floats(values: np.ndarray) -> list[float]:
    """With the fewest digits that give the same 32 bits."""
    return [float(str(x)) for x in np.asarray(values, np.float32)]


def _among(holds: np.ndarray) -> str:
    values = (np.flatnonzero(holds) - 1).tolist()
    if len(values) > 2 and values[-1] - values[0] + 1 == len(values):
        return f"range({values[0]}, {values[-1] + 1})"
    return str(values)


def _derived(own: Derivation) -> Iterator[str]:
    yield f"DEPTH = {own.depth * bool(own.lagged)}  # the steps that its memory reaches back"
    yield "DERIVED = ["
    for variable in (*own.lagged, *own.sums):
        facts: dict[str, object] = {"name": variable.name}
        facts |= {"edges": list(variable.edges)} if variable.edges else {}
        if isinstance(variable, WeightedSum):
            pairs = zip(variable.terms, worths(variable.terms, own.plain), strict=True)
            facts["terms"] = [(d, adds.tolist()) for (d, _), adds in pairs]
        elif isinstance(variable, Lagged):
            facts |= {"source": variable.source, "ago": variable.ago}
        yield f"    {facts!r},"
    yield "]"


def _problem(problem: Problem) -> Iterator[str]:
    space = problem.observations
    yield "VARIABLES = ["
    for variable, facts in zip(space.variables, space.facts, strict=True):
        omitted = "labels" if variable.is_binned else None
        yield f"    { ({key: x for key, x in facts.items() if key != omitted})!r},"
    yield "]"
    yield f"PATHS = {[list(piece.path) for piece in space.pieces]!r}"
    yield from _derived(problem.derivation)
    facts = problem.actions.standalone_facts(set(map(standalone.folded, space.names)))
    yield from (f"{name} = {value!r}" for name, value in facts.items())


def rules(problem: Problem, table: Table, weights: np.ndarray, kind: str) -> Iterator[str]:
    """The lines of a linear policy. Users' text appears only inside literals."""
    chosen, rest = "holding(x, RULES)", "[0.0] * len(ACTIONS)"
    if isinstance(table, InitialTable) and type(table).__module__.startswith("ifdd_jax."):
        chosen = f"covering({chosen})" if isinstance(table, Conjunctions) else chosen
        if table.absent:
            rest = f"[{float(table.absent)!r} * x.count(-1)] * len(ACTIONS)"
    elif type(table) not in (StateTable, ConditionTable):
        raise ValueError(
            f"a policy with the features of {kind} cannot be exported; export the tree of "
            "policy.simplify(env) instead"
        )
    yield "# A rule has a name, the values that it asks of variables, and each action's weight."
    yield "RULES = ["
    for feature in range(table.count):
        asked = {d: _among(holds) for d, holds in table.conditions(feature).items()}
        if isinstance(table, StateTable):
            asked = {d: f"[{x}]" for d, x in enumerate(table.values(feature).tolist())}
        conditions = ", ".join(f"{d}: {values}" for d, values in asked.items())
        name = table.describe(feature, problem.variables)
        yield f"    ({name!r}, {{{conditions}}}, {_floats(weights[feature])}),"
    yield "]\n\n"
    if isinstance(table, StateTable):
        yield "STATES = {tuple(x for (x,) in rule[1].values()): [rule] for rule in RULES}\n\n"
        chosen = "STATES.get(tuple(x), [])"
    yield _RANKING.format(rules=chosen, rest=rest)


def _branches(
    problem: Problem, node: Node, answer: Callable[[Node], str], indent: str = "    "
) -> Iterator[str]:
    if not node.condition:
        yield f"{indent}return {answer(node)}"
        return
    values = _among(node.allowed(problem.variables))
    yield f"{indent}if x[{node.condition[0]}] in {values}:  # {node.question!r}"
    yield from _branches(problem, node.children[0], answer, indent + "    ")
    yield from _branches(problem, node.children[1], answer, indent)


def branches(problem: Problem, root: Node) -> Iterator[str]:
    """The lines of a tree."""

    def answer(leaf: Node) -> str:
        names = [problem.action_names[a] for a in leaf.ranking]
        return f"{leaf.ranking}  # {', '.join(map(repr, names))}"

    yield "\ndef ranking(x):"
    yield '    """The actions to try, in order. `x` has the number of each value or bin."""'
    yield from _branches(problem, root, answer)


def formula(problem: Problem, own: Formula, names: Sequence[str]) -> Iterator[str]:
    """The lines of a tree of formulas."""

    def answer(leaf: Node) -> str:
        constant, *slopes = own.weights[leaf.ranking[0]].tolist()
        terms = [repr(constant), *(f"{x!r} * v[{d}]" for d, x in enumerate(slopes) if x)]
        return f"{' + '.join(terms)}  # {own.texts(names)[leaf.ranking[0]]!r}"

    yield "\ndef amount(x, v):"
    yield '    """`x` has the number of each value or bin, and `v` the value in its units."""'
    yield from _branches(problem, own.root, answer)


def _in_parts(space: PartsSpace, each: list[Iterator[str]], function: str) -> Iterator[str]:
    """The lines of a policy in parts, from those that define each one's `function`."""
    for p, (part, lines) in enumerate(zip(space.parts, each, strict=True)):
        body = "\n".join(x.strip("\n") for x in (f"ACTIONS = {list(part.values)!r}", *lines))
        body += f"\nreturn {part.name!r}, ACTIONS, {function}"
        yield f"\ndef part_{p}():\n" + "\n".join(f"    {line}" for line in body.split("\n")) + "\n"
    yield f"\nPARTS = [{', '.join(f'part_{p}()' for p in range(len(space)))}]"
    yield _slots(space)


def _slots(space: PartsSpace) -> str:
    pairs = zip(space.slots, space.by_slot, strict=True)
    return f"SLOTS = {[(list(slot.path), numbers.tolist()) for slot, numbers in pairs]!r}"


def _file(problem: Problem, decide: str, policy: Iterable[str], *more: ModuleType) -> str:
    modules = standalone, *([mask_forms] if problem.actions.parts else []), *more
    sections = (
        _HEAD + "\n".join(inspect.getsource(x).split('"""', 2)[2] for x in modules),
        decide,
        _ACTING,
        "\n".join([*_problem(problem), "", *policy]),
    )
    return "\n\n\n".join(section.strip() for section in sections) + "\n"


def of_priorities(problem: Problem, facts: Plain, rules: list[Plain]) -> str:
    """The file of a priority rule, which lists its `rules` for the reader."""
    lines = [f"# {x['action']!r} scores {x['weight']:+g} when {x['when']!r}" for x in rules]
    lines += ["RULE = {", *(f"    {name!r}: {x!r}," for name, x in facts.items()), "}"]
    if parts := problem.actions.parts:
        lines += [f"VALUES = {[list(part.values) for part in parts.parts]!r}", _slots(parts)]
    return _file(problem, _OBJECTS, lines, by_objects)


def source(problem: Problem, heads: list[Iterator[str]], has_formulas: bool) -> str:
    """The whole file, around each head's lines of `rules`, `branches` or `formula`."""
    parts, decide, policy = problem.actions.parts, _ONE_CHOICE, heads[0]
    if parts and has_formulas:
        decide, policy = _FORMULAS, _in_parts(parts, heads, "amount")
    elif parts and problem.actions.trailing:
        decide, policy = _IN_PARTS, _in_parts(parts, heads, "ranking")
    return _file(problem, decide, policy)
