"""How far the gain of `fit` holds on sequences, from loggers that are random to nearly optimal.

    python examples/fit_sequences.py held-out

Each logger follows a policy of `solve`, but for a share ε of random actions. True gains come from
fresh episodes, and are large if over half of what that policy gains.
The settings of `fit` were chosen on the `tuning` problems alone.
"""

import argparse
import itertools
import math
import sys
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
LOGS = {0.05: (2000, 20_000), 0.3: (5000, 100_000), 1.0: (2000, 20_000)}  # the rows, by ε
TRUTH_STEPS, TRUTH_EPISODES = 60_000, 500
ROUNDING = 1e-5  # Equal returns differ by so much, since one is summed in single precision.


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
        "ICU-Sepsis": gym("icu_sepsis:Sepsis/ICU-Sepsis-v2", mask="admissible_actions"),
        "blocksworld": domain("blocksworld"),
        "pendulum": domain("pendulum"),
        "rescue": domain("rescue"),
    },
}


def value_of(log: pandas.DataFrame) -> Interval:
    """The mean discounted return of its whole episodes."""
    rewards = log.reward * DISCOUNT ** log.groupby("episode").cumcount()
    return interval(rewards.groupby(log.episode).sum().to_numpy()[:-1])


def fits(make: Callable, key: jax.Array) -> Iterator[dict[str, bool]]:
    """The outcome for each logger and size."""
    env, keys = make(), (jax.random.fold_in(key, n) for n in itertools.count())

    def played(policy: ifdd.Policy) -> Interval:
        return interval(
            policy.evaluate(env, next(keys), episodes=TRUTH_EPISODES).discounted_returns
        )

    once = {"checkpoints": 1, "eval_episodes": 0, "model": False}
    teacher = ifdd.solve(env, next(keys), steps=200_000, **once).policy()
    best = played(teacher)
    for epsilon, sizes in LOGS.items():
        logger = value_of(ifdd.record(env, teacher, next(keys), steps=TRUTH_STEPS, epsilon=epsilon))
        for rows in sizes:
            log = ifdd.record(env, teacher, next(keys), steps=rows, epsilon=epsilon)
            run = ifdd.fit(log, DISCOUNT, key=next(keys))
            ours = played(run.policy())
            margin = math.hypot(ours.margin, logger.margin, ROUNDING * logger.mean)
            truth = ours._replace(mean=ours.mean - logger.mean, margin=margin)
            print(f"ε {epsilon}, {rows} rows: {run.gain}, truly {truth}", file=sys.stderr)
            yield outcome(run.gain, truth, max(best.mean, ours.mean) - logger.mean)


def outcome(gain: Interval, truth: Interval, possible: float) -> dict[str, bool]:
    """An interval holds the truth if they differ by less than both margins allow."""
    claimed, loss = gain.mean > gain.margin, truth.mean < -truth.margin
    large = truth.mean > max(truth.margin, possible / 2)
    return {
        "intervals": gain.count > 0,
        "hold the truth": abs(gain.mean - truth.mean) <= math.hypot(gain.margin, truth.margin),
        "true losses": loss,
        "claimed as gains": claimed and loss,
        "large gains": large,
        "claimed": claimed and large,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("problems", nargs="+", help=f"{' or '.join(PROBLEMS)}, or their names")
    parser.add_argument("--seed", type=int, default=0)
    args, rows = parser.parse_args(), []
    warnings.simplefilter("ignore")
    known = PROBLEMS["tuning"] | PROBLEMS["held-out"]
    for name in itertools.chain(*(PROBLEMS.get(x, [x]) for x in args.problems)):
        found = list(fits(known[name], jax.random.key(args.seed)))
        counts = {column: int(sum(x[column] for x in found)) for column in found[0]}
        rows.append({"problem": name, "logs": len(found)} | counts)
        print(rows[-1], file=sys.stderr)
    total = {column: sum(row[column] for row in rows) for column in list(rows[0])[1:]}
    print(Listing.from_rows([*rows, {"problem": "all"} | total]).to_text())


if __name__ == "__main__":
    main()
