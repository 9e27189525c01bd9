import numpy as np
import pandas
import pytest

import ifdd_jax as ifdd

DISCOUNT, EPISODES, STEPS = 0.9, 400, 30


def loans(repaid):
    """An action that matches the cue pays 1. No column shows that `repaid` is due two steps on."""
    generator = np.random.default_rng(0)
    cue, action = generator.integers(2, size=(2, EPISODES, STEPS))
    reward = (cue == action) + generator.normal(0, 0.3, cue.shape)
    reward[:, 2:] -= repaid * (cue == action)[:, :-2]
    columns = {"cue": cue, "action": action, "reward": reward, "episode": np.indices(cue.shape)[0]}
    return pandas.DataFrame({name: x.ravel() for name, x in columns.items()})


def true_gain(repaid):
    weights = DISCOUNT ** np.arange(STEPS)
    return 0.5 * (weights.sum() - repaid * weights[2:].sum())


def test_a_cost_that_comes_later_and_only_in_some_states_is_no_gain():
    gain = ifdd.estimate(loans(2), lambda row: row["cue"], DISCOUNT)["gain"][0]
    assert gain.mean == pytest.approx(true_gain(2), abs=1.5) and true_gain(2) < -2
    assert abs(gain.mean - true_gain(2)) < gain.margin


def test_without_that_cost_the_interval_is_narrow():
    gain = ifdd.estimate(loans(0), lambda row: row["cue"], DISCOUNT)["gain"][0]
    assert abs(gain.mean - true_gain(0)) < gain.margin < 0.3


def test_a_policy_is_valued_on_a_log_with_an_action_that_its_own_lacked():
    x, action = np.random.default_rng(0).integers(3, size=(2, 3000))
    log = pandas.DataFrame({"x": x % 2, "action": action * 10, "reward": action == x % 2 + 1})
    policy = ifdd.fit(log[log.action > 0], 0).policy()
    gain = ifdd.estimate(log, policy, 0)["gain"][0]
    assert abs(gain.mean - 2 / 3) < gain.margin < 0.05
    with pytest.raises(ValueError, match="action 1 is none of the policy's, which are 10, 20"):
        ifdd.estimate(log.assign(action=log.action + 1), policy, 0)


def backlog(episodes, steps=100):
    """Work piles up for the first 10 steps of an episode. Only from then on does an action pay."""
    generator, t = np.random.default_rng(0), np.tile(np.arange(steps), episodes)
    action = generator.integers(2, size=len(t))
    columns = {"pile": np.minimum(t, 10), "action": action, "truncated": t == steps - 1}
    return pandas.DataFrame(columns | {"reward": action * (t >= 10) + generator.random(len(t))})


def test_the_gain_of_a_dozen_episodes_counts_from_their_start():
    gain = ifdd.estimate(backlog(12), lambda row: 1, DISCOUNT)["gain"][0]
    assert abs(gain.mean - 0.5 * DISCOUNT**10 / (1 - DISCOUNT)) < gain.margin < 1.5


def test_the_gain_of_one_long_episode_is_said_to_count_from_a_typical_row():
    run = ifdd.fit(backlog(1, 1500), DISCOUNT, model=False)
    assert abs(run.gain.mean - 0.5 / (1 - DISCOUNT)) < run.gain.margin
    assert "from a typical row on" in run.findings()[0]
