"""The course of a policy through a log, by rollouts in a nearest-neighbour model.

From each state, a rollout goes on as one of the nearest rows with the policy's action did (after
Fonteneau et al., 2010, "Model-free Monte Carlo-like policy evaluation"). It has left the log when
no such row is near. A fitted model smooths over those places, so its estimate cannot notice them.
The rollouts' rewards are a second estimate of the value, which shares no feature with the first.
"""

from typing import NamedTuple

import numpy as np

from ...experience.logs.log import Log
from ...report.statistics import Interval, interval

MOST_ROWS = 100_000
REACH = 3.0  # A row is near within so many times the gap that nine in ten have to their nearest,
TRIES = 8  # and if fewer rows are nearer than a random logger needs to try each action so often.
SUCCESSORS = 8  # the rows among which the next step is drawn, with any that are as near
STEPS, ROLLOUTS, LONGEST = 8000, (100, 1000), 300  # in all; their number; the steps of each
LIGHTEST = 0.5  # A rollout is discounted down to this weight, and then ends at random instead.
BLOCK, ROUNDING = 32, 1e-9  # states whose distances are held at once; of a squared distance


class Course(NamedTuple):
    off_log: float  # the share of the policy's discounted time that lies beyond the log
    value: Interval  # if it always went on as the nearest rows did, however far


class Neighbours:
    """The distinct states of a log, with each variable in units of its standard deviation."""

    def __init__(self, log: Log) -> None:
        generator = np.random.default_rng(0)
        log, self._known = log.sample(generator, MOST_ROWS), dict[tuple, tuple[np.ndarray, bool]]()
        obs, self.state_of = np.unique(log.states.obs, axis=0, return_inverse=True)
        spread = log.states.obs.std(0)
        self.points = (obs - obs.mean(0)) / np.where(spread > 0, spread, 1)
        self.norms = np.square(self.points).sum(1)
        self.log, self.steps = log, self.state_of[: len(log)]
        self.counts = np.bincount(self.steps, minlength=len(obs))
        self.rows = {a: np.flatnonzero(log.steps.action == a) for a in np.unique(log.steps.action)}
        self.most_nearer = TRIES * max(4.0, log.states.legal.sum(1).mean())
        gaps = []
        for states in generator.choice(self.steps, (8, BLOCK)):
            apart = self._distances(states)
            apart[np.arange(BLOCK), states] = np.where(self.counts[states] > 1, 0, np.inf)
            gaps.append(apart.min(1))
        self.reach = REACH**2 * np.quantile(gaps, 0.9, method="lower") + ROUNDING

    def _distances(self, states: np.ndarray) -> np.ndarray:
        """[state, any state]: squared."""
        found = -2 * self.points[states] @ self.points.T
        found += self.norms
        found += self.norms[states, None]
        return found

    def _nearest(self, apart: np.ndarray, action: int) -> tuple[np.ndarray, bool]:
        """The steps that stand for this action in a state, and whether they are near enough."""
        if not len(rows := self.rows.get(action, np.zeros(0, int))):
            return rows, False
        own = apart[self.steps[rows]]
        nearest, last = own.min(), min(SUCCESSORS, len(own)) - 1
        is_near = nearest <= self.reach
        is_near = is_near and self.counts @ (apart < nearest - ROUNDING) < self.most_nearer
        farthest = max(nearest, min(self.reach, np.partition(own, last)[last] + ROUNDING))
        return rows[own <= farthest], bool(is_near)

    def _successors(self, pairs: list[tuple[int, int]]) -> list[tuple[np.ndarray, bool]]:
        """`_nearest`, for each state and action."""
        new = sorted(set(pairs) - self._known.keys())
        for start in range(0, len(new), BLOCK):
            block = new[start : start + BLOCK]
            each = zip(block, self._distances(np.array(block)[:, 0]), strict=True)
            self._known |= {pair: self._nearest(apart, pair[1]) for pair, apart in each}
        return [self._known[pair] for pair in pairs]

    def course(self, actions: np.ndarray, discount: float, steps: int = STEPS) -> Course:
        """That of a policy with these `actions` in `self.log.states`, from so many steps."""
        log, generator = self.log, np.random.default_rng(0)
        length = min(log.reach(discount), len(log) / log.first.sum(), LONGEST)
        count = int(np.clip(steps / length, *ROLLOUTS))
        at, alive, weight = (
            generator.choice(np.flatnonzero(log.first), count),
            np.arange(count),
            1.0,
        )
        (left, returns), most = np.zeros((2, count)), min(log.horizon or LONGEST, LONGEST)
        for _ in range(most):
            found = self._successors(
                list(zip(self.state_of[at].tolist(), actions[at].tolist(), strict=True))
            )
            is_near, has_rows = (
                np.array([(x, len(rows)) for rows, x in found], bool).reshape(-1, 2).T
            )
            left[alive] = np.maximum(left[alive], weight * ~is_near)
            near, alive = [rows for rows, _ in found if len(rows)], alive[has_rows]
            returns[alive] += [weight * log.steps.reward[rows].mean() for rows in near]
            taken = np.array([rows[generator.integers(len(rows))] for rows in near], int)
            chance = min(1, weight * discount / LIGHTEST)
            goes_on = ~log.steps.terminated[taken] & (generator.random(len(taken)) < chance)
            at, alive, weight = (
                log.ahead[taken[goes_on]],
                alive[goes_on],
                max(LIGHTEST, weight * discount),
            )
        is_whole = most == log.horizon or len(alive) <= 0.01 * count
        return Course(float(left.mean()), interval(returns if is_whole else []))
