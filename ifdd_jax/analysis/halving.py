"""Successive halving (Karnin et al., 2013): the best of several policies, from few episodes."""

import math
from collections.abc import Callable, Iterator

import numpy as np


def halving(
    entrants: int, episodes: float, returns: Callable[[list[int], int], np.ndarray]
) -> Iterator[int]:
    """The leader after each heat. In a tie the earlier entrant stays.

    `returns` gives the total of some entrants in so many new episodes, which they share.
    """
    heats, totals, alive = math.ceil(math.log2(entrants)), np.zeros(entrants), np.arange(entrants)
    for _ in range(heats):
        totals[alive] += returns(alive.tolist(), max(1, int(episodes / heats / len(alive))))
        best = alive[np.argsort(-totals[alive], kind="stable")]
        yield int(best[0])
        alive = np.sort(best[: (len(alive) + 1) // 2])
