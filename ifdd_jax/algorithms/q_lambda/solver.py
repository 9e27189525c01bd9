"""The settings of `solve`, and how they move over a run."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp

from ...features.conditions.table import Conditions
from ...features.relevance import PLUS_FIRST, Relevance
from ...settings import Hyperparameter, Settings, choice, nested, number, part, size

MAX_MEMORY = 1 << 22
EXPLORING, GROWING = 0.7, 0.8  # the shares of a run in which it explores, and in which it discovers
DIRECTING = 0.85  # and that in which it may seek rare rewards
FINAL_EPSILON = 0.03
FIRST_DISCOUNT, LAST_DISCOUNT = 0.95, 0.998


class Schedule(NamedTuple):
    step_size: jax.Array
    epsilon: jax.Array
    novelty: jax.Array
    discount: jax.Array
    action_gap: jax.Array
    early: jax.Array  # It falls from 1 to 0 as exploration ends.
    directs: jax.Array  # whether rare rewards are still sought


@dataclasses.dataclass(frozen=True, eq=False)
class Solver(Settings, saved_as="Solver"):
    """Every real-valued setting may have one value for each seed."""

    features: Conditions = nested(Conditions)
    discount: Hyperparameter = number(None, "γ, if not the environment's", high=1)
    discovery: bool = choice((True, False), "add features to the initial ones")
    relevance: str | Relevance = part(Relevance, PLUS_FIRST, "which conditions are tried first")
    step_size: Hyperparameter = number(0.35, "the step size at the start; it falls to 0", high=1)
    trace_decay: Hyperparameter = number(
        None, "λ of the returns; by default it follows the horizon", high=1
    )
    epsilon: Hyperparameter = number(0.3, "the chance of a random action at the start", high=1)
    novelty: Hyperparameter = number(2.0, "the bonus for a new state, in mean rewards")
    action_gap: Hyperparameter = number(
        0.5, "how much worse actions are marked down at the end", high=0.9
    )
    replay: int = size(1, "replayed steps for each new one", low=0, high=64)
    memory: int | None = size(None, "the steps kept for replay and discovery", high=MAX_MEMORY)

    def at(self, done: jax.Array) -> Schedule:
        """The settings when the share `done` of the run is over."""
        early = jnp.maximum(0, 1 - done / EXPLORING)
        last = jnp.minimum(self.epsilon, FINAL_EPSILON)
        # A short horizon is learned quickly, and is a good start for a long one.
        first_gap, last_gap = 1 - FIRST_DISCOUNT, jnp.maximum(1 - self.discount, 1 - LAST_DISCOUNT)
        gap = first_gap * (last_gap / first_gap) ** jnp.minimum(1, done / GROWING)
        return Schedule(
            step_size=self.step_size * (1 - done) ** 1.25,
            epsilon=last + (self.epsilon - last) * early,
            action_gap=self.action_gap * (1 - early) ** 4,
            novelty=self.novelty * early,
            early=early,
            directs=(done < DIRECTING) & (self.novelty > 0),
            discount=jnp.minimum(self.discount, 1 - gap),
        )

    def trace_decay_at(self, discount: jax.Array, episode_length: jax.Array) -> jax.Array:
        """Long returns carry news far, but also the harm of exploring. So λ follows the horizon."""
        if self.trace_decay is not None:
            return self.trace_decay
        return jnp.clip(1 - 1.6 * jnp.sqrt(jnp.maximum(1 - discount, 1 / episode_length)), 0, 0.85)
