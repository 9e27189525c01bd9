import jax
import pytest

import ifdd_jax as ifdd
from ifdd_jax import envs
from ifdd_jax.experiments.exact.mistakes import collect, mistakes
from ifdd_jax.experiments.exact.optimum import solve
from ifdd_jax.report.statistics import interval


@pytest.mark.parametrize(
    ("env", "value"),
    [
        (envs.BlocksWorld(), pytest.approx(0.993857, abs=2e-6)),
        pytest.param(envs.Rescue(), pytest.approx(19.9312, abs=1e-4), marks=pytest.mark.slow),
        pytest.param(envs.Inventory(), pytest.approx(92.11, abs=0.005), marks=pytest.mark.slow),
        pytest.param(envs.Surveillance(), pytest.approx(91.02, abs=0.005), marks=pytest.mark.slow),
        # Both blocks take 1 / 0.7 tries, and all but the last try cost 0.001.
        (envs.BlocksWorld(num_blocks=3), pytest.approx(1 - 0.001 * (2 / 0.7 - 1), abs=2e-6)),
    ],
    ids=["blocksworld", "rescue", "inventory", "surveillance", "three blocks"],
)
def test_the_optimum_is_known_and_its_policy_earns_it(env, value):
    optimum = solve(env)
    assert optimum.value == value
    earned = interval(collect(env, optimum, jax.random.key(0), 2000).discounted_returns)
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


@pytest.mark.slow
def test_a_policys_mistakes_add_up_to_its_distance_from_the_optimum(ifdd_command, tmp_path):
    env, key = envs.Rescue(medic_fuel=5, discount=0.9), jax.random.key(0)
    run = ifdd.train(env, ifdd.Agent(ifdd.Initial()), key, steps=2000, eval_episodes=0)
    optimum, policy = solve(env), run.policy()
    shares, costs = mistakes(env, optimum, policy, key, 4000)
    earned = interval(policy.evaluate(env, episodes=4000).discounted_returns)
    assert 0 < shares.sum() < 1 and costs.sum() > 10 * earned.margin
    assert optimum.value - costs.sum() == pytest.approx(earned.mean, abs=2 * earned.margin)

    run.save(tmp_path / "run.npz")
    words = "optimum rescue --option medic_fuel=5 --episodes 4000 --compare", tmp_path
    status, printed, _ = ifdd_command(*words, "--option discount=0.9")
    assert status == 0 and float(printed.split("in all")[1].split()[-1]) == pytest.approx(
        costs.sum(), rel=0.1
    )
    status, _, error = ifdd_command(*words)
    assert status == 2 and "discount (was 0.9, now 1.0)" in error
