"""A start is the result, unless something is shown to be better."""

import gymnasium
import numpy as np
import pytest
from exact import climb, ladder
from helpers import keys

import ifdd_jax as ifdd

LADDER = ladder()
FEW = {"steps": 400, "checkpoints": 2, "eval_episodes": 0, "model": False}


class Cheaper(gymnasium.Env):
    """Buy from the cheaper of two suppliers, whose prices are closer than any bins."""

    observation_space = gymnasium.spaces.Box(0, 300, (3,))
    action_space = gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.draw(), {}

    def draw(self):
        prices = self.np_random.uniform(5, 95) + self.np_random.uniform(-1, 1, 2)
        self.x = np.float32([*prices, prices.sum()])
        return self.x

    def step(self, action):
        reward = float(action == self.x[:2].argmin())
        return self.draw(), reward, False, False, {}


def cheaper(x):
    assert x[2] == pytest.approx(x[0] + x[1]), "an observation that never was"
    return int(x[1] < x[0])


def shares(run):
    return [LADDER.share(run.policy(seed)) for seed in range(len(run.returns))]


@pytest.mark.parametrize("kind", ["function", "policy", "log"])
def test_the_result_is_no_worse_than_its_start(kind, tmp_path):
    log = ifdd.record(LADDER, climb, keys(1), steps=1000, epsilon=0.1)
    start = {"function": climb, "policy": ifdd.fit(log, 0.9, model=False).policy(), "log": log}
    run = ifdd.solve(LADDER, keys(2), start=start[kind], save=tmp_path / "run.npz", **FEW)
    assert min(shares(run)) > 0.95
    if kind != "function":
        assert shares(ifdd.load(tmp_path / "run.npz")) == shares(run)


def test_a_poor_start_is_left_behind_and_a_run_is_none():
    run = ifdd.solve(LADDER, keys(2), start=lambda _: 0, **FEW | {"steps": 4000})
    assert min(shares(run)) > 0.9 and run.decisions["outcome"][-2:] == ["replaced"] * 2
    with pytest.raises(ValueError, match=r"start=run.policy\(\)"):
        ifdd.solve(LADDER, keys(2), start=run, **FEW)


def test_an_imitation_that_always_agrees_stands_for_the_function():
    policy = ifdd.solve(LADDER, keys(1), start=climb, **FEW | {"steps": 4000}).policy()
    assert isinstance(policy, ifdd.Policy) and LADDER.share(policy) > 0.999


def test_a_rule_that_nothing_matches_is_the_result_itself(tmp_path):
    env = ifdd.from_gymnasium(Cheaper, horizon=20, discount=0.5, ignore=[2])
    given = FEW | {"steps": 900, "eval_episodes": 3, "save": tmp_path / "run.npz", "resume": True}
    half = ifdd.solve(env, keys(1), start=cheaper, callback=lambda _: True, **given)
    run = ifdd.solve(env, keys(1), start=cheaper, **given)
    rule = run.policy()
    assert half.policy().function is rule.function is cheaper and rule.agrees < 0.9
    assert run.returns[0, -1] == rule.evaluate(env, episodes=5).returns.min() == 20
    assert repr(run).startswith("In 1 of 1 seeds nothing was shown to be better than the start")
    assert rule.predict([[2.0, 1.0, 3.0], [1.0, 2.0, 3.0]]).tolist() == [1, 0]
    checks = rule.check(env, baselines={"imitation": rule.imitation}, episodes=20)
    assert checks.returns["it is"][2] == "better"
    with pytest.raises(AttributeError, match="your own rule, which has no 'export'"):
        rule.export(tmp_path / "rule.py")
    with pytest.raises(ValueError, match=r"no file holds.*run.imitation"):
        ifdd.load(tmp_path / "run.npz").policy()
