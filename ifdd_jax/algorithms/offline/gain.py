"""From the held-out rows of all folds to the values and gains that `fit` reports."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ...report.statistics import UNKNOWN, Interval, ratio
from ...settings import Plain
from .off_policy import OffPolicyEstimate

FEWEST_EPISODES, FEWEST_STEPS = 10, 30  # the latter weighted by their influence
UNTRIED = 0.05  # the share of the states in which the policy may leave the log's support
OFF_LOG = 0.1  # the share of its discounted time that it may spend off the log
# In sequences, the linear model may miss this share of the gain, and more where the policy does
# what the behaviour policy seldom did, since that leads beyond the log's states.
MODEL_ERROR, RARE, STRAYING = 0.02, 0.5, 0.6
DECLINED: list[Plain] = [
    {"policy": name, "discounted return": None, "declined": "no episode is held out"}
    for name in ("the policy", "the logger")
]


def pooled(folds: Sequence[OffPolicyEstimate]) -> OffPolicyEstimate:
    estimate = OffPolicyEstimate(*map(np.concatenate, zip(*folds, strict=True)))
    return estimate._replace(
        tail_correction=estimate.tail_correction.max(),
        ridge_sensitivity=estimate.ridge_sensitivity.mean(),
    )


def why_declined(estimate: OffPolicyEstimate) -> str | None:
    effective = estimate.influence.sum() ** 2 / ((estimate.influence**2).sum() or 1)
    if len(estimate.sums) < FEWEST_EPISODES:
        return f"only {len(estimate.sums)} episodes are held out"
    if (untried := (estimate.support == 0).mean()) > UNTRIED:
        return f"in {untried:.0%} of the states, the logger hardly ever does as it does"
    if (off_log := estimate.off_log.max()) > OFF_LOG:
        return (
            f"for about {off_log:.0%} of its time it goes where the log does not show what "
            "follows, so it may be far worse than the logger"
        )
    if np.isnan(estimate.ridge_sensitivity):
        return "the values do not converge; lower the discount"
    if effective < FEWEST_STEPS:
        return f"it would rest on only about {effective:.0f} of the held-out steps"
    return None


class Comparison(NamedTuple):
    """Policies on the same episodes, so that their differences are paired."""

    behaviour: OffPolicyEstimate
    sequences: bool
    inflation: float = 0.0  # what the instability of the policy adds to the variance, as a share

    def _doubt(self, estimate: OffPolicyEstimate) -> float:
        """What the model may be off by."""
        gain = (estimate.sums - self.behaviour.sums).sum() / estimate.counts.sum()
        share = MODEL_ERROR + STRAYING * (estimate.support < RARE).mean()
        return (
            math.hypot(share * gain, estimate.ridge_sensitivity, estimate.at_stake.max())
            * self.sequences
        )

    def _widened(
        self, found: Interval, inflation: float, *estimates: OffPolicyEstimate
    ) -> Interval:
        margin = found.margin * (1 + inflation) ** 0.5
        return found._replace(margin=math.hypot(margin, *map(self._doubt, estimates)))

    def lead(self, first: OffPolicyEstimate, second: OffPolicyEstimate) -> Interval:
        if why_declined(first) or why_declined(second):
            return UNKNOWN
        differ = np.mean(first.sums != second.sums)
        tail_correction = (
            abs(first.tail_correction - second.tail_correction)
            if second is self.behaviour
            else first.tail_correction * differ**0.5
        )
        found = ratio(first.sums - second.sums, first.counts, float(tail_correction))
        return self._widened(found, self.inflation, first, second) if differ else found

    def value(self, estimate: OffPolicyEstimate) -> Interval | None:
        if why_declined(estimate):
            return None
        found = ratio(estimate.sums, estimate.counts, float(estimate.tail_correction))
        return self._widened(found, self.inflation * (estimate is not self.behaviour), estimate)

    def estimates(self, ours: OffPolicyEstimate) -> list[Plain]:
        """A row for the policy, and one for the behaviour policy."""
        return [
            {"policy": name, "discounted return": self.value(x), "declined": why_declined(x)}
            for name, x in (("the policy", ours), ("the logger", self.behaviour))
        ]

    def baselines(
        self, ours: OffPolicyEstimate, others: dict[str, OffPolicyEstimate]
    ) -> list[Plain]:
        return [
            {"baseline": name, "value": self.value(x), "the policy leads by": self.lead(ours, x)}
            for name, x in ({"the logger": self.behaviour} | others).items()
        ]
