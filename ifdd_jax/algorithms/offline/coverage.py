"""Whether a log covers the course of a policy, by rollouts in a nearest-neighbour model.

From each state, a rollout goes on as one of the nearest rows with the policy's action did (after
Fonteneau et al., 2010, "Model-free Monte Carlo-like policy evaluation"). It has left the log when
no such row is near. A fitted model smooths over those places, so its estimate cannot notice them.
"""

import numpy as np

from ...experience.logs.log import Log

MOST_ROWS = 100_000
REACH = 3.0  # A row is near within so many times the gap that nine in ten have to their nearest,
TRIES = 8  # and if fewer rows are nearer than a random logger needs to try each action so often.
SUCCESSORS = 8  # the rows among which the next step is drawn, with any that are as near
STEPS, ROLLOUTS, LONGEST = 8000, (100, 1000), 300  # in all; their number; the steps of each
BLOCK, ROUNDING = 32, 1e-9  # states whose distances are held at once; of a squared distance


class _Neighbours:
    """The distinct states of a log, with each variable in units of its standard deviation."""

    def __init__(self, log: Log, generator: np.random.Generator) -> None:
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

    def _near(self, apart: np.ndarray, action: int) -> np.ndarray:
        rows = self.rows.get(action, np.zeros(0, int))
        own = apart[self.steps[rows]]
        nearest = own.min(initial=np.inf)
        if nearest > self.reach or self.counts @ (apart < nearest - ROUNDING) >= self.most_nearer:
            return rows[:0]
        last = min(SUCCESSORS, len(own)) - 1
        return rows[own <= min(self.reach, np.partition(own, last)[last] + ROUNDING)]

    def successors(self, pairs: list[tuple[int, int]]) -> dict[tuple[int, int], np.ndarray]:
        """For each state and action, the steps of the log that can stand for it."""
        found = dict[tuple[int, int], np.ndarray]()
        for start in range(0, len(pairs), BLOCK):
            block = pairs[start : start + BLOCK]
            each = zip(block, self._distances(np.array(block)[:, 0]), strict=True)
            found |= {pair: self._near(apart, pair[1]) for pair, apart in each}
        return found


def time_off_log(log: Log, chosen: np.ndarray, discount: float) -> float:
    """The mean of γᵗ over rollouts that leave the log at step t, with 0 for those that stay.

    That is the share of its discounted time that the policy spends off the log. `chosen` has its
    action in each row of the log's frame.
    """
    generator = np.random.default_rng(0)
    log = log.sample(generator, MOST_ROWS)
    model, actions = _Neighbours(log, generator), chosen[log.rows]
    length = min(log.reach(discount), len(log) / log.first.sum(), LONGEST)
    count = int(np.clip(STEPS / length, *ROLLOUTS))
    at, left = generator.choice(np.flatnonzero(log.first), count), 0
    known = dict[tuple[int, int], np.ndarray]()
    for _ in range(min(log.horizon or LONGEST, LONGEST)):
        pairs = list(zip(model.state_of[at].tolist(), actions[at].tolist(), strict=True))
        known |= model.successors(sorted(set(pairs) - known.keys()))
        near = [known[pair] for pair in pairs if len(known[pair])]
        left += len(pairs) - len(near)
        steps = np.array([rows[generator.integers(len(rows))] for rows in near], int)
        goes_on = ~log.steps.terminated[steps] & (generator.random(len(steps)) < discount)
        at = log.ahead[steps[goes_on]]
    return left / count
