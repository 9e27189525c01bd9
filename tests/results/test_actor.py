"""A policy never changes. An actor holds the past, and every episode has its own."""

import runpy

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import keys
from puzzles import Cue

import ifdd_jax as ifdd
from ifdd_jax.policy.tree import Node
from ifdd_jax.spaces.derived import Lagged, WeightedSum
from ifdd_jax.spaces.problem import Problem

CUES = np.random.default_rng(0).integers(2, size=(12, 3, 1))  # [step, episode, variable]
RIGHT = CUES[[0, 0, *range(10)], :, 0]


def naming(variable):
    """The tree that names the value of this derived variable."""
    problem = Problem.of(Cue()).deriving([variable])
    return ifdd.Tree(problem, *Node([], (1, 0, 0), (Node([0]), Node([1]))).as_table(problem))


@pytest.fixture(scope="module")
def policy():
    return naming(Lagged("cue 2 steps ago", 2, source=0, ago=2))


@pytest.mark.parametrize("method", ["predict", "act", "why", "explain", "q_values", "active"])
def test_without_its_past_a_policy_refuses(policy, method):
    with pytest.raises(ValueError, match=r"has a memory.*policy.actor\(\)"):
        getattr(policy, method)([0])


def test_so_do_its_table_its_traced_form_and_its_export(policy, tmp_path):
    policy.export(tmp_path / "policy.py")
    exported = runpy.run_path(str(tmp_path / "policy.py"))["predict"]
    for door in exported, jax.jit(policy.predict), lambda x: ifdd.activate(policy.table, x):
        with pytest.raises(ValueError, match=r"has a memory.*actor\(\)"):
            door(np.array([0]))
    with pytest.raises(ValueError, match=r"actor.step"):
        jax.jit(policy.actor().predict)(np.array([0]))


def test_actors_keep_their_episodes_apart(policy, tmp_path):
    policy.export(tmp_path / "policy.py")
    exported = runpy.run_path(str(tmp_path / "policy.py"))["actor"]
    first, second, third = policy.actor(), policy.actor(), exported()
    taken = [[first.predict(a), second.act(b), third.predict(c)] for a, b, c in CUES]
    assert taken == RIGHT.tolist()


def test_a_batch_resets_by_row_and_survives_one_of_another_size(policy):
    actor = policy.actor()
    np.testing.assert_array_equal([actor.predict(x) for x in CUES], RIGHT)
    with pytest.raises(ValueError, match=r"batch shape \(2,\).*reset\(ended\)"):
        actor.predict(CUES[0, :2])
    with pytest.raises(ValueError, match="a flag for each"):
        actor.reset([0, 1, 2])
    actor.reset([True, False, False])
    assert actor.predict(1 - CUES[-2]).tolist() == [1 - CUES[-2, 0, 0], *CUES[-2, 1:, 0]]


def test_why_explains_the_action_that_was_taken(policy):
    actor, batch = policy.actor(), policy.actor()
    with pytest.raises(ValueError, match="call predict with this observation first"):
        actor.why([0])
    for cues, right in zip(CUES, RIGHT, strict=True):
        actor.predict(cues[0]), batch.predict(cues)
        for table, row in (actor.why(cues[0]), 0), (batch.why(cues[2], row=2), 2):
            assert next(iter(table.columns)).startswith(Cue.action_names[right[row]])
        assert actor.q_values(cues[0]).argmax() == right[0]
    with pytest.raises(ValueError, match="latest decision"):
        actor.why(1 - cues[0])
    with pytest.raises(ValueError, match="give row="):
        batch.why(cues[0])


def test_the_pure_form_works_under_scan_and_vmap(policy):
    actor = policy.actor()

    def episode(cues):
        past = actor.init(cues.shape[1:-1])
        return jax.lax.scan(lambda past, x: actor.step(past, x)[::-1], past, cues)[1]

    np.testing.assert_array_equal(jax.jit(episode)(CUES), RIGHT)
    np.testing.assert_array_equal(jax.vmap(episode, 1, 1)(CUES), RIGHT)
    assert jax.jit(actor.step)(actor.init(), jnp.array([7]))[0] == -1


def test_a_policy_without_a_memory_has_an_actor_too(solved):
    policy, obs = solved.policy(), np.zeros(len(solved.variables), int)
    actor = policy.actor()
    assert actor.predict(obs) == jax.jit(actor.step)(actor.init(), obs)[0] == policy.predict(obs)
    assert actor.reset() is None and actor.why(obs).columns == policy.why(obs).columns


def as_closure():
    seen = []

    def rule(obs):
        seen.append(obs[0])
        return seen[max(0, len(seen) - 3)]

    return rule


def rebinding():
    last = before = None

    def rule(obs):
        nonlocal last, before
        action, before, last = (obs[0],) * 3 if last is None else (before, last, obs[0])
        return action

    return rule


SEEN, SLOTS = [], np.full(2, -1)


def with_globals(obs):
    SEEN.append(obs[0])
    return SEEN[max(0, len(SEEN) - 3)]


def with_an_array(obs):
    action, *SLOTS[:] = (*obs, *obs, *obs) if SLOTS[0] < 0 else (*SLOTS, *obs)
    return action


class Remembering:
    def __init__(self):
        self.seen = []

    def choose(self, obs):
        self.seen.append(obs[0])
        return self.seen[max(0, len(self.seen) - 3)]


class Resetting(Remembering):
    __call__ = Remembering.choose

    def reset(self):
        self.seen = []


def around(actor):
    actor.predict([1])  # It is in mid-episode.
    return lambda obs: actor.predict(obs)


RULES = {
    "policy": lambda policy: policy,
    "actor": lambda policy: policy.actor(),
    "predict": lambda policy: policy.actor().predict,
    "around an actor": lambda policy: around(policy.actor()),
    "closure": lambda _: as_closure(),
    "nonlocal": lambda _: rebinding(),
    "global": lambda _: with_globals,
    "array": lambda _: with_an_array,
    "method": lambda _: Remembering().choose,
    "reset": lambda _: Resetting(),
}


@pytest.mark.parametrize("name", RULES)
def test_each_episode_has_its_own_past(policy, name):
    rule = RULES[name](policy)
    assert policy.check(Cue(), baselines={"it": rule}, episodes=8).returns["return"][2].mean == 12
    assert ifdd.record(Cue(), rule, steps=60).reward.eq(1).all()
    assert ifdd.estimate(Cue(), rule, episodes=8)["return"][0].mean == 12
    assert SEEN == [] and (SLOTS == -1).all()


@pytest.mark.parametrize("name", ["policy", "predict", "closure", "reset"])
def test_so_has_each_episode_of_a_log(policy, name):
    log = ifdd.record(Cue(), steps=2400)
    value = ifdd.estimate(log, RULES[name](policy), 0.5)["discounted return"][0]
    assert value.mean == pytest.approx(2, abs=0.02)


@pytest.mark.slow
def test_and_each_episode_of_a_start():
    calls, seen = [], []

    def rule(obs):
        seen.append(obs[0])
        calls.append(len(seen))
        return 0

    ifdd.solve(Cue(), keys(1), steps=600, start=rule, model=False, eval_episodes=0)
    assert max(calls) == Cue.horizon and set(np.diff(calls)) - {1} <= set(range(-11, 1))


@pytest.mark.slow
def test_an_actor_as_a_start_brings_its_memory(policy):
    options = {"steps": 600, "model": False, "eval_episodes": 0}
    run = ifdd.solve(Cue(), keys(1), start=policy.actor().predict, **options)
    assert run.policy().evaluate(Cue(), episodes=8).returns.min() == 12


def test_a_record_of_calls_and_a_generator_go_on():
    calls, generator = [], np.random.default_rng(0)

    def rule(obs):
        calls.append(obs)
        return generator.integers(2)

    actions = ifdd.record(Cue(), rule, steps=120).action.to_numpy().reshape(10, 12)
    assert len(calls) == 120 and len(np.unique(actions, axis=0)) > 5


def test_state_that_is_out_of_reach_sees_one_episode_after_another():
    numbers = iter(range(120))
    log = ifdd.record(Cue(), lambda obs: int(next(numbers) % 12 < 5), steps=120)
    assert log.action.tolist() == ([1] * 5 + [0] * 7) * 10


def test_a_log_values_a_policy_with_a_sum():
    policy = naming(WeightedSum("twice", 2, edges=(0, 1, 2), terms=((0, 2.0),)))
    log = ifdd.record(Cue(), steps=2400)
    ours, same = (ifdd.estimate(log, x, 0.5)["gain"][0] for x in (policy, lambda row: row["cue"]))
    assert ours == same and ours.mean > ours.margin
