import itertools
import json
import pydoc

import numpy as np
import pandas
import pytest
from helpers import SHELF_BEST, SHELF_STATES, Shelf, exported, keys

import ifdd_jax as ifdd
from ifdd_jax.algorithms.offline.regression import COMMON, Regression
from ifdd_jax.experience.logs.reading import read
from ifdd_jax.experience.logs.roles import Reading
from ifdd_jax.features.conditions.design import Design
from ifdd_jax.features.conditions.table import Conditions

BEST_VALUE = 0.2 * (2 - 0.5**9)


def best(x):
    return int(x[0] <= 3 and x[1] == 1)


def timid(x):
    return int(x[0] == 0 and x[1] == 1)


@pytest.fixture(scope="module")
def log():
    return ifdd.record(Shelf(), key=keys(1), steps=6000)


@pytest.fixture(scope="module")
def labelled(log):
    frame = log.drop(columns=["legal_0", "legal_1"])
    seasons, actions = np.array(["low", "high"]), np.array(["wait", "=order"])
    return frame.assign(season=seasons[frame.season], action=actions[frame.action])


def test_a_random_log_gives_the_best_policy_and_its_value(log):
    run = ifdd.fit(log, 0.5, model=False)
    np.testing.assert_array_equal(run.policy().predict(SHELF_STATES), SHELF_BEST)
    ours, logger = run.estimates["discounted return"]
    assert abs(ours.mean - BEST_VALUE) < ours.margin < 0.3 and logger.mean < -0.2
    assert run.policy().evaluate(Shelf(), episodes=400).returns.mean() == pytest.approx(2, abs=0.2)
    assert sorted(run.departures["action"]) == ["0", "1"] and min(run.departures["tried"]) > 50


@pytest.mark.slow
def test_it_stays_with_a_rule_that_never_tries_anything_else():
    log = ifdd.record(Shelf(), timid, keys(1), steps=4000)
    log["reward"] -= 5  # What was never tried would look better than all that was.
    np.testing.assert_array_equal(ifdd.fit(log, 0.5).policy().predict(log), log["action"])
    declined = ifdd.estimate(log, best, 0.5)[0]
    assert declined["discounted return"] is None and "hardly ever" in declined["declined"]


def test_a_fixed_policy_is_valued_from_a_log_or_a_simulator(log):
    for source in (log, Shelf()):
        value = ifdd.estimate(source, best, 0.5, episodes=300)[0]["discounted return"]
        assert abs(value.mean - BEST_VALUE) < value.margin < 0.2


def test_the_regression_converges_to_the_penalised_least_squares(log):
    part, prior = read(log[:300], Reading()), np.array([[6.0, 4.0], [4.0, 6.0]])
    design = Design(part.problem, Conditions().fitted(part.problem.variables, 0), 2)
    regression, weights = Regression(part, design, prior), np.zeros((design.count, 2))
    for _ in range(100):
        weights = regression(part.steps.reward, weights)
    phi = next(design.matrix(part.steps.state.obs).dense())[2]
    x = np.hstack([phi, phi * (2 * part.steps.action - 1)[:, None]])
    # Q = φ·(m ± d). The difference has 2·2·d², and the mean splits between c and both actions' own.
    ridges = np.repeat([1 / (1 / COMMON + 1 / 20), 4.0], design.count)
    ridges[0] = 0
    mean, half = np.linalg.solve(x.T @ x + np.diag(ridges), x.T @ part.steps.reward).reshape(2, -1)
    np.testing.assert_allclose(weights, np.stack([mean - half, mean + half], 1), atol=1e-3)


@pytest.mark.slow
def test_the_command_reports_and_the_policy_speaks_the_logs_language(
    labelled, ifdd_command, tmp_path
):
    labelled.to_csv(path := tmp_path / "log.csv", sep=";", decimal=",")
    assert "--discount is required" in ifdd_command("fit", path)[2]
    status, out, _ = ifdd_command("fit", path, "--discount 0.5 --no-model --out", tmp_path / "out")
    assert status == 0 and "6,000 rows in 600 episodes" in out and "numbers the rows" in out
    assert len(json.loads((tmp_path / "out" / "summary.json").read_text())["estimates"]) == 2
    policy = ifdd.load(tmp_path / "out").policy()
    expected = np.where((labelled.stock <= 3) & (labelled.season == "high"), "=order", "wait")
    np.testing.assert_array_equal(policy.predict(pandas.read_csv(path, sep=";")), expected)
    tree = policy.simplify()
    assert tree.leaves == 3
    assert exported(tree, tmp_path, labelled[:50].to_dict("records")) == expected[:50].tolist()
    with pytest.warns(ifdd.UnseenWarning, match="'monsoon' for 'season'"):
        assert policy.predict(labelled[:1].assign(season="monsoon")).tolist() == ["wait"]
    assert ifdd_command("explain", tmp_path / "out", "--html", tmp_path / "page.html")[0] == 0
    assert "Where it departs" in (tmp_path / "page.html").read_text("utf-8")


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({}, "discount"),
        ({"discount": 0.5, "ridge": 1}, "ridge is for the method lstd"),
        ({"discount": 0.5, "method": "dqn"}, "method"),
        ({"discount": 0.5, "policy": best}, "policy is for lstd"),
        ({"discount": 0.5, "ignore": ["nothing"]}, "ignore names 'nothing'"),
    ],
)
def test_bad_options_are_refused(log, options, named):
    with pytest.raises(ValueError, match=named):
        ifdd.fit(log, **options)


def test_a_fit_that_never_departs_prints():
    log = ifdd.record(Shelf(), lambda x: int(x[0] < 4), keys(1), steps=2000)
    run = ifdd.fit(log, 0.5, model=False)
    assert list(itertools.islice(run.departures, 1)) == []
    assert "does as the logger did" in str(run) and "does as the logger did" in run._repr_html_()
    assert "predict" in pydoc.render_doc(ifdd.Tree)
