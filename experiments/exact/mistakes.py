"""Episodes in the real environment, held against the exact Q-values."""

import jax
import numpy as np

from ..._backend.keys import one_key
from ...envs.base import Environment
from ...experience import rollouts
from ...experience.choosing import PolicyInput
from ...experience.steps import Scores
from ...results.policy import Policy
from .optimum import Optimum

MISTAKES = (0.001, 0.1, 1.0, 10.0)  # The least that a mistake of each class gives up.


def collect(env: Environment, optimum: Optimum, key: jax.Array, episodes: int) -> Scores:
    """Play the optimal policy; one value an episode. In these domains the state is observed."""

    def choose(sight: PolicyInput) -> np.ndarray:
        return optimum.q_values(sight.obs).argmax(1)

    return rollouts.collect(env, choose, one_key(key), episodes).scores


def mistakes(
    env: Environment, optimum: Optimum, policy: Policy, key: jax.Array, episodes: int
) -> tuple[np.ndarray, np.ndarray]:
    """For each class of `MISTAKES`: its share of a policy's steps, and the return that it costs.

    An action gives up V*(s) − Q*(s, a). The discounted sum of that over an episode is, in the
    mean, how far the policy's value falls short of the optimum.
    """
    choose = policy.choose
    counts, costs = np.zeros((2, len(MISTAKES) + 1))
    for turn in rollouts.rollout(env, choose, one_key(key), range(episodes)):
        q = optimum.q_values(turn.steps.state.obs)
        loss = q.max(1) - q[np.arange(len(q)), turn.steps.action]
        classes = np.digitize(loss, MISTAKES)
        np.add.at(counts, classes, 1)
        np.add.at(costs, classes, env.discount**turn.t * loss)
    return counts[1:] / counts.sum(), costs[1:] / episodes
