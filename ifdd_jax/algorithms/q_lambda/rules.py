"""The two update rules. They are all that the loop knows of the kind of action."""

import functools
from typing import NamedTuple, Protocol, cast

import jax
import jax.numpy as jnp
import numpy as np

from ...envs.base import EnvState
from ...experience.steps import View
from ...features.conditions.codes import codebook
from ...features.conditions.table import ConditionTable
from ...spaces.choice import choose
from . import autoregressive
from .autoregressive import Chosen
from .spec import SolvingSpec
from .state import Heads, Stored, ValueModel, step_shares
from .sweep import Rates, sweep

Choice = jax.Array | Chosen
"""What a rule chooses in each episode."""


class Record(NamedTuple):
    """What the replay buffer keeps of the choices of one round."""

    action: jax.Array
    choices: tuple | None = None
    fault: jax.Array | int = 0  # status bits


class UpdateRule(Protocol):
    needs_chances: bool  # Of another policy's steps, it can then learn only from uniform ones.

    def actor(self, model: ValueModel) -> tuple:
        """The arrays of the model that `act` needs."""

    def act(
        self, actor: tuple, view: View, episodes: EnvState, bits: jax.Array, epsilon: jax.Array
    ) -> Choice:
        """Choose ε-greedily in each episode."""

    def action(self, choice: Choice) -> jax.Array:
        """What the environment takes."""

    def record(self, view: View, choice: Choice, after: View, live: jax.Array) -> Record: ...

    def given(self, action: np.ndarray, legal: np.ndarray) -> tuple[Choice, np.ndarray]:
        """Another policy's steps as choices, and their states' `legal` as a `View` has it."""

    def blank(self, model: ValueModel, obs: jax.Array) -> tuple | None:
        """The `choices` of one step, for their shapes."""

    def damping(self, model: ValueModel) -> jax.Array | float:
        """What scales the trace decay, and squared, the novelty bonus."""

    def learn(
        self, model: ValueModel, stored: Stored, rates: Rates
    ) -> tuple[ValueModel, jax.Array]:
        """The model after a sweep through these steps, and their TD errors."""

    def errors(
        self, model: ValueModel, stored: Stored, rates: Rates
    ) -> tuple[jax.Array, tuple | None]:
        """The TD errors with no learning, and what else discovery needs."""


def _sharing(spec: SolvingSpec) -> np.ndarray | None:
    """How an update spreads between the levels of each continuous part."""
    if not spec.parts or not spec.parts.continuous:
        return None
    each = np.array([part.sharing(max(spec.parts.sizes)) for part in spec.parts.parts])
    return each if len(each) > 1 else each[0]


class OneChoice:
    """Q(s, a) has a weight for each feature and action."""

    needs_chances = False

    def __init__(self, spec: SolvingSpec) -> None:
        self.spec = spec

    def actor(self, model: ValueModel) -> tuple:
        return model.table, model.running

    def act(
        self, actor: tuple, view: View, episodes: EnvState, bits: jax.Array, epsilon: jax.Array
    ) -> jax.Array:
        def q_values(table: ConditionTable, weights: jax.Array, obs: jax.Array) -> jax.Array:
            return table.sums(weights, codebook(self.spec.sizes).encode(obs))

        q = self.spec.kernel(jax.vmap(q_values, (None, None, 0)))(*actor, view.obs)
        return jax.vmap(choose, (0, 0, 0, None))(bits, q, view.legal, epsilon)

    def action(self, choice: Choice) -> jax.Array:
        return cast(jax.Array, choice)

    def record(self, view: View, choice: Choice, after: View, live: jax.Array) -> Record:
        return Record(self.action(choice))

    def given(self, action: np.ndarray, legal: np.ndarray) -> tuple[Choice, np.ndarray]:
        return cast(jax.Array, action), legal

    def blank(self, model: ValueModel, obs: jax.Array) -> None:
        return None

    def damping(self, model: ValueModel) -> float:
        return 1.0

    def learn(
        self, model: ValueModel, stored: Stored, rates: Rates
    ) -> tuple[ValueModel, jax.Array]:
        shares = step_shares(model.table, model.seen)
        weights, errors = self.spec.kernel(sweep)(
            model.table, model.running, shares, stored.steps, rates, _sharing(self.spec)
        )
        return model._replace(running=weights), errors

    def errors(self, model: ValueModel, stored: Stored, rates: Rates) -> tuple[jax.Array, None]:
        _, errors = self.spec.kernel(sweep)(model.table, model.running, None, stored.steps, rates)
        return errors, None


class Autoregressive:
    """Q(s, a) is a value and an advantage for each part, which `autoregressive.py` learns."""

    needs_chances = True  # A part moves by the level that was taken, less each level's chance.

    def __init__(self, spec: SolvingSpec) -> None:
        self.spec = spec

    def actor(self, model: ValueModel) -> Heads:
        return cast(Heads, model.heads)

    def act(
        self, actor: tuple, view: View, episodes: EnvState, bits: jax.Array, epsilon: jax.Array
    ) -> Chosen:
        heads, (states, *_) = cast(Heads, actor), episodes
        return autoregressive.act(self.spec, heads, view.obs, states, bits, epsilon)

    def action(self, choice: Choice) -> jax.Array:
        return cast(Chosen, choice).levels

    def record(self, view: View, choice: Choice, after: View, live: jax.Array) -> Record:
        chosen, packed = cast(Chosen, choice), functools.partial(autoregressive.packed, self.spec)
        choices = jax.vmap(packed)(view.obs, after.obs, chosen)
        return Record(jnp.zeros(len(live), jnp.int32), choices, autoregressive.stuck(chosen, live))

    def given(self, action: np.ndarray, legal: np.ndarray) -> tuple[Choice, np.ndarray]:
        """They count as random ones."""
        fields: tuple = action, legal.reshape(*action.shape, -1), action, np.ones(len(action), "f4")
        return Chosen(*fields), np.ones((len(action), 1), bool)

    def blank(self, model: ValueModel, obs: jax.Array) -> tuple:
        parts, _, width = self.actor(model).running.shape
        levels, masks = jnp.zeros(parts, jnp.int32), jnp.zeros((parts, width), bool)
        chosen = Chosen(levels, masks, levels, jnp.float32(0))
        return autoregressive.packed(self.spec, obs, obs, chosen)

    def damping(self, model: ValueModel) -> jax.Array:
        return autoregressive.coupling(self.actor(model))

    def _sweep(
        self, model: ValueModel, stored: Stored, rates: Rates, shares: tuple | None
    ) -> tuple:
        heads = self.actor(model)._replace(seen=None)  # type: ignore[arg-type]
        steps, sharing = (stored.steps, stored.choices), _sharing(self.spec) if shares else None
        return self.spec.kernel(autoregressive.sweep)(
            model.table, model.running, heads, shares, steps, rates, sharing
        )

    def learn(
        self, model: ValueModel, stored: Stored, rates: Rates
    ) -> tuple[ValueModel, jax.Array]:
        heads = self.actor(model)
        shares = (
            step_shares(model.table, model.seen),
            jax.vmap(step_shares)(heads.table, heads.seen),
        )
        (values, advantages, variate), errors, _ = self._sweep(model, stored, rates, shares)
        heads = heads._replace(running=advantages, variate=variate)
        return model._replace(running=values, heads=heads), errors

    def errors(self, model: ValueModel, stored: Stored, rates: Rates) -> tuple[jax.Array, tuple]:
        _, errors, of_parts = self._sweep(model, stored, rates, None)
        return errors, (*cast(tuple, stored.choices), of_parts)


def update_rule(spec: SolvingSpec) -> UpdateRule:
    return Autoregressive(spec) if spec.autoregressive else OneChoice(spec)
