"""LSTD: the weights at which the TD errors of a fixed policy are orthogonal to the features."""

from typing import NamedTuple, TypeAlias

import numpy as np
import scipy.linalg
import scipy.sparse

from ...._backend import memory
from ....experience.logs.log import Log

MAX_WEIGHTS = 12_000  # features × actions

Sparse: TypeAlias = scipy.sparse.csr_array


class Solution(NamedTuple):
    weights: np.ndarray  # [feature, action]
    errors: np.ndarray  # δ of each of the log's steps
    settled: bool = True


def _in_blocks(phi: Sparse, actions: np.ndarray, count: int) -> Sparse:
    """φ(s, a): φ(s) in the block of action a."""
    columns = phi.indices + phi.shape[1] * np.repeat(actions, np.diff(phi.indptr))
    return Sparse((phi.data, columns, phi.indptr), (phi.shape[0], count * phi.shape[1]))


def lstd(log: Log, phi: Sparse, policy: np.ndarray, discount: float, ridge: float) -> Solution:
    """Solve (A + ridge·I)·w = b, with A = Φᵀ(Φ − γΦ′) and b = Φᵀr.

    `phi[row, feature]` has the log's states, and `policy[row]` the action to evaluate in each.
    """
    steps, actions = log.steps, len(log.problem.actions)
    if (size := actions * phi.shape[1]) > MAX_WEIGHTS:
        raise ValueError(
            f"LSTD would solve for {size:,} weights, and the limit is {MAX_WEIGHTS:,}; lower bins, "
            "rounds or per_round, or use the default method"
        )
    memory.require({"bins, rounds or per_round": 28 * size**2 + 60 * phi.nnz})
    now = _in_blocks(phi[: len(log)], steps.action, actions)
    then = _in_blocks(phi[log.ahead], policy[log.ahead], actions)
    change = now - scipy.sparse.diags_array(np.where(steps.terminated, 0, discount)) @ then
    a = (now.T @ change + ridge * scipy.sparse.eye_array(size)).toarray()
    weights = scipy.linalg.lu_solve(scipy.linalg.lu_factor(a, True), now.T @ steps.reward)
    return Solution(weights.reshape(actions, -1).T, steps.reward - change @ weights)
