"""`ifdd paper`: every experiment of the paper, with a verdict on each of its claims."""

import argparse
import dataclasses
import json
import math
from pathlib import Path

import numpy as np
import numpy.typing as npt

from ... import envs
from ...envs.base import whole
from ...report.listing import Listing
from ...report.statistics import difference, interval
from ...saving import archive
from ..cli import flags
from ..cli.folder import locked, remembered
from ..exact.optimum import solve
from ..presets import METHODS, PAPER, preset, score_of
from .study import CURVES, Curves, Trial, run_all

# Table 1 of Geramifard et al. (2011): random conjunctions, then iFDD.
PUBLISHED = {
    "pendulum": ("2953 ± 30", "3000 ± 0"),
    "blocksworld": ("-0.80 ± 0.06", "-0.24 ± 0.10"),
    "surveillance": ("174 ± 44", "280 ± 49"),
    "rescue": ("10 ± 0.74", "12 ± 0.75"),
}
LARGE = ("surveillance", "rescue")
LONG, LONG_METHODS, LONG_FACTOR = "rescue, long", ("ifdd", "initial", "tabular", "random"), 30
SKEWED_FACTOR = 8  # Surveillance's returns are so skewed that it gets this many times the seeds.
OUTPUTS = ("report.md", "curves.png", "features.png", "curves.csv")

Results = dict[str, dict[str, Curves]]
"""[experiment][method][curve]. The experiments are the domains, and LONG."""


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--out", type=Path, default=Path("report"), help="the folder (default: report)")
    add("--seeds", type=flags.integer, help="default: 30, and 8 times that on surveillance")
    add("--seed", type=flags.integer, default=1, help="the key that their keys are split from")
    add("--domains", nargs="+", choices=PAPER, default=list(PAPER))
    add("--methods", nargs="+", choices=METHODS, default=list(METHODS), help="ifdd always runs")
    add("--no-sdm", action="store_true", help="leave out the slowest method")
    add("--quick", action="store_true", help="a trial run: 2 seeds and 1,000 steps")


def _trials(args: argparse.Namespace) -> dict[tuple[str, str], Trial]:
    seeds = whole("seeds", (2 if args.quick else 30) if args.seeds is None else args.seeds, 2)
    steps, trials = 1000 if args.quick else 100_000, {}
    methods = [m for m in METHODS if m == "ifdd" or m in args.methods]
    methods = [m for m in methods if not (args.no_sdm and m == "sdm")]

    def add(experiment: str, label: str, name: str, steps: int, seeds: int) -> None:
        domain = experiment.split(",")[0]
        chosen = preset(domain, name, method=label.split()[0], steps=steps)
        chosen = dataclasses.replace(chosen, seeds=seeds, eval_episodes=2 if args.quick else 20)
        trials[experiment, label] = Trial(domain, label, chosen, args.seed)

    for domain in args.domains:
        many = seeds * (SKEWED_FACTOR if domain == "surveillance" and not args.quick else 1)
        for method in methods:
            add(domain, method, "paper", steps, seeds if method == "sdm" else many)
        add(domain, "ifdd (tuned)", "tuned", steps, many)
    for method in methods:
        if method in LONG_METHODS and "rescue" in args.domains:
            add(LONG, method, "paper", steps * (2 if args.quick else LONG_FACTOR), seeds)
    return trials


def _final(experiment: str, result: Curves) -> np.ndarray:
    return result[score_of(experiment)][:, -1]


def verdict(ours: npt.ArrayLike, theirs: npt.ArrayLike) -> str:
    """Whether the first mean is above the second, by Welch's 95% interval."""
    gap = difference(ours, theirs)
    if not abs(gap.mean) > gap.margin:
        return "cannot be told apart"
    return "holds" if gap.mean > 0 else "does not hold"


def claims(results: Results) -> Listing:
    """A row for each comparison that the paper claims."""
    rows = []
    for rival in list(METHODS)[1:]:
        for experiment, runs in results.items():
            despite = rival in ("atc", "sdm")
            if rival not in runs or (despite and experiment not in LARGE):
                continue
            scores = [_final(experiment, runs[method]) for method in ("ifdd", rival)]
            row = {
                "claim": f"iFDD beats {rival}",
                "domain": experiment,
                "difference": difference(*scores),
                "verdict": verdict(*scores),
            }
            if "ifdd (tuned)" in runs and rival != "random":  # Only the preset has equal counts.
                tuned = _final(experiment, runs["ifdd (tuned)"])
                row["with iFDD tuned"] = verdict(tuned, scores[1])
            rows.append(row)
            if despite:
                counts = [runs[method]["feature_counts"][:, -1] for method in (rival, "ifdd")]
                more = {"difference": difference(*counts), "verdict": verdict(*counts)}
                rows.append({"claim": f"{rival} has more features", "domain": experiment} | more)
    return Listing.from_rows(rows)


def _finals(results: Results) -> Listing:
    return Listing.from_rows(
        [
            {
                "domain": experiment,
                "method": method,
                "seeds": len(run["full"]),
                "score": interval(_final(experiment, run)),
                "median": interval(_final(experiment, run)).median,
                "discounted": interval(run["discounted_returns"][:, -1]),
                "features": round(run["feature_counts"][:, -1].mean()),
                "full": int(run["full"].sum()),
                "diverged": int(run["diverged"].sum()),
            }
            for experiment, runs in results.items()
            for method, run in runs.items()
        ]
    )


def _table_one(results: Results) -> Listing:
    return Listing.from_rows(
        [
            {
                "domain": domain,
                "random": interval(_final(domain, results[domain]["random"])),
                "iFDD": interval(_final(domain, results[domain]["ifdd"])),
                "random, published": published[0],
                "iFDD, published": published[1],
            }
            for domain, published in PUBLISHED.items()
            if "random" in results.get(domain, ())
        ]
    )


def _curves(results: Results) -> Listing:
    return Listing.from_rows(
        [
            {"domain": experiment, "method": method, "seed": seed, "step": step}
            | {name: run[name][seed, column].item() for name in CURVES}
            for experiment, runs in results.items()
            for method, run in runs.items()
            for seed in range(len(run["full"]))
            for column, step in enumerate(run["checkpoints"])
        ]
    )


def _optimum(domain: str, folder: Path) -> float:
    """In the units of the discounted return, or for the pendulum of the episode length."""
    if domain == "pendulum":
        return envs.make(domain).horizon
    found = remembered(
        folder, f"{domain}-optimum", None, lambda: {"value": solve(envs.make(domain)).value}
    )
    return found["value"]


def _claim_folder(args: argparse.Namespace) -> None:
    """Go on in a folder of the same report, but overwrite no other."""
    names = "seeds", "seed", "quick"
    settings, path = {name: getattr(args, name) for name in names}, args.out / "settings.json"
    present = any((args.out / name).exists() for name in OUTPUTS)
    if present and not (path.exists() and path.read_text() == json.dumps(settings)):
        raise ValueError(f"{args.out} has a report with other settings; use another --out")
    with archive.atomic(path) as file:
        file.write(json.dumps(settings).encode())


def run(args: argparse.Namespace) -> None:
    trials = _trials(args)
    flags.keys_of(args.seed, 1)
    with locked(args.out):
        _claim_folder(args)
        _report(args, trials)


def _report(args: argparse.Namespace, trials: dict[tuple[str, str], Trial]) -> None:
    from . import figures

    results = Results()
    for (experiment, method), result in zip(
        trials, run_all([*trials.values()], args.out / "runs"), strict=True
    ):
        results.setdefault(experiment, {})[method] = result
    # Surveillance takes longer to solve than the whole quick report.
    optima = {
        d: _optimum(d, args.out / "runs")
        for d in args.domains
        if not args.quick or d != "surveillance"
    }
    domains = {name: envs.make(name) for name in args.domains}
    pairs = {
        k: env.num_actions * math.prod(v.size for v in env.variables) for k, env in domains.items()
    }
    figures.curves(results, optima).savefig(args.out / "curves.png")
    figures.feature_counts(results, pairs).savefig(args.out / "features.png")

    tables = {"claims": claims(results), "table1": _table_one(results), "final": _finals(results)}
    sizes = {
        "domain": pairs,
        "state-action pairs": pairs.values(),
        "optimum": map(optima.get, pairs),
    }
    tables["domains"] = Listing(sizes)
    for name, table in (tables | {"curves": _curves(results)}).items():
        table.to_csv(args.out / f"{name}.csv")
    titles = "Claims", "Table 1: equal feature counts", "Final results", "Domains"
    sections = [
        f"## {t}\n\n{x.to_markdown()}"
        for t, x in zip(titles, tables.values(), strict=True)
        if len(x)
    ]
    head = "# iFDD against its baselines\n\nMeans over seeds, with 95% intervals."
    pictures = "![Learning curves](curves.png)\n\n![Feature counts](features.png)\n"
    (args.out / "report.md").write_text("\n\n".join([head, *sections, pictures]), encoding="utf-8")
    print(tables["final"].to_text(), tables["claims"].to_text(), sep="\n\n")
    if any(tables["final"]["full"]) or any(tables["final"]["diverged"]):
        print("Some seeds filled max_features or diverged: see `full` and `diverged` above.")
    print(f"Wrote report.md, its figures and the CSV files to {args.out}")
