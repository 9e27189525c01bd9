"""Where the names of the package come from."""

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
