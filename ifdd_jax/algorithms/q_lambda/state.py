"""The state of the Q(λ) learner for one seed. The names in `saved_as` are those in a file."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from ..._backend.ops import arange
from ...envs.base import EnvState
from ...experience.steps import Steps, View
from ...features.conditions.credit import Credit
from ...features.conditions.discovery import SEGMENT
from ...features.conditions.table import ConditionTable
from ...saving.layout import saved_as
from .sweep import Seen

FORGETTING = 0.8  # what a round of discovery leaves of the earlier counts of a feature's rows

saved_as("moves cause")(Credit)


class RawValues(NamedTuple):
    """What `Transitions` need of a step, beyond what is learned from."""

    values: jax.Array  # [before or after, variable]
    goes_on: jax.Array  # the episode has not ended


@saved_as("steps novel choices")
class Stored(NamedTuple):
    steps: Steps[Seen]
    novel: jax.Array  # where `ReplayBuffer.visits` counts the state that each step reached
    choices: tuple | None = None  # what the update rule keeps of an action, beyond its number
    raw: RawValues | None = None


@saved_as("distance finds", successes="treasures")
class DirectedExplorer(NamedTuple):
    distance: jax.Array  # from an untried action, for each hashed state and action
    successes: jax.Array  # the segments with the latest finds, counted as they were written
    finds: jax.Array


@saved_as("stored written visits", explorer="seeker")
class ReplayBuffer(NamedTuple):
    stored: Stored  # [segment, step]
    written: jax.Array  # segments so far; the newest replace the oldest
    visits: jax.Array  # hashed counts of states, for the novelty bonus
    explorer: DirectedExplorer | None = None


@saved_as("table running seen credit", variate="luck")
class Heads(NamedTuple):
    """The advantages of autoregressive parts."""

    table: ConditionTable  # [part]
    running: jax.Array  # [part, feature, level]
    seen: jax.Array  # [part, feature]
    credit: Credit
    variate: jax.Array  # [variable, its change, the level of its cause]: what that adds to δ


@saved_as("table running seen episodes status scale error", heads="parts")
class ValueModel(NamedTuple):
    table: ConditionTable
    running: jax.Array  # [feature, action]: the weights, of which a policy gets `exact` ones
    seen: jax.Array  # [feature]: its rows in recent rounds of discovery
    episodes: jax.Array
    status: jax.Array
    scale: jax.Array  # the mean |reward| so far
    error: jax.Array  # a running mean of |δ|
    heads: Heads | None = None  # With these, the table and its weights are those of V(s).


@saved_as("model episodes view clipped extreme", buffer="memory")
class SolvingState(NamedTuple):
    model: ValueModel
    buffer: ReplayBuffer
    episodes: EnvState
    view: View
    clipped: jax.Array
    extreme: jax.Array  # the largest |reward| so far
    parameters: EnvState = None  # of the world, if it takes any


class Span(NamedTuple):
    """The transitions `begin` to `end` of one chunk, in a run of `total`."""

    begin: jax.Array
    end: jax.Array
    total: jax.Array

    @property
    def done(self) -> jax.Array:
        return self.begin.astype(jnp.float32) / self.total.astype(jnp.float32)

    @property
    def length(self) -> jax.Array:
        return (self.end - self.begin).astype(jnp.float32)

    def numbers(self, width: int) -> jax.Array:
        """[round, episode]: the number of each transition of the chunk."""
        first = self.begin - self.begin % (width * SEGMENT)
        return first + arange(SEGMENT * width).reshape(SEGMENT, width)

    def has(self, numbers: jax.Array) -> jax.Array:
        return (numbers >= self.begin) & (numbers < self.end)


def step_shares(table: ConditionTable, seen: jax.Array) -> jax.Array:
    """[feature]: its share of an update, which is larger for a rare feature."""
    return jnp.where(arange(table.capacity) < table.count, jax.lax.rsqrt(seen + 4), 0)


def receive(
    model: ValueModel, table: ConditionTable, seen: jax.Array, heads: tuple | None = None
) -> ValueModel:
    """Switch to the tables of a round of discovery. New features weigh 0, so no Q-value moves."""
    if heads and (old := model.heads):
        tables, counts, credit = heads
        indexed, counts = jax.vmap(ConditionTable.reindexed)(tables), FORGETTING * old.seen + counts
        model = model._replace(heads=old._replace(table=indexed, seen=counts, credit=credit))
    return model._replace(table=table.reindexed(), seen=FORGETTING * model.seen + seen)
