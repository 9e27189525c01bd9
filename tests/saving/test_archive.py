import json
import os

import numpy as np
import pytest
from helpers import Bits, assert_same, keys

import ifdd_jax as ifdd
from ifdd_jax.saving import archive, trimming

AGENT = ifdd.Agent(ifdd.IFDD(5.0), epsilon=0.5)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("saved") / "run.npz"
    return path, ifdd.train(Bits(), AGENT, keys(4), steps=1000, save=path)


def test_a_loaded_run_is_the_saved_one(saved):
    path, run = saved
    loaded = ifdd.load(path)
    assert_same(loaded, run, skip=())
    assert loaded.agent == run.agent and str(loaded) == str(run)
    assert (
        loaded.policy(3).evaluate(Bits()).returns.tolist()
        == run.policy(3).evaluate(Bits()).returns.tolist()
    )
    assert all(np.load(path, allow_pickle=False)[name].dtype != object for name in np.load(path))
    assert os.listdir(path.parent) == ["run.npz"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "features", [ifdd.Tabular(), ifdd.IFDD(3.0, on_device=True)], ids=["tabular", "ifdd"]
)
def test_more_steps_get_larger_tables_and_the_same_result(features, tmp_path):
    env, options = ifdd.envs.BlocksWorld(), {"eval_episodes": 0, "checkpoints": 1}
    agent, steps = ifdd.Agent(features), 3000 if isinstance(features, ifdd.Tabular) else 70_000
    short = ifdd.train(env, agent, keys(1), steps=900, save=tmp_path / "r", **options)
    resumed = ifdd.train(
        env, agent, keys(1), steps=steps, save=tmp_path / "r", resume=True, **options
    )
    assert resumed.weights.shape[1] > short.weights.shape[1]
    assert_same(resumed, ifdd.train(env, agent, keys(1), steps=steps, **options))


def with_version(source, path):
    arrays = dict(np.load(source))
    header = json.loads(arrays["header"].tobytes()) | {"version": 99}
    np.savez(path, **arrays | {"header": np.frombuffer(json.dumps(header).encode(), np.uint8)})


def flipped(source, path):
    data = bytearray(source.read_bytes())
    data[200] ^= 1
    path.write_bytes(data)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda source, path: path.write_bytes(source.read_bytes()[:-200]), "truncated"),
        (lambda source, path: path.write_bytes(b""), "truncated"),
        (flipped, "damaged"),
        (lambda source, path: path.write_text("a,b\n1,2\n"), "not saved by ifdd_jax"),
        (lambda source, path: np.savez(path, weights=np.ones(3)), "not saved by ifdd_jax"),
        (lambda source, path: np.savez(path, header=np.array([{}])), "not saved by ifdd_jax"),
        (with_version, "version 99.*upgrade"),
    ],
)
def test_a_bad_file_is_refused_and_untouched(make, cause, saved, tmp_path):
    make(saved[0], path := tmp_path / "bad.npz")
    before = path.read_bytes()
    with pytest.raises(ValueError, match=cause):
        ifdd.load(path)
    with pytest.raises(ValueError, match=cause):
        ifdd.train(Bits(), AGENT, keys(4), steps=1000, save=path, resume=True)
    assert path.read_bytes() == before


@pytest.mark.parametrize(
    ("change", "named"),
    [
        (
            {"agent": AGENT.replace(step_size=0.2, threshold=6)},
            r"threshold \(was 5.0, now 6.0\), step_size",
        ),
        ({"agent": AGENT.replace(features=ifdd.Initial())}, "was IFDD, now Initial"),
        ({"env": Bits(horizon=9)}, "horizon"),
        ({"keys": keys(4, seed=1)}, "keys"),
        ({"keys": keys(5)}, "seeds"),
        ({"num_envs": 2}, "num_envs"),
        ({"steps": 999}, "steps"),
        ({"resume": False}, "exists"),
    ],
)
def test_a_resume_with_changed_settings_is_refused(change, named, saved):
    before = saved[0].read_bytes()
    call = {"env": Bits(), "agent": AGENT, "keys": keys(4), "steps": 1000, "resume": True}
    with pytest.raises((ValueError, FileExistsError), match=named):
        ifdd.train(**call | change, save=saved[0])
    assert saved[0].read_bytes() == before


def test_a_failed_save_keeps_the_old_file(saved, monkeypatch):
    path, run = saved
    before = path.read_bytes()

    def full_disk(file, array, **options):
        file.write(b"PK")
        raise OSError("no space left")

    monkeypatch.setattr(np.lib.format, "write_array", full_disk)
    with pytest.raises(OSError, match="no space"):
        run.save(path)
    assert path.read_bytes() == before and os.listdir(path.parent) == ["run.npz"]


def test_spooled_arrays_read_and_save_as_whole_ones_do(saved, tmp_path, monkeypatch):
    path, run = saved
    monkeypatch.setattr(trimming, "SMALL", 100)
    with archive.opened(path, spool=True) as (header, arrays):
        spooled = ifdd.Run.from_saved(header, arrays)
    weights = arrays["model.weights"]
    assert isinstance(weights, trimming.Spooled)
    for index in 2, slice(1, 3), np.array([3, 0, 3]), (1, 5):
        np.testing.assert_array_equal(weights[index], run.weights[index])
    assert spooled.policy(3).features == run.policy(3).features
    np.testing.assert_array_equal(spooled.table.members, run.table.members)
    spooled.save(tmp_path / "again.npz")
    assert_same(ifdd.load(tmp_path / "again.npz"), run, skip=())
