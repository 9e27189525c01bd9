import jax
import pytest

from ifdd_jax import envs
from ifdd_jax.experiments.optimum import roll_out, solve
from ifdd_jax.statistics import interval


@pytest.mark.parametrize(
    ("env", "value"),
    [
        (envs.BlocksWorld(), pytest.approx(0.993857, abs=2e-6)),
        (envs.Rescue(), pytest.approx(19.9312, abs=1e-4)),
        (envs.Surveillance(), pytest.approx(91.02, abs=0.005)),
        # Both blocks take 1 / 0.7 tries, and all but the last try cost 0.001.
        (envs.BlocksWorld(num_blocks=3), pytest.approx(1 - 0.001 * (2 / 0.7 - 1), abs=2e-6)),
    ],
    ids=["blocksworld", "rescue", "surveillance", "three blocks"],
)
def test_the_optimum_is_known_and_its_policy_earns_it(env, value):
    optimum = solve(env)
    assert optimum.value == value
    earned = interval(roll_out(env, optimum, jax.random.key(0), 2000).discounted_returns)
    assert abs(earned.mean - optimum.value) < 1.5 * earned.margin


@pytest.mark.parametrize(
    ("env", "named"),
    [
        (envs.Pendulum(), "no exact optimum"),
        (envs.Surveillance(num_uavs=6), "GB of memory.*num_uavs"),
        (envs.BlocksWorld(num_blocks=14), "GB of memory.*num_blocks"),
    ],
)
def test_what_cannot_be_solved_is_refused(env, named):
    with pytest.raises(ValueError, match=named):
        solve(env)
