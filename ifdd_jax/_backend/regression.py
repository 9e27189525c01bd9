"""Ridge regression and logistic regression on the host, for dense columns."""

from typing import NamedTuple

import numpy as np

NEWTON_STEPS, SETTLED = 12, 0.3  # at most; the fall of the loss at which they end


def ridge_inverse(gram: np.ndarray, ridge: float | np.ndarray) -> np.ndarray:
    """The inverse of a Gram matrix, with one `ridge` for all columns or one for each."""
    return np.linalg.inv(gram + np.diag(np.broadcast_to(ridge, len(gram))))


def fitted_values(x: np.ndarray, targets: np.ndarray, ridge: float | np.ndarray) -> np.ndarray:
    """What a ridge regression on `x[row, column]` predicts for `targets[row, …]`."""
    return x @ (ridge_inverse(x.T @ x, ridge) @ (x.T @ targets)).astype(x.dtype)


def sigmoid(log_odds: np.ndarray) -> np.ndarray:
    return 0.5 + np.tanh(log_odds / 2) / 2


class LogisticFit(NamedTuple):
    weights: np.ndarray
    loss: float  # the negative log-likelihood, with the penalty


def logistic_regression(
    columns: np.ndarray,
    labels: np.ndarray,
    start: np.ndarray,
    ridge: np.ndarray,
    offset: float | np.ndarray = 0.0,
    importance: float | np.ndarray = 1.0,
) -> LogisticFit:
    """Fit `labels[row]` to `columns[column, row]` by Newton's method, from the weights `start`.

    Each row has an `offset` on its log-odds, and an `importance` in the loss.
    """
    signs = 1 - 2.0 * labels

    def loss(weights: np.ndarray) -> float:
        each = importance * np.logaddexp(0, signs * (offset + weights @ columns))
        return float(each.sum() + ridge @ weights**2 / 2)

    weights, least = start, loss(start)
    for _ in range(NEWTON_STEPS):
        chance = sigmoid(offset + weights @ columns)
        curvature = columns * (importance * chance * (1 - chance)) @ columns.T
        slope = columns @ (importance * (labels - chance)) - ridge * weights
        move = ridge_inverse(curvature, ridge) @ slope
        while (found := loss(weights + move)) > least + 1e-6:
            move /= 2
        weights, gain, least = weights + move, least - found, found
        if gain < SETTLED:
            break
    return LogisticFit(weights, least)
