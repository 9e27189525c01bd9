"""`fit`: a policy from a log, and `estimate`: the value of a fixed one."""

import dataclasses
import warnings
from collections.abc import Callable

import numpy as np

from ... import status
from ..._backend.keys import Keys, one_key
from ..._backend.threads import plain_blas
from ...analysis.evaluator import is_environment
from ...analysis.recording import acting
from ...envs.base import real, whole
from ...experience.logs.log import Log
from ...experience.logs.reading import read
from ...experience.logs.roles import Reading
from ...experience.logs.sources import Source
from ...experience.rollouts import collect
from ...report.listing import Listing
from ...report.statistics import interval
from ...results.policy import Policy
from ...running.driver import log as logger
from ...running.driver import report
from ...settings import Hyperparameter, Plain
from ..offline.fixed import levels_of
from ..offline.learning import is_factored, learn_from_log
from ..offline.limits import Limit
from ..offline.methods import TAKEN_BY, Fitter
from ..offline.result import FittedRun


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
    from .model_based import LogPlanner, hindrance  # SciPy's solvers take a moment to import.

    cause: str | None = "it is for sequences and the default method"
    if fitter.discount > 0 and fitter.method == "cautious":
        cause = hindrance(log, bool(model))
    if model and cause:
        raise ValueError(f"no model can be learned of this log, since {cause}; leave model out")
    planner = None if cause or model is False else LogPlanner(log, fitter.discount)
    return learn_from_log(log, fitter, policy, key, progress, limit, planner)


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
    """Learn a policy from a log, and estimate its gain over the behaviour policy that wrote it.

    Args:
        log: a DataFrame, a dict of arrays, a CSV or Parquet file, or a Minari dataset.
        discount: γ, which is required. With 0, each row is a decision of its own, as in a
            contextual bandit.
        key: deals the episodes to the folds.
        policy: for the batch methods, a policy to evaluate in place of LSPI's search.
        progress: show a progress bar.
        limit: for single decisions, the largest share of some actions, as `{"email": 0.2}`.
        model: whether to learn a model of sequences; by default, if the log allows one.
        options: the roles of columns, such as `reward="spend"`, and settings, such as `method`.

    Returns:
        A `Run` of one seed, with `policy()`, and the `gain` with its 95% interval.

    Example:
        >>> import ifdd_jax as ifdd
        >>> log = {"x": [0, 0, 1, 1] * 50, "action": [0, 1] * 100, "reward": [1, 0, 0, 1] * 50}
        >>> ifdd.fit(log, discount=0).policy().predict({"x": 1})
        1
    """
    reading, settings = _split_options(options)
    fitter = checked(discount, policy, settings)
    given = read(log, reading, fitter.discount == 0)
    return report(fit_log(given, fitter, policy, key, progress, limit, model))


@plain_blas
def estimate(
    source: Source,
    policy: Policy | Callable,
    discount: float | None = None,
    *,
    key: Keys | None = None,
    episodes: int = 1000,
    **options: Hyperparameter,
) -> Listing:
    """Estimate the discounted return of a fixed policy, off-policy from a log or by playing it.

    Args:
        source: a log as for `fit`, or an environment.
        policy: a `Policy` that was not learned from this log, or a function. That gets an
            observation as in `Policy.check`, or a log's row, which it reads by name or position.
        discount: γ, for a log.
        key: deals the episodes to the folds, or draws them.
        episodes: those to play in an environment.
        options: the roles of a log's columns, as for `fit`.

    Returns:
        A table with the policy's value, and for a log, its gain and the logger's value.

    Example:
        >>> import ifdd_jax as ifdd
        >>> log = {"x": [0, 0, 1, 1] * 50, "action": [0, 1] * 100, "reward": [1, 0, 0, 1] * 50}
        >>> round(ifdd.estimate(log, lambda row: row["x"], 0)["discounted return"][0].mean, 1)
        1.0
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
    from ..offline.adjusting import adjusted  # SciPy's solvers take a moment to import.

    log = adjusted(read(source, reading, fitter.discount == 0), fitter.discount)
    for note in log.notes:
        logger.warning(note)
    for trouble in log.troubles:
        warnings.warn(trouble, status.TrainingWarning, stacklevel=3)
    from ..offline.cross_fitting import of_fixed
    from ..offline.parts import FactoredFold

    generator = np.random.default_rng(one_key(key))
    if not is_factored(log):
        return Listing.from_rows(of_fixed(log, policy, fitter, generator))
    fold = FactoredFold(*log.split(generator, 0.7), fitter, generator)
    found = fold.tables(levels_of(policy, fold.held) if len(fold.held) else None)
    gain = next((row["the policy leads by"] for row in found["baselines"]), None)
    return Listing.from_rows([found["estimates"][0] | {"gain": gain}, found["estimates"][1]])
