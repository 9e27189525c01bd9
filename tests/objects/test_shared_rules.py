"""Rules that all objects share: learning them, and using them with any number of objects."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import exported, keys
from plants import Beds, Ring, beds

import ifdd_jax as ifdd

STATES = np.array(list(np.ndindex(*[2] * 6)))


def alone(env, steps=4000, **options):
    options = {"objects": True, "checkpoints": 1, "eval_episodes": 4} | options
    return ifdd.solve(env, keys(1), steps=steps, **options)


@pytest.fixture(scope="module")
def rule():
    return alone(Ring(), 8000).policy()


def test_a_rule_from_six_machines_heeds_worth_and_neighbours_among_sixty(rule):
    large = Ring(60)
    for down, best in [([4], 4), ([4, 30], 30), ([7, 8, 9, 10, 11, 12, 13, 14, 15, 45], 45)]:
        up = 1 - np.isin(np.arange(60), down)
        assert rule.predict(large.by_name(up)) == rule.on(large).predict(up) == best
    assert not rule.check(Ring(12), episodes=30).is_poor


def test_all_ways_to_predict_agree(rule, tmp_path):
    rule.save(tmp_path / "rule.npz")
    chosen, named = rule.predict(STATES).tolist(), [Ring().by_name(x) for x in STATES.tolist()]
    assert len(set(chosen)) >= 6 and [rule.predict(x) for x in named] == chosen
    assert jax.jit(rule.predict)(STATES).tolist() == chosen
    for copy in ifdd.load(tmp_path / "rule.npz"), pickle.loads(pickle.dumps(rule)):
        assert copy.predict(STATES).tolist() == chosen and repr(copy) == repr(rule)
    states = np.random.default_rng(0).integers(2, size=(30, 21))
    named += [Ring(21).by_name(x) for x in states.tolist()]
    wanted = 2 * chosen + rule.on(Ring(21)).predict(states).tolist()
    assert exported(rule, tmp_path, STATES.tolist() + named) == wanted


def test_why_adds_up_to_the_score_and_masks_are_kept(rule):
    up = [1, 1, 1, 0, 1, 1]
    for reasons in rule.why(up), rule.why(Ring().by_name(up)):
        assert set(reasons["choice"]) == {"repair machine 3"}
        assert reasons["score"][-1] == pytest.approx(rule.q_values(up)[3], abs=1e-3)
    legal = np.arange(7) != 3
    assert rule.predict(up, legal) == rule.predict(Ring().by_name(up), legal) != 3


def test_simplify_keeps_the_return_with_fewer_rules(rule):
    short = rule.simplify(Ring(9), rules=4, episodes=100, progress=False)
    whole, kept = (x.evaluate(Ring(), episodes=300).returns.mean() for x in (rule, short))
    assert len(short.rules) <= 4 < len(rule.rules) and kept > 0.95 * whole


def test_a_mismatch_is_refused_by_name(rule):
    with pytest.raises(ValueError, match="only one has 'on', 'up'"):
        rule.evaluate(Ring(9, "on"))
    with pytest.raises(ValueError, match="only one has 'worth'"):
        alone([Ring(), Ring(9, shown=False)])
    with pytest.raises(ValueError, match="must have 'worth' of 9 objects"):
        rule.predict({"up": [1] * 9, "feeds": []})


def test_objects_that_differ_unseen_get_rules_of_their_own():
    class Paid(Ring):
        def step(self, key, state, action):
            return self.reset(key), (action == 4) * 1.0, False

    policy = alone(Paid(shown=False), 2000).policy()
    assert set(policy.predict(STATES).tolist()) == {4} and "machine 4" in repr(policy)


@pytest.mark.slow
def test_several_instances_resume_and_keep_a_start(rule, tmp_path):
    envs, path = [Ring(), Ring(9)], tmp_path / "run.npz"
    alone(envs, 3000, save=path)
    later = alone(envs, 6000, save=path, resume=True)
    assert sum(later.real_steps.values()) - later.real_steps["evaluation"] == 6000
    assert repr(ifdd.load(path).policy()) == repr(later.policy())
    started = alone(Ring(9), 50, start=rule).policy()
    best, *others = (x.evaluate(Ring(9)).returns.mean() for x in (rule, later.policy(), started))
    assert min(others) > 0.93 * best


@pytest.mark.slow
@pytest.mark.parametrize("form", ["dict", "rows", "graph"])
def test_gymnasiums_spaces_suggest_objects(form, tmp_path):
    policy, ward = alone(beds(4, form), 3000).policy(), Beds(9, form)
    assert policy.evaluate(beds(9, form), episodes=20).returns.mean() > 7.2  # The best has 8.
    seen = [ward.reset(seed=seed)[0] for seed in range(10)]
    chosen = [policy.predict(x) for x in seen]
    assert chosen == [policy.on(beds(9, form)).predict(x) for x in seen]
    plain = [x._asdict() if form == "graph" else x for x in seen]
    assert exported(policy, tmp_path, jax.tree.map(np.ndarray.tolist, plain)) == chosen
    assert not beds(4, form, objects=[]).objects


@pytest.mark.slow
def test_parts_keep_their_budget_with_two_thousand_objects(tmp_path):
    small = ifdd.envs.make("depot", num_products=5, truck=4, horizon=20)
    policy = alone(small).policy()
    states = np.random.default_rng(0).integers([6] * 5 + [2], size=(40, 6))
    orders = policy.predict(states)
    assert (
        orders.sum(1).max() == 4 and exported(policy, tmp_path, states.tolist()) == orders.tolist()
    )
    large = policy.on(ifdd.envs.make("depot", num_products=2000, truck=500))
    assert 497 < large.predict(np.arange(2001) % 2).sum() <= 500


@pytest.mark.parametrize(
    ("objects", "cause"),
    [
        ([ifdd.Objects("m", {"up": ["up0", "upp"]}, {"fix": [0, 1]})], "names 'upp'"),
        ([ifdd.Objects("m", {"up": [0, 1]}, {"fix": [0]})], "one entry in each list"),
        ([ifdd.Objects("m", {"up": [0, 1]}), ifdd.Relation("r", [[0, 2]])], "pairs of the objects"),
        ([ifdd.Objects("m", fixed={"size": np.ones(5000)})], "4,?096"),
    ],
)
def test_a_faulty_declaration_is_refused(objects, cause):
    env = Ring()
    env.objects = objects
    for call in ifdd.check_env, alone:
        with pytest.raises(ValueError, match=cause):
            call(env)


@pytest.mark.slow
def test_in_a_race_they_win_with_few_steps_and_many_objects(tmp_path, ifdd_command):
    flags = "--steps 4000 --seeds 2 --no-model --checkpoints 2 --eval-episodes 5 --out"
    status, out, _ = ifdd_command("solve plants:Ring --option count=24", flags, tmp_path)
    assert status == 0 and "Rules for all objects won in 2 of 2" in out
    other, page = "--problem plants:Ring --option count=9", tmp_path / "page.html"
    status, out, _ = ifdd_command("explain", tmp_path, other, "--simplify --html", page)
    assert status == 0 and "repair:" in out and "<pre>Take the action" in page.read_text("utf-8")
    state = " ".join("10"[i == 3] for i in range(24))
    assert "repair machine 3" in ifdd_command("explain", tmp_path, "--state", state)[1]


@pytest.mark.slow
def test_they_lose_a_race_where_the_objects_hide_what_matters():
    class Sly(Ring):
        def step(self, key, state, action):
            return self.reset(key), 1.0 * (action == jnp.roll(state, 3).argmin()), False

    env = Sly(8, shown=False)
    env.objects = env.objects[:1]
    run = ifdd.solve(env, keys(1), steps=20_000, model=False, checkpoints=1, eval_episodes=20)
    assert run.returns[0, -1] > 18 and not isinstance(run.policy(), ifdd.PriorityRule)
    assert run.priority_rule().evaluate(env).returns.mean() < 15
    assert run.real_steps["objects"] <= 4000 and run.real_steps["trial"] == 800


@pytest.mark.slow
@pytest.mark.parametrize("stop", [2, 4], ids=["before their later steps", "after them"])
def test_a_race_goes_on_from_its_file(stop, tmp_path):
    env, given = Ring(12), {"steps": 6000, "checkpoints": 5, "eval_episodes": 0, "model": False}
    whole = ifdd.solve(env, keys(2), **given)
    given["save"] = tmp_path / "run.npz"
    ifdd.solve(env, keys(2), callback=lambda run: len(run.checkpoints) == stop, **given)
    resumed = ifdd.solve(env, keys(2), resume=True, **given)
    assert 3500 < resumed.real_steps["objects"] == whole.real_steps["objects"] <= 3600
    assert str(resumed.priority_rule(1)) == str(whole.priority_rule(1))
