"""Whether random steps show anything to learn from."""

from typing import NamedTuple

import numpy as np

from ..experience.transitions import Transitions

RARE = 0.005  # a share of the steps
ALIKE = 0.7  # the share of the steps that lie in episodes of the same length


class Rarity(NamedTuple):
    """What counts as a find, in a problem whose rewards are rare."""

    low: float  # any reward beyond these two
    high: float
    endless: bool  # and any end, if episodes only cost and hardly ever end
    blank: bool  # Until a find, the rewards say nothing of the state.


def rarity(transitions: Transitions, actions: int) -> Rarity | None:
    """Rewards are rare if they are nearly all 0, or a few kinds of cost that no episode escapes."""
    reward, lengths = (
        transitions.steps.reward,
        transitions.t[transitions.steps.terminated | transitions.steps.cut] + 1,
    )
    high = float(np.quantile(reward, 1 - RARE, method="lower"))
    alike = np.bincount(lengths, lengths, 1).max() >= ALIKE * lengths.sum()
    usual = np.unique(np.column_stack([transitions.choice, reward])[reward <= high], axis=0)
    costs = high <= 0 and len(np.unique(usual[:, 1])) <= max(3, actions) and alike
    if (reward != 0).mean() >= RARE and not (costs and transitions.t.any()):
        return None
    endless = bool(high < 0 and transitions.steps.terminated.mean() < RARE)
    return Rarity(float(reward.min()), high, endless, len(usual) == len(np.unique(usual[:, 0])))
