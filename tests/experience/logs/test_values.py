"""What the user wrote is what the policy reads."""

from decimal import Decimal

import numpy as np
import pandas
import pytest

from ifdd_jax.experience.logs.reading import read
from ifdd_jax.experience.logs.roles import Reading

ROWS = 600
RANDOM = np.random.default_rng(0)
BASE = pandas.DataFrame({"action": RANDOM.integers(2, size=ROWS), "reward": 1, "other": 0})


def column(values, folder=None, name="x", **options):
    """The log of a table with this column, which goes through a CSV file if there is a folder."""
    source = BASE.assign(**{name: values if len(values) == ROWS else np.resize(values, ROWS)})
    if folder:
        source.to_csv(folder / "log.csv", index=False)
        source = folder / "log.csv"
    return read(source, Reading(**options), single=True)


@pytest.mark.parametrize(
    "values",
    [
        ["007", "07", "7"],
        ["1.1", "1.10", "2"],
        ["1790000000000000001", "1790000000000000002"],
        ["40012345", "40012346", "90000000"],
        ["EU", "NA", "None"],
        ["0.001", "0.002", "1000"],
    ],
    ids=lambda values: values[0],
)
def test_codes_stay_apart_and_as_written(values, tmp_path):
    log = column(values, tmp_path)
    assert sorted(log.problem.variables[1].labels) == sorted(values)
    again = log.problem.read({"other": [0] * len(values), "x": values}).obs
    np.testing.assert_array_equal(again, log.steps.state.obs[: len(values)])


def test_precision_does_not_depend_on_an_offset():
    x = RANDOM.random(ROWS)
    for offset in 0, 1e5, 1e9:
        log = column(offset + x)
        codes = log.steps.state.obs[:, 1]
        assert len(np.unique(codes)) > 25 and np.corrcoef(codes, x)[0, 1] > 0.99
        np.testing.assert_array_equal(log.problem.read(log.frame).obs[:, 1], codes)


@pytest.mark.parametrize("form", ["${:.0f}", "{:.0f} kg", "{:.1f}%"])
def test_numbers_with_units_are_refused_or_declared_labels(form, tmp_path):
    cells = [form.format(x) for x in RANDOM.uniform(900, 1500, ROWS)]
    with pytest.raises(ValueError, match=r"for 'x', which must be a plain number.*--labels"):
        column(cells, tmp_path)
    assert cells[0] in column(cells, tmp_path, labels=["x"]).problem.variables[1].labels


def test_thousands_may_be_grouped(tmp_path):
    x = RANDOM.uniform(900, 5000, ROWS).round(2)
    grouped, plain = column([f"{v:,.2f}" for v in x], tmp_path), column(x, tmp_path)
    assert grouped.problem.variables[1].edges == plain.problem.variables[1].edges
    np.testing.assert_array_equal(grouped.steps.state.obs, plain.steps.state.obs)


@pytest.mark.parametrize("form", ["%Y-%m-%d", "%d %b %Y", "%B %d, %Y", "%d-%b-%y"])
def test_a_date_is_no_label_however_it_is_written(form, tmp_path):
    days = pandas.date_range("2023-03-01", periods=200).strftime(form)
    assert column(list(days), tmp_path, "joined").problem.observations.names == ["other"]


@pytest.mark.parametrize(
    ("name", "values", "kept"),
    [
        ("income", RANDOM.integers(10_000, 90_000, ROWS), True),
        ("age", np.sort(RANDOM.integers(18, 80, ROWS)), True),
        ("score", np.sort(RANDOM.random(ROWS)), True),
        ("n", RANDOM.permutation(ROWS), False),
        ("patient_id", RANDOM.integers(10**6, size=ROWS), False),
        ("name", [f"person {i}" for i in range(ROWS)], False),
    ],
    ids=lambda x: x if isinstance(x, str) else "",
)
def test_only_what_numbers_the_rows_is_left_out(name, values, kept):
    log = column(values, name=name)
    assert (name in log.problem.observations.names) == kept != bool(log.notes)


@pytest.mark.parametrize(
    "values", [[1.5, 2.5, None], ["a", "b", None], [True, False, None]], ids=str
)
def test_a_hole_is_a_value_of_its_own(values, tmp_path):
    for log in column(values), column(values, tmp_path):
        assert log.problem.variables[1].missing and log.problem.variables[1].size == 2
        assert (log.steps.state.obs[:, 1] < 0).tolist() == [False, False, True] * (ROWS // 3)


def test_files_of_other_shapes_give_the_same_log(tmp_path):
    frame = BASE.assign(**{"stock\n(units)": RANDOM.integers(5, size=ROWS)})
    frame.to_csv(tmp_path / "log.csv.gz", index=False)
    frame.to_csv(tmp_path / "log.zip", index=False)
    frame.to_parquet(tmp_path / "parts", partition_cols=["other"])
    for name in "log.csv.gz", "log.zip", "parts":
        log = read(tmp_path / name, Reading(), single=True)
        assert log.frame["stock (units)"].tolist() == frame.iloc[:, -1].tolist()


def test_points_that_may_mark_thousands_are_named(tmp_path):
    (path := tmp_path / "log.csv").write_text("x;action;reward\n" + "0;a;1.200\n1;b;950\n" * 9)
    with pytest.raises(ValueError, match="--decimal"):
        read(path, Reading(), single=True)
    assert read(path, Reading(decimal=","), single=True).steps.reward[0] == 1200


def test_a_propensity_is_checked_against_the_log():
    treated = RANDOM.choice([0.2, 0.4], 6000)
    action = 1 * (RANDOM.random(6000) < treated)
    log = {"x": treated, "action": action, "reward": action}
    own = np.where(action, treated, 1 - treated)
    for given in own, treated:
        np.testing.assert_allclose(read(log | {"pscore": given}, Reading(), True).propensity, own)
    for given, named in (own / 3, "cannot be the chance"), (own * action, "above 0"):
        with pytest.raises(ValueError, match=named):
            read(log | {"pscore": given}, Reading(), True)


def test_a_variable_that_gives_the_action_away_is_named():
    assert (
        "'x' gives away"
        in column(np.where(BASE["action"], RANDOM.random(ROWS), np.nan)).troubles[0]
    )
    assert column(BASE["action"] + RANDOM.normal(size=ROWS)).troubles == []


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_minari_dataset_keeps_its_codes_masks_and_names(tmp_path, monkeypatch):
    minari = pytest.importorskip("minari")
    from gymnasium.spaces import Dict, Discrete, MultiBinary, Tuple
    from minari.data_collector import EpisodeBuffer

    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    seen = {"action": np.arange(0, 400, 20), "action_mask": np.array([[1, 0], [1, 1]] * 10, "i1")}
    ends = {"rewards": [0.0] * 19, "terminations": [False] * 19, "truncations": [False] * 19}
    episode = EpisodeBuffer(
        observations=seen, actions=(np.zeros(19, int), np.arange(19) % 2), **ends
    )
    dataset = minari.create_dataset_from_buffers(
        "odd-v0",
        [episode],
        observation_space=Dict(action=Discrete(500), action_mask=MultiBinary(2)),
        action_space=Tuple((Discrete(2), Discrete(2))),
    )
    log = read(dataset, Reading())
    assert log.problem.observations.names == ["action"] and len(set(log.states.obs[:, 0])) == 20
    assert log.states.legal[:2].tolist() == [[True, False], [True, True]]


def test_decimals_are_numbers():
    amounts = RANDOM.uniform(1, 20, ROWS).round(2)
    table = BASE.assign(terminated=True, action=amounts, x=amounts)
    exact = [Decimal(f"{x:.2f}") for x in amounts]
    plain, log = (read(x, Reading()) for x in (table, table.assign(action=exact, x=exact)))
    assert log.problem.actions.is_range and log.problem.to_dict() == plain.problem.to_dict()


def test_a_common_amount_is_a_level_by_itself():
    dose = np.where(RANDOM.random(ROWS) < 0.3, 0, RANDOM.uniform(0.01, 30, ROWS))
    log = read(BASE.assign(terminated=True, action=dose), Reading())
    levels = log.problem.actions.values[log.steps.action]
    assert ((levels == 0) == (dose == 0)).all() and len(set(levels)) > 3
