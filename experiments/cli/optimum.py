"""`ifdd optimum`: the exact optimal value of a domain's start state."""

import argparse
import itertools
from pathlib import Path
from typing import cast

import numpy as np

from ...envs.base import Environment, declared_parts, whole
from ...envs.depot import Depot
from ...loading import load
from ...report.listing import Listing
from ...report.progress import counted
from ...report.statistics import interval
from ...results.policy import Policy
from ...results.run import Run
from ...running.resuming import differences
from ...spaces.problem import Problem
from ..exact.mistakes import MISTAKES, collect, mistakes
from ..exact.optimum import Optimum, solve
from . import flags
from .targets import environment


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("domain", help="blocksworld, surveillance, rescue, inventory or depot")
    parser.add_argument(
        "--episodes",
        type=flags.integer,
        default=2000,
        help="rollouts of the policy (default: 2000)",
    )
    parser.add_argument(
        "--compare", type=Path, metavar="DIR", help="show where the policies of a saved run lose"
    )
    flags.add_options(parser)


def _policies(path: Path, env: Environment) -> list[Policy]:
    saved = load(path)
    if not isinstance(saved, Run):
        saved.policy().check_fits(env)
        return [saved.policy()]
    if changed := differences(saved.problem.environment, Problem.of(env).environment, "the domain"):
        raise ValueError(
            f"{path} learned another problem: {', '.join(changed)}; repeat its options"
        )
    return [saved.policy(seed) for seed in range(len(saved.returns))]


def _losses(env: Environment, optimum: Optimum, policies: list[Policy], episodes: int) -> Listing:
    pairs = zip(counted(policies, "seed"), flags.keys_of(0, len(policies)), strict=True)
    shares, costs = np.stack([mistakes(env, optimum, *pair, episodes) for pair in pairs], axis=1)
    bounds = [f"{low:g} to {high:g}" for low, high in itertools.pairwise(MISTAKES)]
    return Listing(
        {
            "an action gives up": [*bounds, f"{MISTAKES[-1]:g} or more", "in all"],
            "% of steps": [interval(100 * x) for x in (*shares.T, shares.sum(1))],
            "discounted return lost": [interval(x) for x in (*costs.T, costs.sum(1))],
        }
    )


def run(args: argparse.Namespace) -> None:
    env = cast(Environment, environment(args.domain, dict(args.option), {}))
    episodes = whole("episodes", args.episodes, 1 if args.compare else 0, 1_000_000)
    if isinstance(env, Depot) and not args.compare:
        from ..exact.depot import depot_optimum  # SciPy takes a moment to import.

        discounted, undiscounted, _ = depot_optimum(env)
        print(f"Optimal value of the start state: {discounted:.6g}")
        print(f"With discount {env.discount:g}. Its policy has a return of {undiscounted:.6g}.")
        return
    if declared_parts(env):
        raise ValueError("this needs one choice among all actions; leave out parts, or --compare")
    policies = _policies(args.compare, env) if args.compare else []
    optimum = solve(env)
    print(f"Optimal value of the start state: {optimum.value:.6g}")
    print(f"With discount {env.discount:g}, over {optimum.states:,} states.")
    if policies:
        print(f"Mistakes in {args.compare}: means of {len(policies)} seeds with 95% intervals")
        print(_losses(env, optimum, policies, episodes).to_text())
    elif episodes:
        scores = collect(env, optimum, flags.keys_of(0, 1)[0], episodes)
        print(
            f"In {episodes:,} episodes its policy has a discounted return of "
            f"{interval(scores.discounted_returns)} and a return of {interval(scores.returns)}."
        )
