"""`check_env`, for every kind of environment."""

import warnings

import numpy as np

from ..envs.base import whole
from ..envs.check import check_attributes
from ..experience.choosing import at_random
from ..experience.rollouts import rollout
from ..objects.instances import laid_out
from ..status import TrainingWarning
from .gym import from_gymnasium
from .gymnax import Theirs, from_gymnax


def check_env(env: Theirs, *, episodes: int = 32, steps: int = 256) -> None:
    """Raise a `ValueError` that names the first fault found in shapes or in random episodes.

    It takes a JAX environment, one of Gymnasium or gymnax, or what their adapters return.

    >>> from ifdd_jax.envs import Pendulum
    >>> check_env(Pendulum())
    """
    episodes, steps = whole("episodes", episodes, 1, 10_000), whole("steps", steps, 1, 100_000)
    if hasattr(env, "action_space") and not hasattr(env, "variables") and not isinstance(env, type):
        with warnings.catch_warnings(action="ignore", category=TrainingWarning):
            env = from_gymnax(env) if callable(env.action_space) else from_gymnasium(env)
    check_attributes(env)
    laid_out(env)  # Checks any objects that it declares.
    if caveat := getattr(env, "fingerprint", {}).get("caveat"):
        raise ValueError(caveat)
    for turn in rollout(env, at_random(0), np.zeros(2, np.uint32), range(episodes)):
        if turn.t == steps:
            break
