"""Amounts: the search for a formula, levels that zoom in, and integers as quantities."""

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces
from helpers import keys

import ifdd_jax as ifdd
from ifdd_jax.algorithms.solve.decisions import arranged, decide
from ifdd_jax.algorithms.solve.solve import execute_plan, plan_run
from ifdd_jax.analysis import sums
from ifdd_jax.analysis.evaluator import Evaluator
from ifdd_jax.analysis.trees.formulas import FormulaSearch
from ifdd_jax.experience.in_parts import parts_of
from ifdd_jax.features.conditions.table import initial_conditions
from ifdd_jax.spaces import binning
from ifdd_jax.spaces.problem import Problem


class Bakery(gymnasium.Env):
    """The best order is about the forecast less the stock. The day's colour tells nothing."""

    observation_space = spaces.Box(0, 5000, (3,))

    def __init__(self, dtype=np.float32):
        self.action_space = spaces.Box(0, 4000, (1,), dtype)

    def seen(self, stock):
        self.state = np.array([stock, *self.np_random.uniform(20, 200, 2)], np.float32)
        return self.state

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.seen(0), {}

    def step(self, order):
        held = self.state[0] + order[0]
        left = max(0, held - self.state[1] * self.np_random.normal(1, 0.1))
        return (
            self.seen(min(left, 5000)),
            float(3 * (held - left) - order[0] - left),
            False,
            False,
            {},
        )


def bakery(dtype=np.float32):
    names = {"names": ["stock", "forecast", "colour"], "action_names": ["order"]}
    return ifdd.from_gymnasium(lambda: Bakery(dtype), horizon=10, **names)


def test_the_search_finds_the_terms_that_matter_within_its_steps():
    evaluator = Evaluator(problem := Problem.of(env := bakery()), env, None)
    search = FormulaSearch(problem, evaluator.turns, np.array([0, 1]), 10, 0.99)
    search.improve(12_000)
    _, stock, forecast, colour = search.formulas[0].weights[0]
    assert -1.3 < stock < -0.7 and 0.9 < forecast < 1.2 and abs(colour) < 0.03
    assert 11_000 < evaluator.spent == search.spent <= 12_000


@pytest.mark.parametrize(("without", "gap"), [((), 30), (("zooming",), 125)])
def test_levels_zoom_in_on_good_amounts_and_keep_the_bounds(without, gap):
    env = decide(arranged(bakery(), None), 8000, False, None, without).env
    levels = np.array(parts_of(env).parts[0].values)
    assert levels[[0, -1]].tolist() == [0, 4000] and len(levels) <= 33
    assert gap / 4 < np.diff(levels[levels < 150]).max() <= gap


def test_steps_that_are_too_few_for_a_formula_find_a_constant():
    found = decide(arranged(bakery(), None), 1500, False, None)
    constant, *slopes = found.probe.formula["weights"][0]
    assert 50 < constant < 200 and not any(slopes) and found.binning <= 0.3 * 1500


@pytest.mark.slow
@pytest.mark.optimized
def test_a_formula_is_the_result_where_it_wins(tmp_path):
    env, path = bakery(np.int64), tmp_path / "run.npz"
    run = ifdd.solve(env, keys(1), steps=20_000, checkpoints=2, save=path)
    tree = ifdd.load(path).policy()
    assert tree.to_text() == run.policy().to_text() and tree.terms <= 4
    assert tree.evaluate(env).returns.mean() > 2000 and run.returns[0, -1] > 1800
    assert sum(run.real_steps.values()) - run.real_steps["evaluation"] == 20_000
    assert run.real_steps["formula"] > 5000 and "kept" in run.decisions["outcome"]
    later = ifdd.solve(env, keys(1), steps=24_000, checkpoints=2, save=path, resume=True)
    assert later.policy().evaluate(env).returns.mean() > 2000


@pytest.mark.slow
@pytest.mark.optimized
def test_a_formula_that_is_far_behind_leaves_its_steps_to_the_learner():
    class Zigzag(ifdd.envs.Environment):
        variables, actions = (ifdd.Variable("x", 5),), (ifdd.Range("a", 0, 1),)
        horizon, discount = 4, 0.5

        def reset(self, key):
            return jax.random.randint(key, (1,), 0, 5)

        def step(self, key, state, action):
            return self.reset(key), -jnp.abs(action[0] - state[0] % 2), False

    run = ifdd.solve(Zigzag(), keys(1), steps=10_000, model=False, checkpoints=1)
    assert run.returns[0, -1] > -0.3 and not run.policy().formulas
    assert run.real_steps["formula"] == 0 and run.real_steps["learning"] > 6500


@pytest.mark.slow
@pytest.mark.optimized
def test_simplify_turns_a_staircase_into_a_formula():
    env = bakery()
    plan = plan_run(env, keys(1), 3000, None, 1, 0, False, settings={}, without=["formulas"])
    policy = execute_plan(plan, None, False).policy()
    tree = policy.simplify(env, steps=60_000, progress=False)
    assert tree.formulas and tree.real_steps <= 60_000 and tree.evaluate(env).returns.mean() > 1900


def test_many_integers_are_a_range_for_solve_unless_masks_name_each():
    class Masked(Bakery):
        def action_masks(self):
            return np.arange(4001) % 7 == 0

    (free,) = parts_of(arranged(bakery(np.int64), None)).parts
    assert free.continuous and free.values == tuple(range(0, 4001, 125))
    masked = ifdd.from_gymnasium(lambda: Masked(np.int64), horizon=10)
    (each,) = parts_of(arranged(masked, None)).parts
    assert each.continuous and len(each.values) == 4001


def test_a_logged_integer_stays_one():
    amounts = np.random.default_rng(0).integers(5000, size=600)
    log = {"x": amounts % 2, "action": amounts, "reward": -abs(amounts - 1000.0)}
    assert isinstance(ifdd.fit(log, discount=0).policy().predict({"x": 0}), int)


def test_a_wide_integer_starts_from_a_few_features_and_a_constant_from_none():
    wide = binning.of_a_simulator("load", np.arange(200), 0, 200, 64, True)
    constant = binning.of_a_simulator("price", np.zeros(50), 0, 200, 64, False)
    assert len(initial_conditions([wide])) <= 10 and wide.size > 40
    assert not np.any(np.array(wide.edges) % 1)
    assert len(initial_conditions([constant])) == 1 and constant.size == 64


def test_a_label_is_never_multiplied():
    variables = ifdd.Variable("stock", 9), ifdd.Variable("season", 2, ("low", "high"))
    assert sums.amounts(variables, np.array([[0, 0], [8, 1]]))[0] == [0]
