"""The name in a file of every array that is saved.

These names are the format. When an attribute is renamed, its entry here keeps the old name. Indexes
are not saved, and `Table.reindexed` rebuilds them. What is not listed, such as the state of a
user's environment or table, is saved under its own attribute names.
"""

import dataclasses
from collections.abc import Callable

import jax

from .._backend.pytrees import Array, T, fields_marked
from ..experience.outcome import Outcome
from ..experience.steps import Steps, View
from ..experience.transitions import Transitions
from ..features.active import Active
from ..features.base import Table
from ..features.baselines.atc import Tiles
from ..features.baselines.sdm import Locations
from ..features.baselines.tabular import StateTable
from ..features.conditions.table import ConditionTable
from ..features.ifdd.conjunctions import Conjunctions
from ..features.ifdd.dictionary import Dictionary
from ..features.ifdd.on_device import Discovering
from ..features.initial import InitialTable
from ..features.weights import Weights


def _names(same: str, **others: str) -> dict[str, str]:
    return {name: name for name in same.split()} | others


_TABLE = "count full"
_CONJUNCTIONS = f"{_TABLE} absent members parents born"

NAMES: dict[type, dict[str, str]] = {  # attribute → its name in the file
    Weights: _names("extras", values=""),
    Active: _names("index value"),
    InitialTable: _names(f"{_TABLE} absent"),
    Conjunctions: _names(_CONJUNCTIONS),
    Discovering: _names(f"{_CONJUNCTIONS} relevance threshold until dictionary"),
    Dictionary: _names("parents born count pairs errors visits candidates full"),
    StateTable: _names(f"{_TABLE} states"),
    Tiles: _names(f"{_TABLE} patience stale nodes leaf box shadows gaps lowest"),
    Locations: _names(f"{_TABLE} radius initial_value places"),
    ConditionTable: _names(f"{_TABLE} parent condition born"),
    Outcome: _names("reward terminated truncated last view clipped"),
    Transitions: _names("steps first"),
    View: _names("obs legal"),
    Steps: _names("state action reward terminated cut after"),
}


def saved_as(same: str, **others: str) -> Callable[[type[T]], type[T]]:
    """List a class of a higher layer, with its attributes and their names in a file."""

    def listed(cls: type[T]) -> type[T]:
        NAMES[cls] = _names(same, **others)
        return cls

    return listed


def _is_listed(node: object) -> bool:
    return type(node) in NAMES or isinstance(node, Table)


def map_saved(function: Callable[[str, Array], Array], tree: T, prefix: str) -> T:
    """Replace each saved array of `tree` by `function(its name, the array)`."""

    def joined(name: str) -> str:
        return ".".join(filter(None, [prefix, name]))

    def child(path: tuple, node: Array) -> Array:
        name = joined(jax.tree_util.keystr(path, simple=True, separator="."))
        return map_saved(function, node, name) if _is_listed(node) else function(name, node)

    if not _is_listed(tree):
        return jax.tree.map_with_path(child, tree, is_leaf=_is_listed)
    names = NAMES.get(type(tree)) or {name: name for name in fields_marked(tree, None)}
    parts = {a: map_saved(function, getattr(tree, a), joined(name)) for a, name in names.items()}
    return tree._replace(**parts) if isinstance(tree, tuple) else dataclasses.replace(tree, **parts)  # type: ignore
