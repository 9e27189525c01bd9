import functools

import jax
import numpy as np
import pytest

import ifdd_jax as ifdd
from ifdd_jax._backend.fusion import COMPILER_OPTIONS, fused
from ifdd_jax.experience.evaluation import evaluate_each
from ifdd_jax.experience.simulator import Simulator


@pytest.mark.parametrize("episodes", [7, 83])
def test_episodes_that_queue_score_as_those_side_by_side(episodes):
    env = ifdd.envs.make("surveillance", num_uavs=1, fuel=4, horizon=30)
    table = ifdd.feature_table([v.size for v in env.variables], [])
    given = np.zeros(2, np.uint32), table, np.zeros((table.capacity, 3), "f4"), 3, env.horizon
    evaluate = functools.partial(evaluate_each, Simulator(env), episodes)
    together = jax.jit(evaluate)(*given)[0]
    queued = jax.jit(fused(evaluate), compiler_options=COMPILER_OPTIONS)(*given)[0]
    np.testing.assert_array_equal(queued, together)
    assert len(np.unique(together.lengths)) > 3
