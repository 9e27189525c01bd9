"""Rules that all objects share, on the problems of the planning competitions and on the depot.

python examples/object_results.py [CASE ...] [--seed 3100] [--seeds 5]
python examples/object_results.py --competition [DOMAIN ...] [--instances 1 5 10]
"""

import argparse
import time

import jax
import numpy as np

import ifdd_jax as ifdd
from ifdd_jax.experience.python_envs import AnyEnvironment
from ifdd_jax.experiments.cli.process import configure_jax
from ifdd_jax.report.statistics import interval

YEARS = dict.fromkeys(["CooperativeRecon", "GameOfLife", "Navigation", "SysAdmin"], 2011)
YEARS |= dict.fromkeys(["AcademicAdvising", "CrossingTraffic", "Elevators", "SkillTeaching"], 2014)
YEARS |= dict.fromkeys(["Tamarisk", "Traffic", "TriangleTireworld", "Wildfire"], 2014)
CASES = {  # the instances that it learns from, their steps, and one that it plays unchanged
    "SysAdmin": ([5], 40_000, 10),
    "Wildfire": ([5], 40_000, 9),
    "Tamarisk": ([5], 40_000, 9),
    "depot": ([10], 10_000, 1000),
    "AcademicAdvising": ([1, 3, 5], 120_000, 7),
    "GameOfLife": ([10], 200_000, None),
}
EPISODES, SHORT = 1000, 10


def instance(domain: str, number: int) -> AnyEnvironment:
    if domain == "depot":
        return ifdd.envs.make("depot", num_products=number)
    return ifdd.from_rddl(f"{domain}_MDP_ippc{YEARS[domain]}", number)


def score(policy: ifdd.Policy, env: AnyEnvironment, key: jax.Array) -> float:
    episodes = 10 if len(env.variables) > 1000 else EPISODES
    return float(policy.evaluate(env, jax.random.fold_in(key, 1), episodes=episodes).returns.mean())


def transfer(domain: str, key: jax.Array) -> dict[str, float]:
    numbers, steps, unseen = CASES[domain]
    envs, began = [instance(domain, number) for number in numbers], time.process_time()
    run = ifdd.solve(envs, key, steps=steps)
    found, rule = {"CPU seconds": time.process_time() - began}, run.priority_rule()
    found |= {"there": score(run.policy(), envs[-1], key), "rules": len(rule.rules)}
    found["rules won"] = isinstance(run.policy(), ifdd.PriorityRule)
    if unseen:
        found["unseen"] = score(rule, instance(domain, unseen), key)
    if steps == 40_000:
        short = rule.simplify(envs[0], key, rules=SHORT, progress=False)
        found |= {"short": score(short, envs[0], key), "its rules": len(short.rules)}
    return found


def with_and_without(domain: str, number: int, key: jax.Array) -> str:
    env, options = instance(domain, number), {"steps": 100_000, "eval_episodes": 0}
    run = ifdd.solve(env, key, **options)
    policies = {"without": run.policy()}
    if "objects" in run.real_steps:
        policies["without"] = ifdd.solve(env, key, objects=False, **options).policy()
    checks = run.policy().check(env, jax.random.fold_in(key, 1), baselines=policies, episodes=200)
    returns = zip(["solve", "random", "without"], checks.returns["return"], strict=False)
    return f"{type(run.policy()).__name__}, " + ", ".join(f"{name} {x}" for name, x in returns)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*")
    parser.add_argument("--competition", action="store_true")
    parser.add_argument("--instances", type=int, nargs="+", default=[1, 5, 10])
    parser.add_argument("--seed", type=int, default=3100)
    parser.add_argument("--seeds", type=int, default=5)
    args = parser.parse_args()
    configure_jax()
    keys = jax.random.split(jax.random.key(args.seed), args.seeds)
    for case in args.cases or (YEARS if args.competition else CASES):
        for number in args.instances if args.competition else ():
            print(case, number, with_and_without(case, number, keys[0]), flush=True)
        rows = [] if args.competition else [transfer(case, key) for key in keys]
        for name in rows[0] if rows else ():
            each = np.array([row[name] for row in rows], float)
            print(f"{case}, {name}: {interval(each)}, from {each.round().tolist()}", flush=True)
