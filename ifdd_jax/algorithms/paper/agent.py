"""The settings of a linear TD learner."""

import dataclasses
import math

import jax
import jax.numpy as jnp
import numpy as np

from ..._backend.pytrees import is_traced
from ...features.base import Features
from ...features.ifdd.settings import IFDD
from ...settings import Hyperparameter, Settings, choice, nested, number, part, signed, size
from .rules import RULES, Rule

MAX_TRACE_LENGTH = 1024
TRACE_CUTOFF = 1e-4


@dataclasses.dataclass(frozen=True, eq=False)
class Agent(Settings, saved_as="Agent"):
    """What learns, and how. Every real-valued setting may have one value for each seed.

    >>> agent = Agent(IFDD(threshold=2.5), rule="q_learning", step_size=[0.1, 0.2])
    >>> agent.replace(threshold=5.0).features.threshold
    5.0
    """

    features: Features = nested(IFDD)
    rule: str | Rule = part(Rule, RULES, "the TD rule")
    step_size: Hyperparameter = number(0.1, "the step size α₀")
    n0: Hyperparameter = number(None, "decay the step size by (n0 + 1) / (n0 + episode^1.1)")
    normalize: bool = choice((True, False), "divide the step size by the active features")
    epsilon: Hyperparameter = number(0.1, "the chance of a random legal action", high=1)
    temperature: Hyperparameter = number(None, "explore by Boltzmann instead", positive=True)
    discount: Hyperparameter = number(None, "γ, if not the environment's", high=1)
    initial_value: Hyperparameter = signed(0.0, "Q before any learning; high values explore")
    trace_decay: Hyperparameter = number(None, "λ of the eligibility traces", high=1)
    trace_length: int | None = size(None, "the steps that a trace lasts", high=MAX_TRACE_LENGTH)
    decay_steps: Hyperparameter = number(None, "the step at which final values hold", positive=True)
    final_step_size: Hyperparameter = number(None, "move the step size linearly to this")
    final_epsilon: Hyperparameter = number(None, "move epsilon linearly to this", high=1)
    final_temperature: Hyperparameter = number(
        None, "move the temperature linearly to this", positive=True
    )

    def __post_init__(self) -> None:
        if not isinstance(self.features, Features):
            raise ValueError(f"features must be an object such as IFDD(), not {self.features!r}")
        super().__post_init__()
        given = {name for name, value in vars(self).items() if value is not None}
        finals = ["final_step_size", "final_epsilon", "final_temperature"]
        needs = [(name, "decay_steps") for name in finals]
        needs += [("final_temperature", "temperature"), ("trace_length", "trace_decay")]
        for name, needed in needs:
            if name in given and needed not in given:
                raise ValueError(f"{name} needs {needed}; set that too, or leave {name} out")
        if "decay_steps" in given and given.isdisjoint(finals):
            raise ValueError(f"decay_steps has nothing to decay; set one of {', '.join(finals)}")
        if {"final_epsilon", "temperature"} <= given:
            raise ValueError(
                "final_epsilon has no effect with a temperature; use final_temperature"
            )
        if self.trace_decay is not None and not self.td_rule.takes_traces:
            raise ValueError(f"{self.td_rule.type_name} has no traces; leave trace_decay out")

    @property
    def td_rule(self) -> Rule:
        """`rule` as an object."""
        return RULES[self.rule]() if isinstance(self.rule, str) else self.rule

    def history(self, horizon: int) -> int:
        """How many recent steps a TD error reaches: until (γλ)^age falls below the cutoff."""
        if self.trace_decay is None:
            return 1
        if self.trace_length is not None:
            return self.trace_length
        if is_traced((self.trace_decay, self.discount)):
            raise ValueError("a traced trace_decay or discount needs trace_length, such as 32")
        fade = float(np.max(self.trace_decay * self.discount))
        needed = math.log(TRACE_CUTOFF) / math.log(max(fade, 1e-9)) if fade < 1 else math.inf
        if min(needed, horizon) >= MAX_TRACE_LENGTH:
            raise ValueError(
                f"with trace_decay × discount = {fade:g}, traces outlast {MAX_TRACE_LENGTH} steps; "
                "lower trace_decay, or cut them with trace_length"
            )
        return min(horizon, 1 << int(min(needed, horizon) + 1e-3).bit_length())

    def scheduled(self, name: str, step: jax.Array) -> Hyperparameter:
        """The step size, epsilon or temperature after `step` transitions."""
        first, final = getattr(self, name), getattr(self, f"final_{name}")
        if final is None:
            return first
        progress = jnp.minimum(step.astype(jnp.float32) / self.decay_steps, 1)
        return first + (final - first) * progress
