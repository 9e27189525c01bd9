"""Reinforcement learning with features that it discovers by itself: iFDD in JAX."""

from . import envs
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
    "load",
    "q_values",
    "td_error",
    "td_update",
    "train",
    "tune",
]
