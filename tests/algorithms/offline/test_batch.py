import itertools

import numpy as np
import pytest

import ifdd_jax as ifdd
from ifdd_jax.algorithms.offline.batch import sets
from ifdd_jax.algorithms.offline.batch.batch_ifdd import BatchPlus, batch_ifdd
from ifdd_jax.algorithms.offline.batch.omp_td import Bag
from ifdd_jax.features.relevance import Absolute

RANDOM = np.random.default_rng(0)
NEXT, REWARD = RANDOM.integers(5, size=(5, 2)), RANDOM.normal(size=(5, 2))
STATE, ACTION = np.indices((5, 2)).reshape(2, -1)
LOG = {  # Each pair once, followed by its next state.
    "episode": np.arange(10).repeat(2),
    "x": np.stack([STATE, NEXT.ravel()], 1).ravel(),
    "action": ACTION.repeat(2),
    "reward": REWARD.ravel().repeat(2),
}


@pytest.mark.parametrize("method", ["lstd", "lspi"])
def test_tabular_features_give_the_exact_values(method):
    exact = np.zeros((5, 2))
    for _ in range(400):
        ahead = exact.max(1) if method == "lspi" else exact[range(5), [0, 1, 0, 1, 0]]
        exact = REWARD + 0.9 * ahead[NEXT]
    policy = None if method == "lspi" else lambda row: row["x"] % 2
    run = ifdd.fit(LOG, 0.9, method=method, policy=policy, held_out=0, ridge=1e-9)
    np.testing.assert_allclose(run.policy().q_table(np.arange(5)[:, None]), exact, atol=1e-4)


def test_lspi_says_when_it_has_not_settled():
    with pytest.warns(ifdd.TrainingWarning, match="oscillated, or ran out"):
        ifdd.fit(LOG, 0.9, method="lspi", held_out=0, iterations=1)


@pytest.mark.parametrize("rule", ["plus", "absolute", "omp_td"])
def test_discovery_agrees_with_plain_python(rule):
    random, sizes = np.random.default_rng(1), (2, 3, 2)
    obs, errors = random.integers(sizes, size=(200, 3)), random.normal(size=200)
    features = [*sets.initial(sizes), ((0, 1), (2, 0))]

    def relevance(feature):
        mine = [e for x, e in zip(obs, errors, strict=True) if all(x[d] == v for d, v in feature)]
        return (
            sum(map(abs, mine)) if rule == "absolute" else abs(sum(mine)) / (len(mine) or 1) ** 0.5
        )

    if rule == "omp_td":
        bag = Bag(sizes, obs, 25)
        assert list(map(len, bag.features)) == [1] * 7 + [2] * 16 + [3] * 2
        offered, found = bag.features, bag.omp_td(errors)
    else:
        offered = {tuple(sorted({*g, *h})) for g, h in itertools.combinations(features, 2)}
        found = batch_ifdd(
            features,
            sets.matrix(sizes, obs, features),
            errors,
            BatchPlus() if rule == "plus" else Absolute(),
        )
    assert list(dict.fromkeys(found))[:12] == sorted(offered, key=relevance, reverse=True)[:12]


@pytest.mark.parametrize("method", ["batch_ifdd", "omp_td"])
def test_discovered_features_solve_what_the_initial_ones_cannot(method):
    a, b, action = np.random.default_rng(0).integers(2, size=(3, 400))
    log = {"a": a, "b": b, "action": action, "reward": 1.0 * (action == a ^ b)}
    run = ifdd.fit(log | {"terminated": [True] * 400}, 0.9, method=method, rounds=2, per_round=2)
    assert run.policy().predict([[0, 0], [0, 1], [1, 0], [1, 1]]).tolist() == [0, 1, 1, 0]
    assert run.rounds["error_norm"][-1] < 0.01 < run.rounds["error_norm"][0]
