"""Is it any good? A policy beside others, and what should give its user pause."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping

import numpy as np

from ..experience.rollouts import Rollout, at_random
from ..policy.linear import LinearPolicy
from ..report.listing import Listing, as_html, as_text
from ..report.statistics import interval
from .arena import Arena

RISING = 0.1  # the share of its gain over a random policy that a run may make in its last third
APART = 0.25  # the share of that gain by which seeds may differ
MISJUDGED = 0.3  # the share of a value by which its prediction may be off
CLIPPED = 0.05


@dataclasses.dataclass(frozen=True)
class Checks:
    """`returns` has a row for each policy. `warnings` is empty if nothing stood out."""

    returns: Listing
    values: Listing  # the predicted and the realised discounted return
    warnings: list[str]

    @property
    def verdict(self) -> list[str]:
        return self.warnings or ["No check found anything to worry about."]

    def __repr__(self) -> str:
        return as_text(self.returns, self.values, "\n".join(self.verdict))

    def _repr_html_(self) -> str:
        return as_html(*self.verdict, self.returns, self.values)


def _values(policy: LinearPolicy, played: Rollout, chance: Rollout) -> tuple[Listing, list[str]]:
    first, last = (
        np.where(x.legal, policy.q_table(x.obs), -np.inf).max(1)
        for x in (played.first, played.last)
    )
    # Q looks beyond the time limit, so what it expects from there is no part of the prediction.
    predicted, realised = first - played.tail * last, played.scores.discounted_returns
    gap = interval(predicted - realised)
    row = {"predicted discounted return": interval(predicted), "realised": interval(realised)}
    scale = max(
        abs(realised.mean()), abs(realised.mean() - chance.scores.discounted_returns.mean())
    )
    warnings = [
        f"The policy expects a discounted return of {predicted.mean():.4g} and gets "
        f"{realised.mean():.4g}, so do not read its Q-values as forecasts. More steps may help, "
        "unless it learned with another discount or in another environment."
    ]
    off = abs(gap.mean) - gap.margin > MISJUDGED * scale
    return Listing.from_rows([row | {"difference": gap}]), warnings * bool(off)


def of_policy(
    policy: LinearPolicy,
    arena: Arena,
    baselines: Mapping[str, Callable],
    episodes: int,
    has_values: bool,
) -> Checks:
    """Every policy plays the same episodes, so the differences are paired."""
    choosers = [(name, arena.chooser(function)) for name, function in baselines.items()]
    choosers = [
        ("this policy", arena.outward(policy.choose)),
        ("random", at_random(arena.key)),
        *choosers,
    ]
    played = [arena.play_theirs(choose, episodes) for _, choose in choosers]
    rows, warnings, ours = [], [], played[0].scores
    for (name, _), (scores, *_) in zip(choosers, played, strict=True):
        lead = interval(ours.returns - scores.returns)
        row = {"policy": name, "return": interval(scores.returns)}
        row |= {
            "discounted": interval(scores.discounted_returns),
            "length": interval(scores.lengths),
        }
        rows.append(row | {"this policy leads by": None if scores is ours else lead})
        sooner = interval(ours.discounted_returns - scores.discounted_returns)
        if scores is played[1].scores:
            if not (lead.mean > lead.margin or (lead.mean >= 0 and sooner.mean > sooner.margin)):
                warnings.append(
                    f"The policy is no better than a random one: it leads by {lead}. Give it more "
                    "steps, and check that the variables show what the rewards depend on."
                )
        elif lead.mean < -lead.margin:
            warnings.append(f"The policy is behind {name!r}: it leads by {lead}. Try more steps.")
    values, more = _values(policy, *played[:2]) if has_values else (Listing({}), [])
    return Checks(Listing.from_rows(rows), values, warnings + more)


def of_curves(curves: np.ndarray, steps: np.ndarray, floor: float, noise: float) -> Iterator[str]:
    """From `curves[seed, checkpoint]` of discounted returns, in seeds with the same settings.

    `floor` is a random policy's, and `noise` the margin of one value of a curve.
    """
    curves = curves[np.isfinite(curves).all(1)]
    if not curves.size or (gain := curves[:, -1].mean() - floor) <= 0:
        return
    earlier = curves[:, (steps >= 0.6 * steps[-1]) & (steps <= 0.8 * steps[-1])]
    if not earlier.size:
        yield "There are too few checkpoints to tell whether learning had levelled off; use 10."
    elif (rise := curves[:, -1].mean() - earlier.mean()) > RISING * gain + noise / len(
        curves
    ) ** 0.5:
        yield (
            f"Learning had not levelled off: {rise / gain:.0%} of the gain over a random policy "
            "came in the last third of the run. Try four times the steps."
        )
    low, high = curves[:, -1].min(), curves[:, -1].max()
    if high - low > APART * (high - floor) + 2 * noise:
        yield (
            f"The seeds disagree: their discounted returns range from {low:.4g} to {high:.4g}. "
            "Use run.best_seed, and try more steps or more seeds."
        )
