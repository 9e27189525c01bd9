"""Means with their 95% intervals, and the one test of whether a policy beats another."""

import math
from typing import NamedTuple

import numpy as np
import numpy.typing as npt


class Interval(NamedTuple):
    mean: float
    margin: float  # half the width of the 95% interval; NaN for one value
    median: float
    count: int  # type: ignore[assignment]

    @property
    def standard_error(self) -> float:
        """The standard error of the mean; NaN for one value."""
        from scipy.special import stdtrit

        return self.margin / stdtrit(self.count - 1, 0.975) if self.count > 1 else math.nan

    @property
    def is_positive(self) -> bool:
        """Whether the whole interval lies above 0."""
        return self.mean > self.margin

    def __str__(self) -> str:
        if math.isnan(self.margin):
            return f"{self.mean:.4g}" if self.count else "unknown"
        scale = (
            max(self.margin, abs(self.mean) / 10_000) if self.margin else abs(self.mean) / 100 or 1
        )
        digits = min(max(0, 1 - math.floor(math.log10(scale))), 5)
        return f"{self.mean:,.{digits}f} ± {self.margin:,.{digits}f}"


UNKNOWN = Interval(math.nan, math.nan, math.nan, 0)


def interval(values: npt.ArrayLike) -> Interval:
    """Student's t interval for the mean of the values that are not NaN.

    >>> print(interval([1.0, 2.0, 3.0]))
    2.0 ± 2.5
    """
    from scipy.special import stdtrit

    values = np.asarray(values, np.float64)
    values = values[~np.isnan(values)]
    if len(values) < 2:
        only = float(values[0]) if len(values) else math.nan
        return Interval(only, math.nan, only, len(values))
    margin = stdtrit(len(values) - 1, 0.975) * values.std(ddof=1) / math.sqrt(len(values))
    return Interval(float(values.mean()), float(margin), float(np.median(values)), len(values))


def ratio(
    sums: np.ndarray, counts: np.ndarray, tail_correction: float = 0.0, level: float = 0.975
) -> Interval:
    """Σ `sums` / Σ `counts` of independent groups. One more might have added `tail_correction`."""
    from scipy.special import stdtrit

    if (groups := int(np.count_nonzero(counts))) < 2:
        return UNKNOWN
    mean = float(sums.sum() / counts.sum())
    squares = ((sums - mean * counts) ** 2).sum() * groups / (groups - 1) + tail_correction**2
    return Interval(
        mean, float(stdtrit(groups - 1, level) * squares**0.5 / counts.sum()), mean, groups
    )


def compare(
    first: npt.ArrayLike,
    second: npt.ArrayLike,
    episodes: np.ndarray | None = None,
    weights: np.ndarray | None = None,
    among: int = 1,
) -> Interval:
    """The lead of one policy over another, from their paired scores.

    Args:
        first: a score for each real episode, or a doubly robust one for each held-out row.
        second: the other policy's, in the same episodes or rows.
        episodes: for rows, the episode of each, since those of one episode are not independent.
        weights: of the rows.
        among: so many intervals of rows are to hold all at once.

    >>> print(compare([3.0, 5.0, 7.0], [2.0, 3.0, 4.0]))
    2.0 ± 2.5
    """
    leads = np.subtract(first, second)
    if episodes is None:
        return interval(leads)
    group = np.unique(episodes, return_inverse=True)[1]
    weights = np.ones(len(leads)) if weights is None else weights
    sums, counts = np.bincount(group, weights * leads), np.bincount(group, weights)
    return ratio(sums, counts, float(abs(weights * leads).max()), 1 - 0.025 / among)


def difference(first: npt.ArrayLike, second: npt.ArrayLike) -> Interval:
    """Welch's interval for the first mean less the second."""
    from scipy.special import stdtrit

    a, b = interval(first), interval(second)
    margin = math.nan
    if min(a.count, b.count) > 1:
        freedom = np.array([a.count, b.count]) - 1
        variances = (np.array([a.margin, b.margin]) / stdtrit(freedom, 0.975)) ** 2
        total = float(variances.sum())
        margin = total and stdtrit(total**2 / (variances**2 / freedom).sum(), 0.975) * total**0.5
    return Interval(a.mean - b.mean, float(margin), a.median - b.median, min(a.count, b.count))
