from types import SimpleNamespace

import jax
import numpy as np
import pytest
from helpers import Bits, Shelf, keys

import ifdd_jax as ifdd
from ifdd_jax._backend import defaults, fusion
from ifdd_jax._backend.threads import each

GPU = SimpleNamespace(platform="gpu")


@pytest.fixture
def beside_a_gpu(monkeypatch):
    """A machine with two cores, whose default backend seems to be a GPU. Returns its CPUs."""
    cpus = jax.local_devices(backend="cpu")
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    monkeypatch.setattr(
        jax, "local_devices", lambda backend="gpu": {"cpu": cpus, "gpu": [GPU]}[backend]
    )
    monkeypatch.setattr(defaults, "cores", lambda: 2)
    with jax.default_device(None):
        yield cpus


def test_only_many_seeds_go_to_an_accelerator(beside_a_gpu, monkeypatch):
    assert defaults.default_devices(511) == beside_a_gpu and defaults.default_devices(512) == [GPU]
    with jax.default_device("gpu"):
        assert defaults.default_devices(1) == [GPU]
    monkeypatch.setattr(defaults, "cpus", list)
    assert defaults.default_devices(1) == [GPU]


def test_small_work_beside_a_gpu_has_the_loops_of_a_cpu(beside_a_gpu):
    assert fusion.fixed_loops() and not defaults.near_host(fusion.fixed_loops)()


def test_threads_keep_the_callers_default_device():
    with jax.default_device("cpu"):
        assert each(lambda _: jax.default_device.value, range(2), 2) == ["cpu", "cpu"]


@pytest.mark.skipif(jax.default_backend() == "cpu", reason="it needs an accelerator")
@pytest.mark.parametrize("learner", ["train", "solve"])
def test_either_kind_of_device_can_be_asked_for(learner):
    def result(devices):
        given = {"steps": 1200, "eval_episodes": 2, "devices": devices}
        if learner == "solve":
            return ifdd.solve(Shelf(), keys(2), model=False, **given).returns[:, -1]
        return ifdd.train(Bits(), ifdd.Agent(ifdd.IFDD(5.0)), keys(2), **given).weights

    np.testing.assert_allclose(result(jax.devices("cpu")), result(jax.devices()), 0.1, 1e-4)
