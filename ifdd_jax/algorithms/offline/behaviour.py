"""Behaviour cloning: the policy that wrote a log, as a softmax over discovered features."""

from typing import NamedTuple

import numpy as np
import scipy

from ..._backend.regression import ridge_inverse
from ...experience.logs.log import Log
from ...experience.steps import View
from ...features.conditions.design import Block, Design, Matrix
from ...features.conditions.discovery import paired
from .regression import likeliest_ridges

MOST_ROWS, ROUNDS, ITERATIONS = 40_000, 12, 20
WORK, FEWEST = 5e7, 4  # rounds or iterations, times rows, times actions; the fewest of either
RIDGE = 0.3  # at the least
RARE = 0.05  # of an even share. An action that is less likely than this counts as untried,
PLENTY = 1000  # unless its chance amounts to so many rows of the log.
CONFIRMING = 8  # Together, so many rows can speak for actions that were too unlikely each.
FLUKES = 3  # Unlikely actions that may be in a log without being a sign of exploring.


def chances(logits: np.ndarray, legal: np.ndarray) -> np.ndarray:
    """[row, action]"""
    odds = np.where(legal, logits, -np.inf)
    odds -= odds.max(1, keepdims=True)
    odds /= np.exp(odds, out=odds).sum(1, keepdims=True)
    return odds


def needed(legal: np.ndarray, rows: int) -> np.ndarray:
    """[row, 1]: the least chance at which an action counts as tried, in a log of so many rows."""
    return np.minimum(RARE / legal.sum(1, keepdims=True), PLENTY / rows)


def supported(chance: np.ndarray, legal: np.ndarray, action: np.ndarray, rows: int) -> np.ndarray:
    """bool[row, action]: a log of so many `rows` can tell what the action does there.

    A softmax misses the floor under a logger that explores. That shows in how often the logged
    `action` is one of those that seem the least likely.
    """
    even, least = 1 / legal.sum(1, keepdims=True), needed(legal, rows)
    if (rare := legal & (chance < least)).any():
        rarest = rare & (chance / even <= np.quantile((chance / even)[rare], 0.25))
        taken = max(0, rarest[np.arange(len(action)), action].sum() - FLUKES)
        chance = np.maximum(chance, even * taken / (rarest * even).sum())
    return legal & (chance >= least)


def _afforded(most: int, legal: np.ndarray) -> int:
    return int(np.clip(WORK / legal.size, FEWEST, most))


def _regression(
    phi: Matrix, legal: np.ndarray, action: np.ndarray, start: np.ndarray, ridge: np.ndarray
) -> np.ndarray:
    ridge = ridge[:, None]
    scale = (phi.totals(np.ones(len(action)))[0, :, None] / legal.shape[1] + 10 + ridge) ** -0.5

    def loss(flat: np.ndarray) -> tuple[float, np.ndarray]:
        weights = flat.reshape(start.shape) * scale
        single = weights.astype(np.float32)

        def of_block(block: Block) -> tuple[float, np.ndarray]:
            chance = chances(block.phi @ single, legal[block.rows])
            taken = np.arange(len(chance)), action[block.rows]
            value = -np.log(chance[taken] + 1e-30).sum(dtype=float)
            chance[taken] -= 1
            return value, block.phi.T @ chance

        value, slope = (ridge * weights**2).sum() / 2, ridge * weights
        for more, steeper in phi.each(of_block, legal.shape[1]):
            value, slope = value + more, slope + steeper
        return value, (slope * scale).ravel()

    options = {"maxiter": _afforded(ITERATIONS, legal), "ftol": 1e-5}
    found = scipy.optimize.minimize(
        loss, (start / scale).ravel(), jac=True, method="L-BFGS-B", options=options
    )
    return found.x.reshape(start.shape) * scale


def _likeliest(
    phi: Matrix, gram: np.ndarray, legal: np.ndarray, families: np.ndarray, start: "BehaviourPolicy"
) -> "BehaviourPolicy":
    """With the ridges that the log supports, if the loss is a parabola around the `start`."""
    (weights, ridge), actions = start, legal.shape[1]
    chance = chances(phi.times(weights), legal)
    curvature = gram * float((chance * (1 - chance)).sum(1).mean()) / max(1, actions - 1)
    pull = curvature @ weights + ridge[:, None] * weights
    for _ in range(int(np.clip(4e9 / len(gram) ** 3, 2, 10))):
        spread = ridge_inverse(curvature, ridge)
        weights, freedom = spread @ pull, (actions - 1) * (1 - ridge * np.diag(spread))
        ridge = likeliest_ridges(families, freedom, (weights**2).sum(1), (RIDGE, 30 * len(legal)))
        ridge[0] = RIDGE
    return BehaviourPolicy(weights, ridge)


class BehaviourPolicy(NamedTuple):
    weights: np.ndarray  # [feature, action]: of the logits
    ridge: np.ndarray  # [feature]

    @classmethod
    def of(
        cls, log: Log, design: Design, room: int, generator: np.random.Generator
    ) -> "BehaviourPolicy":
        """With up to `room` more features in `design`."""
        return cls.imitating(*log.sample(generator, MOST_ROWS).steps[:2], design, room, generator)

    @classmethod
    def imitating(
        cls,
        states: View,
        action: np.ndarray,
        design: Design,
        room: int,
        generator: np.random.Generator,
    ) -> "BehaviourPolicy":
        obs, legal = states
        weights, rounds = np.zeros((design.count, legal.shape[1])), _afforded(ROUNDS, legal)
        share = room // rounds
        for _ in range(rounds):
            phi, ridge = design.matrix(obs), np.full(design.count, RIDGE)
            weights = _regression(phi, legal, action, design.widened(weights), ridge)
            # Where a draw from the model differs from the log, one action was missed, and one not.
            below = chances(phi.times(weights), legal).cumsum(1) < generator.random((len(obs), 1))
            drawn = np.minimum(below.sum(1), legal.shape[1] - 1)
            rows, *errors = paired(action, drawn)
            if (
                not len(rows)
                or design.grow(obs[rows], errors[0], errors[1], share, 1) <= share // 8
            ):
                break
        phi = phi if len(weights) == design.count else design.matrix(obs)
        ridge = np.full(design.count, RIDGE)
        found = cls(_regression(phi, legal, action, design.widened(weights), ridge), ridge)
        gram = phi.gram()
        for _ in range(2):  # Variables that the logger did not heed drop out.
            weights, ridge = _likeliest(phi, gram, legal, design.families, found)
            found = cls(_regression(phi, legal, action, weights, ridge), ridge)
        return found

    def refitted(
        self, log: Log, design: Design, generator: np.random.Generator
    ) -> "BehaviourPolicy":
        """With the same features, and weights from other rows."""
        (obs, legal), action = log.sample(generator, MOST_ROWS).steps[:2]
        weights = _regression(design.matrix(obs), legal, action, self.weights, self.ridge)
        return self._replace(weights=weights)
