"""Keep one UAV over a target and another at a relay, despite failures and limited fuel."""

import dataclasses
import functools
import operator

import jax
import jax.numpy as jnp
import numpy as np

from .base import Environment, Stepped, Variable, define, real, whole
from .chance import uniforms

MAINTENANCE, REFUEL, RELAY, TARGET = range(4)
RETREAT, LOITER, ADVANCE = range(3)
LOCATIONS = ("maintenance", "refuel", "relay", "target")
MOVES = ("retreat", "loiter", "advance")
WATCH_REWARD, CRASH_REWARD = 20.0, -50.0


@dataclasses.dataclass(frozen=True, kw_only=True)
class Surveillance(Environment):
    """State `[location×n, fuel×n, motor×n, camera×n]`; action `Σ move[i]·3^i`."""

    num_uavs: int = 3
    fuel: int = 10
    failure_probability: float = 0.05
    horizon: int = 1000
    discount: float = 0.9

    def __post_init__(self) -> None:
        n = whole("num_uavs", self.num_uavs, 1, 7)
        whole("fuel", self.fuel, 1, 10_000)
        real("failure_probability", self.failure_probability, 0, 1)
        whole("horizon", self.horizon)
        real("discount", self.discount, 0, 1)
        health = ("broken", "working")
        parts = [
            ("location", len(LOCATIONS), LOCATIONS),
            ("fuel", self.fuel + 1, None),
            ("motor", 2, health),
            ("camera", 2, health),
        ]
        variables = tuple(
            Variable(f"uav{i}.{part}", size, labels)
            for part, size, labels in parts
            for i in range(n)
        )
        names = tuple("/".join(MOVES[move] for move in moves) for moves in self._moves)
        define(self, variables=variables, num_actions=3**n, action_names=names)

    @property
    def _moves(self) -> np.ndarray:
        """[action, uav]"""
        actions = np.arange(3**self.num_uavs)[:, None]
        return (actions // 3 ** np.arange(self.num_uavs) % 3).astype(np.int32)

    def reset(self, key: jax.Array) -> jax.Array:
        return jnp.asarray(np.repeat([MAINTENANCE, self.fuel, 1, 1], self.num_uavs), jnp.int32)

    def noise(self, key: jax.Array) -> jax.Array:
        """bool[2, uav]: which motors and which cameras fail."""
        return uniforms(key, 2 * self.num_uavs).reshape(2, -1) < self.failure_probability

    def transition(self, state: jax.Array, action: jax.Array, noise: jax.Array) -> Stepped:
        location, fuel, motor, camera = jnp.asarray(state).reshape(4, self.num_uavs)
        move = jnp.asarray(self._moves)[action]
        watched = jnp.any(location == RELAY) & jnp.any((location == TARGET) & (camera == 1))
        parked = (move == LOITER) & (location <= REFUEL)
        repaired = parked & (location == MAINTENANCE)
        burned = (~parked).astype(jnp.int32)
        fuel = jnp.where(parked & (location == REFUEL), self.fuel, fuel - burned)
        motor = jnp.where(repaired, 1, jnp.where(noise[0], 0, motor))
        camera = jnp.where(repaired, 1, jnp.where(noise[1], 0, camera))
        location = location + move - LOITER
        crashed = jnp.any((fuel <= 0) & (location != REFUEL))
        reward = jnp.where(watched, WATCH_REWARD, 0) + jnp.where(crashed, CRASH_REWARD, 0)
        reward -= burned.sum().astype(jnp.float32)
        return jnp.concatenate([location, fuel, motor, camera]), reward, crashed

    def legal_actions(self, state: jax.Array) -> jax.Array:
        location, fuel, motor, _ = jnp.asarray(state).reshape(4, self.num_uavs)
        can_retreat = (fuel > 0) & (location > MAINTENANCE)
        can_loiter = (motor == 1) | (location < RELAY) | (fuel == 0)
        can_advance = (fuel > 0) & (motor == 1) & (location < TARGET)
        allowed = (
            jnp.where(move == LOITER, loiter, jnp.where(move == RETREAT, retreat, advance))
            for move, retreat, loiter, advance in zip(
                self._moves.T, can_retreat, can_loiter, can_advance, strict=True
            )
        )
        return functools.reduce(operator.and_, allowed)
