import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import Bits, keys

import ifdd_jax as ifdd
from ifdd_jax.algorithms.paper import loop
from ifdd_jax.algorithms.paper.model import receive
from ifdd_jax.algorithms.paper.plan import TrainingPlan
from ifdd_jax.running.plan import Budget


def train(key, step_size=0.1, on_device=True, env=None, **options):
    agent = ifdd.Agent(
        ifdd.IFDD(5.0, every=32, on_device=on_device), step_size=step_size, epsilon=0.5
    )
    return ifdd.train(env or Bits(), agent, key, steps=500, checkpoints=3, **options)


@pytest.mark.slow
def test_train_can_be_jitted_and_vmapped_over_keys_and_hyperparameters():
    grid = jax.jit(jax.vmap(jax.vmap(train, (0, None)), (None, 0)))(keys(3), jnp.array([0.1, 0.3]))
    assert grid.returns.shape == (2, 3, 1, 3)
    assert grid.summary()["step_size"] == pytest.approx([0.1] * 3 + [0.3] * 3)
    on_host = train(keys(3), 0.3, on_device=False)
    np.testing.assert_allclose(grid.weights[1, :, 0], on_host.weights, atol=1e-5)
    np.testing.assert_array_equal(grid.feature_counts[1, :, 0], on_host.feature_counts)
    np.testing.assert_allclose(grid.returns[1, :, 0], on_host.returns, rtol=1e-6)
    assert jax.tree.map(lambda x: x[1, 2], grid).policy().features == on_host.policy(2).features


@pytest.mark.slow
def test_both_kinds_of_discovery_agree_with_parallel_episodes():
    agent = ifdd.Agent(ifdd.IFDD(20.0), step_size=0.5)
    host, device = (
        ifdd.train(
            ifdd.envs.Rescue(),
            agent.replace(on_device=on),
            keys(2),
            steps=1500,
            num_envs=3,
            eval_episodes=0,
        )
        for on in (False, True)
    )
    assert host.policy(1).features == device.policy(1).features and host.feature_counts[1, -1] > 200
    np.testing.assert_array_equal(host.weights, device.weights)


@pytest.mark.slow
def test_the_default_agent_is_vmapped_and_its_run_gives_tables_and_plots(tmp_path):
    def default(key):
        return ifdd.train(Bits(), ifdd.Agent(), key, steps=2000, checkpoints=2)

    run, plain = jax.vmap(default)(keys(3)), default(keys(3))
    assert repr(run) == repr(plain) and len(run.to_dataframe()) == 6 and run.best_seed < 3
    assert ifdd.plot.learning_curves(run).axes[0].lines[0].get_ydata()[-1] == pytest.approx(
        plain.returns[:, -1].mean()
    )
    run.save(tmp_path / "run.npz")
    features = ifdd.load(tmp_path / "run.npz").policy(2).features
    assert features == run.policy(2).features == plain.policy(2).features and len(features) > 6


def test_tracing_a_python_simulator_is_refused():
    with pytest.raises(ValueError, match="pass all keys to one call"):
        jax.vmap(lambda key: train(key, env=ifdd.from_gymnasium("FrozenLake-v1")))(keys(2))


@pytest.mark.slow
@pytest.mark.parametrize("platform", ["cuda", "tpu"])
def test_the_chunk_and_train_lower_for_accelerators_in_32_bits(platform):
    env, raw = ifdd.envs.Surveillance(), np.zeros((2, 2), np.uint32)
    agent = ifdd.Agent(ifdd.IFDD(5.0), n0=10, trace_decay=0.5)
    plan = TrainingPlan.of(Budget.checked(env, raw, 1000, 4, 1, 1), agent)

    def chunk(agent, key):
        state = loop.collect(plan.spec, agent, key, loop.init(plan.spec, agent, key), 0, 256)[0]
        return receive(
            state.model, jnp.zeros((4, 2), int), jnp.zeros(4, int), key[0].astype(int)
        ).weights.values

    programs = [
        (lambda k: jax.vmap(chunk)(plan.per_seed, k), raw),
        (lambda k: train(k, env=env).returns, raw),
    ]
    for function, argument in programs:
        text = jax.export.export(jax.jit(function), platforms=[platform])(argument).mlir_module()
        assert "stablehlo.while" in text and "callback" not in text
        # 64-bit integers also appear in attributes, such as paddings, which are not computed on.
        computed = re.sub(r"dense<[^>]*> : tensor<[\dx]*i64>(?=[,}])", "", text)
        assert not re.findall(r"tensor<[\dx]*(?:f|i|ui)64>", computed)
