"""The choices of a fixed policy in the rows of a log."""

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, cast

import numpy as np

from ...analysis.arena import users_function
from ...experience.logs.log import Log
from ...experience.rollouts import Sight, part_by_part
from ...experience.steps import View
from ...results.policy import Policy
from ...spaces.forms import Piece
from ...spaces.parts import PartsSpace, Slot

if TYPE_CHECKING:
    from pandas import DataFrame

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
    if log.problem.actions.parts:
        legal = log.states.legal if len(policy.problem.actions) == len(names) else None
        return np.array(list(map(log.problem.actions.number, _predicted(policy, frame, legal))))
    theirs = policy.own_actions
    logged = log.problem.actions.values.tolist()
    mine = [theirs.index(x) if x in theirs else _by_name(x, policy) for x in logged]
    legal = np.full((len(frame), len(theirs)), log.states.legal.all())
    legal[:, mine] = log.states.legal
    places = np.full(len(theirs), -1)  # An action that the log lacks matches no step.
    places[mine] = range(len(names))
    return places[policy.choose(View(policy.encode(frame), legal))]


def _predicted(policy: Policy, frame: "DataFrame", legal: np.ndarray | None) -> np.ndarray:
    """[row, part]"""
    chosen = policy.predict(frame, legal)
    slots = (
        policy.problem.actions.parts.slots if policy.problem.actions.parts else [Slot((), (), "")]
    )
    return np.hstack(
        [np.reshape(Piece(x.path, (), None).of(chosen), (len(frame), -1)) for x in slots]
    )


def levels_of(policy: Fixed, log: Log) -> np.ndarray:
    """[step, part], where the parts are chosen in turn."""
    parts, frame = cast(PartsSpace, log.problem.actions.parts), log.frame.iloc[log.source[:, 0]]
    masks = cast(np.ndarray, log.masks)
    if isinstance(policy, Policy):
        alike = policy.problem.actions.parts and policy.problem.actions.parts.sizes == parts.sizes
        return np.array(
            list(map(parts.levels, _predicted(policy, frame, masks if alike else None)))
        )
    if policy == LOGGED:
        return np.array(log.levels)
    own = functools.partial(_row, list(frame.columns), frame.to_records(index=False).tolist())
    choose = users_function(cast(Callable, policy), log.problem)
    return part_by_part(parts, choose, Sight(*log.steps.state, own), lambda _: masks, False).obs[
        :, -len(parts) :
    ]


def _by_name(action: object, policy: Policy) -> int:
    return policy.problem.actions.checked(str(action), name="the log's action")


class Row(dict):
    """A row's variables by name, and also by position."""

    def __getitem__(self, place: str | int | slice) -> object:
        if isinstance(place, str):
            return super().__getitem__(place)
        return np.array(list(self.values()), object)[place]


def _row(names: list[str], rows: list[tuple], number: int) -> Row:
    return Row(zip(names, rows[number], strict=True))
