"""Floors for `solve`. Each problem needs one mechanism."""

import numpy as np
import pytest
from exact import Tabled, ladder, lock, tunnel
from helpers import keys
from puzzles import Packing

import ifdd_jax as ifdd
from ifdd_jax.algorithms.q_lambda import loop
from ifdd_jax.algorithms.solve.solve import execute_plan, plan_run


def shares(env, steps, without=(), **settings):
    """Those of the direct learner."""
    plan = plan_run(env, keys(3), steps, None, 1, 0, False, settings=settings, without=without)
    run = execute_plan(plan, None, False)
    return [env.share(run.policy(seed)) for seed in range(3)]


def test_it_looks_ahead_and_discovers_what_the_initial_features_miss():
    assert min(shares(ladder(), 8000)) > 0.97
    assert max(shares(ladder(), 8000, discovery=False)) < 0.8


def test_the_bonus_finds_a_reward_that_chance_would_not():
    assert min(shares(lock(14), 8000)) > 0.97
    assert min(shares(lock(14), 8000, novelty=0)) < 0.1


def test_traces_carry_a_reward_through_states_that_look_alike():
    assert min(shares(tunnel(4), 8000, ["lags"], trace_decay=1.0)) > 0.97
    assert max(shares(tunnel(4), 8000, ["lags"], trace_decay=0.0)) < 0


@pytest.mark.slow
@pytest.mark.parametrize("env", [lock(14), tunnel(4)], ids=["lock", "tunnel"])
def test_the_defaults_solve_them_too(env):
    run = ifdd.solve(env, keys(1), steps=4000, checkpoints=1, eval_episodes=0)
    assert run.policy().evaluate(env, episodes=2).returns.min() == 1


def test_only_states_that_were_seen_once_back_the_bonus_off():
    live = np.ones(2, bool)
    assert loop._novelty(np.float32([4, 16]), live).tolist() == pytest.approx([0.125, -0.125])
    assert loop._novelty(np.float32([1, 4]), live).tolist() == pytest.approx([0.125, -0.125])


@pytest.mark.slow
@pytest.mark.optimized
def test_the_bonus_backs_off_where_novelty_has_no_end():
    given = {"steps": 50_000, "checkpoints": 1, "eval_episodes": 50, "model": False}
    assert ifdd.solve(Packing(), keys(2), **given).returns.min() > -17  # Best fit has −16.7.


@pytest.mark.slow
def test_an_offset_of_the_rewards_changes_nothing_where_no_episode_terminates():
    def shifted(offset):
        def rule(state, action):
            return offset + (state[0] == 4) - 0.3 * action, [((state[0] + 1) % 5 * action,)]

        return Tabled({"x": 5}, 2, rule, [(x,) for x in range(5)], horizon=20)

    given = {"steps": 2000, "checkpoints": 1, "eval_episodes": 0, "model": False}
    plain, raised = (ifdd.solve(shifted(x), keys(1), **given).policy() for x in (0, 512))
    for state in range(5):
        ours, theirs = plain.q_values([state]), raised.q_values([state])
        assert ours[1] - ours[0] == pytest.approx(theirs[1] - theirs[0], abs=0.01)
