"""Keep a network running, in which a broken machine endangers its neighbours."""

import dataclasses
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np

from .base import Environment, Stepped, Variable, define, real, whole
from .chance import uniforms
from .objects import Declared, Objects, Relation

RECOVERY, REBOOT_COST = 0.04, 0.75
LINKS = (  # For each machine, its neighbours with higher numbers.
    *[(7, 10, 12, 14, 15), (3, 5, 10, 15, 17, 18), (4, 7, 8, 15, 16, 17), (16, 17)],
    *[(5, 11, 13, 16), (10, 11, 12, 13, 15, 16), (10, 11, 12, 15, 18), (8, 9, 14, 17)],
    *[(10, 11), (10, 11, 13), (12, 15, 16), (14, 16, 18), (15,), (), (), (17, 19), (19,), ()],
    *[(19,), ()],
)


@dataclasses.dataclass(frozen=True, kw_only=True)
class SysAdmin(Environment):
    """The state has a 1 for each machine that runs. Action i reboots machine i; the last waits.

    `links` has a row for each machine. A link goes both ways, and need be listed only once.
    """

    links: Sequence[Sequence[int]] = LINKS
    horizon: int = 200
    discount: float = 0.95

    def __post_init__(self) -> None:
        count = whole("the number of machines in links", len(self.links), 1, 1000)
        whole("horizon", self.horizon)
        real("discount", self.discount, 0, 1)
        define(
            self,
            links=tuple(
                tuple(whole("a machine in links", other, 0, count - 1) for other in row)
                for row in self.links
            ),
            variables=tuple(
                Variable(f"machine{i}", 2, ("broken", "running")) for i in range(count)
            ),
            num_actions=count + 1,
            action_names=(*(f"reboot{i}" for i in range(count)), "wait"),
        )

    @property
    def linked(self) -> np.ndarray:
        """bool[machine, machine]"""
        machines = range(len(self.links))
        listed = np.array(
            [[b in row and a != b for b in machines] for a, row in enumerate(self.links)]
        )
        return listed | listed.T

    @property
    def objects(self) -> Declared:
        machines = range(len(self.links))
        kind = Objects("machine", {"status": machines}, {"reboot": machines})
        return [kind, Relation("neighbours", np.argwhere(self.linked))]

    def reset(self, key: jax.Array) -> jax.Array:
        return jnp.ones(len(self.links), jnp.int32)

    def noise(self, key: jax.Array) -> jax.Array:
        """One uniform draw for each machine."""
        return uniforms(key, len(self.links))

    def transition(self, state: jax.Array, action: jax.Array, noise: jax.Array) -> Stepped:
        running, linked = jnp.asarray(state, jnp.float32), self.linked.astype(np.float32)
        healthy = (1 + (linked * running[None]).sum(1)) / (1 + linked.sum(1))
        runs = noise < jnp.where(state == 1, 0.45 + 0.5 * healthy, RECOVERY)
        runs |= np.arange(len(linked), dtype=np.int32) == action
        reward = running.sum() - jnp.where(action < len(linked), REBOOT_COST, 0)
        return runs.astype(jnp.int32), reward, jnp.bool_(False)

    def legal_actions(self, state: jax.Array) -> jax.Array:
        return jnp.concatenate([state == 0, jnp.ones(1, bool)])
