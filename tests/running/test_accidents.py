"""Ordinary accidents with values, files and machines."""

import copy
import dataclasses
import json
import os
import pickle
import signal

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import Bits, Constant, assert_same, keys

import ifdd_jax as ifdd
from ifdd_jax._backend.keys import raw_keys
from ifdd_jax.experience.simulator import Simulator
from ifdd_jax.experiments.cli import commands as cli
from ifdd_jax.experiments.cli import flags, folder, targets
from ifdd_jax.running.interrupts import Terminated

AGENT = ifdd.Agent(ifdd.IFDD(5.0), epsilon=0.5)
COMMAND = "train helpers:Bits --threshold 5 --steps 1000 --out"


def test_code_is_shared_only_by_environments_that_compute_the_same():
    prices = np.ones(2000, np.float32)

    class Priced(Constant):
        def step(self, key, state, action):
            return state, jnp.asarray(prices)[state[0]], False

    first, again = Simulator(Priced()), Simulator(Priced())
    prices[1000] = 2  # The text of a trace leaves this out.
    assert first == again != Simulator(Priced())


def test_a_policy_is_matched_by_name_or_refused():
    def changed(**attributes):
        return type("Changed", (Bits,), attributes)()

    learner = ifdd.Learner(Bits.variables, ["no", "yes"], AGENT.replace(discount=0.5))
    learner.update([1, -1, -1], 1, 1.0, None, None, True)
    learner.update([0, -1, -1], 0, 1.0, None, None, True)

    def step(self, key, state, action):  # It pays for saying yes exactly if `a`, which is last.
        return self.reset(key), 1.0 * (state[2] != action), False

    turned = changed(variables=Bits.variables[::-1], action_names=("yes", "no"), step=step)
    assert learner.policy().evaluate(turned, episodes=5).returns.tolist() == [7] * 5
    wider = ifdd.Variable("a", 3), *Bits.variables[1:]
    for env, named in [(changed(variables=wider), "size"), (changed(action_names="lr"), "action")]:
        with pytest.raises(ValueError, match=named):
            learner.policy().evaluate(env)


def test_values_as_people_write_them(tmp_path):
    args = cli.parser().parse_args(
        ["train", "rescue", "--preset", "best", "--trace-length", "None"]
    )
    assert flags.read_experiment(args)[1].agent.trace_length is None
    (tmp_path / "mine.py").write_text("from helpers import Bits as Mine")
    assert targets.environment(f"{tmp_path}/mine.py:Mine", {}, {}) == Bits()
    words = raw_keys(jax.random.split(jax.random.key(0, impl="rbg"), 3))
    assert len(set(map(tuple, words.tolist()))) == 3


def test_a_state_may_be_empty_and_long_sums_do_not_drift():
    @dataclasses.dataclass(frozen=True)
    class Bandit(Constant):
        def reset(self, key):
            return ()

        def observe(self, state):
            return jnp.zeros(2, jnp.int32)

    env = Bandit(horizon=100_000, reward=0.1)
    run = ifdd.train(env, ifdd.Agent(ifdd.Initial()), keys(1), steps=1, eval_episodes=1)
    assert run.returns[0, 0] == pytest.approx(10_000, rel=1e-6)
    assert ifdd.check_env(env) is None and len(ifdd.record(Bandit(), steps=4)) == 4


def test_a_learner_copies_and_refuses_without_a_trace():
    learner = ifdd.Learner([3, 3], 2, ifdd.Agent(ifdd.Tabular(), discount=0.5))
    learner.update([0.0, 1.0], 1.0, 1.0, None, None, True)
    for twin in (copy.deepcopy(learner), pickle.loads(pickle.dumps(learner))):
        assert twin.update([0, 1], 1, 1.0, None, None, True) == pytest.approx(0.9)
    with pytest.raises((ValueError, AttributeError)):
        learner.weights[0] = 5
    learner = ifdd.Learner([3, 3], 2, ifdd.Agent(ifdd.Tabular(), step_size=1e9, discount=0.5))
    with pytest.raises(FloatingPointError):
        learner.update([2, 2], 0, 1.0, [1, 1], 0, False)
    assert len(learner.weights) == learner.steps == 0


def test_the_initial_value_holds_when_variables_are_absent():
    learner = ifdd.Learner([2, 2, 2], 2, AGENT.replace(initial_value=6, discount=0.5))
    assert learner.policy().q_values([1, -1, -1]).tolist() == [6, 6]


def test_sigterm_saves_a_run_that_resumes(tmp_path):
    def train(**options):
        return ifdd.train(Bits(), AGENT, keys(4), steps=1000, **options)

    with pytest.raises(Terminated):
        train(save=tmp_path / "r", callback=lambda run: os.kill(os.getpid(), signal.SIGTERM))
    assert 100 <= ifdd.load(tmp_path / "r").steps <= 200
    assert_same(train(save=tmp_path / "r", resume=True), train(), skip=())


def test_a_folder_keeps_its_results_through_a_rival_and_a_full_disk(
    ifdd_command, tmp_path, monkeypatch
):
    assert ifdd_command(COMMAND, tmp_path)[0] == 0
    before = [(tmp_path / name).read_bytes() for name in folder.FILES]
    with folder.locked(tmp_path):
        status, _, err = ifdd_command(COMMAND, tmp_path, "--overwrite")
    assert status == 2 and "another job" in err

    def full_disk(descriptor):
        raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", full_disk)
        assert "No space" in ifdd_command(COMMAND, tmp_path, "--overwrite --seed 1")[2]
    assert [(tmp_path / name).read_bytes() for name in folder.FILES] == before
    assert ifdd_command(COMMAND, tmp_path, "--overwrite --seed 1")[0] == 0
    assert json.loads((tmp_path / "summary.json").read_text())["seed"] == 1


def test_a_save_goes_through_a_symlink_and_a_header_cannot_claim_much(tmp_path):
    (link := tmp_path / "link.npz").symlink_to(tmp_path / "real.npz")
    ifdd.Learner([3, 3], 2, ifdd.Agent(ifdd.Tabular(), discount=0.5)).save(link)
    arrays = dict(np.load(tmp_path / "real.npz"))
    header = json.loads(arrays["header"].tobytes())
    header["shapes"]["model.weights"][1] = 10**9
    for damaged in (header, header | {"problem": None}):
        np.savez(link, **arrays | {"header": np.frombuffer(json.dumps(damaged).encode(), np.uint8)})
        with pytest.raises(ValueError, match="damaged"):
            ifdd.load(link)
    assert link.is_symlink()
