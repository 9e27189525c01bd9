"""The exported file has its own copy of the encoding, which must read what `predict` reads."""

import runpy
import warnings

import numpy as np
import pandas
import pytest
from helpers import exported
from hypothesis import given, settings
from hypothesis import strategies as st

import ifdd_jax as ifdd


@pytest.fixture(scope="module")
def doors(tmp_path_factory):
    random = np.random.default_rng(0)
    log = {"level": random.normal(size=3000), "count": random.integers(3, 9, 3000)}
    log |= {"kind": random.choice(["a", "b", "07"], 3000), "open": random.random(3000) < 0.5}
    best = (3 * log["level"] + log["count"] + (log["kind"] == "a") + log["open"]).astype(int) % 3
    log["count"] = np.where(random.random(3000) < 0.1, np.nan, log["count"])
    log["code"], log["far"] = random.choice([40012345, 40012346, 7], 3000), 1e9 + log["level"]
    log["action"] = random.integers(3, size=3000)
    policy = ifdd.fit(log | {"reward": 1.0 * (log["action"] == best), "terminated": best >= 0}, 0)
    policy.policy().export(path := tmp_path_factory.mktemp("export") / "policy.py")
    return policy.policy(), runpy.run_path(str(path))


def outcome(function, *given):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            return np.asarray(function(*given)).tolist(), bool(caught)
        except ValueError:
            return "refused"


@settings(max_examples=300)
@given(data=st.data())
def test_both_read_a_row_alike(doors, data):
    policy, file = doors
    edge = st.sampled_from(policy.variables[0].edges)
    near = st.builds(lambda x, step: x + step, edge, st.sampled_from([0, 1e-9, -1e-9, -1e-6]))
    cells = {
        "level": near | st.floats(width=32) | st.integers(-3, 3),
        "count": st.integers(0, 12) | st.sampled_from([4.0, "5", 4.5, None, "NA", np.nan, "x"]),
        "code": st.sampled_from([40012345, 40012346.0, "40012346", 40012347, 8, None]),
        "far": st.floats(1e9 - 4, 1e9 + 4),
        "kind": st.sampled_from(["a", "b", "07", "7", 7, " a", "new", ""]),
        "open": st.sampled_from([True, False, "yes", "No", 0, 1.0, "maybe"]),
    }
    legal = {"legal_1": st.sampled_from([True, False, "no", None, 1.0, "perhaps"])}
    legal["legal"] = st.sampled_from(["0|2", "1", 2, [0, 1], [1, 0, 1], "[1 1 0]", "5", ""])
    row = data.draw(st.fixed_dictionaries(cells, optional=legal))
    theirs = outcome(file["encode"], row, file["VARIABLES"], file["PATHS"])
    assert outcome(policy.encode, {name: row[name] for name in cells}) == theirs
    for form in row, pandas.Series(row).iloc[::-1]:
        assert outcome(policy.predict, form) == outcome(file["predict"], form)
    if (one := outcome(policy.predict, row)) != "refused":
        assert outcome(policy.predict, pandas.DataFrame([row] * 3))[0] == [one[0]] * 3


def test_the_column_of_legal_actions_is_obeyed_under_its_own_name(tmp_path):
    random = np.random.default_rng(0)
    log = pandas.DataFrame({"x": random.integers(3, size=600), "action": ["hold", "sell"] * 300})
    log["may"] = np.where(
        log["action"] == "sell", "hold|sell", random.choice(["hold", "sell|hold"], 600)
    )
    log["reward"] = 1.0 * (log["action"] == "sell")
    ifdd.fit(log, 0, legal="may").save(tmp_path / "run.npz")
    policy = ifdd.load(tmp_path / "run.npz").policy()
    best = np.where(log["may"] == "hold", "hold", "sell")
    assert (
        policy.predict(log).tolist()
        == exported(policy, tmp_path, log.to_dict("records"))
        == best.tolist()
    )
