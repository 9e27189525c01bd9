import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import Bits, keys

import ifdd_jax as ifdd
from ifdd_jax._backend import fusion
from ifdd_jax.running.plan import Budget
from ifdd_jax.training.group import TrainingGroup
from ifdd_jax.training.plan import TrainingPlan

AGENT = ifdd.Agent(ifdd.IFDD(5.0), epsilon=0.5)


def compiled_entry():
    """The outermost computation of the training loop, as XLA has compiled it."""
    budget = Budget.checked(Bits(), np.zeros((2, 2), np.uint32), 100, 1, 1, 0)
    plan = TrainingPlan.of(budget, AGENT)
    placement, lanes = plan.deal(None)
    group = TrainingGroup(plan, None, placement, lanes[0])
    lowered = group._loop.lower(group.agent, group.keys, group.state, np.int32(0), np.int32(9))
    return lowered.compile().as_text().partition("\nENTRY ")[2]


def test_the_loop_is_one_kernel_unless_that_is_switched_off(monkeypatch):
    entry = compiled_entry()
    assert entry.count(" call(") == 1 and " while(" not in entry
    monkeypatch.setenv("IFDD_JAX_FUSE", "0")
    assert " while(" in compiled_entry()


def test_the_usual_path_learns_the_same(monkeypatch):
    fused = ifdd.train(Bits(), AGENT, keys(4), steps=1500, eval_episodes=0)
    monkeypatch.setenv("IFDD_JAX_FUSE", "0")
    usual = ifdd.train(Bits(), AGENT, keys(4), steps=1500, eval_episodes=0)
    assert usual.policy(1).features == fused.policy(1).features
    assert fused.feature_counts[1, -1] > 20
    np.testing.assert_allclose(usual.weights, fused.weights, atol=1e-5)


@pytest.mark.parametrize(
    ("operation", "expected"), [("set", [5, 9, 1]), ("add", [6, 10, 1]), ("min", [1, 1, 1])]
)
def test_a_fused_scatter_skips_minus_one(operation, expected):
    def write(array, index):
        return fusion.scatter(operation, array, (index,), jnp.array([5.0, 7.0, 9.0]))

    run = jax.jit(fusion.fused(jax.vmap(write)), compiler_options=fusion.COMPILER_OPTIONS)
    assert run(jnp.ones((2, 3)), jnp.array([[0, -1, 1], [-1] * 3])).tolist() == [expected, [1] * 3]
