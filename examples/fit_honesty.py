"""Hold the gain that `fit` reports against the truth, on generated logs of ten kinds.

python examples/fit_honesty.py [coverage] [shuffled] [holes] [--seed 1000] [--logs 200]
"""

import argparse
import itertools
import warnings
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd

import ifdd_jax as ifdd

PEOPLE = 10_000  # on whom a policy's true gain is measured
LEVELS, STEPS, DISCOUNT = 5, 12, 0.85


class Case(NamedTuple):
    log: pd.DataFrame
    discount: float
    states: pd.DataFrame
    truth: Callable[[np.ndarray], float]  # the gain of these actions in those states


def drawn(random: np.random.Generator, chances: np.ndarray) -> np.ndarray:
    return (chances.cumsum(1)[:, :-1] < random.random((len(chances), 1))).sum(1)


def decisions(kind: str, random: np.random.Generator, rows: int) -> Case:
    n = rows + PEOPLE
    age, x, z = random.integers(18, 80, n), *random.normal(size=(2, n))
    region, member = random.choice(list("abcd"), n), random.random(n) < 0.4
    people = pd.DataFrame({"age": age, "x": x, "z": z, "region": region, "member": member})
    people["visits"], sick = random.integers(0, 6, n), random.random(n) < 0.5
    base, effects = {
        "threshold": (x / 2, [np.where(age > 50, 0.4, -0.3)]),
        "smooth": (x / 2, [z / 4, 0.3 * (region == "a") - 0.1]),
        "same for all": (x / 2, [0.15, 0.05]),
        "interaction": (x / 2, [np.where(member ^ (z > 0), 0.5, -0.5)]),
        "clicks": (0.08 + 0.05 * (x > 0), [0.06 * member, 0.03]),
        "no effect": (x / 2, [0, 0]),
        "confounded": (x, [0.4 * z + 0.1]),
        "propensities": (x / 2 - sick, [0.4 * z + 0.1]),
    }[kind]
    q = np.stack([base, *(base + effect for effect in effects)], 1)
    chances = np.full(q.shape, 1 / q.shape[1])
    if kind in ("confounded", "propensities"):
        treated = 0.05 + 0.9 / (1 + np.exp(-x)) if kind == "confounded" else 0.25 + 0.5 * sick
        chances = np.stack([1 - treated, treated], 1)
    taken = np.arange(n), drawn(random, chances)
    reward = 1.0 * (random.random(n) < q[taken]) if kind == "clicks" else random.normal(q[taken])
    log = people.assign(action=taken[1], reward=reward)
    log = log.assign(propensity=chances[taken]) if kind == "propensities" else log
    gains = (q - (q * chances).sum(1, keepdims=True))[rows:]
    return Case(log[:rows], 0, people[rows:], lambda a: gains[np.arange(PEOPLE), a].mean())


def sequences(kind: str, random: np.random.Generator, rows: int) -> Case:
    """A level that actions push down or up, where the best push depends on the weather."""
    states = pd.DataFrame(np.ndindex(LEVELS, 3), columns=["level", "weather"])
    moves = np.zeros((len(states), 3, LEVELS, 3))
    for (s, (level, weather)), a in itertools.product(enumerate(states.to_numpy()), range(3)):
        for push, chance in ((a + weather) % 3 - 1, 0.7), (-1, 0.15), (1, 0.15):
            moves[s, a, np.clip(level + push, 0, LEVELS - 1)] += chance / 3
    moves = moves.reshape(len(states), 3, -1)
    pay = states[["level"]].to_numpy() / 4 + random.normal(0, 0.3, (len(states), 3))
    chances = np.full(pay.shape, 1 / 3)
    if kind == "a rule that explores":
        chances = 0.6 * chances + 0.4 * np.eye(3)[random.integers(3, size=len(states))]

    def value(policy: np.ndarray) -> float:
        values = np.zeros(len(states))
        for _ in range(STEPS):
            values = (policy * (pay + DISCOUNT * moves @ values)).sum(1)
        return values.mean()

    state, parts = random.integers(len(states), size=rows // STEPS), []
    for _ in range(STEPS):
        action = drawn(random, chances[state])
        step = {"episode": range(len(state)), "action": action}
        parts.append(states.iloc[state].assign(**step, reward=random.normal(pay[state, action])))
        state = drawn(random, moves[state, action])
    log = pd.concat(parts).assign(terminated=False)
    return Case(log, DISCOUNT, states, lambda a: value(np.eye(3)[a]) - value(chances))


KINDS = dict.fromkeys(["threshold", "smooth", "same for all", "interaction", "clicks"], decisions)
KINDS |= dict.fromkeys(["no effect", "confounded", "propensities"], decisions)
KINDS |= dict.fromkeys(["random sequences", "a rule that explores"], sequences)


def holed(table: pd.DataFrame, names: list[str], random: np.random.Generator) -> pd.DataFrame:
    """With a tenth of the cells of these columns missing."""
    return table.assign(**{x: table[x].mask(random.random(len(table)) < 0.1) for x in names})


def measure(what: str, seed: int) -> dict[str, object]:
    random, kind = np.random.default_rng(seed), list(KINDS)[seed % len(KINDS)]
    log, discount, states, truth = KINDS[kind](
        kind, random, random.choice([1000, 2000, 4000, 8000])
    )
    if what == "shuffled":
        log = log.assign(reward=random.permutation(log["reward"]))
    run, found = ifdd.fit(log, discount), {"kind": kind}
    if what == "shuffled":
        return found | {"claims a gain": run.gain.mean > run.gain.margin}
    found["true gain"] = true = truth(run.policy().predict(states))
    if what == "coverage":
        return found | {"covers": abs(run.gain.mean - true) <= run.gain.margin}
    policy = ifdd.fit(holed(log, list(states), random), discount).policy()
    tries = range(20 if discount else 1)
    gains = [truth(policy.predict(holed(states, list(states), random))) for _ in tries]
    return found | {"with holes": np.mean(gains)}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", nargs="*", default=["coverage", "shuffled", "holes"])
    parser.add_argument("--seed", type=int, default=1000)
    parser.add_argument("--logs", type=int, default=200)
    args = parser.parse_args()
    warnings.simplefilter("ignore", ifdd.UnseenWarning)
    for what in args.what:
        results = pd.DataFrame(measure(what, args.seed + i) for i in range(args.logs))
        means = results.groupby("kind", sort=False).mean()
        print(pd.concat([means, means.mean().to_frame("all").T]).round(3), end="\n\n")
