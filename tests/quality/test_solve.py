"""Floors for `solve`. Each problem needs one mechanism."""

from exact import ladder, lock, tunnel
from helpers import keys

import ifdd_jax as ifdd


def shares(env, steps, **settings):
    run = ifdd.solve(
        env, keys(3), steps=steps, checkpoints=1, eval_episodes=0, model=False, **settings
    )
    return [env.share(run.policy(seed)) for seed in range(3)]


def test_it_looks_ahead_and_discovers_what_the_initial_features_miss():
    assert min(shares(ladder(), 8000)) > 0.97
    assert max(shares(ladder(), 8000, discovery=False)) < 0.8


def test_the_bonus_finds_a_reward_that_chance_would_not():
    assert min(shares(lock(14), 8000)) > 0.97
    assert min(shares(lock(14), 8000, novelty=0)) < 0.1


def test_traces_carry_a_reward_through_states_that_look_alike():
    assert min(shares(tunnel(4), 8000, trace_decay=1.0)) > 0.97
    assert max(shares(tunnel(4), 8000, trace_decay=0.0)) < 0
