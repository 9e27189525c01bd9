"""Users' environments as they come: masks, time limits, copies and wrappers."""

import itertools

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces, wrappers
from helpers import keys

import ifdd_jax as ifdd
from ifdd_jax.experience.choosing import at_random
from ifdd_jax.experience.rollouts import collect


class Walk(gymnasium.Env):
    observation_space, action_space = spaces.Discrete(3), spaces.Discrete(3)

    def __init__(self, info=None):
        self.info, self.pay = info or {}, 1.0

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.x = 0
        return 0, self.info

    def step(self, action):
        self.x = (self.x + 1 + action) % 3
        return self.x, self.pay, False, False, self.info


def legal(env, **options):
    return ifdd.from_gymnasium(env, **options).open().reset(0).view.legal.astype(int).tolist()


def played(env):
    return collect(env, at_random(0), np.zeros(2, np.uint32), 2).scores


@pytest.mark.parametrize(
    "info",
    [
        {"action_mask": np.int8([1, 0, 1])},
        {"action_mask": [True, False, True]},
        {"action_mask": np.array([0, -np.inf, 0])},
        {"legal_actions": [0, 2]},
        {"valid_actions": {2, 0}},
    ],
    ids=str,
)
def test_each_form_of_mask_is_obeyed(info):
    assert legal(Walk(info)) == [1, 0, 1] and legal(Walk(info), mask=False) == [1, 1, 1]


def test_a_mask_may_be_a_method_under_wrappers_or_be_named():
    class Masked(Walk):
        def action_masks(self):
            return [0, 1, 1]

    assert legal(wrappers.TimeLimit(Masked(), 5)) == [0, 1, 1]
    assert legal(Walk({"forbidden": [0, 0, 1]}), mask=lambda env: [True, True, False]) == [1, 1, 0]
    for info, named in [
        ({"allowed_moves": [0, 1, 1]}, "mask="),
        ({"action_mask": [1, 1]}, "3 ent"),
    ]:
        with pytest.raises(ValueError, match=named):
            legal(Walk(info))


def test_the_time_limit_holds_wherever_it_was_set():
    limited = wrappers.TimeLimit(wrappers.TimeLimit(Walk(), 7), 9)
    car = "MountainCar-v0"
    envs = [
        (ifdd.from_gymnasium(limited), 7),
        (ifdd.from_gymnasium(limited, horizon=12), 12),
        (ifdd.from_gymnasium(gymnasium.make(car), horizon=230), 230),
        (ifdd.from_gymnasium(car, options={"max_episode_steps": 11}), 11),
    ]
    assert [played(env).lengths.tolist() for env, _ in envs] == [[n, n] for _, n in envs]


class Shared(Walk):
    def reset(self, seed=None, options=None):
        Shared.y = 0
        return 0, {}

    def step(self, action):
        Shared.y = (Shared.y + 1 + action) % 3
        return Shared.y, 0.0, False, False, {}


def closed_over():
    env = Walk()
    return wrappers.TransformReward(env, lambda reward: reward * env.x)


@pytest.mark.parametrize(
    ("make", "named"),
    [
        (lambda: wrappers.NormalizeReward(Walk()), "running statistics"),
        (lambda: wrappers.Autoreset(Walk()), "Autoreset"),
        (lambda: gymnasium.vector.SyncVectorEnv([Walk]), "vector environment"),
        (lambda: itertools.repeat(Walk()).__next__, "same environment twice"),
        (lambda: Shared, "share state"),
        (closed_over, "would read the original"),
    ],
)
def test_what_would_not_behave_as_the_original_is_refused(make, named):
    with pytest.raises(ValueError, match=named):
        ifdd.check_env(ifdd.from_gymnasium(make()))


def test_global_randomness_is_pointed_out():
    class Noisy(Walk):
        def step(self, action):
            return np.random.randint(3), 0.0, False, False, {}

    with pytest.warns(ifdd.TrainingWarning, match="global randomness"):
        ifdd.from_gymnasium(Noisy())
    with pytest.raises(ValueError, match="global randomness"):
        ifdd.check_env(Noisy())


def test_arrays_that_either_side_changes_in_place_stay_right():
    class Reusing(gymnasium.Env):
        observation_space = action_space = spaces.MultiDiscrete([4])

        def reset(self, seed=None, options=None):
            self.buffer = np.zeros(1, int)
            return self.buffer, {}

        def step(self, action):
            self.buffer += 1
            action[:] = 0
            return self.buffer, 0.0, bool(self.buffer[0] == 3), False, {}

    env = ifdd.from_gymnasium(Reusing())
    assert ifdd.record(env, steps=6).iloc[:, 1].tolist() == [0, 1, 2] * 2
    assert np.ravel(env.actions).tolist() == [0, 1, 2, 3]


def test_a_resume_notices_a_changed_environment(tmp_path):
    def train(env):
        agent, options = ifdd.Agent(ifdd.Initial()), {"save": tmp_path / "r", "resume": True}
        ifdd.train(
            ifdd.from_gymnasium(env, horizon=3), agent, keys(1), steps=9, eval_episodes=0, **options
        )

    train(env := Walk())
    env.pay = 2.0
    with pytest.raises(ValueError, match="the environment, in"):
        train(env)
