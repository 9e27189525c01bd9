"""A model as an environment, and as the world in which `solve` plans."""

import copy
import dataclasses
import hashlib
import json
import math
from collections.abc import Sequence
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np

from .._backend.keys import Keys, one_key
from .._backend.ops import arange, row, take
from ..envs.base import Environment, Stepped, Variable, whole
from ..envs.chance import uniforms
from ..experience.simulator import Simulator
from ..experience.steps import View
from ..features.base import Snapshot
from ..report.listing import Listing, as_html, as_text
from ..spaces.actions import Action, ActionSpace
from ..spaces.binning import Bins
from ..spaces.forms import Forms, Observation
from ..spaces.mask_forms import Joint
from ..spaces.observations import ObservationSpace
from ..spaces.part_masks import by_part
from ..spaces.problem import Problem
from ..spaces.standalone import nested
from . import rules, wording
from .inputs import Inputs
from .judging import Judgement, from_arrays, sampled
from .rules import ModelParameters

ELSEWHERE = 0.5  # the share of a planner's episodes that begin in any real state
SMOOTH_HORIZON = 100  # The errors of continuous variables add up, so planning soon starts anew.
FAMILIAR = 4  # the real steps with a value at which its bonus has halved
SHOWN_RULES = 12  # of each target


def _time(problem: Problem) -> tuple[int, float]:
    return problem.environment["horizon"], problem.environment["discount"]


class Model(Environment):
    """What `solve` or `fit` has learned of a problem. Its state has one number a variable.

    Episodes begin as real ones did. Its scores are forecasts, which tend to flatter a policy.
    """

    _loops = True

    def __init__(
        self, problem: Problem, given: ModelParameters, judgement: Judgement | None = None
    ) -> None:
        self._inputs, self._rules, self._judgement = Inputs(problem), given, judgement
        self._space, self._elsewhere = problem.observations, 0.0
        if problem.derivation.lagged:  # Its state shows the memory, which a real one hides.
            self._space = ObservationSpace(problem.derivation.plain)
        self.horizon, self.discount = _time(problem)
        self._choose_among(problem.actions)

    @classmethod
    def of_arrays(cls, problem: Problem, arrays: Snapshot) -> Self | None:
        """From those of one seed of a run, if it has learned a model."""
        if "world.rules.counts" not in arrays or not arrays["world.rules.counts"][1]:
            return None
        return cls(problem, *from_arrays(Inputs(problem), arrays))

    def _choose_among(self, actions: ActionSpace) -> None:
        self._actions, self.num_actions, self.action_names = actions, len(actions), actions.names
        self._action_shape = actions.shape
        self._dependent = bool(actions.shape)

    def _choosing(self, actions: ActionSpace) -> Self:
        if self._inputs.shape and not actions.shape:
            raise ValueError(
                "this model has its parts chosen in turn, as by the run that it is from"
            )
        (twin := copy.copy(self))._choose_among(actions)
        return twin

    @property
    def variables(self) -> tuple[Variable, ...]:  # type: ignore[override]
        return self._space.variables

    def own_observations(self) -> ObservationSpace:
        return self._space

    @property
    def open_bins(self) -> list[bool]:
        return []

    def fitted_to(self, values: np.ndarray) -> Self:
        return self

    def outlined(self) -> Self:
        return self

    def binned_as(self, variables: Sequence[Variable]) -> Self:
        twin, space = copy.copy(self), self._space
        pairs = zip(space.variables, variables, self._inputs.real, strict=True)
        kept = [
            dataclasses.replace(new, name=old.name) if real else old for old, new, real in pairs
        ]
        twin._space = ObservationSpace(kept, space.pieces, space.by_function, space.unseen)
        return twin

    def reset(self, key: jax.Array) -> jax.Array:
        (kind, place), counts = uniforms(key, 2), jnp.asarray(self._rules.counts)
        among = jnp.where(kind < self._elsewhere, counts[1], counts[0]).astype(jnp.float32)
        return row(jnp.asarray(self._rules.states), (place * among).astype(jnp.int32))

    def noise(self, key: jax.Array) -> jax.Array:
        return uniforms(key, self._inputs.count + 2)

    def transition(self, state: jax.Array, action: jax.Array, noise: jax.Array) -> Stepped:
        action = jnp.round(action).astype(jnp.int32)  # Its rules know only the levels.
        if self._action_shape != self._inputs.shape:
            action = jnp.ravel_multi_index(tuple(action), self._actions.heads.sizes, mode="clip")
        return rules.step(
            self._inputs, jax.tree.map(jnp.asarray, self._rules), state, action, noise
        )

    def observe(self, state: jax.Array) -> jax.Array:
        codes, real = state.astype(jnp.int32), self._inputs.real
        return (
            jnp.where(real, Bins(self.variables).of(state, slice(None), jnp)[0], codes)
            if real.any()
            else codes
        )

    def original(self, state: jax.Array) -> Observation:
        """The observation in the form of the real environment's."""
        space, found, first = self._space, [], 0
        if not space.pieces:
            return self.observe(state) if state.ndim == 1 else jax.vmap(self.observe)(state)
        for d, variable in enumerate(space.variables):
            if variable.edges and not variable.is_binned:  # Each of its bins holds one number.
                own = jnp.array(list(map(float, variable.labels or ())))
                state = state.at[..., d].set(take(own, state[..., d].astype(jnp.int32)))
        for piece in space.pieces:
            values = state[..., first : (first := first + len(piece.names))]
            values = values + jnp.broadcast_to(jnp.float32(piece.start or 0), values.shape)
            if piece.kept:  # What is ignored is 0 here.
                blank = jnp.zeros((*state.shape[:-1], math.prod(piece.shape)), values.dtype)
                values = blank.at[..., np.array(piece.kept)].set(values)
            values = values.reshape(state.shape[:-1] + piece.shape)
            found.append((piece.path, values.astype(jnp.int32) if piece.start else values))
        return nested(found)

    def _allowed(self, state: jax.Array, chosen: jax.Array | None) -> jax.Array:
        """Where the rules allow nothing, as they may in a new state, everything is allowed."""
        given, exists = jax.tree.map(jnp.asarray, self._rules), self._inputs.exists
        flags = rules.legal(self._inputs, given, state, chosen).reshape(exists.shape)
        return (flags | ~flags.any(-1, keepdims=True)) & exists

    def _masks_at(self, state: jax.Array, chosen: jax.Array) -> jax.Array:
        if self._inputs.shape:
            return self._allowed(state, jnp.maximum(chosen, 0))
        joint = Joint(self._allowed(state, None)[0])
        return jnp.asarray(by_part(self._actions.heads, joint, chosen, jnp))

    def legal_actions(self, state: jax.Array) -> jax.Array:
        return jnp.ones(1, bool) if self._action_shape else self._allowed(state, None)[0]

    @property
    def rules(self) -> Listing:
        """A row for each leaf of a tree and each term of a sum, with the real steps behind it."""
        return Listing.from_rows(wording.rules(self._inputs, self._rules))

    @property
    def causes(self) -> dict[str, list[str]]:
        """For each variable, the end and the reward: what its rules ask about."""
        return wording.causes(self._inputs, self._rules)

    @property
    def accuracy(self) -> Listing:
        """How well each is predicted, in real steps that the model had not yet learned from."""
        scores = self._judgement.scores if self._judgement else None
        return Listing.from_rows(wording.accuracy(self._inputs, self._rules, scores))

    def what_if(
        self,
        observation: Observation,
        action: Action,
        key: Keys | None = None,
        *,
        draws: int = 2000,
    ) -> Listing:
        """What follows one step from an observation of `predict`'s, over so many `draws`."""
        inputs, space, actions = self._inputs, self._space, self._inputs.problem.actions
        codes, shape = space.read(observation)
        if shape:
            raise ValueError(f"what_if takes one observation, not a batch of the shape {shape}")
        given = Forms(space.names, space.pieces, "").columns(observation, np)
        state = np.array(
            [x if real else c for x, c, real in zip(given, codes[0], inputs.real, strict=True)],
            "f4",
        )
        taken = actions.levels(action).reshape(actions.shape)
        step, draws = (state[None], np.array([taken], "i4")), whole("draws", draws, 2, 10**6)
        found = sampled(inputs, self._rules, *step, one_key(key), draws)
        return Listing.from_rows(wording.outlook(inputs, state, found[:, 0]))

    @property
    def doubt(self) -> str:
        """Why it was not planned in; empty if it was."""
        return self._judgement.doubt if self._judgement else ""

    def to_text(self) -> str:
        """The commonest rules of each variable."""
        return "\n".join(x["rule"] for x in wording.rules(self._inputs, self._rules, SHOWN_RULES))

    def _sections(self) -> list[str | Listing]:
        return [self.doubt and f"This model is poor: {self.doubt}.", self.accuracy, self.to_text()]

    def __repr__(self) -> str:
        return as_text(*self._sections())

    def _repr_html_(self) -> str:
        return as_html(*self._sections())


class WorldModel(Simulator):
    """The world of a problem's models. Their rules are data, so that all share compiled code."""

    calls_python = False

    def __init__(self, problem: Problem, dependent: bool) -> None:
        self.problem, self.dependent = problem, dependent
        self.horizon, self.discount = _time(problem)
        self.horizon = (
            min(self.horizon, SMOOTH_HORIZON) if Inputs(problem).real.any() else self.horizon
        )
        facts = problem.to_dict() | {"environment": [self.horizon, dependent]}
        self.digest = hashlib.sha256(json.dumps(facts).encode()).hexdigest()[:16]

    @property
    def computation(self) -> tuple:
        return (self.digest,)

    def obstacles(self) -> list[str]:
        return []

    def state_bytes(self) -> int:
        return 4 * len(self.problem.sizes)

    def given(self, parameters: tuple[ModelParameters, jax.Array]) -> "WorldModel":
        """`parameters` are the rules, and the bonus for a value that no real step has reached."""
        (given, bonus), world = parameters, copy.copy(self)
        model = Model(self.problem, given)
        model._elsewhere = ELSEWHERE

        def transition(state: jax.Array, action: jax.Array, noise: jax.Array) -> Stepped:
            after, reward, ended = model.transition(state, action, noise)
            seen = take(given.seen, arange(len(after)), rules.cells(given.limits, after, jnp))
            return after, reward + bonus / (1 + seen.min().astype(jnp.float32) / FAMILIAR), ended

        def view(state: jax.Array) -> View:
            codes = self.problem.derivation.summed(model.observe(state), jnp)
            return View(codes, model.legal_actions(state))

        vars(world).update(
            reset=model.reset,
            noise=model.noise,
            transition=transition,
            view=view,
            masks=model._masks_at,
            clipped=lambda _: None,
            truncated=lambda _: None,
            values=None,
        )
        return world
