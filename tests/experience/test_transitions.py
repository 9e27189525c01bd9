import numpy as np
from puzzles import Cue

import ifdd_jax as ifdd
from ifdd_jax.experience.random_rollout import random_rollout
from ifdd_jax.experience.rollouts import opened
from ifdd_jax.spaces.derived import Lagged
from ifdd_jax.spaces.problem import Problem


def rolled_out(env, steps):
    with opened(env) as batch:
        return random_rollout(batch, steps)


def test_raw_values_can_be_viewed_in_other_bins():
    coarse, fine = (ifdd.from_gymnasium("MountainCar-v0", bins=bins) for bins in (3, 40))
    transitions = rolled_out(coarse, 200)
    values, after = transitions.steps.state.obs, transitions.steps.after.obs
    for env in coarse, fine:
        encoded = [env.encode(row.astype(np.float32)) for row in values]
        np.testing.assert_array_equal(transitions.codes(Problem.of(env)), encoded)
    rows = np.flatnonzero(transitions.goes_on)
    np.testing.assert_allclose(after[rows, 0], values[rows, 0] + after[rows, 1], atol=1e-6)
    assert np.isnan(after[~transitions.goes_on]).all() and len(rows) == 200 - 8


def test_a_lag_is_a_view_that_stays_within_its_episode():
    problem = Problem.of(Cue()).deriving([Lagged("cue 2 steps ago", 2, source=0, ago=2)])
    transitions = rolled_out(Cue(), 400)
    rewarded = transitions.completed(problem)[:, 1] == transitions.choice
    np.testing.assert_array_equal(rewarded, transitions.steps.reward)
