"""LSPI: evaluate a policy by LSTD, take its best legal actions, and repeat."""

import numpy as np

from ....experience.logs.log import Log
from ....spaces.choice import best_legal
from .lstd import Solution, Sparse, lstd


def lspi(
    log: Log, phi: Sparse, policy: np.ndarray, discount: float, ridge: float, iterations: int
) -> Solution:
    """From `policy[row]`, until it stands. If it cycles or runs out, it has not `settled`."""
    seen = set()
    for _ in range(iterations):
        solution = lstd(log, phi, policy, discount, ridge)
        q, rows = phi @ solution.weights, np.arange(len(policy))
        best = best_legal(q, log.states.legal)
        better = q[rows, best] > q[rows, policy] + 1e-7 * abs(q).max()  # Rounding must not count.
        if not better.any():
            return solution
        seen.add(hash(policy.tobytes()))
        policy = np.where(better, best, policy).astype(policy.dtype)
        if hash(policy.tobytes()) in seen:
            break
    return solution._replace(settled=False)
