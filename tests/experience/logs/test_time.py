"""The order of rows, the ends of episodes, and columns from the future."""

import numpy as np
import pandas
import pytest

from ifdd_jax.experience.logs.reading import read
from ifdd_jax.experience.logs.roles import Reading


@pytest.fixture(scope="module")
def walks():
    """40 episodes of 6 steps, in which x moves by the action."""
    random = np.random.default_rng(0)
    action = random.integers(1, 3, (40, 6))
    after = (random.integers(9, size=(40, 1)) + action.cumsum(1)).ravel()
    table = {
        "episode": np.arange(240) // 6,
        "step": np.arange(240) % 6,
        "x": after - action.ravel(),
    }
    table |= {"action": action.ravel(), "reward": random.normal(size=240), "next_x": after}
    return pandas.DataFrame(table).assign(terminated=lambda log: log["step"] == 5)


def moves(log):
    """The steps that go on, each as its x, its action and its next x."""
    values = log.frame["x"].to_numpy()[log.source]
    found = np.c_[values[:, 0], log.steps.action + 1, values[:, 1]][~log.steps.terminated]
    assert (found[:, 0] + found[:, 1] == found[:, 2]).all()
    return len(found)


@pytest.mark.parametrize("clock", ["step", "t", "day", "timestamp", "date", "mine"])
def test_shuffled_rows_are_sorted_by_their_clock(walks, clock):
    dates = pandas.Timestamp("2021-01-10") + pandas.to_timedelta(7 * walks["step"], "D")
    stamps = {"timestamp": dates, "date": dates.dt.strftime("%d/%m/%Y")}
    frame = walks.drop(columns=["step", "next_x"]).assign(
        **{clock: stamps.get(clock, walks["step"])}
    )
    log = read(
        frame.sample(frac=1, random_state=0), Reading(time="mine" if clock == "mine" else None)
    )
    assert moves(log) == 200 and f"sorted by {clock!r}" in log.notes[0]


@pytest.mark.parametrize("clock", [lambda x: 5 - x, lambda x: (x + 2) % 6], ids=["down", "around"])
def test_a_variable_that_is_called_time_is_no_clock(walks, clock):
    frame = walks.drop(columns=["step", "next_x"]).assign(time=clock(walks["step"]))
    assert moves(log := read(frame, Reading())) == 200 and log.notes == []


def test_a_counter_gives_the_episodes_and_shows_lost_rows(walks):
    log = read(walks.drop(columns=["episode", "terminated", "next_x"]), Reading())
    assert moves(log) == 200 and log.first.sum() == 40
    log = read(walks.drop(columns="next_x").drop(index=[2, 9]), Reading())
    assert moves(log) == 196 and "skips steps in 2 places" in log.notes[0]


def test_disorder_without_a_clock_is_pointed_out(walks):
    frame = walks.drop(columns=["step", "next_x"]).sample(frac=1, random_state=0)
    assert "out of order" in read(frame, Reading()).troubles[0]


def test_next_states_mend_a_shuffled_buffer_or_refuse_it(walks):
    frame = walks.drop(columns=["episode", "step"]).sample(frac=1, random_state=0)
    assert moves(read(frame, Reading())) == 200
    with pytest.raises(ValueError, match=r"'next_x' differs.*'y' has no next value"):
        read(frame.assign(y=frame["x"] % 2), Reading())


@pytest.mark.parametrize("name", ["next_x", "x_next", "X prime", "x'", "x_tp1", "new_x", "x_after"])
def test_the_future_is_no_variable(walks, name):
    frame = walks.rename(columns={"next_x": name}).assign(next_action=1, return_to_go=0.5)
    for single in False, True:
        assert read(frame, Reading(), single).problem.observations.names == ["step", "x"]


def test_the_names_of_rllib_and_d4rl(walks):
    obs, after = (np.stack([walks[x], walks[x] % 2], 1) for x in ("x", "next_x"))
    common = {"actions": walks["action"], "rewards": walks["reward"].to_numpy()[:, None]}
    rllib = {"obs": list(obs), "new_obs": list(after), "eps_id": walks["episode"]}
    rllib |= {"terminateds": walks["terminated"], "dones": walks["terminated"]}
    rllib |= {"action_prob": [0.5] * 240, "action_logp": [-0.693] * 240, "infos": [{"a": 1}] * 240}
    rllib |= {"advantages": walks["reward"], "weights": [1.0] * 240}
    d4rl = {"observations": obs, "next_observations": after, "terminals": walks["terminated"]}
    d4rl |= {"infos/goal": after, "timeouts": np.zeros(240), "metadata/algorithm": "SAC"}
    for log in (read(common | own, Reading()) for own in (rllib, d4rl)):
        assert log.problem.observations.names == ["obs[0]", "obs[1]"] and len(log) == 240
    assert read(common | rllib, Reading()).propensity.tolist() == [0.5] * 240


def test_rewards_in_last_rows_are_used_or_pointed_out(walks):
    frame = walks.drop(columns=["terminated", "next_x"])
    assert "reward is not used" in read(frame, Reading()).notes[0]
    log = read(frame.assign(reward=np.where(frame["step"] == 5, frame["x"], -0.1)), Reading())
    assert log.steps.terminated.sum() == 40 and "outcomes" in log.notes[0]


def test_rows_without_a_sign_of_episodes_are_not_chained_in_silence(walks):
    frame = walks[["x", "action", "reward"]]
    assert "discount=0" in read(frame, Reading()).troubles[0]
    log = read(frame, Reading(), single=True)
    assert log.steps.terminated.all() and len(log) == 240 and log.troubles == log.notes == []
