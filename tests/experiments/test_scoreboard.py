import numpy as np
import pandas
import pytest

from ifdd_jax.experiments.scoreboard import command, problems


@pytest.mark.slow
def test_ppo_is_a_real_rival_that_keeps_to_the_masks():
    pytest.importorskip("sb3_contrib")
    key = np.array([0, 2], np.uint32)
    found = command._scored(problems.PROBLEMS["BinPacking-v0"], "PPO", 2000, key)
    assert found["score"] > -40  # One illegal move costs 100.


@pytest.mark.slow
def test_it_writes_its_pages_and_goes_on_where_it_stopped(ifdd_command, tmp_path, monkeypatch):
    words = "scoreboard inventory --steps 1000 --learners no-model --out", tmp_path
    assert ifdd_command(*words, "--seeds 1")[0] == 0
    monkeypatch.setattr(command, "_scored", lambda *_: {"score": 7.0, "seconds": 0})
    status, out, _ = ifdd_command(*words, "--seeds 2")
    scores = pandas.read_csv(tmp_path / "scoreboard.csv")["score"].tolist()
    assert status == 0 and scores[0] != 7 == scores[1] and "tuned on" in out
    assert (tmp_path / "scoreboard.png").stat().st_size > 5000


def test_an_unknown_problem_is_named(ifdd_command):
    assert "has no 'chess'" in ifdd_command("scoreboard chess")[2]


@pytest.mark.slow
def test_the_exact_value_in_icu_sepsis_is_the_published_one():
    assert problems.survival(problems.sepsis().expert_policy) == pytest.approx(0.78, abs=0.005)
