import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ifdd_jax as ifdd
from ifdd_jax.features.ifdd.conjunctions import BLOCK, Conjunctions
from ifdd_jax.features.weights import Weights

SIZES = (3, 2, 4, 2, 3, 2)
FIRST = np.cumsum([0, *SIZES[:-1]])
STATES = np.array(list(itertools.product(*(range(-1, size) for size in SIZES))))
POSSIBLE = [tuple((FIRST + s)[s >= 0].tolist()) for s in STATES if (s >= 0).sum() > 1]


@jax.jit
def build_and_activate(members, count, states):
    """`feature_table`, with one shape for all examples so that it compiles once."""
    empty = Conjunctions.empty(SIZES, sum(SIZES) + len(members))
    table = empty.replace(members=empty.members.at[sum(SIZES) :].set(members))
    own = jnp.tile(sum(SIZES) + jnp.arange(len(members))[:, None], (1, 2))
    table, _ = table.publish(Weights(jnp.zeros((table.capacity, 1)), {}), own, own[:, 0], 0, count)
    tables = table, table.replace(line=None, allowed=None, roles=None, up_to=None).reindexed()
    return [jax.vmap(ifdd.activate, (None, 0))(each, states).index for each in tables]


@given(st.integers(0, 2**31), st.sampled_from([0, 1, 5, 33, 100, BLOCK, BLOCK + 1, 3 * BLOCK]))
def test_activation_agrees_with_brute_force(seed, count):
    generator = np.random.default_rng(seed)
    chosen = generator.permutation(len(POSSIBLE))[: 3 * BLOCK]
    members = STATES[(STATES >= 0).sum(1) > 1][chosen].astype(np.int8)
    states = generator.permutation(STATES)[:20]
    features = [(f,) for f in range(sum(SIZES))] + [POSSIBLE[i] for i in chosen[:count]]
    grown, rebuilt = np.asarray(build_and_activate(members, count, states))
    np.testing.assert_array_equal(grown, rebuilt)
    for state, index in zip(states, grown, strict=True):
        expected = ifdd.reference.activate(features, (FIRST + state)[state >= 0].tolist())
        assert sorted(index[index >= 0]) == expected


@pytest.mark.parametrize("variables", [5, 24, 70])  # 24 take several numbers, and 70 words.
def test_the_accelerators_search_agrees_with_brute_force(variables, monkeypatch):
    generator = np.random.default_rng(variables)
    subsets = (generator.permutation(variables)[: generator.integers(2, 5)] for _ in range(300))
    found = (tuple(sorted((2 * s + generator.integers(2, size=len(s))).tolist())) for s in subsets)
    conjunctions = list(dict.fromkeys(found))
    table = ifdd.feature_table([2] * variables, conjunctions)
    features = [(f,) for f in range(2 * variables)] + conjunctions
    states = generator.choice([-1, 0, 1], (40, variables), p=[0.1, 0.45, 0.45])
    monkeypatch.setenv("IFDD_JAX_LOOPS", "fixed")
    activate = jax.jit(jax.vmap(lambda obs: table.activate(obs).index))
    assert "while" not in str(activate.trace(states).jaxpr)
    for state, index in zip(states, np.asarray(activate(states)), strict=True):
        initial = (2 * np.arange(variables) + state)[state >= 0].tolist()
        assert sorted(index[index >= 0]) == ifdd.reference.activate(features, initial)


def test_the_public_functions_jit_and_vmap():
    table = ifdd.feature_table([2, 2, 2], [(0, 2), (2, 4), (1, 3, 5)])
    weights = jnp.arange(9.0)[:, None] * jnp.array([[1.0, -1.0]])

    def step(obs, key):
        active = ifdd.activate(table, obs)
        q = ifdd.q_values(weights, active)
        error = ifdd.td_error(q[0], 1.0, 20.0, discount=0.5, terminated=False)
        after = ifdd.td_update(weights, active, 0, error, step_size=0.5)
        return q[0], ifdd.q_values(after, active)[0], ifdd.choose_action(key, q)

    obs = jnp.array([[0, 0, 0], [0, 0, 1], [1, 1, 1], [1, -1, -1]])
    before, after, action = jax.jit(jax.vmap(step))(obs, jax.random.split(jax.random.key(0), 4))
    assert before.tolist() == [0 + 7, 6 + 5, 8, 1]
    assert after.tolist() == [9, 11, 9.5, 6]  # halfway to the target, 11
    assert action.tolist() == [0] * 4


@pytest.mark.parametrize("conjunctions", [[(0,)], [(0, 1)], [(0, 9)], [(0, 2), (2, 0)]])
def test_impossible_conjunctions_are_refused(conjunctions):
    with pytest.raises(ValueError, match=r"conjunction|initial feature"):
        ifdd.feature_table([2, 2], conjunctions)


@pytest.mark.parametrize("variables", [4, 40])
def test_the_accelerators_search_leaves_out_the_rows_beyond_the_count(variables, monkeypatch):
    monkeypatch.setenv("IFDD_JAX_LOOPS", "fixed")
    table, obs = ifdd.feature_table([2] * variables, [(0, 2)]), jnp.zeros(variables, jnp.int32)
    assert table.activate(obs).index[:2].tolist() == [2 * variables, -1]
    assert table.replace(count=table.count - 1).activate(obs).index[:2].tolist() == [0, 2]
