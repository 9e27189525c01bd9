"""The choices of a fixed policy in the rows of a log."""

from collections.abc import Callable
from typing import TYPE_CHECKING, cast

import numpy as np

from ..._backend.pytrees import lane
from ...analysis.functions import UsersFunction, policy_behind
from ...experience.choosing import PolicyInput, decided, nearest
from ...experience.logs.log import Log
from ...experience.steps import View
from ...results.policy import Policy
from ...spaces.actions import Action, Legal
from ...spaces.derived import ages
from ...spaces.forms import Piece
from ...spaces.parts import Slot

if TYPE_CHECKING:
    from pandas import DataFrame

LOGGED = "logged"

Fixed = Policy | Callable | str
"""A policy; a function of a row's variables, and maybe of its legal actions; or `"logged"`."""


def actions_of(policy: Fixed, log: Log) -> np.ndarray:
    """[row]: the policy's action."""
    if isinstance(policy, str) and policy == LOGGED:
        return log.logged()
    if isinstance(policy, str):
        raise ValueError(f"policy must be a Policy, a function or {LOGGED!r}, not {policy!r}")
    order, episodes = log.course
    frame, states = log.frame.iloc[log.rows[order]], lane(log.states, order)
    if ours := policy_behind(policy):
        t = ages(np.diff(episodes, prepend=-1) != 0)
        found = _of_policy(cast(Policy, ours), log, frame, states.legal, log.logged()[order], t)
    else:
        choose = UsersFunction(cast(Callable, policy), log.problem)
        found = nearest(choose(PolicyInput(*states, _rows(frame), episodes)))
    return found[np.argsort(order)]


def _of_policy(
    policy: Policy,
    log: Log,
    frame: "DataFrame",
    legal: np.ndarray,
    taken: np.ndarray,
    t: np.ndarray,
) -> np.ndarray:
    """For rows in their order. A memory is of what the logger did, which led to those rows."""
    own, actions = policy.problem, log.problem.actions

    def states(mine: np.ndarray, legal: np.ndarray) -> View:
        numbers = own.observations.numbers(frame) if policy.has_memory else None
        codes = policy.encode(frame)
        return View(own.derivation.along(codes, numbers, mine[taken], t), legal)

    if actions.parts:
        known = legal if len(own.actions) == len(actions) else None
        if policy.has_memory:
            mine = np.array(list(map(own.actions.number, actions.values)))
            known = np.ones((len(frame), len(own.actions)), bool) if known is None else known
            chosen = own.actions.own(policy.choose(states(mine, known)), (len(frame),))
        else:
            chosen = policy.predict(frame, known)
        return np.array(list(map(actions.number, _by_part(policy, chosen, len(frame)))))
    mine = _policys_numbers(actions.values.tolist(), policy)
    shared = np.flatnonzero(mine >= 0)
    allowed = np.full((len(frame), len(own.actions)), legal.all())
    allowed[:, mine[shared]] = legal[:, shared]
    places = np.full(len(own.actions), -1)  # An action that the log lacks matches no step.
    places[mine[shared]] = shared
    return places[policy.choose(states(mine, allowed))]


def _by_part(policy: Policy, chosen: Action, rows: int) -> np.ndarray:
    """[row, part], from actions in their own form."""
    parts = policy.problem.actions.parts
    slots = parts.slots if parts else [Slot((), (), "")]
    return np.hstack([np.reshape(Piece(x.path, (), None).of(chosen), (rows, -1)) for x in slots])


def levels_of(policy: Fixed, log: Log) -> np.ndarray:
    """[step, part], where the parts are autoregressive."""
    parts, frame = log.problem.actions.heads, log.frame.iloc[log.source[:, 0]]
    masks = cast(np.ndarray, log.masks)
    if ours := cast(Policy, policy_behind(policy)):
        alike = ours.problem.actions.parts and ours.problem.actions.parts.sizes == parts.sizes
        chosen = ours.predict(frame, masks if alike else None)
        return np.array(list(map(parts.levels, _by_part(ours, chosen, len(frame)))))
    if policy == LOGGED:
        return np.array(log.levels)
    choose = UsersFunction(cast(Callable, policy), log.problem)
    sight = PolicyInput(*log.steps.state, _rows(frame), log.episode)
    return nearest(decided(log.problem.actions, choose, sight, Legal(lambda _: masks))[1])


def _policys_numbers(logged: list, policy: Policy) -> np.ndarray:
    """Those of a log's actions, by value or name; -1 for one that the policy's own log lacked."""
    actions, own = policy.problem.actions, policy.own_actions
    named = {name: a for a, name in enumerate(actions.names)}
    found = [own.index(x) if x in own else named.get(str(x), -1) for x in logged]
    if max(found) < 0 or (min(found) < 0 and not actions.logged):
        raise ValueError(
            f"the log's action {logged[found.index(-1)]!r} is none of the policy's, which are "
            f"{', '.join(actions.names[:12])}; rename it, or leave out its episodes"
        )
    return np.array(found)


class Row(dict):
    """A row's variables by name, and also by position."""

    def __getitem__(self, place: str | int | slice) -> object:
        if isinstance(place, str):
            return super().__getitem__(place)
        return np.array(list(self.values()), object)[place]


def _rows(frame: "DataFrame") -> Callable[[int], Row]:
    names, rows = list(frame.columns), frame.to_records(index=False).tolist()
    return lambda number: Row(zip(names, rows[number], strict=True))
