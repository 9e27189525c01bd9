"""`ifdd bench`: speed, compile time and memory, each measured in a fresh process."""

import argparse
import itertools
import multiprocessing
import platform
import sys
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor

import jax
import psutil

from ..._backend.devices import cores
from ...algorithms.paper.agent import Agent
from ...envs.base import whole
from ...experience.python_envs import AnyEnvironment, PythonEnvironment
from ...report.listing import Listing
from ...report.progress import counted
from ...settings import Plain
from ..cli import flags
from ..cli.process import configure_jax
from ..cli.targets import environment
from ..presets import PAPER, preset
from . import timings

TIMINGS: dict[str, Callable[..., Plain]] = {
    "train": timings.of_train,
    "solve": timings.of_solve,
    "fit": timings.of_fit,
    "learner": timings.of_learner,
    "whole": timings.of_command,
}
DISCOVERY = {"host": [False], "device": [True], "both": [False, True]}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "A flag with several values is swept, and every combination is measured."
    add, several = parser.add_argument, Plain(nargs="+", type=flags.integer)
    add(
        "domains",
        nargs="*",
        default=list(PAPER),
        help="problems as for train, or wide:N for N random bits (default: the paper's four)",
    )
    add("--seeds", default=[64], help="default: 64", **several)
    add("--steps", default=[100_000], help="for each seed (default: 100000)", **several)
    add("--num-envs", default=[None], **several)
    add("--cores", default=[cores()], help="CPU cores to use (default: all)", **several)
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
        ("whole", "the whole command `ifdd train`, with its default settings,"),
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


def _problem(name: str) -> AnyEnvironment:
    if name.startswith("wide:"):
        return timings.Wide(flags.integer(name.removeprefix("wide:")))
    return environment(name, {}, {})


def _measure(case: Plain, agent: Agent, what: str) -> Plain:
    configure_jax()
    if case["cores"] < cores():
        psutil.Process().cpu_affinity(psutil.Process().cpu_affinity()[: case["cores"]])
    result = TIMINGS[what](_problem(case["domain"]), agent, case)
    memory = {} if what == "whole" else {"peak MB": _peak_megabytes()}
    return result | memory | {"on": jax.devices()[0].device_kind}


def _median(results: list[Plain]) -> Plain:
    """The run of median speed, the slower one of two, with the range of all."""
    ranked = sorted(results, key=lambda result: result["steps/s"])
    extremes = {"slowest": ranked[0]["steps/s"], "fastest": ranked[-1]["steps/s"]}
    return ranked[(len(ranked) - 1) // 2] | (extremes if len(ranked) > 1 else {})


def run(args: argparse.Namespace) -> None:
    axes = {
        "domain": args.domains,
        "on_device": DISCOVERY[args.discovery],
        "seeds": [1]
        if args.what in ("fit", "learner")
        else [whole("seeds", n) for n in args.seeds],
        "steps": [whole("steps", n) for n in args.steps],
        "num_envs": [n if n is None else whole("num_envs", n) for n in args.num_envs],
        "cores": [whole("cores", n, 1, cores()) for n in args.cores],
        "threshold": args.threshold,
        "max_features": [args.max_features],
    }
    tuned = args.until, args.preset, args.max_features, *args.threshold, *args.num_envs
    if args.what == "whole" and (args.discovery != "host" or any(x is not None for x in tuned)):
        raise ValueError("--whole times the default settings; leave the others out")
    if min(axes["cores"]) < cores() and not hasattr(psutil.Process, "cpu_affinity"):
        raise ValueError("this system cannot hold a process to fewer cores; leave --cores out")
    cases = []
    for values in itertools.product(*axes.values()):
        case = dict(zip(axes, values, strict=True))
        if isinstance(_problem(case["domain"]), PythonEnvironment) and args.what == "learner":
            raise ValueError("--learner times a JAX environment; leave it out, or name a domain")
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
