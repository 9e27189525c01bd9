"""Each figure of a fit's report is what its label says."""

import re

import numpy as np
import pandas
import pytest

import ifdd_jax as ifdd

WORTH = {"call": 2.0, "wait": 0.0, "visit": -4.0}


@pytest.fixture(scope="module")
def fitted():
    random = np.random.default_rng(0)
    action, debt = random.choice(list(WORTH), 4000, p=[0.25, 0.5, 0.25]), random.random(4000)
    paid = random.normal([WORTH[a] for a in action])
    log = pandas.DataFrame({"debt": debt, "action": action, "paid": paid})
    return log, ifdd.fit(log, 0, reward="paid")


def test_it_opens_with_the_recommendation_in_the_name_of_the_reward(fitted):
    first, rest = str(fitted[1]).split("\n", 1)
    assert first.startswith("Use this policy.") and "in 'paid' a decision" in first
    assert "always: call" in rest[:100]


def test_a_departure_gains_over_the_action_that_it_names(fitted):
    row = fitted[1].departures[0]
    assert row["instead of"] == "wait" and abs(row["gain in Q"].mean - 2) < 0.2


def test_effects_are_measured_from_an_action_and_survive_saving(fitted, tmp_path):
    log, run = fitted
    run.save(tmp_path / "run.npz")
    effects = ifdd.load(tmp_path / "run.npz").policy().effects(log[:50])
    assert effects.mean().to_dict() == pytest.approx(WORTH, abs=0.2)
    assert run.policy().effects(log[:50], against="visit")["call"].mean() == pytest.approx(6, 0.05)


def test_rounds_are_counted_in_whole_numbers(fitted):
    ticks = ifdd.plot.learning_curves(fitted[1]).axes[0].get_xticks()
    assert all(tick == round(tick) for tick in ticks)


def test_the_best_single_action_is_named_even_if_it_cannot_be_estimated():
    random = np.random.default_rng(0)
    small = random.random(3000) < 0.3
    called = random.random(3000) < np.where(small, 0, 0.4)
    log = {"small": small, "action": np.where(called, "call", "wait")}
    run = ifdd.fit(log | {"reward": random.normal(2.0 * called)}, 0)
    assert run.baselines["baseline"][1] == "always call"
    assert not np.any(run.policy().predict({"small": [True]}) == "call")
    assert float(re.search(r"forgoes about (\S+)", str(run))[1]) == pytest.approx(2 * 0.3, 0.5)


def test_a_log_without_variables_gives_the_best_action():
    random = np.random.default_rng(0)
    arm = random.choice(list("abc"), 1500)
    run = ifdd.fit({"action": arm, "reward": random.normal(0.6 * (arm == "b"))}, 0)
    assert run.policy().simplify().to_text() == "always: b"
    assert abs(run.gain.mean - 0.4) < run.gain.margin
