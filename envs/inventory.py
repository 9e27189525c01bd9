"""Keep four items in stock, with one order a step."""

import dataclasses
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np

from .base import Environment, Stepped, Variable, define, real, whole
from .chance import uniforms

MOST, DELIVERY, CUSTOMERS = 9, 5, 3
ORDER_COST, MISS_COST, HOLDING_COST, LOWEST_PRICE = 4.0, 2.0, 0.2, 3.0
SEASONS, FLIP = (0.6, 1.3), 0.05  # the factors of the demand, and the chance of a change


@dataclasses.dataclass(frozen=True, kw_only=True)
class Inventory(Environment):
    """State `[stock×n, in transit×n, season]`. Action i orders item i, and action n nothing.

    Each of three customers wants item i with the chance `rates[i]`, times the season's factor.
    """

    rates: Sequence[float] = (0.35, 0.3, 0.2, 0.15)
    horizon: int = 100
    discount: float = 0.95

    def __post_init__(self) -> None:
        items = range(whole("the number of rates", len(self.rates), 1, 1000))
        whole("horizon", self.horizon)
        real("discount", self.discount, 0, 1)
        variables = (
            *(Variable(f"stock{i}", MOST + 1) for i in items),
            *(Variable(f"in_transit{i}", 2, ("no", "yes")) for i in items),
            Variable("season", 2, ("low", "high")),
        )
        define(
            self,
            rates=tuple(real("rates", rate, 0, 1 / max(SEASONS)) for rate in self.rates),
            variables=variables,
            num_actions=len(items) + 1,
            action_names=(*(f"order{i}" for i in items), "wait"),
        )

    def reset(self, key: jax.Array) -> jax.Array:
        stock = 2 + (6 * uniforms(key, len(self.rates))).astype(jnp.int32)
        return jnp.concatenate([stock, jnp.zeros(len(self.rates) + 1, jnp.int32)])

    def noise(self, key: jax.Array) -> jax.Array:
        """Uniform draws: one for each customer and item, and the last for the season."""
        return uniforms(key, CUSTOMERS * len(self.rates) + 1)

    def transition(self, state: jax.Array, action: jax.Array, noise: jax.Array) -> Stepped:
        items = np.arange(len(self.rates), dtype=np.int32)
        stock, coming, season = state[: len(items)], state[len(items) : -1], state[-1:]
        chance = np.array(self.rates, np.float32) * jnp.where(season == 1, *SEASONS[::-1])
        demand = (noise[:-1].reshape(CUSTOMERS, -1) < chance[None]).sum(0, dtype=jnp.int32)
        sold, ordered = jnp.minimum(stock, demand), (items == action).astype(jnp.int32)
        parts = (LOWEST_PRICE + items.astype(np.float32)) * sold - MISS_COST * (demand - sold)
        reward = (parts - HOLDING_COST * stock - ORDER_COST * ordered).sum()
        stock = jnp.minimum(stock - sold + DELIVERY * coming, MOST)
        after = jnp.concatenate([stock, ordered, jnp.where(noise[-1] < FLIP, 1 - season, season)])
        return after, reward, jnp.bool_(False)
