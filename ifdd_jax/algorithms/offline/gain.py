"""From the held-out rows of all folds to the values and gains that `fit` reports."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ...experience.logs.log import FEWEST_EPISODES
from ...report.statistics import UNKNOWN, Interval, interval, ratio
from ...settings import Plain
from .behaviour import CONFIRMING
from .off_policy import OffPolicyEstimate

FEWEST_STEPS = 30  # weighted by their influence
UNTRIED = 0.05  # the share of the states in which the policy may leave the log's support
OFF_LOG = 0.1  # the share of its discounted time that it may spend off the log
MORE_EPISODES = "more rows like these; four times as many halve the margin"
OTHER_ACTIONS = "rows in which the logger more often does as the policy would"
ITS_COURSE = "some episodes in which the policy itself acts, since it goes where the log is thin"
FINER_STATE = (
    "some episodes in which the policy itself acts, since two ways to estimate it disagree"
)
DECLINED: list[Plain] = [
    {"policy": name, "discounted return": None, "declined": "no episode is held out"}
    for name in ("the policy", "the logger")
]


def pooled(folds: Sequence[OffPolicyEstimate]) -> OffPolicyEstimate:
    estimate = OffPolicyEstimate(*map(np.concatenate, zip(*folds, strict=True)))
    return _with_delayed_losses(estimate)._replace(
        tail_correction=estimate.tail_correction.max(),
        ridge_sensitivity=estimate.ridge_sensitivity.mean(),
    )


def _with_delayed_losses(estimate: OffPolicyEstimate) -> OffPolicyEstimate:
    """If the policy's actions are followed by clearly less than the model expects, that counts.

    In a right model, the errors of later steps do not depend on an action. A coarse one sees the
    pay of a step, but not a cost that builds up within a bin, and a policy learns to exploit that.
    """
    if not interval(-estimate.delayed[:, 0]).is_positive:
        return estimate
    losses = min(estimate.delayed.T, key=np.mean)
    return estimate._replace(sums=estimate.sums + losses, disagreement=-losses.mean(keepdims=True))


def why_declined(estimate: OffPolicyEstimate) -> str | None:
    effective = estimate.influence.sum() ** 2 / ((estimate.influence**2).sum() or 1)
    if len(estimate.sums) < FEWEST_EPISODES:
        return f"only {len(estimate.sums)} episodes are held out"
    if not estimate.sums.any():
        return "the log shows no reward that it could earn"
    if estimate.telling.sum() < CONFIRMING:
        return "nearly all steps pay the same and hardly any ends, so no mistake would show"
    untried = (estimate.support == 0).mean()
    if untried > UNTRIED and estimate.confirmed.sum() < CONFIRMING:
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
    inflation: float = 0.0  # what the instability of the policy adds to the variance, as a share
    carry_over: float = 0.0  # the margin of what was credited to the actions of an episode

    def doubts(self, estimate: OffPolicyEstimate) -> dict[str, float]:
        """What an estimate may be off by beyond its noise, each by the data that would help."""
        if estimate is self.behaviour:
            return {OTHER_ACTIONS: abs(float(estimate.ridge_sensitivity))}
        unseen = math.hypot(estimate.ridge_sensitivity, estimate.extrapolated.mean())
        return {
            OTHER_ACTIONS: unseen,
            ITS_COURSE: float(estimate.at_stake.max()),
            FINER_STATE: float(estimate.disagreement.max()),
            MORE_EPISODES: self.carry_over,
        }

    def _widened(
        self, found: Interval, inflation: float, *estimates: OffPolicyEstimate
    ) -> Interval:
        doubts = (x for estimate in estimates for x in self.doubts(estimate).values())
        return found._replace(margin=math.hypot(found.margin * (1 + inflation) ** 0.5, *doubts))

    def advice(self, estimate: OffPolicyEstimate) -> str:
        """The data that would narrow the gain's interval most, or allow one."""
        if estimate.off_log.max() > OFF_LOG:
            return ITS_COURSE
        if why_declined(estimate):
            return MORE_EPISODES if len(estimate.sums) < FEWEST_EPISODES else OTHER_ACTIONS
        doubts, margin = self.doubts(estimate), self.lead(estimate, self.behaviour).margin
        doubts[MORE_EPISODES] = 0
        doubts[MORE_EPISODES] = max(0, margin**2 - sum(x**2 for x in doubts.values())) ** 0.5
        return max(doubts, key=doubts.__getitem__)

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
