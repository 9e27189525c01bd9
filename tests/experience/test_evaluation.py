import functools

import jax
import numpy as np
import pytest

import ifdd_jax as ifdd
from ifdd_jax._backend.fusion import COMPILER_OPTIONS, fused
from ifdd_jax.experience.evaluation import evaluate_each
from ifdd_jax.experience.rollouts import collect
from ifdd_jax.experience.simulator import Simulator


@pytest.mark.parametrize("episodes", [7, 83])
def test_episodes_that_queue_score_as_those_side_by_side(episodes):
    env = ifdd.envs.make("surveillance", num_uavs=1, fuel=4, horizon=30)
    table = ifdd.feature_table([v.size for v in env.variables], [])
    given = np.zeros(2, np.uint32), table, np.zeros((table.capacity, 3), "f4"), 3, env.horizon
    evaluate = functools.partial(evaluate_each, Simulator(env), episodes, True)
    together = jax.jit(evaluate)(*given)[0]
    queued = jax.jit(fused(evaluate), compiler_options=COMPILER_OPTIONS)(*given)[0]
    np.testing.assert_array_equal(queued, together)
    assert len(np.unique(together.lengths)) > 3


def test_with_tied_values_every_way_to_play_gives_the_same_episodes():
    env = ifdd.envs.make("inventory", horizon=20)
    policy = ifdd.Learner(
        env.variables, env.action_names, ifdd.Agent(ifdd.Initial(), discount=0.9)
    ).policy()
    compiled = policy.evaluate(env, episodes=30)
    on_host = collect(env, policy.choose, np.zeros(2, np.uint32), 30).scores
    np.testing.assert_allclose(compiled, on_host, rtol=1e-5)
    assert ifdd.estimate(env, lambda _: 0, episodes=30)[0]["return"].mean == on_host.returns.mean()
