"""Who wrote the log: the chance of each action, as a softmax over discovered features."""

import numpy as np
import scipy.optimize

from ...experience.logs.log import Log
from ...features.conditions.design import Design, Matrix

MOST_ROWS, ROUNDS, ITERATIONS = 40_000, 12, 20
RIDGE = 0.3
RARE = 0.05  # of an even share. An action that is less likely than this counts as untried,
PLENTY = 1000  # unless its chance amounts to so many rows of the log.
FLUKES = 3  # Unlikely actions that may be in a log without being a sign of exploring.


def chances(logits: np.ndarray, legal: np.ndarray) -> np.ndarray:
    """[row, action]"""
    logits = np.where(legal, logits, -np.inf)
    odds = np.exp(logits - logits.max(1, keepdims=True))
    return odds / odds.sum(1, keepdims=True)


def supported(chance: np.ndarray, legal: np.ndarray, action: np.ndarray, rows: int) -> np.ndarray:
    """bool[row, action]: a log of so many `rows` can tell what the action does there.

    A softmax misses the floor under a logger that explores. That shows in how often the logged
    `action` is one of those that seem the least likely.
    """
    even = 1 / legal.sum(1, keepdims=True)
    needed = np.minimum(RARE * even, PLENTY / rows)
    if (rare := legal & (chance < needed)).any():
        rarest = rare & (chance / even <= np.quantile((chance / even)[rare], 0.25))
        taken = max(0, rarest[np.arange(len(action)), action].sum() - FLUKES)
        chance = np.maximum(chance, even * taken / (rarest * even).sum())
    return legal & (chance >= needed)


def _regression(
    phi: Matrix, legal: np.ndarray, action: np.ndarray, start: np.ndarray
) -> np.ndarray:
    rows = np.arange(len(action))
    scale = (phi.totals(np.ones(len(rows)))[0, :, None] / legal.shape[1] + 10) ** -0.5

    def loss(flat: np.ndarray) -> tuple[float, np.ndarray]:
        weights = flat.reshape(start.shape) * scale
        chance = chances(phi.times(weights), legal)
        value = (
            -np.log(chance[rows, action] + 1e-30).sum(dtype=float) + RIDGE / 2 * (weights**2).sum()
        )
        chance[rows, action] -= 1
        return value, ((phi.totals(chance)[0] + RIDGE * weights) * scale).ravel()

    options = {"maxiter": ITERATIONS, "ftol": 1e-5}
    found = scipy.optimize.minimize(
        loss, (start / scale).ravel(), jac=True, method="L-BFGS-B", options=options
    )
    return found.x.reshape(start.shape) * scale


def logits_of(log: Log, design: Design, room: int, generator: np.random.Generator) -> np.ndarray:
    """Weights `[feature, action]` of the logits, with up to `room` more features in `design`."""
    log = log.sample(generator, MOST_ROWS)
    (obs, legal), action = log.steps[:2]
    weights, share = np.zeros((design.count, legal.shape[1])), room // ROUNDS
    for _ in range(ROUNDS):
        phi = design.matrix(obs)
        weights = _regression(phi, legal, action, design.widened(weights))
        # Where a draw from the model differs from the log, one action was missed and one was not.
        below = chances(phi.times(weights), legal).cumsum(1) < generator.random((len(obs), 1))
        drawn = np.minimum(below.sum(1), legal.shape[1] - 1)
        wrong = np.flatnonzero(drawn != action)
        pairs = np.stack([action[wrong], drawn[wrong]], 1).ravel()
        errors = np.tile([1.0, -1.0], len(wrong))
        if (
            not len(wrong)
            or design.grow(obs[wrong.repeat(2)], pairs, errors, share, 1) <= share // 8
        ):
            break
    return _regression(design.matrix(obs), legal, action, design.widened(weights))
