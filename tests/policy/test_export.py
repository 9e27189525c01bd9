"""The exported file has its own copy of the encoding, which must read what `predict` reads."""

import runpy
import warnings

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ifdd_jax as ifdd


@pytest.fixture(scope="module")
def doors(tmp_path_factory):
    random = np.random.default_rng(0)
    log = {"level": random.normal(size=3000), "count": random.integers(3, 9, 3000)}
    log |= {"kind": random.choice(["a", "b", "07"], 3000), "open": random.random(3000) < 0.5}
    best = (3 * log["level"] + log["count"] + (log["kind"] == "a") + log["open"]).astype(int) % 3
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
        "count": st.integers(0, 12) | st.sampled_from([4.0, "5", 4.5]),
        "kind": st.sampled_from(["a", "b", "07", "7", 7, " a", "new", ""]),
        "open": st.sampled_from([True, False, "yes", "No", 0, 1.0, "maybe"]),
    }
    row = data.draw(st.fixed_dictionaries(cells, optional={"legal_1": st.booleans()}))
    theirs = outcome(file["encode"], row, file["VARIABLES"], file["PATHS"])
    assert outcome(policy.encode, row) == theirs
    assert outcome(policy.predict, row) == outcome(file["predict"], row)
