import dataclasses
import itertools

import numpy as np
import pytest
from helpers import Shelf

import ifdd_jax as ifdd
from ifdd_jax.features.conditions.design import Design
from ifdd_jax.features.conditions.discovery import paired
from ifdd_jax.features.conditions.table import Conditions
from ifdd_jax.spaces import binning
from ifdd_jax.spaces.problem import Problem

ROWS = 4000


def rows(seed):
    random = np.random.default_rng(seed)
    design = Design(Problem.of(Shelf()), Conditions().fitted(Shelf.variables, 100), 2)
    obs, action = random.integers([10, 2, 4, 1], size=(ROWS, 4)), random.integers(2, size=ROWS)
    return design, obs, action, random.normal(size=ROWS)


def plain_split(phi, obs, action, error):
    """The rows of the feature and condition that explain the most squared error, by action."""

    def explained(inside):
        parts = (error[inside & (action == a)] for a in range(2))
        return sum(part.sum() ** 2 / (len(part) + 5) for part in parts)

    error = error.copy()
    for feature, a in itertools.product(phi.T, range(2)):
        mine = feature & (action == a)
        error[mine] -= error[mine].sum() / (mine.sum() + 5)
    conditions = [test(x, v) for x in obs.T for v in set(x) for test in (np.equal, np.less_equal)]
    splits = [(feature & holds, feature & ~holds) for feature in phi.T for holds in conditions]
    best = max(splits, key=lambda s: explained(s[0]) + explained(s[1]) - explained(s[0] | s[1]))
    return min(best, key=np.sum)


@pytest.mark.parametrize("seed", range(3))
def test_a_round_adds_the_condition_that_plain_python_finds(seed):
    design, obs, action, noise = rows(seed)
    error = 0.3 * noise + (2 * action - 1) * ((obs[:, 0] <= 1 + seed) & (obs[:, 1] == 1))
    before = next(design.matrix(obs).dense())[2] > 0
    assert design.grow(obs, action, error, 1, 1) == 1
    found = next(design.matrix(obs).dense())[2][:, -1] > 0
    np.testing.assert_array_equal(found, plain_split(before, obs, action, error))
    name = design.table.describe(design.count - 1, Shelf.variables)
    assert name == f"stock ≤ {1 + seed} ∧ season=high"


def test_noise_fills_little_of_the_room():
    added = [design.grow(*given, 100, 1) for design, *given in map(rows, range(5))]
    assert sum(added) <= 5


def test_bins_follow_the_data():
    random = np.random.default_rng(0)
    assert binning.fitted("x", random.integers(11, size=500), 0, 10).size == 11
    assert binning.fitted("pixel", np.zeros(50), 0, 1).size == 2
    edges = np.array(binning.fitted("x", random.normal(5, 0.01, 5000), -np.inf, np.inf).edges)
    assert len(edges) > 50 and 4.2 < edges[0] < 4.97 and 5.03 < edges[-1] < 5.8


def test_too_many_values_are_refused():
    with pytest.raises(ValueError, match="split or bin 'huge'"):
        Conditions().fitted([ifdd.Variable("huge", 10_000)], 0)


def test_a_relevance_of_your_own_decides_which_condition_comes_first():
    @dataclasses.dataclass(frozen=True)
    class Gloomy(ifdd.extend.Relevance):
        def accumulate(self, total, error, visits):
            return total - error

        def score(self, total, visits):
            return total

    means = []
    for relevance in None, Gloomy():
        _, obs, action, noise = rows(0)
        design = Design(Problem.of(Shelf()), Conditions().fitted(Shelf.variables, 9), 2, relevance)
        error = 0.1 * noise + (obs[:, 0] <= 2) * (obs[:, 1] == 1) * 1.0
        design.grow(obs, action, error, 1, 1)
        rows_of = next(design.matrix(obs).dense())[2][:, -1] > 0
        means.append(error[rows_of].mean())
    assert means[0] > 0.9 and means[1] < 0.1


def test_every_second_of_paired_rows_has_both_signs():
    taken = np.arange(4000) % 3
    rows, actions, errors = paired(taken, 0 * taken, 2.0)
    assert abs(errors[::2].mean()) < 0.2 and not np.bincount(rows, errors).any()
    np.testing.assert_array_equal(actions, np.where(errors > 0, taken[rows], 0))
