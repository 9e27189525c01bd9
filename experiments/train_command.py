"""`ifdd train`: train, report, and leave the results in a folder."""

import argparse
import json
import re
from pathlib import Path

import jax
import numpy as np

from .. import __version__
from .._backend.keys import raw_keys
from ..learning.agent import Agent
from ..loading import RUN_FILE, load
from ..results.run import Run
from ..running.plan import Budget
from ..saving import archive
from ..settings import Plain
from ..training.plan import TrainingPlan
from ..training.train import train
from . import flags
from .presets import score_of

SUMMARY_FILE, PLOT_FILE = "summary.json", "curve.png"


def configure(parser: argparse.ArgumentParser) -> None:
    flags.add_experiment(parser)
    add = parser.add_argument
    add("--seeds", type=flags.integer, help="independent learners (default: the preset's)")
    add("--seed", type=flags.integer, default=0, help="the key that their keys are split from")
    add("--checkpoints", type=flags.integer, help="evaluations along the way (default: 10)")
    add("--out", type=Path, help="the folder for the results (default: under runs/)")
    add = parser.add_mutually_exclusive_group().add_argument
    add("--resume", action="store_true", help="go on from the last save in the folder, if any")
    add("--overwrite", action="store_true", help="replace the results in the folder")
    add = parser.add_argument_group("many hosts").add_argument
    add("--distributed", action="store_true", help="join the other processes of a cluster job")
    add("--coordinator", metavar="HOST:PORT", help="without a cluster: process 0's address")
    add("--processes", type=flags.integer, help="with --coordinator: how many there are")
    add("--process-id", type=flags.integer, help="with --coordinator: which one this is")


def _join_processes(args: argparse.Namespace) -> None:
    by_hand = [x is not None for x in (args.coordinator, args.processes, args.process_id)]
    if any(by_hand) and not all(by_hand):
        raise ValueError("--coordinator, --processes and --process-id go together")
    if all(by_hand) and not 0 <= args.process_id < args.processes:
        raise ValueError(f"--process-id must be from 0 to {args.processes - 1}")
    if args.distributed or args.coordinator:
        jax.distributed.initialize(
            args.coordinator,
            args.processes,
            args.process_id,
            coordinator_bind_address=args.coordinator,
            heartbeat_timeout_seconds=20,
        )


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


def _summary(run: Run, args: argparse.Namespace) -> Plain:
    def plain(array: np.ndarray) -> list:
        return [None if np.isnan(x) else x for x in array.tolist()]

    configuration = {
        "version": __version__,
        "domain": args.domain,
        "method": args.method,
        "preset": args.preset,
        "seed": args.seed,
        "seeds": len(run.returns),
        "steps": run.steps,
        "num_envs": run.request["num_envs"],
        "eval_episodes": run.request["eval_episodes"],
        "checkpoints": run.checkpoints,
        "agent": run.agent.to_dict(),
        "environment": run.problem.environment,
    }
    return configuration | {
        "train_seconds": run.seconds.train,
        "compile_seconds": run.seconds.compile,
        "evaluate_seconds": run.seconds.evaluate,
        "final_return": plain(run.returns[:, -1]),
        "final_discounted_return": plain(run.discounted_returns[:, -1]),
        "final_length": plain(run.lengths[:, -1]),
        "features": run.feature_counts[:, -1].tolist(),
        "full": run.full.tolist(),
        "diverged": run.diverged.tolist(),
        "notes": run.notes(),
    }


def run(args: argparse.Namespace) -> None:
    _join_processes(args)
    env, chosen = flags.read_experiment(args)
    args.preset, agent = chosen.name, chosen.agent
    keys = flags.keys_of(args.seed, chosen.seeds if args.seeds is None else args.seeds)
    name = re.sub(r"[^\w.-]+", "-", f"{args.domain}-{args.method}-{chosen.name}")
    out = args.out or Path("runs", name)
    present = [file for file in (RUN_FILE, SUMMARY_FILE, PLOT_FILE) if (out / file).exists()]
    protocol = chosen.steps, args.num_envs, args.checkpoints, chosen.eval_episodes
    # Refuse before touching any file.
    TrainingPlan.of(Budget.checked(env, raw_keys(keys), *protocol), agent).deal(None)
    if present and not args.overwrite and not (args.resume and RUN_FILE in present):
        raise ValueError(
            f"{out} has results already ({present[0]}); use another --out, --overwrite"
            + (" or --resume" if RUN_FILE in present else "")
        )
    if args.resume and present:
        agent = _keep_schedule(agent, load(out), flags.given_settings(args))
    elif present:
        for file in present:
            (out / file).unlink(missing_ok=True)

    result = train(
        env,
        agent,
        keys,
        steps=chosen.steps,
        num_envs=args.num_envs,
        checkpoints=args.checkpoints,
        eval_episodes=chosen.eval_episodes,
        save=out / RUN_FILE,
        resume=args.resume,
        progress=True,
    )
    if jax.process_index() == 0:
        _report(result, args, out)


def _report(result: Run, args: argparse.Namespace, out: Path) -> None:
    from ..plot.curves import learning_curves

    with archive.atomic(out / SUMMARY_FILE) as file:
        file.write(json.dumps(_summary(result, args), indent=1).encode())
    with archive.atomic(out / PLOT_FILE) as file:
        learning_curves(result, score=score_of(args.domain)).savefig(file, format="png")
    seeds, seconds = len(result.returns), result.seconds
    print(f"{args.domain}, {args.method}: means of {seeds} seeds with 95% intervals")
    print(result.summary().to_text())
    print(
        f"Trained in {seconds.train:.1f} s ({seeds * result.steps / seconds.train:,.0f} steps/s), "
        f"compiled in {seconds.compile:.1f} s, evaluated in {seconds.evaluate:.1f} s."
    )
    print(f"Wrote {SUMMARY_FILE}, {PLOT_FILE} and {RUN_FILE} to {out}")
