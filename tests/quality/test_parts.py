"""Floors for actions in parts and continuous ones. Each problem needs one mechanism."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas
import pytest
from helpers import keys

import ifdd_jax as ifdd
from ifdd_jax.algorithms.q_lambda import autoregressive
from ifdd_jax.envs.chance import uniforms
from ifdd_jax.experiments.exact.depot import depot_optimum


class Convoy(ifdd.envs.Environment):
    """The leader may take only one road, and each follower is paid for taking the same."""

    variables, horizon, discount = (ifdd.Variable("weather", 2),), 5, 0.0
    actions = tuple(ifdd.Variable(name, 3) for name in "abcd")

    def reset(self, key):
        return (uniforms(key, 2) * np.float32([2, 3])).astype(jnp.int32)

    def step(self, key, state, action):
        return self.reset(key), (action[1:] == action[0]).sum(dtype=jnp.float32), False

    def observe(self, state):
        return state[:1]

    def legal_actions(self, state):
        return [np.arange(3) == state[1], None, None, None]


class Dose(ifdd.envs.Environment):
    variables, horizon, discount = (ifdd.Variable("weight", 4),), 5, 0.0

    def __init__(self, count=1):
        self.actions = tuple(ifdd.Range(f"dose{i}", 0, 100) for i in range(count))

    def reset(self, key):
        return (uniforms(key, 1) * 4).astype(jnp.int32)

    def step(self, key, state, action):
        miss = ((action - 13.0 - 20 * state[0]) / 30) ** 2
        return self.reset(key), uniforms(jax.random.fold_in(key, 1), 1)[0] - miss.sum(), False


def solved(env, steps):
    return ifdd.solve(
        env, keys(1), steps=steps, checkpoints=1, eval_episodes=0, model=False, objects=False
    ).policy()


def test_a_part_learns_to_heed_an_earlier_one():
    policy = solved(Convoy(), 16_000)
    assert policy.evaluate(Convoy()).returns.min() == 15
    assert policy.predict([0], {"a": [False, False, True]}).tolist() == [2] * 4


@pytest.mark.parametrize("count", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_a_continuous_action_gets_the_resolution_that_it_needs(count):
    doses = solved(Dose(count), 6000 * count**2).predict(np.arange(4)[:, None])
    misses = abs(doses.T - [13, 33, 53, 73])  # The best of five levels miss by 6.25, and up to 12.
    assert doses.shape == (4, count) and misses.mean() < 4 and misses.max() < 11


def test_the_depots_optimum_is_what_its_policy_gets():
    env = ifdd.envs.make("depot")
    value, undiscounted, best = depot_optimum(env)
    assert (value, undiscounted) == pytest.approx((512.0, 2853.9), abs=0.06)
    played = ifdd.estimate(env, lambda x: best[np.arange(10), x[-1], x[:-1]], episodes=200)[0]
    assert abs(played["return"].mean - undiscounted) < 1.5 * played["return"].margin


@pytest.mark.slow
@pytest.mark.optimized
def test_the_control_variate_spares_each_part_the_noise_of_the_others(monkeypatch):
    env = ifdd.envs.make("depot")
    spared = solved(env, 300_000).evaluate(env, episodes=300).returns.mean()
    monkeypatch.setattr(autoregressive, "SPARED", 0.0)
    jax.clear_caches()
    assert spared > 2600 > solved(env, 300_000).evaluate(env, episodes=300).returns.mean() + 40


def test_fit_takes_a_continuous_action():
    random = np.random.default_rng(0)
    log = pandas.DataFrame(
        {"size": random.integers(2, size=6000), "price": random.uniform(0, 10, 6000)}
    )
    log["reward"] = random.normal(-((log["price"] - 3 - 4 * log["size"]) ** 2) / 10)
    run = ifdd.fit(log, 0, action="price")
    assert abs(run.policy().predict({"size": [0, 1]}) - [3, 7]).max() < 1
    assert abs(run.gain.mean - 1.2) < 0.15
    assert abs(ifdd.estimate(log, lambda x: 5.0, 0, action="price")[0]["gain"].mean - 0.83) < 0.2


@pytest.mark.parametrize("count", [2, 5], ids=["jointly", "in turn"])
def test_fit_takes_several_action_columns(count, tmp_path):
    random = np.random.default_rng(0)
    x, taken = random.integers(3, size=(2, 6000, count))
    names = [f"lever{i}" for i in range(count)]
    log = pandas.DataFrame(np.hstack([x, taken]), columns=[*"uvwxy"[:count], *names])
    log["reward"] = random.normal((x == taken).sum(1))
    log["legal_lever0=2"] = (taken[:, 0] == 2) | (random.random(6000) < 0.9)
    ifdd.fit(log, 0, action=names).save(tmp_path / "run.npz")
    run, free = ifdd.load(tmp_path / "run.npz"), log.drop(columns="legal_lever0=2")
    for policy in run.policy(), run.policy().simplify(leaves=3):
        assert (policy.predict(free)[:, 1:] == x[:, 1:]).mean() > 0.98
        assert not (policy.predict(log)[:, 0] == 2)[~log["legal_lever0=2"]].any()
    assert abs(run.gain.mean - (2 * count / 3 - 0.02)) < 1.5 * run.gain.margin < 0.5
    fixed = ifdd.estimate(free, lambda row: row[:], 0, action=names)[0]["gain"]
    assert abs(fixed.mean - 2 * count / 3) < 1.5 * fixed.margin
