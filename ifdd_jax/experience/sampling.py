"""A few real steps of any policy as `Transitions`, also before there are bins for them."""

import contextlib
from collections.abc import Callable

import numpy as np

from .._backend.pytrees import lane
from ..envs.base import MAX_STEPS
from ..spaces.binning import Bins
from ..spaces.forms import Observation, flat_values
from ..spaces.observations import ObservationSpace
from ..spaces.problem import Problem
from .choosing import Chooser, PolicyInput, at_random
from .rollouts import JaxBatch, PythonBatch, rollout
from .transitions import Transitions

STEPS, LONGEST = 4000, 250  # of a random rollout: in all, and of an episode
WIDTH = 16  # the most episodes side by side
KEY = np.array([0, 1], np.uint32)


def _numbers(
    space: ObservationSpace, codes: np.ndarray, own: Callable[[int], Observation]
) -> np.ndarray:
    """[row, variable]: as the environment has them. An episode's last state may be anything."""
    if not space.pieces:
        return codes[:, : len(space.sizes)].astype(float)
    found = np.full((len(codes), len(space.sizes)), np.nan)
    for i in range(len(codes)):
        with contextlib.suppress(ValueError, TypeError, LookupError):
            found[i] = flat_values(space.pieces, own(i))
    return found


def sampled_steps(
    batch: JaxBatch | PythonBatch,
    choose: Chooser,
    steps: int,
    longest: int = MAX_STEPS,
    width: int = WIDTH,
) -> Transitions:
    """At most so many steps, in the same episodes at every call, and each variable in its units.

    Few episodes run side by side, so that they can reach their end.
    """
    space, before, left = Problem.of(batch.env).observations, list[np.ndarray](), steps
    length = min(longest, int(batch.env.horizon))
    width = int(np.clip(steps // (2 * length), 1, min(width, batch.width)))

    def noting(sight: PolicyInput) -> np.ndarray:
        nonlocal left
        if sight.head == 0:
            if (left := left - len(sight.obs)) < 0:
                raise EOFError
            before.append(_numbers(space, sight.obs, sight.own))
        return choose(sight)

    rounds, episodes = list[Transitions](), list[np.ndarray]()
    with contextlib.suppress(EOFError):
        for t, which, step in rollout(batch, noting, KEY, range(steps + 1), width, longest):
            after = _numbers(space, step.after.obs, batch.sight(which % width)[1])
            step = step._replace(
                state=step.state._replace(obs=before.pop()), after=step.after._replace(obs=after)
            )
            rounds.append(Transitions(step, np.full(len(which), t == 0)))
            episodes.append(which)
    found = lane(Transitions.joined(rounds), np.argsort(np.concatenate(episodes), kind="stable"))
    cut = ~found.goes_on & ~found.steps.terminated
    return found._replace(steps=found.steps._replace(cut=cut))


def in_bins(sampled: Transitions, space: ObservationSpace) -> Transitions:
    """`sampled_steps` as `Transitions` are in this space: a discrete variable has its code."""
    if not space.pieces:
        return sampled
    bins, steps = Bins(space.variables), sampled.steps
    now, after = steps.state.obs.copy(), steps.after.obs.copy()
    for d, variable in enumerate(space.variables):
        if variable.edges and not variable.is_binned:
            for values in now, after:
                values[:, d] = bins.of(values[:, d], d, np)[0] + 0 * values[:, d]
        if not variable.is_binned:
            after[(after[:, d] < 0) | (after[:, d] >= variable.size)] = np.nan
    after[~np.isfinite(after).all(1)] = np.nan
    steps = steps._replace(
        state=steps.state._replace(obs=now), after=steps.after._replace(obs=after)
    )
    return sampled._replace(steps=steps)


def random_rollout(batch: JaxBatch | PythonBatch, steps: int = STEPS) -> Transitions:
    """At most so many steps of a uniformly random policy."""
    found = sampled_steps(batch, at_random(0), steps, LONGEST)
    return in_bins(found, Problem.of(batch.env).observations)
