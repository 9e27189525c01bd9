"""Where the names of the package come from."""

from .adapters.checks import check_env
from .adapters.entries import Discretizer
from .adapters.gym import from_gymnasium, register_gymnasium
from .adapters.gymnax import from_gymnax
from .adapters.rddl import from_rddl
from .algorithms.fit.fit import estimate, fit
from .algorithms.paper.agent import Agent
from .algorithms.paper.functional import functional
from .algorithms.paper.learner import Learner
from .algorithms.paper.td import td_error, td_update
from .algorithms.paper.train import train
from .algorithms.paper.tuning import tune
from .algorithms.solve.solve import solve
from .analysis.recording import record
from .envs.base import Range, Variable
from .envs.objects import Objects, Relation
from .extend import check_extension
from .features.active import Active, q_values
from .features.baselines.atc import ATC
from .features.baselines.random import Random
from .features.baselines.sdm import SDM
from .features.baselines.tabular import Tabular
from .features.ifdd.given import activate, feature_table
from .features.ifdd.settings import IFDD
from .features.initial import Initial
from .loading import load
from .results.actor import Actor
from .results.policy import Policy, Tree
from .results.priority import PriorityRule
from .results.run import Run
from .results.starts import Rule
from .spaces.choice import choose_action
from .spaces.observations import UnseenWarning
from .status import TrainingWarning
