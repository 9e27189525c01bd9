"""`ifdd tune`: search for an agent's hyperparameters."""

import argparse

import jax

from ...algorithms.paper.tuning import SCORES, tune
from ...envs.base import whole
from ..presets import score_of
from . import flags


def configure(parser: argparse.ArgumentParser) -> None:
    flags.add_experiment(parser)
    add = parser.add_argument
    add("--trials", type=flags.integer, default=27, help="settings to try (default: 27)")
    add("--seeds", type=flags.integer, default=2, help="for each in the first round (default: 2)")
    add("--seed", type=flags.integer, default=1000, help="keep it apart from that of your report")
    add("--score", choices=SCORES, help="what to maximize (default: the domain's score)")


def run(args: argparse.Namespace) -> None:
    env, chosen = flags.read_experiment(args)
    result = tune(
        env,
        chosen.agent,
        jax.random.key(whole("seed", args.seed, 0, 2**31 - 1)),
        steps=chosen.steps,
        trials=args.trials,
        seeds=args.seeds,
        fixed=flags.given_settings(args),
        score=args.score or score_of(args.domain),
        num_envs=args.num_envs,
        eval_episodes=chosen.eval_episodes,
        progress=True,
    )
    print(result.trials.to_text())
    best = " ".join(f"{flags.flag(name)} {result.trials[name][0]:g}" for name in result.ranges)
    print(f"Best: {best}\nIts score is optimistic; measure it on other seeds with `ifdd train`.")
