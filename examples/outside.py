"""Settings that solve Gymnasium's Taxi and gymnax's CartPole and MountainCar.

python examples/outside.py taxi        # or taxi-parts, cartpole, mountain-car
"""

import argparse
from typing import Any

import gymnasium
import jax

import ifdd_jax as ifdd


def agent(steps: int, threshold: float | None, **settings: Any) -> ifdd.Agent:
    """Q-learning whose step size falls to 0, and whose discovery ends in time to settle."""
    features = ifdd.IFDD(threshold, until=0.8 * steps)
    return ifdd.Agent(features, rule="q_learning", decay_steps=steps, final_step_size=0, **settings)


def taxi(steps: int = 80_000) -> tuple[Any, ifdd.Agent, int]:
    """The observation is one integer, so there is nothing to discover."""
    return ifdd.from_gymnasium("Taxi-v4"), agent(steps, None, step_size=1, epsilon=0.5), steps


def taxi_parts(steps: int = 120_000) -> tuple[Any, ifdd.Agent, int]:
    """The same integer, decoded into four variables whose conjunctions can be read."""
    stops = ["red", "green", "yellow", "blue"]
    variables = [
        ifdd.Variable("row", 5),
        ifdd.Variable("column", 5),
        ifdd.Variable("passenger", 5, [*stops, "aboard"]),
        ifdd.Variable("destination", 4, stops),
    ]
    taxi: Any = gymnasium.make("Taxi-v4").unwrapped
    env = ifdd.from_gymnasium("Taxi-v4", encode=taxi.decode, variables=variables)
    return env, agent(steps, 30, step_size=1, epsilon=0.5), steps


def cartpole(steps: int = 1_000_000) -> tuple[Any, ifdd.Agent, int]:
    """The speeds are unbounded in the space, so they need bounds."""
    env = ifdd.from_gymnax(
        "CartPole-v1",
        names=["position", "speed", "angle", "spin"],
        bounds=[(-2.4, 2.4), (-2, 2), (-0.21, 0.21), (-2, 2)],
        bins=8,
    )
    return env, agent(steps, 300, step_size=0.4, epsilon=0.1), steps


def mountain_car(steps: int = 1_000_000) -> tuple[Any, ifdd.Agent, int]:
    env = ifdd.from_gymnax("MountainCar-v0", names=["position", "speed"], bins=20)
    return env, agent(steps, 100, step_size=0.2, epsilon=0.05), steps


PROBLEMS = {
    "taxi": taxi,
    "taxi-parts": taxi_parts,
    "cartpole": cartpole,
    "mountain-car": mountain_car,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("problem", choices=PROBLEMS)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    env, chosen, steps = PROBLEMS[args.problem]()
    keys = jax.random.split(jax.random.key(args.seed), 10)
    run = ifdd.train(
        env, chosen, keys, steps=steps, checkpoints=1, eval_episodes=300, progress=True
    )
    print(run, run.policy(), sep="\n\n")
