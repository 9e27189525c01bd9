"""Legal actions, in each of the usual forms."""

import math
import re
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from ..envs.check import MASK_NAMES

MaskOption = str | Callable | bool | None
"""Where the legal actions are: a name, a function of the environment, False for nowhere."""

OTHER_NAMES = "admissible_actions", "allowed_actions", "feasible_actions", "legal_actions_mask"
KEYS = (*MASK_NAMES[1:], MASK_NAMES[0], *OTHER_NAMES, "mask")
_SUSPECT = re.compile(
    r"mask|legal|valid|avail|allowed|forbidden|admissible|feasible|permitted|eligible",
    re.IGNORECASE,
)


class MaskReader:
    """For one `kind` of action space, whose actions are listed in the learner's order."""

    def __init__(self, kind: str, actions: Sequence) -> None:
        self.kind, self.actions, self.count = kind, actions, len(actions)
        low, high = np.ravel(actions[0]).astype(int), np.ravel(actions[-1]).astype(int)
        self.sizes = high - low + 1
        self.numbers = {tuple(np.ravel(a).tolist()): i for i, a in enumerate(actions)}
        self.digits = np.array(list(self.numbers)) - low  # [action, part]
        self.lengths = {self.count, int(self.sizes.sum())}
        self.lengths |= {len(self.sizes)} if self.kind == "MultiBinary" else set()
        self.everything = np.ones(self.count, bool)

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
        if "mask" in name.lower() or (self.kind != "Discrete" and isinstance(given, tuple)):
            return False
        array = np.asarray(given)
        if array.dtype.kind == "b" or array.dtype == np.int8:
            return False
        if array.dtype == np.uint8 and array.shape == (self.count,) and array.max() <= 1:
            return False
        if array.ndim != 1 or len(array) not in self.lengths or not np.isin(array, (0, 1)).all():
            return True
        if len(array) == len(set(array.tolist())) > 1 and array.tolist() != [0, 1]:
            raise ValueError(f"{name} is {given!r}, which could be a mask or a list; make it bool")
        return array.tolist() == [0, 1] and array.dtype.kind != "f"

    def flags(self, name: str, given: object) -> bytes:
        """`read` as bytes, and quick for the commonest form, which comes at every step."""
        if type(given) is np.ndarray and given.shape == (self.count,) and self.kind == "Discrete":
            flags = given.tobytes()
            if len(flags) == self.count and not flags.strip(b"\0\1"):
                return flags
        return self.read(name, given).tobytes()

    def read(self, name: str, given: object) -> np.ndarray:
        """bool[action]"""
        if self._lists_actions(name, given):
            legal = np.zeros(self.count, bool)
            for action in given:  # type: ignore[attr-defined]
                if (number := self.numbers.get(tuple(np.ravel(action).tolist()))) is None:
                    raise ValueError(f"{name} lists {action!r}, which is not an action")
                legal[number] = True
            return legal
        by_part = isinstance(given, tuple | list) and len(given) and np.ndim(given[0])
        mask = np.concatenate([np.ravel(x) for x in given]) if by_part else np.ravel(given)  # type: ignore
        values = set(mask.tolist())
        if self.kind == "MultiBinary" and len(mask) == len(self.sizes) and values <= {0, 1, 2}:
            # In Gymnasium's integers, 2 leaves a bit free. Flags say which bits may be on.
            mask = 2 * mask if mask.dtype.kind == "b" else mask
            return ((self.digits == mask) | (mask == 2)).all(1)
        if mask.dtype.kind == "f" and -np.inf in values and values <= {0, -np.inf}:
            mask, values = mask == 0, {0}
        if values <= {0, 1} and self.kind != "Discrete" and len(mask) == self.sizes.sum():
            return (mask > 0)[self.digits + np.cumsum(self.sizes) - self.sizes].all(1)
        if values <= {0, 1} and len(mask) == self.count:
            return mask > 0
        raise ValueError(
            f"the action mask {name} must be a bool mask with "
            f"{' or '.join(map(str, sorted(self.lengths)))} entries, not {given!r}"
        )
