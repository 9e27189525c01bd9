"""What a log's variables do not show, but its order does: drift over time, and carry-over.

Both are found by a test, and adjusted for before any policy is learned. The policy sees neither.
"""

import dataclasses
from collections.abc import Iterator

import numpy as np
import scipy.special

from ..._backend.regression import ridge_inverse
from ...envs.base import Variable
from ...experience.logs.log import Log
from ...experience.steps import View
from ...features.conditions.design import Design, Matrix, usual_conditions
from ...features.conditions.table import Conditions
from ...spaces.derived import ages
from ...spaces.observations import ObservationSpace
from . import behaviour
from .regression import FIRST_RIDGE, Regression

LEVEL = 1e-3  # the chance that a test finds what is not there
PERIODS, PERIOD_ROWS = 24, 100  # into which the time is cut, at most; the fewest rows of one
ROOM, ROUNDS, MOST_ROWS = 120, 4, 40_000  # of a model that a test allows for
DEPTH, MOST_VALUES = 16, 32  # the steps that an effect may last; the values of its cause
MATERIAL = 0.01  # the share of the rewards' variance that a cause must explain


def _periods(stamp: np.ndarray) -> np.ndarray:
    """[step]: from 0. Each has about as many rows, and equal times stay together."""
    count = int(np.clip(len(stamp) // PERIOD_ROWS, 2, PERIODS))
    edges = np.quantile(stamp, np.arange(1, count) / count, method="lower")
    return np.unique(np.searchsorted(edges, stamp), return_inverse=True)[1]


def _differs(values: np.ndarray, periods: np.ndarray) -> bool:
    """Whether the means of any of the `values[step, column]` differ between the periods."""
    counts, centred = np.bincount(periods), values - values.mean(0)
    between = np.array([np.bincount(periods, x) ** 2 @ (1 / counts) for x in centred.T])
    chance = scipy.special.chdtrc(len(counts) - 1, between / (values.var(0) + 1e-30))
    return bool(len(counts) > 1 and chance.min() * values.shape[1] < LEVEL)


def for_drift(log: Log, generator: np.random.Generator) -> Log:
    """If the time explains both the action and the reward, the logger's chances depend on it."""
    if log.stamp is None or log.propensity is not None:
        return log
    periods, ((obs, legal), action, reward, *_) = _periods(log.stamp), log.steps
    common = np.argsort(-np.bincount(action), kind="stable")[:MOST_VALUES]
    if not _differs(action[:, None] == common, periods) or not _differs(reward[:, None], periods):
        return log
    variables = (*log.problem.variables, Variable("(period)", int(periods.max()) + 1))
    problem = dataclasses.replace(log.problem, observations=ObservationSpace(variables))
    design = Design(problem, Conditions().fitted(variables, ROOM), legal.shape[1])
    obs, rows = np.column_stack([obs, periods]), generator.permutation(len(log))[:MOST_ROWS]
    some = View(obs[rows], legal[rows]), action[rows]
    cloned = behaviour.BehaviourPolicy.imitating(*some, design, ROOM, generator)
    chances = behaviour.chances(design.matrix(obs).times(cloned.weights), legal)
    own = np.maximum(chances[np.arange(len(log)), action], behaviour.needed(legal, len(log))[:, 0])
    note = (
        f"both the action and the reward change with {log.stamp_name!r}, so actions were compared "
        "within the same periods; the policy does not use the time"
    )
    return dataclasses.replace(log, propensity=own, chances=chances, notes=[*log.notes, note])


def _reward_errors(log: Log) -> tuple[np.ndarray, Matrix]:
    """What the state and the action leave of each reward, and the features that told the rest."""
    actions, (state, action, reward, *_) = len(log.problem.actions), log.steps
    first = usual_conditions(log.problem)
    design = Design(log.problem, Conditions(max_features=len(first) + ROOM), actions, None, first)
    for turn in range(ROUNDS):
        regression = Regression(log, design, FIRST_RIDGE / 10 * np.eye(actions))
        weights = regression(reward, np.zeros((design.count, actions)))
        phi = design.matrix(state.obs)
        errors = reward - design.matrix(state.obs, action).times_own(weights)
        if turn == ROUNDS - 1 or not design.grow(state.obs, action, errors, ROOM // ROUNDS, 1):
            break
    return errors, phi


def _causes(log: Log) -> Iterator[tuple[str, np.ndarray, int]]:
    """The action and each discrete variable, with their codes from 0 and the number of those."""
    yield "actions", log.steps.action, len(log.problem.actions)
    for variable, codes in zip(log.problem.variables, log.steps.state.obs.T, strict=True):
        if not variable.is_binned:
            yield (
                f"values of {variable.name!r}",
                codes + variable.missing,
                variable.size + variable.missing,
            )


def _ages(log: Log) -> np.ndarray:
    """[step]: the steps that lead up to it without a gap."""
    return ages(log.first | np.roll(log.steps.cut | log.steps.terminated, 1))


def _earlier(log: Log, codes: np.ndarray, size: int, depth: int) -> np.ndarray:
    """[step, steps ago − 1, value]: whether it was so then. The commonest value is the usual."""
    flags = np.eye(size, dtype="f4")[codes] * (np.arange(size) != np.bincount(codes).argmax())
    lags = [np.roll(flags, ago, 0) * (_ages(log) >= ago)[:, None] for ago in range(1, depth + 1)]
    return np.stack(lags, 1, dtype="f4")


def _effects(
    earlier: np.ndarray, errors: np.ndarray, phi: Matrix, spread: np.ndarray
) -> tuple[np.ndarray, np.ndarray, float]:
    """The errors' regression on what the present does not tell of the past (Frisch and Waugh).

    Gives the effects, their covariance in that of the noise, and the squares that they explain.
    """
    x = earlier.reshape(len(errors), -1)
    x = x - phi.times(spread @ phi.totals(x)[0])
    covariance = ridge_inverse(x.T @ x, 1.0)
    effects = covariance @ (along := errors @ x)
    return effects, covariance, float(effects @ along)


def for_carry_over(log: Log, discount: float, generator: np.random.Generator) -> Log:
    """If earlier steps explain later rewards, each gets the rewards that it causes.

    Every episode keeps its discounted return, and the rewards then follow from the present alone.
    """
    some = log.sample(generator, MOST_ROWS)
    depth, total = min(DEPTH, int(_ages(some).max(initial=0))), some.steps.reward.var() * len(some)
    if not discount or not depth or not total:
        return log
    errors, phi = _reward_errors(some)
    if errors @ errors < MATERIAL * total:
        return log
    spread, found = ridge_inverse(phi.gram(), 1.0), []
    causes = [(i, *x) for i, x in enumerate(_causes(some)) if 1 < x[2] <= MOST_VALUES]
    for number, _, codes, size in causes:  # An effect that lasts also shows in the first steps.
        earlier = _earlier(some, codes, size, short := min(depth, 3))
        explained, freedom = _effects(earlier, errors, phi, spread)[2], short * (size - 1)
        chance = scipy.special.chdtrc(freedom, explained / errors.var()) * len(causes)
        if chance < LEVEL and explained - freedom * errors.var() > MATERIAL * total:
            found.append((explained, number))
    if not found:
        return log
    # Only the strongest is moved, since causes that go together would count an effect twice.
    _, number = max(found)
    name, codes, size = list(_causes(some))[number]
    depth = int(np.clip(len(some) // (50 * size), 1, depth))
    effects, covariance, _ = _effects(_earlier(some, codes, size, depth), errors, phi, spread)
    effects, weights = effects.reshape(depth, size), discount ** np.arange(1, depth + 1)
    sums = np.kron(weights, np.eye(size))
    margin = (
        1.96 * (errors.var() * np.diag(sums @ covariance @ sums.T)[effects.any(0)].max()) ** 0.5
    )
    codes, reward, age = list(_causes(log))[number][1], log.steps.reward.copy(), _ages(log)
    for ago in range(1, depth + 1):
        later = np.flatnonzero(age >= ago)
        moved = effects[ago - 1, codes[later - ago]]
        reward[later] -= moved
        reward[later - ago] += weights[ago - 1] * moved
    note = (
        f"earlier {name} explain later rewards, which no column shows; those effects were credited "
        f"to their causes, up to {depth} steps back"
    )
    steps, notes = log.steps._replace(reward=reward), [*log.notes, note]
    return dataclasses.replace(log, steps=steps, carry_over=float(margin), notes=notes)


def adjusted(log: Log, discount: float) -> Log:
    """For drift and for carry-over, if the action is one choice."""
    if len(log.problem.actions.heads) > 1:
        return log
    generator = np.random.default_rng(0)
    return for_carry_over(for_drift(log, generator), discount, generator)
