"""`solve` where the action is an amount. It needs the extra `scoreboard`.

python examples/quantity_results.py [CASE ...] [--seed 3000] [--seeds 3]
"""

import argparse
import functools
import time

import jax
import numpy as np

import ifdd_jax as ifdd
from ifdd_jax.experiments.cli.process import configure_jax
from ifdd_jax.experiments.scoreboard.problems import PROBLEMS
from ifdd_jax.report.statistics import interval

CASES = {
    **{x: (PROBLEMS[x].make, 50_000) for x in ("Newsvendor-v0", "InvManagement-v1", "Knapsack-v3")},
    "reactor": (PROBLEMS["reactor"].make, 20_000),
    "Pendulum-v1": (PROBLEMS["Pendulum-v1"].make, 50_000),
    "LunarLander": (functools.partial(ifdd.from_gymnasium, "LunarLanderContinuous-v3"), 300_000),
    **{
        name: (functools.partial(ifdd.from_rddl, f"{name}_ippc2023", 1), 50_000)
        for name in ("Reservoir", "PowerGen", "MarsRover")
    },
}


def measure(case: str, key: jax.Array) -> dict[str, float]:
    (make, steps), began = CASES[case], time.process_time()
    run = ifdd.solve(env := make(), key, steps=steps, eval_episodes=0)
    found, policy = {"CPU seconds": time.process_time() - began}, run.policy()
    if case == "Pendulum-v1":
        policy = policy.simplify(env, key, leaves=4, progress=False)
    given, episodes = (env, jax.random.fold_in(key, 1)), 2 if case == "reactor" else 200
    if hasattr(env, "observe"):
        returns = policy.check(*given, episodes=episodes).returns["return"]
        found |= {"random": returns[1].mean, "best constant": returns[-1].mean}
    found["return"] = policy.evaluate(*given, episodes=episodes).returns.mean()
    found["terms"] = policy.terms if isinstance(policy, ifdd.Tree) else 0
    return found | {"features": 0 if found["terms"] else sum(len(x.weights) for x in policy.heads)}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES))
    parser.add_argument("--seed", type=int, default=3000)
    parser.add_argument("--seeds", type=int, default=3)
    args = parser.parse_args()
    configure_jax()
    for case in args.cases:
        rows = [measure(case, x) for x in jax.random.split(jax.random.key(args.seed), args.seeds)]
        for name in rows[0]:
            each = np.array([row[name] for row in rows], float)
            print(f"{case}, {name}: {interval(each)}, from {each.round(1).tolist()}", flush=True)
