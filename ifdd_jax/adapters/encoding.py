"""What the two adapters share: how observations become variables, and actions numbers."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..envs.base import MAX_ACTIONS, Variable, as_variables, whole
from ..problem import Problem
from .spaces import Discretizer, discrete_range, kind_of

MAX_SAMPLES = 1_000_000


class OwnFunction:
    """The user's function, in the place of a `Discretizer`."""

    def __init__(self, function: Callable, variables: Sequence[Variable | int]) -> None:
        self.function, self.variables = function, as_variables(variables)
        self._problem = Problem(self.variables, (), {})

    def encode(self, observation: Any, xp: Any) -> tuple[Any, None]:
        return xp.asarray(self.function(observation)), None

    def checked(self, observation: Any) -> tuple[np.ndarray, np.ndarray]:
        result = self.function(observation)
        result = list(result) if hasattr(result, "__next__") else result
        values = self._problem.observation(result, "the result of encode")
        return values, np.zeros(len(values), bool)


def encoder(
    space: Any,
    sample: Callable[[int], Sequence[Any]],
    *,
    encode: Callable | None = None,
    variables: Sequence[Variable | int] | None = None,
    samples: Any = None,
    **options: Any,
) -> Discretizer | OwnFunction:
    """`sample(n)` gives n observations of a random policy, for when `samples` is a number."""
    if encode is None and variables is None:
        if np.isscalar(samples):
            samples = sample(whole("samples", samples, 2, MAX_SAMPLES))
        return Discretizer(space, samples=samples, **options)
    if encode is None or variables is None or options or samples is not None:
        raise ValueError("encode= and variables= go together, and in place of all other binning")
    return OwnFunction(encode, variables)


def list_actions(space: Any) -> list[Any]:
    """The space's actions, in the order in which the learner numbers them."""
    kind = kind_of(space)
    if kind not in ("Discrete", "MultiDiscrete", "MultiBinary"):
        what = "continuous actions (Box)" if kind == "Box" else f"a {kind} action space"
        raise ValueError(
            f"iFDD needs discrete actions, not {what}; wrap the environment to list some"
        )
    low, high = (np.broadcast_to(x, space.shape) for x in discrete_range(space))
    counts = (high - low + 1).ravel().tolist()
    whole("the number of actions", int(np.prod(counts, dtype=object)), 1, MAX_ACTIONS)
    actions = [(low + np.reshape(i, low.shape)).astype(space.dtype) for i in np.ndindex(*counts)]
    return [int(action) for action in actions] if kind == "Discrete" else actions
