"""Drift and carry-over are adjusted for where they are, and nowhere else."""

import numpy as np
import pandas
import pytest

import ifdd_jax as ifdd

DISCOUNT = 0.9


def rollout_over_time(boom):
    """A discount costs 0.4. In a boom it goes to ever more people, who pay more anyway."""
    random = np.random.default_rng(1)
    week = np.sort(random.integers(12, size=6000))
    given = random.random(6000) < 0.1 + 0.15 * boom * week
    reward = random.normal(boom * week - 0.4 * given)
    time = pandas.Timestamp("2024-01-01") + pandas.to_timedelta(7 * week, "D")
    table = {"time": time, "region": random.integers(3, size=6000)}
    return pandas.DataFrame(table | {"action": 1 * given, "reward": reward})


@pytest.mark.parametrize("boom", [0, 0.4])
def test_actions_are_compared_within_the_same_period(boom):
    run = ifdd.fit(log := rollout_over_time(boom), 0)
    assert np.mean(run.policy().predict(log)) < 0.05
    assert abs(run.gain.mean - 0.4 * log.action.mean()) < run.gain.margin < 0.12
    assert any("same periods" in note for note in run.notes()) == bool(boom)


def reminders(annoyance):
    """A reminder earns 1 now, and costs `annoyance` in each of the next three steps."""
    random = np.random.default_rng(2)
    sent = random.integers(2, size=(120, 40))
    padded = np.pad(sent, [(0, 0), (3, 0)])
    reward = sent - annoyance * (padded[:, :-3] + padded[:, 1:-2] + padded[:, 2:-1])
    table = {"episode": np.arange(120).repeat(40), "kind": random.integers(3, size=120).repeat(40)}
    table |= {"action": sent.ravel(), "reward": random.normal(reward).ravel(), "terminated": False}
    return pandas.DataFrame(table)


@pytest.mark.parametrize(("annoyance", "best"), [(0, 1), (0.8, 0)])
def test_an_action_is_charged_for_what_it_costs_later(annoyance, best):
    run = ifdd.fit(log := reminders(annoyance), DISCOUNT, model=False)
    assert np.mean(run.policy().predict(log) == best) > 0.95
    each = 1 - annoyance * sum(DISCOUNT**t for t in (1, 2, 3))
    assert abs(run.gain.mean - abs(each) / 2 / (1 - DISCOUNT)) < run.gain.margin < 2
    assert any("explain later rewards" in note for note in run.notes()) == bool(annoyance)
