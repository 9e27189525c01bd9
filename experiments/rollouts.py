"""Episodes in the real environment, held against the exact Q-values."""

import functools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import jax
import numpy as np

from ..envs.base import Environment, EnvState
from ..episodes.evaluation import Scores, greedy
from ..episodes.simulator import Simulator
from ..features.base import Table
from ..results.policy import Policy
from .optimum import Optimum

MISTAKES = (0.001, 0.1, 1.0, 10.0)  # The least that a mistake of each class gives up.


class _Step(NamedTuple):
    weight: float  # γ to the power of the step
    playing: np.ndarray
    states: np.ndarray
    actions: np.ndarray
    rewards: np.ndarray


def _play(env: Environment, act: Callable, key: jax.Array, episodes: int) -> Iterator[_Step]:
    """Step all episodes side by side, with the actions `act(states, key)`."""
    move = jax.jit(jax.vmap(env.step))
    states = np.array(jax.vmap(env.reset)(jax.random.split(jax.random.fold_in(key, 0), episodes)))
    playing = np.ones(episodes, bool)
    for t in range(env.horizon):
        keys = jax.random.split(jax.random.fold_in(key, t + 1), episodes + 1)
        actions = np.asarray(act(states, keys[-1]))
        after, rewards, ended = jax.device_get(move(keys[:-1], states, actions))
        yield _Step(env.discount**t, playing, states, actions, rewards)
        playing = playing & ~ended
        states = np.where(playing[:, None], after, states)
        if not playing.any():
            break


def roll_out(env: Environment, optimum: Optimum, key: jax.Array, episodes: int) -> Scores:
    """Play the optimal policy; one value an episode."""
    scores = np.zeros((3, episodes))
    for step in _play(env, lambda states, _: optimum.q_values(states).argmax(1), key, episodes):
        gains = [step.rewards, step.weight * step.rewards, np.ones(episodes)]
        scores += step.playing * np.array(gains)
    return Scores(*scores)


@functools.partial(jax.jit, static_argnums=0)
def _greedy(
    world: Simulator, table: Table, weights: jax.Array, states: EnvState, key: jax.Array
) -> jax.Array:
    bits = jax.random.bits(key, (len(states), 2), np.uint32)
    return greedy(table, weights, jax.vmap(world.view)(states), bits)


def mistakes(
    env: Environment, optimum: Optimum, policy: Policy, key: jax.Array, episodes: int
) -> tuple[np.ndarray, np.ndarray]:
    """For each class of `MISTAKES`: its share of a policy's steps, and the return that it costs.

    An action gives up V*(s) − Q*(s, a). The discounted sum of that over an episode is, in the
    mean, how far the policy's value falls short of the optimum.
    """
    world, weights = Simulator(env), np.zeros((policy.table.capacity, env.num_actions), np.float32)
    weights[: policy.table.count] = policy.weights
    model = world, policy.table, jax.device_put(weights)
    counts, costs = np.zeros((2, len(MISTAKES) + 1))
    for step in _play(env, lambda *given: _greedy(*model, *given), key, episodes):
        q = optimum.q_values(step.states[step.playing])
        loss = q.max(1) - q[np.arange(len(q)), step.actions[step.playing]]
        classes = np.digitize(loss, MISTAKES)
        np.add.at(counts, classes, 1)
        np.add.at(costs, classes, step.weight * loss)
    return counts[1:] / counts.sum(), costs[1:] / episodes
