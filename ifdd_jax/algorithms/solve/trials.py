"""Two policies in the same real episodes, within a number of steps."""

import contextlib
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ...experience.rollouts import (
    MOST_AT_ONCE,
    Player,
    TimeStep,
    longest_episode,
    opened,
    rollout,
    scores_of,
)
from ...report.statistics import Interval, compare


class Verdict(NamedTuple):
    """The first policy's leads."""

    discounted: Interval
    total: Interval  # in the return as far as the episodes went
    steps: int


def play_off(first: Player, second: Player, key: np.ndarray, steps: int) -> Verdict:
    """Play in waves until the steps are spent. A wave that they do not last for is left out."""
    left, longest, found = steps, longest_episode(first.env), np.zeros((2, 3, 0))

    def counted(played: Iterator[TimeStep]) -> Iterator[TimeStep]:
        nonlocal left
        for turn in played:
            yield turn
            left -= len(turn.episodes)
            if left < np.count_nonzero(~turn.steps.terminated & ~turn.steps.cut):
                raise EOFError

    with opened(first.env) as ours, opened(second.env) as theirs, contextlib.suppress(EOFError):
        while True:
            # A wave of several episodes can always be finished.
            count = int(np.clip(left // (2 * longest), 1, MOST_AT_ONCE))
            which, wave = range(found.shape[2], found.shape[2] + count), []
            for batch, (env, choose, width) in (ours, first), (theirs, second):
                if not left:
                    raise EOFError
                played = rollout(batch, choose, key[::-1].copy(), which, width, longest)
                wave.append(scores_of(counted(played), which.stop, env.discount))
            found = np.concatenate([found, np.array(wave)[..., which.start :]], 2)
    return Verdict(compare(*found[:, 1]), compare(*found[:, 0]), steps - left)
