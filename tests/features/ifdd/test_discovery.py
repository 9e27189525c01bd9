import collections
import itertools

import numpy as np
import pytest
from helpers import reference
from hypothesis import given
from hypothesis import strategies as st

import ifdd_jax as ifdd
from ifdd_jax.features.base import Records
from ifdd_jax.features.ifdd import host_loops, on_device, on_host
from ifdd_jax.reference import PlainIFDD

MODULES = on_host, on_device
BOTH = pytest.mark.parametrize("on_device", [False, True], ids=["host", "device"])


@BOTH
@pytest.mark.parametrize("relevance", ["absolute", "plus"])
@pytest.mark.parametrize("domain", ["pendulum", "blocksworld", "surveillance"])
def test_the_recorded_learners_are_reproduced(domain, relevance, on_device):
    data = reference(f"replay_{domain}_{relevance}")
    features = ifdd.IFDD(
        data["threshold"], relevance=relevance, on_device=on_device, max_features=512
    )
    agent = ifdd.Agent(
        features, step_size=data["step_size"], normalize=False, discount=data["discount"]
    )
    learner = ifdd.Learner(data["sizes"], data["num_actions"], agent)
    first, errors = np.cumsum([0, *data["sizes"][:-1]]), []
    for t, (now, action, reward, then, next_action, ended, over) in enumerate(data["stream"]):
        if t % 100 == 0:
            assert learner.policy().active(now - first) == sorted(data["phi"][t])
        transition = now - first, action, reward, then - first, next_action
        errors.append(learner.update(*transition, ended, over and not ended))
    np.testing.assert_allclose(errors, data["td_error"], rtol=1e-4, atol=1e-4)
    assert learner.features == [tuple(feature) for feature in data["features"]]
    np.testing.assert_allclose(learner.weights, data["weights"], rtol=1e-4, atol=1e-4)
    steps = [t + 1 for t, found in enumerate(data["discovered"]) for _ in found]
    assert learner.policy().describe()["step"][sum(data["sizes"]) :] == steps


def small_learner(threshold, **options):
    features = ifdd.IFDD(threshold, **{"max_features": 256, "max_candidates": 1024} | options)
    return ifdd.Learner([2, 3, 2, 2], 2, ifdd.Agent(features, step_size=0.25, discount=0.9))


OBSERVATIONS = st.tuples(*(st.integers(-1, size - 1) for size in [2, 3, 2, 2]))


@given(st.lists(st.tuples(OBSERVATIONS, st.integers(0, 1), st.integers(-8, 8)), max_size=25))
def test_a_discovery_leaves_q_unchanged_in_its_state(transitions):
    learner = small_learner(3.0)
    for obs, action, reward in transitions:
        expected = learner.policy().q_values(obs).copy()
        error = learner.update(obs, action, reward, None, None, True)
        expected[action] += 0.25 * error * (max(obs) >= 0)
        np.testing.assert_allclose(learner.policy().q_values(obs), expected, atol=1e-5)


@BOTH
def test_conjunctions_with_the_same_hash_are_told_apart(monkeypatch, on_device):
    for module in MODULES:
        monkeypatch.setattr(module, "hash_values", lambda x: (x[..., 0] * 0).astype(np.uint32))
    learner = small_learner(9.0, on_device=on_device, max_features=255)
    plain, generator = PlainIFDD([2, 3, 2, 2], 2, 9.0, 0.9), np.random.default_rng(0)
    for obs, reward in zip(
        generator.integers([2, 3, 2, 2], size=(200, 4)), generator.normal(size=200), strict=True
    ):
        learner.update(obs, 0, reward, None, None, True)
        plain.update(obs, 0, reward, 0.25)
    assert learner.features == plain.features and max(map(len, plain.features)) == 4


def test_the_pairs_of_wide_transitions_pass_in_order_although_they_queue_in_parts():
    width, generator = 70, np.random.default_rng(0)
    assert width * (width - 1) // 2 > host_loops.PART
    active = (2 * np.arange(width) + generator.integers(2, size=(9, width))).astype(np.int32)
    features = ifdd.IFDD(np.array([2.5]), max_features=9000, max_candidates=10_000)
    host = features.host((2,) * width, np.zeros((1, 2), np.uint32), None)
    host.take_in(Records(active[None], np.ones((1, 9), np.float32)), 0, 9)
    visits, expected = collections.Counter(), []
    for t, phi in enumerate(active.tolist()):
        visits.update(pairs := list(itertools.combinations(phi, 2)))
        expected += [(*pair, t + 1) for pair in pairs if visits[pair] == 3]
    book = host.state()
    found = np.column_stack([book.parents[0], book.born[0]])[2 * width :]
    assert len(expected) > 3000 and list(map(tuple, found.tolist())) == expected


@pytest.mark.slow
def test_512_variables_and_4096_initial_features():
    agent = ifdd.Agent(ifdd.IFDD(1.5, max_features=4200), step_size=0.0, discount=0.9)
    learner, first = ifdd.Learner([8] * 512, 2, agent), np.zeros(512, int)
    second = np.ones(512, int)
    second[[3, 300, 511]] = 0  # Only these three pairs are seen twice.
    for obs in (first, second):
        learner.update(obs, 0, 1.0, None, None, True)
    assert learner.features[4096:] == list(itertools.combinations([24, 2400, 4088], 2))
    active = learner.policy().active(first)
    assert len(active) == 511 and active[-1] == 4098


@BOTH
@pytest.mark.parametrize(
    ("setting", "room", "found"), [("max_features", 11, 2), ("max_candidates", 3, 3)]
)
def test_a_full_dictionary_warns_and_keeps_learning(setting, room, found, on_device):
    learner = small_learner(0.5, on_device=on_device, **{setting: room})
    with pytest.warns(ifdd.TrainingWarning, match=setting):
        learner.update([0, 0, 0, 0], 0, 1.0, None, None, True)
    assert learner.update([0, 0, 0, 0], 0, 1.0, None, None, True) == 0.75
    assert learner.full and len(learner.features) == 9 + found


@BOTH
def test_discovery_ends_at_until(on_device):
    learner = small_learner(0.5, until=1, on_device=on_device)
    learner.update([0, 0, -1, -1], 0, 1.0, None, None, True)
    learner.update([1, 1, -1, -1], 0, 1.0, None, None, True)
    assert learner.features[9:] == [(0, 2)]
