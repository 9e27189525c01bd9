"""Floors for `simplify`."""

import numpy as np
import pytest
from exact import Tabled, climb, ladder

import ifdd_jax as ifdd
from ifdd_jax.analysis.evaluator import Evaluator
from ifdd_jax.analysis.sums import sum_of
from ifdd_jax.analysis.trees.budget import StepBudget
from ifdd_jax.analysis.trees.oblique import completed
from ifdd_jax.analysis.trees.teacher import Teacher
from ifdd_jax.analysis.trees.trying import Trials
from ifdd_jax.policy.linear import LinearPolicy
from ifdd_jax.policy.tree import Node, Roots
from ifdd_jax.spaces.problem import Problem


def taught(env, q):
    """A policy whose Q-values are `q(state)`."""
    agent = ifdd.Agent(ifdd.Tabular(max_features=256), step_size=1.0, discount=0.0)
    learner = ifdd.Learner(env.variables, env.num_actions, agent)
    for state in env.states:
        for action, value in enumerate(q(state)):
            learner.update(state, action, value, None, None, True)
    return learner.policy()


@pytest.mark.slow
def test_a_tree_finds_two_questions_that_only_pay_together():
    env = ladder(horizon=5)
    policy = taught(env, lambda state: np.eye(3)[climb(state)])
    for where in env, np.tile(env.states, (20, 1)):
        tree = policy.simplify(where)
        assert tree.leaves == 4 and env.share(tree) > 0.999


def test_few_leaves_go_where_most_is_at_stake():
    def rule(state, action):
        return (20.0 * (action == 2) if state[0] == 9 else 1.0 * (action == state[1])), [None]

    env = Tabled({"x": 10, "y": 2}, 3, rule, list(np.ndindex(10, 2)), horizon=1)
    policy = taught(env, lambda state: [rule(state, a)[0] for a in range(3)])
    for where in env, np.tile(env.states, (20, 1)):
        assert env.value(policy.simplify(where, leaves=2)) > 2.44  # Asking about y gives 2.25.


def test_a_tree_is_judged_by_its_return_and_not_by_its_teacher():
    def rule(state, action):
        return 1.0 * (action == (state[0] > 5)), [None]

    env = Tabled({"x": 10}, 2, rule, list(np.ndindex(10)), horizon=1)
    tree = taught(env, lambda state: np.eye(2)[int(state[0] > 2)]).simplify(env, leaves=2)
    assert env.share(tree) > 0.999 and tree.sizes["lost"][0].mean < -0.2


def test_compiled_trials_play_a_tree_with_sums_as_stepping_does(on_cpu):
    env = ifdd.envs.make("inventory")
    problem = Problem.of(env)
    table, weights, _ = Node([0]).as_table(problem)
    policy, spending = (
        LinearPolicy(problem, table, weights),
        StepBudget(Evaluator(problem, env, None), None, False),
    )
    ground = Trials(Teacher(policy), spending, 10, 4)
    seen = ground.play(None, 20, 0)
    assert len(seen.visited.obs) >= 2000 and len(np.unique(seen.visited.obs, axis=0)) > 1000
    total = sum_of(((0, 1.0), (4, 2.5)), problem.variables, seen.visited.obs)
    ground.observe(wide := problem.deriving([total]))
    second = Node([], (1, 2, 2), (Node([3]), Node([2, 0])))
    tree = Node([], (len(problem.sizes), 0, total.size // 4), (Node([1, 0]), second))
    stepped, played = (
        Evaluator(wide, env, None).play(tree.choose, 30, 5),
        ground.play(Roots([tree]), 30, 5),
    )
    np.testing.assert_allclose(played.scores.returns, stepped.scores.returns, atol=1e-3)
    assert len(np.unique(tree.choose(completed(wide, played.visited)))) > 2


def test_a_label_shifts_a_boundary_without_being_multiplied():
    def orders(state):
        return int(state[0] + 5 * state[2] < state[1])

    env = Tabled(
        {"stock": 10, "demand": 10, "delivery": 2},
        2,
        lambda state, action: (1.0 * (action == orders(state)), [None]),
        list(np.ndindex(10, 10, 2)),
        horizon=1,
    )
    env.variables = (*env.variables[:2], ifdd.Variable("delivery", 2, ("none", "due")))
    policy = taught(env, lambda state: np.eye(2)[orders(state)])
    tree = policy.simplify(np.tile(env.states, (20, 1)), leaves=2)
    assert env.share(tree) > 0.999
    assert "(5 if delivery=due)" in tree.to_text() and "·delivery" not in tree.to_text()
