"""Episodes that show their time, such as a season of eight days.

A time limit is usually no part of the problem, so a learner values what would follow it. If a
variable counts the steps, the limit is in sight, and nothing follows it. Nor does anything if there
is no discount and episodes can also terminate, since putting that off would then cost nothing.
"""

import numpy as np

from ..experience import sampling
from ..experience.transitions import Transitions
from ..spaces.problem import Problem

EVENNESS = 1e-2  # how much a clock's steps may differ by rounding, as a share of one


def clock(problem: Problem, transitions: Transitions) -> str:
    """A variable that every step moves by the same amount, if episodes do not only terminate."""
    steps, goes_on = transitions.steps, transitions.goes_on
    if goes_on.sum() < 2 or (steps.terminated.any() and not steps.cut[:-1].any()):
        return ""
    moves = (steps.after.obs - steps.state.obs)[~steps.terminated]
    moves = moves[np.isfinite(moves).all(1)]
    is_clock = np.ptp(moves, axis=0) < EVENNESS * abs(moves[0]) if len(moves) else []
    return next((problem.variables[d].name for d in np.flatnonzero(is_clock)), "")


def ended_in_time(problem: Problem, transitions: Transitions) -> Transitions:
    """Sampled episodes that reached their time limit, as terminated. Others were only left."""
    steps, lengths = transitions.steps, transitions.t + 1
    longest, horizon = lengths.max(), problem.environment["horizon"]
    is_limit = longest != sampling.LONGEST and (steps.cut & (lengths == longest)).sum() > 1
    ended = steps.cut & (lengths == longest) & (is_limit or longest == horizon)
    steps = steps._replace(terminated=steps.terminated | ended, cut=steps.cut & ~ended)
    return transitions._replace(steps=steps)


def ends_both_ways(problem: Problem, transitions: Transitions) -> bool:
    """Whether some episodes terminate, and others reach the time limit."""
    ended = ended_in_time(problem, transitions).steps.terminated
    return bool(0 < transitions.steps.terminated.sum() < ended.sum())
