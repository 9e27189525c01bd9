"""Balance an inverted pendulum on a cart."""

import dataclasses
import math

import jax
import jax.numpy as jnp
import numpy as np

from .base import Environment, Stepped, Variable, define, real, whole
from .chance import uniforms

MAX_ANGLE, MAX_RATE = math.pi / 2, 2.0
POLE_MASS, CART_MASS, LENGTH, GRAVITY = 2.0, 8.0, 0.5, 9.8
PUSH, SECONDS = 50.0, 0.1


def _acceleration(angle: jax.Array, rate: jax.Array, force: jax.Array) -> jax.Array:
    a = 1 / (POLE_MASS + CART_MASS)
    sin, cos = jnp.sin(angle), jnp.cos(angle)
    pull = GRAVITY * sin - a * cos * (force + POLE_MASS * LENGTH * rate**2 * sin)
    return pull / (4 * LENGTH / 3 - a * POLE_MASS * LENGTH * cos**2)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Pendulum(Environment):
    """State `[angle, rate]`; actions push left, not at all, or right. Falling gives -1."""

    bins: int = 20
    force_noise: float = 10.0
    horizon: int = 3000
    discount: float = 0.95

    def __post_init__(self) -> None:
        whole("bins", self.bins, 1, 10_000)
        real("force_noise", self.force_noise)
        whole("horizon", self.horizon)
        real("discount", self.discount, 0, 1)
        unit = (2 * np.arange(self.bins + 1) - self.bins) / self.bins
        variables = tuple(
            Variable(name, self.bins, edges=(limit * unit).tolist())
            for name, limit in [("angle", MAX_ANGLE), ("rate", MAX_RATE)]
        )
        define(self, variables=variables, num_actions=3, action_names=("left", "none", "right"))

    def reset(self, key: jax.Array) -> jax.Array:
        return 0.2 * (2 * uniforms(key, 2) - 1)

    def noise(self, key: jax.Array) -> jax.Array:
        """The force that is added to the push, in newtons."""
        return self.force_noise * (2 * uniforms(key, 1)[0] - 1)

    def transition(self, state: jax.Array, action: jax.Array, noise: jax.Array) -> Stepped:
        force = PUSH * (jnp.asarray(action, jnp.float32) - 1) + noise
        angle, r1, h = state[0], state[1], SECONDS
        a1 = _acceleration(angle, r1, force)  # One step of classical Runge-Kutta.
        r2 = r1 + h / 2 * a1
        a2 = _acceleration(angle + h / 2 * r1, r2, force)
        r3 = r1 + h / 2 * a2
        a3 = _acceleration(angle + h / 2 * r2, r3, force)
        r4 = r1 + h * a3
        a4 = _acceleration(angle + h * r3, r4, force)
        angle = jnp.clip(angle + h / 6 * (r1 + 2 * r2 + 2 * r3 + r4), -MAX_ANGLE, MAX_ANGLE)
        rate = jnp.clip(r1 + h / 6 * (a1 + 2 * a2 + 2 * a3 + a4), -MAX_RATE, MAX_RATE)
        fallen = jnp.abs(angle) >= MAX_ANGLE
        return jnp.stack([angle, rate]), jnp.where(fallen, jnp.float32(-1), 0), fallen

    def observe(self, state: jax.Array) -> jax.Array:
        limits = np.array([MAX_ANGLE, MAX_RATE], np.float32)
        position = (jnp.asarray(state) + limits) * (self.bins / (2 * limits))
        return jnp.clip(position.astype(jnp.int32), 0, self.bins - 1)
