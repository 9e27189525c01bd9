"""The settings of `fit`, and what each of its methods returns."""

import dataclasses
from typing import NamedTuple

import numpy as np

from ...experience.steps import View
from ...features.conditions.table import Conditions, ConditionTable
from ...features.relevance import PLUS_FIRST, Relevance
from ...settings import Hyperparameter, Settings, choice, nested, number, part, size
from ...spaces.choice import best_legal

METHODS = "cautious", "lstd", "lspi", "batch_ifdd", "omp_td"
TAKEN_BY = {
    "caution": METHODS[:1],
    "ridge": METHODS[1:],
    "iterations": METHODS[2:],
    "rounds": METHODS[3:],
    "per_round": METHODS[3:],
    "relevance": ("cautious", "batch_ifdd"),
    "bag": ("omp_td",),
    "max_features": ("cautious",),
}


@dataclasses.dataclass(frozen=True, eq=False)
class Fitter(Settings, saved_as="Fitter"):
    features: Conditions = nested(Conditions)
    discount: Hyperparameter = number(
        None, "γ: how much the next step counts, such as 0.95", high=1
    )
    method: str = choice(METHODS, "how to learn")
    held_out: Hyperparameter = number(
        None, "a share of the episodes kept for the estimate, in place of cross-fitting", high=0.9
    )
    caution: Hyperparameter = number(1.0, "how firmly to stay with the logger; 0 not at all")
    ridge: Hyperparameter = number(1e-3, "added to LSTD's diagonal", positive=True)
    iterations: int = size(20, "the most policies that LSPI tries in a round", high=1000)
    rounds: int = size(10, "rounds of discovery in the batch methods", low=0, high=10_000)
    per_round: int = size(20, "features that each of them adds", high=10_000)
    relevance: str | Relevance = part(Relevance, PLUS_FIRST, "iFDD+, or the paper's older rule")
    bag: int = size(2000, "the features that OMP-TD chooses from", high=1_000_000)


class Round(NamedTuple):
    features: int
    mean_error: float  # of |δ|
    error_norm: float  # ‖δ‖₂

    @classmethod
    def of(cls, features: int, errors: np.ndarray) -> "Round":
        return cls(features, float(abs(errors).mean()), float(np.linalg.norm(errors)))


class Learned(NamedTuple):
    table: ConditionTable
    weights: np.ndarray  # [feature, action]: what the policy follows
    values: np.ndarray  # [feature, action]: those of Q alone
    troubles: list[str]
    diverged: bool

    def choose(self, states: View) -> np.ndarray:
        """[row]: the policy's action."""
        from ...features.conditions.design import Block, Matrix  # SciPy takes a moment to import.

        chosen, weights = np.zeros(len(states.obs), int), self.weights.astype(np.float32)

        def fill(block: Block) -> None:
            chosen[block.rows] = best_legal(block.phi @ weights, states.legal[block.rows])

        Matrix(self.table, np.asarray(states.obs)).each(fill, weights.shape[1])
        return chosen
