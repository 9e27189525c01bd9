import numpy as np
import pytest

import ifdd_jax as ifdd
from ifdd_jax.extend import GreedyGQ
from ifdd_jax.reference import PlainIFDD


def test_greedy_gq_agrees_with_a_plain_version():
    agent = ifdd.Agent(ifdd.IFDD(6.0), rule=GreedyGQ(0.5), step_size=0.3, discount=0.9)
    learner, plain = ifdd.Learner([2, 3, 2], 2, agent), PlainIFDD([2, 3, 2], 2, 6.0, 0.9)
    generator, v = np.random.default_rng(0), np.zeros((100, 2))
    for _ in range(200):
        obs, after = generator.integers([2, 3, 2], size=(2, 3))
        action, reward, over = generator.integers(2), generator.normal(), generator.random() < 0.2
        now, then, q = plain.phi(obs), plain.phi(after), plain.q(after)
        error = reward + (not over) * 0.9 * q.max() - plain.q(obs)[action]
        expected, step = v[now, action].sum(), 0.3 / len(now)
        for f in now:
            plain.weights[f][action] += step * error
            v[f, action] += step * 0.5 * (error - expected)
        for f in then:
            plain.weights[f][q.argmax()] -= (not over) * step * 0.9 * expected
        plain.discover(now, error)
        plain.publish()
        found = learner.update(obs, action, reward, after, None, over)
        assert found == pytest.approx(error, abs=1e-4)
    assert learner.features == plain.features and len(plain.features) > 15
    np.testing.assert_allclose(learner.weights, plain.weights, atol=1e-4)


def largest_weight_on_a_star(rule):
    """Baird's star, in binary features. Every transition that is learned from leads to the hub.

    A spoke has its own feature and one of two shared ones, and the hub its own and both.
    """
    agent = ifdd.Agent(ifdd.Initial(), rule=rule, step_size=0.1, discount=0.99, initial_value=1)
    learner, hub = ifdd.Learner([7, 1, 1], 1, agent), [6, 0, 0]
    spokes = [[spoke, 0, -1] if spoke % 2 else [spoke, -1, 0] for spoke in range(6)]
    for obs in [*spokes * 3, hub] * 150:
        learner.update(obs, 0, 0.0, hub, None, False)
    return abs(learner.weights).max()


def test_greedy_gq_stays_bounded_where_q_learning_diverges():
    with pytest.raises(FloatingPointError, match="diverged"):
        largest_weight_on_a_star("q_learning")
    assert largest_weight_on_a_star("greedy_gq") < 1
