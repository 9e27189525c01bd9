"""Trees for actions in parts, and `fit` on a log of the depot.

python examples/parts_results.py [depot] [surveillance] [log] [--seed 77] [--seeds 5]
"""

import argparse

import jax
import numpy as np

import ifdd_jax as ifdd
from ifdd_jax.report.statistics import interval

LEAVES = {"depot": 6, "surveillance": 21}


def rule(obs: np.ndarray) -> np.ndarray:
    """Order 6 of whatever is down to 4."""
    return 2 * (obs[:-1] <= 4)


def measure(case: str, key: jax.Array) -> tuple[float, float]:
    env = ifdd.envs.make("depot" if case == "log" else case, parts=True)
    if case == "log":
        policy = ifdd.fit(ifdd.record(env, rule, key, steps=100_000, epsilon=0.2), 0.95).policy()
    else:
        policy = ifdd.solve(env, key, eval_episodes=0, objects=False).policy()
        policy = policy.simplify(env, leaves=LEAVES[case])
    scores = policy.evaluate(env, jax.random.fold_in(key, 1), episodes=500)
    return scores.returns.mean(), scores.discounted_returns.mean()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=[*LEAVES, "log"])
    parser.add_argument("--seed", type=int, default=77)
    parser.add_argument("--seeds", type=int, default=5)
    args = parser.parse_args()
    for case in args.cases:
        keys = jax.random.split(jax.random.key(args.seed), args.seeds)
        returns, discounted = np.array([measure(case, key) for key in keys]).T
        print(f"{case}: {interval(returns)}, discounted {interval(discounted)}", flush=True)
