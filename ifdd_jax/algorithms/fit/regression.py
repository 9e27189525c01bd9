"""The regression of targets on Q(s, a) = φ(s)·(c + w_a), in which similar actions share evidence.

Each feature's weights w have the penalty wᵀPw. The `prior` P is learned: it is weak in the
directions in which actions turn out to differ, such as the parts of a joint action.
"""

import numpy as np
import scipy.linalg

from ...experience.logs.log import Log
from ...features.conditions.design import Design

COMMON, FREE = 3.0, 1e-6  # the ridge on c, and that on its constant feature
SPARSITY = 1.5  # A family stays if it explains this many times what noise would.
FIRST_RIDGE, RIDGES = 30.0, (2.0, 100.0)  # the eigenvalues of P: at first, and their bounds


def inverse(matrix: np.ndarray) -> np.ndarray:
    """Of a positive definite matrix, in half the time of `inv`."""
    upper = scipy.linalg.lapack.dpotri(scipy.linalg.cholesky(matrix, check_finite=False))[0]
    return upper + np.triu(upper, 1).T


def likeliest_ridges(
    families: np.ndarray, freedom: np.ndarray, squares: np.ndarray, bounds: tuple[float, float]
) -> np.ndarray:
    """[feature]: MacKay's update for each family. `squares` are in the variance of the noise."""
    freedom, squares = (np.bincount(families, x) for x in (freedom, squares))
    ridges = np.clip(SPARSITY * (freedom + 1e-9) / (squares + 1e-100), *bounds)[families]
    return np.where(families > 0, ridges, FREE)


class Ridge:
    """The exact minimum under the diagonal penalties Λ on each w_a and M on c.

    With H_a = (Φ_aᵀΦ_a + Λ)⁻¹ and b_a = Φ_aᵀy, it has c + w_a = H_a(b_a + Λc), and
    (Σ(Λ − ΛH_aΛ) + M)·c = Λ·Σ H_a·b_a.
    """

    def __init__(self, grams: np.ndarray, own: np.ndarray, common: np.ndarray) -> None:
        """It overwrites the `grams`."""
        for gram in grams:
            gram[:] = inverse(gram + np.diag(own))
        self.own, self.inverses = own, grams
        shared = np.diag(len(grams) * own + common) - own[:, None] * grams.sum(0) * own
        self.common = inverse(shared)

    def __call__(self, sums: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """c + w `[feature, action]` and c, from b `[action, feature]`."""
        alone = (self.inverses @ sums[..., None])[..., 0]
        common = self.common @ (self.own * alone.sum(0))
        return (alone + self.inverses @ (self.own * common)).T, common


class Regression:
    """Solves exactly for P = λI, and steps toward the solution for a weaker P.

    What λI overstates of P is given back through b.
    """

    def __init__(self, log: Log, design: Design, prior: np.ndarray) -> None:
        actions, ridge = len(prior), np.linalg.eigvalsh(prior).max()
        # The last group has the states that only follow a step.
        groups = np.append(log.steps.action, np.full(len(log.states.obs) - len(log), actions))
        self.phi, self.prior, self.ridge = design.matrix(log.states.obs, groups), prior, ridge
        grams, common = self.phi.grams(actions), np.append(FREE, np.full(design.count - 1, COMMON))
        self.spectrum = np.linalg.eigvalsh(grams.mean(0)).clip(0)
        self.solve = Ridge(grams, np.full(design.count, ridge), common)

    def __call__(self, targets: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Better `weights[feature, action]`."""
        sums = self.phi.totals(np.resize(targets, self.phi.shape[0]), len(self.prior) + 1)[:-1]
        centred = weights - weights.mean(1, keepdims=True)
        return self.solve(sums + (self.ridge * centred - centred @ self.prior).T)[0]

    def likeliest_prior(self, weights: np.ndarray, errors: np.ndarray) -> np.ndarray:
        """MacKay's update in each direction: the variance of the noise over that of the weights."""
        centred = weights - weights.mean(1, keepdims=True)
        squares, directions = np.linalg.eigh(centred.T @ centred)
        before = np.einsum("ai,ab,bi->i", directions, self.prior, directions)
        freedom = (self.spectrum / (self.spectrum + before[:, None])).sum(1)
        ridges = np.clip(errors.var() * freedom / (squares.clip(0) + 1e-100), *RIDGES)
        return directions * ridges @ directions.T
