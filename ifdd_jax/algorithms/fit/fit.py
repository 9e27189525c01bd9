"""`fit`: a policy from a log, and `estimate`: the value of a fixed one."""

import contextlib
import dataclasses
import time
import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from ... import status
from ..._backend.keys import Keys, one_key
from ..._backend.pytrees import lane
from ..._backend.threads import meanwhile, plain_blas
from ...analysis.evaluator import is_environment
from ...analysis.recording import acting
from ...analysis.trees.pruning import HeldOut
from ...envs.base import real, whole
from ...experience.logs.log import Log
from ...experience.logs.reading import read
from ...experience.logs.roles import Reading
from ...experience.logs.sources import Source
from ...experience.rollouts import collect
from ...features.conditions.table import Conditions
from ...model.judging import as_arrays
from ...report.listing import Listing
from ...report.progress import progress_bar
from ...report.statistics import interval
from ...results.policy import Policy
from ...results.run import Request, Timing
from ...running.driver import log as logger
from ...running.driver import report
from ...settings import Hyperparameter, Plain
from .fixed import LOGGED, actions_of, levels_of
from .limits import Limit, caps_of
from .methods import TAKEN_BY, Fitter, Learned, Round
from .result import FittedRun, arrays_of, facts_of

if TYPE_CHECKING:
    from .fold import Fold

HELD_OUT = 0.2  # of the episodes, for the batch methods


def _split_options(options: Plain) -> tuple[Reading, Plain]:
    names = {field.name for field in dataclasses.fields(Reading)}
    rest = {name: value for name, value in options.items() if name not in names}
    return Reading(**{name: options[name] for name in names & options.keys()}), rest


def checked(discount: float | None, policy: object, settings: Plain) -> Fitter:
    """The settings, each of which must bear on the method."""
    fitter = Fitter().replace(discount=real("discount", discount, 0, 1), **settings)
    for name, value in settings.items():
        if np.ndim(value):
            raise ValueError(f"fit has one seed, so {name} must be one number")
        if fitter.method not in TAKEN_BY.get(name, [fitter.method]):
            raise ValueError(f"{name} is for the method {' or '.join(TAKEN_BY[name])}")
    if policy is not None and fitter.method in ("cautious", "lspi"):
        raise ValueError("policy is for lstd, batch_ifdd and omp_td to evaluate; see ifdd.estimate")
    return fitter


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
    done: Callable[[], object],
) -> tuple[dict[str, list[Plain]], HeldOut | None]:
    """The tables of a run, and the rows by which its trees are pruned."""
    from . import cross_fitting

    verdicts = [cross_fitting.verdict(fold, learned, learned, caps)] if len(fold.held) else []

    def verdict(inner: "Fold") -> cross_fitting.Verdict:
        found = cross_fitting.verdict(inner, learn(inner), learned, caps)
        done()
        return found

    verdicts += cross_fitting.crossed(fold, verdict) if crossed else []
    if not verdicts:
        return cross_fitting.unjudged(fold, learned), None
    rows = verdicts[0].held
    if len(verdicts) > min(cross_fitting.FOLDS):  # So small a fold would support hardly any split.
        inner = fold.on(*fold.train.split(fold.generator, 0.5), *fold.generator.spawn(1))
        rows = cross_fitting.kept(inner, learn(inner), caps)[0]
    return cross_fitting.tables(
        fold, learned, verdicts
    ), rows if fold.fitter.method == "cautious" else None


def _caps(log: Log, fitter: Fitter, limit: Limit | None) -> np.ndarray:
    for name in ["limit"] * bool(limit) + ["weight"] * (log.weight is not None):
        if fitter.discount or fitter.method != "cautious":
            raise ValueError(f"{name} is for single decisions (discount=0) and the default method")
    if log.problem.actions.autoregressive and (limit or fitter.method != "cautious"):
        raise ValueError("an action of so many combinations takes no limit, and no other method")
    return caps_of(limit, log)


def fit_log(
    log: Log,
    fitter: Fitter,
    policy: Policy | Callable | None,
    key: Keys | None,
    progress: bool,
    limit: Limit | None = None,
    model: bool | None = None,
) -> FittedRun:
    """`fit`, once the log is read and the settings are checked."""
    from . import (
        fitted_q,  # SciPy's solvers take a moment to import.
        model_based,
    )
    from .fold import Fold
    from .parts import FactoredFold

    words, began, rounds = one_key(key), time.perf_counter(), list[Plain]()
    caps, generator = _caps(log, fitter, limit), np.random.default_rng(words)
    planned = {"cautious": fitted_q.ROUNDS + 5, "lstd": 0, "lspi": 0}.get(
        fitter.method, fitter.rounds
    )
    sequences = fitter.discount > 0 and fitter.method == "cautious"
    cause = (
        model_based.hindrance(log, bool(model))
        if sequences
        else "it is for sequences and the default method"
    )
    if model and cause:
        raise ValueError(f"no model can be learned of this log, since {cause}; leave model out")
    problem = log.problem if cause or model is False else model_based.timed(log, fitter.discount)
    crossed = (
        fitter.held_out is None
        and fitter.method == "cautious"
        and not log.problem.actions.autoregressive
    )
    blas = plain_blas() if fitter.method == "cautious" else contextlib.nullcontext()
    with blas, progress_bar(planned + 3, "round", progress) as bar:
        share = 0 if crossed else HELD_OUT if fitter.held_out is None else fitter.held_out
        start: Callable = FactoredFold if log.problem.actions.autoregressive else Fold.of
        fold = start(*log.split(generator, share), fitter, generator)
        ready = time.perf_counter()
        bar.update()

        def note(done: Round) -> None:
            seconds = time.perf_counter() - ready
            rounds.append({"round": len(rounds)} | done._asdict() | {"seconds": seconds})
            bar.update()

        modelling = meanwhile(
            lambda: None if problem is log.problem else model_based.modelled(fold.train, problem)
        )
        plan = None
        if isinstance(fold, FactoredFold):
            learned, trained = fold.learn(note), time.perf_counter()
            tables, held, world = fold.tables(), None, modelling.result()
        else:
            learned, world = _learned(fold, policy, caps, note), modelling.result()
            plan = world and model_based.better(fold, problem, world, learned)
            learned, trained = plan or learned, time.perf_counter()

            def learn(inner: Fold) -> Learned:
                return model_based.of_fold(inner, problem) if plan else inner.learn(caps)

            tables, held = _judged(fold, learned, learn, caps, crossed, bar.update)
        bar.update(bar.total - bar.n)

    fitted = fold.fitter
    if fitter.method != "cautious" or log.problem.actions.autoregressive or plan:
        room = max(int(learned.table.count), learned.table.capacity - 32)
        fitted = fitted.replace(features=Conditions(max_features=room))
    facts = facts_of(log, learned, tables | {"rounds": rounds}, caps) | {"planned": bool(plan)}
    request = Request(agent=fitter.to_dict(), num_envs=1, eval_episodes=0, log=facts)
    seconds = Timing(
        train=trained - began, host=trained - began, evaluate=time.perf_counter() - trained
    )
    arrays = arrays_of(log, learned, facts, held, words)
    arrays |= fold.arrays() if isinstance(fold, FactoredFold) else {}
    arrays |= lane(as_arrays(world), None)
    return FittedRun(arrays, fitted, problem, request, len(log), tuple(range(len(rounds))), seconds)


def fit(
    log: Source,
    discount: float | None = None,
    *,
    key: Keys | None = None,
    policy: Policy | Callable | None = None,
    progress: bool = False,
    limit: Limit | None = None,
    model: bool | None = None,
    **options: Hyperparameter,
) -> FittedRun:
    """Learn a policy from a log, and estimate its gain over the logger.

    Args:
        log: a DataFrame, a dict of arrays, a CSV or Parquet file, or a Minari dataset.
        discount: γ, which is required. With 0, each row is a decision of its own.
        key: deals the episodes to the folds.
        policy: for the batch methods, a policy to evaluate in place of LSPI's search.
        limit: for single decisions, the largest share of some actions, as `{"email": 0.2}`.
        model: whether to learn a model of sequences; by default, if the log allows one.
        options: the fields of `Reading`, which name columns, and of `Fitter`, such as `method`.
    """
    reading, settings = _split_options(options)
    fitter = checked(discount, policy, settings)
    given = read(log, reading, fitter.discount == 0)
    return report(fit_log(given, fitter, policy, key, progress, limit, model))


def estimate(
    source: Source,
    policy: Policy | Callable,
    discount: float | None = None,
    *,
    key: Keys | None = None,
    episodes: int = 1000,
    **options: Hyperparameter,
) -> Listing:
    """The discounted return of a fixed policy, from a log or from `episodes` in an environment.

    A function gets an observation as `Policy.check` gives it, or a log's row, which can be read
    by name or by position. The policy must not have been learned from this log.
    """
    if is_environment(source):
        if options or discount not in (None, source.discount):
            raise ValueError("an environment has its own discount, and takes no options of a log")
        env, choose, width = acting(source, policy, one_key(key))
        count = whole("episodes", episodes, 2, 10**6)
        played = collect(env, choose, one_key(key), count, width=width)
        row = {
            "policy": "the policy",
            "discounted return": interval(played.scores.discounted_returns),
        }
        return Listing.from_rows([row | {"return": interval(played.scores.returns)}])
    reading, unknown = _split_options(options)
    for name in unknown:
        raise ValueError(f"estimate has no option {name!r}")
    fitter = checked(discount, None, {})
    log = read(source, reading, fitter.discount == 0)
    for note in log.notes:
        logger.warning(note)
    for trouble in log.troubles:
        warnings.warn(trouble, status.TrainingWarning, stacklevel=2)
    from .cross_fitting import of_fixed
    from .parts import FactoredFold

    generator = np.random.default_rng(one_key(key))
    if not log.problem.actions.autoregressive:
        with plain_blas():
            return Listing.from_rows(of_fixed(log, policy, fitter, generator))
    fold = FactoredFold(*log.split(generator, 0.7), fitter, generator)
    found = fold.tables(levels_of(policy, fold.held) if len(fold.held) else None)
    gain = next((row["the policy leads by"] for row in found["baselines"]), None)
    return Listing.from_rows([found["estimates"][0] | {"gain": gain}, found["estimates"][1]])
