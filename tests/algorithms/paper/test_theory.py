"""The paper's theorem, its corollary and its error bound, on small ergodic chains."""

import dataclasses
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import keys

import ifdd_jax as ifdd
from ifdd_jax.envs import Environment, Variable

DISCOUNT = 0.6
STATES = np.array(list(itertools.product([0, 1], repeat=3)))
GENERATOR = np.random.default_rng(3)
MOVES = GENERATOR.dirichlet(np.full(8, 3.0), size=(2, 8))  # [action, state, next state]
NOISY = GENERATOR.normal(size=8)
ADDITIVE = STATES @ np.array([1.0, -2.0, 0.5])
COUPLED = ADDITIVE + 3.0 * STATES[:, 0] * STATES[:, 1]


@dataclasses.dataclass(frozen=True)
class Chain(Environment):
    """Rewards V(s) − γV(s′), whose TD error can vanish, or R(s), whose TD error cannot."""

    values: tuple
    shaped: bool
    num_actions: int = 1
    variables = tuple(Variable(name, 2) for name in "abc")
    horizon, discount = 10**9, DISCOUNT

    def reset(self, key):
        return jnp.int32(0)

    def step(self, key, state, action):
        bounds = jnp.asarray(MOVES.cumsum(-1)[..., :-1], jnp.float32)[action, state]
        after, values = (jax.random.uniform(key) > bounds).sum(), jnp.array(self.values)
        return after, values[state] - self.shaped * DISCOUNT * values[after], False

    def observe(self, state):
        return jnp.asarray(STATES)[state]


POLICIES = {
    "fixed": (1, {}),
    "epsilon": (2, {"epsilon": 0.3}),
    "boltzmann": (2, {"temperature": 2.0}),
}


def learn(values, shaped, policy, steps=30_000, **settings):
    actions, exploration = POLICIES[policy]
    agent = ifdd.Agent(ifdd.IFDD(60.0), normalize=False, step_size=0.05, **exploration)
    env = Chain(tuple(values), shaped, actions)
    return ifdd.train(env, agent.replace(**settings), keys(2), steps=steps, eval_episodes=0)


@pytest.mark.slow
@pytest.mark.parametrize("policy", POLICIES)
def test_an_error_that_persists_discovers_every_reachable_conjunction(policy):
    run = learn(NOISY, False, policy)
    assert run.td_errors[:, -1].min() > 0.1
    for seed in range(2):  # Once each state has a feature of its own, no pair is left to join.
        assert all(len(run.policy(seed).active(state)) == 1 for state in STATES)


@pytest.mark.parametrize("policy", POLICIES)
def test_otherwise_the_error_vanishes_and_discovery_stops(policy):
    run = learn(COUPLED, True, policy)
    assert run.td_errors[:, -1].max() < 0.01
    np.testing.assert_array_equal(run.feature_counts[:, -1], run.feature_counts[:, 4])
    for seed in range(2):
        found = run.policy(seed)
        assert len(found.features) > 6 and max(len(found.active(state)) for state in STATES) > 1
        np.testing.assert_allclose([found.q_values(s).max() for s in STATES], COUPLED, atol=1e-3)


@pytest.mark.slow
@pytest.mark.optimized
def test_the_error_bound_holds_at_the_fixed_point_that_the_learner_approaches():
    with pytest.warns(ifdd.TrainingWarning, match="max_features"):
        run = learn(
            NOISY,
            False,
            "fixed",
            1_000_000,
            max_features=8,
            final_step_size=0.0,
            decay_steps=1e6,
            step_size=0.004,
        )
    moves, policy = MOVES[0], run.policy()
    phi = np.array([np.isin(np.arange(8), policy.active(state)) for state in STATES], np.float64)
    visits = np.diag(np.linalg.matrix_power(moves, 200)[0])
    true = np.linalg.solve(np.eye(8) - DISCOUNT * moves, NOISY)
    projected = phi @ np.linalg.pinv(phi.T @ visits @ phi) @ phi.T @ visits @ true
    fixed = (
        phi
        @ np.linalg.pinv(phi.T @ visits @ (phi - DISCOUNT * moves @ phi))
        @ phi.T
        @ visits
        @ NOISY
    )

    def norm(x):
        return np.sqrt(x @ visits @ x)

    best = norm(projected - true)
    assert best > 0.2 and np.linalg.matrix_rank(phi) < 8
    assert best <= norm(fixed - true) <= best / (1 - DISCOUNT)
    assert norm(phi @ policy.weights[:, 0] - fixed) < 0.1 * best
