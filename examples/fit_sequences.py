"""How far the gain of `fit` holds on sequences, from loggers that are random to nearly optimal.

    python examples/fit_sequences.py held-out

Each logger follows a policy of `solve`, but for a share ε of random actions. True gains come from
fresh episodes. The settings of `fit` were chosen on the `tuning` problems alone.
"""

import argparse
import itertools
import math
import warnings
from collections.abc import Callable, Iterator

import gymnasium
import jax
import numpy as np
import pandas

import ifdd_jax as ifdd
from ifdd_jax.report.listing import Listing
from ifdd_jax.report.statistics import Interval, interval

DISCOUNT, HORIZON = 0.95, 120
EPSILONS, ROWS = (0.05, 0.3, 1.0), (4000, 20_000)
TRUTH_STEPS, TRUTH_EPISODES = 120_000, 1000


class Queue(gymnasium.Env):
    """Each customer who is admitted pays, and a long queue costs its square."""

    observation_space = gymnasium.spaces.MultiDiscrete([60, 3])
    action_space = gymnasium.spaces.Discrete(2)

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple:
        super().reset(seed=seed)
        self.waiting, self.kind = 0, int(self.np_random.integers(3))
        return (self.waiting, self.kind), {}

    def step(self, admit: int) -> tuple:
        reward = admit * (2.0 + 2 * self.kind) - 0.05 * self.waiting**2
        served = self.np_random.random() < 0.4
        self.waiting = int(np.clip(self.waiting + admit - served, 0, 59))
        self.kind = int(self.np_random.integers(3))
        return (self.waiting, self.kind), reward, False, False, {}


def gym(name: str | type, **options: object) -> Callable:
    return lambda: ifdd.from_gymnasium(name, horizon=HORIZON, discount=DISCOUNT, **options)


def domain(name: str) -> Callable:
    limit = {} if name == "rescue" else {"horizon": HORIZON}  # Its fuel is its limit.
    return lambda: ifdd.envs.make(name, discount=DISCOUNT, **limit)


def taxi_parts(state: int) -> tuple:
    return np.unravel_index(state, (5, 5, 5, 4))


PROBLEMS = {
    "tuning": {
        "Taxi": gym("Taxi-v4", encode=taxi_parts, variables=[5, 5, 5, 4], mask=False),
        "CliffWalking": gym("CliffWalking-v1"),
        "FrozenLake": gym("FrozenLake-v1"),
        "queue": gym(Queue),
        "CartPole": gym("CartPole-v1"),
        "inventory": domain("inventory"),
        "surveillance": domain("surveillance"),
        "sysadmin": domain("sysadmin"),
    },
    "held-out": {
        "CliffWalkingSlippery": gym("CliffWalkingSlippery-v1"),
        "FrozenLake8x8": gym("FrozenLake8x8-v1"),
        "Blackjack": gym("Blackjack-v1"),
        "Acrobot": gym("Acrobot-v1"),
        "LunarLander": gym("LunarLander-v3"),
        "blocksworld": domain("blocksworld"),
        "pendulum": domain("pendulum"),
        "rescue": domain("rescue"),
    },
}


def value_of(log: pandas.DataFrame) -> Interval:
    """The mean discounted return of its whole episodes."""
    rewards = log.reward * DISCOUNT ** log.groupby("episode").cumcount()
    return interval(rewards.groupby(log.episode).sum().to_numpy()[:-1])


def fits(make: Callable, key: jax.Array) -> Iterator[tuple]:
    """The ε, the log, the result and its true gain, for each logger and size."""
    env, keys = make(), (jax.random.fold_in(key, n) for n in itertools.count())
    teacher = ifdd.solve(env, next(keys), steps=300_000, checkpoints=1, eval_episodes=0).policy()
    for epsilon in EPSILONS:
        logger = value_of(ifdd.record(env, teacher, next(keys), steps=TRUTH_STEPS, epsilon=epsilon))
        for rows in ROWS:
            log = ifdd.record(env, teacher, next(keys), steps=rows, epsilon=epsilon)
            run = ifdd.fit(log, DISCOUNT, key=next(keys), model=False)
            played = run.policy().evaluate(env, next(keys), episodes=TRUTH_EPISODES)
            ours = interval(played.discounted_returns)
            margin = math.hypot(ours.margin, logger.margin)
            yield epsilon, log, run, ours._replace(mean=ours.mean - logger.mean, margin=margin)


def outcome(gain: Interval, truth: Interval) -> dict[str, bool]:
    """An interval holds the truth if they differ by less than both margins allow."""
    claimed, loss = gain.mean > gain.margin, truth.mean < -truth.margin
    return {
        "intervals": gain.count > 0,
        "hold the truth": abs(gain.mean - truth.mean) <= math.hypot(gain.margin, truth.margin),
        "true losses": loss,
        "claimed as gains": claimed and loss,
        "true gains": truth.mean > truth.margin,
        "claimed": claimed and truth.mean > truth.margin,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("problems", choices=PROBLEMS)
    parser.add_argument("--seed", type=int, default=0)
    args, rows = parser.parse_args(), []
    warnings.simplefilter("ignore")
    for name, make in PROBLEMS[args.problems].items():
        found = [outcome(x.gain, truth) for *_, x, truth in fits(make, jax.random.key(args.seed))]
        counts = {column: int(sum(x[column] for x in found)) for column in found[0]}
        rows.append({"problem": name, "logs": len(found)} | counts)
    total = {column: sum(row[column] for row in rows) for column in list(rows[0])[1:]}
    print(Listing.from_rows([*rows, {"problem": "all"} | total]).to_text())


if __name__ == "__main__":
    main()
