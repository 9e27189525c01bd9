"""Reinforcement learning with features that it discovers by itself: iFDD in JAX."""

import importlib
from types import ModuleType

from . import envs, extend, reference
from .adapters.gym import from_gymnasium, register_gymnasium
from .adapters.gymnax import from_gymnax
from .adapters.spaces import Discretizer
from .envs.base import Variable
from .envs.check import check_env
from .extend import check_extension
from .features.active import Active, q_values
from .features.baselines.atc import ATC
from .features.baselines.random import Random
from .features.baselines.sdm import SDM
from .features.baselines.tabular import Tabular
from .features.ifdd.given import activate, feature_table
from .features.ifdd.settings import IFDD
from .features.initial import Initial
from .learning.agent import Agent
from .learning.exploration import choose_action
from .learning.td import td_error, td_update
from .loading import load
from .online.learner import Learner
from .results.policy import Policy
from .results.run import Run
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
    "Variable",
    "activate",
    "check_env",
    "check_extension",
    "choose_action",
    "envs",
    "extend",
    "feature_table",
    "from_gymnasium",
    "from_gymnax",
    "load",
    "q_values",
    "reference",
    "register_gymnasium",
    "td_error",
    "td_update",
    "train",
    "tune",
]


def __getattr__(name: str) -> ModuleType:
    if name == "plot":  # Matplotlib is slow to import, so it waits until it is needed.
        return importlib.import_module(".plot", __name__)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
