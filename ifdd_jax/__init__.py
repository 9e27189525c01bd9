"""Reinforcement learning with features that it discovers by itself: iFDD in JAX."""

import importlib
from typing import TYPE_CHECKING

__version__ = "0.4.0"

__all__ = [
    "ATC",
    "IFDD",
    "SDM",
    "Active",
    "Actor",
    "Agent",
    "Discretizer",
    "Initial",
    "Learner",
    "Objects",
    "Policy",
    "PriorityRule",
    "Random",
    "Range",
    "Relation",
    "Rule",
    "Run",
    "Tabular",
    "TrainingWarning",
    "Tree",
    "UnseenWarning",
    "Variable",
    "activate",
    "check_env",
    "check_extension",
    "choose_action",
    "envs",
    "estimate",
    "extend",
    "feature_table",
    "fit",
    "from_gymnasium",
    "from_gymnax",
    "from_rddl",
    "functional",
    "load",
    "q_values",
    "record",
    "reference",
    "register_gymnasium",
    "solve",
    "td_error",
    "td_update",
    "train",
    "tune",
]


_MODULES = "envs", "extend", "plot", "reference"

if TYPE_CHECKING:
    from . import envs, extend, reference
    from . import plot as plot
    from ._api import *  # noqa: F403
else:

    def __getattr__(name: str) -> object:
        """Names load on first use, so that a command imports only what it needs."""
        if name in _MODULES:
            return importlib.import_module(f".{name}", __name__)
        if name in __all__:
            return globals().setdefault(
                name, getattr(importlib.import_module("._api", __name__), name)
            )
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__, *_MODULES})
