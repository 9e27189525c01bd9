"""What `ifdd train` and `ifdd solve` share: the flags of a run, and its report."""

import argparse
import re
from collections.abc import Callable
from pathlib import Path

import jax

from ..._backend.threads import meanwhile
from ...loading import RUN_FILE
from ...results.run import Run
from ..presets import score_of
from . import flags, folder


def add_output(parser: argparse.ArgumentParser) -> argparse._MutuallyExclusiveGroup:
    parser.add_argument("--out", type=Path, help="the folder for the results (default: in runs/)")
    group = parser.add_mutually_exclusive_group()
    group.add_argument("--overwrite", action="store_true", help="replace the folder's results")
    return group


def add_flags(parser: argparse.ArgumentParser, seeds: str) -> None:
    add = parser.add_argument
    add("--seeds", type=flags.integer, help=f"independent learners (default: {seeds})")
    add("--seed", type=flags.integer, default=0, help="the key that their keys are split from")
    add("--checkpoints", type=flags.integer, help="evaluations along the way (default: 10)")
    add = add_output(parser).add_argument
    add("--resume", action="store_true", help="go on from the last save in the folder, if any")
    add = parser.add_argument_group("many hosts").add_argument
    add("--distributed", action="store_true", help="join the other processes of a cluster job")
    add("--coordinator", metavar="HOST:PORT", help="without a cluster: process 0's address")
    add("--processes", type=flags.integer, help="with --coordinator: how many there are")
    add("--process-id", type=flags.integer, help="with --coordinator: which one this is")


def join_processes(args: argparse.Namespace) -> None:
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
            cluster_detection_method="deactivate" if args.coordinator else None,
            coordinator_bind_address=args.coordinator,
            heartbeat_timeout_seconds=20,
        )


def default_folder(*words: str | None) -> Path:
    return Path("runs", re.sub(r"[^\w.-]+", "-", "-".join(filter(None, words))).lstrip(".-"))


def learn_into_folder(
    args: argparse.Namespace, method: str, preset: str | None, learn: Callable[[Path], Run]
) -> Run:
    """Call `learn` with the file to save in, and report."""
    out = args.out or default_folder(args.domain, method, preset)
    origin = {"domain": args.domain, "method": method, "preset": preset, "seed": args.seed}
    origin["option_names"] = list(dict(args.option))  # Their values may be private.
    with folder.claimed(out, args.resume, args.overwrite) as place:
        run = learn(place / RUN_FILE)
        if jax.process_index() > 0:
            return run
        summary = meanwhile(run.summary)  # Its intervals import SciPy while the plot is drawn.
        folder.write_reports(run, place, origin, score_of(args.domain))
    seeds, seconds = len(run.returns), run.seconds
    print(f"{args.domain}, {method}: means of {seeds} seeds with 95% intervals")
    print(*filter(None, [summary.result().to_text(), run.spending()]), sep="\n")
    print(
        f"Trained in {seconds.train:.1f} s ({seeds * run.steps / seconds.train:,.0f} steps/s), "
        f"compiled in {seconds.compile:.1f} s, evaluated in {seconds.evaluate:.1f} s."
    )
    print(f"Wrote {folder.SUMMARY_FILE}, {folder.PLOT_FILE} and {RUN_FILE} to {out}")
    return run
