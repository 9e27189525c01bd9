import itertools

import numpy as np
import pytest
from helpers import Bits, assert_same, keys

import ifdd_jax as ifdd


def learner(features, sizes, **options):
    return ifdd.Learner(sizes, 1, ifdd.Agent(features, step_size=0.5, discount=0.5, **options))


def teach(one, obs, reward):
    return one.update(obs, 0, reward, None, None, True)


def q(one, obs):
    return float(one.policy().q_values(obs)[0])


def test_initial_features_share_an_update():
    one = learner(ifdd.Initial(), [2, 2])
    teach(one, [0, 1], 8)
    assert one.weights.ravel().tolist() == [2, 0, 0, 2]
    assert [q(one, obs) for obs in ([0, 1], [0, 0], [1, 0])] == [4, 2, 0]


def test_a_table_shares_nothing_and_says_when_it_is_full():
    one = learner(ifdd.Tabular(max_features=2), [2, 2], initial_value=2)
    teach(one, [0, 1], 8)
    assert (q(one, [0, 1]), q(one, [0, 0])) == (5, 2)
    assert one.update([1, 1], 0, 1, [0, 1], 0, False) == 1 + 0.5 * 5 - 2
    assert one.features == [(0, 3), (1, 3)]
    with pytest.warns(ifdd.TrainingWarning, match="max_features=2"):
        teach(one, [0, 0], 8)
    assert one.weights.ravel().tolist() == [5, 2.75]


def test_atc_splits_where_the_halves_differ_most():
    one = learner(ifdd.ATC(patience=2, max_features=2), [4, 4])
    assert teach(one, [0, 0], 2) == 2  # a new low; the tile is 1, as are both lower halves
    assert teach(one, [0, 3], 9) == 8  # the tile is 5; the halves are 5, 0 and 1, 4.5
    assert len(one.weights) == 1
    assert teach(one, [1, 0], 9) == 4  # the halves are 7, 0 and 5, 4.5: split the first variable
    assert one.weights.ravel().tolist() == [7, 0]
    assert one.policy().describe()["name"] == ["x0=0…1", "x0=2…3"]
    assert (q(one, [1, 3]), q(one, [2, 0])) == (7, 0)
    with pytest.warns(ifdd.TrainingWarning, match="max_features=2"):
        for reward in (7, 20, 40):
            teach(one, [0, 0], reward)


def test_sdm_weighs_locations_by_similarity():
    # With N = 2 locations may not overlap at all, so only those at the visited states are added.
    one = learner(ifdd.SDM(radius=0.4, min_active=2), [10])  # β = 4
    teach(one, [0], 8)
    teach(one, [4], 0)
    assert one.policy().describe()["name"][:2] == ["near x0≈0.0", "near x0≈4.0"]
    assert q(one, [1]) == pytest.approx(0.75 * 4)
    assert teach(one, [1], 11) == pytest.approx(8)
    np.testing.assert_allclose(one.weights.ravel()[:2], [4 + 0.75 * 4, 0.25 * 4], rtol=1e-6)


def test_a_full_sdm_merges_a_location_with_its_neighbour():
    one = learner(ifdd.SDM(radius=0.02, min_active=2, max_features=3), [100])
    for place, reward in ((0, 4), (10, 8), (90, 0)):
        teach(one, [place], reward)
    with pytest.warns(ifdd.TrainingWarning, match="max_features=3"):
        teach(one, [50], 2)
    assert [q(one, [x]) for x in (0, 5, 10, 50)] == pytest.approx([0, 3, 0, 1])


def test_sdm_keeps_its_locations_apart():
    one = learner(ifdd.SDM(radius=0.3, min_active=4), [10, 10])
    for obs in np.random.default_rng(0).integers(10, size=(50, 2)):
        teach(one, obs, 1)
    places = np.asarray(one.policy().table.places).T[: len(one.weights)]
    assert len(places) > 12
    assert min(abs(a - b).max() for a, b in itertools.combinations(places, 2)) >= 1 / 3 - 1e-6


@pytest.mark.slow
def test_random_conjunctions_match_ifdd_in_number_only():
    agent = ifdd.Agent(ifdd.IFDD(12.0, every=16), epsilon=0.5)
    found = ifdd.train(Bits(), agent, keys(3), steps=400, eval_episodes=0)
    drawn = ifdd.train(
        Bits(),
        agent.replace(features=ifdd.Random(agent.features)),
        keys(3),
        steps=400,
        eval_episodes=0,
    )
    np.testing.assert_array_equal(drawn.feature_counts, found.feature_counts)
    policy = drawn.policy(0)
    features = policy.features
    assert 12 < len(features) == len(set(features)) and features != found.policy(0).features
    for feature in range(6, len(features)):
        g, h = policy.parents(feature)
        assert features[feature] == tuple(sorted(features[g] + features[h]))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("features", "solves"),
    [
        (ifdd.IFDD(5.0, every=32), True),
        (ifdd.IFDD(5.0, every=32, on_device=True), True),
        (ifdd.Random(ifdd.IFDD(5.0, every=32)), True),
        (ifdd.Tabular(), True),
        (ifdd.ATC(patience=10), True),
        (ifdd.SDM(max_features=64), True),
        (ifdd.Initial(), False),
    ],
    ids=lambda x: type(x).__name__,
)
def test_every_method_learns_and_resumes_exactly(features, solves, tmp_path):
    """With every option on. Parity is the one thing that the initial features cannot represent."""
    agent = ifdd.Agent(features, rule="q_learning", epsilon=0.5, initial_value=1.0)
    agent = agent.replace(
        trace_decay=0.3, decay_steps=3000, final_step_size=0.02, final_epsilon=0.2
    )
    options = {"num_envs": 2, "checkpoints": 1, "eval_episodes": 200}
    whole = ifdd.train(Bits(), agent, keys(2), steps=3000, **options)
    assert (whole.returns.mean() > 3.2) == solves  # The best is 3.5.
    for steps in (1010, 3000):
        resumed = ifdd.train(
            Bits(), agent, keys(2), steps=steps, save=tmp_path / "r", resume=True, **options
        )
    assert_same(resumed, whole)
    assert resumed.checkpoints == (1010, 3000)
    np.testing.assert_array_equal(resumed.returns[:, 1:], whole.returns)
    assert whole.policy().explain([1, 0, 0])["Q[1]"][-1] == whole.policy().q_values([1, 0, 0])[1]
