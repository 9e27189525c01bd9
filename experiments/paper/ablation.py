"""`ifdd ablate`: the `best` preset without each of its options, and with simpler features."""

import argparse
import dataclasses
from pathlib import Path

from ...envs.base import whole
from ...report.listing import Listing
from ...report.statistics import interval
from ...settings import Plain
from ..cli import flags
from ..presets import BEST, Preset, preset
from .study import Trial, run_all

REMOVALS: dict[str, Plain] = {
    "constant step size": {"final_step_size": None},
    "constant epsilon": {"final_epsilon": None},
    "discovery to the end": {"until": None},
    "no traces": {"trace_decay": None, "trace_length": None},
    "no optimism": {"initial_value": 0.0},
}


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("domain", choices=BEST)
    add("--steps", type=flags.integer, help="for each seed (default: the preset's)")
    add("--seeds", type=flags.integer, default=10)
    add("--seed", type=flags.integer, default=0, help="the key that their keys are split from")
    add("--out", type=Path, default=Path("runs/ablation"), help="where finished runs are kept")


def _variants(domain: str, steps: int | None) -> dict[str, Preset]:
    best = preset(domain, "best", steps=steps)
    variants = {"best": best}
    for label, changes in REMOVALS.items():
        after = vars(best.agent) | changes
        if after["final_step_size"] is None and after["final_epsilon"] is None:
            changes = changes | {"decay_steps": None}
        if (agent := best.agent.replace(**changes)) != best.agent:
            variants[label] = dataclasses.replace(best, agent=agent)
    return variants | {
        m: preset(domain, "best", method=m, steps=steps) for m in ("initial", "tabular")
    }


def run(args: argparse.Namespace) -> None:
    variants = _variants(args.domain, None if args.steps is None else whole("steps", args.steps))
    seeds = len(flags.keys_of(args.seed, args.seeds))
    trials = [
        Trial(args.domain, label, dataclasses.replace(chosen, seeds=seeds), args.seed, 1)
        for label, chosen in variants.items()
    ]
    rows = [
        {"variant": label}
        | {
            name: interval(run[name][:, -1])
            for name in ("returns", "discounted_returns", "lengths")
        }
        | {"features": round(run["feature_counts"][:, -1].mean())}
        | {name: int(run[name].sum()) for name in ("full", "diverged")}
        for label, run in zip(variants, run_all(trials, args.out), strict=True)
    ]
    print(f"{args.domain}, {variants['best'].steps:,} steps: means of {seeds} seeds, 95% intervals")
    print(Listing.from_rows(rows).to_text())
