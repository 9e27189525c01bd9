"""A user's function acts with its own amounts, and a range can do nothing."""

import gymnasium
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import keys

import ifdd_jax as ifdd
from ifdd_jax.experience.in_parts import _choosing, parts_of
from ifdd_jax.spaces.actions import ActionSpace
from ifdd_jax.spaces.parts import Part, PartsSpace

BEST = 1.37  # between two levels


def pay(amounts):
    return -100 * abs(amounts - np.float32(BEST)).sum()


def in_python(count):
    class Valves(gymnasium.Env):
        observation_space = gymnasium.spaces.Discrete(1)
        action_space = gymnasium.spaces.Box(-2, 5, (count,))

        def reset(self, *, seed=None, options=None):
            return 0, {}

        def step(self, action):
            assert self.action_space.contains(action)
            return 0, pay(action), False, False, {}

    return ifdd.from_gymnasium(Valves, horizon=4, discount=0.5)


def in_jax(count):
    class Valves(ifdd.envs.Environment):
        variables, horizon, discount = (ifdd.Variable("idle", 1),), 4, 0.5
        actions = tuple(ifdd.Range(f"flow{i}", -2, 5) for i in range(count))

        def reset(self, key):
            return jnp.zeros(1, jnp.int32)

        def step(self, key, state, action):
            return state, pay(action), False

    return Valves()


@pytest.mark.parametrize("count", [1, 2])
@pytest.mark.parametrize("make", [in_python, in_jax])
def test_a_function_is_scored_and_recorded_with_its_own_amounts(make, count):
    log = ifdd.record(make(count), lambda _: np.full(count, BEST), steps=8)
    assert (log.reward == 0).all() and np.allclose(log.filter(like="action"), BEST, 1e-12)


@pytest.mark.slow
@pytest.mark.parametrize("make", [in_python, in_jax])
def test_a_start_between_levels_is_not_traded_for_its_rounding(make):
    def rule(_):
        return np.array([BEST])

    policy = ifdd.solve(env := make(1), keys(1), steps=600, start=rule).policy()
    assert isinstance(policy, ifdd.Rule) and not policy.evaluate(env, episodes=3).returns.any()
    assert policy.imitation.evaluate(env, episodes=3).returns.max() < -10
    checks = policy.imitation.check(env, baselines={"mine": rule}, episodes=4)
    assert checks.returns["return"][2].mean == 0


def test_zero_and_the_bounds_are_levels():
    assert {-2, 0, 5} <= set(parts_of(in_python(1)).parts[0].values)


@pytest.mark.slow
def test_a_run_with_other_levels_keeps_them(tmp_path):
    env, path = in_python(1), tmp_path / "run.npz"
    parts = parts_of(env)
    uneven = Part.between(parts.names[0], np.array([-2, 0, BEST, 5]))
    other = _choosing(env, ActionSpace.jointly(PartsSpace((uneven,), parts.slots, parts.kind)))
    ifdd.solve(other, keys(1), steps=400, save=path)
    policy = ifdd.solve(env, keys(1), steps=800, save=path, resume=True).policy()
    assert not policy.evaluate(env, episodes=2).returns.any()


def test_rounding_at_a_bound_is_no_clipping():
    bins = ifdd.Discretizer(gymnasium.spaces.Box(-1, 1, (2,)), bins=4)
    observation = np.array([1 + 5e-7, 1.001])
    assert bins._listed(observation) == ([3, 3], [False, True])
    assert bins.encode(observation, jnp)[1].tolist() == [False, True]


def test_a_built_in_method_is_a_function_too():
    log = ifdd.record(ifdd.from_gymnasium("FrozenLake-v1"), ([2] * 16).__getitem__, steps=5)
    assert (log.action == 2).all()
