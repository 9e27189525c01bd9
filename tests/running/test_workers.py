"""A slow Python simulator moves to other processes, and nothing else changes."""

import os
import signal
import sys
import threading

import gymnasium as gym
import numpy as np
import psutil
import pytest
from helpers import assert_same, keys

import ifdd_jax as ifdd
from ifdd_jax._backend import workers

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks")
HOME = os.getpid()
OPTIONS = {"steps": 2000, "num_envs": 4, "checkpoints": 2, "eval_episodes": 8, "model": False}


class Walk(gym.Env):
    observation_space, action_space = gym.spaces.Discrete(6), gym.spaces.Discrete(2)

    def __init__(self, abroad):
        self.abroad, self.away = abroad, 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = int(self.np_random.integers(5))
        return self.place, {}

    def step(self, action):
        if os.getpid() != HOME:
            self.away += 1
            self.abroad(self.away)
        self.place = int(np.clip(self.place + 2 * action - self.np_random.integers(3), 0, 5))
        return self.place, float(self.place), self.place == 5, False, {}


def walk(abroad=int):
    return ifdd.from_gymnasium(lambda: Walk(abroad), horizon=20)


@pytest.fixture
def slow(monkeypatch):
    """From this call on, every simulator counts as slow, on so many cores."""

    def on(cores):
        changes = {"SLOW_STEP": -1, "SLOW_ROUND": -1, "PROOF": (7, 0), "PATIENCE": (2, 2)}
        for name, value in (changes | {"cores": lambda: cores}).items():
            monkeypatch.setattr(workers, name, value)

    before = set(psutil.Process().children())
    yield on
    assert set(psutil.Process().children()) == before


@pytest.fixture(scope="module")
def at_home():
    return ifdd.solve(walk(lambda _: 1 / 0), keys(2), **OPTIONS)


@pytest.mark.parametrize("cores", [2, 5])
def test_a_key_gives_the_same_on_any_number_of_cores(slow, at_home, cores, tmp_path):
    slow(cores)
    env = walk(lambda _: (tmp_path / str(os.getpid())).touch())
    assert_same(ifdd.solve(env, keys(2), **OPTIONS), at_home, skip=())
    assert len(list(tmp_path.iterdir())) >= cores


def test_a_single_seed_shares_its_episodes_with_this_process(slow, at_home, tmp_path):
    slow(3)
    env = walk(lambda _: (tmp_path / str(os.getpid())).touch())
    run = ifdd.solve(env, keys(2)[1], **OPTIONS | {"eval_episodes": 0})
    assert np.array_equal(run.weights[0], at_home.weights[1])
    assert len(list(tmp_path.iterdir())) == 2


def test_train_and_evaluate_move_too(slow, tmp_path):
    def results(env):
        run = ifdd.train(env, ifdd.Agent(ifdd.IFDD(1.0)), keys(3), steps=301, num_envs=2)
        return run, run.policy().evaluate(env, episodes=40).returns

    before = results(walk())
    slow(2)
    after = results(walk(lambda _: (tmp_path / str(os.getpid())).touch()))
    assert_same(before[0], after[0], skip=())
    assert before[1].tolist() == after[1].tolist() and len(list(tmp_path.iterdir())) >= 3


def test_a_dead_worker_leaves_a_run_that_resumes(slow, at_home, tmp_path):
    slow(2)
    env = walk(lambda away: away == 400 and os.kill(os.getpid(), signal.SIGKILL))
    with pytest.raises(ChildProcessError, match=r"died \(SIGKILL\).* is saved in .*run.npz"):
        ifdd.solve(env, keys(2), save=tmp_path / "run.npz", **OPTIONS)
    assert ifdd.load(tmp_path / "run.npz").steps < 2000
    resumed = ifdd.solve(walk(), keys(2), save=tmp_path / "run.npz", resume=True, **OPTIONS)
    assert_same(resumed, at_home, skip=())


def test_the_simulators_own_error_arrives_with_its_place(slow):
    slow(2)
    with pytest.raises(ZeroDivisionError) as caught:
        ifdd.solve(walk(lambda away: 1 / (away - 30)), keys(2), **OPTIONS)
    assert "self.abroad(self.away)" in caught.value.__notes__[0]


@pytest.mark.parametrize("abroad", [lambda _: 1 / 0, lambda _: threading.Event().wait()])
def test_a_simulator_that_cannot_be_forked_stays(slow, at_home, abroad, caplog):
    slow(2)
    run = ifdd.solve(walk(abroad), keys(2), **OPTIONS | {"eval_episodes": 0})
    assert np.array_equal(run.arrays["model.weights"], at_home.arrays["model.weights"])
    assert "stays on one core" in caplog.text


def test_a_quick_simulator_is_not_moved_and_nor_is_any_if_so_asked(slow, monkeypatch, caplog):
    ifdd.solve(walk(lambda _: 1 / 0), keys(2), **OPTIONS)
    slow(2)
    monkeypatch.setenv("IFDD_JAX_FORK", "0")
    ifdd.solve(walk(lambda _: 1 / 0), keys(2), **OPTIONS)
    assert "stays" not in caplog.text
