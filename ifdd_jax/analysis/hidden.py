"""Whether the observation hides a part of the state, and what would be worth remembering.

Each random step is set beside its neighbours: steps with the same action and discrete values, and
the nearest continuous ones. If the observation is the whole state, their outcomes differ no less
when their pasts agree. A memory is kept where they do differ much less.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from .._backend.regression import fitted_values
from ..envs.base import Variable
from ..experience.transitions import Transitions
from ..features.wording import is_ordered
from ..spaces import binning
from ..spaces.derived import Lagged
from ..spaces.problem import Problem

MOST_VARIABLES, DEPTH, NEIGHBOURS, MOST = 64, 8, 8, 8
# An agreeing past must remove these shares of the neighbours' squared difference, and of that
# between any two steps.
NEAR, FAR, LEAST_Z = 0.35, 0.08, 6.0
SQUARED = 12  # Up to so many continuous variables, their products are taken out too.


def _memories(
    problem: Problem, transitions: Transitions, values: np.ndarray
) -> Iterator[tuple[Lagged, np.ndarray]]:
    """Each with its value in every row. The simplest come first."""
    t, names = transitions.t, problem.action_names
    rows = np.arange(len(t))
    for d, variable in enumerate(problem.observations.variables):
        if variable.is_binned or (variable.size > 4 and is_ordered(variable)):
            change = values[:, d] - values[rows - np.minimum(t, 1), d]
            own = binning.fitted(f"change of {variable.name}", change, -np.inf, np.inf, tails=False)
            yield Lagged(own.name, own.size, own.labels, edges=own.edges, source=d, ago=1), change
    for ago in (*range(1, DEPTH + 1), 0):
        when = ["at the start", "a step ago", f"{ago} steps ago"][min(ago, 2)]
        then = rows - (np.minimum(t, ago) if ago else t)
        for d, variable in enumerate(problem.observations.variables):
            if not variable.is_binned:
                name, size, labels = f"{variable.name} {when}", variable.size, variable.labels
                yield Lagged(name, size, labels, source=d, ago=ago), values[then, d]
        if ago and len(names) <= 256 and len(problem.actions.parts or ()) < 2:
            own = Lagged(f"the action {when}", len(names) + 1, (*names, "none"), source=-1, ago=ago)
            yield own, np.where(t >= ago, transitions.choice[then], len(names))


def _neighbours(kinds: np.ndarray, places: np.ndarray) -> np.ndarray:
    """[row, neighbour], or the row itself where its kind has too few."""
    from scipy.spatial import KDTree

    jitter = np.random.default_rng(0).random((len(kinds), 1)) * 1e-4
    points = np.hstack([places, jitter, 1e3 * kinds[:, None]])
    near = KDTree(points).query(points, NEIGHBOURS + 1)[1][:, 1:] % len(kinds)
    return np.where(kinds[near] == kinds[:, None], near, np.arange(len(kinds))[:, None])


def _unexplained(outcomes: np.ndarray, places: np.ndarray, action: np.ndarray) -> np.ndarray:
    """Less what a smooth function of the continuous values and the action explains."""
    pairs = np.triu_indices(places.shape[1] * (places.shape[1] <= SQUARED))
    own = np.column_stack([np.ones(len(places)), places])
    mine = np.eye(8)[action * 8 // max(8, action.max() + 1)][:, :, None] * own[:, None]
    x = np.hstack([mine.reshape(len(own), -1), places[:, pairs[0]] * places[:, pairs[1]]])
    return outcomes - fitted_values(x, outcomes, 1.0)


def _scaled(x: np.ndarray) -> np.ndarray:
    return (x - x.mean(0)) / (x.std(0) + 1e-30)


def _gains(apart: np.ndarray, agree: np.ndarray, real: np.ndarray) -> tuple[np.ndarray, ...]:
    """[outcome]: the mean difference to agreeing neighbours, to the others, and the gap's z."""
    agree, differ = agree & real, ~agree & real
    rows = agree.any(1) & differ.any(1)
    same, other = (
        np.einsum("rn,rno->ro", x[rows] / x[rows].sum(1, keepdims=True, dtype="f4"), apart[rows])
        for x in (agree, differ)
    )
    z = (other - same).sum(0) / np.sqrt(((other - same) ** 2).sum(0) + 1e-9)
    return same.sum(0) / len(rows), other.sum(0) / len(rows), z


def memories(problem: Problem, transitions: Transitions) -> Sequence[Variable]:
    """For each outcome of a step that the past foretells, the memory that does so best.

    The more recent values of the same variable follow those.
    """
    variables, rows = (
        problem.observations.variables,
        np.flatnonzero(transitions.goes_on | transitions.steps.terminated),
    )
    if len(variables) > MOST_VARIABLES or len(rows) < 100 or not transitions.t.any():
        return []
    values = np.asarray(
        problem.derivation.values(transitions.codes(problem), transitions.numbers(problem), np),
        float,
    )
    binned = np.array([variable.is_binned for variable in variables])
    ended, action = transitions.steps.terminated[rows], transitions.choice[rows]
    now, after = values[rows], values[np.where(ended, rows, rows + 1)]
    places = _scaled(now[:, binned])
    kinds = np.unique(np.column_stack([now[:, ~binned], action]), axis=0, return_inverse=True)[1]
    # Among equal states, the later parts of the action say which steps are nearest.
    later = _scaled(transitions.steps.action[rows].reshape(len(rows), -1)[:, 1 : 1 + SQUARED])
    near = _neighbours(kinds, places if binned.any() else later)

    smooth = _scaled(np.column_stack([transitions.steps.reward[rows], (after - now)[:, binned]]))
    smooth = _unexplained(smooth, places, action)
    changes = np.column_stack([(after - now)[:, ~binned], ended])
    apart = np.dstack(
        [(smooth[near] - smooth[:, None]) ** 2 / 2, changes[near] != changes[:, None]]
    )
    usual = np.append(np.ones(smooth.shape[1]), (changes != changes[::-1]).mean(0) + 0.05)
    apart, real = (apart / usual).astype(np.float32), near != np.arange(len(rows))[:, None]

    # Nearer neighbours differ less anyway, and a memory must do better than nearness.
    nearest = np.broadcast_to(np.arange(NEIGHBOURS) < 2, near.shape)
    same, other, _ = _gains(apart, nearest, real)
    bar = (1 - NEAR) * (np.minimum(1, same / (other + 1e-12)) if binned.any() else 1)
    found, best = dict[int, Lagged](), np.full(len(usual), FAR)
    offered = list(_memories(problem, transitions, values))
    for memory, column in offered:
        gap = abs(column[rows][near] - column[rows][:, None])
        agree = gap <= np.sort(gap, 1)[:, 1:2] if memory.is_binned else gap == 0
        same, other, z = _gains(apart, agree, real)
        gain = np.where((z > LEAST_Z) & (same < bar * other), other - same, 0)
        found |= dict.fromkeys(np.flatnonzero(gain > best).tolist(), memory)
        best = np.where(gain > best, 1.1 * gain, best)
    kept = [found[outcome] for outcome in sorted(found)]
    if any(memory.is_binned for memory in kept):  # Where one speed is hidden, so may the others be.
        speeds = [(memory, _scaled(x[rows])) for memory, x in offered if memory.is_binned]
        kept += [memory for memory, x in speeds if _unexplained(x, places, 0 * action).var() > NEAR]
    kept = list(dict.fromkeys(kept))[:MOST]
    # Without the steps in between, no state would show what will be remembered later.
    return kept + [
        memory
        for memory, _ in offered
        if not memory.edges
        and memory not in kept
        and any(x.source == memory.source and 0 < memory.ago < x.ago for x in kept)
    ]
