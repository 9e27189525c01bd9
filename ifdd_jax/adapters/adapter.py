"""What the two adapters share: how observations become variables, and actions numbers."""

import copy
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Self

import numpy as np

from .._backend.pytrees import Array
from ..envs.base import MAX_ACTIONS, Variable, whole
from ..spaces.actions import ActionSpace
from ..spaces.forms import Observation
from ..spaces.observations import Encoded, ObservationSpace
from .entries import ByVariable, Entries, Space, Unbounded, discrete_range, kind_of

MAX_SAMPLES = 1_000_000
FITTING_STEPS = 10_000
REPEAT = 0.9  # To get farther, every other episode of those repeats its action with this chance.


class OwnFunction(ObservationSpace):
    """A space whose codes come from the user's function."""

    def __init__(self, function: Callable, variables: Sequence[Variable | int]) -> None:
        super().__init__(variables, by_function=True)
        self.function = function

    def encode(self, observation: Observation, xp: ModuleType) -> tuple[Array, Array]:
        return xp.asarray(self.function(observation)), np.zeros(len(self.sizes), bool)

    def checked(self, observation: Observation) -> tuple[np.ndarray, np.ndarray]:
        result = self.function(observation)
        result = list(result) if hasattr(result, "__next__") else result
        return self.checked_codes(result, "the result of encode"), np.zeros(len(self.sizes), bool)


class Adapter:
    """An environment of another library, seen through an encoder."""

    encoder: ObservationSpace
    variables: Sequence[Variable]
    action_names: Sequence[str] | None
    _actions: ActionSpace
    unbinned: str | None = None  # why `train` refuses it

    def _sample(self, count: int, repeat: float = 0.0) -> list[Observation]:
        """The observations of a random policy, the same at every call."""
        raise NotImplementedError

    def own_spaces(self, names: Sequence[str]) -> tuple[ObservationSpace, ActionSpace]:
        """What lets a policy take the library's observations, and give its actions."""
        observations = ObservationSpace(
            self.variables, self.encoder.pieces, self.encoder.by_function
        )
        return observations, ActionSpace(names, self._actions.values, self._actions.kind)

    def _read(
        self,
        space: Space,
        *,
        encode: Callable | None = None,
        variables: Sequence[Variable | int] | None = None,
        samples: int | Sequence[Observation] | None = None,
        action_names: Sequence[str] | None = None,
        **options: ByVariable,
    ) -> None:
        """Choose the encoder."""
        for name in options.keys() - {"bins", "bounds", "names"}:
            raise ValueError(
                f"there is no argument {name!r}; if it is the environment's own, give "
                f"options={{{name!r}: …}}"
            )
        if action_names is not None:
            if isinstance(action_names, str) or len(action_names) != len(self._actions):
                raise ValueError(f"action_names must list {len(self._actions)} names")
            self.action_names = tuple(map(str, action_names))
        self._entries, self._fitted = None, list[Variable]()
        if encode is not None or variables is not None:
            if encode is None or variables is None or options or samples is not None:
                raise ValueError(
                    "encode= and variables= go together, and in place of all other binning"
                )
            self.encoder = OwnFunction(encode, variables)
        else:
            if samples is not None and not hasattr(samples, "__len__"):
                samples = self._sample(whole("samples", samples, 2, MAX_SAMPLES))
            self._entries = Entries(space, samples=samples, **options)  # type: ignore[arg-type]
            try:
                self.encoder = ObservationSpace(self._entries.variables(), self._entries.pieces)
            except Unbounded as error:
                self.encoder, self.unbinned = self.fitted().encoder, str(error)
        self.variables = self.encoder.variables

    def fitted(self) -> Self:
        """A copy whose bins follow the data, wherever the user has not set them."""
        if self._entries is None or not any(self._entries.open):
            return self
        self._fitted = self._fitted or self._entries.fitted(self._sample(FITTING_STEPS, REPEAT))
        return self.binned_as(self._fitted)

    def binned_as(self, variables: Sequence[Variable]) -> Self:
        """A copy with the bins of these variables, where it has bins at all."""
        if self._entries is None:
            return self
        kept = [
            Variable(own.name, given.size, given.labels, edges=given.edges)
            if own.edges and given.edges
            else own
            for own, given in zip(getattr(self, "variables", variables), variables, strict=True)
        ]
        twin = copy.copy(self)
        twin.encoder = ObservationSpace(kept, self._entries.pieces)
        twin.variables = twin.encoder.variables
        vars(twin).pop("unbinned", None)
        return twin

    def encode(self, observation: Observation) -> np.ndarray:
        """The library's observation as one integer a variable, for `Policy` and `Learner`."""
        return Encoded.of(self.encoder(observation), copy.deepcopy(observation), self.variables)


def action_space(space: Space) -> ActionSpace:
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
    values = np.array(actions, int if kind == "Discrete" else space.dtype)
    return ActionSpace(list(map(str, values)), values, kind)
