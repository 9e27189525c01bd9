import functools

import jax
import numpy as np
import pytest

from ifdd_jax._backend import fusion
from ifdd_jax.algorithms.q_lambda.sweep import Rates, Seen, pack_legal, sweep
from ifdd_jax.experience.steps import Steps
from ifdd_jax.features.conditions.codes import codebook
from ifdd_jax.features.conditions.table import Conditions

SIZES, STEPS = (5, 2, 300), 60
PARENTS = [0, 0, 0, 1, 3, 0]
CONDITIONS = [(0, -1, 4, 0), (0, 0, 2, 0), (1, 1, 1, 0), (1, 0, 0, 1), (2, 0, 150, 1), (0, 4, 4, 0)]


def active(obs):
    holds = []
    for parent, (variable, low, high, negated) in zip(PARENTS, CONDITIONS, strict=True):
        holds.append((not holds or holds[parent]) and (low <= obs[variable] <= high) != negated)
    return np.flatnonzero(holds)


@pytest.mark.parametrize("form", ["kernel", "dense"])
def test_the_update_agrees_with_plain_python(form):
    random = np.random.default_rng(0)
    obs, after = random.integers(-1, SIZES, (2, STEPS, 3))
    legal = random.random((2, STEPS, 3)) < [2, 0.6, 0.6]
    action = (legal[0] * random.random((STEPS, 3))).argmax(1).astype(np.int32)
    reward, ending = random.normal(size=STEPS).astype("f4"), random.integers(8, size=STEPS)
    ending[-1] = 1
    table = Conditions(max_features=6).listed(SIZES, np.array(PARENTS), np.array(CONDITIONS))
    start, shares = np.zeros((32, 3), "f4"), np.zeros(32, "f4")
    start[:6], shares[:6] = random.normal(size=(6, 3)), random.uniform(0.1, 1, 6)
    step_size, discount, decay, gap = 0.3, 0.9, 0.7, 0.4

    weights, errors, ahead = start.astype(float), np.zeros(STEPS), 0
    for t in reversed(range(STEPS)):
        if ending[t] == 1:
            ahead = weights[active(after[t])].sum(0)[legal[1, t]].max()
        target, phi = reward[t] + (ending[t] != 0) * discount * ahead, active(obs[t])
        q = weights[phi].sum(0)
        errors[t] = target - q[action[t]] - gap * (q[legal[0, t]].max() - q[action[t]])
        weights[phi, action[t]] += step_size * errors[t] * shares[phi] / shares[phi].sum()
        ahead = (1 - decay) * weights[phi].sum(0)[legal[0, t]].max() + decay * target

    seen = [
        Seen(codebook(SIZES).encode_rows(x), jax.vmap(pack_legal)(mask))
        for x, mask in zip((obs, after), legal, strict=True)
    ]
    steps = Steps(seen[0], action, reward, ending == 0, ending == 1, seen[1])
    rates = Rates(*np.float32([step_size, discount, decay, gap, 1e9]))
    run = fusion.fused(sweep) if form == "kernel" else functools.partial(sweep)
    run = jax.jit(run, compiler_options=fusion.COMPILER_OPTIONS)
    found = run(table, start, shares, steps, rates)
    np.testing.assert_allclose(found[1], errors, atol=1e-4)
    np.testing.assert_allclose(found[0], weights, atol=1e-4)
