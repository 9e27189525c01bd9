"""`ifdd solve`: find a policy, report, and leave the results in a folder."""

import argparse
import functools

from ...algorithms.q_lambda.solver import Solver
from ...algorithms.solve.solve import STEPS, execute_plan, plan_run, solve
from ...experience.python_envs import PythonEnvironment
from ...features.conditions.table import Conditions
from . import flags, runs

SEEDS, EVAL_EPISODES = 4, 100
SETTINGS = flags.fields_of(Conditions) | flags.fields_of(Solver)


def configure(parser: argparse.ArgumentParser) -> None:
    flags.add_problem(parser)
    runs.add_flags(parser, str(SEEDS))
    flags.add_model(parser, "if the steps are few")
    parser.add_argument(
        "--objects",
        action=argparse.BooleanOptionalAction,
        help="learn only rules that all objects share, or none (default: they race the others)",
    )
    flags.add_settings(parser, SETTINGS, "None of these is needed.")
    parser.set_defaults(steps=STEPS, seeds=SEEDS)


def run(args: argparse.Namespace) -> None:
    runs.join_processes(args)
    env, keys = flags.read_problem(args), flags.keys_of(args.seed, args.seeds)
    names = "steps", "num_envs", "checkpoints", "eval_episodes", "model", "objects"
    options = {name: vars(args)[name] for name in names}
    if args.eval_episodes is None and (
        args.steps >= STEPS or not isinstance(env, PythonEnvironment)
    ):
        options["eval_episodes"] = EVAL_EPISODES
    settings = flags.given_settings(args, SETTINGS)
    if args.resume:
        learn = functools.partial(
            solve, env, keys, resume=True, progress=True, **options, **settings
        )
    else:
        plan = plan_run(env, keys, **options, settings=settings)
        plan.deal(None)  # Refuse before touching any file.
        learn = functools.partial(execute_plan, plan, progress=True)
    runs.learn_into_folder(args, "solve", None, lambda path: learn(save=path))
