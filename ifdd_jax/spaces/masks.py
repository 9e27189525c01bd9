"""Legal actions, in each of the usual forms."""

import math
import re
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from ..envs.check import MASK_NAMES
from . import part_masks
from .forms import Observation
from .mask_forms import Joint, checked_flags, mask_shape
from .parts import PartsSpace

MaskOption = str | Callable | bool | None
"""Where the legal actions are: a name, a function of the environment, False for nowhere."""

LISTED_KINDS = "MultiDiscrete", "MultiBinary"  # An action is a list, also in a log's column.
OTHER_NAMES = "admissible_actions", "allowed_actions", "feasible_actions", "legal_actions_mask"
KEYS = (*MASK_NAMES[1:], MASK_NAMES[0], *OTHER_NAMES, "mask")
_SUSPECT = re.compile(
    r"mask|legal|valid|avail|allowed|forbidden|admissible|feasible|permitted|eligible",
    re.IGNORECASE,
)


class MaskReader:
    """Reads the legal actions of one state, as a Python simulator gives them."""

    def __init__(
        self, actions: Sequence, parts: PartsSpace | None = None, autoregressive: bool = False
    ) -> None:
        """`actions` are in the learner's order and in their own form."""
        self.parts, self.count, self.autoregressive = parts, len(actions), autoregressive
        self.numbers = {} if parts else {action: i for i, action in enumerate(actions)}
        self.lengths = {parts.count, sum(parts.sizes)} if parts else {self.count}
        if parts and parts.kind == "MultiBinary":
            self.lengths.add(len(parts))
        self.everything = np.ones(self.count, bool).tobytes()

    def keys_in(self, spaces: Mapping[str, object], option: MaskOption) -> list[str]:
        """The parts of a Dict observation that hold legal actions."""
        if isinstance(option, str):
            return [option] if option in spaces else []
        sizes = {name: math.prod(getattr(x, "shape", None) or ()) for name, x in spaces.items()}
        found = [k for k in KEYS if k in sizes and (k != "mask" or sizes[k] in self.lengths)]
        if option is None and not found:
            self.refuse_suspects({k: [0] * n for k, n in sizes.items() if n > 1}, "the observation")
        return found

    def refuse_suspects(self, entries: Mapping, where: str) -> None:
        """Refuse what looks like legal actions under a name whose meaning is not certain."""
        for name, value in entries.items():
            listed = isinstance(value, np.ndarray | list | tuple)
            suspect = name not in KEYS and listed and _SUSPECT.search(str(name))
            if suspect and ("action" in str(name).lower() or np.size(value) in self.lengths):
                raise ValueError(
                    f"{where}[{name!r}] may hold legal actions. If it does, give mask={name!r} "
                    "or call it action_mask; if it does not, give mask=False"
                )

    def _lists_actions(self, name: str, given: object) -> bool:
        if isinstance(given, set | frozenset | range):
            return True
        if "mask" in name.lower() or callable(given) or mask_shape(given, 0) is None:
            return False
        array = np.asarray(given)
        if array.dtype.kind == "b" or array.dtype == np.int8:
            return False
        if self.parts:
            has_rows = array.ndim > 1 and array[0].size == len(self.parts)
            return has_rows and self.parts.kind in LISTED_KINDS and not isinstance(given, tuple)
        if array.dtype == np.uint8 and array.shape == (self.count,) and array.max() <= 1:
            return False
        if array.ndim != 1 or len(array) not in self.lengths or not np.isin(array, (0, 1)).all():
            return True
        if len(array) == len(set(array.tolist())) > 1 and array.tolist() != [0, 1]:
            raise ValueError(f"{name} is {given!r}, which could be a mask or a list; make it bool")
        return array.tolist() == [0, 1] and array.dtype.kind != "f"

    def of_state(self, name: str, given: Observation) -> tuple[bytes, Observation]:
        """The flags that a state keeps, and the mask from which each part's are read in turn."""
        if self.autoregressive:
            return self.everything, self.as_mask(name, given)
        return self.everything if given is None else self._flags(name, given), given

    def _flags(self, name: str, given: object) -> bytes:
        """`read` as bytes, and quick for the commonest form, which comes at every step."""
        if type(given) is np.ndarray and given.shape == (self.count,) and not self.parts:
            flags = given.tobytes()
            if len(flags) == self.count and not flags.strip(b"\0\1"):
                return flags
        return self.read(name, given).tobytes()

    def _number(self, name: str, action: object) -> int:
        if self.parts:
            return int(np.ravel_multi_index(tuple(self.parts.levels(action)), self.parts.sizes))
        if np.size(action) != 1 or (number := self.numbers.get(np.asarray(action).item())) is None:  # type: ignore[arg-type]
            raise ValueError(f"{name} lists {action!r}, which is not an action")
        return number

    def as_mask(self, name: str, given: Observation) -> Observation:
        """A list of actions as flags. A mask stays as it is, unless it is ambiguous."""
        if not self._lists_actions(name, given):
            if self.parts:
                part_masks.refuse_ambiguous(self.parts, given, name)
            return given
        legal = np.zeros(len(self.parts.joint) if self.parts else self.count, bool)
        legal[[self._number(name, action) for action in given]] = True
        return Joint(legal) if self.parts else legal

    def read(self, name: str, given: Observation) -> np.ndarray:
        """bool[action]"""
        given = self.as_mask(name, given)
        if self.parts:
            return np.asarray(part_masks.jointly(self.parts, given))
        if (shape := mask_shape(given, 0)) is None or math.prod(shape) != self.count:
            raise ValueError(
                f"the action mask {name} must be a bool mask with {self.count} entries, "
                f"not {given!r}"
            )
        return np.array(checked_flags(np.ravel(given).tolist(), name))
