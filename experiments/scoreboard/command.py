"""`ifdd scoreboard`: run each learner on each problem, budget and seed, and write the tables."""

import argparse
import functools
import itertools
import time
from pathlib import Path
from typing import cast

import numpy as np

from ..._backend.keys import raw_keys
from ...adapters.gym import GymEnvironment
from ...algorithms.paper.tuning import quietly
from ...algorithms.solve.decisions import ABILITIES
from ...algorithms.solve.solve import execute_plan, plan_run
from ...analysis.recording import acting
from ...envs.base import whole
from ...experience.in_parts import parts_of
from ...experience.rollouts import rollout, scores_of
from ...report.progress import counted
from ...settings import Plain
from ..cli import flags
from ..cli.folder import locked, remembered
from . import logs
from .problems import PROBLEMS, QUICK, Entry, require

BUDGETS = 1000, 10_000, 100_000, 1_000_000
NAMES = (*PROBLEMS, *logs.LOGS)
RIVALS = "PPO", "SAC"  # SAC plays only where the action is a range.
LEARNERS = "solve", "no-model", *RIVALS
ABLATIONS = tuple(f"no-{name}" for name in ABILITIES)  # each also has no model
JUDGING = np.array([0, 2**31], np.uint32)  # the key of the episodes that score every policy


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("problems", nargs="*", metavar="PROBLEM", help=f"of {', '.join(NAMES)} (default: all)")
    add("--out", type=Path, default=Path("runs/scoreboard"), help="where results are kept")
    add("--steps", nargs="+", type=flags.integer, help="budgets (default: 1e3 1e4 1e5 1e6)")
    add("--seeds", type=flags.integer, default=3, help="default: 3")
    add("--seed", type=flags.integer, default=17, help="the key that their keys are split from")
    add("--learners", nargs="+", choices=LEARNERS + ABLATIONS, default=list(LEARNERS))
    add("--tuning", action="store_true", help="only the problems that settings may be chosen on")
    add("--quick", action="store_true", help="six problems and up to 100,000 steps")


def _of_solve(
    entry: Entry, model: bool | None, without: list[str], steps: int, key: np.ndarray
) -> Plain:
    """Each budget is a run of its own, since the schedules follow it."""
    env, began = entry.make(), time.process_time()
    with quietly():
        plan = plan_run(env, key, steps, None, 1, 0, model, settings={}, without=without)
        run = execute_plan(plan, None, False)
    facts = {"seconds": time.process_time() - began, "model": bool(run.request.get("model"))}
    env, choose, _ = acting(env, run.policy(), key)
    if entry.exact:
        return {"score": entry.exact(choose)} | facts
    played = rollout(env, choose, JUDGING, range(entry.episodes))
    scores = getattr(scores_of(played, entry.episodes, env.discount), entry.score)
    return {"score": float(scores.mean())} | facts


def _of_rival(entry: Entry, name: str, steps: int, key: np.ndarray) -> Plain:
    from .rivals import Rival  # PyTorch is slow to import.

    env, began = cast(GymEnvironment, (entry.in_python or entry.make)()), time.process_time()
    rival = Rival(name, env, int(key[1] >> 1), steps)
    facts = {"seconds": time.process_time() - began}
    if entry.exact:
        return {"score": entry.exact(rival.choose)} | facts
    scores = getattr(rival.scores(JUDGING, entry.episodes), entry.score)
    return {"score": float(scores.mean())} | facts


def _scored(entry: Entry, learner: str, steps: int, key: np.ndarray) -> Plain:
    if learner in RIVALS:
        return _of_rival(entry, learner, steps, key)
    without = [learner.removeprefix("no-")] * (learner in ABLATIONS)
    return _of_solve(entry, None if learner == "solve" else False, without, steps, key)


def _has_ranges(entry: Entry) -> bool:
    return bool((parts := parts_of(entry.make())) and parts.kind == "Box")


def _cells(args: argparse.Namespace) -> list[Plain]:
    for name in set(args.problems) - set(NAMES):
        raise ValueError(f"the scoreboard has no {name!r}; choose from {', '.join(NAMES)}")
    for steps in args.steps or ():
        if whole("steps", steps) % 100:
            raise ValueError(f"steps must be multiples of 100, not {steps}")
    names = args.problems or (QUICK if args.quick else PROBLEMS)
    names = [
        name for name in names if name in PROBLEMS and (PROBLEMS[name].tuning or not args.tuning)
    ]
    require(
        {PROBLEMS[name].package for name in names}
        | ({"sb3_contrib"} if set(RIVALS) & set(args.learners) else set())
    )
    pairs = [
        (name, learner)
        for name, learner in itertools.product(names, args.learners)
        if learner != "SAC" or _has_ranges(PROBLEMS[name])
    ]
    budgets = args.steps or (BUDGETS[1:3] if args.quick else BUDGETS)
    everything = itertools.product(pairs, budgets, range(args.seeds))
    return [
        {"problem": name, "learner": learner, "steps": steps, "seed": seed}
        for (name, learner), steps, seed in everything
        if args.steps or steps <= PROBLEMS[name].most
    ]


def run(args: argparse.Namespace) -> None:
    from . import pages  # Matplotlib is slow to import.

    keys, cells, rows = (
        np.asarray(raw_keys(flags.keys_of(args.seed, args.seeds))),
        _cells(args),
        list[Plain](),
    )
    own = [path.read_text("utf-8") for path in sorted(Path(__file__).parent.glob("*.py"))]
    wanted = args.problems or (() if args.quick or args.tuning else logs.LOGS)
    fits = list(itertools.product((x for x in wanted if x in logs.LOGS), range(args.seeds)))
    fitted = []
    require({"causaldata", "icu_sepsis", "sklearn"} if fits else set())
    with locked(args.out):
        for cell in counted(cells, "run"):
            name, learner, steps, seed = cell.values()
            same = [row for row in rows if row | cell | {"learner": "solve"} == row]
            if learner == "no-model" and same and not same[0]["model"]:
                rows.append(same[0] | cell)
                continue
            work = functools.partial(_scored, PROBLEMS[name], learner, steps, keys[seed])
            rows.append(cell | remembered(args.out / "runs", name, [cell, args.seed, own], work))
        for name, seed in counted(fits, "log"):
            work = functools.partial(logs.scored, name, keys[seed])
            found = remembered(args.out / "runs", name, [seed, args.seed, own], work)
            fitted.append({"log": name, "seed": seed} | found)
        print(pages.write(rows, fitted, args.out))
    print(f"\nWrote the results to {args.out}")
