"""Logs as other libraries hand them out."""

import numpy as np
import pandas
import pytest

from ifdd_jax.experience.logs.reading import read
from ifdd_jax.experience.logs.roles import Reading

ROWS = 200
RANDOM = np.random.default_rng(0)
STATES, ACTIONS = RANDOM.normal(size=(ROWS, 2)), RANDOM.integers(3, size=ROWS)


def test_arrow_types_read_as_numpy_types_do(tmp_path):
    pytest.importorskip("pyarrow")
    table = {"obs": STATES.tolist(), "action": ACTIONS, "reward": STATES[:, 0], "terminated": True}
    pandas.DataFrame(table).to_parquet(path := tmp_path / "log.parquet")
    plain, arrow = (
        read(pandas.read_parquet(path, **how), Reading())
        for how in ({}, {"dtype_backend": "pyarrow"})
    )
    assert arrow.problem.observations.names == ["obs[0]", "obs[1]"]
    np.testing.assert_array_equal(arrow.states.obs, plain.states.obs)


def test_the_densities_of_d4rl_are_not_taken_for_chances():
    arrays = {
        "observations": STATES,
        "next_observations": np.roll(STATES, -1, 0),
        "actions": RANDOM.uniform(-1, 1, (ROWS, 2)),
        "rewards": STATES[:, 0],
        "terminals": np.zeros(ROWS, bool),
        "timeouts": np.arange(ROWS) % 20 == 19,
        "infos/action_log_probs": RANDOM.normal(size=ROWS),
    }
    log = read(arrays, Reading())
    assert log.propensity is None and len(log) == ROWS and len(log.problem.variables) == 2


def test_the_feedback_of_open_bandit_has_entries_that_are_no_columns():
    feedback = {"n_rounds": ROWS, "n_actions": 3, "action_context": np.eye(3)}
    feedback |= {"context": STATES, "action": ACTIONS, "pscore": np.full(ROWS, 1 / 3)}
    log = read(feedback | {"reward": ACTIONS == 1, "terminated": np.ones(ROWS, bool)}, Reading())
    assert len(log.problem.variables) == 2 and np.allclose(log.propensity, 1 / 3)


def test_rows_that_pad_a_finished_episode_are_no_steps():
    episode = pandas.DataFrame({"cell": [0, 1, 1, 1], "action": [0, 1, 1, 1]})
    episode = episode.assign(reward=[0.0, 5, 0, 0], terminated=[False, True, True, True])
    log = read(pandas.concat([episode.assign(episode=i) for i in range(30)]), Reading())
    assert len(log) == 60 and log.first.sum() == 30
