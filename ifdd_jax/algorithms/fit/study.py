"""A log that is split and whose logger is known, and what can then be said of any policy."""

import functools
from collections.abc import Callable

import numpy as np

from ...analysis.arena import users_function
from ...experience.logs.log import Log
from ...experience.rollouts import Sight
from ...experience.steps import View
from ...features.conditions.design import Design
from ...features.conditions.table import Conditions
from ...features.relevance import Relevance
from ...results.policy import Policy
from ...settings import Plain
from ...spaces.choice import best_legal
from . import behaviour
from .valuation import value_of

MOST_ROWS, SHOWN = 100_000, 12  # behind the table of departures; in it
MODEL_ERROR = 0.1  # The interval widens by this share of the distance from the logger's value.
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


class Study:
    def __init__(
        self,
        log: Log,
        features: Conditions,
        held_out: float,
        key: np.ndarray,
        relevance: Relevance | None = None,
    ) -> None:
        self.generator, self.horizon = np.random.default_rng(key), log.horizon
        self.train, self.held = log.split(self.generator, held_out)
        self.design = Design(log.problem, features, len(log.problem.actions), relevance)
        room = (self.design.ceiling - self.design.count) // 2
        self.logits = behaviour.logits_of(self.train, self.design, room, self.generator)

    def _chances(self, log: Log, rows: np.ndarray) -> np.ndarray:
        logits = self.design.matrix(log.states.obs[rows]).times(self.design.widened(self.logits))
        return behaviour.chances(logits, log.states.legal[rows])

    def estimates(self, choose: Callable[[Log], np.ndarray], discount: float) -> list[Plain]:
        """A row for the policy, and one for the logger."""
        train, held = self.train, self.held
        ours, some = (choose(train), choose(held)), np.arange(min(len(held), MOST_ROWS))
        tried = behaviour.supported(
            self._chances(held, some), held.states.legal[some], held.steps.action[some], len(train)
        )
        missed = ~tried[np.arange(len(some)), ours[1][some]] | (ours[1][some] < 0)
        given = discount, self.horizon
        value, reason = value_of(train, held, ours, missed.sum() / (len(some) or 1), *given)
        logged, why = value_of(train, held, (train.logged(), held.logged()), 0, *given)
        if value and logged:
            doubt = MODEL_ERROR * abs(value.mean - logged.mean)
            value = value._replace(margin=value.margin + doubt)
        return [
            {"policy": "the policy", "discounted return": value, "declined": reason or None},
            {"policy": "the logger", "discounted return": logged, "declined": why or None},
        ]

    def departures(self, policy: Policy, values: Policy) -> list[Plain]:
        """For each action: the states in which the policy takes it, and the logger mostly did not.

        `tried` counts the steps in which the logger took it there all the same.
        """
        log, names = self.train, policy.action_names
        rows = np.arange(0, len(log), 1 + len(log) // MOST_ROWS)
        obs, logged, chance = log.states.obs[rows], log.steps.action[rows], self._chances(log, rows)
        chosen = best_legal(policy.q_table(obs), log.states.legal[rows])
        index = np.arange(len(rows))
        q, departs = values.q_table(obs), chance[index, chosen] < 0.5
        gain = q[index, chosen] - (chance * q).sum(1)
        phi = self.design.matrix(obs, np.where(departs, chosen, len(names)))
        counts, found = phi.totals(np.ones(len(rows)), len(names) + 1), []
        for action in np.argsort(-counts[:-1, 0], kind="stable")[:SHOWN]:
            if not (there := departs & (chosen == action)).any():
                break
            others = np.bincount(logged[there & (logged != action)], minlength=len(names))
            where = (counts[action] / (counts.sum(0) + there.sum())).argmax()
            found.append(
                {
                    "action": names[action],
                    "instead of": names[others.argmax()] if others.any() else None,
                    "share": float(there.mean()),
                    "tried": round(int((logged[there] == action).sum()) * len(log) / len(rows)),
                    "gain in Q": float(gain[there].mean()),
                    "typically when": self.design.table.describe(int(where), policy.variables),
                }
            )
        return found
