import gymnax
import jax
import jax.numpy as jnp
import pytest
from gymnax.environments.classic_control.mountain_car import MountainCar
from helpers import keys

import ifdd_jax as ifdd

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
