"""Whatever ends a run early, the error names a file from which it goes on."""

import dataclasses
import os
import shutil
import signal
import tempfile

import gymnasium as gym
import jax.numpy as jnp
import pytest
from helpers import Bits, assert_same, keys

import ifdd_jax as ifdd
from ifdd_jax.saving import archive

OPTIONS = {"steps": 2000, "num_envs": 4, "checkpoints": 4, "eval_episodes": 2, "model": False}


class Flaky(gym.Env):
    observation_space = action_space = gym.spaces.Discrete(2)
    trouble = staticmethod(str)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return 0, {}

    def step(self, action):
        self.trouble("step")
        return int(self.np_random.integers(2)), float(action), False, False, {}

    def close(self):
        self.trouble("close")


@pytest.fixture(autouse=True)
def temporary(tmp_path, monkeypatch):
    (folder := tmp_path / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    return folder


@pytest.fixture(scope="module")
def env():
    return ifdd.from_gymnasium(Flaky, horizon=10)


def failing(where, call):
    """At that step, or at the first `close` after it, since the warm-up closes its own."""
    steps, failed = 0, False

    def trouble(now):
        nonlocal steps, failed
        steps += now == "step"
        if now == where and steps >= call and not failed:
            failed = True
            raise RuntimeError("the solver did not converge")

    return staticmethod(trouble)


def named(error):
    (note,) = error.__notes__
    return note.rpartition(" is saved in ")[2]


def train(env=None, **options):
    return ifdd.train(env or Bits(), ifdd.Agent(ifdd.IFDD(5.0)), keys(4), steps=1000, **options)


@pytest.mark.parametrize(
    "where, call, steps",
    [("step", 1900, range(1, 2000)), ("step", 2075, [2000]), ("close", 2000, [2000])],
    ids=["learning", "evaluating", "closing"],
)
def test_an_error_of_the_simulator_leaves_a_run_that_resumes(env, monkeypatch, where, call, steps):
    whole = ifdd.solve(env, keys(1), **OPTIONS)
    monkeypatch.setattr(Flaky, "trouble", failing(where, call))
    with pytest.raises(RuntimeError, match="did not converge") as caught:
        ifdd.solve(env, keys(1), **OPTIONS)
    path = named(caught.value)
    assert ifdd.load(path).steps == caught.value.run.steps in steps
    assert_same(ifdd.solve(env, keys(1), save=path, resume=True, **OPTIONS), whole, skip=())


def test_an_error_before_the_first_step_leaves_no_file(env, monkeypatch, temporary):
    monkeypatch.setattr(Flaky, "trouble", failing("step", 9))
    with pytest.raises(RuntimeError, match="did not converge"):
        ifdd.solve(env, keys(1), **OPTIONS)
    assert not list(temporary.iterdir())


def test_a_last_save_that_fails_goes_elsewhere(tmp_path, temporary):
    def block(run):
        if run.steps == 1000:
            shutil.rmtree(tmp_path / "out")
            (tmp_path / "out").touch()

    with pytest.raises(OSError) as caught:
        train(save=tmp_path / "out" / "run.npz", callback=block)
    assert named(caught.value).startswith(str(temporary))
    assert_same(ifdd.load(named(caught.value)), train(), skip=())


def test_with_no_room_anywhere_the_error_holds_the_run(tmp_path, monkeypatch):
    def full(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(archive, "write", full)
    with pytest.raises(OSError, match=r"cannot be saved.*error.run") as caught:
        train(save=tmp_path / "run.npz", checkpoints=1)
    assert caught.value.run.steps == 1000


def test_ctrl_c_keeps_a_run_that_has_no_file():
    with pytest.raises(KeyboardInterrupt) as caught:
        train(callback=lambda run: os.kill(os.getpid(), signal.SIGINT))
    assert 100 <= caught.value.run.steps <= 200
    assert_same(train(save=named(caught.value), resume=True), train(), skip=())


def test_a_faulty_jax_environment_does_not_replace_the_save(tmp_path, temporary):
    @dataclasses.dataclass(frozen=True)
    class Broken(Bits):
        def step(self, key, state, action):
            state, _, terminated = super().step(key, state, action)
            return state, jnp.nan, terminated

    with pytest.raises(ValueError, match="reward") as caught:
        train(Broken(), save=tmp_path / "run.npz")
    assert named(caught.value).startswith(str(temporary)) and not (tmp_path / "run.npz").exists()


def test_the_command_names_the_file_of_a_fit_that_it_could_not_save(
    ifdd_command, tmp_path, temporary
):
    ifdd.record(Bits(), steps=300).to_csv(tmp_path / "log.csv", index=False)
    with pytest.MonkeyPatch.context() as patch:
        write = archive.write
        lost = tmp_path / "log.csv" / "run.npz"
        patch.setattr(archive, "write", lambda x, *y: write(lost if "out" in x.parts else x, *y))
        status, _, err = ifdd_command(
            "fit", tmp_path / "log.csv", "--discount 0 --out", tmp_path / "out"
        )
    (path,) = temporary.glob("*/run.npz")
    assert status == 2 and f"is saved in {path}" in err and ifdd.load(path).steps == 300
