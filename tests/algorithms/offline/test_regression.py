"""The shortcuts for wide logs and many actions give what plain algebra gives."""

import numpy as np
import pytest

import ifdd_jax as ifdd
from ifdd_jax._backend import threads
from ifdd_jax.algorithms.offline import cross_fitting
from ifdd_jax.algorithms.offline.regression import Ridge, _root_of_inverse, bundles
from ifdd_jax.experience.logs.reading import read
from ifdd_jax.experience.logs.roles import Reading
from ifdd_jax.experiments.bench.problems import RandomLog
from ifdd_jax.features.conditions.design import Design, usual_conditions
from ifdd_jax.features.conditions.table import Conditions


def test_an_inverse_by_halves_is_the_inverse():
    x = np.random.default_rng(0).normal(size=(300, 131))
    root = _root_of_inverse(x.T @ x)
    np.testing.assert_allclose(root.T @ root @ (x.T @ x), np.eye(131), atol=1e-10)


def test_actions_with_many_rows_few_or_none_get_the_exact_minimum():
    log, random = read(RandomLog(4, 2, 0).table(600), Reading(), True), np.random.default_rng(0)
    design = Design(log.problem, Conditions().fitted(log.problem.variables, 0), 5)
    action = random.permutation(np.repeat(range(5), [560, 25, 0, 14, 1]))
    weight, y, count = random.uniform(0.5, 2, 600), log.steps.reward, design.count
    phi, (own, common) = (
        design.matrix(log.steps.state.obs, action),
        random.uniform(1, 9, (2, count)),
    )
    given = bundles(phi, 5, weight)
    assert {bundle.of_rows for bundle in given} == {True, False}
    weights, shared = Ridge(given, own, common)(phi.totals(weight * y, 5))

    rows = next(design.matrix(log.steps.state.obs).dense())[2]
    x = np.hstack([rows, *(rows * (action == a)[:, None] for a in range(5))])
    penalty = np.diag(np.concatenate([common, *[own] * 5]))
    exact = np.linalg.solve(x.T * weight @ x + penalty, x.T @ (weight * y)).reshape(6, count)
    np.testing.assert_allclose(shared, exact[0], atol=1e-4)
    np.testing.assert_allclose(weights.T, exact[0] + exact[1:], atol=1e-4)


@pytest.mark.parametrize(("columns", "most"), [(10, 170), (100, 420)])
def test_many_columns_start_coarser(columns, most):
    problem = read(RandomLog(columns, 2, 0).table(500), Reading(), True).problem
    assert 0.9 * most < len(usual_conditions(problem)) <= most


def test_a_fit_is_the_same_on_any_number_of_cores(monkeypatch):
    found = []
    for cores in 1, 4:
        for module in threads, cross_fitting:
            monkeypatch.setattr(module, "cores", lambda cores=cores: cores)
        run = ifdd.fit(RandomLog(4, 20, 0).table(3000), 0)
        found.append((run.weights.tobytes(), run.gain))
    assert found[0] == found[1] and run.gain.mean > run.gain.margin


def test_a_sample_among_some_steps_has_whole_episodes_of_those_alone():
    log = read(RandomLog(4, 2, 0.9).table(5000), Reading(), False)
    some = log.sample(np.random.default_rng(0), 1000, log.episode % 2 == 0)
    assert 700 < len(some) < 1300 and set(np.bincount(some.episode)) == {0, 49}
    assert not (some.episode % 2).any()


@pytest.mark.parametrize("groups", [3, 200])
def test_products_do_not_depend_on_how_the_rows_are_grouped(groups):
    log, random = read(RandomLog(4, 2, 0).table(900), Reading(), True), np.random.default_rng(0)
    design = Design(log.problem, Conditions().fitted(log.problem.variables, 0), 1)
    own, weights = random.integers(groups, size=900), random.normal(size=(design.count, groups))
    phi = design.matrix(log.steps.state.obs, own)
    expected = next(design.matrix(log.steps.state.obs).dense())[2] @ weights
    np.testing.assert_allclose(phi.times(weights), expected, atol=1e-5)
    np.testing.assert_allclose(phi.times_own(weights), expected[np.arange(900), own], atol=1e-5)
