"""Integers that the logger heeded one by one are not put into ranges, which would confound them."""

import numpy as np

import ifdd_jax as ifdd


def test_codes_for_states_give_no_false_gain():
    generator = np.random.default_rng(0)
    is_healthy, patient = generator.random(400) < 0.5, generator.integers(400, size=8000)
    treated = generator.random(8000) < np.where(is_healthy[patient], 0.85, 0.15)
    log = {"obs": patient, "action": 1 * treated, "reward": generator.normal(is_healthy[patient])}
    run = ifdd.fit(log | {"age": generator.integers(500, size=8000)}, discount=0)
    assert [variable.is_binned for variable in run.variables] == [False, True]
    assert abs(run.gain.mean) < max(0.05, run.gain.margin)
