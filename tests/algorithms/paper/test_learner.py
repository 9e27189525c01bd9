import numpy as np
import pytest

import ifdd_jax as ifdd
from ifdd_jax.algorithms.paper.compiled import compiled_calls
from ifdd_jax.reference import PlainIFDD

AGENT = ifdd.Agent(ifdd.IFDD(4.0), step_size=0.3, epsilon=0.4, discount=0.9)
GOOD = {"obs": [0, 1, 1], "action": 0, "reward": 1.0, "next_obs": [1, 2, 0], "next_action": 1}


def wander(learner, seed, steps, plain=None):
    """A user's loop over random observations. Returns the actions."""
    generator, actions = np.random.default_rng(seed), []
    obs = generator.integers([2, 3, 2])
    action = learner.act(obs)
    for _ in range(steps):
        after, reward = generator.integers([2, 3, 2]), generator.normal()
        terminated, truncated = generator.random(2) < 0.1
        following = learner.act(after)
        error = learner.update(obs, action, reward, after, following, terminated, truncated)
        if plain:
            q, watkins = plain.q(after), learner.agent.rule == "q_learning"
            target = reward + (not terminated) * 0.9 * (q.max() if watkins else q[following])
            assert error == pytest.approx(plain.update(obs, action, target, 0.3), abs=1e-4)
            if terminated or truncated or (watkins and q[following] < q.max()):
                plain.cut_traces()
        obs, action = after, following
        actions.append(action)
    return actions


@pytest.mark.parametrize("rule", ["sarsa", "q_learning"])
def test_traces_agree_with_plain_python(rule):
    learner = ifdd.Learner([2, 3, 2], 2, AGENT.replace(rule=rule, trace_decay=0.7))
    plain = PlainIFDD([2, 3, 2], 2, 4.0, 0.9, trace_decay=0.7)
    wander(learner, 0, 150, plain)
    assert learner.features == plain.features and len(plain.features) > 20


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"obs": [0, 1]}, "obs must have shape"),
        ({"obs": [0, 3, 1]}, "obs has 3 for 'x1'"),
        ({"obs": [0, 0.5, 1]}, "obs has 0.5"),
        ({"next_obs": [0, np.nan, 1]}, "next_obs has nan"),
        ({"next_obs": None}, "next_obs"),
        ({"action": 2}, "action"),
        ({"action": 0.5}, "action"),
        ({"legal": [False, True]}, "action 0.*not legal"),
        ({"next_action": None}, "SARSA needs next_action"),
        ({"next_legal": [True, False]}, "next_action 1.*not legal"),
        ({"next_legal": [False, False]}, "allows no action"),
        ({"next_legal": [0, 1, 1]}, "bool mask"),
        ({"reward": np.nan}, "reward"),
        ({"reward": 1e300}, "reward"),
        ({"terminated": "no"}, "terminated"),
    ],
)
def test_a_bad_transition_is_refused_and_changes_nothing(change, named):
    learner, twin = (ifdd.Learner([2, 3, 2], 2, AGENT) for _ in range(2))
    with pytest.raises(ValueError, match=named):
        learner.update(**GOOD | {"terminated": False} | change)
    assert wander(learner, 0, 20) == wander(twin, 0, 20)
    np.testing.assert_array_equal(learner.weights, twin.weights)


def test_acting_respects_the_mask_and_a_terminal_mask_is_never_read():
    learner = ifdd.Learner([2, 3, 2], 2, AGENT)
    assert learner.update(**GOOD, terminated=True, next_legal=[False, False]) == 1
    assert {learner.act([0, 1, 1], [False, True]) for _ in range(30)} == {1}
    assert {learner.act([0, 1, 1], greedy=True) for _ in range(30)} == {0}
    assert np.mean([learner.act([0, 1, 1]) for _ in range(3000)]) == pytest.approx(0.2, abs=0.025)


def test_divergence_is_an_error_that_keeps_the_weights():
    learner = ifdd.Learner([2, 3, 2], 2, AGENT.replace(step_size=100))
    with pytest.raises(FloatingPointError, match="step_size"):
        for _ in range(50):
            before = learner.weights
            learner.update(**GOOD, terminated=True)
    np.testing.assert_array_equal(learner.weights, before)


@pytest.mark.parametrize(
    ("agent", "named"),
    [(AGENT.replace(discount=None), "discount"), (AGENT.replace(threshold=None), "threshold")],
)
def test_a_learner_needs_what_no_environment_can_give(agent, named):
    with pytest.raises(ValueError, match=named):
        ifdd.Learner([2, 2], 2, agent)


@pytest.mark.parametrize("on_device", [False, True])
def test_a_loaded_learner_goes_on_exactly(on_device, tmp_path):
    agent = AGENT.replace(on_device=on_device, rule="q_learning", trace_decay=0.7)
    learner = ifdd.Learner(
        [2, 3, 2], 2, agent.replace(initial_value=1, decay_steps=50, final_epsilon=0.1)
    )
    wander(learner, 0, 15)
    learner.save(tmp_path / "learner.npz")
    loaded = ifdd.load(tmp_path / "learner.npz")
    assert wander(loaded, 1, 100) == wander(learner, 1, 100)
    assert loaded.features == learner.features
    np.testing.assert_array_equal(loaded.weights, learner.weights)


def test_an_update_does_not_copy_the_weights():
    agent = ifdd.Agent(ifdd.IFDD(1.0, max_features=5000), discount=0.9)
    learner, message = ifdd.Learner([6] * 6, 36, agent), np.zeros(7 + 12 + 72, np.int32)
    update = compiled_calls(learner._layout, False, True).update
    text = update.lower(learner._held, message).compile().as_text()
    weights = [line for line in text.splitlines() if "= f32[5000,36]" in line]
    assert weights and not [line for line in weights if " copy(" in line]
