"""Floors for `fit` and `estimate`."""

import jax
import numpy as np
import pytest
from exact import Tabled, climb, ladder
from helpers import keys

import ifdd_jax as ifdd

LADDER = ladder()


def test_it_looks_ahead_and_discovers_what_the_initial_features_miss():
    log = ifdd.record(LADDER, key=keys(1), steps=8000)
    assert LADDER.share(ifdd.fit(log, 0.9, model=False).policy()) > 0.97


def test_it_mends_a_poor_rule_that_sometimes_explores():
    log = ifdd.record(LADDER, lambda x: climb(x) if x[1] else 0, keys(1), steps=8000, epsilon=0.3)
    assert LADDER.share(ifdd.fit(log, 0.9, model=False).policy()) > 0.97


def test_a_few_lucky_rows_do_not_unseat_a_good_rule():
    def rule(state, action):
        return 1.0 * (action == 0), [(x,) for x in range(30)]

    env = Tabled({"x": 30}, 6, rule, [(x,) for x in range(30)], 0.5, 10, spread=25.0)
    log = ifdd.record(env, lambda _: 0, keys(1), steps=3000, epsilon=0.15)
    assert env.share(ifdd.fit(log, 0.5, model=False).policy()) > 0.97
    assert env.share(ifdd.fit(log, 0.5, caution=0, model=False).policy()) < 0.9


@pytest.mark.slow
def test_estimates_are_as_wide_as_their_errors():
    env = ladder(spread=4.0)
    log = ifdd.record(env, climb, keys(1), steps=60_000, epsilon=0.5)
    found = [
        ifdd.estimate(part, climb, 0.9)[0]["discounted return"]
        for _, part in log.groupby(log["episode"] % 30)
    ]
    errors = np.array([(x.mean - env.value()) / x.margin for x in found])
    assert (abs(errors) <= 1).sum() >= 26 and 0.25 < errors.std() < 0.7 and abs(errors.mean()) < 0.3


def test_an_estimate_respects_the_time_limit():
    env = Tabled({"x": 2}, 2, lambda s, a: (1.0 * a, [(0,), (1,)]), [(0,)], 1.0, 10, spread=0.5)
    value = ifdd.estimate(ifdd.record(env, steps=6000), lambda _: 1, 1.0)[0]["discounted return"]
    assert abs(value.mean - 10) < 0.3


@pytest.mark.slow
def test_a_plan_that_is_far_ahead_may_go_where_a_random_log_is_sparse():
    env = ifdd.envs.make("inventory")
    log = ifdd.record(env, key=jax.random.key(2901), steps=10_000)
    policy = ifdd.fit(log, env.discount, held_out=0).policy()
    assert policy.evaluate(env, episodes=200).returns.mean() > 490
