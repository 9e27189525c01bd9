"""A function of the user's, such as a baseline or a start, as something that chooses."""

import inspect
from collections.abc import Callable, Iterator

import numpy as np

from .._backend.threads import in_caller
from ..experience.choosing import PolicyInput, nearest
from ..experience.rollouts import MOST_AT_ONCE
from ..policy.linear import LinearPolicy
from ..spaces.problem import Problem
from .pasts import Pasts


def policy_behind(given: object) -> LinearPolicy | None:
    """The policy, if this is one, an actor, or the `predict` of either where there is a memory."""
    is_predict = inspect.ismethod(given) and given.__name__ == "predict"
    owner = given.__self__ if is_predict else given  # type: ignore[attr-defined]
    policy = getattr(owner, "_acts_for", owner)
    found = isinstance(policy, LinearPolicy) and (policy.has_memory or not is_predict)
    return policy if found else None  # type: ignore[return-value]


def takes_legal(function: Callable) -> bool:
    """Whether it has a second argument, for the legal actions."""
    try:
        wanted = inspect.signature(function).parameters.values()
    except ValueError:  # Some built-in methods, such as a list's `__getitem__`, have none.
        return False
    return sum(x.default is x.empty or x.name in ("legal", "mask") for x in wanted) > 1


class UsersFunction:
    """A `Chooser`, from `function(observation)` or `function(observation, legal)`.

    Those are in the environment's forms. Unless it is `strict`, an illegal level of a later head is
    left to the caller. At most `width` episodes may be under way. An amount is a place between two
    levels, which only an environment takes.
    """

    def __init__(self, function: Callable, problem: Problem, strict: bool = True) -> None:
        if not callable(function):
            raise ValueError(f"a policy must be a function of the observation, not {function!r}")
        function = getattr(function, "_stands_for", function)
        self._arguments, self._pasts = 1 + takes_legal(function), Pasts(function)
        self._actions, self._strict = problem.actions, strict
        self.width = MOST_AT_ONCE if self._pasts.side_by_side else 1

    def _asked(self, sight: PolicyInput, masks: Iterator[object]) -> list:
        """Rows of the same episode must come in its order."""
        if sight.t == 0:
            self._pasts.forget()
        calls = ((sight.own(i), legal)[: self._arguments] for i, legal in enumerate(masks))
        return in_caller(self._pasts.each, sight.episodes.tolist(), calls)

    def __call__(self, sight: PolicyInput) -> np.ndarray:
        """It is asked for the whole action, at the first head's turn."""
        actions = self._actions
        if sight.head == 0:
            given = self._asked(sight, map(actions.users_masks, sight.masks))
            self._decided = np.array(list(map(actions.places, given)))
        places, head = self._decided[:, sight.head], actions.heads.parts[sight.head]
        levels = nearest(places)
        illegal = ~sight.legal[np.arange(len(levels)), levels]
        for i in np.flatnonzero(illegal)[:1] if self._strict or not sight.head else ():
            raise ValueError(
                f"the function chose {head.labels[levels[i]]} for {head.name!r} at {sight.own(i)}, "
                "where it is not legal; let it take a second argument, the mask of legal actions"
            )
        return places
