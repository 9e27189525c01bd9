"""Cross-fitting: each episode judges a policy that was learned as ours was, but without it."""

import dataclasses
import statistics
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from ..._backend.devices import cores
from ..._backend.pytrees import T
from ..._backend.threads import each
from ...analysis.trees.pruning import HeldOut
from ...experience.logs.log import Log
from ...features.conditions.design import Matrix
from ...settings import Plain
from ...spaces.choice import best_legal
from .coverage import time_off_log
from .departures import departing, departures
from .fixed import LOGGED, Fixed, actions_of
from .gain import DECLINED, Comparison, pooled
from .methods import Fitter, Learned
from .study import Choices, Study
from .valuation import Worth

SMALL, FOLDS = 10_000, (5, 3)  # rows; the folds of a log with fewer, and of the others
FOLD_ROWS = 200_000  # A fold's policy learns from about so many at most.
SEQUENCE_ROWS = 100_000  # In sequences, where a row takes far more memory, so many learn and judge.
KEPT_ROWS, KEPT_VALUES = 60_000, 2_000_000  # of a fold, for departures and trees
# Each fold's rows have shaped the others' policies, which correlates their gains, and none of these
# policies is quite the final one.
UNREST, LEAST_UNREST = 0.4, 0.12


def crossed(study: Study, work: Callable[[Study], T]) -> list[T]:
    """`work` on each fold. They run side by side, and each has random numbers of its own."""
    log, sides = study.train.folds(study.generator, FOLDS[len(study.train) >= SMALL])
    sides = [held for held in sides if not held.all()]

    def of_fold(given: tuple[np.ndarray, np.random.Generator]) -> T:
        held, generator = given
        most = (SEQUENCE_ROWS,) * 2 if study.fitter.discount else (FOLD_ROWS, len(log))
        train, rest = (log.sample(generator, *x) for x in zip(most, (~held, held), strict=True))
        return work(study.on(train, rest, generator))

    folds = zip(sides, study.generator.spawn(len(sides)), strict=True)
    return each(of_fold, folds, 1 if cores() == 1 else cores() + 1)


class Verdict(NamedTuple):
    """What the rows of one fold say."""

    worths: list[Worth]  # of the policy, the logger, and maybe the best single action
    single: int | None
    held: HeldOut
    departs_with: np.ndarray
    squares: np.ndarray  # of its gains, and of their difference from those of the final policy


def kept(study: Study, learned: Learned, caps: np.ndarray) -> tuple[HeldOut, np.ndarray]:
    """Some of the held-out rows, and the departures in them."""
    most = min(KEPT_ROWS, KEPT_VALUES // len(caps))
    rows = study.generator.permutation(len(study.held))[:most]
    if len(study.held) > most:
        study = dataclasses.replace(study, held=study.held.part(np.sort(rows)))
        rows = rows.argsort().argsort()
    held = study.held_out(learned, caps)
    return held.part(rows), departing(study, held)[rows]


def verdict(study: Study, learned: Learned, final: Learned, caps: np.ndarray) -> Verdict:
    single = study.best_single(learned, caps)
    worths = study.worths([study.choices(learned), None, *(single or ())[1:]], learned)
    held, departs_with = kept(study, learned, caps)
    preferences = held.preferences, Matrix(final.table, held.obs).times(final.weights)
    ours, theirs = (held.gains[np.arange(len(x)), best_legal(x, held.legal)] for x in preferences)
    squares = np.square(held.weight * [ours - ours.mean(), ours - theirs]).sum(1, float)
    return Verdict(worths, single and single[0], held, departs_with, squares)


def _covered(worth: Worth, study: Study, actions: np.ndarray) -> Worth:
    """With the time off the log of a policy that has these actions in the `states` of the study."""
    if not (discount := study.fitter.discount):
        return worth
    chosen = np.zeros(len(study.train.frame), int)
    chosen[study.train.rows] = actions
    off_log = np.array([time_off_log(study.train, chosen, discount)])
    least = study.train.steps.reward.min()
    worst = min(least, least * study.train.reach(discount))
    value = worth.sums.sum() / worth.counts.sum()
    return worth._replace(off_log=off_log, at_stake=off_log * max(0.0, value - worst))


def tables(study: Study, final: Learned, verdicts: Iterable[Verdict]) -> dict[str, list[Plain]]:
    """Those of a run. `study` is the one that the `final` policy is from."""
    worths, singles, helds, departs_with, squares = zip(*verdicts, strict=True)
    (ours, logger, *single) = map(pooled, zip(*worths, strict=False))
    log = study.train
    ours = _covered(ours, study, final.choose(log.states))
    if single:
        action = statistics.mode(singles)
        always = np.where(log.states.legal[:, action], action, log.logged())
        single = [_covered(single[0], study, always)]
    (usual, unrest) = np.sum(squares, 0)
    # Policies that share more rows differ less, although they are no more stable.
    unrest = (LEAST_UNREST + min(1.0, unrest / (usual or 1))) * UNREST * (len(worths) - 1)
    comparison = Comparison(logger, study.fitter.discount > 0, unrest)
    names = list(dict.fromkeys(study.train.problem.action_names[a] for a in singles if single))
    name = f"always {names[0]}" if len(names) == 1 else f"one action ({' or '.join(names)})"
    held = HeldOut(*map(np.concatenate, zip(*helds, strict=True)))
    return {
        "estimates": comparison.estimates(ours),
        "baselines": comparison.baselines(ours, dict(zip([name], single, strict=False))),
        "departures": departures(study, final, held, np.concatenate(departs_with)),
    }


def unjudged(study: Study, final: Learned) -> dict[str, list[Plain]]:
    """`tables`, where no row is held out."""
    listed = departures(study, final, None, np.zeros(0))
    return {"estimates": DECLINED, "baselines": [], "departures": listed}


def of_fixed(
    log: Log, policy: Fixed, fitter: Fitter, generator: np.random.Generator
) -> list[Plain]:
    """The table of `estimate`."""
    study = Study.of(*log.split(generator, 0), fitter, generator)
    chosen = np.zeros(len(log.frame), int)
    chosen[log.rows] = actions_of(policy, log)

    def worth(fold: Study) -> list[Worth]:
        choices = Choices(*(chosen[x.source[:, 0]] for x in (fold.train, fold.held)))
        learned = None if fitter.discount else fold.learn(np.ones(1))
        return fold.worths([None if policy == LOGGED else choices, None], learned)

    if not (worths := crossed(study, worth)):
        return DECLINED
    ours, logger = map(pooled, zip(*worths, strict=True))
    if policy != LOGGED:
        ours = _covered(ours, study, chosen[study.train.rows])
    comparison = Comparison(logger, fitter.discount > 0)
    first, second = comparison.estimates(ours)
    return [first | {"gain": comparison.lead(ours, logger)}, second]
