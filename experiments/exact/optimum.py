"""Exact optimal policies of the discrete domains, by dynamic programming.

Each solver has its own model of the domain's rules and takes only the sizes from the environment,
so a rollout of its policy in the real environment checks the one against the other.
"""

import functools
import itertools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..._backend import memory
from ...envs import BlocksWorld, Inventory, Rescue, Surveillance, inventory, rescue, surveillance
from ...envs.base import Environment

TOLERANCE = 1e-6  # Value iteration ends when no value moves by this share of the largest.


Index = int | np.ndarray


class Optimum(NamedTuple):
    value: float  # the expected discounted return from the start state
    states: int  # how many the solver held
    q_values: Callable[[np.ndarray], np.ndarray]  # states[n, …] → Q*[n, action], -inf if illegal


@functools.singledispatch
def solve(env: Environment) -> Optimum:
    """The optimum of blocksworld, surveillance, rescue or inventory, if it fits in memory."""
    raise ValueError(
        f"{type(env).__name__} has no exact optimum here, as that needs few discrete states; "
        "choose blocksworld, surveillance, rescue or inventory"
    )


def _iterate(
    backup: Callable[[np.ndarray], np.ndarray], values: np.ndarray, most: int
) -> np.ndarray:
    for _ in range(most):
        values, old = backup(values), values
        if abs(values - old).max() <= TOLERANCE * abs(values).max():
            break
    return values


@solve.register
def _blocksworld(env: BlocksWorld) -> Optimum:
    n = env.num_blocks
    count = sum(
        math.comb(n - 1, k - 1) * math.perm(n, n - k) for k in range(1, n + 1)
    )  # Lah numbers
    memory.require({"num_blocks": count * n * n * 48})
    place, (onto, block) = n ** np.arange(n), np.divmod(np.arange(n * n), n)

    def moves(codes: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For states as numbers in base n: the legal actions, and where success and a drop lead."""
        on = codes[:, None] // place % n
        clear = np.stack([~((on == b) & (np.arange(n) != b)).any(1) for b in range(n)], axis=1)
        legal = clear[:, block] & clear[:, onto] & ((block != onto) | (on[:, block] != block))
        lifted = codes[:, None] - on[:, block] * place[block]
        return legal, lifted + onto * place[block], lifted + block * place[block]

    start, goal = np.arange(n) @ place, np.maximum(np.arange(n) - 1, 0) @ place
    codes = np.array([start])
    while len(codes) < count:
        legal, placed, _ = moves(codes)
        codes = np.union1d(codes, placed[legal])
    legal, *after = moves(codes)
    placed, dropped = (np.searchsorted(codes, np.where(legal, x, start)) for x in after)

    def q(values: np.ndarray) -> np.ndarray:
        arriving = np.where(codes == goal, 1, env.discount * values - 0.001)
        p = env.drop_probability
        return np.where(legal, (1 - p) * arriving[placed] + p * arriving[dropped], -np.inf)

    table = q(_iterate(lambda values: q(values).max(1), np.zeros(count), env.horizon - 1))
    value = table[np.searchsorted(codes, start)].max()
    return Optimum(float(value), count, lambda on: table[np.searchsorted(codes, on @ place)])


@solve.register
def _surveillance(env: Surveillance) -> Optimum:
    """UAVs move independently, so expectations and maxima are taken one UAV's axis at a time."""
    n, p, shape = env.num_uavs, env.failure_probability, (4, env.fuel + 1, 2, 2)
    own = math.prod(shape)
    memory.require({"num_uavs or fuel": 24 * (own + env.fuel + 1) ** n + 8 * own**2})
    location, fuel, motor, camera = np.indices(shape).reshape(4, -1)

    # After its move a UAV is in one of its own states, before any failure, or freshly repaired.
    fails = np.array([[1, 0], [p, 1 - p]])
    repaired = np.eye(own)[(location == 0) & (motor & camera == 1)]
    chance = np.vstack([np.kron(np.eye(own // 4), np.kron(fails, fails)), repaired]).astype(
        np.float32
    )
    allowed = [
        (fuel > 0) & (location > 0),
        (motor == 1) | (location < 2) | (fuel == 0),
        (fuel > 0) & (motor == 1) & (location < 3),
    ]
    after, gain = np.empty((3, own), int), np.empty((3, own), np.float32)
    for move in range(3):
        parked = (move == 1) & (location < 2)
        tank = np.where(parked & (location == 1), env.fuel, fuel - ~parked)
        moved = np.ravel_multi_index((location + move - 1, tank, motor, camera), shape, mode="clip")
        after[move] = np.where(parked & (location == 0), own + fuel, moved)
        gain[move] = np.where(allowed[move], -1.0 * ~parked, -np.inf)

    def some(holds: np.ndarray) -> np.ndarray:
        return functools.reduce(np.logical_or.outer, [holds] * n)

    crashed, watched = some((fuel == 0) & (location != 1)), some(location == 2)
    watched &= some((location == 3) & (camera == 1))
    pay = np.float32(surveillance.WATCH_REWARD) * watched

    def expected(values: np.ndarray) -> np.ndarray:
        worth = np.where(crashed, np.float32(surveillance.CRASH_REWARD), env.discount * values)
        for _ in range(
            n
        ):  # Each contraction turns the axes by one, so n of them restore the order.
            worth = np.tensordot(chance, worth, (1, n - 1))
        return worth

    def backup(values: np.ndarray) -> np.ndarray:
        best = expected(values)
        for axis in range(n):
            gains = gain.reshape(3, own, *[1] * (n - 1 - axis))
            options = (best.take(after[move], axis) + gains[move] for move in range(3))
            best = functools.reduce(np.maximum, options)
        return best + pay

    worth = expected(_iterate(backup, np.zeros((own,) * n, np.float32), env.horizon - 1))
    moves = np.arange(3**n)[:, None] // 3 ** np.arange(n) % 3

    def q_values(states: np.ndarray) -> np.ndarray:
        uavs = np.ravel_multi_index(tuple(states.reshape(-1, 4, n).transpose(1, 0, 2)), shape)
        then = worth[tuple(after[moves, uavs[:, None]].transpose(2, 0, 1))]
        return pay[tuple(uavs.T)][:, None] + gain[moves, uavs[:, None]].sum(2) + then

    return Optimum(float(q_values(np.repeat([0, env.fuel, 1, 1], n)).max()), own**n, q_values)


@solve.register
def _rescue(env: Rescue) -> Optimum:
    """Backward induction over the medic's fuel."""
    nodes, perch, stall = (
        len(env.neighbours),
        1 + max(map(len, env.neighbours)),
        env.stall_probability,
    )
    shape = (
        nodes,
        nodes,
        env.relay_fuel + 1,
        2,
        2 ** (nodes - 1),
    )  # medic, relay, fuel, perched, set
    memory.require({"the nodes or the fuel": 8 * math.prod(shape) * (env.medic_fuel + 24)})
    degree = np.array([len(row) for row in env.neighbours])
    to = np.array([[a, *row, *[a] * (perch - len(row))] for a, row in enumerate(env.neighbours)])
    sets = np.arange(shape[-1])

    def on_arrival(values: np.ndarray) -> np.ndarray:
        """The worth of each state after the moves and before the rescue."""
        worth = values.copy()
        for node in range(1, nodes):
            near, bit = [node, *env.neighbours[node]], 1 << (node - 1)
            here = values[node, near]
            saved = np.where(sets & bit, 0, env.victims[node] + here[..., sets | bit] - here)
            worth[node, near] = here + env.success[node] * saved
        return worth

    def q(
        arrival: Callable, action: int, medic: Index, relay: Index, fuel: Index, perched: Index
    ) -> np.ndarray:
        relay_move, medic_move = divmod(action, perch)
        rests = relay_move == perch
        total = rescue.FLIGHT_REWARD * ((medic_move > 0) + (0 < relay_move < perch))
        medics = (to[medic, medic_move], 1 - stall), (medic, stall)
        relays = (to[relay, relay_move], 1 - stall), (relay, stall)
        for (m, p), (r, s) in itertools.product(medics, relays):
            total = total + p * s * arrival(m, r, np.maximum(fuel - (not rests), 0), int(rests))
        flies = (fuel > 0) & (relay_move <= degree[relay] * (1 - perched))
        legal = (medic_move <= degree[medic]) & (rests | flies)
        return np.where(legal[..., None], total, -np.inf)

    values = np.full(shape, -rescue.HOME_REWARD)
    values[0, 0] = rescue.HOME_REWARD
    arrivals, grid = np.empty((env.medic_fuel, *shape)), np.indices(shape[:-1], sparse=True)
    for left, worth in enumerate(arrivals):  # `left` is the medic's fuel after the step.
        worth[:] = on_arrival(values * (env.discount if left else 1))
        each = (q(lambda *at, w=worth: w[at], a, *grid) for a in range(env.num_actions))
        values = functools.reduce(np.maximum, each)

    def q_values(states: np.ndarray) -> np.ndarray:
        medic, left, relay, fuel, perched = states.T[:5]
        done = states[:, 5:] @ 2 ** np.arange(nodes - 1)

        def arrival(*at: Index) -> np.ndarray:
            return arrivals[(left - 1, *at, done)][:, None]

        return np.hstack(
            [q(arrival, a, medic, relay, fuel, perched) for a in range(env.num_actions)]
        )

    return Optimum(float(values[0, 0, -1, 0, 0]), arrivals.size, q_values)


@solve.register
def _inventory(env: Inventory) -> Optimum:
    """Given the season, each item moves by itself. An item's state is `2·stock + in transit`."""
    n, own = len(env.rates), 2 * (inventory.MOST + 1)
    memory.require({"the number of rates": 100.0 * n * own**n})
    stock, coming = np.divmod(np.arange(own), 2)
    chance, pay = np.zeros((2, n, own, inventory.MOST + 1)), np.zeros((2, n, own))
    for season, item, demand in np.ndindex(2, n, inventory.CUSTOMERS + 1):
        rate, others = env.rates[item] * inventory.SEASONS[season], inventory.CUSTOMERS - demand
        p = math.comb(inventory.CUSTOMERS, demand) * rate**demand * (1 - rate) ** others
        sold = np.minimum(stock, demand)
        left = np.minimum(stock - sold + inventory.DELIVERY * coming, inventory.MOST)
        chance[season, item, np.arange(own), left] += p
        lost = inventory.MISS_COST * (demand - sold) + inventory.HOLDING_COST * stock
        pay[season, item] += p * ((inventory.LOWEST_PRICE + item) * sold - lost)
    earned = np.array([functools.reduce(np.add.outer, each) for each in pay])

    def q(values: np.ndarray, action: int) -> np.ndarray:
        ordered = (slice(int(item == action), None, 2) for item in range(n))
        then = values[(slice(None), *ordered)]
        worth = list((1 - inventory.FLIP) * then + inventory.FLIP * then[::-1])
        for season, item in itertools.product(range(2), reversed(range(n))):
            worth[season] = np.tensordot(chance[season, item], worth[season], (1, n - 1))
        return earned - inventory.ORDER_COST * (action < n) + env.discount * np.array(worth)

    def backup(values: np.ndarray) -> np.ndarray:
        return functools.reduce(np.maximum, (q(values, action) for action in range(n + 1)))

    values = _iterate(backup, np.zeros_like(earned), 100_000 if env.discount < 1 else env.horizon)
    table = np.stack([q(values, action) for action in range(n + 1)], axis=-1)

    def q_values(states: np.ndarray) -> np.ndarray:
        return table[(states[:, -1], *(2 * states[:, :n] + states[:, n:-1]).T)]

    starts = values[0][(slice(4, 16, 2),) * n]
    return Optimum(float(starts.mean()), values.size, q_values)
