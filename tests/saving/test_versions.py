"""The files in `data/` stand for those that users have. Never regenerate them."""

import dataclasses
import json
import shutil

import numpy as np
import pytest
from helpers import DATA, keys

import ifdd_jax as ifdd
from ifdd_jax import settings

FOLDER = DATA / "version1"
EXPECTED = json.loads((FOLDER / "expected.json").read_text())
ROOM = {"max_features": 200, "max_candidates": 2000}
TRACES = {"rule": "q_learning", "trace_decay": 0.5, "trace_length": 3, "initial_value": 0.1}
AGENTS = {
    "host": ifdd.Agent(ifdd.IFDD(1.0, **ROOM), n0=100),
    "device": ifdd.Agent(ifdd.IFDD(0.1, relevance="plus", on_device=True, **ROOM), **TRACES),
    "initial": ifdd.Agent(ifdd.Initial(), step_size=[0.1, 0.2], temperature=0.05),
    "tabular": ifdd.Agent(ifdd.Tabular(max_features=200)),
    "random": ifdd.Agent(ifdd.Random(ifdd.IFDD(1.0, **ROOM))),
    "atc": ifdd.Agent(ifdd.ATC(patience=5, max_features=400)),
    "sdm": ifdd.Agent(ifdd.SDM(max_features=128)),
    "gym": ifdd.Agent(ifdd.IFDD(20.0, **ROOM)),
}
pytestmark = pytest.mark.filterwarnings("ignore::ifdd_jax.TrainingWarning")


def assert_values(policy, name):
    states = np.random.default_rng(0).integers(0, 4, (12, 4))
    found = [policy.q_values(state) for state in states]
    np.testing.assert_allclose(found, EXPECTED[name][0], rtol=1e-4, atol=1e-5)


def resumed(name, folder, agent=None):
    env = ifdd.envs.BlocksWorld(num_blocks=4)
    if name == "gym":
        env = ifdd.from_gymnasium("CartPole-v1", bins=4, bounds={1: (-2, 2), 3: (-2, 2)})
    path = shutil.copy(FOLDER / f"{name}.npz", folder)
    options = {"checkpoints": 1, "eval_episodes": 2, "save": path, "resume": True}
    return ifdd.train(env, agent or AGENTS[name], keys(2), steps=1540, **options)


@pytest.mark.parametrize("name", AGENTS)
def test_every_kind_of_run_opens(name):
    run = ifdd.load(FOLDER / f"{name}.npz")
    assert_values(run.policy(1), name)
    assert [run.returns.tolist(), run.feature_counts.tolist()] == EXPECTED[name][1:]


@pytest.mark.parametrize(
    "name", [n if n == "host" else pytest.param(n, marks=pytest.mark.slow) for n in AGENTS]
)
def test_every_kind_of_run_resumes_and_keeps_the_names_of_its_arrays(name, tmp_path):
    run = resumed(name, tmp_path)
    assert_values(run.policy(1), f"{name}, resumed")
    assert run.arrays.keys() >= ifdd.load(FOLDER / f"{name}.npz").arrays.keys()


def test_a_learner_opens_and_goes_on():
    learner, random = ifdd.load(FOLDER / "learner.npz"), np.random.default_rng(2)
    assert_values(learner.policy(), "learner")
    for obs, after in (random.integers(0, 4, (2, 4)) for _ in range(60)):
        learner.update(obs, int(obs[2] % 2), float(obs[0] == obs[1]), after, 0, False)
    assert_values(learner.policy(), "learner, resumed")


def test_a_setting_that_is_newer_than_the_file_takes_its_default(tmp_path, monkeypatch):
    monkeypatch.setitem(settings._OURS, "Agent", ifdd.Agent)  # Puts ours back afterwards.

    @dataclasses.dataclass(frozen=True, eq=False)
    class Later(ifdd.Agent, saved_as="Agent"):
        novelty: float = settings.number(0.5, "a setting of a later release")

    agent = Later(AGENTS["host"].features, n0=100)
    assert_values(resumed("host", tmp_path, agent).policy(1), "host, resumed")
    with pytest.raises(ValueError, match=r"novelty \(was 0.5, now 1.0\)"):
        resumed("host", tmp_path, agent.replace(novelty=1))


@pytest.mark.slow
def test_names_and_checkpoints_survive(tmp_path):
    run = ifdd.load(DATA / "run_v1.npz")
    expected, policy = json.loads((DATA / "run_v1.json").read_text()), run.policy(1)
    assert run.returns.tolist() == expected["returns"]
    assert policy.describe()["name"] == expected["names"]
    np.testing.assert_allclose(policy.q_values([0, 0, 2, 3]), expected["q"], rtol=1e-6)
    path = shutil.copy(DATA / "run_v1.npz", tmp_path)
    env, agent = ifdd.envs.BlocksWorld(num_blocks=4), ifdd.Agent(ifdd.IFDD(2.0), n0=1000)
    longer = ifdd.train(env, agent, keys(2), steps=4000, save=path, resume=True)
    assert longer.policy(1).features[: len(policy.features)] == policy.features
    assert longer.checkpoints[:10] == run.checkpoints and longer.steps == 4000
