"""Reinforcement learning with features that it discovers by itself: iFDD in JAX."""

import importlib
from typing import Any

from . import envs
from .adapters.gym import from_gymnasium, register_gymnasium
from .adapters.gymnax import from_gymnax
from .adapters.spaces import Discretizer
from .agent import Agent
from .envs.base import Variable
from .envs.check import check_env
from .exploration import choose_action
from .features.atc import ATC
from .features.base import Active
from .features.conjunctions import activate, feature_table
from .features.ifdd import IFDD
from .features.initial import Initial
from .features.random import Random
from .features.sdm import SDM
from .features.tabular import Tabular
from .learner import Learner
from .loading import load
from .policy import Policy
from .run import Run
from .status import TrainingWarning
from .td import q_values, td_error, td_update
from .training import train
from .tuning import tune

__version__ = "0.1.0"

__all__ = [
    "ATC",
    "IFDD",
    "SDM",
    "Active",
    "Agent",
    "Discretizer",
    "Initial",
    "Learner",
    "Policy",
    "Random",
    "Run",
    "Tabular",
    "TrainingWarning",
    "Variable",
    "activate",
    "check_env",
    "choose_action",
    "envs",
    "feature_table",
    "from_gymnasium",
    "from_gymnax",
    "load",
    "q_values",
    "register_gymnasium",
    "td_error",
    "td_update",
    "train",
    "tune",
]


def __getattr__(name: str) -> Any:
    if name == "plot":  # Matplotlib is slow to import, so it waits until it is needed.
        return importlib.import_module(".plot", __name__)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
