"""Reinforcement learning with features that it discovers by itself: iFDD in JAX."""

import importlib
from types import ModuleType

from . import envs, extend, reference
from .adapters.checks import check_env
from .adapters.gym import from_gymnasium, register_gymnasium
from .adapters.gymnax import from_gymnax
from .adapters.spaces import Discretizer
from .envs.base import Variable
from .extend import check_extension
from .features.active import Active, q_values
from .features.baselines.atc import ATC
from .features.baselines.random import Random
from .features.baselines.sdm import SDM
from .features.baselines.tabular import Tabular
from .features.ifdd.given import activate, feature_table
from .features.ifdd.settings import IFDD
from .features.initial import Initial
from .fitting.fit import estimate, fit
from .learning.agent import Agent
from .learning.exploration import choose_action
from .learning.td import td_error, td_update
from .loading import load
from .logs.recording import record
from .online.learner import Learner
from .results.interface import UnseenWarning
from .results.policy import Policy, Tree
from .results.run import Run
from .solving.solve import solve
from .status import TrainingWarning
from .training.train import train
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


def __getattr__(name: str) -> ModuleType:
    if name == "plot":  # Matplotlib is slow to import, so it waits until it is needed.
        return importlib.import_module(".plot", __name__)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
