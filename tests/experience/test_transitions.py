import numpy as np
from puzzles import Cue

import ifdd_jax as ifdd
from ifdd_jax.experience.rollouts import opened
from ifdd_jax.experience.sampling import random_rollout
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
    np.testing.assert_allclose(after[:, 0], values[:, 0] + after[:, 1], atol=1e-6)
    assert len(values) == 200 and transitions.steps.cut.sum() == 1


def test_a_lag_is_a_view_that_stays_within_its_episode():
    problem = Problem.of(Cue()).deriving([Lagged("cue 2 steps ago", 2, source=0, ago=2)])
    transitions = rolled_out(Cue(), 400)
    rewarded = transitions.completed(problem)[:, 1] == transitions.choice
    np.testing.assert_array_equal(rewarded, transitions.steps.reward)
    steps, raw = transitions.encoded(problem), transitions.with_lags(problem).steps
    for ours, theirs in (steps.state, raw.state), (steps.after, raw.after):
        np.testing.assert_array_equal(ours.obs, theirs.obs)
    later = transitions.t > 0  # The last state of an episode has its past too.
    np.testing.assert_array_equal(steps.after.obs[later, 1], steps.state.obs[np.roll(later, -1), 0])
