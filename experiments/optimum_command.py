"""`ifdd optimum`: the exact optimal value of a domain's start state."""

import argparse

from ..envs.base import whole
from ..statistics import interval
from . import flags
from .optimum import roll_out, solve
from .targets import environment


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("domain", help="blocksworld, surveillance or rescue")
    parser.add_argument(
        "--episodes",
        type=flags.integer,
        default=2000,
        help="rollouts of the policy (default: 2000)",
    )
    flags.add_options(parser)


def run(args: argparse.Namespace) -> None:
    env = environment(args.domain, dict(args.option), {})
    episodes = whole("episodes", args.episodes, 0, 1_000_000)
    optimum = solve(env)
    print(f"Optimal value of the start state: {optimum.value:.6g}")
    print(f"With discount {env.discount:g}, over {optimum.states:,} states.")
    if episodes:
        scores = roll_out(env, optimum, flags.keys_of(0, 1)[0], episodes)
        print(
            f"In {episodes:,} episodes its policy has a discounted return of "
            f"{interval(scores.discounted_returns)} and a return of {interval(scores.returns)}."
        )
