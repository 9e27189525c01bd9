import json

import numpy as np
import pytest
from helpers import SHELF_BEST, SHELF_STATES, Shelf, assert_same, keys, solve_shelf

import ifdd_jax as ifdd
from ifdd_jax.running.driver import Driver


def test_it_finds_the_best_policy_and_names_its_condition(solved):
    policy = solved.policy(1)
    np.testing.assert_array_equal(policy.predict(SHELF_STATES), SHELF_BEST)
    names = policy.describe()["name"]
    assert "stock ≤ 3 ∧ season=high" in names and len(names) < 50
    assert not [name for name in names if "still" in name and "∧" in name]


def test_a_seed_is_the_same_alone_and_across_a_resume(solved, tmp_path):
    options = {"seeds": keys(2)[1:], "save": tmp_path / "run.npz", "resume": True}
    short = solve_shelf(callback=lambda run: run.steps > 6000, **options)
    assert 6000 < short.steps < 8000 and "cut short" in short.doubts()[0]
    resumed = solve_shelf(**options)
    # Several seeds play further episodes, to choose the best.
    assert_same(resumed, solved, ("curves", "steps.evaluation"), slice(1, 2))
    np.testing.assert_array_equal(ifdd.load(tmp_path).returns[0], solved.returns[1])
    with pytest.raises(ValueError, match="novelty"):
        solve_shelf(novelty=0, **options)


@pytest.mark.slow
def test_the_scale_of_the_rewards_changes_nothing(solved):
    scaled = solve_shelf(Shelf(1024.0), eval_episodes=0)
    assert scaled.policy().features == solved.policy().features
    np.testing.assert_array_equal(scaled.weights, 1024 * solved.weights)


@pytest.mark.slow
def test_a_reward_that_is_always_zero_is_reported(caplog):
    run = solve_shelf(Shelf(0.0), eval_episodes=0)
    assert "every reward was 0" in caplog.text and not run.diverged.any()
    assert run.feature_counts.max() == run.feature_counts.min()


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"steps": 0}, "steps"),
        ({"max_features": 3}, "at least 17"),
        ({"memory": 10**9}, "memory"),
        ({"threshold": 1}, "no setting 'threshold'"),
        ({"discount": 2}, "discount"),
        ({"memory": 1 << 22, "seeds": keys(10_000)}, "GB of memory"),
    ],
)
def test_bad_settings_are_refused_before_anything_compiles(options, named, monkeypatch):
    monkeypatch.setattr(Driver, "run", lambda *_: pytest.fail("learning began"))
    with pytest.raises(ValueError, match=named):
        solve_shelf(**options)


@pytest.mark.slow
def test_the_command_writes_what_train_writes(solved, ifdd_command, tmp_path):
    words = "solve helpers:Shelf --steps 16000 --seeds 2 --eval-episodes 20 --no-model --out"
    assert ifdd_command(words, tmp_path)[0] == 0
    summary = json.loads((tmp_path / "summary.json").read_text())
    assert summary["final_return"] == solved.returns[:, -1].tolist()
    assert summary["method"] == "solve" and (tmp_path / "curve.png").exists()


@pytest.mark.slow
def test_a_gymnasium_environment_needs_no_bounds_and_resumes(tmp_path):
    env, options = ifdd.from_gymnasium("CartPole-v1"), {"steps": 32_000, "eval_episodes": 3}
    options["model"] = False
    whole = ifdd.solve(env, keys(1), **options)
    for callback in (lambda run: True, None):
        saving = {"save": tmp_path / "r", "resume": True, "callback": callback}
        resumed = ifdd.solve(env, keys(1), **options, **saving)
    assert_same(resumed, whole)
    assert whole.returns.max() > 100 and whole.policy().predict([0.0, 0.0, 0.1, 1.0]) == 1


@pytest.mark.slow
def test_a_plan_takes_its_turns_in_the_programs_of_the_direct_learner(compiled):
    run = ifdd.solve(Shelf(pay=1.75), keys(1), steps=1000, eval_episodes=0)  # No other test has it.
    assert not run.model.doubt and compiled.count("jit_play") == 1
