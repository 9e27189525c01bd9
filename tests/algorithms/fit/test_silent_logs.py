import numpy as np
import pytest

import ifdd_jax as ifdd


@pytest.mark.slow
def test_a_log_that_shows_no_failure_gives_no_interval():
    """The logger never lets the pole fall, so each estimator sees the same value in any policy."""
    env = ifdd.from_gymnasium("CartPole-v1", horizon=100)
    log = ifdd.record(env, lambda x: int(x[2] + 0.3 * x[3] > 0), steps=2000, epsilon=0.05)
    run = ifdd.fit(log, 0.95, model=False)
    assert np.isnan(run.gain.mean) and "no mistake would show" in str(run)


@pytest.mark.slow
def test_a_logger_with_a_rule_is_not_left_without_evidence():
    """Its values are all alike, so that the noise in them would choose the actions."""
    env = ifdd.from_gymnasium("CartPole-v1", horizon=100)
    log = ifdd.record(env, lambda x: int(x[2] + 0.3 * x[3] > 0), steps=2000, epsilon=0.05)
    policy = ifdd.fit(log, 0.95, model=False).policy()
    assert policy.evaluate(env, episodes=20).returns.min() == 100
