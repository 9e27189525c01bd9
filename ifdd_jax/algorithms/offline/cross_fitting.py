"""Cross-fitting: each episode judges a policy that was learned as ours was, but without it."""

import dataclasses
import statistics
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from ..._backend.defaults import cores
from ..._backend.pytrees import T
from ..._backend.threads import each
from ...analysis.trees.pruning import HeldOut
from ...experience.logs.log import Log
from ...features.conditions.design import Matrix
from ...report.statistics import ratio
from ...settings import Plain
from ...spaces.choice import best_legal
from .departures import departing, departures
from .fixed import LOGGED, Fixed, actions_of
from .fold import Choices, Fold
from .gain import DECLINED, Comparison, pooled, why_declined
from .methods import Fitter, Learned
from .off_policy import OffPolicyEstimate

SMALL, FOLDS = 10_000, (5, 3)  # rows; the folds of a log with fewer, and of the others
FOLD_ROWS = 200_000  # A fold's policy learns from about so many at most.
SEQUENCE_ROWS = 100_000  # In sequences, where a row takes far more memory, so many learn and judge.
KEPT_ROWS, KEPT_VALUES = 60_000, 2_000_000  # of a fold, for departures and trees
# Each fold's rows have shaped the others' policies, which correlates their gains, and none of these
# policies is quite the final one.
INFLATION, LEAST_INFLATION = 0.4, 0.12


def crossed(fold: Fold, work: Callable[[Fold], T]) -> list[T]:
    """`work` on each fold. They run side by side, and each has random numbers of its own."""
    log, sides = fold.train.folds(fold.generator, FOLDS[len(fold.train) >= SMALL])
    sides = [held for held in sides if not held.all()]

    def of_fold(given: tuple[np.ndarray, np.random.Generator]) -> T:
        held, generator = given
        most = (SEQUENCE_ROWS,) * 2 if fold.fitter.discount else (FOLD_ROWS, len(log))
        train, rest = (log.sample(generator, *x) for x in zip(most, (~held, held), strict=True))
        return work(fold.on(train, rest, generator))

    folds = zip(sides, fold.generator.spawn(len(sides)), strict=True)
    return each(of_fold, folds, 1 if cores() == 1 else cores() + 1)


class Verdict(NamedTuple):
    """What the rows of one fold say."""

    # of the policy, the behaviour policy, and maybe the best single action
    estimates: list[OffPolicyEstimate]
    single: int | None
    held: HeldOut
    departs_with: np.ndarray
    squares: np.ndarray  # of its gains, and of their difference from those of the final policy


def kept(fold: Fold, learned: Learned, caps: np.ndarray) -> tuple[HeldOut, np.ndarray]:
    """Some of the held-out rows, and the departures in them."""
    most = min(KEPT_ROWS, KEPT_VALUES // len(caps))
    rows = fold.generator.permutation(len(fold.held))[:most]
    if len(fold.held) > most:
        fold = dataclasses.replace(fold, held=fold.held.part(np.sort(rows)))
        rows = rows.argsort().argsort()
    held = fold.held_out(learned, caps)
    return held.part(rows), departing(fold, held)[rows]


def verdict(fold: Fold, learned: Learned, final: Learned, caps: np.ndarray) -> Verdict:
    single = fold.best_single(learned, caps)
    estimates = fold.estimates([fold.choices(learned), None, *(single or ())[1:]], learned)
    held, departs_with = kept(fold, learned, caps)
    preferences = held.preferences, Matrix(final.table, held.obs).times(final.weights)
    ours, theirs = (held.gains[np.arange(len(x)), best_legal(x, held.legal)] for x in preferences)
    squares = np.square(held.weight * [ours - ours.mean(), ours - theirs]).sum(1, float)
    return Verdict(estimates, single and single[0], held, departs_with, squares)


def leaves_on_evidence(learned: Sequence[Verdict], cloned: Sequence[Verdict]) -> bool:
    """Whether the learned policies are clearly ahead of the logger's likeliest actions."""
    ours, rule = (pooled([x.estimates[0] for x in each]) for each in (learned, cloned))
    if why_declined(ours) or why_declined(rule):
        return not why_declined(ours)
    return ratio(ours.sums - rule.sums, ours.counts).is_positive


def _covered(estimate: OffPolicyEstimate, fold: Fold, actions: np.ndarray) -> OffPolicyEstimate:
    """With what the nearest neighbours say of a policy with these actions in their states."""
    off_log, second = fold.neighbours.course(actions, fold.fitter.discount)
    value = estimate.sums.sum() / estimate.counts.sum()
    apart = np.nan_to_num((value - second.mean) ** 2 - second.margin**2)
    return estimate._replace(
        off_log=np.array([off_log]),
        at_stake=np.array([fold.at_stake(off_log, value)]),
        disagreement=np.append(estimate.disagreement, max(0.0, apart) ** 0.5),
    )


def _carry_over(log: Log, discount: float, actions: np.ndarray) -> float:
    """The margin of what is credited to a policy with these actions, over the logger's."""
    if not log.carry_over:
        return 0.0
    ours, theirs = (
        np.bincount(x, minlength=len(log.problem.actions))
        for x in (actions[: len(log)], log.steps.action)
    )
    length = min(log.reach(discount), len(log) / log.first.sum())
    return float(log.carry_over * length * abs(ours - theirs).sum() / 2 / len(log))


def tables(fold: Fold, final: Learned, verdicts: Iterable[Verdict]) -> dict[str, list[Plain]]:
    """The tables of a run. `fold` is the one that the `final` policy is from."""
    estimates, singles, helds, departs_with, squares = zip(*verdicts, strict=True)
    (ours, behaviour, *single) = map(pooled, zip(*estimates, strict=False))
    carry_over = 0.0
    if discount := fold.fitter.discount:
        log = fold.neighbours.log
        ours = _covered(ours, fold, actions := final.choose(log.states))
        carry_over = _carry_over(log, discount, actions)
        for action in statistics.multimode(singles)[: len(single)]:
            always = np.where(log.states.legal[:, action], action, log.logged())
            single = [_covered(single[0], fold, always)]
    (usual, inflation) = np.sum(squares, 0)
    # Policies that share more rows differ less, although they are no more stable.
    inflation = (
        (LEAST_INFLATION + min(1.0, inflation / (usual or 1))) * INFLATION * (len(estimates) - 1)
    )
    comparison = Comparison(behaviour, inflation, carry_over)
    names = list(dict.fromkeys(fold.train.problem.action_names[a] for a in singles if single))
    name = f"always {names[0]}" if len(names) == 1 else f"one action ({' or '.join(names)})"
    held = HeldOut(*map(np.concatenate, zip(*helds, strict=True)))
    return {
        "estimates": comparison.estimates(ours),
        "advice": [{"more data": comparison.advice(ours)}],
        "baselines": comparison.baselines(ours, dict(zip([name], single, strict=False))),
        "departures": departures(fold, final, held, np.concatenate(departs_with)),
    }


def unjudged(fold: Fold, final: Learned) -> dict[str, list[Plain]]:
    """`tables`, where no row is held out."""
    listed = departures(fold, final, None, np.zeros(0))
    return {"estimates": DECLINED, "baselines": [], "departures": listed}


def of_fixed(
    log: Log, policy: Fixed, fitter: Fitter, generator: np.random.Generator
) -> list[Plain]:
    """The table of `estimate`."""
    fold = Fold.of(*log.split(generator, 0), fitter, generator)
    chosen = np.zeros(len(log.frame), int)
    chosen[log.rows] = actions_of(policy, log)

    def estimate(inner: Fold) -> list[OffPolicyEstimate]:
        choices = Choices(*(chosen[x.source[:, 0]] for x in (inner.train, inner.held)))
        learned = None if fitter.discount else inner.learn(np.ones(1))
        return inner.estimates([None if policy == LOGGED else choices, None], learned)

    if not (estimates := crossed(fold, estimate)):
        return DECLINED
    ours, behaviour = map(pooled, zip(*estimates, strict=True))
    comparison = Comparison(behaviour)
    if policy != LOGGED and fitter.discount:
        log = fold.neighbours.log
        ours = _covered(ours, fold, actions := chosen[log.rows])
        comparison = comparison._replace(carry_over=_carry_over(log, fitter.discount, actions))
    first, second = comparison.estimates(ours)
    return [first | {"gain": comparison.lead(ours, behaviour)}, second]
