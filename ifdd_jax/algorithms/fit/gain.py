"""From the held-out rows of all folds to the values and gains that `fit` reports."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ...report.statistics import UNKNOWN, Interval, ratio
from ...settings import Plain
from .valuation import Worth

FEWEST_EPISODES, FEWEST_STEPS = 10, 30  # the latter weighted by their influence
UNTRIED = 0.05  # the share of the states in which the policy may do what the logger does not
OFF_LOG = 0.1  # the share of its discounted time that it may spend off the log
# In sequences, the linear model may miss this share of the gain, and more where the policy does
# what the logger seldom did, since that leads beyond the log's states.
MODEL_ERROR, RARE, STRAYING = 0.02, 0.5, 0.6
DECLINED: list[Plain] = [
    {"policy": name, "discounted return": None, "declined": "no episode is held out"}
    for name in ("the policy", "the logger")
]


def pooled(folds: Sequence[Worth]) -> Worth:
    worth = Worth(*map(np.concatenate, zip(*folds, strict=True)))
    return worth._replace(jolt=worth.jolt.max(), leeway=worth.leeway.mean())


def why_declined(worth: Worth) -> str | None:
    effective = worth.influence.sum() ** 2 / ((worth.influence**2).sum() or 1)
    if len(worth.sums) < FEWEST_EPISODES:
        return f"only {len(worth.sums)} episodes are held out"
    if (untried := (worth.support == 0).mean()) > UNTRIED:
        return f"in {untried:.0%} of the states, the logger hardly ever does as it does"
    if (off_log := worth.off_log.max()) > OFF_LOG:
        return (
            f"for about {off_log:.0%} of its time it goes where the log does not show what "
            "follows, so it may be far worse than the logger"
        )
    if np.isnan(worth.leeway):
        return "the values do not converge; lower the discount"
    if effective < FEWEST_STEPS:
        return f"it would rest on only about {effective:.0f} of the held-out steps"
    return None


class Comparison(NamedTuple):
    """Policies on the same episodes, so that their differences are paired."""

    logger: Worth
    sequences: bool
    unrest: float = 0.0  # what the instability of the policy adds to the variance, as a share

    def _doubt(self, worth: Worth) -> float:
        """What the model may be off by."""
        gain = (worth.sums - self.logger.sums).sum() / worth.counts.sum()
        share = MODEL_ERROR + STRAYING * (worth.support < RARE).mean()
        return math.hypot(share * gain, worth.leeway, worth.at_stake.max()) * self.sequences

    def _widened(self, found: Interval, unrest: float, *worths: Worth) -> Interval:
        margin = found.margin * (1 + unrest) ** 0.5
        return found._replace(margin=math.hypot(margin, *map(self._doubt, worths)))

    def lead(self, first: Worth, second: Worth) -> Interval:
        if why_declined(first) or why_declined(second):
            return UNKNOWN
        differ = np.mean(first.sums != second.sums)
        jolt = abs(first.jolt - second.jolt) if second is self.logger else first.jolt * differ**0.5
        found = ratio(first.sums - second.sums, first.counts, float(jolt))
        return self._widened(found, self.unrest, first, second) if differ else found

    def value(self, worth: Worth) -> Interval | None:
        if why_declined(worth):
            return None
        found = ratio(worth.sums, worth.counts, float(worth.jolt))
        return self._widened(found, self.unrest * (worth is not self.logger), worth)

    def estimates(self, ours: Worth) -> list[Plain]:
        """A row for the policy, and one for the logger."""
        return [
            {"policy": name, "discounted return": self.value(x), "declined": why_declined(x)}
            for name, x in (("the policy", ours), ("the logger", self.logger))
        ]

    def baselines(self, ours: Worth, others: dict[str, Worth]) -> list[Plain]:
        return [
            {"baseline": name, "value": self.value(x), "the policy leads by": self.lead(ours, x)}
            for name, x in ({"the logger": self.logger} | others).items()
        ]
