import numpy as np
import pandas

import ifdd_jax as ifdd

DISCOUNT = 0.9


def ladder(top, episodes=300):
    """Climbing pays. The logger tosses a coin, and never climbs on from the rung `top`."""
    generator, rows = np.random.default_rng(0), []
    for episode in range(episodes):
        rung = 0
        for t in range(30):
            climbs = int(rung < top and generator.random() < (0.5 if rung < 4 else 0.2))
            rows.append((episode, rung, climbs, float(climbs), t == 29))
            rung = (rung + 1) % 8 * climbs
    return pandas.DataFrame(rows, columns=["episode", "rung", "action", "reward", "truncated"])


def estimate(log):
    return ifdd.estimate(log, lambda obs: 1, DISCOUNT)[0]


def test_no_gain_is_given_for_a_policy_that_climbs_beyond_the_log():
    log = ladder(top=5)
    assert (log.rung == 5).mean() < 0.01  # so the logger supports it in nearly every row
    found = estimate(log)
    assert "where the log does not show" in found["declined"] and np.isnan(found["gain"].mean)


def test_a_log_that_covers_its_course_gives_its_value():
    log = ladder(top=5)
    found = ifdd.estimate(log, lambda obs: int(obs[0] < 3), DISCOUNT)[0]
    truth = sum(DISCOUNT**t * (t % 4 < 3) for t in range(30))
    assert abs(found["discounted return"].mean - truth) < found["discounted return"].margin < 1
    assert found["gain"].mean > found["gain"].margin


def test_a_policy_is_kept_from_a_course_that_the_log_cannot_vouch_for():
    log = ladder(top=5)
    log.loc[(log.rung == 4) & (log.action == 1), "reward"] = 9.0  # The last known step is a lure.
    run = ifdd.fit(log, DISCOUNT, model=False)
    assert run.gain.count and run.gain.mean > run.gain.margin
    assert run.policy().predict({"rung": [0, 1, 2, 5]}).tolist() == [1, 1, 1, 0]


def test_a_log_without_a_reward_gives_no_sure_zero():
    found = ifdd.estimate(ladder(top=5).assign(reward=0.0), lambda obs: 0, DISCOUNT)[0]
    assert "no reward" in found["declined"] and np.isnan(found["gain"].mean)


def test_a_logger_with_a_rule_is_left_where_its_exploring_shows_a_better_action():
    generator, rows = np.random.default_rng(0), 4000
    weather, action = generator.integers(2, size=rows), 1 * (generator.random(rows) < 0.15)
    reward = action * (2 * weather - 1) + generator.normal(0, 0.5, rows)
    log = {"episode": np.arange(rows) // 20, "weather": weather, "action": action, "reward": reward}
    run = ifdd.fit(log, DISCOUNT, model=False)
    assert run.gain.is_positive and run.policy().predict({"weather": [0, 1]}).tolist() == [0, 1]
