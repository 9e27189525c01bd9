"""Doubly robust off-policy evaluation, on episodes that played no part in making the policy.

An estimate is a model's value, plus the model's errors on the held-out steps, each weighted by its
importance ratio. It is right if either the model or the ratios are (Dudík et al., 2011).

In sequences, both come from a linear model of the rewards and the next features under the policy.
Iterated backwards it gives values, as LSTD would, and forwards the discounted occupancy of each
feature, from which marginalised importance ratios follow.
"""

from typing import NamedTuple

import numpy as np

from ..._backend.pytrees import lane
from ..._backend.regression import ridge_inverse
from ...experience.logs.log import Log
from ...features.conditions.design import Design
from ...features.conditions.table import Conditions
from .regression import FREE

ROUNDS, MOST_ROWS = 5, 120_000
ROWS_A_FEATURE, MOST_FEATURES = 60, 300
RIDGE, MOST_RIDGE = 1 / 300, 25.0  # a share of the steps; a number of them
LONGEST, STAGES = 20_000, 32  # steps that the model is followed; parts of a time limit
TRACE_DECAYS = 0.7, 1.0  # The first shows a bias of the model soonest, and the last all of it.


class OffPolicyEstimate(NamedTuple):
    """What held-out episodes say of a policy. Its value is Σ `sums` / Σ `counts`."""

    sums: np.ndarray  # [episode]
    counts: np.ndarray
    influence: np.ndarray  # [step in which the behaviour policy did as the policy would]
    support: np.ndarray  # [step]: the logged chance of the policy's action, over an even share
    tail_correction: np.ndarray  # [fold]: what one more row with a rare reward would add
    # [fold]: what a tenth of the ridge adds to the value; NaN if it diverges
    ridge_sensitivity: np.ndarray
    off_log: np.ndarray = np.zeros(1)  # the share of its time in which no row shows what follows
    at_stake: np.ndarray = np.zeros(1)  # what it would lose if that time were like the log's worst
    disagreement: np.ndarray = np.zeros(1)  # with the nearest neighbours, or with later steps
    extrapolated: np.ndarray = np.zeros(1)  # [fold]: what the model alone adds to the gain
    confirmed: np.ndarray = np.zeros(1)  # [fold]: rows with its action where that was unlikely
    # [fold]: steps with another outcome than the commonest; unlimited if it always acts as logged
    telling: np.ndarray = np.full(1, np.inf)
    # [episode, trace decay]: what the model's errors in later steps add to the gain
    delayed: np.ndarray = np.zeros((0, len(TRACE_DECAYS)))


def _by_episode(log: Log, values: np.ndarray, steps: np.ndarray | slice = np.s_[:]) -> np.ndarray:
    return np.bincount((np.cumsum(log.first) - 1)[steps], values, int(log.first.sum()))


def of_decisions(
    log: Log, expected: np.ndarray, importance: np.ndarray, support: np.ndarray
) -> OffPolicyEstimate:
    """`expected` has the reward of the policy's action, and `importance` 1/p where it was taken."""
    weight, reward = np.ones(len(log)) if log.weight is None else log.weight, log.steps.reward
    sums = _by_episode(log, weight * (expected + importance * (reward - expected)))
    influence = (weight * importance)[importance != 0]
    tail_correction = (
        (influence**2).sum() / (influence.sum() or 1) * abs(reward - reward.mean()).max()
    )
    return OffPolicyEstimate(
        sums, _by_episode(log, weight), influence, support, np.array([tail_correction]), np.zeros(1)
    )


class OccupancyAndValues(NamedTuple):
    """A linear model, followed from the first states."""

    values: np.ndarray  # [steps to go, feature]
    occupancy: np.ndarray  # [step, feature]: discounted
    spread: np.ndarray  # the inverse of the Gram matrix
    ridge: np.ndarray  # [feature]

    @property
    def value(self) -> float:
        """NaN if it diverges."""
        left = abs(self.occupancy[-1]).max()
        sound = left <= 1e-6 or (len(self.values) <= LONGEST and left < 1e3)
        return float(self.occupancy[0] @ self.values[-1]) if sound else np.nan

    def stages(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """[feature, stage]: the weights of the visits, of the values, and of those a step later.

        Under a time limit, a state's value depends on the steps that are left.
        """
        steps, togo = np.arange(len(self.values) - 1), self.values[::-1]
        stages = np.array_split(steps, min(STAGES, len(steps)))
        if abs(self.occupancy[-1]).max() <= 1e-6:
            stages, togo = [steps], np.broadcast_to(togo[0], togo.shape)
        now, later = (np.array([togo[t + k].mean(0) for t in stages]).T for k in (0, 1))
        return self.spread @ np.array([self.occupancy[t].sum(0) for t in stages]).T, now, later


class Aftermath(NamedTuple):
    """What followed each step of a log, beyond what the model of the behaviour policy expects."""

    errors: np.ndarray  # [step, trace decay]: the later TD errors, discounted and decayed
    influence: np.ndarray  # [step]: on the behaviour policy's value


class LinearModel:
    """The linear model, from the steps of a log that have these `weights`."""

    def __init__(self, log: Log, weights: np.ndarray, design: Design, discount: float) -> None:
        self.log, self.steps = log, np.flatnonzero(weights)
        _, _, self.reward, terminated, _, after = steps = lane(log.steps, self.steps)
        self.weights = (
            weights[self.steps] / max(weights[self.steps].sum(), 1e-9) * len(self.steps)
        ).astype("f4")
        self.going_on = np.where(terminated, 0, discount).astype("f4")[:, None]
        self.now, self.then = design.matrix(steps.state.obs), design.matrix(after.obs)
        self.starts = design.matrix(log.steps.state.obs[log.first])
        self.gram, self.cross = np.zeros((2, design.count, design.count))
        for (_, rows, a), (_, _, b) in zip(self.now.dense(), self.then.dense(), strict=True):
            a = a * (root := np.sqrt(self.weights[rows, None]))
            self.gram += a.T @ a
            self.cross += a.T @ (b * (root * self.going_on[rows]))

    def solve(
        self, usual: OccupancyAndValues | None = None, firmness: float = 1.0
    ) -> OccupancyAndValues:
        """Where the steps say little, a state keeps the behaviour policy's `usual` value."""
        rows = len(self.steps) * min(1, MOST_FEATURES / len(self.gram))
        ridge = np.full(len(self.gram), firmness * np.clip(RIDGE * rows, 1, MOST_RIDGE))
        ridge[0] = FREE
        spread, count = ridge_inverse(self.gram, ridge), self.starts.shape[0]
        ahead, pay = spread @ self.cross, spread @ self.now.totals(self.weights * self.reward)[0]
        priors = (usual.values * ridge) @ spread if usual else np.zeros((1, 1))
        occupancy, values = [self.starts.totals(np.ones(count))[0] / count], [0 * pay]
        for _ in range(min(self.log.horizon or LONGEST, LONGEST)):
            values.append(pay + ahead @ values[-1] + priors[min(len(values), len(priors) - 1)])
            occupancy.append(occupancy[-1] @ ahead)
            if not 1e-6 < abs(occupancy[-1]).max() < 1e3:
                break
        return OccupancyAndValues(np.array(values), np.array(occupancy), spread, ridge)

    def errors(self, solved: OccupancyAndValues) -> np.ndarray:
        """[step, stage]: the TD errors."""
        _, now, later = solved.stages()
        errors = self.reward[:, None].astype("f4") + self.going_on * self.then.times(later)
        return errors - self.now.times(now)

    def _influence(self, solved: OccupancyAndValues) -> np.ndarray:
        """[step, stage]. The errors give back some of what the ridge took, which adds weight."""
        visits, shrunk = solved.stages()[0], solved.spread * solved.ridge
        return self.weights[:, None] * self.now.times(visits + shrunk @ visits)

    def aftermath(self, usual: OccupancyAndValues) -> Aftermath:
        """For the model of all steps."""
        solved = self.solve(usual)
        decay = (self.going_on * ~self.log.steps.cut[:, None]) * TRACE_DECAYS
        errors, span = decay * np.roll(self.errors(solved)[:, :1], -1, 0), 1
        while span < len(errors) and decay.max() > 1e-6:  # Each pass doubles the steps in a sum.
            errors += decay * np.roll(errors, -span, 0)
            decay, span = decay * np.roll(decay, -span, 0), 2 * span
        return Aftermath(errors, self._influence(solved).sum(1))

    def estimate(
        self, usual: OccupancyAndValues, support: np.ndarray, aftermath: Aftermath | None = None
    ) -> OffPolicyEstimate:
        solved, count = self.solve(usual), len(self.steps)
        errors, first = self.errors(solved), self.starts.times(solved.values[-1])
        visits, influence = solved.stages()[0], self._influence(solved)
        value = first.mean() + self.weights @ (errors * self.now.times(visits)).sum(1)
        parts = _by_episode(self.log, len(first) * (errors * influence).sum(1), self.steps)
        # The model was fitted to these steps, so their errors are smaller than the true ones.
        left = max(count - (1 - np.diag(solved.spread) * solved.ridge).sum(), 1 + count / 4)
        sums = value + first - first.mean() + count / left * (parts - parts.mean())
        ridge_sensitivity = np.array([self.solve(usual, 0.1).value - value + 0 * solved.value])
        found = OffPolicyEstimate(
            sums, np.ones(len(sums)), influence.sum(1), support, np.zeros(1), ridge_sensitivity
        )
        if aftermath:
            shift = np.bincount(self.steps, influence.sum(1), len(self.log)) - aftermath.influence
            delayed = [_by_episode(self.log, len(first) * shift * x) for x in aftermath.errors.T]
            found = found._replace(delayed=np.transpose(delayed))
        reward, terminated = self.log.steps.reward, self.log.steps.terminated
        telling = np.array([((reward != np.median(reward)) | terminated).sum()])
        return found if count == len(self.log) else found._replace(telling=telling)


def features_for(log: Log, weights: np.ndarray, discount: float) -> Design:
    """Those that discovery finds for the values of a policy."""
    room = min(MOST_FEATURES, int(np.count_nonzero(weights)) // ROWS_A_FEATURE)
    design = Design(log.problem, Conditions().fitted(log.problem.variables, room), 1)
    part, earlier = log.part(np.arange(min(len(log), MOST_ROWS))), design.table
    for turn in range(ROUNDS + 1 if room else 0):
        model = LinearModel(part, weights[:MOST_ROWS], design, discount)
        if np.isnan((solved := model.solve()).value):
            design.table = earlier
            break
        earlier, errors = design.table, model.errors(solved)[:, 0]
        rows = part.steps.state.obs[model.steps], np.zeros(len(errors), int), errors
        if turn == ROUNDS or not design.grow(*rows, -(-room // ROUNDS), 1):
            break
    return design
