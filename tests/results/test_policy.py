import csv

import jax
import numpy as np
import pytest
from helpers import Bits, keys
from PIL import Image

import ifdd_jax as ifdd
from ifdd_jax.report.listing import Listing
from ifdd_jax.report.statistics import difference, interval

HOSTILE = "=<b>$\\frac{$|"


@pytest.fixture(scope="module")
def policy():
    variables = [ifdd.Variable("door", 2, ["shut", "open"]), ifdd.Variable(HOSTILE, 2)]
    agent = ifdd.Agent(ifdd.IFDD(3.0), step_size=0.5, discount=0.9)
    learner = ifdd.Learner(variables, ["wait", "go"], agent)
    for reward in (
        4,
        10,
    ):  # The first makes the conjunction, with weight 2, and the second moves it.
        learner.update([1, 0], 1, reward, None, None, True)
    return learner.policy()


def test_a_conjunction_prints_with_its_parents_step_and_weights(policy):
    assert policy.describe(1, weights=True)[0] == {
        "feature": 4,
        "name": f"door=open ∧ {HOSTILE}=0",
        "parents": (1, 2),
        "step": 1,
        "action": "go",
        "weight": 6,
        "effect": 4,
        "Q[wait]": 0,
        "Q[go]": 6,
    }
    assert policy.to_dataframe()["Q[go]"].tolist() == [0, 1, 1, 0, 6]


def test_a_policy_acts_and_explains(policy):
    assert (policy.act([1, 0]), policy.act([1, 0], [True, False])) == (1, 0)
    assert {policy.act([0, 1], key=key) for key in keys(20)} == {0, 1}
    assert (policy.active([1, 0]), policy.active([1, 1])) == ([4], [1, 3])
    shares = policy.explain([1, 1])
    assert (shares["feature"], shares["Q[go]"]) == ([1, 3, None], [1, 0, 1])
    with pytest.raises(ValueError, match="differ in their variables"):
        policy.evaluate(Bits())


def test_names_come_last_so_that_long_ones_displace_nothing(policy):
    for table in (policy.describe(weights=True), policy.explain([1, 0])):
        assert list(table.columns)[-1] == "name"


def test_names_stay_text(policy, tmp_path):
    table = policy.describe()
    assert "<b>" not in table._repr_html_() and "&lt;b&gt;" in table._repr_html_()
    assert "<b>" not in table.to_markdown() and "\\|" in table.to_markdown()
    table.to_csv(tmp_path / "features.csv")
    with open(tmp_path / "features.csv", encoding="utf-8") as file:
        assert [row["name"] for row in csv.DictReader(file)][2] == f"'{HOSTILE}=0"
    for figure in (ifdd.plot.feature_graph(policy), ifdd.plot.value_map(policy, "door", HOSTILE)):
        assert figure._repr_png_().startswith(
            b"\x89PNG"
        )  # As mathematics, the name would not parse.


def test_the_value_map_shows_the_greedy_values(policy):
    image = ifdd.plot.value_map(policy, "door", HOSTILE).axes[0].images[0]
    assert image.get_array().tolist() == [[1, 6], [0, 1]]


def test_a_run_displays_and_converts(tmp_path):
    run = ifdd.train(Bits(), ifdd.Agent(ifdd.IFDD(5.0), epsilon=0.5), keys(4), steps=2000)
    frame = run.to_dataframe()
    assert (
        len(frame) == 40
        and frame[frame.step == 2000]["return"].tolist() == run.returns[:, -1].tolist()
    )
    assert run._repr_html_().count("<tr>") == 11
    line = ifdd.plot.learning_curves(run).axes[0].lines[0]
    np.testing.assert_allclose(line.get_ydata(), run.returns.mean(0), rtol=1e-5)
    ifdd.plot.animate(Bits(), run.policy(), tmp_path / "episode.gif", steps=3)
    assert Image.open(tmp_path / "episode.gif").n_frames == 4


@pytest.mark.parametrize("name", ifdd.envs.DOMAINS)
def test_a_drawing_follows_the_state(name):
    env, key = ifdd.envs.make(name), jax.random.key(3)
    state = env.reset(key)
    after = env.step(key, state, int(np.flatnonzero(env.legal_actions(state))[-1]))[0]
    after = state.at[0].set(0) if name == "sysadmin" else after
    assert (ifdd.plot.domains.frame(env, state) != ifdd.plot.domains.frame(env, after)).any()


def test_intervals():
    assert interval([1, 2, 3, 10, np.nan]) == pytest.approx((4, 6.4961, 2.5, 4), abs=1e-4)
    assert difference([1, 2, 3], [5, 7, 9])[:2] == pytest.approx((-5, 4.1554), abs=1e-3)
    assert (
        str(Listing({"name": ["a"], "score": [interval([10.0, 12.0])]}))
        == "name      score\na       11 ± 13"
    )
