"""Two policies in the same real episodes, within a number of steps."""

from typing import NamedTuple

import numpy as np

from ...experience.evaluation import SIDE_BY_SIDE
from ...experience.python_envs import AnyEnvironment, PythonEnvironment
from ...experience.rollouts import MOST_AT_ONCE, Chooser, rollout, scores_of

REACH = 3.0  # Episodes end after so many times 1/(1 − γ) steps.


class Lead(NamedTuple):
    """Of the first policy, in discounted return."""

    mean: float
    error: float
    steps: int


def lead(env: AnyEnvironment, rivals: tuple[Chooser, Chooser], key: np.ndarray, steps: int) -> Lead:
    left, leads = steps, list[float]()
    width = SIDE_BY_SIDE if isinstance(env, PythonEnvironment) else MOST_AT_ONCE
    longest = int(max(1, min(REACH / (1 - env.discount + 1e-9), env.horizon, left // 2)))
    while count := min(left // (2 * longest), 1000):
        which = range(len(leads), len(leads) + count)
        played = (
            rollout(env, choose, key[::-1].copy(), which, width, longest) for choose in rivals
        )
        first, second = (scores_of(x, which.stop, env.discount) for x in played)
        leads += (first.discounted_returns - second.discounted_returns)[which.start :].tolist()
        left -= int(first.lengths.sum() + second.lengths.sum())
        if count < len(leads) / 8:  # A few more would tell little.
            break
    error = np.std(leads, ddof=1) / len(leads) ** 0.5 if len(leads) > 1 else np.inf
    return Lead(float(np.mean(leads or [0])), float(error), steps - left)
