import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import keys

import ifdd_jax as ifdd

Q, LEGAL = jnp.array([1.0, 9.0, 2.0, 2.0, 0.0]), jnp.array([True, False, True, True, True])
BOLTZMANN = np.exp(np.asarray(Q) / 2) * np.asarray(LEGAL)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, [0, 0, 0.5, 0.5, 0]),
        ({"epsilon": 0.4}, [0.1, 0, 0.4, 0.4, 0.1]),
        ({"temperature": 2.0}, BOLTZMANN / BOLTZMANN.sum()),
        ({"temperature": 1e-30}, [0, 0, 0.5, 0.5, 0]),
    ],
)
def test_actions_follow_their_distribution(options, expected):
    actions = jax.vmap(lambda key: ifdd.choose_action(key, Q, LEGAL, **options))(keys(50_000))
    shares = np.bincount(actions, minlength=5) / len(actions)
    np.testing.assert_allclose(shares, expected, atol=0.01)
    assert shares[1] == 0
