"""What a run or a learner remembers of its environment, so that it can be read without it."""

import dataclasses
from collections.abc import Iterable
from typing import Any

import numpy as np

from ..envs.base import Variable, as_variables, whole
from ..settings import Plain


def _plain(value: Any) -> Any:
    """Numbers, text and small collections of them as JSON would hold them; None for the rest."""
    if isinstance(value, np.ndarray | np.generic) or hasattr(value, "devices"):
        value = np.asarray(value).tolist() if value.size <= 10_000 else None
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, dict):
        return {str(name): _plain(item) for name, item in value.items()}
    if isinstance(value, float) and not np.isfinite(value):
        return str(value)
    return value if isinstance(value, bool | int | float | str) else None


@dataclasses.dataclass(frozen=True, eq=False)
class Problem:
    variables: tuple[Variable, ...]
    action_names: tuple[str, ...]
    environment: Plain  # its type and its attributes
    interface: Plain | None = None  # an adapter's own forms of observations and actions

    @classmethod
    def of(cls, env: Any) -> "Problem":
        names = getattr(env, "action_names", None)
        attributes = {
            name: _plain(value)
            for name, value in getattr(env, "__dict__", {}).items()
            if name not in ("variables", "action_names") and not name.startswith("_")
        }
        facts = {"horizon": int(env.horizon), "discount": float(env.discount)}
        return cls(
            as_variables(env.variables),
            tuple(map(str, range(int(env.num_actions)) if names is None else names)),
            {"type": type(env).__name__} | attributes | facts,
            _plain(getattr(env, "interface", None)),
        )

    @classmethod
    def from_dict(cls, plain: Plain) -> "Problem":
        variables = tuple(Variable(**variable) for variable in plain["variables"])
        return cls(
            variables, tuple(plain["action_names"]), plain["environment"], plain.get("interface")
        )

    def to_dict(self) -> Plain:
        return _plain(dataclasses.asdict(self))

    @property
    def sizes(self) -> tuple[int, ...]:
        return tuple(variable.size for variable in self.variables)

    def _from_labels(self, obs: Any, name: str) -> np.ndarray:
        if hasattr(obs, "keys"):
            if missing := [v.name for v in self.variables if v.name not in obs.keys()]:  # noqa: SIM118
                raise ValueError(f"{name} lacks {missing[0]!r}")
            obs = [obs[variable.name] for variable in self.variables]
        obs = list(obs) if isinstance(obs, Iterable) and not isinstance(obs, str) else [obs]
        if len(obs) != len(self.variables):
            return np.asarray(obs)
        pairs = zip(self.variables, obs, strict=True)
        return np.asarray([v.value(x) if isinstance(x, str) else x for v, x in pairs])

    def observation(self, obs: object, name: str = "obs") -> np.ndarray:
        """Check one value a variable: numbers or labels, in order or in a dict by name."""
        array = np.asarray(obs)
        if array.dtype.kind in "OU" and obs is not None:
            array = self._from_labels(obs, name)
        if array.shape == () and len(self.variables) == 1:
            array = array[None]
        if array.shape != (len(self.variables),) or array.dtype.kind not in "iufb":
            raise ValueError(
                f"{name} must have shape ({len(self.variables)},), one integer a variable, "
                f"not {array.dtype} with shape {array.shape}"
            )
        for variable, value in zip(self.variables, array.tolist(), strict=True):
            if not -1 <= value < variable.size or value % 1:
                raise ValueError(
                    f"{name} has {value} for {variable.name!r}, whose values are the integers 0 to "
                    f"{variable.size - 1}, or -1 for absent"
                )
        return array.astype(np.int32)

    def mask(self, legal: object, name: str = "legal") -> np.ndarray:
        """Check a mask of legal actions; None allows all."""
        if legal is None:
            return np.ones(len(self.action_names), bool)
        array = np.asarray(legal)
        fits = array.shape == (len(self.action_names),) and array.dtype.kind in "iufb"
        if not fits or not (values := set(array.tolist())) <= {0, 1}:
            raise ValueError(
                f"{name} must be a bool mask with shape ({len(self.action_names)},), "
                f"not {array.dtype} with shape {array.shape}"
            )
        if 1 not in values:
            raise ValueError(f"{name} allows no action, although the episode goes on")
        return array.astype(bool)

    def action(self, action: object, legal: np.ndarray | None = None, name: str = "action") -> int:
        """Check an action's number or name, and that `legal` allows it."""
        if isinstance(action, str) and self.action_names.count(action) == 1:
            action = self.action_names.index(action)
        action = int(action) if isinstance(action, bool | np.bool_) else action
        action = whole(name, action, 0, len(self.action_names) - 1)
        if legal is not None and not legal[action]:
            raise ValueError(f"{name} {action} ({self.action_names[action]}) is not legal here")
        return action
