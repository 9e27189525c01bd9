"""What the warm-up turns on: seeking, memories and sums. Each problem is lost without its own."""

import runpy

import gymnasium
import jax
import numpy as np
import pytest
from helpers import Shelf, assert_same, keys
from puzzles import Cue, Drift, Lock, Queues

import ifdd_jax as ifdd
from ifdd_jax.algorithms.solve import decisions
from ifdd_jax.algorithms.solve.solve import plan_run
from ifdd_jax.algorithms.solve.warm_up import warm_up
from ifdd_jax.spaces.derived import Lagged
from ifdd_jax.spaces.problem import Problem

PLAIN = {"steps": 32_000, "checkpoints": 2, "eval_episodes": 20, "model": False}
PAIRS = np.array(list(np.ndindex(30, 30)))


def exported(policy, folder):
    policy.export(folder / "policy.py")
    return runpy.run_path(str(folder / "policy.py"))


@pytest.mark.slow
def test_a_rare_reward_is_sought_also_across_a_resume(tmp_path):
    run = ifdd.solve(Lock(), keys(2), **PLAIN)
    assert run.returns[:, -1].min() > 0.99 and "from resets alone" in repr(run)
    assert sum(run.real_steps.values()) - run.real_steps["evaluation"] == 32_000
    saving = {"save": tmp_path / "run.npz", "resume": True}
    ifdd.solve(Lock(), keys(2), callback=lambda _: True, **saving, **PLAIN)
    assert_same(ifdd.solve(Lock(), keys(2), **saving, **PLAIN), run)
    idle = ifdd.solve(Lock(), keys(2), novelty=0, **PLAIN)
    assert idle.returns.max() <= 0
    assert "no reward was ever found" in " ".join(idle.check(Lock()).warnings)


@pytest.mark.slow
def test_a_cue_is_remembered_by_the_policy_its_file_its_export_and_its_tree(tmp_path):
    run = ifdd.solve(Cue(), keys(1), **PLAIN | {"steps": 3000})
    run.policy().save(tmp_path / "policy.npz")
    policy = ifdd.load(tmp_path / "policy.npz")
    assert run.returns[0, -1] == 12 and "memory (cue 2 steps ago, cue a step ago)" in repr(policy)
    tree, code = policy.simplify(Cue(), leaves=2, steps=20_000), exported(policy, tmp_path)
    assert "cue 2 steps ago=blue" in tree.to_text() and not policy.check(Cue()).warnings
    episodes = np.random.default_rng(0).integers(2, size=(3, 12))
    right = episodes[:, [0, 0, *range(10)]]
    for actor in policy.actor(), tree.actor(), code["actor"]():
        for cues, wanted in zip(episodes, right, strict=True):
            actor.reset()
            assert [actor.predict([cue]) for cue in cues.tolist()] == wanted.tolist()


@pytest.mark.slow
def test_a_hidden_speed_is_finer_than_the_bins_and_check_misses_it(tmp_path):
    env = ifdd.from_gymnasium(Drift, horizon=20, discount=0.5, names=["x"])
    policy = ifdd.solve(env, keys(1), **PLAIN).policy()
    assert policy.derived[0].name == "change of x" and policy.evaluate(env).returns.mean() > 18
    places = np.array([[1.0], [1.01], [1.0], [0.99], [1.0]])
    for actor in policy.actor(), exported(policy, tmp_path)["actor"]():
        assert [actor.predict(x) for x in places][1:] == [1, 0, 0, 1]
    actor = policy.actor()
    traced = jax.lax.scan(lambda past, x: actor.step(past, x)[::-1], actor.init(), places)[1]
    assert traced[1:].tolist() == [1, 0, 0, 1]
    blind = ifdd.solve(env, keys(1), **PLAIN | {"steps": 600}).policy()
    assert "state seems hidden" in " ".join(blind.check(env).warnings)


@pytest.mark.slow
def test_a_comparison_beats_a_staircase_and_shows_in_the_users_names(tmp_path):
    run = ifdd.solve(Queues(), keys(1), **PLAIN)
    policy, best = run.policy(), PAIRS[:, 0] > PAIRS[:, 1]
    assert (policy.predict(PAIRS) == best).all() and not policy.has_memory
    assert (jax.jit(policy.predict)(PAIRS) == best).all() and policy.act([4, 3]) == 1
    assert len(policy.variables) == run.clipped.shape[1] == 2
    assert policy.evaluate(Queues()).returns.mean() > 2.2
    active = ifdd.activate(policy.table, np.array([4, 3])).index
    assert sorted(set(active.tolist()) - {-1}) == policy.active([4, 3])
    started = ifdd.solve(Queues(), keys(1), start=policy, **PLAIN | {"steps": 400}).policy()
    assert (started.predict(PAIRS) == best).all()

    stairs = ifdd.solve(Queues(), keys(1), **PLAIN | {"steps": 30_000}).policy()
    assert (
        not stairs.derived
        and len(stairs.weights) > 120
        and "left > right" in repr(policy).replace("≤", ">")
    )
    tree = stairs.simplify(Queues(), leaves=2, episodes=400, steps=100_000)
    assert tree.to_text().split(":")[0] in ("if left ≤ right", "if right < left")
    predict = exported(tree, tmp_path)["predict"]
    assert [predict(x) for x in PAIRS.tolist()] == best.tolist() and len(tree.derived) == 1


def probed(env):
    return decisions.probed(warm_up(env, 40_000, None), 40_000)


def planned(env, steps, **options):
    return plan_run(env, keys(1), steps, None, 1, 0, settings={}, **options)


@pytest.mark.parametrize("name", ["Taxi-v4", "Blackjack-v1", "Acrobot-v1", "CartPole-v1"])
def test_a_whole_state_gets_no_memory(name):
    found = probed(ifdd.from_gymnasium(name))
    assert not any(isinstance(v, Lagged) for v in found.derived)
    assert bool(found.rare) == (name in ("Taxi-v4", "Acrobot-v1"))


def test_a_plain_problem_gets_nothing_and_a_speed_joins_its_position():
    assert probed(Shelf())[1:4] == (None, (), False)
    found = probed(ifdd.from_gymnasium("CartPole-v1", names=["x", "speed", "angle", "spin"]))
    assert found.derived[-1].name == "angle + 0.09·spin" and found.smooth


def test_settings_follow_the_budget():
    env = ifdd.from_gymnasium("CartPole-v1")
    few, more, many = (planned(env, n, model=False).agent for n in (5000, 30_000, 100_000))
    assert few.step_size == 0.35 < more.step_size < many.step_size == 0.6
    assert [few.replay, more.replay, many.replay] == [8, 4, 2]


def test_rare_rewards_do_not_turn_the_model_off():
    plan = planned(ifdd.from_gymnasium("MountainCar-v0"), 5000)
    assert plan.probe.rare.blank and plan.request["model"]


def test_an_ablation_leaves_out_what_it_names():
    def found(env, *without):
        return planned(env, 8000, model=False, without=without).probe

    assert found(Lock()).rare and not found(Lock(), "directed_exploration").rare
    assert found(Cue()).derived and not found(Cue(), "lags").derived
    with pytest.raises(ValueError, match="choose from directed_exploration"):
        found(Cue(), "typo")


@pytest.mark.parametrize(("name", "modelled"), [("Taxi-v4", False), ("Blackjack-v1", True)])
def test_a_state_that_is_one_large_number_gets_no_model(name, modelled):
    plan = planned(ifdd.from_gymnasium(name), 5000)
    assert bool(plan.request.get("model")) == modelled


def test_objects_in_a_grid_are_placed_from_each_other():
    class Grid(gymnasium.Env):
        observation_space = gymnasium.spaces.MultiBinary((6, 7, 2))
        action_space = gymnasium.spaces.Discrete(2)

        def reset(self, *, seed=None, options=None):
            super().reset(seed=seed)
            return self.step(0)[0], {}

        def step(self, action):
            grid = np.zeros((6, 7, 2), np.int8)
            grid[0, self.np_random.integers(7, size=2), [0, 1]] = 1
            return grid, 1.0, False, False, {}

    problem = Problem.of(env := ifdd.from_gymnasium(Grid))
    problem, grid = problem.deriving(probed(env).derived), np.zeros((6, 7, 2), int)
    grid[0, [1, 5], [0, 1]] = 1
    codes = problem.derivation.summed(grid.ravel())[-3:]
    assert {v.name: v.label(x) for v, x in zip(problem.derived, codes, strict=True)} == {
        "column of obs[0]": "1",
        "column of obs[1]": "5",
        "column of obs[0] - column of obs[1]": "-4",
    }
