import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import keys, reference

import ifdd_jax as ifdd
from ifdd_jax import envs

NOISE = {
    "pendulum": lambda rows: rows["force_noise"],
    "blocksworld": lambda rows: rows["dropped"],
    "surveillance": lambda r: np.stack([r["actuator_fail_draw"], r["sensor_fail_draw"]], 1) == 1,
}


@pytest.mark.parametrize("name", NOISE)
def test_every_recorded_transition_is_reproduced(name):
    data, env = reference(f"transitions_{name}"), envs.make(name)
    columns = dict(zip(data["columns"], zip(*data["rows"], strict=True), strict=True))
    masks = columns.pop("legal_actions", [range(3)] * len(data["rows"]))
    rows = {key: np.array(column) for key, column in columns.items()}
    after, reward, ended = jax.vmap(env.transition)(
        rows["state"], rows["action"], NOISE[name](rows)
    )
    np.testing.assert_allclose(after, rows["next_state"], atol=1e-5)
    np.testing.assert_allclose(reward, rows["reward"], rtol=1e-6)
    np.testing.assert_array_equal(ended, rows["terminal"])
    legal = np.asarray(jax.vmap(env.legal_actions)(rows["state"]))
    assert [np.flatnonzero(mask).tolist() for mask in legal] == [sorted(mask) for mask in masks]


def rescue_state(*uavs, rescued=()):
    return jnp.array([*uavs, *(int(node in rescued) for node in range(1, 10))])


SMOOTH = (0.5, 0.5, 0.0)  # Neither UAV stalls, and the rescue succeeds.


@pytest.mark.parametrize(
    ("before", "medic", "relay", "draws", "after", "rescued", "reward", "ended"),
    [
        ((0, 10, 0, 8, 0), 1, 4, SMOOTH, (1, 9, 0, 8, 1), [1], 0.9, False),  # one edge away
        ((0, 10, 0, 8, 0), 1, 2, (0.04, 0.5, 0), (0, 9, 2, 7, 0), [], -0.2, False),  # a stall costs
        ((0, 10, 0, 8, 0), 2, 2, (0.5, 0.04, 0.91), (2, 9, 0, 7, 0), [], -0.2, False),  # fails
        ((2, 9, 0, 7, 0), 0, 0, (0, 0, 0.89), (2, 8, 0, 6, 0), [2], 1, False),  # tried again
        ((1, 9, 0, 8, 1), 2, 0, SMOOTH, (3, 8, 0, 7, 0), [], -0.1, False),  # out of contact
        ((6, 5, 8, 0, 1), 3, 4, SMOOTH, (9, 4, 8, 0, 1), [9], 5.9, False),
        ((1, 1, 2, 1, 0), 1, 1, SMOOTH, (0, 0, 0, 0, 0), [], 9.8, True),  # both home
        ((1, 1, 2, 1, 0), 1, 4, SMOOTH, (0, 0, 2, 1, 1), [], -10.1, True),
        ((4, 1, 4, 3, 0), 0, 0, SMOOTH, (4, 0, 4, 2, 0), [4], -7, True),  # the last rescue counts
    ],
)
def test_rescue_follows_its_rules(before, medic, relay, draws, after, rescued, reward, ended):
    result = envs.Rescue().transition(rescue_state(*before), medic + 4 * relay, jnp.array(draws))
    assert result[0].tolist() == rescue_state(*after, rescued=rescued).tolist()
    assert (float(result[1]), bool(result[2])) == (pytest.approx(reward), ended)


def test_rescue_pays_for_a_node_once():
    state = rescue_state(1, 5, 1, 5, 0, rescued=[1])
    assert envs.Rescue().transition(state, 0, jnp.array(SMOOTH))[1] == 0


@pytest.mark.parametrize(
    ("state", "medic", "relay"),
    [
        ((0, 10, 0, 8, 0), [0, 1, 2], [0, 1, 2, 4]),
        ((1, 9, 4, 3, 1), [0, 1, 2, 3], [0, 4]),
        ((9, 2, 4, 0, 0), [0, 1, 2], [4]),
    ],
)
def test_rescue_masks(state, medic, relay):
    legal = envs.Rescue().legal_actions(rescue_state(*state))
    assert np.flatnonzero(legal).tolist() == [m + 4 * r for r in relay for m in medic]


def test_noise_has_the_stated_distributions():
    def draws(env):
        return np.asarray(jax.vmap(env.noise)(keys(40_000)), float).reshape(40_000, -1)

    assert draws(envs.BlocksWorld()).mean() == pytest.approx(0.3, abs=0.01)
    failures = draws(envs.Surveillance())
    np.testing.assert_allclose(failures.mean(0), 0.05, atol=0.005)
    np.testing.assert_allclose(np.corrcoef(failures.T), np.eye(6), atol=0.02)
    quantiles = np.quantile(draws(envs.Pendulum()), [0, 0.25, 0.5, 1])
    np.testing.assert_allclose(quantiles, [-10, -5, 0, 10], atol=0.2)


def test_pendulum_bins():
    states = jnp.array([[-np.pi / 2, 2.0], [0.01, -0.01], [1.5, -1.7]])
    assert jax.vmap(envs.Pendulum().observe)(states).tolist() == [[0, 19], [10, 9], [19, 1]]


@pytest.mark.parametrize(
    ("name", "pairs"), [("surveillance", 147_197_952), ("rescue", 202_752_000)]
)
def test_state_action_pairs(name, pairs):
    env = envs.make(name)
    assert np.prod([variable.size for variable in env.variables]) * env.num_actions == pairs


@pytest.mark.parametrize(
    "env",
    [
        envs.Pendulum(bins=7),
        envs.BlocksWorld(num_blocks=7),
        envs.Surveillance(num_uavs=4, fuel=6),
        envs.Rescue(neighbours=[[1], [0, 2], [1]], victims=[0, 1, 2], success=[0, 1, 1]),
    ],
)
def test_other_sizes_keep_the_contract(env):
    ifdd.check_env(env, steps=40)
    assert len(env.action_names) == env.num_actions


@pytest.mark.parametrize(
    ("name", "options", "named"),
    [
        ("pong", {}, "unknown domain 'pong'"),
        ("blocksworld", {"num_blocks": 1}, "num_blocks"),
        ("surveillance", {"num_uavs": 40}, "num_uavs"),
        ("pendulum", {"discount": float("nan")}, "discount"),
        ("rescue", {"victims": [1]}, "victims"),
    ],
)
def test_impossible_domains_are_refused(name, options, named):
    with pytest.raises(ValueError, match=named):
        envs.make(name, **options)


def test_inventory_follows_its_rules():
    # Customers come in rows. Item 0 has three and one in stock; item 1 has one; the season flips.
    noise = np.float32([0, 0, 1, 1, 0, 1, 1, 1, 0, 1, 1, 1, 0.01])
    state = np.array([1, 7, 6, 0, 0, 1, 0, 0, 0])
    after, reward, _ = ifdd.envs.Inventory().transition(state, 3, noise)
    assert after.tolist() == [0, 9, 6, 0, 0, 0, 0, 1, 1]
    assert reward == pytest.approx(3 + 4 - 2 * 2 - 0.2 * 14 - 4)


def test_sysadmin_follows_its_rules():
    env, state = ifdd.envs.SysAdmin(links=[[1], [2], [], []]), np.array([1, 1, 0, 0])
    assert env.legal_actions(state).tolist() == [False, False, True, True, True]
    for draws, after in (
        ([0.94, 0.78, 0.03, 1], [1, 1, 1, 1]),
        ([0.96, 0.79, 0.05, 1], [0, 0, 0, 1]),
    ):
        found, reward, _ = env.transition(state, 3, np.float32(draws))
        assert (found.tolist(), reward) == (after, 2 - 0.75)
    assert ifdd.envs.SysAdmin().linked.sum() == 2 * 54
