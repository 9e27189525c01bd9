"""`ifdd bench`: speed, compile time and memory, each measured in a fresh process."""

import argparse
import functools
import itertools
import multiprocessing
import platform
import sys
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor

import jax
import psutil

from ..._backend.defaults import cores, default_devices
from ...algorithms.paper.agent import Agent
from ...envs.base import whole
from ...experience.python_envs import PythonEnvironment
from ...report.listing import Listing
from ...report.progress import counted
from ...settings import Plain
from ..cli import flags
from ..cli.process import configure_jax
from ..presets import PAPER, preset
from . import accelerator, problems, timings

TIMINGS: dict[str, Callable[..., Plain]] = {
    "train": timings.of_train,
    "solve": timings.of_solve,
    "fit": timings.of_fit,
    "learner": timings.of_learner,
    "scan": timings.of_scan,
    "simplify": timings.of_simplify,
    "whole": timings.of_command,
    "whole-solve": functools.partial(timings.of_command, command="solve"),
}
DISCOVERY = {"host": [False], "device": [True], "both": [False, True]}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "A flag with several values is swept, and every combination is measured."
    add, several = parser.add_argument, Plain(nargs="+", type=flags.integer)
    add(
        "domains",
        nargs="*",
        help=f"{problems.HELP} (default: the paper's four)",
    )
    add("--seeds", help="default: 64", **several)
    add("--steps", help="for each seed (default: 100000)", **several)
    add("--num-envs", default=[None], **several)
    add("--cores", default=[cores()], help="CPU cores to use (default: all)", **several)
    add("--workers", default=[0], help="processes that step a Python simulator", **several)
    add("--threshold", default=[None], nargs="+", type=float, help="lower gives more features")
    add("--until", type=float, help="end discovery at this step, to fix the number of features")
    add("--preset", help="default: paper, or general for other problems")
    add("--discovery", choices=DISCOVERY, default="host")
    add("--max-features", type=flags.integer, help="a ceiling on the features")
    instead = parser.add_mutually_exclusive_group().add_argument
    for name, what in (
        ("solve", "solve, with no model,"),
        ("fit", "fit, on random steps,"),
        ("learner", "a Learner in a Python loop"),
        ("scan", "the pure functions in a scan, beside train,"),
        ("simplify", "simplify, on the policy of solve,"),
        ("whole", "the whole command `ifdd train`, with its default settings,"),
        ("whole-solve", "the whole command `ifdd solve`, likewise,"),
        ("accelerator", "train and solve on the device that JAX finds, checked against the CPU,"),
    ):
        instead(
            f"--{name}", dest="what", action="store_const", const=name, help=f"time {what} instead"
        )
    parser.set_defaults(what="train")
    add("--repeats", type=flags.integer, default=1, help="show the median run of so many")
    add("--csv", help="also write the table to this file")


def _peak_megabytes() -> int:
    if sys.platform == "win32":
        return round(psutil.Process().memory_info().peak_wset / 1e6)
    import resource

    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return round(peak / (1e6 if sys.platform == "darwin" else 1e3))


def _measure(case: Plain, agent: Agent, what: str) -> Plain:
    configure_jax()
    if case["cores"] < cores():
        psutil.Process().cpu_affinity(psutil.Process().cpu_affinity()[: case["cores"]])
    result = TIMINGS[what](problems.named(case["domain"], case["workers"]), agent, case)
    memory = {} if what.startswith("whole") else {"peak MB": _peak_megabytes()}
    return result | memory | {"on": default_devices(case["seeds"])[0].device_kind}


def _median(results: list[Plain]) -> Plain:
    """The run of median speed, the slower one of two, with the range of all."""
    ranked = sorted(results, key=lambda result: result["steps/s"])
    extremes = {"slowest": ranked[0]["steps/s"], "fastest": ranked[-1]["steps/s"]}
    return ranked[(len(ranked) - 1) // 2] | (extremes if len(ranked) > 1 else {})


def run(args: argparse.Namespace) -> None:
    if args.what == "accelerator":
        return accelerator.run(args)
    axes = {
        "domain": args.domains or list(PAPER),
        "on_device": DISCOVERY[args.discovery],
        "seeds": [1]
        if args.what in ("fit", "learner", "simplify")
        else [whole("seeds", n) for n in args.seeds or [64]],
        "steps": [whole("steps", n) for n in args.steps or [100_000]],
        "num_envs": [n if n is None else whole("num_envs", n) for n in args.num_envs],
        "cores": [whole("cores", n, 1, cores()) for n in args.cores],
        "workers": args.workers,
        "threshold": args.threshold,
        "max_features": [args.max_features],
    }
    tuned = args.until, args.preset, args.max_features, *args.threshold, *args.num_envs
    if args.what.startswith("whole") and (
        args.discovery != "host" or any(x is not None for x in tuned)
    ):
        raise ValueError("--whole times the default settings; leave the others out")
    if min(axes["cores"]) < cores() and not hasattr(psutil.Process, "cpu_affinity"):
        raise ValueError("this system cannot hold a process to fewer cores; leave --cores out")
    cases = []
    for values in itertools.product(*axes.values()):
        case = dict(zip(axes, values, strict=True))
        problem = problems.named(case["domain"], case["workers"])
        if isinstance(problem, problems.RandomLog) and args.what != "fit":
            raise ValueError(f"{case['domain']} is a log; time it with --fit")
        if isinstance(problem, PythonEnvironment) and args.what in ("learner", "scan"):
            raise ValueError(f"--{args.what} times a JAX environment; name a domain")
        changes = {
            "on_device": case["on_device"],
            "threshold": case["threshold"],
            "until": args.until,
            "max_features": args.max_features,
        }
        agent = preset(case["domain"], args.preset, steps=case["steps"]).agent
        cases.append((case, agent.replace(**{k: v for k, v in changes.items() if v is not None})))

    # Repeats take turns, so that a slow spell of the machine falls on all cases alike.
    turns = cases * whole("repeats", args.repeats, 1, 1000)
    results, context = [], multiprocessing.get_context("spawn")
    for case, agent in counted(turns, "run"):
        with ProcessPoolExecutor(1, context) as process:
            results.append(process.submit(_measure, case, agent, args.what).result())

    rows = []
    for number, (case, _) in enumerate(cases):
        result = _median(results[number :: len(cases)])
        shown = {
            k: v for k, v in case.items() if len(axes[k]) > 1 or k in ("domain", "seeds", "cores")
        }
        rows.append(shown | result)
    table = Listing.from_rows(rows)
    print(f"jax {jax.__version__}, {platform.machine()}; steps/s is over all seeds, with discovery")
    print(table.to_text())
    if args.csv:
        table.to_csv(args.csv)
