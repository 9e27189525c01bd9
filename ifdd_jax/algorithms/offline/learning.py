"""From a log to a judged policy, by any method of `fit`."""

import contextlib
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Protocol

import numpy as np

from ..._backend.keys import Keys, one_key
from ..._backend.pytrees import lane
from ..._backend.threads import meanwhile, plain_blas
from ...analysis.trees.pruning import HeldOut
from ...experience.logs.log import Log
from ...features.conditions.table import Conditions
from ...model.judging import Judgement, as_arrays
from ...model.rules import ModelParameters
from ...report.progress import progress_bar
from ...results.policy import Policy
from ...results.run import Request, Timing
from ...settings import Plain
from ...spaces.problem import Problem
from .fixed import LOGGED, actions_of
from .limits import Limit, caps_of
from .methods import Fitter, Learned, Round
from .result import FittedRun, arrays_of, facts_of

if TYPE_CHECKING:
    from .fold import Fold

HELD_OUT = 0.2  # of the episodes, for the batch methods


World = tuple[ModelParameters, Judgement]


class ModelBasedLearner(Protocol):
    """A candidate that plans in a world model of the log."""

    problem: Problem  # with the time limit and the discount of an environment

    def learn_model(self, log: Log) -> World: ...
    def learn(self, fold: "Fold") -> Learned: ...
    def better(self, fold: "Fold", world: World, model_free: Learned) -> Learned | None: ...


def _learned(
    fold: "Fold",
    policy: Policy | Callable | None,
    caps: np.ndarray,
    note: Callable[[Round], None],
) -> Learned:
    from .batch.rounds import least_squares

    if fold.fitter.method == "cautious":
        return fold.learn(caps, note)
    fixed = policy or (LOGGED if fold.fitter.method == "lstd" else None)
    actions = None if fixed is None else actions_of(fixed, fold.train)
    if actions is not None and actions.min() < 0:
        raise ValueError("the policy takes an action that the log never shows")
    return least_squares(fold.train, fold.fitter, actions, note)


def _judged(
    fold: "Fold",
    learned: Learned,
    learn: Callable[["Fold"], Learned],
    caps: np.ndarray,
    crossed: bool,
    against_rule: bool,
    done: Callable[[], object],
) -> tuple[Learned, dict[str, list[Plain]], HeldOut | None]:
    """The policy, the tables of its run, and the rows by which its trees are pruned.

    With `against_rule`, the logger's likeliest actions are judged too, and win a tie.
    """
    from . import cross_fitting

    def candidates(own: "Fold", found: Learned) -> list[Learned]:
        return [found, own.cloned(found)] if against_rule else [found]

    def verdicts_of(inner: "Fold") -> list[cross_fitting.Verdict]:
        own = finals if inner is fold else candidates(inner, learn(inner))
        found = [cross_fitting.verdict(inner, *x, caps) for x in zip(own, finals, strict=True)]
        done()
        return found

    finals = candidates(fold, learned)
    by_fold = [verdicts_of(fold)] if len(fold.held) else []
    by_fold += cross_fitting.crossed(fold, verdicts_of) if crossed else []
    if not by_fold:
        return learned, cross_fitting.unjudged(fold, learned), None
    by_candidate = list(zip(*by_fold, strict=True))
    winner = int(against_rule and not cross_fitting.leaves_on_evidence(*by_candidate))
    verdicts, rows = by_candidate[winner], by_candidate[winner][0].held
    if len(verdicts) > min(cross_fitting.FOLDS):  # So small a fold would support hardly any split.
        inner = fold.on(*fold.train.split(fold.generator, 0.5), *fold.generator.spawn(1))
        rows = cross_fitting.kept(inner, candidates(inner, learn(inner))[winner], caps)[0]
    tables = cross_fitting.tables(fold, finals[winner], verdicts)
    return finals[winner], tables, rows if fold.fitter.method == "cautious" else None


def is_factored(log: Log) -> bool:
    """Whether it takes the update for autoregressive parts, that of a `FactoredFold`."""
    return bool(log.problem.actions.autoregressive)


def _caps(log: Log, fitter: Fitter, limit: Limit | None) -> np.ndarray:
    for name in ["limit"] * bool(limit) + ["weight"] * (log.weight is not None):
        if fitter.discount or fitter.method != "cautious":
            raise ValueError(f"{name} is for single decisions (discount=0) and the default method")
    if is_factored(log) and (limit or fitter.method != "cautious"):
        raise ValueError("an action of so many combinations takes no limit, and no other method")
    return caps_of(limit, log)


def learn_from_log(
    log: Log,
    fitter: Fitter,
    policy: Policy | Callable | None = None,
    key: Keys | None = None,
    progress: bool = False,
    limit: Limit | None = None,
    planner: ModelBasedLearner | None = None,
) -> FittedRun:
    """Learn and judge a policy. A `planner` learns beside the method, and may take its place."""
    from . import fitted_q  # SciPy's solvers take a moment to import.
    from .adjusting import adjusted
    from .fold import Fold
    from .parts import FactoredFold

    words, began, rounds = one_key(key), time.perf_counter(), list[Plain]()
    caps, generator = _caps(log, fitter, limit), np.random.default_rng(words)
    planned = {"cautious": fitted_q.ROUNDS + 5, "lstd": 0, "lspi": 0}.get(
        fitter.method, fitter.rounds
    )
    crossed = fitter.held_out is None and fitter.method == "cautious" and not is_factored(log)
    blas = plain_blas if fitter.method == "cautious" else contextlib.nullcontext()
    with blas, progress_bar(planned + 3, "round", progress) as bar:
        log = adjusted(log, fitter.discount) if fitter.method == "cautious" else log
        share = 0 if crossed else HELD_OUT if fitter.held_out is None else fitter.held_out
        start: Callable = FactoredFold if is_factored(log) else Fold.of
        fold = start(*log.split(generator, share), fitter, generator)
        ready = time.perf_counter()
        bar.update()

        def note(done: Round) -> None:
            seconds = time.perf_counter() - ready
            rounds.append({"round": len(rounds)} | done._asdict() | {"seconds": seconds})
            bar.update()

        modelling = meanwhile(lambda: planner.learn_model(fold.train) if planner else None)
        plan = None
        if isinstance(fold, FactoredFold):
            learned, trained = fold.learn(note), time.perf_counter()
            tables, held, world = fold.tables(), None, modelling.result()
        else:
            learned, world = _learned(fold, policy, caps, note), modelling.result()
            plan = planner.better(fold, world, learned) if planner and world else None
            learned, trained = plan or learned, time.perf_counter()

            def learn(inner: Fold) -> Learned:
                return planner.learn(inner) if planner and plan else inner.learn(caps)

            is_cautious = fitter.method == "cautious" and fitter.discount and fitter.caution
            against_rule = bool(is_cautious and not plan and fold.has_a_rule)
            given = learn, caps, crossed, against_rule, bar.update
            learned, tables, held = _judged(fold, learned, *given)
        bar.update(bar.total - bar.n)

    fitted = fold.fitter
    if fitter.method != "cautious" or is_factored(log) or plan:
        room = max(int(learned.table.count), learned.table.capacity - 32)
        fitted = fitted.replace(features=Conditions(max_features=room))
    facts = facts_of(log, learned, tables | {"rounds": rounds}, caps) | {"planned": bool(plan)}
    facts["in blocks"] = bool(fold.train.first.sum() + fold.held.first.sum() > log.first.sum())
    request = Request(agent=fitter.to_dict(), num_envs=1, eval_episodes=0, log=facts)
    seconds = Timing(
        train=trained - began, host=trained - began, evaluate=time.perf_counter() - trained
    )
    arrays = arrays_of(log, learned, facts, held, words)
    arrays |= fold.arrays() if isinstance(fold, FactoredFold) else {}
    arrays |= lane(as_arrays(world), None)
    problem = planner.problem if planner else log.problem
    return FittedRun(arrays, fitted, problem, request, len(log), tuple(range(len(rounds))), seconds)
