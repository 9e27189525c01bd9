import csv
import json
import time

import jax
import numpy as np
import pytest

import ifdd_jax as ifdd
from ifdd_jax.experiments.bench import accelerator
from ifdd_jax.experiments.bench import command as bench
from ifdd_jax.experiments.paper import ablation, study
from ifdd_jax.experiments.paper import report as paper
from ifdd_jax.experiments.presets import METHODS, PAPER, PRESETS, preset

SMALL = "train blocksworld --option num_blocks=3 --seeds 2 --threshold 0.5 --steps"


@pytest.mark.slow
def test_train_reports_protects_resumes_and_explains(ifdd_command, tmp_path):
    status, out, _ = ifdd_command(SMALL, 2000, "--out", tmp_path)
    summary = json.loads((tmp_path / "summary.json").read_text())
    assert status == 0 and "±" in out and (tmp_path / "curve.png").stat().st_size > 1000
    assert summary["final_return"] == ifdd.load(tmp_path).returns[:, -1].tolist()
    assert min(summary["final_return"]) > 0.99 and summary["agent"]["features"]["threshold"] == 0.5

    before = (tmp_path / "run.npz").read_bytes()
    for extra, named in [
        ("", "--overwrite"),
        ("--resume --n0 5", "n0"),
        ("--overwrite --checkpoints 0", "checkpoints"),
    ]:
        status, _, err = ifdd_command(SMALL, 2000, "--out", tmp_path, extra)
        assert status == 2 and named in err and (tmp_path / "run.npz").read_bytes() == before
    assert ifdd_command(SMALL, 3000, "--resume --out", tmp_path)[0] == 0
    assert ifdd.load(tmp_path).steps == 3000

    status, out, _ = ifdd_command(
        "explain", tmp_path, "--seed 1 --state block0.on=table block1.on=block0 block2.on=2"
    )
    assert status == 0 and " ∧ " in out and "Q[block2→block1]" in out
    assert "block9.on" in ifdd_command("explain", tmp_path, "--state block9.on=1")[2]
    assert ifdd_command(SMALL, 1000, "--overwrite --out", tmp_path)[0] == 0
    assert ifdd.load(tmp_path).steps == 1000


@pytest.mark.slow
def test_a_users_module_trains_with_no_settings_and_resumes_longer(ifdd_command, tmp_path):
    for steps in (3000, 6000):
        assert ifdd_command("train helpers:Bits --resume --out", tmp_path, "--steps", steps)[0] == 0
    run = ifdd.load(tmp_path)
    assert run.agent.decay_steps == 3000 and run.returns[:, -1].mean() > 3


@pytest.mark.parametrize(
    ("words", "named"),
    [
        ("train chess", "unknown domain 'chess'"),
        ("train rescue --method dqn", "unknown method 'dqn'"),
        ("train rescue --preset fast", "unknown preset 'fast'"),
        ("train rescue --method tabular --threshold 1", "tabular does not take --threshold"),
        ("train rescue --step-size -1", "step_size"),
        ("train rescue --epsilon nan", "epsilon"),
        ("train rescue --epsilon 0.2 --temperature 1", "give one"),
        ("train rescue --seeds 0", "seeds"),
        ("train rescue --steps many", "--steps"),
        ("train rescue --seeds 1e6", "GB of memory"),
        ("train rescue --option wings=2", "wings"),
        ("train rescue --bins 3", "--bins"),
        ("train rescue --processes 2", "go together"),
        ("train nowhere:Env", "nowhere"),
        ("train helpers:Nothing", "no 'Nothing'"),
        ("train gym:CartPole-v1", "--bounds"),
        ("train gym:Pendulum-v1", "continuous"),
        ("train gym:Taxi-v4 --preset best", "use 'general'"),
        ("explain missing", "missing"),
        ("optimum pendulum", "no exact optimum"),
        ("tune rescue --trials 1", "trials"),
        ("bench chess", "unknown domain"),
        ("bench rescue --repeats 0", "repeats"),
        ("bench rescue --whole --until 5", "default settings"),
        ("bench --accelerator --seeds 1", "seeds"),
        ("bench decisions:10x4", "--fit"),
        ("bench decisions:10 --fit", "actions"),
        ("paper --seeds 1", "seeds"),
    ],
)
def test_bad_input_is_one_line_and_writes_nothing(
    words, named, ifdd_command, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    status, out, err = ifdd_command(words)
    assert (status, out, err.count("\n")) == (2, "", 1) and named in err
    assert not list(tmp_path.iterdir())


def test_every_preset_exists_for_every_domain_and_method():
    for domain in PAPER:
        for name in PRESETS:
            for method, features in METHODS.items():
                assert type(preset(domain, name, method=method).agent.features) is features
    assert preset("rescue", "best", steps=1000).agent.decay_steps == 1000
    assert preset("rescue", method="random").agent.features.like == preset("rescue").agent


@pytest.mark.slow
def test_tune_optimum_and_bench(ifdd_command, tmp_path):
    out = ifdd_command("tune helpers:Bits --method initial --steps 500 --trials 3 --n0 5")[1]
    assert "Best: --step-size" in out and "--n0" not in out
    assert "0.998143" in ifdd_command("optimum blocksworld --option num_blocks=3")[1]
    assert ifdd_command("bench pendulum --seeds 2 --steps 2000 --csv", tmp_path / "b.csv")[0] == 0
    assert "steps/s" in ifdd_command("bench decisions:4x2 --fit --steps 900")[1]
    assert "cold s" in ifdd_command("bench pendulum --whole --seeds 2 --steps 100")[1]
    (row,) = csv.DictReader((tmp_path / "b.csv").read_text().splitlines())
    assert float(row["steps/s"]) > 0 and int(row["features"]) > 40 and int(row["peak MB"]) > 0


@pytest.mark.slow
def test_the_accelerators_table_is_checked_against_the_cpu(ifdd_command, tmp_path):
    words = "bench wide:3 --accelerator --seeds 2 --num-envs 2 --steps 500 --csv"
    status, out, _ = ifdd_command(words, tmp_path / "a.csv")
    rows = list(csv.DictReader((tmp_path / "a.csv").read_text().splitlines()))
    assert status == 0 and jax.devices()[0].device_kind in out
    kinds = [(row["learner"], row["discovery"]) for row in rows]
    assert kinds == [("solve", "host"), ("train", "device"), ("train", "host")]
    assert all(float(row["steps/s"]) > 0 and row["note"].startswith("agrees") for row in rows)


def test_the_check_against_the_cpu_allows_chance_but_no_bias():
    def measured(seed, shift=0.0):
        figures = 10 + np.random.default_rng(seed).normal(size=(3, 64)) + [[shift], [0], [0]]
        return accelerator.Measured(1, {}, figures[1], figures)

    assert accelerator.agreement(measured(0), measured(0)) == "agrees; 64 of 64 seeds are the same"
    assert accelerator.agreement(measured(1), measured(0)).startswith("agrees; 0 of")
    assert accelerator.agreement(measured(1, -2), measured(0)) == "DIFFERS in returns"
    assert accelerator.agreement(measured(0, np.nan), measured(0)) == "DIFFERS in returns"


def test_a_row_that_overruns_is_ended():
    process = accelerator._Process(None, time.monotonic() + 0.2)
    with pytest.raises(RuntimeError, match="no result"):
        process(time.sleep, 60)
    with pytest.raises(RuntimeError, match="out of time"):
        process(int)
    assert process.pool is None


def test_a_repeated_benchmark_shows_one_whole_run():
    runs = [{"steps/s": speed, "host s": 60 / speed} for speed in (6, 1, 3, 2)]
    assert bench._median(runs) == {"steps/s": 2, "host s": 30, "slowest": 1, "fastest": 6}
    assert bench._median(runs[:1]) == runs[0]


@pytest.mark.slow
def test_an_ablation_removes_only_the_options_that_the_preset_has(ifdd_command, tmp_path):
    variants = ablation._variants("pendulum", 1000)
    assert list(variants)[1:3] == ["constant step size", "discovery to the end"]
    assert variants["discovery to the end"].agent == variants["best"].agent.replace(until=None)
    status, out, _ = ifdd_command("ablate pendulum --steps 1000 --seeds 2 --out", tmp_path)
    assert status == 0 and [line[:7] for line in out.splitlines()[-2:]] == ["initial", "tabular"]


@pytest.mark.slow
def test_the_quick_report_goes_on_from_its_finished_runs(ifdd_command, tmp_path, monkeypatch):
    command = "paper --quick --domains rescue --out", tmp_path
    assert ifdd_command(*command)[0] == 0
    report = (tmp_path / "report.md").read_text()
    assert (
        all(f"iFDD beats {method}" in report for method in list(METHODS)[1:]) and "19.93" in report
    )
    rows = list(csv.DictReader((tmp_path / "curves.csv").read_text().splitlines()))
    counts = {
        m: [r["feature_counts"] for r in rows if r["method"] == m] for m in ("ifdd", "random")
    }
    assert counts["ifdd"] == counts["random"] and len(rows) == (7 + 4) * 2 * 10

    trained = []
    monkeypatch.setattr(study, "train", lambda *a, **k: trained.append(1) or ifdd.train(*a, **k))
    next((tmp_path / "runs").glob("rescue-atc-*")).unlink()
    assert ifdd_command(*command)[0] == 0
    assert len(trained) == 1 and (tmp_path / "report.md").read_text() == report
    assert "other settings" in ifdd_command(*command, "--seed 5")[2]


def test_verdicts():
    noise = np.linspace(-1, 1, 20)
    found = [paper.verdict(noise + gap, noise) for gap in (0.5, 0.3, -0.5)]
    assert found == ["holds", "cannot be told apart", "does not hold"]
    assert paper.verdict([3000] * 5, [3000] * 5) == "cannot be told apart"
