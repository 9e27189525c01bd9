"""Floors for planning in a model, and for beginning from a start."""

import pytest
from exact import ladder
from helpers import assert_same, keys
from puzzles import Cue, Lock

import ifdd_jax as ifdd
from ifdd_jax.algorithms.q_lambda import planning
from ifdd_jax.algorithms.solve import model_based, race, trials
from ifdd_jax.algorithms.solve.solve import plan_run
from ifdd_jax.model import judging, trees
from ifdd_jax.report.statistics import interval

LADDER = ladder()
FEW = {"steps": 2000, "checkpoints": 2, "eval_episodes": 0}


def shares(run):
    return [LADDER.share(run.policy(seed)) for seed in range(len(run.returns))]


@pytest.fixture(scope="module")
def run():
    return ifdd.solve(LADDER, keys(2), **FEW)


def test_few_steps_get_a_model_by_themselves(run):
    assert min(shares(run)) > 0.97 and "planned in a model" in repr(run)
    assert "wind" in run.model.causes["rung"]


def test_a_run_with_a_model_resumes_and_is_saved_with_it(run, tmp_path, ifdd_command):
    saving = {"save": tmp_path / "run.npz", "resume": True}
    half = ifdd.solve(LADDER, keys(2), callback=lambda _: True, **saving, **FEW)
    # A group of seeds whose planner is idle has no such states, and could not be joined.
    assert half.steps < 2000 and "planner.step" in half.arrays
    assert "planner.met.obs" not in half.arrays
    assert_same(ifdd.solve(LADDER, keys(2), **saving, **FEW), run)
    assert repr(ifdd.load(tmp_path / "run.npz").model_of(1)) == repr(run.model_of(1))
    assert run.model.to_text() in ifdd_command("explain --model", tmp_path / "run.npz")[1]


@pytest.mark.slow
def test_the_model_is_an_ordinary_environment(run):
    model, best = run.model, LADDER.value()
    assert abs(run.policy().evaluate(model).discounted_returns.mean() - best) < 0.5
    policy = ifdd.solve(model, keys(1), steps=8000, eval_episodes=0).policy()
    assert LADDER.share(policy) > 0.97 and policy.simplify(model, leaves=2, steps=9000).leaves <= 2


@pytest.mark.slow
@pytest.mark.optimized
def test_a_log_gives_a_model_and_a_better_policy_that_is_planned_in_it():
    env = ifdd.envs.make("inventory")
    log = ifdd.record(env, None, keys(1), steps=3000)
    runs = [ifdd.fit(log, env.discount, model=x, held_out=0) for x in (None, False)]
    planned, direct = (run.policy().evaluate(env).returns.mean() for run in runs)
    assert planned > direct + 60 and runs[0].model.causes and runs[1].model is None
    with pytest.raises(ValueError, match="it is for sequences"):
        ifdd.fit(log, 0, model=True)


@pytest.mark.slow
def test_a_plan_that_loses_in_real_episodes_is_given_up(monkeypatch):
    monkeypatch.setattr(trees, "MOST_DEPTH", 1)  # The model now misses which hand climbs.
    monkeypatch.setattr(planning, "IMAGINED", 2)
    run = ifdd.solve(LADDER, keys(1), steps=32_000, checkpoints=1, eval_episodes=0)
    assert shares(run)[0] > 0.97 and "lost to one from the real steps" in run.model.doubt
    assert "the model is poor" in run.notes()[0] and sum(run.real_steps.values()) == 32_000


@pytest.mark.parametrize(
    ("leads", "is_kept"), [([1, -1, -1, 0], True), ([1, -2, -2, -2], False), ([-2, -2], False)]
)
def test_the_benefit_of_the_doubt_is_a_standard_error(monkeypatch, leads, is_kept):
    verdict = trials.Verdict(interval(leads), interval(leads), 0)
    monkeypatch.setattr(race, "play_off", lambda *_: verdict)
    assert (not ifdd.solve(LADDER, keys(1), **FEW).model.doubt) == is_kept


@pytest.mark.parametrize(("steps", "trial"), [(1000, 0), (2000, 160), (4000, 200)])
def test_a_plans_trial_grows_to_two_pairs_of_episodes_within_a_tenth_of_the_steps(steps, trial):
    env = type("LongLock", (Lock,), {"horizon": 40})()
    plan = plan_run(env, keys(1), steps, None, 1, 0, settings={})
    assert plan.trials.model == trial


@pytest.mark.slow
def test_a_model_of_plenty_of_steps_stays_while_it_foresees_the_new_ones(monkeypatch):
    def noting(inputs, steps, final):
        seen.append(final)
        return judging.examined(inputs, steps, final)

    monkeypatch.setattr(model_based, "examined", noting)
    monkeypatch.setattr(judging, "PLENTY", 100)
    for slipped, expected in (0.5, [False, True]), (-1, [False] * 4 + [True]):
        seen = []
        monkeypatch.setattr(judging, "SLIPPED", slipped)
        assert shares(ifdd.solve(LADDER, keys(1), **FEW))[0] > 0.97 and seen == expected


@pytest.mark.slow
@pytest.mark.optimized
def test_real_steps_go_where_none_has_been(monkeypatch):
    env = ifdd.from_gymnasium("MountainCar-v0")

    def score():
        run = ifdd.solve(env, keys(1), steps=3000, checkpoints=1, eval_episodes=5)
        return run.returns.mean()

    assert score() > -170
    monkeypatch.setattr(planning, "CURIOUS", 0.0)
    assert score() == -200


@pytest.mark.slow
def test_directed_exploration_goes_on_while_a_discrete_plan_leads(monkeypatch):
    def returns():
        return ifdd.solve(Lock(), keys(3), steps=3000, checkpoints=1, eval_episodes=1).returns

    assert returns().min() > 0.9
    monkeypatch.setattr(race, "explores_in_model", lambda _: True)
    assert returns().min() <= 0


@pytest.mark.parametrize(
    "env",
    [LADDER, pytest.param(Lock(), marks=pytest.mark.slow)],
    ids=["common rewards", "discrete values"],
)
def test_the_planner_is_optimistic_only_for_rare_rewards_in_continuous_values(monkeypatch, env):
    def noting(self, *given):
        improve(self, *given)
        bonuses.append(float(self.state.parameters[1][0]))

    improve, bonuses = planning.Planner.improve, []
    monkeypatch.setattr(planning.Planner, "improve", noting)
    if env is LADDER:  # It is discrete too, which must not be the only reason.
        monkeypatch.setattr(model_based, "explores_in_model", lambda _: True)
    ifdd.solve(env, keys(1), **FEW)
    assert bonuses[-1] < 0 and set(bonuses[:-1]) == {0}


@pytest.mark.slow
@pytest.mark.optimized
def test_parts_are_planned_in_turn_within_their_shared_limit():
    env = ifdd.envs.make("depot", num_products=4, truck=4, horizon=20)
    options = {"steps": 1500, "checkpoints": 1, "eval_episodes": 50, "objects": False}
    run = ifdd.solve(env, keys(3), start=lambda _: [0] * 4, **options)
    direct = ifdd.solve(env, keys(3), model=False, **options)
    planned = run.returns[~run.arrays["start.kept"]]  # Seven pairs may not show the start's loss.
    assert len(planned) > 1 and planned.min() > direct.returns.mean() + 20, planned
    assert "order0" in run.model.causes["stock0"]


@pytest.mark.slow
def test_a_memory_and_a_model_go_together():
    run = ifdd.solve(Cue(), keys(1), steps=1500, checkpoints=1)
    assert run.returns[0, -1] == 12 and run.policy().has_memory and not run.model.doubt
    assert "cue 2 steps ago" in run.model.causes["the reward"]
    outcomes = dict(zip(run.decisions["choice"], run.decisions["outcome"], strict=True))
    assert "cue 2 steps ago" in outcomes["memory"] and outcomes["model"] == "planned in"


@pytest.mark.slow
def test_a_poor_model_is_dropped_early_and_its_trial_goes_to_learning(monkeypatch):
    def poor(inputs, steps, final):
        seen.append(len(steps.first))
        return judging.unlearned(inputs)

    seen = []
    monkeypatch.setattr(model_based, "examined", poor)
    run = ifdd.solve(LADDER, keys(1), steps=8000, checkpoints=1, eval_episodes=0)
    assert len(seen) == 3 and max(seen) < 4100 and shares(run)[0] > 0.97
    assert run.real_steps["trial"] == 0 and run.decisions["outcome"][-1] == "dropped"
