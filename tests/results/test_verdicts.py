"""`check` says what its episodes show, and no more."""

import gymnasium
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import Shelf

import ifdd_jax as ifdd
from ifdd_jax.analysis import checks
from ifdd_jax.envs.chance import uniforms
from ifdd_jax.policy.tree import Node
from ifdd_jax.report.listing import Listing
from ifdd_jax.report.statistics import interval
from ifdd_jax.spaces.problem import Problem


class Treat(gymnasium.Env):
    observation_space, action_space = gymnasium.spaces.Discrete(2), gymnasium.spaces.Discrete(2)
    made = 0

    def __init__(self):
        Treat.made += 1

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return 0, {}

    def step(self, action):
        return 1, float(self.np_random.random(2)[action] < (0.7, 0.9)[action]), True, False, {}


def always(env, action):
    problem = Problem.of(env)
    return ifdd.Tree(problem, *Node([action]).as_table(problem))


def test_few_episodes_cannot_tell_and_many_can_with_few_instances():
    env = ifdd.from_gymnasium(Treat)
    before, few = Treat.made, always(env, 1).check(env, episodes=20)
    assert Treat.made - before <= 8
    assert few.returns["it is"][1] == "cannot tell" and "more episodes" in few.warnings[0]
    assert "no better than a random" not in " ".join(few.warnings)
    found = [always(env, a).check(env, episodes=1000).returns["it is"][1] for a in (0, 1)]
    assert found == ["worse", "better"]


def test_a_constant_action_and_the_threshold_are_held_against_it():
    env = ifdd.from_gymnasium("MountainCarContinuous-v0", bins=4)
    said = " ".join(always(env, 16).check(env, episodes=2).warnings)
    assert "reward_threshold of 90" in said and "no better than 'always 0" in said
    assert "no reward was ever found" in said
    assert ifdd.from_gymnasium("CartPole-v1", horizon=50).reward_threshold is None


def test_a_tree_is_held_against_its_policy():
    def said(lost):
        row = {"return": interval([40, 42]), "lost": interval([lost] * 3), "chosen": True}
        return list(checks.of_tree(Listing.from_rows([row]), -100))

    assert "The tree loses 160" in said(160)[0] and not said(2)


@pytest.mark.slow
def test_a_rare_loss_in_training_is_told():
    class Risk(Shelf):
        def step(self, key, state, action):
            return state, jnp.where(uniforms(key, 1)[0] < 3e-4, -1e6, 1.0), False

    run = ifdd.solve(Risk(), np.uint32([0, 1]), steps=8000, model=False, eval_episodes=0)
    assert "rare rewards decide" in run.doubts()[0]


def test_a_printed_policy_leads_with_what_decides(solved, tmp_path):
    solved.policy().save(tmp_path / "policy.npz")
    lines = repr(ifdd.load(tmp_path / "policy.npz")).splitlines()
    assert "changes" in lines[1] and "stock ≤ 3 ∧ season=high" in "".join(lines[2:5])
