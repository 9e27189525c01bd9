"""Fit to logs of several loggers, and score each policy and its estimate in the true environment.

python examples/fit_results.py [CASE …] [--seed 200] [--logs 5]
"""

import argparse
from collections.abc import Callable, Sequence

import jax
import numpy as np

import ifdd_jax as ifdd
from ifdd_jax.report.listing import Listing
from ifdd_jax.report.statistics import interval

LINKED = ifdd.envs.SysAdmin().linked


def reorder_at(*points: Sequence[int]) -> Callable[[np.ndarray], int]:
    """Order the item that is farthest below its point for the season, unless it is on its way."""

    def rule(obs: np.ndarray) -> int:
        short = np.where(obs[4:8] == 1, -1, np.array(points[obs[8]]) - obs[:4])
        return int(short.argmax()) if short.max() >= 0 else 4

    return rule


def reboot(sign: int) -> Callable[[np.ndarray], int]:
    """Reboot the broken machine with the healthiest neighbours, or for -1 the sickest."""

    def rule(obs: np.ndarray) -> int:
        health = (1 + LINKED @ obs) / (1 + LINKED.sum(1))
        return int(np.where(obs == 0, sign * health, -2).argmax()) if obs.min() == 0 else 20

    return rule


CASES = {  # domain, rule, ε, steps
    "inventory-short": ("inventory", None, 0, 10_000),
    "inventory-random": ("inventory", None, 0, 100_000),
    "surveillance-random": ("surveillance", None, 0, 100_000),
    "inventory-good": ("inventory", reorder_at([2, 2, 1, 1], [4, 4, 3, 2]), 0, 30_000),
    "sysadmin-good": ("sysadmin", reboot(1), 0, 30_000),
    "inventory-mediocre": ("inventory", reorder_at([0] * 4, [0] * 4), 0.2, 30_000),
    "sysadmin-mediocre": ("sysadmin", reboot(-1), 0.2, 30_000),
}


def measure(case: str, seeds: range) -> dict[str, object]:
    domain, rule, epsilon, steps = CASES[case]
    env, trial, scores, estimates = ifdd.envs.make(domain), jax.random.key(999), [], []
    for seed in seeds:
        log = ifdd.record(env, rule, jax.random.key(seed), steps=steps, epsilon=epsilon)
        run = ifdd.fit(log, env.discount)
        truth = ifdd.estimate(env, run.policy(), key=trial, episodes=1000)[0]
        scores.append([truth["return"].mean, truth["discounted return"].mean])
        estimates.append(run.estimates[0]["discounted return"])
        print(case, seed, *np.round(scores[-1], 1), estimates[-1], "gain", run.gain, flush=True)
    returns, discounted = np.array(scores).T
    given = [(x, true) for x, true in zip(estimates, discounted, strict=True) if x]
    return {
        "log": case,
        "rule": ifdd.estimate(env, rule, key=trial, episodes=1000)[0]["return"].mean
        if rule
        else None,
        "fit": interval(returns),
        "discounted": interval(discounted),
        "estimate": f"{np.mean([x.mean for x, _ in given]):.1f} ± "
        f"{np.mean([x.margin for x, _ in given]):.1f}"
        if given
        else "declined",
        "covered": f"{sum(abs(x.mean - true) <= x.margin for x, true in given)} of {len(given)}",
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES))
    parser.add_argument("--seed", type=int, default=200)
    parser.add_argument("--logs", type=int, default=5)
    args = parser.parse_args()
    seeds = range(args.seed, args.seed + args.logs)
    print(Listing.from_rows([measure(case, seeds) for case in args.cases]).to_markdown())
