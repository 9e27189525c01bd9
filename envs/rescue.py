"""A medic UAV rescues victims on a graph while a relay UAV keeps it in contact."""

import dataclasses
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np

from .base import Environment, Stepped, Variable, define, real, whole
from .chance import uniforms

BASE, HOVER = 0, 0
FLIGHT_REWARD, HOME_REWARD = -0.1, 10.0
MAP = (
    *[(1, 2), (0, 3, 4), (0, 4, 5), (1, 6), (1, 2, 7)],
    *[(2, 8), (3, 7, 9), (4, 6, 8), (5, 7, 9), (6, 8)],
)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Rescue(Environment):
    """State `[medic node, medic fuel, relay node, relay fuel, perched, rescued×(nodes - 1)]`.

    With d neighbours at most, the action is `medic + (d + 1)·relay`: 0 hovers, 1 to d fly to that
    neighbour, and d + 1 perches the relay. `victims` and `success` have one entry for each node;
    those of the base, node 0, are not used.
    """

    neighbours: Sequence[Sequence[int]] = MAP
    victims: Sequence[float] = (0, 1, 1, 2, 3, 2, 4, 2, 3, 6)
    success: Sequence[float] = (0, 1, 0.9, 0.8, 0.7, 0.9, 0.6, 0.8, 0.7, 0.5)
    medic_fuel: int = 10
    relay_fuel: int = 8
    stall_probability: float = 0.05
    discount: float = 1.0

    def __post_init__(self) -> None:
        nodes = whole("the number of nodes in neighbours", len(self.neighbours), 2, 1000)
        for name in ("victims", "success"):
            if len(getattr(self, name)) != nodes:
                raise ValueError(f"{name} must have one entry for each of the {nodes} nodes")
        define(
            self,
            neighbours=tuple(
                tuple(whole("a node in neighbours", node, 0, nodes - 1) for node in row)
                for row in self.neighbours
            ),
            victims=tuple(real("victims", count) for count in self.victims),
            success=tuple(real("success", chance, 0, 1) for chance in self.success),
            horizon=whole("medic_fuel", self.medic_fuel, 1, 10_000),
        )
        whole("relay_fuel", self.relay_fuel, 0, 10_000)
        real("stall_probability", self.stall_probability, 0, 1)
        real("discount", self.discount, 0, 1)
        degree = whole("the most neighbours of a node", self._perch - 1, 1, 62)
        no_yes = ("no", "yes")
        variables = (
            Variable("medic.node", nodes),
            Variable("medic.fuel", self.medic_fuel + 1),
            Variable("relay.node", nodes),
            Variable("relay.fuel", self.relay_fuel + 1),
            Variable("relay.perched", 2, no_yes),
            *(Variable(f"node{node}.rescued", 2, no_yes) for node in range(1, nodes)),
        )
        moves = ["hover", *(f"fly{edge}" for edge in range(1, degree + 1))]
        define(self, variables=variables, **self._actions(moves, [*moves, "perch"]))

    def _actions(self, medics: list[str], relays: list[str]) -> dict[str, object]:
        names = tuple(f"{medic}/{relay}" for relay in relays for medic in medics)
        return {"num_actions": len(names), "action_names": names}

    @property
    def _perch(self) -> int:
        """The relay's move that perches, which is also the number of the medic's moves."""
        return 1 + max(map(len, self.neighbours))

    def reset(self, key: jax.Array) -> jax.Array:
        start = [BASE, self.medic_fuel, BASE, self.relay_fuel] + [0] * len(self.neighbours)
        return jnp.asarray(start, jnp.int32)

    def noise(self, key: jax.Array) -> jax.Array:
        """Three uniform draws: for the medic's stall, the relay's stall, and the rescue."""
        return uniforms(key, 3)

    def transition(self, state: jax.Array, action: jax.Array, noise: jax.Array) -> Stepped:
        nodes, state = len(self.neighbours), jnp.asarray(state)
        destination = np.tile(np.arange(nodes, dtype=np.int32)[:, None], self._perch + 1)
        linked = np.eye(nodes, dtype=bool)
        for node, row in enumerate(self.neighbours):
            destination[node, 1 : 1 + len(row)] = row
            linked[node, list(row)] = True

        def fly(node: jax.Array, move: jax.Array, draw: jax.Array) -> jax.Array:
            arrived = jnp.asarray(destination)[node, move]
            return jnp.where(draw < self.stall_probability, node, arrived)

        relay_move, medic_move = jnp.divmod(jnp.asarray(action, jnp.int32), self._perch)
        perched = relay_move == self._perch
        medic, relay = fly(state[0], medic_move, noise[0]), fly(state[2], relay_move, noise[1])
        medic_fuel, relay_fuel = state[1] - 1, jnp.where(perched, state[3], state[3] - 1)
        saved = (
            (medic != BASE)
            & (state[4 + medic] == 0)
            & jnp.asarray(linked)[medic, relay]
            & (noise[2] < jnp.asarray(self.success, jnp.float32)[medic])
        )
        rescued = jnp.where(saved & (np.arange(1, nodes, dtype=np.int32) == medic), 1, state[5:])
        over, home = medic_fuel == 0, (medic == BASE) & (relay == BASE)
        reward = (
            jnp.where(medic_move != HOVER, FLIGHT_REWARD, 0)
            + jnp.where((relay_move != HOVER) & ~perched, FLIGHT_REWARD, 0)
            + jnp.where(saved, jnp.asarray(self.victims, jnp.float32)[medic], 0)
            + jnp.where(over, jnp.where(home, HOME_REWARD, -HOME_REWARD), 0)
        )
        uavs = jnp.stack([medic, medic_fuel, relay, relay_fuel, perched.astype(jnp.int32)])
        return jnp.concatenate([uavs, rescued]), reward, over

    def legal_actions(self, state: jax.Array) -> jax.Array:
        relay_move, medic_move = np.divmod(np.arange(self.num_actions, dtype=np.int32), self._perch)
        return jnp.logical_and(*self._possible(state, medic_move, relay_move))

    def _possible(
        self, state: jax.Array, medic_move: np.ndarray, relay_move: np.ndarray
    ) -> tuple[jax.Array, jax.Array]:
        degree = jnp.asarray([len(row) for row in self.neighbours], jnp.int32)
        relay_edges = jnp.where(state[4] == 1, 0, degree[state[2]])
        airborne = (state[3] > 0) & (relay_move <= relay_edges)
        return degree[state[0]] >= medic_move, airborne | (relay_move == self._perch)


@dataclasses.dataclass(frozen=True, kw_only=True)
class RescueInParts(Rescue):
    """The medic's move and the relay's are the parts of the action."""

    def _actions(self, medics: list[str], relays: list[str]) -> dict[str, object]:
        medic = Variable("medic.move", len(medics), medics)
        relay = Variable("relay.move", len(relays), relays)
        return {"actions": (medic, relay)}

    def transition(self, state: jax.Array, action: jax.Array, noise: jax.Array) -> Stepped:
        return super().transition(state, action[0] + self._perch * action[1], noise)

    def legal_actions(self, state: jax.Array) -> tuple[jax.Array, jax.Array]:  # type: ignore[override]
        moves = np.arange(self._perch + 1, dtype=np.int32)
        return self._possible(state, moves[:-1], moves)
