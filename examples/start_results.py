"""How often `solve` returns something worse than the good rule that it was given as `start`.

python examples/start_results.py [PROBLEM …] [--seed 2800]
"""

import argparse
import logging
from collections.abc import Callable

import jax
import numpy as np

import ifdd_jax as ifdd
from ifdd_jax.analysis.recording import acting
from ifdd_jax.experience.python_envs import AnyEnvironment
from ifdd_jax.experience.rollouts import rollout, scores_of
from ifdd_jax.report.statistics import compare

SEEDS = {500: 9, 3000: 8, 20_000: 3}  # for each budget
EPISODES = 200
LAKE = [0, 3, 3, 3, 0, 0, 0, 0, 3, 1, 0, 0, 0, 2, 1, 0]


def restock(obs: np.ndarray) -> int:
    """Order the item with the least stock, if that is low and none is on its way."""
    position = obs[:4] + 5 * obs[4:8]
    return int(position.argmin()) if position.min() <= 3 else 4


def stick(obs: tuple) -> int:
    total, dealer, has_ace = obs
    return int(total < (18 if has_ace else 17 if dealer > 6 or dealer == 1 else 13))


RULES: dict[str, tuple[Callable[[], AnyEnvironment], Callable]] = {
    "FrozenLake": (lambda: ifdd.from_gymnasium("FrozenLake-v1"), LAKE.__getitem__),
    "Blackjack": (lambda: ifdd.from_gymnasium("Blackjack-v1"), stick),
    "CartPole": (
        lambda: ifdd.from_gymnasium("CartPole-v1", horizon=200),
        lambda x: int(x @ [0.1, 0.3, 3, 1] > 0),
    ),
    "MountainCar": (lambda: ifdd.from_gymnasium("MountainCar-v0"), lambda x: 2 * int(x[1] >= 0)),
    "inventory": (lambda: ifdd.envs.make("inventory"), restock),
}


def returns(env: AnyEnvironment, policy: ifdd.Policy | Callable) -> np.ndarray:
    """Those of the same episodes for every policy."""
    key = np.array([0, 7], np.uint32)
    env, choose, width = acting(env, policy, key)
    return scores_of(rollout(env, choose, key, range(EPISODES), width), EPISODES, 1).returns


def measure(name: str, key: jax.Array) -> None:
    make, rule = RULES[name]
    env, leads, kept = make(), [], 0
    usual = returns(env, rule)
    for steps, seeds in SEEDS.items():
        keys = jax.random.split(jax.random.fold_in(key, steps), seeds)
        run = ifdd.solve(env, keys, steps=steps, start=rule, checkpoints=1, eval_episodes=0)
        for policy in map(run.policy, range(seeds)):
            is_rule = isinstance(policy, ifdd.Rule)
            leads.append(compare(usual if is_rule else returns(env, policy), usual))
            kept += is_rule
    worse, better = (sum(sign * x.mean > x.margin for x in leads) for sign in (-1, 1))
    print(f"{name}: of {len(leads)} runs, {worse} worse, {better} better, {kept} the rule itself")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("problems", nargs="*", default=list(RULES))
    parser.add_argument("--seed", type=int, default=2800)
    args = parser.parse_args()
    logging.getLogger("ifdd_jax").setLevel(logging.ERROR)
    for name in args.problems:
        measure(name, jax.random.key(args.seed))
