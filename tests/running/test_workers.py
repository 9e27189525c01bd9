"""A Python simulator stays in the user's thread, unless it has workers, which change no result."""

import dataclasses
import os
import signal
import sqlite3
import subprocess
import sys
import textwrap
import threading
import time

import gymnasium as gym
import numpy as np
import psutil
import pytest
from gymnasium.envs.toy_text import frozen_lake
from helpers import assert_same, keys

import ifdd_jax as ifdd
from ifdd_jax.results import run as results

OPTIONS = {"steps": 2000, "num_envs": 4, "checkpoints": 2, "eval_episodes": 8, "model": False}


def walk(watch=int, **options):
    """It tells `watch` how many steps it has taken. A worker gets the class by value."""

    class Walk(gym.Env):
        observation_space, action_space = gym.spaces.Discrete(6), gym.spaces.Discrete(2)
        _steps = 0

        def reset(self, *, seed=None, options=None):
            super().reset(seed=seed)
            self.place = int(self.np_random.integers(5))
            return self.place, {}

        def step(self, action):
            self._steps += 1
            watch(self._steps)
            self.place = int(np.clip(self.place + 2 * action - self.np_random.integers(3), 0, 5))
            return self.place, float(self.place), self.place == 5, False, {}

    return ifdd.from_gymnasium(Walk, horizon=20, **options)


def sign_in(folder):
    return lambda _: (folder / str(os.getpid())).touch()


@pytest.fixture(autouse=True)
def no_worker_is_left():
    yield
    alive = [x.cmdline() for x in psutil.Process().children() if x.status() != "zombie"]
    assert not [words for words in alive if "popen_loky" in " ".join(words)]


@pytest.fixture(scope="module")
def at_home():
    return ifdd.solve(walk(), keys(2), **OPTIONS)


def test_by_default_every_step_is_in_the_callers_thread():
    database, places = sqlite3.connect(":memory:"), set()

    def watch(_):
        database.execute("select 1")  # It refuses any other thread.
        places.add((os.getpid(), threading.get_ident()))

    run = ifdd.solve(env := walk(watch), keys(2), **OPTIONS)
    run.check(env, episodes=4)
    ifdd.train(env, ifdd.Agent(ifdd.IFDD(1.0)), keys(3), steps=301, num_envs=2)
    database.close()
    assert places == {(os.getpid(), threading.get_ident())}


@pytest.mark.slow
def test_a_key_gives_the_same_with_workers(at_home, tmp_path):
    run = ifdd.solve(walk(sign_in(tmp_path), workers=3), keys(2), **OPTIONS)
    assert_same(run, at_home, skip=())
    assert len(list(tmp_path.iterdir())) == 1 + 3 and run.seconds.simulator == 0


@pytest.mark.slow
def test_train_and_evaluate_use_them_too(tmp_path):
    def outcome(env):
        run = ifdd.train(env, ifdd.Agent(ifdd.IFDD(1.0)), keys(3), steps=301, num_envs=2)
        return run, run.policy().evaluate(env, episodes=40).returns

    before, after = outcome(walk()), outcome(walk(sign_in(tmp_path), workers=2))
    assert_same(before[0], after[0], skip=())
    assert before[1].tolist() == after[1].tolist() and len(list(tmp_path.iterdir())) == 1 + 2 + 2


@pytest.mark.slow
def test_a_dead_worker_leaves_a_run_that_resumes(at_home, tmp_path):
    env = walk(lambda steps: steps == 400 and os.kill(os.getpid(), signal.SIGKILL), workers=2)
    with pytest.raises(ChildProcessError, match=r"(?s)died \(SIGKILL\).* is saved in .*run.npz"):
        ifdd.solve(env, keys(2), save=tmp_path / "run.npz", **OPTIONS)
    assert 0 < ifdd.load(tmp_path / "run.npz").steps < 2000
    resumed = ifdd.solve(walk(), keys(2), save=tmp_path / "run.npz", resume=True, **OPTIONS)
    assert_same(resumed, at_home, skip=())


def test_the_simulators_own_error_arrives_with_its_place():
    with pytest.raises(ZeroDivisionError) as caught:
        ifdd.record(walk(lambda steps: 1 / (steps - 300), workers=1), steps=5000)
    assert ", in step\n" in str(caught.value.__cause__)


def test_what_cannot_be_sent_is_refused_by_name(tmp_path):
    refusal = pytest.raises(ValueError, match=r"journal cannot be sent.*TextIOWrapper")
    with (tmp_path / "log").open("w") as journal, refusal:
        walk(lambda steps: journal.write(str(steps)), workers=2)

    class Guarded:
        def __init__(self):
            self.guards = [threading.Lock()]

        def __call__(self):
            return gym.make("FrozenLake-v1")

    with pytest.raises(ValueError, match=r"Guarded.guards cannot be sent.*lock"):
        ifdd.from_gymnasium(Guarded(), workers=2)


def test_a_module_that_was_changed_after_its_import_is_noticed(monkeypatch):
    monkeypatch.setitem(frozen_lake.MAPS, "4x4", ["FFFF", "FSFF", "FFFF", "FFFG"])
    with pytest.raises(ValueError, match="takes other steps in a worker"):
        ifdd.record(ifdd.from_gymnasium("FrozenLake-v1", workers=1), steps=10)


@pytest.mark.slow
def test_a_script_needs_no_guard_and_its_helpers_and_logs_work(tmp_path):
    script = """
        import subprocess, sys, gymnasium as gym, ifdd_jax as ifdd

        class Plant(gym.Env):
            observation_space = action_space = gym.spaces.Discrete(2)
            def __init__(self):
                self.engine = subprocess.Popen([sys.executable, "-c", "open(0).read()"], stdin=-1)
                self.log = open("steps.log", "a")
            def reset(self, *, seed=None, options=None):
                return 0, {}
            def step(self, action):
                self.log.write("x")
                return 0, 0.0, False, False, {}
            def close(self):
                self.engine.stdin.close()
                self.engine.wait(20)
                self.log.close()

        gym.register("Plant-v0", Plant)
        env = ifdd.from_gymnasium("Plant-v0", horizon=10, workers=2)
        open("steps.log", "w").close()
        print(len(ifdd.record(env, steps=800)))
    """
    (tmp_path / "mine.py").write_text(textwrap.dedent(script))
    done = subprocess.run([sys.executable, "mine.py"], cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "800\n", "")
    assert len((tmp_path / "steps.log").read_text()) >= 800


def test_a_run_counts_the_simulators_time():
    run = ifdd.solve(walk(lambda _: time.sleep(1e-4)), keys(2), **OPTIONS)
    assert run.seconds.simulator >= 2 * 2000 * 1e-4


@pytest.mark.parametrize(
    "simulator, train, cores, told", [(8, 9, 4, 1), (8, 20, 4, 0), (3, 3, 4, 0), (8, 9, 1, 0)]
)
def test_a_run_says_when_workers_would_help(at_home, monkeypatch, simulator, train, cores, told):
    monkeypatch.setattr(results, "cores", lambda: cores)
    timed = at_home.real_steps["learning"] / at_home.steps  # The warm-up is not.
    seconds = results.Timing(train=train * timed, simulator=simulator * timed)
    run = dataclasses.replace(at_home, seconds=seconds)
    assert sum("2.0 ms a step; from_gymnasium(…, workers=4)" in x for x in run.notes()) == told
    assert len(run.notes()) == told


@pytest.mark.slow
def test_the_command_takes_workers(ifdd_command, tmp_path):
    flags = "--steps 500 --seeds 1 --no-model --workers 2 --out", tmp_path
    assert ifdd_command("solve gym:FrozenLake-v1", *flags)[0] == 0
    assert ifdd.load(tmp_path).seconds.simulator == 0
    assert "--workers is for" in ifdd_command("solve inventory", *flags)[2]
