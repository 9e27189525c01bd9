"""Every form of a mask means the same in a simulator, in `predict` and in an exported file."""

import runpy

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple

import ifdd_jax as ifdd
from ifdd_jax.adapters.adapter import action_space
from ifdd_jax.policy.tree import Node, Roots
from ifdd_jax.spaces import part_masks
from ifdd_jax.spaces.problem import Problem

SECOND, LAST, ENDS = np.int8([0, 1]), np.int8([0, 0, 1]), np.int8([1, 0, 1])
OF_GYMNASIUM = [
    (Tuple([Discrete(3), Box(0, 1, (2,))]), (LAST, None)),
    (Dict(a=Discrete(2), b=MultiDiscrete([2, 3])), {"a": SECOND, "b": (SECOND, ENDS)}),
    (Dict(a=Discrete(2), b=MultiBinary(2)), {"a": SECOND, "b": np.int8([2, 1])}),
    (Dict(a=Discrete(3, start=4), b=MultiBinary(1)), {"a": ENDS, "b": np.int8([1])}),
    (Tuple([Discrete(2), Tuple([Discrete(2), Discrete(3)])]), (SECOND, (None, LAST))),
    (Tuple([Dict(a=Discrete(3)), MultiDiscrete([3])]), ({"a": LAST}, (ENDS,))),
    (MultiDiscrete([[2, 3], [2, 2]]), ((SECOND, ENDS), (SECOND, SECOND))),
    (MultiDiscrete([2, 2]), (SECOND, np.int8([1, 1]))),
    (MultiBinary(3), np.int8([1, 2, 0])),
    (MultiBinary((3, 3)), 1 + np.eye(3, dtype=np.int8)),
]


def masked(space, mask, taken, name="action_mask"):
    class Env(gymnasium.Env):
        observation_space, action_space = Discrete(2), space

        def reset(self, *, seed=None, options=None):
            return 0, {name: mask}

        def step(self, action):
            taken.append(action)
            return 0, 0.0, False, False, {name: mask}

    return ifdd.from_gymnasium(Env, horizon=5)


def lowest(env):
    """Policies that take the first legal action: a tree for each part, and maybe a whole one."""
    problem = Problem.of(env)
    yield ifdd.Tree.of(problem.by_parts(), Roots([Node([0]) for _ in problem.actions.parts.parts]))
    if not problem.actions.autoregressive:
        yield ifdd.Tree(problem, *Node([0]).as_table(problem))


def assert_allows(space, mask, expected, tmp_path):
    """`expected` has the levels of the parts that are not continuous."""
    parts, taken = action_space(space).parts, []
    discrete = [not part.continuous for part in parts.parts]

    def levels(action):
        return tuple(parts.levels(action)[discrete].tolist())

    env = masked(space, mask, taken)
    ifdd.record(env, steps=60)
    assert set(map(levels, taken)) == expected and all(map(space.contains, taken))
    for policy in lowest(env):
        policy.export(tmp_path / "policy.py")
        exported = runpy.run_path(str(tmp_path / "policy.py"))["predict"]
        assert levels(policy.predict(0, mask)) == levels(exported([0], mask)) == min(expected)
        batches = [mask] * 7, jax.tree.map(lambda x: np.stack([x] * 7), mask), mask
        for batch in batches:
            actions = policy.predict(np.zeros(7, int), batch)
            assert levels(jax.tree.map(lambda x: x[6], actions)) == min(expected)
    traced = jax.jit(policy.predict)(0, jax.tree.map(jnp.asarray, mask))
    assert levels(jax.device_get(traced)) == min(expected)


@pytest.mark.parametrize(("space", "mask"), OF_GYMNASIUM, ids=lambda x: str(x)[:40])
def test_a_mask_allows_what_gymnasium_samples(space, mask, tmp_path):
    parts, _ = action_space(space).parts, space.seed(0)
    discrete = [not part.continuous for part in parts.parts]
    sampled = {tuple(parts.levels(space.sample(mask))[discrete].tolist()) for _ in range(200)}
    assert_allows(space, mask, sampled, tmp_path)


@pytest.mark.parametrize(
    "mask",
    [
        np.array([0, 1, 1, 1, 0, 1]),
        np.array([0, 0, 0, 1, 0, 1, 1, 0, 1], bool),
        np.array([[0, 0, 0], [1, 0, 1], [1, 0, 1]]),
        np.array([[0, 1, 1], [1, 0, 1]], bool),
        np.array([-np.inf, 0, 0, 0, -np.inf, 0]),
        {"action[0]": np.array([0, 1, 1]), "action[1]": ENDS},
    ],
    ids=["joined", "combinations", "table", "stacked", "logits", "by name"],
)
def test_the_further_forms(mask, tmp_path):
    assert_allows(MultiDiscrete([3, 3]), mask, {(1, 0), (1, 2), (2, 0), (2, 2)}, tmp_path)


def test_a_bool_says_whether_a_bit_may_be_on(tmp_path):
    assert_allows(MultiBinary(3), np.array([False, True, False]), {(0, 0, 0), (0, 1, 0)}, tmp_path)


@pytest.mark.parametrize("size", [3, 9])
def test_combinations_may_be_listed(size):
    taken, allowed = [], [[1, 2], [2, 0]]
    ifdd.record(masked(MultiDiscrete([size] * 2), allowed, taken, "legal_actions"), steps=20)
    assert np.unique(taken, axis=0).tolist() == allowed


def test_a_recorded_table_keeps_its_masks_where_both_forms_have_four_flags(tmp_path):
    env = masked(MultiDiscrete([2, 2]), (SECOND, SECOND), [])
    log = ifdd.record(env, steps=3)
    *_, policy = lowest(env)
    policy.export(tmp_path / "policy.py")
    exported = runpy.run_path(str(tmp_path / "policy.py"))["predict"]
    assert policy.predict(log).tolist() == [exported(dict(log.iloc[0]))] * 3 == [[1, 1]] * 3


def test_what_is_ambiguous_or_unreadable_is_refused():
    with pytest.raises(ValueError, match="padded row for each part or a table"):
        masked(MultiDiscrete([2, 5]), np.ones((2, 5), bool), [])
    with pytest.raises(ValueError, match=r"3 for 'action\[1\]'.*not the shape \(4,\)"):
        masked(MultiDiscrete([2, 3]), np.ones(4, bool), [])
    with pytest.raises(ValueError, match="must be 0, 1 or 2"):
        masked(MultiBinary(3), np.int8([0, 3, 1]), [])
    parts = action_space(MultiDiscrete([3, 3])).parts
    with pytest.raises(ValueError, match="for each row, or for each part"):
        part_masks.jointly(parts, [[LAST, ENDS], [LAST, ENDS]], (2,))


def test_no_action_is_given_that_is_outside_the_space():
    with pytest.raises(ValueError, match="keys of a Dict action must be texts"):
        masked(Dict({1: Discrete(2), 2: Discrete(3)}), None, [])

    class Narrowing(gymnasium.Env):
        observation_space = action_space = Discrete(3)

        def reset(self, *, seed=None, options=None):
            self.action_space = Discrete(1)
            return 0, {}

    with pytest.raises(ValueError, match="action space has changed"):
        ifdd.from_gymnasium(Narrowing, horizon=5)
