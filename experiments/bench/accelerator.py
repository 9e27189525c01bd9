"""`ifdd bench --accelerator`: one table of what a device does, within a fixed time.

The rows run in another process, which is ended if one overruns. This one never takes the device.
"""

import argparse
import contextlib
import itertools
import multiprocessing
import multiprocessing.pool
import time
from collections.abc import Callable
from typing import NamedTuple, cast

import jax
import numpy as np

from ...algorithms.paper.train import train
from ...algorithms.paper.tuning import quietly
from ...algorithms.solve.solve import solve
from ...envs.base import whole
from ...experience.python_envs import AnyEnvironment
from ...report.listing import Listing
from ...report.progress import counted
from ...results.run import Run
from ...settings import Plain
from ..cli import flags
from ..cli.process import configure_jax
from ..presets import preset
from . import problems

SECONDS, ROW_SECONDS = 450, 75  # for the whole table; for a row, with its compiling
ENOUGH, STAGES = 5, 5  # A row ends after so many seconds of learning, at one of so many points.
STEPS = {"train": 20_000, "solve": 100_000}
SEEDS = {"train": (64, 1024), "solve": (16, 128)}  # A CPU gets an eighth of these.
NUM_ENVS = 1, 16
KINDS = ("train", "host"), ("solve", "host"), ("train", "device")
ERRORS, SLACK = 4, 0.02  # Means may differ by so many standard errors, and by this share.


class Case(NamedTuple):
    domain: str
    learner: str
    discovery: str
    seeds: int
    num_envs: int
    steps: int
    checked: bool


class Measured(NamedTuple):
    steps: int
    columns: Plain
    weights: np.ndarray  # [seed]: the sum of their sizes
    figures: np.ndarray  # [return, features or mean |δ|, seed]


def _device() -> tuple[str, str]:
    return jax.default_backend(), f"{jax.device_count()} × {jax.devices()[0].device_kind}"


def _measured(case: Case, until: int | None = None) -> Measured:
    """Until that step, or else until there is time enough to go by."""

    def enough(run: Run) -> bool:
        return run.steps >= until if until else run.seconds.train > ENOUGH

    env, keys = cast(AnyEnvironment, problems.named(case.domain)), flags.keys_of(0, case.seeds)
    given = Plain(steps=case.steps, num_envs=case.num_envs, checkpoints=STAGES, callback=enough)
    given |= {"eval_episodes": 4 * case.checked, "devices": jax.local_devices()}
    with quietly():
        if case.learner == "solve":
            run = solve(env, keys, model=False, **given)
        else:
            agent = preset(case.domain, None, steps=case.steps).agent
            run = train(env, agent.replace(on_device=case.discovery == "device"), keys, **given)
    seconds, features = run.seconds, run.feature_counts[:, -1]
    columns = {
        "steps": run.steps,
        "steps/s": case.seeds * run.steps / seconds.train,
        "compile s": round(seconds.compile, 1),
        "host share": round(seconds.host / seconds.train, 2),
        "features": round(features.mean()),
    }
    figures = np.array([run.returns[:, -1], features, run.td_errors[:, -1]], float)
    weights = (
        abs(np.asarray(run.weights)).reshape(case.seeds, -1).sum(1) if case.checked else features
    )
    return Measured(run.steps, columns, weights, figures)


def agreement(ours: Measured, cpu: Measured) -> str:
    """One different bit can change a tie and all that follows, so seeds may part ways."""
    same = np.isclose(ours.weights, cpu.weights, rtol=1e-4)
    apart = ours.figures - cpu.figures
    allowed = ERRORS * apart.std(1, ddof=1) / len(same) ** 0.5 + SLACK * abs(cpu.figures).mean(1)
    names = np.array(["returns", "features", "errors"])[~(abs(apart.mean(1)) <= allowed)]
    if len(names):
        return f"DIFFERS in {' and '.join(names)}"
    return f"agrees; {same.sum()} of {len(same)} seeds are the same"


def _started(platform: str | None) -> None:
    if platform:
        jax.config.update("jax_platforms", platform)
    configure_jax()


class _Process:
    """It is started when it is needed, and anew after a failure."""

    def __init__(self, platform: str | None, deadline: float) -> None:
        self.platform, self.deadline = platform, deadline
        self.pool: multiprocessing.pool.Pool | None = None

    def __call__(self, work: Callable, *arguments: object) -> object:
        """Raises a `RuntimeError` if there is no result."""
        if (left := min(ROW_SECONDS, self.deadline - time.monotonic())) <= 0:
            raise RuntimeError("out of time")
        context = multiprocessing.get_context("spawn")
        self.pool = self.pool or context.Pool(1, _started, [self.platform])
        try:
            return self.pool.apply_async(work, arguments).get(left)
        except BaseException as error:
            self.pool.terminate()
            self.pool = None
            if not isinstance(error, Exception):
                raise
            raise RuntimeError(
                str(error).partition("\n")[0] or f"no result in {left:.0f} s"
            ) from None

    def close(self) -> None:
        if self.pool:
            self.pool.close()
            self.pool.join()


def _cases(args: argparse.Namespace, platform: str) -> list[Case]:
    """Those that are checked come first."""
    cases = list[Case]()
    for domain, (learner, discovery) in itertools.product(args.domains or ["surveillance"], KINDS):
        usual = [n // (8 if platform == "cpu" else 1) for n in SEEDS[learner]]
        sizes = itertools.product(
            [whole("seeds", n, 2) for n in args.seeds or usual],
            [
                whole("num_envs", n)
                for n in (NUM_ENVS if args.num_envs == [None] else args.num_envs)
            ],
            [whole("steps", n, STAGES) for n in args.steps or [STEPS[learner]]],
        )
        cases += [Case(domain, learner, discovery, *x, not i) for i, x in enumerate(sizes)]
    return sorted(cases, key=lambda case: (not case.checked, -case.num_envs))


def run(args: argparse.Namespace) -> None:
    others = args.until, args.preset, args.max_features, *args.threshold
    if any(x is not None for x in others) or args.discovery != "host" or args.repeats != 1:
        raise ValueError("--accelerator takes only domains, --seeds, --num-envs, --steps and --csv")
    deadline, rows = time.monotonic() + SECONDS, dict[Case, Plain]()
    _cases(args, "cpu")  # Refuses bad sizes before anything starts.
    with (
        contextlib.closing(_Process(None, deadline)) as device,
        contextlib.closing(_Process("cpu", deadline)) as cpu,
    ):
        try:
            platform, name = cast(tuple[str, str], device(_device))
        except RuntimeError as error:
            raise ValueError(f"JAX found no device: {error}") from None
        for case in counted(_cases(args, platform), "row"):
            row = rows[case] = dict(list(case._asdict().items())[:5])
            try:
                row |= (found := cast(Measured, device(_measured, case))).columns
                if case.checked:
                    row["note"] = agreement(
                        found, cast(Measured, cpu(_measured, case, found.steps))
                    )
            except RuntimeError as error:
                row["note"] = f"{'unchecked' if 'steps' in row else 'failed'}: {error}"
    columns = dict.fromkeys([*(k for row in rows.values() for k in row if k != "note"), "note"])
    table = Listing.from_rows([columns | rows[case] | {"on": name} for case in sorted(rows)])
    print(f"jax {jax.__version__} on {name}; steps/s is over all seeds, with discovery")
    print("The notes compare the first row of each kind with the same run on the CPU.")
    print(table.to_text())
    if args.csv:
        table.to_csv(args.csv)
    for case in (x for x in rows if x.checked and not rows[x]["note"].startswith("agrees")):
        raise ValueError(f"the check of {case.learner} did not pass: {rows[case]['note']}")
