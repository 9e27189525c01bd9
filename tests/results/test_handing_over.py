import html.parser

import jax
import numpy as np
import pandas
import pytest
from helpers import SHELF_BEST, SHELF_STATES, Bits, Shelf, exported, keys

import ifdd_jax as ifdd
from ifdd_jax.analysis import checks

NAMES = [variable.name for variable in Shelf.variables]
HOSTILE = '"""\n\\</pre><script>x</script>{0}$^'


@pytest.fixture(scope="module")
def policy(solved):
    return solved.policy()


def test_predict_takes_every_form(policy):
    frame = pandas.DataFrame(SHELF_STATES, columns=NAMES).iloc[:, ::-1].assign(other="x")
    frame["season"] = np.array(["low", "high"])[frame["season"]]
    columns = dict(zip(NAMES, SHELF_STATES.T, strict=True))
    for batch in (frame, columns, SHELF_STATES.tolist(), frame.to_dict("records")):
        np.testing.assert_array_equal(policy.predict(batch), SHELF_BEST)
    np.testing.assert_array_equal(jax.jit(jax.vmap(policy.predict))(SHELF_STATES), SHELF_BEST)
    one = {"stock": 2, "season": "high", "noise": 0, "still": 0}
    assert (policy.predict(one), policy.predict(one, [True, False])) == (1, 0)


@pytest.mark.parametrize(
    ("observation", "named"),
    [
        ([1, 1, 1], "4 values"),
        ({"stock": 1}, "lacks 'season'"),
        ([[1, 1, 1, 0], [np.nan, 1, 1, 0]], "row 1 has nan for 'stock'"),
        ([1, "winter", 1, 0], "'winter' for 'season'"),
        ([10, 1, 1, 0], "from 0 to 9"),
    ],
)
def test_a_bad_observation_is_refused_by_name_and_row(policy, observation, named):
    with pytest.raises(ValueError, match=named):
        policy.predict(observation)


def test_values_come_in_their_units_and_act_does_not_misread_them():
    speed = ifdd.Variable("speed", 3, edges=[-1, -0.5, 0.5, 1])
    learner = ifdd.Learner([speed], 3, ifdd.Agent(ifdd.Initial(), discount=0.5))
    for x in range(3):
        learner.update([x], x, 1.0, None, None, True)
    assert learner.policy().predict([[-7.0], [0.0], [0.5]]).tolist() == [0, 1, 2]
    with pytest.raises(ValueError, match="predict"):
        learner.policy().act([0.0])


def test_a_saved_and_an_exported_policy_choose_the_same(policy, tmp_path):
    policy.save(tmp_path / "policy.npz")
    assert (tmp_path / "policy.npz").stat().st_size < 20_000
    loaded = ifdd.load(tmp_path / "policy.npz")
    np.testing.assert_array_equal(loaded.weights, policy.weights)
    assert exported(loaded, tmp_path, SHELF_STATES.tolist()) == SHELF_BEST.tolist()


@pytest.mark.parametrize("features", [ifdd.IFDD(2.0), ifdd.Tabular(), ifdd.Initial()], ids=str)
def test_each_representation_exports_with_its_names_as_text(features, tmp_path):
    variables = [ifdd.Variable(HOSTILE, 2, [HOSTILE, "'"]), *Bits.variables]
    learner = ifdd.Learner(variables, [HOSTILE, "b", "c"], ifdd.Agent(features, discount=0.5))
    random = np.random.default_rng(0)
    states, masks = random.integers(-1, 2, (300, 4)), random.random((300, 3)) < [0.5, 2, 0.5]
    for obs in states[:150]:
        learner.update(obs, random.integers(3), random.normal(), None, None, True)
    expected = learner.policy().predict(states, masks).tolist()
    assert exported(learner.policy(), tmp_path, states.tolist(), masks.tolist()) == expected


def test_other_representations_are_refused_by_name(tmp_path):
    policy = ifdd.Learner([3, 3], 2, ifdd.Agent(ifdd.ATC(), discount=0.5)).policy()
    with pytest.raises(ValueError, match="ATC cannot be exported"):
        policy.export(tmp_path / "policy.py")
    assert not list(tmp_path.iterdir())


def test_the_smallest_tree_that_loses_little_is_a_policy_too(policy, tmp_path):
    policy.simplify(Shelf(), episodes=50).save(tmp_path / "tree.npz")
    tree = ifdd.load(tmp_path / "tree.npz")
    assert tree.leaves == 3 and "stock ≤ 3" in tree.to_text() and "season=high" in tree.to_text()
    assert tree.sizes["lost"][-1].mean == 0 < tree.sizes["lost"][0].mean
    np.testing.assert_array_equal(tree.predict(SHELF_STATES), SHELF_BEST)
    assert exported(tree, tmp_path, SHELF_STATES.tolist()) == SHELF_BEST.tolist()


def test_what_matters_comes_first(policy):
    variables = policy.rank_variables(Shelf())
    assert variables["variable"][:2] in (NAMES[:2], NAMES[1::-1]) and variables["changes"][2] == 0
    ranked = policy.rank_features(Shelf(), top=None)
    row = ranked[ranked["name"].index("stock ≤ 3 ∧ season=high")]
    assert row["active"] == pytest.approx(0.2, abs=0.05) and row["favours"] == "order"
    assert ranked["name"].index(row["name"]) < 3
    q, leads = policy.q_values([2, 1, 0, 0]), policy.why([2, 1, 0, 0], top=2)["order over wait"]
    assert sum(leads[:-1]) == pytest.approx(q[1] - q[0]) == leads[-1]


def test_the_checks_are_quiet_when_all_is_well_and_pair_the_episodes(solved):
    found = solved.check(Shelf(), baselines={"rule": lambda x: int(x[0] <= 3 and x[1] == 1)})
    leads = found.returns["this policy leads by"]
    assert found.warnings == [] and leads[1].mean > 3 and leads[2][:2] == (0, 0)


def test_the_checks_flag_a_bad_policy(policy):
    warnings = " ".join(policy.check(Shelf(-1.0), baselines={"idle": lambda x: "wait"}).warnings)
    assert all(x in warnings for x in ("no better than a random", "behind 'idle'", "forecasts"))


def test_the_checks_flag_curves_that_rise_or_disagree():
    def said(curves, *clipped):
        return " ".join(checks.of_curves(np.array(curves), np.arange(1, 11), 0, 0.1, clipped))

    assert "not levelled off" in said([np.arange(10.0)] * 2) and said([[9.0] * 10] * 2) == ""
    assert "bins of x" in said([np.arange(10.0)], "x") and said([[9.0] * 10], "x") == ""
    assert "seeds disagree" in said([[9.0] * 10, [3.0] * 10])


@pytest.mark.slow
def test_a_sweep_is_not_pooled():
    agent = ifdd.Agent(ifdd.IFDD([5.0, 5.0, np.inf, np.inf]), epsilon=0.5)
    run = ifdd.train(Bits(), agent, keys(4), steps=2000)
    summary = run.summary()
    assert summary["threshold"] == [5] * 10 + [np.inf] * 10 and set(summary["seeds"]) == {2}
    assert run.to_dataframe().groupby("threshold")["return"].last().diff().iloc[-1] < -1
    assert len(ifdd.plot.learning_curves(run).axes[0].lines) == 2 and run.best_seed < 2


class Tags(html.parser.HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.found = []
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.found.append((tag, dict(attributes)))


@pytest.mark.slow
def test_the_command_writes_a_page_a_tree_and_its_code(solved, ifdd_command, tmp_path):
    solved.save(run := tmp_path / "<script>.npz")
    files = (
        "--html",
        tmp_path / "a.html",
        "--save",
        tmp_path / "t.npz",
        "--export",
        tmp_path / "t.py",
    )
    assert "--problem" in ifdd_command("explain", run, "--leaves 4")[2]
    assert "replace" in ifdd_command("explain", run, "--save", run)[2]
    assert ifdd_command("explain", run, "--problem helpers:Shelf --leaves 4", *files)[0] == 0
    text = (tmp_path / "a.html").read_text("utf-8")
    tags = Tags(text).found
    assert [x["src"][:5] for tag, x in tags if tag == "img"] == ["data:"] * 2
    assert "script" not in dict(tags) and "stock ≤ 3" in text and "Why order" in text
    assert ifdd.load(tmp_path / "t.npz").leaves == 3 and (tmp_path / "t.py").exists()
