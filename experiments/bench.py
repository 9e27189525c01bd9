"""`ifdd bench`: training speed, compile time and memory, each measured in a fresh process."""

import argparse
import itertools
import multiprocessing
import platform
import sys
import time
from concurrent.futures import ProcessPoolExecutor

import jax
import numpy as np
import psutil

from .. import envs
from .._backend.devices import cores
from ..envs.base import Environment, EnvState, whole
from ..learning.agent import Agent
from ..online.learner import Learner
from ..results.listing import Listing
from ..settings import Plain
from ..training.train import train
from ..tuning import quietly
from . import flags
from .presets import preset
from .process import configure_jax

DISCOVERY = {"host": [False], "device": [True], "both": [False, True]}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "A flag with several values is swept, and every combination is measured."
    add, several = parser.add_argument, Plain(nargs="+", type=flags.integer)
    add("domains", nargs="*", default=list(envs.DOMAINS), help="default: all four")
    add("--seeds", default=[64], help="default: 64", **several)
    add("--steps", default=[100_000], help="for each seed (default: 100000)", **several)
    add("--num-envs", default=[1], **several)
    add("--cores", default=[cores()], help="CPU cores to use (default: all)", **several)
    add("--threshold", default=[None], nargs="+", type=float, help="lower gives more features")
    add("--until", type=float, help="end discovery at this step, to fix the number of features")
    add("--preset", default="paper")
    add("--discovery", choices=DISCOVERY, default="host")
    add("--learner", action="store_true", help="time a Learner in a Python loop instead")
    add("--repeats", type=flags.integer, default=1, help="show the median run of so many")
    add("--csv", help="also write the table to this file")


def _peak_megabytes() -> int:
    import resource

    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return round(peak / (1e6 if sys.platform == "darwin" else 1e3))


def _time_train(env: Environment, agent: Agent, case: Plain) -> Plain:
    protocol = {"steps": case["steps"], "num_envs": case["num_envs"], "checkpoints": 1}
    with quietly():
        run = train(env, agent, flags.keys_of(0, case["seeds"]), eval_episodes=0, **protocol)
    book = "dictionary" if agent.features.on_host else "model.table.dictionary"
    return {
        "steps/s": case["seeds"] * case["steps"] / run.seconds.train,
        "compile s": round(run.seconds.compile, 1),
        "device s": round(run.seconds.device, 2),
        "host s": round(run.seconds.host, 2),
        "features": round(run.feature_counts.mean()),
        "candidates": round(run.arrays[f"{book}.candidates"].mean()),
        "full": int(run.full.sum()),
    }


def _time_learner(env: Environment, agent: Agent, case: Plain) -> Plain:
    """A user's loop, environment included: one jitted step, `act` and `update` a transition."""

    @jax.jit
    def move(state: EnvState, orders: jax.Array) -> tuple:
        t, action, restart = orders
        key = jax.random.fold_in(jax.random.key(0), t)
        after, reward, terminated = env.step(key, state, action)
        after = jax.numpy.where(restart > 0, env.reset(key), after)
        parts = reward[None], terminated[None], env.observe(after), env.legal_actions(after)
        return after, jax.numpy.concatenate(parts, dtype=np.float32)

    def step(t: int, state: EnvState, action: int, restart: bool) -> tuple:
        state, seen = move(state, np.array([t, action, restart], np.int32))
        seen, split = np.asarray(seen), 2 + len(env.variables)
        return state, seen[0], bool(seen[1]), seen[2:split], seen[split:]

    learner = Learner(env.variables, env.num_actions, agent.replace(discount=env.discount))
    state, age, warm_up, began = env.reset(jax.random.key(0)), 0, 1000, time.perf_counter()
    for t in range(warm_up + case["steps"]):
        if t == warm_up:
            compiled, began = time.perf_counter() - began, time.perf_counter()
        if age == 0:
            state, _, _, obs, legal = step(2 * t, state, 0, True)
            action = learner.act(obs, legal)
        state, reward, terminated, after, legal = step(2 * t + 1, state, action, False)
        then, truncated = None if terminated else learner.act(after, legal), age + 1 == env.horizon
        learner.update(obs, action, reward, after, then, terminated, truncated, legal)
        obs, action, age = after, then, 0 if terminated or truncated else age + 1  # type: ignore[assignment]
    speed = case["steps"] / (time.perf_counter() - began)
    return {"steps/s": speed, "compile s": round(compiled, 1), "features": len(learner.weights)}


def _measure(case: Plain, agent: Agent, learner: bool) -> Plain:
    configure_jax()
    if case["cores"] < cores():
        psutil.Process().cpu_affinity(psutil.Process().cpu_affinity()[: case["cores"]])
    result = (_time_learner if learner else _time_train)(envs.make(case["domain"]), agent, case)
    return result | {"peak MB": _peak_megabytes(), "on": jax.devices()[0].device_kind}


def _median(results: list[Plain]) -> Plain:
    """The run of median speed, the slower one of two, with the range of all."""
    ranked = sorted(results, key=lambda result: result["steps/s"])
    extremes = {"slowest": ranked[0]["steps/s"], "fastest": ranked[-1]["steps/s"]}
    return ranked[(len(ranked) - 1) // 2] | (extremes if len(ranked) > 1 else {})


def run(args: argparse.Namespace) -> None:
    from tqdm.auto import tqdm

    axes = {
        "domain": args.domains,
        "on_device": DISCOVERY[args.discovery],
        "seeds": [1] if args.learner else [whole("seeds", n) for n in args.seeds],
        "steps": [whole("steps", n) for n in args.steps],
        "num_envs": [whole("num_envs", n) for n in args.num_envs],
        "cores": [whole("cores", n, 1, cores()) for n in args.cores],
        "threshold": args.threshold,
    }
    cases = []
    for values in itertools.product(*axes.values()):
        case = dict(zip(axes, values, strict=True))
        envs.make(case["domain"])
        changes = {
            "on_device": case["on_device"],
            "threshold": case["threshold"],
            "until": args.until,
        }
        agent = preset(case["domain"], args.preset, steps=case["steps"]).agent
        cases.append((case, agent.replace(**{k: v for k, v in changes.items() if v is not None})))

    # Repeats take turns, so that a slow spell of the machine falls on all cases alike.
    turns = cases * whole("repeats", args.repeats, 1, 1000)
    results, context = [], multiprocessing.get_context("spawn")
    for case, agent in tqdm(turns, unit="run", leave=False):
        with ProcessPoolExecutor(1, context) as process:
            results.append(process.submit(_measure, case, agent, args.learner).result())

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
