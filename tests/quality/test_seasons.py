"""A time limit that the state shows is an end, and one that it does not show is none."""

import jax
import jax.numpy as jnp
import pytest
from helpers import keys

import ifdd_jax as ifdd

DAYS = 4


class Garden(ifdd.envs.Environment):
    """A seed costs 1, and pays 3 a day later."""

    num_actions, horizon, discount = 2, DAYS, 0.9

    def __init__(self, shows_day):
        self.shows_day = shows_day
        self.variables = ifdd.Variable("sown", 2), ifdd.Variable("day", DAYS + 1)

    def reset(self, key):
        return jnp.array([jax.random.randint(key, (), 0, 2), 0])

    def step(self, key, state, sow):
        return jnp.array([sow, state[1] + self.shows_day]), 3.0 * state[0] - sow, False


@pytest.mark.slow
@pytest.mark.parametrize("model", [None, False])
def test_nothing_is_sown_on_the_last_day(model):
    run = ifdd.solve(Garden(1), keys(1), steps=4000, model=model, checkpoints=1)
    states = [[sown, day] for day in range(DAYS) for sown in range(2)]
    sown = run.policy().predict(states).tolist()
    assert sown[:2] == [1, 1] and sown[3:6:2] == [1, 1] and sown[-1] == 0
    assert "'day' counts the steps" in str(run.decisions)


def test_an_unseen_limit_is_no_end():
    policy = ifdd.solve(Garden(0), keys(1), steps=4000, model=False, checkpoints=1).policy()
    assert policy.q_values([1, 0]).max() == pytest.approx(2 / (1 - 0.9), 0.1)


def test_a_variable_that_never_varies_is_not_among_the_leading_features():
    policy = ifdd.solve(Garden(0), keys(1), steps=4000, model=False, checkpoints=1).policy()
    assert "sown=" in str(policy) and "day=0" not in str(policy)


class Offers(ifdd.envs.Environment):
    """One of four offers can be taken. The best rule that cannot count them has 6.6."""

    variables, num_actions, horizon, discount = (ifdd.Variable("offer", 10),), 2, 4, 1.0

    def reset(self, key):
        return jax.random.randint(key, (1,), 0, 10)

    def step(self, key, state, take):
        return self.reset(key), 1.0 * state[0] * take, take == 1


@pytest.mark.slow
def test_with_no_discount_it_does_not_wait_for_ever():
    run = ifdd.solve(Offers(), keys(1), steps=8000, model=False, checkpoints=1, eval_episodes=1000)
    assert run.returns[0, -1] > 6.2 and "waiting would be free" in str(run.decisions)
