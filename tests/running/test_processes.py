"""What only real processes can show: kills, interrupts, several devices and several hosts."""

import os
import random
import signal
import socket
import subprocess
import sys
import time

import pytest
from helpers import ROOT, assert_same

import ifdd_jax as ifdd

PROBLEM = "blocksworld --option num_blocks=5 --seeds 5 --eval-episodes 2 --resume"
KILLS = int(os.environ.get("IFDD_TEST_KILLS", 3))


@pytest.fixture
def start():
    # In a shell's background job Ctrl-C is ignored, and children would inherit that.
    started, before = [], signal.signal(signal.SIGINT, signal.default_int_handler)

    def launch(out, words="", devices=1, command="train"):
        words = f"{command} {PROBLEM} {words}".split()
        command = [sys.executable, "-m", "ifdd_jax", *words, "--out", out]
        environment = os.environ | {"JAX_NUM_CPU_DEVICES": str(devices), "JAX_PLATFORMS": "cpu"}
        pipes = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True}
        started.append(
            subprocess.Popen(command, env=environment | {"TQDM_MININTERVAL": "999"}, **pipes)
        )
        return started[-1]

    yield launch
    signal.signal(signal.SIGINT, before)
    for process in started:
        process.kill()
        process.communicate()


def finish(process, status=0):
    errors = process.communicate(timeout=240)[1]
    assert process.returncode == status, errors
    return errors


def await_save(process, out):
    """Wait until the process has replaced the saved run."""

    def stamp():
        return (out / "run.npz").exists() and (out / "run.npz").stat().st_mtime_ns

    before, deadline = stamp(), time.time() + 240
    while stamp() == before:
        assert process.poll() is None and time.time() < deadline, process.stderr.read()
        time.sleep(0.005)


@pytest.mark.slow
def test_a_killed_or_interrupted_run_resumes_to_the_same_bits(start, tmp_path):
    words, chance = (
        f"--steps {30_000 * (KILLS + 3)} --checkpoints {10 * (KILLS + 3)}",
        random.Random(0),
    )
    finish(start(tmp_path / "whole", words))
    out, reached = tmp_path / "broken", []
    for kill in range(KILLS):
        process = start(out, words)
        if kill % 5 == 0:  # Some die while they start up.
            time.sleep(chance.uniform(0, 2))
        else:
            await_save(process, out)
            time.sleep(chance.uniform(0, 0.1))
            reached.append(ifdd.load(out).steps)
        process.send_signal(signal.SIGTERM if kill % 2 else signal.SIGKILL)
        process.communicate(timeout=240)
        assert process.returncode in (143, -signal.SIGTERM, -signal.SIGKILL)
    process = start(out, words)
    await_save(process, out)
    process.send_signal(signal.SIGINT)
    assert "--resume" in finish(process, 130).splitlines()[-1]
    assert 0 < reached[0] < ifdd.load(out).steps < 30_000 * (KILLS + 3)
    finish(start(out, words))
    assert_same(ifdd.load(out), ifdd.load(tmp_path / "whole"), skip=())


@pytest.mark.slow
@pytest.mark.parametrize("command", ["train --threshold 0.3", "solve --no-model"])
def test_four_devices_give_the_results_of_one(command, start, tmp_path):
    for devices in (1, 4):
        finish(start(tmp_path / str(devices), "--steps 8000", devices, command))
    assert ifdd.load(tmp_path / "1").feature_counts[:, -1].min() > 25  # the initial features
    assert_same(ifdd.load(tmp_path / "4"), ifdd.load(tmp_path / "1"), skip=())


@pytest.mark.slow
def test_two_processes_survive_a_death_and_give_the_results_of_one(start, tmp_path):
    if not socket.gethostbyname(socket.gethostname()).startswith("127."):
        pytest.skip("JAX's CPU collectives would use this host's name, which is not on loopback")
    words = "--steps 100000 --checkpoints 40"

    def pair():
        with socket.create_server(("127.0.0.1", 0)) as probe:
            joined = f"{words} --coordinator 127.0.0.1:{probe.getsockname()[1]} --processes 2"
        return [start(tmp_path / "two", f"{joined} --process-id {i}") for i in range(2)]

    first, second = pair()
    await_save(first, tmp_path / "two")
    second.terminate()  # Both save and stop.
    assert "--resume" in finish(first, 143) and "--resume" in finish(second, 143)
    first, second = pair()
    await_save(first, tmp_path / "two")
    second.kill()
    first.communicate(timeout=120)
    assert first.returncode != 0 and ifdd.load(tmp_path / "two").steps < 100_000
    for process in [*pair(), start(tmp_path / "one", words)]:
        finish(process)
    assert_same(ifdd.load(tmp_path / "two"), ifdd.load(tmp_path / "one"), skip=())


COIN = """
import dataclasses, jax.numpy as jnp, ifdd_jax as ifdd

@dataclasses.dataclass(frozen=True)
class Coin(ifdd.envs.Environment):
    variables = (ifdd.Variable("side", 2),)
    num_actions, horizon, discount = 2, 5, 0.9
    def reset(self, key):
        return jnp.zeros(1, jnp.int32)
    def step(self, key, state, action):
        return state, jnp.float32(REWARD), jnp.bool_(False)
"""


@pytest.mark.slow
def test_a_command_keeps_its_programs_and_never_runs_a_stale_or_damaged_one(tmp_path):
    def returns_and_compiles(reward):
        (tmp_path / "coin.py").write_text(f"REWARD = {reward}{COIN}")
        words = "-m ifdd_jax train coin.py:Coin --method initial --steps 99 --overwrite --out o"
        settings = {"XDG_CACHE_HOME": str(tmp_path / "cache"), "JAX_LOG_COMPILES": "1"}
        done = subprocess.run(
            [sys.executable, "-B", *words.split()],
            cwd=tmp_path,
            env=os.environ | settings,
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stderr
        return ifdd.load(tmp_path / "o").returns[0, -1], "jit(advance" in done.stderr

    assert returns_and_compiles(1) == (5, True)
    assert returns_and_compiles(1) == (5, False)
    assert returns_and_compiles(2) == (10, True)
    for path in tmp_path.glob("cache/ifdd_jax/executables/*/*"):
        path.write_bytes(path.read_bytes()[:-9])
    assert returns_and_compiles(2) == (10, True)
    assert returns_and_compiles(2) == (10, False)


@pytest.mark.slow
def test_commands_that_call_a_kept_program_with_several_shapes(tmp_path):
    log = ifdd.record(ifdd.envs.make("inventory"), steps=3000)
    log.to_csv(tmp_path / "log.csv", index=False)
    for words, said in (
        ("fit log.csv --discount 0.9 --no-model --out o", "stock"),
        ("explain o --simplify --leaves 4", "leaves"),
    ):
        command = [sys.executable, "-m", "ifdd_jax", *words.split()]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0 and said in done.stdout, done.stderr


def test_importing_changes_no_setting_and_touches_no_device():
    script = """
import sys, jax
before = dict(jax.config.values)
from ifdd_jax import *
import ifdd_jax.experiments.cli
ifdd_jax.experiments.cli.commands.parser()
del envs
assert before == jax.config.values
assert not {"numba", "matplotlib", "gymnasium", "gymnax", "pandas", "tqdm"} & set(sys.modules)
jax.config.update("jax_num_cpu_devices", 3)  # This is refused once a backend exists.
try:
    import envs
except ImportError as error:
    print(error)
"""
    result = subprocess.run(
        [sys.executable, "-c", script], cwd=ROOT, capture_output=True, text=True
    )
    assert "ifdd_jax.envs" in result.stdout, result.stderr
