"""`fit`: a policy from a log, and `estimate`: the value of a fixed one."""

import dataclasses
import time
from collections.abc import Callable

import numpy as np

from ... import status
from ..._backend import memory
from ..._backend.keys import Keys, one_key
from ...analysis.arena import is_environment, sample
from ...analysis.recording import acting
from ...envs.base import real, whole
from ...experience.logs.log import Log
from ...experience.logs.reading import Reading, read
from ...experience.logs.sources import Source
from ...experience.rollouts import roll_out
from ...features.base import Snapshot
from ...features.conditions.table import Conditions, exact
from ...features.relevance import resolved
from ...report.listing import Listing
from ...report.progress import progress_bar
from ...report.statistics import interval
from ...results.policy import Policy
from ...results.run import Request, Timing
from ...running.driver import log as logger
from ...running.driver import report
from ...saving import snapshots
from ...settings import Hyperparameter, Plain
from .methods import TAKEN_BY, Fitter, Learned, Round
from .result import FittedRun

KEPT_STATES = 20_000  # of the log, to rank features and to simplify by
MOST_DISCOVERIES, MOST_ENTRIES = 800, 40_000_000  # by default; of all actions' Gram matrices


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


def _sized(features: Conditions, log: Log) -> Conditions:
    """By default, with as much room as the rows can fill and the memory can hold."""
    variables, actions = log.problem.variables, len(log.problem.actions)
    initial = Conditions().fitted(variables, 0).max_features or 0
    room = min(MOST_DISCOVERIES, len(log) // 40, int((MOST_ENTRIES / actions) ** 0.5) - initial)
    features = features.fitted(variables, max(0, room))
    grams = 16 * (actions + 2) * features.rows**2
    rows = len(log) * (20 * actions + 12 * len(variables) + 200)
    memory.require({"max_features, bins or the actions": grams, "the rows of the log": rows})
    return features


def _policy(log: Log, learned: Learned, weights: np.ndarray) -> tuple[Policy, np.ndarray]:
    padded = np.zeros((learned.table.capacity, weights.shape[1]), np.float32)
    padded[: len(weights)] = np.nan_to_num(weights).clip(-1e30, 1e30)
    padded = np.asarray(exact(padded))  # type: ignore[arg-type]
    return Policy(log.problem, learned.table, padded), padded


def fit_log(
    log: Log, fitter: Fitter, policy: Policy | Callable | None, key: Keys | None, progress: bool
) -> FittedRun:
    """`fit`, once the log is read and the settings are checked."""
    from . import cautious  # SciPy's solvers take a moment to import.
    from .batch.rounds import least_squares  # SciPy's solvers take a moment to import.
    from .study import LOGGED, Study, actions_of

    words, began, rounds = one_key(key), time.perf_counter(), list[Plain]()
    planned = {"cautious": cautious.ROUNDS, "lstd": 0, "lspi": 0}.get(fitter.method, fitter.rounds)
    with progress_bar(planned + 3, "round", progress) as bar:
        features = _sized(fitter.features, log)
        study = Study(log, features, fitter.held_out, words, resolved(fitter.relevance))
        train, ready = study.train, time.perf_counter()
        bar.update()

        def note(done: Round) -> None:
            rounds.append(
                {"round": len(rounds)} | done._asdict() | {"seconds": time.perf_counter() - ready}
            )
            bar.update()

        if fitter.method == "cautious":
            given = study.design, study.logits, fitter, study.generator
            learned = cautious.cautious(train, *given, note)
        else:
            fixed = policy or (LOGGED if fitter.method == "lstd" else None)
            actions = None if fixed is None else actions_of(fixed, train)
            if actions is not None and actions.min() < 0:
                raise ValueError("the policy takes an action that the log never shows")
            learned = least_squares(train, fitter, actions, note)
            features = Conditions(max_features=int(learned.table.count))
        trained, (found, weights) = time.perf_counter(), _policy(log, learned, learned.weights)
        estimates = study.estimates(lambda part: found.choose(part.states), fitter.discount)
        departures = study.departures(found, _policy(log, learned, learned.values)[0])
        bar.update(bar.total - bar.n)

    diverged = ["the fit diverged, so do not use its policy; lower the discount, or raise ridge"]
    tables = {
        "columns": log.columns,
        "rounds": rounds,
        "estimates": estimates,
        "departures": departures,
    }
    facts = {name: Listing.from_rows(rows).columns for name, rows in tables.items()}
    facts |= {"notes": log.notes, "troubles": diverged * learned.diverged + learned.troubles}  # type: ignore[dict-item]
    nothing, value = np.full(len(rounds), np.nan, np.float32), estimates[0]["discounted return"]
    curves = {
        "returns": nothing,
        "lengths": nothing,
        "discounted_returns": np.append(nothing[1:], np.float32(value.mean if value else np.nan)),
        "feature_counts": np.array(facts["rounds"]["features"], np.int32),
        "td_errors": np.array(facts["rounds"]["mean_error"], np.float32),
    }
    model = {"table": learned.table, "weights": weights, "episodes": np.int32(log.first.sum())}
    model["status"] = np.int32(status.DIVERGED * learned.diverged)
    parts = {
        "model": model,
        "curves": curves,
        "keys": words,
        "clipped": np.zeros(len(log.problem.sizes), np.int32),
    }
    parts["log"] = sample(log.states, KEPT_STATES, study.generator)._asdict()
    arrays: Snapshot = {name: np.asarray(x)[None] for name, x in snapshots.flatten(parts).items()}
    request = Request(agent=fitter.to_dict(), num_envs=1, eval_episodes=0, log=facts)
    seconds = Timing(
        train=trained - began, host=trained - began, evaluate=time.perf_counter() - trained
    )
    filled, checkpoints = fitter.replace(features=features), tuple(range(len(rounds)))
    return FittedRun(arrays, filled, log.problem, request, len(log), checkpoints, seconds)


def fit(
    log: Source,
    discount: float | None = None,
    *,
    key: Keys | None = None,
    policy: Policy | Callable | None = None,
    progress: bool = False,
    **options: Hyperparameter,
) -> FittedRun:
    """Learn a policy from a log, and estimate its value on episodes that are held out.

    Args:
        log: a DataFrame, a dict of arrays, a CSV or Parquet file, or a Minari dataset.
        discount: γ, which is required.
        key: chooses the held-out episodes.
        policy: for the batch methods, a policy to evaluate in place of LSPI's search.
        options: the fields of `Reading`, which name columns, and of `Fitter`, such as `method`.
    """
    reading, settings = _split_options(options)
    fitter = checked(discount, policy, settings)
    return report(fit_log(read(log, reading), fitter, policy, key, progress))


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
        played = roll_out(
            *acting(source, policy, one_key(key)),
            one_key(key),
            whole("episodes", episodes, 2, 10**6),
        )
        row = {
            "policy": "the policy",
            "discounted return": interval(played.scores.discounted_returns),
        }
        return Listing.from_rows([row | {"return": interval(played.scores.returns)}])
    from .study import Study, actions_of

    reading, unknown = _split_options(options)
    for name in unknown:
        raise ValueError(f"estimate has no option {name!r}")
    discount, log = real("discount", discount, 0, 1), read(source, reading)
    for note in log.notes:
        logger.warning(note)
    study = Study(log, _sized(Conditions(), log), 0.7, one_key(key))
    return Listing.from_rows(study.estimates(lambda part: actions_of(policy, part), discount))
