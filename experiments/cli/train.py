"""`ifdd train`: train, report, and leave the results in a folder."""

import argparse
from pathlib import Path

import jax

from ..._backend.keys import raw_keys
from ...algorithms.paper.agent import Agent
from ...algorithms.paper.plan import TrainingPlan
from ...algorithms.paper.train import train
from ...results.run import Run
from ...running.plan import Budget
from ...running.resuming import saved_run
from ...settings import Plain
from . import flags, runs


def configure(parser: argparse.ArgumentParser) -> None:
    flags.add_experiment(parser)
    runs.add_flags(parser, "the preset's")


def _keep_schedule(agent: Agent, saved: object, given: Plain) -> Agent:
    """A preset stretches its schedules to the steps, but a resumed run must keep its own."""
    if not isinstance(saved, Run):
        return agent

    def carry_over(path: tuple, value: object) -> object:
        name = path[-1].name
        stretched = name in ("decay_steps", "until") and name not in given
        return before.get(path, value) if stretched else value

    before = dict(jax.tree.leaves_with_path(saved.agent))
    return jax.tree.map_with_path(carry_over, agent)


def run(args: argparse.Namespace) -> None:
    runs.join_processes(args)
    env, chosen = flags.read_experiment(args)
    keys = flags.keys_of(args.seed, chosen.seeds if args.seeds is None else args.seeds)
    protocol = chosen.steps, args.num_envs, args.checkpoints, chosen.eval_episodes
    # Refuse before touching any file.
    TrainingPlan.of(Budget.checked(env, raw_keys(keys), *protocol), chosen.agent).deal(None)

    def learn(path: Path) -> Run:
        saved = saved_run(path, True) if args.resume else None
        return train(
            env,
            _keep_schedule(chosen.agent, saved, flags.given_settings(args)),
            keys,
            steps=chosen.steps,
            num_envs=args.num_envs,
            checkpoints=args.checkpoints,
            eval_episodes=chosen.eval_episodes,
            save=path,
            resume=args.resume,
            progress=True,
        )

    runs.learn_into_folder(args, args.method, chosen.name, learn)
