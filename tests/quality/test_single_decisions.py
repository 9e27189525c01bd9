"""Floors for `fit` on single decisions, and for the honesty of its gain."""

import json
import runpy

import numpy as np
import pandas
import pytest
from helpers import ROOT, exported

import ifdd_jax as ifdd


def trial(effect, rows=4000, seed=0, chance=lambda people: 0.5):
    random = np.random.default_rng(seed)
    people = pandas.DataFrame(random.normal(size=(rows, 8)), columns=list("stuvwxyz"))
    people["hidden"] = random.random(rows) < 0.5
    treated = random.random(rows) < (p := chance(people))
    reward = people["z"] - people["hidden"] + treated * effect(people) + random.normal(size=rows)
    log = people.assign(action=np.where(treated, "email", "none"), reward=reward)
    return log.drop(columns="hidden"), np.where(treated, p, 1 - p)


def mailed(policy, log):
    return policy.predict(log) == "email"


def test_it_finds_who_gains_and_says_how_much():
    log = trial(lambda x: np.where(x["x"] > 0, 0.6, -0.6))[0]
    run = ifdd.fit(log, 0)
    assert (mailed(run.policy(), log) == (log["x"] > 0)).mean() > 0.93
    assert abs(run.gain.mean - 0.3) < run.gain.margin < 0.06
    assert str(run).startswith("Use this policy. It gains") and "assumes" in str(run)
    assert all(lead.mean > lead.margin for lead in run.baselines["the policy leads by"])
    tree = run.policy().simplify()
    assert tree.leaves == 2 and sum(tree.evidence["rows"]) == 2000
    assert all(abs(gain.mean - 0.3) < gain.margin for gain in tree.evidence["gain in Q"])


def test_variables_that_do_not_matter_drop_out():
    log = trial(lambda x: 0.15)[0]
    run = ifdd.fit(log, 0)
    assert mailed(run.policy(), log).mean() > 0.97 and "than always email" in str(run)
    assert run.policy().simplify().to_text() == "always: email"


def test_noise_claims_nothing():
    run = ifdd.fit(trial(lambda x: 0)[0], 0)
    assert str(run).startswith("Keep the logger") and run.policy().simplify().leaves == 1
    assert not any(gain.mean > gain.margin for gain in run.departures["gain in Q"])


def test_one_rare_reward_is_no_evidence():
    random = np.random.default_rng(0)
    log = {f"x{i}": random.random(5000) < 0.01 for i in range(30)}
    log |= {"action": random.integers(10, size=5000), "reward": 1.0 * (random.random(5000) < 0.01)}
    assert (run := ifdd.fit(log, 0)).policy().weights.max() < 0.1
    assert not any(gain.mean > gain.margin for gain in run.departures["gain in Q"])


def test_propensities_undo_what_only_the_logger_knew():
    log, chance = trial(lambda x: 0.3, 8000, chance=lambda x: np.where(x["hidden"], 0.8, 0.2))
    assert mailed(ifdd.fit(log, 0).policy(), log).mean() < 0.1
    run = ifdd.fit(log.assign(p=chance), 0, propensity="p")
    assert mailed(run.policy(), log).mean() > 0.9 and "assumes" not in str(run)
    assert abs(run.gain.mean - 0.15) < run.gain.margin
    fixed = ifdd.estimate(log.assign(p=chance), lambda row: "email", 0, propensity="p")[0]["gain"]
    assert abs(fixed.mean - 0.15) < fixed.margin < 0.06


def test_weights_say_whose_gain_counts():
    log = trial(lambda x: np.where(x["x"] > 0, 1.0, -1.0))[0]
    log["size"] = np.where(log.pop("x") > 0, 1.0, 9.0)
    run = ifdd.fit(log, 0, weight="size")
    assert mailed(run.policy(), log).mean() < 0.05 and abs(run.gain.mean - 0.4) < 0.07


@pytest.mark.parametrize("effect", [lambda x: 1 + x["x"] / 2, lambda x: 0.5], ids=["x", "even"])
def test_a_limit_is_kept_and_spent_where_it_gains_most(effect):
    log = trial(effect)[0]
    policy = ifdd.fit(log, 0, limit={"email": 0.2}).policy()
    chosen = mailed(policy, log)
    assert 0.18 < chosen.mean() <= 0.2 and mailed(policy.simplify(), log).mean() < 0.22
    assert np.mean(effect(log[chosen])) > 0.95 * np.mean(effect(log.nlargest(800, "x")))


def test_two_limits_and_those_that_cannot_be_kept():
    random = np.random.default_rng(0)
    log = pandas.DataFrame({"x": random.random(3000), "action": random.integers(3, size=3000)})
    log["reward"] = 5.0 * (log["action"] > 0) + random.normal(size=3000)
    log["y"] = random.random(3000)
    shares = np.bincount(ifdd.fit(log, 0, limit={1: 0.1, "2": 0.3}).policy().predict(log)) / 3000
    assert 0.05 < shares[1] <= 0.1 and 0.25 < shares[2] <= 0.3
    for discount, limit, named in [
        (0, {7: 0.1}, "names 7"),
        (0, {1: 20}, "share"),
        (0, dict.fromkeys(range(3), 0.1), "less than 1"),
    ]:
        with pytest.raises(ValueError, match=named):
            ifdd.fit(log, discount, limit=limit)
    with pytest.raises(ValueError, match="single decisions"):
        ifdd.fit(log.assign(terminated=True), 0.9, limit={1: 0.1})


def test_being_missing_can_be_the_reason(tmp_path):
    log = trial(lambda x: np.where(x["y"] > 0.8, 1.0, -0.5))[0]
    log["x"] = log["x"].mask(log.pop("y") > 0.8)
    tree = (policy := ifdd.fit(log, 0).policy()).simplify()
    assert (mailed(policy, log) == log["x"].isna()).mean() > 0.98
    assert tree.to_text() == "if x is missing: email\nelse: none"
    tree.save(tmp_path / "tree.npz")
    assert str(ifdd.load(tmp_path / "tree.npz")) == str(tree)
    rows = json.loads(log[:200].to_json(orient="records", double_precision=15))
    for each in policy, tree:
        assert exported(each, tmp_path, rows) == each.predict(log[:200]).tolist()


def test_the_command(ifdd_command, tmp_path):
    log, chance = trial(lambda x: 1 + x["x"], 1500)
    log.assign(p=chance, n=1, x=25 + 10 * log["x"]).to_csv(tmp_path / "log.csv", index=False)
    flags = "--discount 0 --propensity p --weight n --limit email=0.6 --out", tmp_path / "out"
    status, out, _ = ifdd_command("fit", tmp_path / "log.csv", *flags)
    assert status == 0 and out.startswith("Use this policy. It gains") and "email 60.0%" in out
    assert json.loads((tmp_path / "out" / "summary.json").read_text())["gain"] > 0.2
    for x, best, other in (45.5, "email", "none"), (10, "none", "email"):
        shown = ifdd_command("explain", tmp_path / "out", f"--state x={x}")[1].split(
            "In the state"
        )[1]
        assert shown.index(f"Q[{best}]") < shown.index(f"Q[{other}]")


@pytest.mark.slow
def test_the_gain_is_as_wide_as_its_errors_on_all_kinds_of_logs():
    measure = runpy.run_path(str(ROOT / "examples" / "fit_honesty.py"))["measure"]
    seeds = [*range(5000, 5009), *range(5010, 5018)]  # Sequences take long, so there is one.
    assert sum(measure("coverage", seed)["covers"] for seed in seeds) >= 14
