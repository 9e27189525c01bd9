import runpy

import gymnasium
import jax
import numpy as np
import pytest
from gymnasium import spaces

import ifdd_jax as ifdd
from ifdd_jax.policy.tree import Node
from ifdd_jax.spaces.problem import Problem

BOX = spaces.Box(0, 1, (3,))
CASES = {
    "entry": (BOX, [0, "obs[1]"], np.float32([np.nan, 0, 0.9])),
    "key": (spaces.Dict(a=spaces.Text(4), b=BOX), ["a", "b[0]", 1], {"a": "x", "b": [0, 0, 0.9]}),
    "item": (spaces.Tuple([BOX, spaces.Box(0, 1)]), "obs[0]", (np.zeros(3), np.float32([0.9]))),
}


@pytest.mark.parametrize("case", CASES)
def test_what_is_ignored_is_no_variable_at_any_door(case, tmp_path):
    class Env(gymnasium.Env):
        observation_space, action_space = CASES[case][0], spaces.Discrete(2)

        def reset(self, *, seed=None, options=None):
            return CASES[case][2], {}

        def step(self, action):
            return CASES[case][2], float(action), True, False, {}

    env, observation = ifdd.from_gymnasium(Env, ignore=CASES[case][1], bins=2), CASES[case][2]
    problem, root = Problem.of(env), Node([], (0, 1, 1), (Node([1]), Node([0])))
    ifdd.Tree(problem, *root.as_table(problem)).save(tmp_path / "tree.npz")
    (tree := ifdd.load(tmp_path / "tree.npz")).export(tmp_path / "tree.py")
    assert len(env.variables) == 1 and tree.evaluate(env, episodes=1).returns == 1
    assert tree.predict(observation) == 1 and tree.predict({env.variables[0].name: 0.1}) == 0
    assert runpy.run_path(str(tmp_path / "tree.py"))["predict"](observation) == 1
    with pytest.raises(ValueError, match=r"ignore names 'typo'|ignore=\['a'\]"):
        ifdd.from_gymnasium(Env, ignore=["typo"])


def test_minigrid_comes_by_its_id_without_its_constant_mission(caplog):
    env = ifdd.from_gymnasium("MiniGrid-DoorKey-5x5-v0")
    assert len(env.variables) == 148 and "'mission' is left out" in caplog.text
    with pytest.raises(ValueError, match=r"ignore=\['mission'\]"):
        ifdd.from_gymnasium("MiniGrid-Fetch-5x5-N2-v0")


def test_solve_counts_only_the_values_that_a_grid_of_bytes_shows():
    env = ifdd.from_gymnasium("MiniGrid-Empty-5x5-v0")
    run = ifdd.solve(env, jax.random.key(0), steps=300, eval_episodes=0)
    assert sum(v.size for v in env.variables) > 30_000 > 5 * sum(v.size for v in run.variables)
