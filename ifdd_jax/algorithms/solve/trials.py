"""Two policies in the same real episodes, within a number of steps."""

import numpy as np

from ...experience.choosing import Chooser
from ...experience.evaluation import SIDE_BY_SIDE
from ...experience.python_envs import AnyEnvironment, PythonEnvironment
from ...experience.rollouts import MOST_AT_ONCE, rollout, scores_of
from ...report.statistics import Interval, compare

REACH = 3.0  # Episodes end after so many times 1/(1 − γ) steps.


def play_off(
    env: AnyEnvironment, rivals: tuple[Chooser, Chooser], key: np.ndarray, steps: int
) -> tuple[Interval, int]:
    """The first policy's lead in discounted return, and the steps that it took to tell."""
    left, returns = steps, np.zeros((2, 0))
    width = SIDE_BY_SIDE if isinstance(env, PythonEnvironment) else MOST_AT_ONCE
    longest = int(max(1, min(REACH / (1 - env.discount + 1e-9), env.horizon, left // 2)))
    while count := min(left // (2 * longest), 1000):
        which = range(returns.shape[1], returns.shape[1] + count)
        played = (
            rollout(env, choose, key[::-1].copy(), which, width, longest) for choose in rivals
        )
        scores = [scores_of(steps, which.stop, env.discount) for steps in played]
        returns = np.hstack([returns, [x.discounted_returns[which.start :] for x in scores]])
        left -= int(sum(x.lengths.sum() for x in scores))
        if count < which.stop / 8:  # A few more would tell little.
            break
    return compare(*returns), steps - left
