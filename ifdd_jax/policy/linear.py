"""A policy as far as it acts: Q is a sum of weights, and the best legal action is taken."""

import functools
from collections.abc import Callable
from types import ModuleType

import jax
import jax.numpy as jnp
import numpy as np
import numpy.typing as npt

from .._backend.devices import Placement, program
from .._backend.pytrees import Array, is_traced, lane
from ..envs.base import whole
from ..experience.rollouts import PolicyInput
from ..experience.steps import View
from ..features.active import Active
from ..features.base import Table
from ..spaces.actions import Action, ActionSpace
from ..spaces.choice import best_legal
from ..spaces.forms import Observation
from ..spaces.observations import INVALID, ObservationSpace
from ..spaces.problem import Problem
from .completing import public, refuse_memory

BATCHES, CHUNK = (8, 128, 4096), 1 << 16  # rows: few shapes to compile; what is held at once


@jax.jit
def _look(table: Table, weights: jax.Array, obs: jax.Array) -> tuple[Active, jax.Array]:
    return table.look(weights, obs)


def _q_values(table: Table, weights: jax.Array, obs: jax.Array) -> jax.Array:
    return jax.vmap(table.look, (None, 0))(weights, obs)[1]


class LinearPolicy:
    """The core of `Policy`, and all that an analysis needs of one."""

    def __init__(self, problem: Problem, table: Table, weights: Array) -> None:
        self.problem = problem
        self.model: tuple[Table, np.ndarray] = jax.tree.map(np.array, (table, weights))
        self._on_device: tuple[Table, jax.Array] = jax.device_put(self.model)

    @property
    def table(self) -> Table:
        """The features, for `ifdd.activate`."""
        return public(self._on_device[0], self.problem)

    @property
    def has_memory(self) -> bool:
        """Whether it also goes by earlier steps. It then acts only through an `actor()`."""
        return bool(self.problem.derivation.lagged)

    def completed(self, obs: Array, xp: ModuleType = np) -> Array:
        """The codes `[row, variable]` with the derived ones, which must need no past."""
        refuse_memory(self.problem.derivation)
        return self.problem.derivation.summed(obs, xp)

    @property
    def weights(self) -> np.ndarray:
        """[feature, action]"""
        return self.model[1][: self.model[0].count].copy()

    def name(self, feature: int) -> str:
        """Such as `uav0.location=target ∧ uav1.location=relay`."""
        feature = whole("feature", feature, 0, int(self.model[0].count) - 1)
        return self.model[0].describe(feature, self.problem.variables)

    def at(self, obs: np.ndarray) -> tuple[Active, np.ndarray]:
        """The features and the Q-values of one checked observation."""
        return jax.device_get(_look(*self._on_device, obs))

    @functools.cached_property
    def _batch(self) -> Callable[[np.ndarray], jax.Array]:
        placement = Placement.on(jax.local_devices()[:1], self.model[0].is_simple)
        model = placement.put(lane(self.model, None))
        return functools.partial(program(placement, _q_values, ()), *model)

    def __getstate__(self) -> dict:
        return {name: value for name, value in vars(self).items() if name != "_batch"}

    def q_table(self, obs: Array) -> np.ndarray:
        """[row, action], for checked observations `[row, variable]`."""
        size = next((n for n in BATCHES if len(obs) <= 4 * n), BATCHES[-1])
        obs = obs[:, : len(self.problem.sizes)]  # A tree's search adds sums of its own.
        padded = np.zeros((-(-len(obs) // size), 1, size, obs.shape[1]), np.int32)
        padded.reshape(-1, obs.shape[1])[: len(obs)] = obs
        parts = [np.asarray(self._batch(rows))[0] for rows in padded]
        return np.concatenate([np.zeros((0, len(self.problem.actions)), "f4"), *parts])[: len(obs)]

    def choose(self, states: View | PolicyInput) -> np.ndarray:
        """The number of the best legal action in each row of checked states."""
        chunks = (np.s_[i : i + CHUNK] for i in range(0, len(states.obs) or 1, CHUNK))
        return np.concatenate(
            [best_legal(self.q_table(states.obs[c]), states.legal[c]) for c in chunks]
        )

    def choose_traced(self, states: View, given: Array) -> jax.Array:
        """`choose` under a trace. A row whose `given` codes are faulty gets -1."""
        best = best_legal(_q_values(*self._on_device, jnp.asarray(states.obs)), states.legal)
        return jnp.where((given != INVALID).all(1) & states.legal.any(1), best, -1)

    def predict(self, observation: Observation, legal: npt.ArrayLike | None = None) -> Action:
        """Choose the best legal action. If the policy `has_memory`, use an `actor()` instead.

        Args:
            observation: as the environment gives it, a batch, or a dict or DataFrame by name.
            legal: the mask of legal actions, unless the observation carries it.

        Returns:
            The action in the environment's own form, or an array of them. Ties go to the lowest.
            Under `jit` or `vmap` nothing can raise, and a faulty row gets -1.
        """
        obs, mask, shape = self.problem.read(observation, legal)
        if is_traced((obs, mask)):
            chosen = self.choose_traced(View(self.completed(jnp.maximum(obs, -1), jnp), mask), obs)
            return self.problem.actions.own(chosen, shape)
        states = View(self.completed(np.asarray(obs)), mask)
        return self.problem.actions.own(self.choose(states), shape)


def part_problems(problem: Problem) -> list[Problem]:
    """For each part of the action: the choice of its level, by the state and the earlier levels."""
    assert problem.actions.parts
    space = ObservationSpace(problem.actions.parts.variables(problem.variables))
    return [Problem(space, ActionSpace(part.labels), {}) for part in problem.actions.parts.parts]


def part_policies(problem: Problem, tables: Table, weights: Array) -> list[LinearPolicy]:
    """From the parts' tables and weights, stacked."""
    return [
        LinearPolicy(own, lane(tables, p), weights[p, :, : len(own.actions)])
        for p, own in enumerate(part_problems(problem))
    ]
