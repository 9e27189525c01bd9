import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import keys

import ifdd_jax as ifdd
from ifdd_jax.experience.choosing import at_random
from ifdd_jax.experience.rollouts import collect

gymnax = pytest.importorskip("gymnax")
wrappers = pytest.importorskip("gymnax.wrappers.purerl")
MountainCar = gymnax.environments.MountainCar
AGENT = ifdd.Agent(ifdd.Initial(), rule="q_learning", step_size=1.0, epsilon=1.0)


class Merged(MountainCar):
    """Written in the style that reports the time limit as an ending."""

    def is_terminal(self, state, params):
        return self.is_terminated(state, params) | (state.time >= params.max_steps_in_episode)


@pytest.mark.parametrize("source", ["MountainCar-v0", Merged()], ids=["plain", "merged"])
def test_the_time_limit_is_not_termination(source):
    env = ifdd.from_gymnax(source, horizon=2, discount=0.5, bins=1)
    run = ifdd.train(env, AGENT, keys(1), steps=500)
    assert run.policy().q_values([0, 0]).tolist() == pytest.approx([-2] * 3)
    assert run.lengths[0, -1] == 2


def test_a_terminal_step_keeps_its_own_observation():
    env, key = ifdd.from_gymnax("CartPole-v1", samples=500), jax.random.key(0)
    state, terminated, step = env.reset(key), False, jax.jit(env.step)
    while not terminated:
        state, _, terminated = step(key, state, 1)
    assert state[0][2] < -0.2 and env.observe(state).tolist() == env.encode(state[0]).tolist()


def test_clipping_is_counted_on_the_device():
    env = ifdd.from_gymnax("MountainCar-v0", bounds={0: (0.0, 0.5)})
    assert ifdd.train(env, AGENT, keys(1), steps=50, eval_episodes=0).clipped.tolist() == [[51, 0]]


def test_a_nan_observation_is_a_named_error():
    car, params = gymnax.make("MountainCar-v0")
    with pytest.raises(ValueError, match=r"'obs\[\d\]' that is NaN"):
        ifdd.train(ifdd.from_gymnax(car, params.replace(gravity=jnp.nan)), AGENT, keys(1), steps=50)


@pytest.mark.parametrize(
    ("name", "named"),
    [
        ("CartPole-v1", r"'obs\[1\]' is unbounded"),
        ("Pendulum-v1", "continuous actions"),
        ("X", "has no 'X'"),
    ],
)
def test_bad_environments_are_refused_by_name(name, named):
    with pytest.raises(ValueError, match=named):
        ifdd.train(ifdd.from_gymnax(name), AGENT, keys(1), steps=5)


def played(env):
    return collect(env, at_random(0), np.zeros(2, np.uint32), 2).scores


def test_a_time_limit_among_the_options_holds():
    env = ifdd.from_gymnax("MountainCar-v0", options={"max_steps_in_episode": 210})
    assert played(env).lengths.tolist() == [210, 210]


def test_a_gymnax_wrappers_own_step_is_honoured():
    class Doubled(wrappers.LogWrapper):
        def step(self, key, state, action, params=None):
            observation, state, reward, *rest = super().step(key, state, action, params)
            return observation, state, 2 * reward, *rest

    car, params = gymnax.make("MountainCar-v0")
    env = ifdd.from_gymnax(Doubled(wrappers.FlattenObservationWrapper(car)), params, horizon=4)
    assert played(env).returns.tolist() == [-8, -8]


@pytest.mark.slow
def test_a_policy_is_matched_to_other_bins_and_agrees_with_a_plain_loop():
    env = ifdd.from_gymnax("MountainCar-v0", bins={0: 1, 1: 2})
    learner = ifdd.Learner(env.variables, 3, ifdd.Agent(ifdd.Initial(), discount=0.5))
    for direction in range(2):  # Push the way that it goes.
        learner.update([-1, direction], 2 * direction, 1.0, None, None, True)
    policy, car, lengths = learner.policy(), gymnasium.make("MountainCar-v0"), []
    for seed in range(10):
        (obs, _), over, lengths = car.reset(seed=seed), False, [*lengths, 0]
        while not over:
            obs, _, over, _, _ = car.step(policy.predict(obs))
            lengths[-1] += 1
    for other in (ifdd.from_gymnax("MountainCar-v0", bins=7), ifdd.from_gymnasium(car)):
        ours = policy.evaluate(other, jax.random.key(0), episodes=10).lengths
        assert ours.mean() == pytest.approx(np.mean(lengths), abs=4) and ours.max() < 130


@pytest.mark.slow
def test_a_continuous_action_comes_in_the_form_of_its_space():
    run = ifdd.solve(ifdd.from_gymnax("Pendulum-v1"), keys(1), steps=2000, model=False)
    action = run.policy().predict([1.0, 0.0, 0.0])
    assert action.shape == (1,) and action.dtype == np.float32 and abs(action[0]) <= 2
