"""What a log says of the logger's choices: how likely they were, and how much they count."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from ...spaces.actions import ActionSpace
from ...spaces.observations import ObservationSpace
from ...spaces.standalone import folded
from ..steps import Steps, View
from . import columns

if TYPE_CHECKING:
    from pandas import DataFrame

MOST_ROWS, MOST_ACTIONS = 50_000, 64  # in the search for a variable that gives the action away
NO_CHANCES = "the action is continuous or has many combinations"
SLIPS = 0.02  # the share of the rarer side on which such a variable may be wrong


def has_chances(actions: ActionSpace) -> bool:
    """Whether a logged chance can be that of one of these actions, and not a density."""
    return len(actions.heads) == 1 and not actions.is_range


def propensities(
    frame: "DataFrame",
    roles: dict[str, str],
    actions: ActionSpace,
    steps: Steps[View],
    rows: np.ndarray,
    notes: list[str],
) -> np.ndarray | None:
    """[step]: the logger's chance of its action, if the log has it. `rows` marks the steps."""
    if "propensity" not in roles:
        return None
    column = frame[roles["propensity"]]
    if not has_chances(actions):
        raise ValueError(
            f"{column.name!r} cannot be used, since {NO_CHANCES}; leave propensity out"
        )
    chance = columns.numbers(column, rows)
    chance = np.exp(chance) if "logp" in folded(column.name) and chance.max() <= 0 else chance
    if (bad := rows & ~((chance > 0) & (chance <= 1 + 1e-6))).any():
        columns.refuse(column, bad, "the chance of the logged action, above 0 and at most 1")
    chance, count = chance[rows], steps.state.legal.shape[1]

    def excess(chance: np.ndarray) -> np.ndarray:
        """[action]: how far Σ 1/p exceeds the rows in which it was legal, in standard errors."""
        sums, variances = (
            np.bincount(steps.action, x, count) for x in (1 / chance, (1 - chance) / chance**2)
        )
        return (sums - steps.state.legal.sum(0)) / np.sqrt(abs(variances) + 1)

    for other in range(2) if count == 2 and chance.max() < 1 else ():
        flipped = np.where(steps.action == other, 1 - chance, chance)
        if abs(excess(flipped)).max() < 3.5 < abs(excess(chance)).max():
            notes.append(
                f"{column.name!r} fits the log only as the chance of one of the two actions in "
                "every row, and not of the logged one, so it was read as that"
            )
            return flipped
    if excess(chance).max() > 6:
        raise ValueError(
            f"{column.name!r} cannot be the chance of the logged action, since an action occurs "
            "far more often than it says; correct it, or leave it out (--ignore)"
        )
    return chance


def weights(frame: "DataFrame", roles: dict[str, str], single: bool) -> np.ndarray | None:
    """[step]: how much each row counts, with the mean 1."""
    if "weight" not in roles:
        return None
    if not single:
        raise ValueError("weight is for single decisions, which need discount=0")
    values = columns.numbers(column := frame[roles["weight"]])
    if (values < 0).any() or not values.any():
        columns.refuse(column, values < 0, "at least 0, and above 0 in some row")
    return values / values.mean()


def giveaways(space: ObservationSpace, actions: ActionSpace, steps: Steps[View]) -> Iterator[str]:
    """A warning for each variable that alone tells whether some action was taken."""
    every = np.s_[:: 1 + len(steps.action) // MOST_ROWS]
    (obs, legal), action = (x[every] for x in steps.state), steps.action[every]
    common = np.argsort(-np.bincount(action), kind="stable")[:MOST_ACTIONS]
    free = legal.sum(1) > 1
    sides = [
        (a, np.flatnonzero(free & (action == a)), np.flatnonzero(free & ~legal[:, a]))
        for a in common
    ]
    for variable, values in zip(space.variables, np.ascontiguousarray(obs.T) + 1, strict=True):
        everywhere = np.bincount(values[free], minlength=variable.size + 1)
        for a, *rows in sides:
            taken, illegal = (np.bincount(values[x], minlength=len(everywhere)) for x in rows)
            other = everywhere - illegal - taken
            wrong = np.minimum(taken, other).sum() + (taken + other == 1).sum()
            if (rarer := min(taken.sum(), other.sum())) >= 20 and wrong <= SLIPS * rarer:
                yield (
                    f"{variable.name!r} gives away whether the action was {actions.names[a]}. "
                    "Unless the logger chose by it, it was recorded afterwards; then leave it out "
                    "(--ignore)"
                )
                break
