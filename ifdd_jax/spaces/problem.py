"""Both spaces of a simulator or a log, which a result keeps in order to be read without it."""

import dataclasses
import functools
from collections.abc import Sequence
from types import ModuleType
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from .._backend.pytrees import Array, is_traced
from ..envs.base import Variable, declared_parts
from ..settings import Plain
from .actions import ActionSpace, Legal
from .derived import Derivation, WeightedSum, variable_from
from .forms import Observation, Piece
from .observations import Encoded, ObservationSpace
from .parts import Part, PartsSpace
from .privacy import public

SMOOTH = 3  # With so many binned variables, values are smooth, and a random action costs more.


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


def declared_space(env: object) -> PartsSpace | None:
    """The parts that a JAX environment declares."""
    parts = declared_parts(env)
    return PartsSpace.in_one_array(list(map(Part.of, parts))) if parts else None


def actions_of(env: Any) -> ActionSpace:
    env = getattr(env, "_extends", env)
    if parts := declared_space(env):
        return ActionSpace.autoregressively(parts)
    names, own = getattr(env, "action_names", None), getattr(env, "_actions", None)
    names = range(int(env.num_actions)) if names is None else names
    if not isinstance(own, ActionSpace):
        return ActionSpace(names)
    return own if own.autoregressive else ActionSpace(names, own.values, own.kind, parts=own.parts)


def attributes_of(env: Any) -> Plain:
    """Its type and all that it says of itself, which only `privacy` may pass on to a file."""
    env = getattr(env, "_extends", env)
    declared = getattr(env, "_declared", env)
    attributes = {
        name: _plain(value)
        for name, value in getattr(declared, "__dict__", {}).items()
        if name not in ("variables", "action_names") and not name.startswith("_")
    }
    facts = {"horizon": int(env.horizon), "discount": float(env.discount)}
    return attributes | {"type": type(declared).__name__} | facts


class Rows(NamedTuple):
    obs: Array  # [row, variable]; under a trace, INVALID where the host would refuse
    legal: Legal
    shape: tuple[int, ...]  # of the batch; () for one observation
    xp: ModuleType = np  # JAX's, under a trace
    observation: Observation = None  # as it was given, unless those were codes


@dataclasses.dataclass(frozen=True, eq=False)
class Problem:
    observations: ObservationSpace
    actions: ActionSpace
    environment: Plain  # what is public of it
    derived: tuple[Variable, ...] = ()  # They follow the observed variables.

    @classmethod
    def of(cls, env: Any) -> "Problem":
        """An adapter has `spaces` of its own, and a JAX environment speaks in codes."""
        if hasattr(env, "_extends"):
            return cls.of(env._extends).deriving(env._derived)
        own = getattr(env, "own_observations", None)
        observations = own() if own else ObservationSpace(env.variables)
        return cls(observations, actions_of(env), public(attributes_of(env)))

    @classmethod
    def from_dict(cls, plain: Plain) -> "Problem":
        forms = plain.get("interface") or {}
        variables = [Variable(**variable) for variable in plain["variables"]]
        pieces = [
            Piece(tuple(path), tuple(shape), start and tuple(start), *map(tuple, kept))
            for path, shape, start, *kept in forms.get("parts") or ()
        ]
        values = None
        if "actions" in forms:
            values = np.array(forms["actions"], forms.get("action_type", np.int32))
        parts = PartsSpace.from_dict(plain["parts"]) if "parts" in plain else None
        values = (
            ActionSpace.jointly(parts).values
            if parts and not forms and len(plain["action_names"]) > 1
            else values
        )
        kind = forms.get("action_space", parts.kind if parts else "Discrete")
        unseen = forms.get("unseen")
        return cls(
            ObservationSpace(variables, pieces, bool(forms) and not pieces, unseen),
            ActionSpace(
                plain["action_names"], values, kind, unseen is not None, forms.get("legal"), parts
            ),
            plain["environment"],
            tuple(map(variable_from, plain.get("derived", ()))),
        )

    def to_dict(self) -> Plain:
        """The names here are those of the file format."""
        space, actions = self.observations, self.actions
        pieces = [piece[: 3 + bool(piece.kept)] for piece in space.pieces]
        forms = {"parts": _plain(pieces) or None, "actions": actions.values.tolist()}
        forms |= {"action_type": actions.values.dtype.str, "action_space": actions.kind}
        forms |= {} if space.unseen is None else {"unseen": space.unseen, "legal": actions.column}
        more = {"parts": _plain(dataclasses.asdict(actions.parts))} if actions.parts else {}
        more |= {"derived": [_plain(vars(v)) for v in self.derived]} if self.derived else {}
        return {
            "variables": [_plain(vars(variable)) for variable in space.variables],
            "action_names": list(actions.names),
            "environment": self.environment,
            "interface": forms if space.pieces or space.by_function else None,
        } | more

    @property
    def is_smooth(self) -> bool:
        """Whether it has several continuous variables, other than sums and wide integers."""
        fine = (v for v in self.variables if v.is_binned and v.thresholds is None)
        return sum(not isinstance(v, WeightedSum) for v in fine) >= SMOOTH

    def deriving(self, derived: Sequence[Variable]) -> "Problem":
        """With these derived variables in place of its own."""
        return dataclasses.replace(self, derived=tuple(derived))

    def by_parts(self) -> "Problem":
        """With a head for each part of the action, as trees have."""
        actions = self.actions.by_parts()
        return self if actions is self.actions else dataclasses.replace(self, actions=actions)

    @property
    def heads(self) -> list["Problem"]:
        """For each head: the choice of its level, by the state and any earlier levels."""
        if not (parts := self.actions.autoregressive):
            return [self]
        space = ObservationSpace(parts.variables(self.variables))
        return [Problem(space, ActionSpace(part.labels), {}) for part in parts.parts]

    @functools.cached_property
    def derivation(self) -> Derivation:
        return Derivation(self.observations.variables, self.derived, len(self.actions))

    @property
    def variables(self) -> tuple[Variable, ...]:
        return self.observations.variables + self.derived

    @property
    def sizes(self) -> tuple[int, ...]:
        return self.observations.sizes + tuple(variable.size for variable in self.derived)

    @property
    def action_names(self) -> tuple[str, ...]:
        return self.actions.names

    def read(self, observation: Observation, legal: Observation = None) -> Rows:
        """Check and encode one observation or a batch, with its legal actions. None is derived."""
        if legal is None:
            whole = getattr(observation, "original", None) if type(observation) is Encoded else None
            given = observation if whole is None else whole
            legal = self.actions.carried(given, self.observations.names)
        plain = hasattr(observation, "columns") or not is_traced((observation, legal))
        xp: ModuleType = np if plain else jnp
        obs, shape = self.observations.read(observation, xp)
        return Rows(obs, self.actions.legal(legal, shape, xp), shape, xp, observation)
