"""Whether random steps show anything to learn from."""

from typing import NamedTuple

import numpy as np

from ..experience.transitions import Transitions

RARE = 0.005  # a share of the steps
ALIKE = 0.7  # the share of the steps that lie in episodes of the same length, or in cut ones


class Rarity(NamedTuple):
    """What counts as a find, in a problem whose rewards are rare."""

    low: float  # any reward beyond these two
    high: float
    endless: bool  # and any end, if episodes only cost and hardly ever end
    blank: bool  # Until a find, the rewards say nothing of the state.


def prevailing(reward: np.ndarray) -> float:
    """The positive reward that nearly every step pays, or else 0."""
    middle = float(np.quantile(reward, 0.5, method="lower"))
    return middle if middle > 0 and (reward != middle).mean() < RARE else 0.0


def rarity(transitions: Transitions, actions: int, offset: float = 0.0) -> Rarity | None:
    """Rewards are rare if they are nearly all 0, or a few kinds of cost that no episode escapes.

    That is said of them less the `offset`.
    """
    reward, lengths = transitions.steps.reward - offset, transitions.t + 1
    high = float(np.quantile(reward, 1 - RARE, method="lower"))
    ended, cut = lengths[transitions.steps.terminated], lengths[transitions.steps.cut]
    alike = max(np.bincount(ended, ended, 1).max(), cut.sum()) >= ALIKE * len(reward)
    usual = np.unique(np.column_stack([transitions.choice, reward])[reward <= high], axis=0)
    costs = high <= 0 and len(np.unique(usual[:, 1])) <= max(3, actions) and alike
    if (reward != 0).mean() >= RARE and not (costs and transitions.t.any()):
        return None
    endless = bool(high < 0 and transitions.steps.terminated.mean() < RARE)
    blank = len(usual) == len(np.unique(usual[:, 0]))
    return Rarity(float(reward.min() + offset), high + offset, endless, blank)
