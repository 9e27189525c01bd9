"""The depot's optimum. Its products share only the season, so each is solved by itself."""

import numpy as np
from scipy.stats import binom

from ...envs import Depot, depot, inventory


def depot_optimum(env: Depot) -> tuple[float, float, np.ndarray]:
    """The start's value, its return in the time limit, and orders `[product, season, stock]`."""
    if env.truck is not None:
        raise ValueError("a truck ties the products together, so there is no exact optimum")
    stock, cases, demand = np.indices(
        (depot.MOST + 1, depot.CASES + 1, depot.CUSTOMERS + 1), sparse=True
    )
    rates = np.outer(env.rates, inventory.SEASONS)[..., None, None, None]
    chance, sold = binom.pmf(demand, depot.CUSTOMERS, rates), np.minimum(stock, demand)
    pay = env.prices[:, None, None, None, None] * sold - inventory.MISS_COST * (demand - sold)
    pay = (
        pay
        - inventory.HOLDING_COST * stock
        - depot.ORDER_COST * (cases > 0)
        - depot.UNIT_COST * depot.CASE * cases
    )
    after = np.minimum(stock - sold + depot.CASE * cases, depot.MOST)

    def q(values: np.ndarray) -> np.ndarray:
        ahead = (1 - inventory.FLIP) * values + inventory.FLIP * values[:, ::-1]
        return (chance * (pay + ahead[:, :, after])).sum(-1)

    values = returns = np.zeros((env.num_products, 2, depot.MOST + 1))
    for _ in range(int(min(20 / (1 - env.discount), 20_000)) if env.discount < 1 else env.horizon):
        values = q(env.discount * values).max(-1)
    best = q(env.discount * values).argmax(-1)
    for _ in range(env.horizon):
        returns = np.take_along_axis(q(returns), best[..., None], -1)[..., 0]
    return *(float(x[:, 0, 4:10].mean(1).sum()) for x in (values, returns)), best  # type: ignore[return-value]
