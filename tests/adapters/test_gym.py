import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.utils.env_checker import check_env
from helpers import assert_same, keys

import ifdd_jax as ifdd

AGENT = ifdd.Agent(ifdd.Initial(), rule="q_learning", step_size=1.0, initial_value=10)


class OneStep(gymnasium.Env):
    """From 5 to 6 with reward 1, by the only legal action, -1. Nothing starts at 0."""

    observation_space, action_space = spaces.Discrete(2, start=5), spaces.Discrete(2, start=-2)

    def __init__(self, **answer):
        self.answer = {"obs": 6, "reward": 1.0, "terminated": False, "truncated": True}
        self.answer |= {"info": {"action_mask": [1, 1]}} | answer

    def reset(self, seed=None, options=None):
        return 5, {"action_mask": np.int8([0, 1])}

    def step(self, action):
        assert action == -1
        return tuple(self.answer.values())


def train(env, steps=5, **options):
    return ifdd.train(
        ifdd.from_gymnasium(env, discount=0.5, **options), AGENT, keys(1), steps=steps
    )


def test_the_time_limit_bootstraps_from_the_last_observation_and_termination_does_not():
    assert train(OneStep()).weights[0].tolist() == [[10, 6], [10, 10]]
    ended = OneStep(terminated=True, info={"action_mask": [0, 0]})
    assert train(ended).weights[0].tolist() == [[10, 1], [10, 10]]
    assert train(OneStep(truncated=False), horizon=1).weights[0].tolist() == [[10, 6], [10, 10]]


@pytest.mark.parametrize(
    ("env", "named"),
    [
        (OneStep(reward=np.nan), "reward"),
        (OneStep(obs=7), "one of 5 to 6"),
        (OneStep(obs=[5, 5]), "shape"),
        (OneStep(truncated=False, info={"action_mask": [0, 0]}), "allows no action"),
        ("Pendulum-v1", "continuous actions"),
        ("CartPole-v1", "unbounded"),
        ("Nothing-v0", "cannot make 'Nothing-v0'"),
    ],
)
def test_bad_environments_are_refused_by_name(env, named):
    with pytest.raises(ValueError, match=named):
        train(env)


@pytest.mark.slow
def test_values_outside_the_bounds_are_clipped_and_counted(caplog):
    run = train("MountainCar-v0", 50, bounds={0: (0.0, 0.5)})
    assert (
        run.clipped.tolist() == [[51, 0]] and "obs[0] was clipped 51 times (100.00%" in caplog.text
    )


@pytest.mark.slow
def test_frozen_lake_is_learned_and_resumes_exactly(tmp_path):
    env = ifdd.from_gymnasium("FrozenLake-v1", options={"success_rate": 0.95}, discount=0.8)
    agent, options = (
        ifdd.Agent(rule="q_learning", step_size=0.3, initial_value=1),
        {"num_envs": 2, "checkpoints": 1},
    )
    whole = ifdd.train(env, agent, keys(2), steps=5000, **options)
    for steps in (1002, 5000):
        resumed = ifdd.train(
            env, agent, keys(2), steps=steps, save=tmp_path / "r", resume=True, **options
        )
    assert_same(resumed, whole)
    assert whole.policy(1).evaluate(env).returns.mean() > 0.7
    assert "single variable" in whole.notes()[0]


def test_own_encoding_and_fitted_bins():
    taxi = gymnasium.make("Taxi-v4").unwrapped
    env = ifdd.from_gymnasium("Taxi-v4", encode=taxi.decode, variables=[5, 5, 5, 4])
    assert env.encode(taxi.encode(1, 2, 3, 0)).tolist() == [1, 2, 3, 0]
    assert [v.size for v in ifdd.from_gymnasium("CartPole-v1", bins=3, samples=200).variables] == [
        3
    ] * 4


@pytest.mark.parametrize("name", ["Pendulum", "BlocksWorld", "Surveillance", "Rescue"])
def test_our_domains_pass_the_checker(name):
    ifdd.register_gymnasium()
    env = gymnasium.make(f"ifdd_jax/{name}-v0", render_mode="rgb_array")
    check_env(env.unwrapped)
    env.reset(seed=0)
    assert env.render().shape == (320, 480, 3)


def test_our_domains_refuse_an_illegal_action():
    ifdd.register_gymnasium()
    env = gymnasium.make("ifdd_jax/BlocksWorld-v0", num_blocks=3)
    env.reset(seed=0)
    for action, named in ((0, "block0→table.*not legal"), (9, "from 0 to 8")):
        with pytest.raises(ValueError, match=named):
            env.step(action)
