"""The choices of a fixed policy in the rows of a log."""

import functools
from collections.abc import Callable

import numpy as np

from ...analysis.arena import users_function
from ...experience.logs.log import Log
from ...experience.rollouts import Sight
from ...experience.steps import View
from ...results.policy import Policy

LOGGED = "logged"

Fixed = Policy | Callable | str
"""A policy; a function of a row's variables, and maybe of its legal actions; or `"logged"`."""


def actions_of(policy: Fixed, log: Log) -> np.ndarray:
    """[row]: the policy's action."""
    if isinstance(policy, str) and policy == LOGGED:
        return log.logged()
    frame, names = log.frame.iloc[log.rows], log.problem.action_names
    if not isinstance(policy, Policy):
        if isinstance(policy, str):
            raise ValueError(f"policy must be a Policy, a function or {LOGGED!r}, not {policy!r}")
        rows = frame.to_records(index=False).tolist()
        own = functools.partial(_row, list(frame.columns), rows)
        return users_function(policy, log.problem)(Sight(*log.states, own))
    theirs = policy.own_actions
    logged = log.problem.actions.values.tolist()
    mine = [theirs.index(x) if x in theirs else _by_name(x, policy) for x in logged]
    legal = np.full((len(frame), len(theirs)), log.states.legal.all())
    legal[:, mine] = log.states.legal
    places = np.full(len(theirs), -1)  # An action that the log lacks matches no step.
    places[mine] = range(len(names))
    return places[policy.choose(View(policy.encode(frame), legal))]


def _by_name(action: object, policy: Policy) -> int:
    return policy.problem.actions.checked(str(action), name="the log's action")


class Row(dict):
    """A row's variables by name, and also by position."""

    def __missing__(self, place: int | slice) -> object:
        if isinstance(place, str):
            raise KeyError(place)
        return np.array(list(self.values()), object)[place]


def _row(names: list[str], rows: list[tuple], number: int) -> Row:
    return Row(zip(names, rows[number], strict=True))
