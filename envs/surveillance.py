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

    _most_uavs = 7

    def __post_init__(self) -> None:
        n = whole("num_uavs", self.num_uavs, 1, self._most_uavs)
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
        define(self, variables=variables, **self._actions())

    def _actions(self) -> dict[str, object]:
        names = tuple("/".join(MOVES[move] for move in moves) for moves in self._moves)
        return {"num_actions": len(names), "action_names": names}

    def _each_move(self, action: jax.Array) -> jax.Array:
        return jnp.asarray(self._moves)[action]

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
        move = self._each_move(action)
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

    def _possible(self, state: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
        """For each move, which UAVs can make it."""
        location, fuel, motor, _ = jnp.asarray(state).reshape(4, self.num_uavs)
        can_retreat = (fuel > 0) & (location > MAINTENANCE)
        can_loiter = (motor == 1) | (location < RELAY) | (fuel == 0)
        can_advance = (fuel > 0) & (motor == 1) & (location < TARGET)
        return can_retreat, can_loiter, can_advance

    def legal_actions(self, state: jax.Array) -> jax.Array:
        allowed = (
            jnp.where(move == LOITER, loiter, jnp.where(move == RETREAT, retreat, advance))
            for move, retreat, loiter, advance in zip(
                self._moves.T, *self._possible(state), strict=True
            )
        )
        return functools.reduce(operator.and_, allowed)


@dataclasses.dataclass(frozen=True, kw_only=True)
class SurveillanceInParts(Surveillance):
    """Each UAV's move is a part of the action."""

    _most_uavs = 256

    def _actions(self) -> dict[str, object]:
        return {"actions": tuple(Variable(f"uav{i}.move", 3, MOVES) for i in range(self.num_uavs))}

    def _each_move(self, action: jax.Array) -> jax.Array:
        return jnp.asarray(action, jnp.int32)

    def legal_actions(self, state: jax.Array) -> jax.Array:
        return jnp.stack(self._possible(state), axis=1)
