"""Keep many products in stock, with an order for each at every step."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np

from .base import MAX_PARTS, Environment, Stepped, Variable, define, real, whole
from .chance import uniforms
from .inventory import FLIP, HOLDING_COST, LOWEST_PRICE, MISS_COST, SEASONS
from .objects import Declared, Objects

MOST, CASE, CASES, CUSTOMERS = 15, 3, 3, 6  # in stock; units in a case; cases in an order
ORDER_COST, UNIT_COST = 3.0, 1.0


@dataclasses.dataclass(frozen=True, kw_only=True)
class Depot(Environment):
    """State `[stock×n, season]`. Part i of an action orders so many cases of product i.

    With a `truck`, the orders of a step share its room for so many cases.
    """

    num_products: int = 10
    truck: int | None = None
    horizon: int = 100
    discount: float = 0.95

    def __post_init__(self) -> None:
        products = range(whole("num_products", self.num_products, 1, MAX_PARTS))
        whole("truck", self.truck or 0, 0)
        whole("horizon", self.horizon)
        real("discount", self.discount, 0, 1)
        stocks = (Variable(f"stock{i}", MOST + 1) for i in products)
        units = [str(CASE * cases) for cases in range(CASES + 1)]
        define(
            self,
            variables=(*stocks, Variable("season", 2, ("low", "high"))),
            actions=tuple(Variable(f"order{i}", CASES + 1, units) for i in products),
        )

    @property
    def rates(self) -> np.ndarray:
        """[product]: the chance that a customer wants it, before the season's factor."""
        return (0.15 + 0.08 * (np.arange(self.num_products) % 5)).astype(np.float32)

    @property
    def prices(self) -> np.ndarray:
        return (LOWEST_PRICE + np.arange(self.num_products) % 3).astype(np.float32)

    @property
    def objects(self) -> Declared:
        products, fixed = range(self.num_products), {"rate": self.rates, "price": self.prices}
        return [
            Objects("product", {"stock": products}, {"order": products}, fixed, budget=self.truck)
        ]

    def reset(self, key: jax.Array) -> jax.Array:
        stock = 4 + (6 * uniforms(key, self.num_products)).astype(jnp.int32)
        return jnp.concatenate([stock, jnp.zeros(1, jnp.int32)])

    def noise(self, key: jax.Array) -> jax.Array:
        """Uniform draws: one for each customer and product, and the last for the season."""
        return uniforms(key, CUSTOMERS * self.num_products + 1)

    def transition(self, state: jax.Array, action: jax.Array, noise: jax.Array) -> Stepped:
        stock, season, units = state[:-1], state[-1:], CASE * jnp.asarray(action, jnp.int32)
        chance = self.rates * jnp.where(season == 1, *SEASONS[::-1])
        demand = (noise[:-1].reshape(CUSTOMERS, -1) < chance[None]).sum(0, dtype=jnp.int32)
        sold = jnp.minimum(stock, demand)
        costs = MISS_COST * (demand - sold) + HOLDING_COST * stock
        costs += ORDER_COST * (units > 0) + UNIT_COST * units
        season = jnp.where(noise[-1] < FLIP, 1 - season, season)
        after = jnp.concatenate([jnp.minimum(stock - sold + units, MOST), season])
        return after, (self.prices * sold - costs).sum(), jnp.bool_(False)

    def legal_actions(self, state: jax.Array, chosen: jax.Array | None = None) -> jax.Array:
        shape = (self.num_products, CASES + 1)
        if self.truck is None:
            return jnp.ones(shape, bool)
        loaded = 0 if chosen is None else jnp.maximum(chosen, 0).sum()
        return jnp.broadcast_to(loaded + np.arange(CASES + 1, dtype=np.int32) <= self.truck, shape)
