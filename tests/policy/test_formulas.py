"""A tree of formulas acts with exact amounts: in `predict`, under `jit`, saved and exported."""

import runpy

import gymnasium
import jax
import numpy as np
import pytest
from gymnasium import spaces
from helpers import keys

import ifdd_jax as ifdd
from ifdd_jax.policy.tree import Node, Roots
from ifdd_jax.spaces.problem import Problem


class Shop(gymnasium.Env):
    observation_space = spaces.Dict(forecast=spaces.Box(0, 200, ()), stock=spaces.Box(0, 200, ()))

    def __init__(self, dtype=np.float32, parts=1):
        self.action_space = spaces.Box(0, 5000, (parts,), dtype)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.seen = {k: np.float32(self.np_random.uniform(0, 200)) for k in ("forecast", "stock")}
        return self.seen, {}

    def step(self, order):
        assert self.action_space.contains(order)
        miss = abs(order[0] - max(0, 1.05 * self.seen["forecast"] - self.seen["stock"] + 4))
        return self.reset()[0], -float(miss), False, False, {}


def shop(dtype=np.float32, parts=1):
    names = ["order", "spare"][:parts]
    return ifdd.from_gymnasium(lambda: Shop(dtype, parts), horizon=5, action_names=names)


def order_up_to(env):
    weights = np.array([[4, 1.05, -1], [7, 0, 0]])[: len(Problem.of(env).actions.parts)]
    return ifdd.Tree.linear(Problem.of(env), weights)


def test_a_formula_reads_as_one():
    tree = order_up_to(shop(parts=2))
    assert tree.to_text() == "order = 1.05·forecast - stock + 4\nspare = 7" and tree.terms == 4
    why = tree.why({"forecast": 100.0, "stock": 30.5})
    assert why["amount"][:4] == [105, -30.5, 4, 78.5] and len(tree.describe()) == 4


@pytest.mark.parametrize("parts", [1, 2])
@pytest.mark.parametrize(("dtype", "wanted"), [(np.float32, 78.25), (np.int64, 78)])
def test_every_form_gives_the_exact_amount(dtype, wanted, parts, tmp_path):
    tree = order_up_to(shop(dtype, parts))
    tree.save(tmp_path / "tree.npz")
    tree.export(tmp_path / "tree.py")
    forms = tree.predict, ifdd.load(tmp_path / "tree.npz").predict, jax.jit(tree.predict)
    for predict in (*forms, runpy.run_path(str(tmp_path / "tree.py"))["predict"]):
        assert predict({"forecast": 100.0, "stock": 30.75})[0] == pytest.approx(wanted, abs=1e-3)
        assert predict({"forecast": 10.0, "stock": 150.0})[0] == 0
    assert tree.predict({"forecast": 100.0, "stock": 30.75}).dtype == dtype


def test_an_environment_gets_the_exact_amount():
    env = shop()
    assert order_up_to(env).evaluate(env, keys(1)[0], episodes=4).returns.min() > -1e-3


def test_bounds_and_masks_of_a_state_are_kept(tmp_path):
    tree, seen = order_up_to(shop()), {"forecast": 200.0, "stock": 0.0}
    tree.export(tmp_path / "tree.py")
    for predict in tree.predict, runpy.run_path(str(tmp_path / "tree.py"))["predict"]:
        assert predict(seen, spaces.Box(0, 50.5, (1,)))[0] == 50.5
        assert predict(seen, np.arange(33) > 2)[0] == 3 * 5000 / 32


def test_a_simulator_whose_bounds_follow_the_state_gets_amounts_within_them():
    class Tight(Shop):
        def reset(self, *, seed=None, options=None):
            seen, info = super().reset(seed=seed)
            self.action_space = spaces.Box(0, float(seen["stock"]), (1,))
            return seen, info

    assert len(ifdd.record(ifdd.from_gymnasium(Tight, horizon=5), steps=20)) == 20


def test_each_leaf_has_its_own_formula(tmp_path):
    problem = Problem.of(shop())
    root = Node([], (1, 0, 3), (Node([0]), Node([0])))
    tree = ifdd.Tree.of_formulas(problem, Roots([root]), [[[0, 2, 0], [1, 0, 0]]])
    assert tree.to_text() == "if stock < 100: order = 2·forecast\nelse: order = 1"
    tree.export(tmp_path / "tree.py")
    for predict in tree.predict, runpy.run_path(str(tmp_path / "tree.py"))["predict"]:
        assert [predict({"forecast": 7.5, "stock": x})[0] for x in (99.0, 100.0)] == [15, 1]
