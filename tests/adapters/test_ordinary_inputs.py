import subprocess
import sys

import gymnasium
import jax
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete, MultiBinary
from helpers import Constant

import ifdd_jax as ifdd
from ifdd_jax.experience.simulator import Simulator


def first_mask(actions, info):
    class Masked(gymnasium.Env):
        observation_space, action_space = Discrete(1), actions

        def reset(self, *, seed=None, options=None):
            return 0, info

        def step(self, action):
            return 0, 0.0, True, False, info

    return ifdd.from_gymnasium(Masked).open().reset(0).view.legal.tolist()


def test_masks_under_another_name_and_as_flags_for_bits():
    assert first_mask(Discrete(3), {"admissible_actions": [0, 2]}) == [True, False, True]
    flags = {"action_mask": np.array([False, True, True])}
    assert first_mask(MultiBinary(3), flags) == [True] * 4 + [False] * 4


def test_a_wrapper_may_read_the_spaces_of_what_it_wraps():
    env = gymnasium.wrappers.FlattenObservation(gymnasium.make("Blackjack-v1"))
    assert len(ifdd.from_gymnasium(env).variables) == 45


def test_action_names_are_taken_and_other_arguments_are_named():
    assert ifdd.from_gymnasium("FrozenLake-v1", action_names=list("ldru")).action_names[1] == "d"
    with pytest.raises(ValueError, match="no argument 'is_slippery'"):
        ifdd.from_gymnasium("FrozenLake-v1", is_slippery=False)


def test_boxes_of_one_number_without_a_bound_or_far_from_zero():
    assert ifdd.Discretizer(Box(0, 100, (1,)), bins=10)(38).tolist() == [3]
    assert ifdd.Discretizer(Discrete(5))(np.array([2])).tolist() == [2]
    with pytest.raises(ValueError, match="unbounded"):
        ifdd.Discretizer(Box(0, np.inf, (1,), np.int32))
    for dtype in np.float64, np.int64:
        far = ifdd.Discretizer(Box(10**9, 10**9 + 7, (1,), dtype))
        assert far(np.array([10**9 + 3], dtype)).tolist() == [3]


def test_an_environment_that_prints_counts_as_calling_python():
    class Talking(Constant):
        def step(self, key, state, action):
            jax.debug.print("{}", action)
            return super().step(key, state, action)

    assert Simulator(Talking()).calls_python and not Simulator(Constant()).calls_python


@pytest.mark.slow
def test_numba_without_its_compiler_is_named(monkeypatch):
    monkeypatch.setenv("NUMBA_DISABLE_JIT", "1")
    script = "import ifdd_jax as i; i.fit({'x': [0, 1], 'action': [0, 1], 'reward': [0, 1]}, 0)"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "unset NUMBA_DISABLE_JIT" in done.stderr
