"""The regression of targets on Q(s, a) = φ(s)·(c + w_a), in which similar actions share evidence.

Each feature's weights w have the penalty wᵀPw. The `prior` P is learned: it is weak in the
directions in which actions turn out to differ, such as the parts of a joint action.
"""

import numpy as np
import scipy.linalg

from ...experience.logs.log import Log
from ...features.conditions.design import Design

COMMON = 3.0  # the ridge on c
FIRST_RIDGE, RIDGES = 30.0, (2.0, 100.0)  # the eigenvalues of P: at first, and their bounds


class Regression:
    """Solves exactly for P = λI, and steps toward the solution for a weaker P.

    With H_a = (Φ_aᵀΦ_a + λI)⁻¹ and b_a = Φ_aᵀy, the minimum has c + w_a = H_a(b_a + λc), and
    (λ·Σ(I − λH_a) + μI)·c = λ·Σ H_a·b_a. What λI overstates of P is given back through b.
    """

    def __init__(self, log: Log, design: Design, prior: np.ndarray) -> None:
        actions, eye, ridge = len(prior), np.eye(design.count), np.linalg.eigvalsh(prior).max()
        groups = np.full(
            len(log.states.obs), actions
        )  # The last has those that only follow a step.
        groups[: len(log)] = log.steps.action
        self.phi, self.prior, self.ridge = design.matrix(log.states.obs, groups), prior, ridge
        grams = np.zeros((actions, *eye.shape))
        for action, _, block in self.phi.dense():
            if action < actions:
                grams[action] += block.T @ block
        self.spectrum = np.linalg.eigvalsh(grams.mean(0)).clip(0)
        for gram in grams:
            factor = scipy.linalg.cholesky(gram + ridge * eye, check_finite=False)
            upper = scipy.linalg.lapack.dpotri(factor)[0]  # Half the time of `inv`.
            gram[:] = upper + np.triu(upper, 1).T
        self.inverses = grams
        common = ridge * (actions * eye - ridge * self.inverses.sum(0)) + COMMON * eye
        common[0, 0] -= COMMON - 1e-6  # The constant feature is free.
        self.common = scipy.linalg.cho_factor(common)

    def __call__(self, targets: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Better `weights[feature, action]`."""
        sums = self.phi.totals(np.resize(targets, self.phi.shape[0]), len(self.prior) + 1)[:-1]
        centred = weights - weights.mean(1, keepdims=True)
        sums += (self.ridge * centred - centred @ self.prior).T
        own = (self.inverses @ sums[..., None])[..., 0]
        common = scipy.linalg.cho_solve(self.common, self.ridge * own.sum(0))
        return (own + self.ridge * (self.inverses @ common)).T

    def likeliest_prior(self, weights: np.ndarray, errors: np.ndarray) -> np.ndarray:
        """MacKay's update in each direction: the variance of the noise over that of the weights."""
        centred = weights - weights.mean(1, keepdims=True)
        squares, directions = np.linalg.eigh(centred.T @ centred)
        before = np.einsum("ai,ab,bi->i", directions, self.prior, directions)
        freedom = (self.spectrum / (self.spectrum + before[:, None])).sum(1)
        ridges = np.clip(errors.var() * freedom / (squares.clip(0) + 1e-100), *RIDGES)
        return directions * ridges @ directions.T
