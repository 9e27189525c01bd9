"""A random rollout: a few steps that show what kind of problem this is."""

import contextlib

import numpy as np

from .._backend.pytrees import lane
from ..spaces.forms import flat_values
from ..spaces.problem import Problem
from .choosing import PolicyInput, at_random
from .rollouts import JaxBatch, PythonBatch, rollout
from .steps import View
from .transitions import Transitions

STEPS, LONGEST = 4000, 250  # in all, and of an episode
WIDTH = 16  # episodes side by side


def random_rollout(batch: JaxBatch | PythonBatch, steps: int = STEPS) -> Transitions:
    """At most so many steps of a uniformly random policy, the same at every call."""
    problem, explore = Problem.of(batch.env), at_random(0)
    space, values, left = problem.observations, list[np.ndarray](), steps

    def choose(given: PolicyInput) -> np.ndarray:
        nonlocal left
        if given.head:
            return explore(given)
        if (left := left - len(given.obs)) < 0:
            raise EOFError
        codes = given.obs[:, : len(space.sizes)]
        if space.pieces and space.in_units.any():
            own = np.array([flat_values(space.pieces, given.own(i)) for i in range(len(codes))])
        else:  # The middle of a bin stands for its values.
            own = np.asarray(problem.derivation.values(codes, None, np))
        values.append(np.where(space.in_units, own, codes))
        return explore(given)

    rounds, episodes = list[Transitions](), list[np.ndarray]()
    with contextlib.suppress(EOFError):
        key = np.array([0, 1], np.uint32)
        for t, which, step in rollout(batch, choose, key, range(steps), WIDTH, LONGEST):
            state = View(values.pop(), step.state.legal)
            step = step._replace(state=state, after=View(None, None))
            rounds.append(Transitions(step, np.full(len(which), t == 0)))
            episodes.append(which)
    found = lane(Transitions.joined(rounds), np.argsort(np.concatenate(episodes), kind="stable"))
    after = np.where(found.goes_on[:, None], np.roll(found.steps.state.obs, -1, 0), np.nan)
    return found._replace(steps=found.steps._replace(after=View(after, None)))
