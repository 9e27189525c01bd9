"""The regression of targets on Q(s, a) = φ(s)·(c + w_a), in which similar actions share evidence.

Each feature's weights w have the penalty wᵀPw. The `prior` P is learned: it is weak in the
directions in which actions turn out to differ, such as the parts of a joint action.
"""

from typing import NamedTuple

import numpy as np

from ..._backend.threads import each
from ...experience.logs.log import Log
from ...features.conditions.design import Block, Design, Matrix

COMMON, FREE = 3.0, 1e-6  # the ridge on c, and that on its constant feature
SPARSITY = 1.5  # A family stays if it explains this many times what noise would.
FIRST_RIDGE, RIDGES = 30.0, (2.0, 100.0)  # the eigenvalues of P: at first, and their bounds
BUNDLE = 1 << 18  # entries of the matrices that are inverted in one call


def _inverted(lower: np.ndarray) -> np.ndarray:
    """Invert lower triangular matrices in place. SciPy's routine would hold Python's lock."""
    if (half := lower.shape[-1] // 2) <= 12:
        lower[:] = np.linalg.inv(lower)
    else:
        first, second = _inverted(lower[..., :half, :half]), _inverted(lower[..., half:, half:])
        lower[..., half:, :half] = -(second @ lower[..., half:, :half] @ first)
    return lower


def _root_of_inverse(matrix: np.ndarray) -> np.ndarray:
    """Z, for which ZᵀZ is the inverse of a positive definite matrix, or of each of a stack."""
    return _inverted(np.linalg.cholesky(matrix))


def likeliest_ridges(
    families: np.ndarray, freedom: np.ndarray, squares: np.ndarray, bounds: tuple[float, float]
) -> np.ndarray:
    """[feature]: MacKay's update for each family. `squares` are in the variance of the noise."""
    freedom, squares = (np.bincount(families, x) for x in (freedom, squares))
    ridges = np.clip(SPARSITY * (freedom + 1e-9) / (squares + 1e-100), *bounds)[families]
    return np.where(families > 0, ridges, FREE)


class Bundle(NamedTuple):
    """Some actions' Gram matrices, or else their rows of Φ, if those are the smaller."""

    actions: np.ndarray
    stack: np.ndarray  # [action, feature or row, feature]

    @property
    def of_rows(self) -> bool:
        return self.stack.shape[1] < self.stack.shape[2]

    def square(self) -> np.ndarray:
        """Σ stackᵀ·stack"""
        return (flat := self.stack.reshape(-1, self.stack.shape[2])).T @ flat


def bundles(phi: Matrix, actions: int, weight: np.ndarray | None = None) -> list[Bundle]:
    """For a Φ whose first groups are the actions."""
    count, blocks = phi.shape[1], [list[Block]() for _ in range(actions + 1)]
    for block in phi.blocks:
        blocks[block.group].append(block)
    rows = np.array([sum(len(block.rows) for block in own) for own in blocks[:-1]])
    lengths, groups = np.where(2 * rows < count, rows, count), list[np.ndarray]()
    left = np.argsort(-lengths, kind="stable")
    while len(left):  # Like lengths go together, so that few rows are padding.
        longest = max(1, lengths[left[0]])
        most = min(1 + BUNDLE // (longest * count), (2 * lengths[left] >= lengths[left[0]]).sum())
        groups, left = [*groups, left[:most]], left[most:]

    def stacked(group: np.ndarray) -> Bundle:
        stack = np.zeros((len(group), lengths[group[0]], count))
        for matrix, action in zip(stack, group, strict=True):
            if len(matrix) == count:
                matrix[:] = phi.gram(blocks[action], weight)
            elif rows[action]:
                matrix[: rows[action]] = np.vstack([x.dense(weight) for x in blocks[action]])
        return Bundle(group, stack)

    return each(stacked, groups)


class Ridge:
    """The exact minimum under the diagonal penalties Λ on each w_a and M on c.

    With H_a = (Φ_aᵀΦ_a + Λ)⁻¹ and b_a = Φ_aᵀy, it has c + w_a = H_a(b_a + Λc), and
    (Σ(Λ − ΛH_aΛ) + M)·c = Λ·Σ H_a·b_a. Each H_a is kept as a Z: it is ZᵀZ, or, by Woodbury's
    identity, Λ⁻¹ − ZᵀZ for an action with few rows.
    """

    def __init__(self, given: list[Bundle], own: np.ndarray, common: np.ndarray) -> None:
        def root(bundle: Bundle) -> Bundle:
            if not bundle.of_rows:
                return bundle._replace(stack=_root_of_inverse(bundle.stack + np.diag(own)))
            scaled = bundle.stack / own
            kernel = scaled @ bundle.stack.mT + np.eye(scaled.shape[1])
            return bundle._replace(stack=_root_of_inverse(kernel) @ scaled)

        self.own, self.roots, total = own, each(root, given), np.zeros((len(own), len(own)))
        for z, square in zip(self.roots, each(Bundle.square, self.roots), strict=True):
            total += np.diag(len(z.actions) / own) - square if z.of_rows else square
        self.spreads, actions = total.diagonal().copy(), sum(len(z.actions) for z in self.roots)
        self.common = _root_of_inverse(np.diag(actions * own + common) - own[:, None] * total * own)

    def _times(self, vectors: np.ndarray) -> np.ndarray:
        """[action, feature]: each H_a times its vector."""
        result = np.empty(vectors.shape)
        for z in self.roots:
            mine = vectors[z.actions]
            product = (z.stack.mT @ (z.stack @ mine[..., None]))[..., 0]
            result[z.actions] = mine / self.own - product if z.of_rows else product
        return result

    def __call__(self, sums: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """c + w `[feature, action]` and c, from b `[action, feature]`."""
        common = self.common.T @ (self.common @ (self.own * self._times(sums).sum(0)))
        return self._times(sums + self.own * common).T, common

    def variances(self) -> tuple[np.ndarray, np.ndarray]:
        """[feature], in that of the noise: of w given c, summed over the actions, and of c."""
        return self.spreads, np.einsum("kf,kf->f", self.common, self.common)


class Regression:
    """Solves exactly for P = λI, and steps toward the solution for a weaker P.

    What λI overstates of P is given back through b.
    """

    def __init__(self, log: Log, design: Design, prior: np.ndarray) -> None:
        actions, ridge = len(prior), np.linalg.eigvalsh(prior).max()
        # The last group has the states that only follow a step.
        groups = np.append(log.steps.action, np.full(len(log.states.obs) - len(log), actions))
        self.phi, self.prior, self.ridge = design.matrix(log.states.obs, groups), prior, ridge
        given = bundles(self.phi, actions)
        gram = sum(bundle.square() if bundle.of_rows else bundle.stack.sum(0) for bundle in given)
        self.spectrum = np.linalg.eigvalsh(gram / actions).clip(0)
        common = np.append(FREE, np.full(design.count - 1, COMMON))
        self.solve = Ridge(given, np.full(design.count, ridge), common)

    def __call__(self, targets: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Better `weights[feature, action]`."""
        sums = self.phi.totals(np.resize(targets, self.phi.shape[0]), len(self.prior) + 1)[:-1]
        centred = weights - weights.mean(1, keepdims=True)
        return self.solve(sums + (self.ridge * centred - centred @ self.prior).T)[0]

    def likeliest_prior(self, weights: np.ndarray, errors: np.ndarray) -> np.ndarray:
        """MacKay's update in each direction: the variance of the noise over that of the weights."""
        centred = weights - weights.mean(1, keepdims=True)
        squares, directions = np.linalg.eigh(centred.T @ centred)
        before = (directions * (self.prior @ directions)).sum(0)
        freedom = (self.spectrum / (self.spectrum + before[:, None])).sum(1)
        ridges = np.clip(errors.var() * freedom / (squares.clip(0) + 1e-100), *RIDGES)
        return directions * ridges @ directions.T
