"""What `solve`, `fit` and policies stored in format 2. Never regenerate these files."""

import json
import pickle
import shutil

import numpy as np
import pandas
import pytest
from helpers import DATA, SHELF_BEST, SHELF_STATES, exported, solve_shelf

import ifdd_jax as ifdd

FOLDER = DATA / "version2"
EXPECTED = json.loads((FOLDER / "expected.json").read_text())
ROWS = pandas.DataFrame(EXPECTED["rows"])


@pytest.mark.parametrize("name", ["solve", "solve-halfway"])
def test_a_run_of_solve_opens(name):
    run = ifdd.load(FOLDER / f"{name}.npz")
    np.testing.assert_allclose(run.policy(1).q_table(SHELF_STATES), EXPECTED[name]["q"], 1e-6)
    assert run.returns.tolist() == EXPECTED[name]["returns"]


@pytest.mark.parametrize(("name", "steps"), [("solve-halfway", 4000), ("solve", 8000)])
def test_it_resumes_and_keeps_the_names_of_its_arrays(name, steps, tmp_path):
    path, before = shutil.copy(FOLDER / f"{name}.npz", tmp_path), ifdd.load(FOLDER / f"{name}.npz")
    options = {"checkpoints": 2, "eval_episodes": 2, "save": path, "resume": True}
    names = set()
    run = solve_shelf(steps=steps, callback=lambda run: names.update(run.arrays), **options)
    assert names >= {name for name in before.arrays if not name.startswith("memory")}
    assert run.policy(1).features[: before.feature_counts[1, -1]] == before.policy(1).features
    assert (run.policy(1).predict(SHELF_STATES) == SHELF_BEST).mean() > 0.95


def test_a_policy_opens():
    observations = np.random.default_rng(0).normal(0, 0.1, (200, 4))
    assert ifdd.load(FOLDER / "policy.npz").predict(observations).tolist() == EXPECTED["policy"]


def test_a_fit_of_20000_rows_opens_whole_and_can_be_saved_again(tmp_path):
    ifdd.load(FOLDER / "fit.npz").save(tmp_path / "again.npz")
    for run in map(ifdd.load, (FOLDER / "fit.npz", tmp_path / "again.npz")):
        found = {name: getattr(run, name).to_records() for name in ("estimates", "departures")}
        found |= {"actions": run.policy().predict(ROWS).tolist(), "errors": run.td_errors.tolist()}
        assert found == EXPECTED["fit"] and "swap" in str(run)
        assert run.policy().simplify(leaves=4).leaves == 4


def test_a_tree_opens(tmp_path):
    tree, expected = ifdd.load(FOLDER / "tree.npz"), EXPECTED["tree"]
    assert {"actions": tree.predict(ROWS).tolist(), "text": tree.to_text()} == expected
    assert exported(tree, tmp_path, ROWS.to_dict("records")) == expected["actions"]


def test_a_pickled_learner_opens():
    learner = pickle.loads((FOLDER / "learner.pickle").read_bytes())
    assert learner.weights.tolist() == EXPECTED["learner"] and learner.steps == 1
