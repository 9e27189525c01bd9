"""What the two adapters share: how observations become variables, and actions numbers."""

import copy
import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from types import ModuleType
from typing import Self

import numpy as np

from .._backend.pytrees import Array
from ..envs.base import MAX_ACTIONS, MAX_PARTS, Range, Variable, whole
from ..experience.rebinning import FITTING_STEPS, REPEAT
from ..spaces.actions import ActionSpace
from ..spaces.forms import Observation, Piece
from ..spaces.masks import LISTED_KINDS
from ..spaces.observations import Encoded, ObservationSpace
from ..spaces.parts import LEVELS, Part, PartsSpace, Slot
from .entries import ByVariable, Entries, Space, Unbounded, discrete_range, kind_of

MAX_SAMPLES = 1_000_000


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

    action_names: Sequence[str] | None
    _actions: ActionSpace
    _amounts: list[bool]  # [part]: it is an entry of a Box
    unbinned: str | None = None  # why `train` refuses it

    @functools.cached_property
    def encoder(self) -> ObservationSpace:
        """Unbounded values need random steps for their bins, which wait until they are wanted."""
        assert self._entries
        seen = self._entries.columns(self._sample(FITTING_STEPS, REPEAT))
        return self.fitted_to(seen.T).encoder

    @functools.cached_property
    def variables(self) -> Sequence[Variable]:
        return self.encoder.variables

    def _sample(self, count: int, repeat: float = 0.0) -> list[Observation]:
        """The observations of a random policy, the same at every call."""
        raise NotImplementedError

    def own_observations(self) -> ObservationSpace:
        """What lets a policy take the library's observations."""
        return ObservationSpace(self.variables, self.encoder.pieces, self.encoder.by_function)

    def _choose_among(self, actions: ActionSpace) -> None:
        self._actions, self.num_actions = actions, len(actions)
        self._action_shape = actions.shape

    def _choosing(self, actions: ActionSpace) -> Self:
        """A copy that takes its parts autoregressively, or jointly."""
        twin = copy.copy(self)
        twin._choose_among(actions)
        twin.action_names = actions.names
        return twin

    @property
    def _is_masked(self) -> bool:
        raise NotImplementedError

    def _as_ranges(self, parts: PartsSpace) -> PartsSpace:
        """With a Box's many integers as a range. Masks speak of each, so those then stay levels."""

        def ranged(part: Part, is_amount: bool) -> Part:
            if not is_amount or part.continuous or len(part.values) <= LEVELS:
                return part
            if self._is_masked:
                return part._replace(continuous=True)
            return Part.of(Range(part.name, part.values[0], part.values[-1], integer=True))

        return parts.replacing(map(ranged, parts.parts, self._amounts))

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
        for name in options.keys() - {"bins", "bounds", "names", "ignore"}:
            raise ValueError(
                f"there is no argument {name!r}; if it is the environment's own, give "
                f"options={{{name!r}: …}}"
            )
        if action_names is not None:
            self._name_actions(action_names)
        self._entries = None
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
                self.unbinned = str(error)
                return
        self.variables = self.encoder.variables

    def _name_actions(self, names: Sequence[str]) -> None:
        """Either the actions, or their parts."""
        own, parts = self._actions, self._actions.parts
        if parts and len(names) == len(parts) and not isinstance(names, str):
            pairs = zip(parts.parts, names, strict=True)
            own.parts = parts.replacing(x._replace(name=str(y)) for x, y in pairs)
        elif isinstance(names, str) or len(names) != len(own) or own.shape:
            raise ValueError(f"action_names must list {len(parts or own)} names")
        else:
            self.action_names = tuple(map(str, names))

    @property
    def open_bins(self) -> list[bool]:
        """[variable]: the user has not set its bins."""
        return self._entries.open if self._entries else []

    def fitted_to(self, values: np.ndarray) -> Self:
        """A copy whose `open_bins` follow some `values[row, variable]`."""
        return self._with(self._entries.fitted(values.T)) if self._entries else self

    def outlined(self) -> Self:
        """Itself, or if its bins would cost steps, a copy with placeholders for them."""
        waits = self._entries and "encoder" not in vars(self)
        return self._with(self._entries.outline()) if self._entries and waits else self

    def binned_as(self, variables: Sequence[Variable]) -> Self:
        """A copy with the bins of these variables, where it has bins at all."""
        if self._entries is None:
            return self
        return self._with(
            [
                dataclasses.replace(given, name=own.name, missing=False)
                if own.edges and given.edges
                else own
                for own, given in zip(self.outlined().variables, variables, strict=True)
            ]
        )

    def _with(self, kept: list[Variable]) -> Self:
        assert self._entries
        twin = copy.copy(self)
        twin.encoder = ObservationSpace(kept, self._entries.pieces)
        twin.variables = twin.encoder.variables
        vars(twin).pop("unbinned", None)
        return twin

    def encode(self, observation: Observation) -> np.ndarray:
        """The library's observation as one integer a variable, for `Policy` and `Learner`."""
        return Encoded.of(self.encoder(observation), copy.deepcopy(observation), self.variables)


def _slots(space: Space, path: tuple = ()) -> Iterator[tuple[Slot, list[Part], bool]]:
    kind = kind_of(space)
    if kind == "Dict" and not all(isinstance(key, str) for key in space.spaces):
        raise ValueError(f"the keys of a Dict action must be texts, not {list(space.spaces)}")
    if kind in ("Tuple", "Dict"):
        for key, inner in space.spaces.items() if kind == "Dict" else enumerate(space.spaces):
            yield from _slots(inner, (*path, key))
        return
    if kind not in ("Discrete", "MultiDiscrete", "MultiBinary", "Box"):
        raise ValueError(
            f"a {kind} action space has no fixed parts; wrap the environment to list some"
        )
    shape = (space.shape,) if isinstance(space.shape, int) else tuple(map(int, space.shape))
    whole("the number of parts of an action", math.prod(shape), 1, MAX_PARTS)
    bounds = (space.low, space.high) if kind == "Box" else discrete_range(space)
    lows, highs = (np.broadcast_to(x, shape).ravel().tolist() for x in bounds)
    names = Piece(
        path if path and isinstance(path[0], str) else ("action", *path), shape, None
    ).names
    dtype = np.dtype(int if kind == "Discrete" else space.dtype)

    def part(name: str, low: float, high: float) -> Part:
        if dtype.kind == "f" or (kind == "Box" and high - low >= MAX_ACTIONS):
            return Part.of(Range(name, low, high, integer=dtype.kind != "f"))
        size = whole(f"the number of values of the action {name!r}", high - low + 1, 1, MAX_ACTIONS)
        return Part.of(Variable(name, size), int(low))

    yield Slot(path, shape, dtype.name), list(map(part, names, lows, highs)), kind == "Box"


def amounts_of(space: Space) -> list[bool]:
    """[part]: it is an entry of a Box."""
    return [is_box for _, parts, is_box in _slots(space) for _ in parts]


def action_space(space: Space) -> ActionSpace:
    """The space's actions: listed in the learner's order, unless they are too many."""
    slots, each, _ = zip(*_slots(space), strict=True)
    parts = PartsSpace(tuple(itertools.chain(*each)), slots, kind := kind_of(space))
    if parts.count > MAX_ACTIONS or (parts.continuous and len(parts) > 1):
        return ActionSpace.autoregressively(parts)
    listed = ActionSpace.jointly(parts)
    names = listed.names if kind not in LISTED_KINDS else list(map(str, listed.values))
    return ActionSpace(names, listed.values, kind, parts=None if kind == "Discrete" else parts)
