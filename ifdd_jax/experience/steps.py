"""Steps as an episode, the replay buffer of `solve` and a log all keep them."""

from typing import Any, Generic, NamedTuple, TypeVar

Either = Any
"""NumPy's arrays on the host, and JAX's in compiled code."""
State = TypeVar("State")


class View(NamedTuple):
    """What the learner sees of a state, or of one in each row."""

    obs: Either  # […, variable]
    legal: Either  # […, action]


class Steps(NamedTuple, Generic[State]):
    """Transitions. In a store, each leads to the next unless it is `cut` or `terminated`."""

    state: State
    action: Either  # -1 if the step did not take place
    reward: Either
    terminated: Either
    cut: Either
    after: State  # means nothing where `terminated`


class Scores(NamedTuple):
    """The undiscounted return, the discounted return and the length of episodes."""

    returns: Either
    discounted_returns: Either
    lengths: Either
