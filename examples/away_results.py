"""`solve` with its defaults on hard problems, most of which others wrote.

python examples/away_results.py [CASE …] [--seed 2100] [--seeds N] [--steps N] [--without ABILITY]
"""

import argparse
import time
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import gymnasium
import jax
import numpy as np

import ifdd_jax as ifdd
from ifdd_jax.algorithms.solve.decisions import ABILITIES
from ifdd_jax.algorithms.solve.solve import execute_plan, plan_run
from ifdd_jax.analysis.recording import acting
from ifdd_jax.experience.python_envs import AnyEnvironment
from ifdd_jax.experiments.scoreboard.problems import PROBLEMS
from ifdd_jax.report.statistics import interval


class Case(NamedTuple):
    make: Callable[[], AnyEnvironment]
    seeds: int = 5
    steps: int = 1_000_000
    leaves: int = 0  # of a tree that is scored too


def gym(name: str, steps: int = 1_000_000, leaves: int = 0, **options: object) -> Case:
    return Case(partial(ifdd.from_gymnasium, name, **options), 3, steps, leaves)


def deep_sea(rows: int) -> AnyEnvironment:
    from gymnax.environments.bsuite import DeepSea

    return ifdd.from_gymnax(DeepSea(size=rows))


def flappy_bird() -> AnyEnvironment:
    name = "flappy_bird_gymnasium:FlappyBird-v0"
    return ifdd.from_gymnasium(partial(gymnasium.make, name, use_lidar=False), horizon=1000)


def continuous_lander() -> AnyEnvironment:
    return ifdd.from_gymnasium(partial(gymnasium.make, "LunarLander-v3", continuous=True))


CASES = {
    "blocksworld": Case(partial(ifdd.envs.make, "blocksworld"), 100),
    "7-blocks": Case(partial(ifdd.envs.make, "blocksworld", num_blocks=7), 20),
    "DeepSea": Case(partial(deep_sea, 8)),
    "DeepSea-20": Case(partial(deep_sea, 20)),
    "MountainCarContinuous": gym("MountainCarContinuous-v0", 200_000),
    "DoorKey-6x6": gym("MiniGrid-DoorKey-6x6-v0", 300_000),
    "LunarLander": gym("LunarLander-v3", leaves=16),
    "LunarLander-continuous": Case(continuous_lander, 3),
    "inventory": Case(partial(ifdd.envs.make, "inventory"), leaves=16),
    "Acrobot": Case(partial(ifdd.from_gymnax, "Acrobot-v1")),
    "CartPole-hidden": gym("CartPole-v1", 300_000, ignore=[1, 3]),
    "ICU-Sepsis": Case(PROBLEMS["ICU-Sepsis"].make, 3, 300_000),
    "Breakout": Case(partial(ifdd.from_gymnax, "Breakout-MinAtar"), steps=3_000_000),
    # These were first run after all settings were fixed.
    "Asterix": Case(partial(ifdd.from_gymnax, "Asterix-MinAtar"), 3),
    "FourRooms": Case(partial(ifdd.from_gymnax, "FourRooms-misc"), 3),
    "MemoryChain": Case(partial(ifdd.from_gymnax, "MemoryChain-bsuite"), 3),
    "UmbrellaChain": Case(partial(ifdd.from_gymnax, "UmbrellaChain-bsuite"), 3),
    "LavaGap": gym("MiniGrid-LavaGapS7-v0", 300_000),
    "FlappyBird": Case(flappy_bird, 3, 300_000),
}


def measure(name: str, keys: jax.Array, steps: int | None, without: list[str]) -> None:
    case, scores, began = CASES[name], [], time.perf_counter()
    env, model = case.make(), False if "model" in without else None
    abilities = set(without) - {"model"}
    plan = plan_run(
        env, keys, steps or case.steps, None, 1, 0, model, settings={}, without=abilities
    )
    run = execute_plan(plan, None, False)
    for seed, key in enumerate(keys):
        policies, trial = [run.policy(seed)], jax.random.fold_in(key, 1)
        policies += [policies[0].simplify(env, leaves=case.leaves)] if case.leaves else []
        if name in PROBLEMS and (exact := PROBLEMS[name].exact):
            scores.append([exact(acting(env, policies[0], np.zeros(2, np.uint32))[1])])
        else:
            scores.append([x.evaluate(env, trial, episodes=100).returns.mean() for x in policies])
    for label, each in zip((name, f"{name}, tree"), np.transpose(scores), strict=False):
        print(f"{label}: {interval(each)}, from {each.min():.4g} to {each.max():.4g}")
    print(f"{time.perf_counter() - began:.0f} s. {run.spending()}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES))
    parser.add_argument("--seed", type=int, default=2100)
    parser.add_argument("--seeds", type=int)
    parser.add_argument("--steps", type=int)
    parser.add_argument("--without", choices=["model", *ABILITIES], nargs="*", default=[])
    args = parser.parse_args()
    for name in args.cases:
        measure(
            name,
            jax.random.split(jax.random.key(args.seed), args.seeds or CASES[name].seeds),
            args.steps,
            args.without,
        )
