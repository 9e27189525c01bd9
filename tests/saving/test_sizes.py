"""Every kind of result is saved and opened at the size that users have."""

import numpy as np
import pandas
import pytest
from helpers import keys

import ifdd_jax as ifdd

INVENTORY = ifdd.envs.make("inventory")
STATES = np.random.default_rng(0).integers(0, [10] * 4 + [2] * 5, (500, 9))


def reopened(result, folder):
    result.save(folder / "saved.npz")
    loaded = ifdd.load(folder / "saved.npz")
    for name, array in getattr(result, "arrays", {}).items():
        np.testing.assert_array_equal(loaded.arrays[name], array, err_msg=name)
    return loaded


@pytest.mark.slow
def test_a_fit_whose_legal_actions_are_all_alike(tmp_path):
    x, action = np.random.default_rng(0).integers([[4], [2]], size=(2, 50_000))
    log = {"episode": np.arange(50_000) // 20, "x": x, "action": action}
    run = reopened(ifdd.fit(log | {"reward": action * (x - 1.5)}, 0.5, model=False), tmp_path)
    assert run.policy().predict(pandas.DataFrame({"x": range(4)})).tolist() == [0, 0, 1, 1]


def test_an_array_of_any_length_that_repeats_itself(solved, tmp_path):
    run = ifdd.Run(**vars(solved) | {"arrays": solved.arrays | {"long": np.ones((2, 10**6), "?")}})
    assert reopened(run, tmp_path).arrays["long"].shape == (2, 10**6)


@pytest.mark.slow
@pytest.mark.optimized
def test_a_default_solve_halfway_with_its_policy_and_tree(tmp_path):
    run = ifdd.solve(INVENTORY, keys(1), eval_episodes=0, callback=lambda run: run.steps >= 400_000)
    policy = reopened(run, tmp_path).policy()
    assert run.arrays["memory.written"] > 10_000 and len(policy.weights) > 100
    for each in policy, policy.simplify(STATES, leaves=64):
        np.testing.assert_array_equal(
            reopened(each, tmp_path).predict(STATES), each.predict(STATES)
        )


@pytest.mark.slow
def test_many_seeds_of_train_and_a_learner(tmp_path):
    agent = ifdd.Agent(ifdd.IFDD(30.0), discount=0.95)
    run = ifdd.train(INVENTORY, agent, keys(8), steps=50_000, num_envs=512, eval_episodes=0)
    assert reopened(run, tmp_path).feature_counts.max() > 1000
    learner = ifdd.Learner(INVENTORY.variables, INVENTORY.action_names, agent, start=run.policy())
    np.testing.assert_array_equal(reopened(learner, tmp_path).weights, learner.weights)
