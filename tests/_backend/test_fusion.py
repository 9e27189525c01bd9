import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import SHELF_STATES, Bits, Shelf, assert_same, keys, solve_shelf

import ifdd_jax as ifdd
from ifdd_jax._backend import devices, fusion
from ifdd_jax._backend.devices import _jitted
from ifdd_jax.algorithms.paper import loop
from ifdd_jax.algorithms.paper.group import TrainingGroup
from ifdd_jax.algorithms.paper.plan import TrainingPlan
from ifdd_jax.algorithms.q_lambda.group import SolvingGroup
from ifdd_jax.algorithms.solve.solve import plan_run
from ifdd_jax.running.driver import tell_if_slow
from ifdd_jax.running.plan import Budget

pytestmark = pytest.mark.usefixtures("on_cpu")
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
    assert entry.count(" call(") == 1 and " while(" not in entry and entry.count(" fusion(") < 10
    monkeypatch.setenv("IFDD_JAX_FUSE", "0")
    assert compiled_entry().count(" fusion(") > 20


def test_a_jax_that_ignores_the_mark_is_named_and_gets_the_usual_path(monkeypatch, caplog):
    monkeypatch.setattr(fusion, "_xla_fuses", fusion._xla_fuses.__wrapped__)
    assert fusion.fuses_on(jax.devices("cpu")[0]) and not caplog.text
    monkeypatch.setattr(fusion, "set_xla_metadata", lambda x, **marks: x)
    assert not fusion.fuses_on(jax.devices("cpu")[0])
    assert f"JAX {jax.__version__} cannot compile a loop as one kernel" in caplog.text


@pytest.mark.slow
def test_the_compiler_option_goes_only_to_a_compiler_that_fuses(solved, monkeypatch):
    monkeypatch.setattr(fusion, "_xla_fuses", lambda: False)
    monkeypatch.setattr(devices, "COMPILER_OPTIONS", {"an_option_that_xla_lacks": ""})
    _jitted.cache_clear()
    assert solved.policy().simplify(Shelf(), leaves=3, episodes=20).leaves == 3


def test_an_environment_that_cannot_be_fused_is_named(caplog):
    class Sorting(Bits):
        def observe(self, state):
            return jnp.sort(super().observe(state))

    for env, slow in (Bits(), False), (Sorting(), True):
        budget = Budget.checked(env, np.zeros((2, 2), np.uint32), 100, 1, 1, 0)
        tell_if_slow(TrainingPlan.of(budget, AGENT), None)
        assert ("because of sort in the environment" in caplog.text) == slow


@pytest.fixture
def fixed_loops(monkeypatch):
    """Switches to the accelerators' form of the loops."""

    def switch():
        monkeypatch.setenv("IFDD_JAX_LOOPS", "fixed")
        _jitted.cache_clear()

    yield switch
    _jitted.cache_clear()


@pytest.mark.slow
def test_the_usual_path_learns_the_same(monkeypatch):
    fused = ifdd.train(Bits(), AGENT, keys(4), steps=1500, eval_episodes=0)
    monkeypatch.setenv("IFDD_JAX_FUSE", "0")
    usual = ifdd.train(Bits(), AGENT, keys(4), steps=1500, eval_episodes=0)
    assert usual.policy(1).features == fused.policy(1).features
    assert fused.feature_counts[1, -1] > 20
    np.testing.assert_allclose(usual.weights, fused.weights, atol=1e-5)


@pytest.mark.slow
def test_the_accelerators_form_of_train_learns_the_same_and_never_waits(fixed_loops, monkeypatch):
    monkeypatch.setattr(
        "ifdd_jax.algorithms.paper.group.SEARCHED", (32, 64)
    )  # The features outgrow both.

    def train():
        return ifdd.train(Shelf(), AGENT.replace(threshold=2), keys(2), steps=1500, eval_episodes=0)

    usual = train()
    fixed_loops()
    fixed = train()
    assert_same(fixed, usual, skip=("curves", "model.error"))
    np.testing.assert_allclose(fixed.td_errors, usual.td_errors, rtol=1e-6)  # a running mean
    assert usual.feature_counts[1, -1] > 100
    plan = TrainingPlan.of(
        Budget.checked(Shelf(), np.zeros((2, 2), np.uint32), 100, 1, 1, 0), AGENT
    )

    def chunk(agent, key):
        return loop.collect(
            plan.spec, agent, key, loop.init(plan.spec, agent, key), key[0].astype(int), 9
        )

    assert not waits(jax.vmap(chunk), plan.per_seed, plan.budget.keys)


@pytest.mark.slow
def test_the_accelerators_form_of_solve_learns_the_same_and_never_waits(solved, fixed_loops):
    fixed_loops()
    policy = solve_shelf(eval_episodes=0).policy()
    assert policy.features[:18] == solved.policy().features[:18]
    np.testing.assert_allclose(
        *(p.q_table(SHELF_STATES) for p in (policy, solved.policy())), atol=0.1
    )
    plan = plan_run(Shelf(), keys(2), 16_000, None, None, 0, False, settings={})
    placement, lanes = plan.deal(None)
    group = SolvingGroup(plan, placement, lanes[0])
    given, span = (group.solver, group.keys), group._span(0, 50)
    assert not waits(group._play, *given, group.state, None, span)
    assert not waits(group._learn, *given, *group.state[:2], span)


def waits(function, *arguments):
    """Its loops and branches that depend on data. A loop of fixed length is a `scan`."""
    equations = fusion._equations(jax.make_jaxpr(function)(*arguments))
    return {"while", "cond"} & {x.primitive.name for x in equations}


@pytest.mark.parametrize(
    ("operation", "expected"), [("set", [5, 9, 1]), ("add", [6, 10, 1]), ("min", [1, 1, 1])]
)
def test_a_fused_scatter_skips_minus_one(operation, expected):
    def write(array, index):
        return fusion.scatter(operation, array, (index,), jnp.array([5.0, 7.0, 9.0]))

    run = jax.jit(fusion.fused(jax.vmap(write)), compiler_options=fusion.COMPILER_OPTIONS)
    assert run(jnp.ones((2, 3)), jnp.array([[0, -1, 1], [-1] * 3])).tolist() == [expected, [1] * 3]


UNREAD_ARGUMENTS = """
import jax, jax.numpy as jnp, numpy as np
from ifdd_jax._backend import fusion

table = np.random.default_rng(0).random((100, 100), np.float32)  # XLA treats small ones apart.

def total(x, table, unread):
    return jax.lax.fori_loop(0, 100, lambda i, s: s + x * table[i, i], 0.0)

for given in lambda: table, lambda: jnp.asarray(table) + 0:
    call = lambda x: fusion.fused(total)(x, given(), given())
    found = jax.jit(call, compiler_options=fusion.COMPILER_OPTIONS)(2.0)
    np.testing.assert_allclose(found, 2 * np.trace(table), rtol=1e-5)
"""


def test_a_kernel_takes_large_constant_and_unread_arguments():
    subprocess.run([sys.executable, "-c", UNREAD_ARGUMENTS], check=True)  # XLA would abort.
