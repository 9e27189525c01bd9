"""A policy as far as it acts: Q is a sum of weights, and the best legal action is taken."""

import functools
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np

from .._backend.defaults import near_host
from .._backend.devices import Placement, program
from .._backend.pytrees import Array, lane
from ..envs.base import whole
from ..experience.choosing import PolicyInput, decided_in
from ..experience.python_envs import AnyEnvironment
from ..experience.steps import View
from ..features.active import Active
from ..features.base import Table
from ..report.listing import Listing
from ..spaces.actions import Action, within
from ..spaces.choice import best_legal
from ..spaces.forms import Observation
from ..spaces.observations import INVALID, ObservationSpace
from ..spaces.problem import Problem, Rows
from .completing import public, refuse_memory
from .formula import Formula, legal_places

BATCHES, CHUNK = (8, 128, 4096), 1 << 16  # rows: few shapes to compile; what is held at once


@near_host
@jax.jit
def _look(table: Table, weights: jax.Array, obs: jax.Array) -> tuple[Active, jax.Array]:
    return table.look(weights, obs)


def _q_values(table: Table, weights: jax.Array, obs: jax.Array) -> jax.Array:
    return jax.vmap(table.look, (None, 0))(weights, obs)[1]


class LinearPolicy:
    """The core of `Policy`, and all that an analysis needs of one.

    With autoregressive parts, its own table and weights are those of the state's value, and each
    of the `parts` is the policy of one head. A head with a `formula` goes by that instead.
    """

    formula: Formula | None = None
    _space: ObservationSpace  # of the variables in its `formula`

    def __init__(
        self, problem: Problem, table: Table, weights: Array, parts: Sequence["LinearPolicy"] = ()
    ) -> None:
        self.problem, self._parts = problem, list(parts)
        self.model: tuple[Table, np.ndarray] = jax.tree.map(np.array, (table, weights))
        self._on_device: tuple[Table, jax.Array] = near_host(jax.device_put)(self.model)

    @property
    def heads(self) -> list["LinearPolicy"]:
        return self._parts or [self]

    @property
    def formulas(self) -> list[Formula]:
        """That of each head, if they have any."""
        return [head.formula for head in self.heads if head.formula]

    @property
    def is_linear(self) -> bool:
        """Whether its table and weights are all that it acts by, as compiled code needs."""
        return not self.formulas

    def on(self, env: AnyEnvironment) -> Self:
        """The policy for this environment. Only a priority rule differs from one to another."""
        return self

    def reasons(self, state: View, values: np.ndarray, top: int) -> Listing:
        """Unless it `is_linear`: why it acts as it does in a decided state with `values[1, …]`."""
        raise NotImplementedError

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
        active, q = jax.device_get(_look(*self._on_device, obs))
        return active, self.q_table(obs[None])[0] if self.formula else q

    @functools.cached_property
    def _batch(self) -> Callable[[np.ndarray], jax.Array]:
        placement = Placement.on(None, self.model[0].is_simple)
        model = placement.put(lane(self.model, None))
        return functools.partial(program(placement, _q_values, ()), *model)

    def __getstate__(self) -> dict:
        return {name: value for name, value in vars(self).items() if name != "_batch"}

    def q_table(self, obs: Array) -> np.ndarray:
        """[row, action], for checked observations `[row, variable]`."""
        if formula := self.formula:  # The nearer a level, the better.
            amounts = formula.amounts(obs, self._space.values(obs))
            return -abs(np.array(formula.part.values) - amounts[:, None]).astype("f4")
        size = next((n for n in BATCHES if len(obs) <= 4 * n), BATCHES[-1])
        obs = obs[:, : len(self.problem.sizes)]  # A tree's search adds sums of its own.
        padded = np.zeros((-(-len(obs) // size), 1, size, obs.shape[1]), np.int32)
        padded.reshape(-1, obs.shape[1])[: len(obs)] = obs
        parts = [np.asarray(self._batch(rows))[0] for rows in padded]
        return np.concatenate([np.zeros((0, len(self.problem.actions)), "f4"), *parts])[: len(obs)]

    def q_of_joint(self, obs: np.ndarray) -> np.ndarray:
        """Q of every joint action, in one checked state."""
        q, heads = self.at(obs)[1], self.problem.actions.heads
        for p, part in enumerate(self._parts):
            own = part.q_table(np.hstack([np.tile(obs, (heads.count, 1)), heads.joint]))
            q = q + own[np.arange(len(own)), heads.joint[:, p]] - own.max(1)
        return q

    def choose(self, states: View | PolicyInput) -> np.ndarray:
        """The best legal level of the head whose turn it is, in each row of checked states.

        A formula gives places, if it has the values in their units.
        """
        head = self.heads[getattr(states, "head", 0)]
        if head.formula and (values := getattr(states, "values", None)):
            amounts = head.formula.amounts(states.obs, values())
            return np.asarray(legal_places(head.formula.part, amounts, states.legal))
        chunks = (np.s_[i : i + CHUNK] for i in range(0, len(states.obs) or 1, CHUNK))
        return np.concatenate(
            [best_legal(head.q_table(states.obs[c]), states.legal[c]) for c in chunks]
        )

    def decide(self, obs: Array, rows: Rows) -> tuple[View, Array]:
        """`decided`, for rows that are `completed` as `obs`. A faulty one gets -1 under a trace."""
        actions = self.problem.actions
        values: Callable = functools.cache(lambda: self.values_of(rows))
        if rows.xp is np:
            return decided_in(actions, self.choose, np.asarray(obs), rows.legal, values)
        levels, places = jnp.full((len(obs), len(self.heads)), -1, jnp.int32), []
        sound = (rows.obs != INVALID).all(1)
        for p, (head, size) in enumerate(zip(self.heads, actions.heads.sizes, strict=True)):
            legal = rows.legal.after(levels)[:, p, :size]
            seen = jnp.hstack([obs, levels[:, : actions.trailing]])
            if formula := head.formula:
                amounts = formula.amounts(seen, values(), jnp)
                places.append(legal_places(formula.part, amounts, legal, jnp))
            else:
                places.append(best_legal(_q_values(*head._on_device, seen), legal))
            levels = levels.at[:, p].set(jnp.round(places[-1]).astype(jnp.int32))
            sound &= legal.any(1)
        return View(obs, legal), jnp.where(sound[:, None], jnp.stack(places, 1), -1)

    def values_of(self, rows: Rows) -> Array:
        """[row, observed variable], in their units."""
        space = self.problem.observations
        return space.values(rows.obs, space.numbers(rows.observation, rows.xp), rows.xp)

    def predict(self, observation: Observation, legal: Observation = None) -> Action:
        """Choose the best legal action. If the policy `has_memory`, use an `actor()` instead.

        Args:
            observation: as the environment gives it, a batch, or a dict or DataFrame by name.
            legal: the mask of legal actions, unless the observation carries it. For parts, a mask
                for each, or a function from the levels so far to those. For amounts, also a Box
                with the bounds of this state.

        Returns:
            The action in the environment's own form, or an array of them. Ties go to the lowest.
            Under `jit` or `vmap` nothing can raise, and a faulty row gets -1.
        """
        rows = self.problem.read(observation, legal)
        _, levels = self.decide(self.completed(rows.xp.maximum(rows.obs, -1), rows.xp), rows)
        return within(self.problem.actions.from_levels(levels, rows.shape), legal)


def part_policies(problem: Problem, tables: Table, weights: Array) -> list[LinearPolicy]:
    """From the parts' tables and weights, stacked."""
    return [
        LinearPolicy(own, lane(tables, p), weights[p, :, : len(own.actions)])
        for p, own in enumerate(problem.heads)
    ]
