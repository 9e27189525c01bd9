import gymnasium
import jax
import numpy as np
import pytest

import ifdd_jax as ifdd
from ifdd_jax.algorithms.q_lambda import loop


def counting(high=1.0, horizon=20):
    """An environment whose steps are noted in a list."""
    calls = []

    class Costly(gymnasium.Env):
        observation_space = gymnasium.spaces.Box(0, high, (2,))
        action_space = gymnasium.spaces.Discrete(2)

        def reset(self, *, seed=None, options=None):
            super().reset(seed=seed)
            self.x = self.np_random.random(2, np.float32)
            return self.x, {}

        def step(self, action):
            calls.append(action)
            reward, self.x = action == (self.x[0] > 0.5), self.np_random.random(2, np.float32)
            return self.x, float(reward), False, False, {}

    return ifdd.from_gymnasium(Costly, horizon=horizon), calls


@pytest.mark.parametrize("high", [1.0, np.inf])
def test_the_steps_for_bins_are_part_of_the_budget(high):
    env, calls = counting(high)
    assert len(calls) < 300
    calls.clear()
    run = ifdd.solve(env, jax.random.key(0), steps=2010, eval_episodes=0, model=False)
    assert 2009 <= len(calls) <= 2010 == run.steps == run.checkpoints[-1]
    assert run.real_steps == {"bins": 200, "learning": 1810, "evaluation": 0}
    run.policy().evaluate(env, episodes=2)
    assert len(calls) <= 2050


@pytest.mark.slow
@pytest.mark.parametrize("horizon", [20, 500])
def test_the_default_evaluation_stays_in_proportion_and_is_reported(horizon):
    env, calls = counting(horizon=horizon)
    calls.clear()
    run = ifdd.solve(env, jax.random.key(0), steps=2000, model=False)
    assert np.isfinite(run.returns).all() and 400 <= run.real_steps["evaluation"] <= 1000
    assert abs(len(calls) - sum(run.real_steps.values())) <= 1


def test_a_tree_keeps_to_its_steps_and_says_how_many_it_took(tmp_path):
    env, calls = counting()
    policy = ifdd.solve(env, jax.random.key(0), steps=2010, eval_episodes=0, model=False).policy()
    calls.clear()
    policy.simplify(env, leaves=2, steps=3000, progress=False).save(tmp_path / "tree.npz")
    tree = ifdd.load(tmp_path / "tree.npz")
    assert 1000 < len(calls) == tree.real_steps <= 3000 and f"{len(calls):,} real" in repr(tree)
    assert tree.predict([[0.1, 0.5], [0.9, 0.5]]).tolist() == [0, 1]
    with pytest.raises(ValueError, match="steps are too few for a tree"):
        policy.simplify(env, steps=30, progress=False)


@pytest.mark.parametrize("start", [None, lambda x: 0], ids=["random", "a start"])
def test_the_warm_up_is_learned_from(start):
    env, _ = counting()
    given = {"steps": 1000, "checkpoints": 2, "eval_episodes": 0, "model": False, "start": start}
    run = ifdd.solve(env, jax.random.key(0), callback=lambda _: True, **given)
    assert run.arrays["memory.visits"].sum() == run.steps == 500


@pytest.mark.parametrize("fuse", "10", ids=["alone", "beside a spare lane"])
def test_a_trial_takes_exactly_its_steps(fuse, monkeypatch):
    monkeypatch.setenv("IFDD_JAX_FUSE", fuse)
    env, calls = counting(horizon=7)
    calls.clear()
    given = {"steps": 1000, "eval_episodes": 0, "model": False, "start": lambda x: 0}
    run = ifdd.solve(env, jax.random.key(0), **given)
    assert len(calls) == 1000 and run.real_steps["trial"] == 200


@pytest.mark.slow
@pytest.mark.parametrize(
    ("start", "taken_in"), [(None, True), (lambda obs: np.zeros(6, int), False)]
)
def test_parts_in_turn_take_in_only_uniformly_random_steps(monkeypatch, start, taken_in):
    calls, take_in = [], loop.take_in
    monkeypatch.setattr(loop, "take_in", lambda *given: calls.append(1) or take_in(*given))
    env = ifdd.envs.make("depot", num_products=6, horizon=20)
    options = {"model": False, "objects": False, "eval_episodes": 0}
    ifdd.solve(env, jax.random.key(0), steps=2000, start=start, **options)
    assert bool(calls) == taken_in
