"""Each kind of action meets masks, a memory and both kinds of simulator, from `solve` to export."""

import itertools
import runpy
from typing import NamedTuple

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces
from helpers import keys

import ifdd_jax as ifdd

RANGE, HORIZON = 0, 8
KINDS = {  # the size of each part
    "one choice": (3,),
    "few parts": (3, 3),
    "many parts": (3,) * 5,
    "one range": (RANGE,),
    "three ranges": (RANGE,) * 3,
    "a mix": (3, RANGE),
}


class Case(NamedTuple):
    """Each part should be twice the cue: the current one, or with `memory` that of a step ago.

    With `masks`, a gate forbids the first part's best value at times.
    """

    kind: str
    masks: bool
    memory: bool
    python: bool

    def __str__(self):
        return ", ".join([self.kind, *(x for x in self._fields[1:] if getattr(self, x))])

    @property
    def sizes(self):
        return KINDS[self.kind]

    def reward(self, state, action):
        return -abs(action - 2 * state[2 if self.memory else 0]).mean()

    def legal(self, gate, xp=np):
        first = xp.linspace(0, 2, self.sizes[0] or 33) < 2.5 - gate
        return first if self.kind == "one choice" else [first] + [None] * (len(self.sizes) - 1)


CASES = [
    Case(kind, *(bool(x) != flip for x in (0, k % 2, k // 2 % 2)))
    for k, kind in enumerate(KINDS)
    for flip in (False, True)
]


def in_jax(case):
    class Env(ifdd.envs.Environment):
        variables, horizon, discount = (ifdd.Variable("cue", 2), ifdd.Variable("gate", 2)), 8, 0.5
        if case.kind == "one choice":
            num_actions = 3
        else:
            actions = tuple(
                ifdd.Variable(f"a{p}", size) if size else ifdd.Range(f"a{p}", 0, 2)
                for p, size in enumerate(case.sizes)
            )

        def reset(self, key):
            return jax.random.randint(key, (2,), 0, 2)[jnp.array([0, 1, 0])]

        def step(self, key, state, action):
            return jnp.append(self.reset(key)[:2], state[0]), case.reward(state, action), False

        def observe(self, state):
            return state[:2]

        if case.masks:

            def legal_actions(self, state, *chosen):
                return case.legal(state[1], jnp)

    return Env()


class Simulator(gymnasium.Env):
    observation_space = spaces.MultiDiscrete([2, 2])

    def __init__(self, case):
        self.case, count = case, len(case.sizes)
        self.action_space = {
            "one choice": spaces.Discrete(3),
            "a mix": spaces.Tuple([spaces.Discrete(3), spaces.Box(0, 2, ())]),
        }.get(case.kind) or (
            spaces.MultiDiscrete(case.sizes) if all(case.sizes) else spaces.Box(0, 2, (count,))
        )

    def seen(self):
        info = {"action_mask": self.case.legal(self.state[1])} if self.case.masks else {}
        return self.state[:2], info

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = self.np_random.integers(2, size=2)[[0, 1, 0]]
        return self.seen()

    def step(self, action):
        values = np.ravel(action).astype(float)
        assert not (self.case.masks and self.state[1] and values[0] >= 1.5), "an illegal action"
        reward = self.case.reward(self.state, values)
        self.state = np.append(self.np_random.integers(2, size=2), self.state[0])
        observation, info = self.seen()
        return observation, reward, False, False, info


def played(case, make_actor):
    """The actions and the mean reward of an actor in a user's own loop."""
    env, actions, rewards = Simulator(case), [], []
    for seed in range(12):
        (observation, info), actor = env.reset(seed=seed), make_actor()
        for _ in range(HORIZON):
            action = actor.predict(observation, info.get("action_mask"))
            observation, reward, _, _, info = env.step(action)
            actions.append(np.ravel(action).astype(float)), rewards.append(reward)
    return np.array(actions), np.mean(rewards)


def test_the_cases_have_every_pair():
    for first, second in itertools.combinations(zip(*CASES, strict=True), 2):
        assert set(zip(first, second, strict=True)) == set(itertools.product(first, second))


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES, ids=str)
def test_from_solve_to_export(case, tmp_path):
    if case.python:
        env = ifdd.from_gymnasium(lambda: Simulator(case), horizon=HORIZON, discount=0.5)
    else:
        env = in_jax(case)
    given = {"steps": 6000, "num_envs": 8, "checkpoints": 1, "eval_episodes": 10}
    run = ifdd.solve(env, keys(1), model=False, **given)
    run.save(tmp_path / "run.npz")
    policy = ifdd.load(tmp_path / "run.npz").policy()
    np.testing.assert_array_equal(
        played(case, policy.actor)[0], played(case, run.policy().actor)[0]
    )
    assert policy.has_memory == case.memory
    assert "random" in str(policy.check(env, episodes=20))

    for ours in policy, policy.simplify(env, leaves=4, episodes=20):
        actions, reward = played(case, ours.actor)
        assert reward > -0.45  # Without the cue, the best is -1; the gate costs up to 0.25.
        ours.save(tmp_path / "policy.npz"), ours.export(tmp_path / "policy.py")
        exported = runpy.run_path(str(tmp_path / "policy.py"))["actor"]
        for make_actor in ifdd.load(tmp_path / "policy.npz").actor, exported:
            np.testing.assert_allclose(played(case, make_actor)[0], actions, atol=1e-6)
