"""What was stored in format 3: models, parts, memories and sums. Never regenerate these files."""

import json
import pickle

import numpy as np
import pandas
import pytest
from helpers import DATA

import ifdd_jax as ifdd

FOLDER = DATA / "version3"
EXPECTED = json.loads((FOLDER / "expected.json").read_text())


def load(name):
    return ifdd.load(FOLDER / f"{name}.npz")


@pytest.fixture(scope="module")
def given():
    """The observations of the expected answers, drawn in the order in which they were."""
    random = np.random.default_rng(0)
    found = {"model": random.integers(0, [10] * 4 + [2] * 5, (50, 9))}
    sizes = [variable.size for variable in load("parts").variables]
    found |= dict.fromkeys(["parts", "trees"], random.integers(0, sizes, (50, 5)))
    found["range"] = random.uniform(-1, 1, (50, 3))
    found |= dict.fromkeys(["sums", "oblique"], random.normal(0, 0.1, (200, 4)))
    return found | {"memory": random.integers(0, 2, 30)}


@pytest.mark.parametrize("name", ["parts", "trees", "range", "sums", "oblique"])
def test_a_policy_opens_and_can_be_saved_again(given, name, tmp_path):
    load(name).save(tmp_path / "again.npz")
    for policy in load(name), ifdd.load(tmp_path / "again.npz"):
        np.testing.assert_allclose(policy.predict(given[name]), EXPECTED[name][0], 1e-6)


def test_a_policy_with_a_memory_opens(given):
    actor = load("memory").actor()
    assert [actor.predict(cue) for cue in given["memory"]] == EXPECTED["memory"][0]


def test_a_run_with_a_model_opens(given):
    run = load("model")
    assert [run.policy().predict(given["model"]).tolist(), run.returns.tolist()] == EXPECTED[
        "model"
    ]
    causes = [len(run.model.causes[f"stock{i}"]) for i in range(4)]
    assert [causes, len(run.model.rules)] == EXPECTED["model's causes"]


@pytest.mark.filterwarnings("ignore::ifdd_jax.UnseenWarning")
def test_a_fit_of_single_decisions_opens():
    random = np.random.default_rng(1)
    rows = pandas.DataFrame({"count": random.integers(0, 5, 200)})
    rows["level"] = pandas.Series(random.normal(size=200).round(3)).mask(rows.index % 5 == 0)
    rows["kind"] = random.choice(["a", "b", "c"], 200)
    run = load("decisions")
    swaps = np.asarray(run.policy().predict(rows)) == "swap"
    assert [swaps.tolist(), list(run.gain[:2])] == EXPECTED["decisions"]


def test_a_new_pickle_names_no_inner_module():
    data = pickle.dumps(pickle.loads((FOLDER / "learner.pickle").read_bytes()))
    assert b"ifdd_jax" in data and b"ifdd_jax." not in data and pickle.loads(data).steps


def test_a_pickled_learner_opens():
    policy = pickle.loads((FOLDER / "learner.pickle").read_bytes()).policy()
    q = [policy.q_values(obs) for obs in np.random.default_rng(0).integers(0, 4, (12, 4))]
    np.testing.assert_allclose(q, EXPECTED["learner's pickle"][0], 1e-6)
