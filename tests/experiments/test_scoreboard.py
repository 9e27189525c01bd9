import numpy as np
import pandas
import pytest
from exact import ladder

from ifdd_jax.experience.rollouts import PolicyInput
from ifdd_jax.experiments.scoreboard import command, network, problems


@pytest.mark.slow
@pytest.mark.optimized
def test_the_network_is_a_real_rival():
    env = ladder()
    choose = network.train_network(env, np.array([0, 1], np.uint32), 8000)
    states = PolicyInput(env.states, np.ones((len(env.states), 3), bool), env.states.__getitem__)
    assert env.share(np.eye(3)[choose(states)]) > 0.97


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
