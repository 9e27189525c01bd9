"""`Actor`: a policy at work in an episode, or in a batch of them."""

from types import ModuleType

import jax
import jax.numpy as jnp
import numpy as np
import numpy.typing as npt

from .._backend.pytrees import Array, is_traced, lane
from ..analysis import explaining
from ..envs.base import whole
from ..experience.steps import View
from ..report.listing import Listing
from ..spaces.actions import Action
from ..spaces.forms import Observation
from ..spaces.observations import Encoded
from ..spaces.problem import Rows
from .decisions import Decisions


class Actor:
    """What `policy.actor()` returns. It holds the episode's past, so that the policy need not.

    Each call of `predict` is the next step, until `reset`. `init` and `step` are the pure form,
    for `jit`, `vmap` and `scan`. If the policy has no memory, the past is empty.
    """

    def __init__(self, policy: Decisions) -> None:
        self.policy = self._acts_for = policy
        self._past: Array | None = None
        self._latest: View | None = None  # the states of the last call, with their memories

    def init(self, shape: int | tuple[int, ...] = ()) -> np.ndarray:
        """The past of an episode that is about to start, or of a batch of them with this shape."""
        own, batch = self.policy.problem.derivation, np.broadcast_shapes(shape)
        steps = (own.depth + 1) * self.policy.has_memory
        return np.full((*batch, steps, len(own.observed) + 1), np.nan, np.float32)

    def step(
        self, past: Array, observation: Observation, legal: Observation = None
    ) -> tuple[Action, Array]:
        """The action of `predict`, and the past after it. The actor itself does not change."""
        if not self.policy.has_memory:
            return self.policy.predict(observation, legal), past
        rows = self.policy.problem.read(observation, legal)
        chosen, past, _ = self._decided(past, rows, observation)
        return self.policy.problem.actions.own(chosen, rows.shape), past

    def _decided(
        self, past: Array, rows: Rows, observation: Observation, key: jax.Array | None = None
    ) -> tuple[Array, Array, View]:
        """The numbers of the actions, the past after them, and the states with their memories."""
        policy, own = self.policy, self.policy.problem.derivation
        if np.shape(past) != self.init(rows.shape).shape:
            raise ValueError(
                f"the observations have the batch shape {rows.shape}, but the episodes under way "
                f"{np.shape(past)[:-2]}. Keep a row for each, with reset(ended) for those that "
                "start anew, or give each episode an actor of its own"
            )
        xp: ModuleType = jnp if is_traced((past, rows[:2])) else np
        obs, flat = xp.maximum(rows.obs, -1), xp.asarray(past).reshape(-1, *past.shape[-2:])
        values = own.values(obs, policy.problem.observations.numbers(observation, xp), xp)
        flat = xp.where(xp.isnan(flat), own.begun(values, xp), flat)
        states = View(own.completed(obs, values, flat, xp), rows.legal)
        if key is not None:
            chosen: Array = np.array([policy.best(lane(states, 0), key)])
        else:
            chosen = policy.choose(states) if xp is np else policy.choose_traced(states, rows.obs)
        return chosen, own.moved(flat, values, chosen, xp).reshape(past.shape), states

    def _moved(self, rows: Rows, observation: Observation, key: jax.Array | None = None) -> Array:
        if is_traced((rows[:2], key)):
            raise ValueError(
                "under jit or vmap an actor cannot keep its past; begin with past = actor.init(), "
                "and call action, past = actor.step(past, observation)"
            )
        past = self.init(rows.shape) if self._past is None else self._past
        chosen, self._past, states = self._decided(past, rows, observation, key)
        self._latest = View(states.obs, np.array(states.legal))
        return chosen

    def predict(self, observation: Observation, legal: Observation = None) -> Action:
        """`Policy.predict`, as the next step of the episode, or of each in a batch."""
        if not self.policy.has_memory:
            return self.policy.predict(observation, legal)
        rows = self.policy.problem.read(observation, legal)
        return self.policy.problem.actions.own(self._moved(rows, observation), rows.shape)

    def act(
        self, obs: npt.ArrayLike, legal: Observation = None, *, key: jax.Array | None = None
    ) -> int:
        """`Policy.act`, as the next step of the episode."""
        if not self.policy.has_memory:
            return self.policy.act(obs, legal, key=key)
        problem = self.policy.problem
        codes, mask = problem.observations.own_codes(obs), problem.actions.checked_mask(legal)
        exact = obs if isinstance(obs, Encoded) else None
        return int(self._moved(Rows(codes[None], mask[None], ()), exact, key)[0])

    def reset(self, ended: npt.ArrayLike | None = None) -> None:
        """Forget the episode, as a new one starts. For a batch, flag the rows that have `ended`."""
        if ended is None or self._past is None:
            self._past = self._latest = None
            return
        batch, flags = self._past.shape[:-2], np.asarray(ended)
        if flags.size != np.prod(batch) or not np.isin(flags, (0, 1)).all():
            raise ValueError(f"ended must have a flag for each of the episodes, {batch} in shape")
        self._past = np.where(flags.reshape(*batch, 1, 1), self.init(batch), self._past)

    def _state(self, codes: np.ndarray, row: int | None) -> View:
        """That of the latest decision, which must have been for these observed codes."""
        states = self._latest
        if states is not None and row is None and len(states.obs) > 1:
            raise ValueError("the latest decisions were a batch's; give row=, the episode's number")
        state = states and lane(states, whole("row", row or 0, 0, len(states.obs) - 1))
        if state is None or not np.array_equal(state.obs[: len(codes)], codes):
            raise ValueError(
                "an actor with a memory explains its latest decision; call predict with this "
                "observation first"
            )
        return state

    def why(
        self,
        observation: Observation,
        legal: Observation = None,
        *,
        top: int = 8,
        row: int | None = None,
    ) -> Listing:
        """`Policy.why`. With a memory, it is of the action that was just taken for `observation`.

        The legal actions are then those of that call. In a batch, `row` says which episode it is.
        """
        if not self.policy.has_memory:
            return self.policy.why(observation, legal, top=top)
        obs, shape = self.policy.problem.observations.read(observation)
        if shape:
            raise ValueError(f"why explains one observation, not a batch of the shape {shape}")
        return self.policy.margins(self._state(np.asarray(obs[0]), row), top)

    def explain(
        self, obs: npt.ArrayLike, legal: Observation = None, *, actions: int | None = None
    ) -> Listing:
        """`Policy.explain`. With a memory, it is of the latest decision, as for `why`."""
        if not self.policy.has_memory:
            return self.policy.explain(obs, legal, actions=actions)
        state = self._state(self.policy.problem.observations.own_codes(obs), None)
        return explaining.explain(self.policy, state, actions)

    def q_values(self, obs: npt.ArrayLike) -> np.ndarray:
        """`Policy.q_values`. With a memory, they are those of the latest decision."""
        if not self.policy.has_memory:
            return self.policy.q_values(obs)
        state = self._state(self.policy.problem.observations.own_codes(obs), None)
        return self.policy.at(state.obs)[1]
