import dataclasses

import numpy as np
import pytest
from helpers import Bits, Constant, keys

import ifdd_jax as ifdd

AGENT = ifdd.Agent(ifdd.IFDD(np.inf), epsilon=0.5)
CORNERS = [dict(zip("abc", values, strict=True)) for values in np.ndindex(2, 2, 2)]


@pytest.mark.slow
def test_given_conjunctions_solve_what_the_initial_features_cannot():
    run = ifdd.train(Bits(), AGENT, keys(4), steps=2000, start=CORNERS)
    assert run.policy(2).name(7) == "a=0 ∧ b=0 ∧ c=1" and run.returns[:, -1].mean() > 3
    assert ifdd.train(Bits(), AGENT, keys(4), steps=2000).returns[:, -1].mean() < 2


def test_discovery_goes_on_from_a_start_and_repeats_nothing():
    agent = AGENT.replace(threshold=1.0, discount=0.5, initial_value=3)
    learner = ifdd.Learner(Bits.variables, 2, agent, start=[{"a": 0, "b": 1}])
    np.testing.assert_allclose(learner.policy().q_values([0, 1, 1]), [3, 3])
    learner.update([0, 1, 1], 0, 9.0, None, None, True)
    assert learner.features[6:] == [(0, 3), (0, 3, 5)]


@pytest.mark.slow
def test_a_policy_carries_over_to_a_changed_problem_by_the_names_of_its_actions():
    @dataclasses.dataclass(frozen=True)
    class More(Bits):
        num_actions, action_names = 3, ("1", "new", "0")

    policy = ifdd.train(Bits(), AGENT.replace(threshold=5), keys(4), steps=2000).policy()
    frozen = AGENT.replace(step_size=0)
    after = ifdd.train(More(), frozen, keys(1), steps=9, start=policy, eval_episodes=0).policy()
    assert after.features == policy.features
    np.testing.assert_array_equal(after.weights[:, [2, 0]], policy.weights)
    assert not after.weights[:, 1].any()
    with pytest.raises(ValueError, match="other variables"):
        ifdd.train(Constant(), AGENT, keys(1), steps=9, start=policy)


@pytest.mark.parametrize(
    ("start", "named"),
    [
        ([(0, 1)], "contradictory.*'a' twice"),
        ([{"a": 0, "z": 1}], "'z', which is no variable"),
        ([{"a": 0, "b": 2}], "value of 'b'"),
        ([{}], "two or more"),
        ("a=0", "list of conjunctions"),
    ],
)
def test_a_bad_start_is_refused(start, named):
    with pytest.raises(ValueError, match=named):
        ifdd.train(Bits(), AGENT, keys(1), steps=9, start=start)
