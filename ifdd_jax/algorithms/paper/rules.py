"""TD rules: what a transition's error is, and what else it changes. Written for one sample."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp

from ..._backend.pytrees import arrays, static
from ...features.active import Active, q_value
from ...settings import Hyperparameter, Settings, number
from .td import td_error


class Decision(NamedTuple):
    """A state as the learner saw it, and what it did there."""

    obs: jax.Array
    active: Active
    q: jax.Array  # [action]
    legal: jax.Array  # [action]
    action: jax.Array
    chosen: jax.Array  # Q of that action
    best: jax.Array  # the largest legal Q

    @property
    def greedy(self) -> jax.Array:
        """The best legal action; the lowest, if several tie."""
        return jax.lax.argmax(jnp.where(self.legal, self.q, -jnp.inf), 0, jnp.int32)


class Transition(NamedTuple):
    """From the pair `(active, action)`, whose value is `q`, to the state `after`.

    At the time limit, `after` is the state before the reset. At termination it means nothing.
    """

    active: Active
    action: jax.Array
    q: jax.Array
    reward: jax.Array
    discount: jax.Array
    terminated: jax.Array
    after: Decision


@arrays
class Change:
    """`array[f, action] += (α / k)·amount·φ(f)` for each `active` f, with the k of the transition.

    `array` is `"weights"` or one of the rule's `extras`.
    """

    array: str = static()
    active: Active
    action: jax.Array
    amount: jax.Array


@dataclasses.dataclass(frozen=True, eq=False)
class Rule(Settings, saved_as="Rule"):
    """The weights move by α·`error` along the traces, and then by any `corrections`."""

    on_policy: ClassVar[bool] = False  # It needs the next action, and exploring cuts no trace.
    takes_traces: ClassVar[bool] = True
    extras: ClassVar[tuple[str, ...]] = ()  # its own arrays [feature, action], which start at 0

    def next_value(self, after: Decision) -> jax.Array:
        """What the next state is worth."""
        raise NotImplementedError

    def error(self, transition: Transition) -> jax.Array:
        """δ, which discovery reads too."""
        t, value = transition, self.next_value(transition.after)
        return td_error(t.q, t.reward, value, discount=t.discount, terminated=t.terminated)

    def corrections(
        self, transition: Transition, error: jax.Array, extras: Mapping[str, jax.Array]
    ) -> Sequence[Change]:
        """Further changes, worked out from the arrays as they were before this step."""
        return ()


@dataclasses.dataclass(frozen=True, eq=False)
class Sarsa(Rule, saved_as="Sarsa"):
    """δ = r + γ·Q(s′, a′) − Q(s, a)"""

    on_policy: ClassVar[bool] = True

    def next_value(self, after: Decision) -> jax.Array:
        return after.chosen


@dataclasses.dataclass(frozen=True, eq=False)
class QLearning(Rule, saved_as="QLearning"):
    """δ = r + γ·max Q(s′, ·) − Q(s, a)"""

    def next_value(self, after: Decision) -> jax.Array:
        return after.best


@dataclasses.dataclass(frozen=True, eq=False)
class GreedyGQ(QLearning, saved_as="GreedyGQ"):
    """Q-learning that follows a gradient, and so stays bounded off policy (Maei et al., 2010).

    With φ′ at the greedy action: w += α(δφ − γ(v·φ)φ′), and v += αβ(δ − v·φ)φ.
    """

    takes_traces: ClassVar[bool] = False
    extras: ClassVar[tuple[str, ...]] = ("v",)

    beta: Hyperparameter = number(1.0, "β, the step size of v as a multiple of α", positional=True)

    def corrections(
        self, transition: Transition, error: jax.Array, extras: Mapping[str, jax.Array]
    ) -> Sequence[Change]:
        t = transition
        expected = q_value(extras["v"], t.active, t.action)
        pull = jnp.where(t.terminated, 0, -t.discount * expected)
        return [
            Change("weights", t.after.active, t.after.greedy, pull),
            Change("v", t.active, t.action, self.beta * (error - expected)),
        ]


RULES: dict[str, Callable[[], Rule]] = {
    "sarsa": Sarsa,
    "q_learning": QLearning,
    "greedy_gq": GreedyGQ,
}
