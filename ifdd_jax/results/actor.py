"""`Actor`: a policy at work in an episode, or in a batch of them."""

from types import ModuleType

import jax
import jax.numpy as jnp
import numpy as np
import numpy.typing as npt

from .._backend.pytrees import Array, is_traced, lane
from ..analysis import explaining
from ..envs.base import whole
from ..experience.choosing import nearest
from ..experience.steps import View
from ..policy.linear import LinearPolicy
from ..report.listing import Listing
from ..spaces.actions import Action, Legal, within
from ..spaces.choice import choose_action
from ..spaces.forms import Observation
from ..spaces.observations import Encoded
from ..spaces.problem import Rows


class Actor:
    """What `policy.actor()` returns. It holds the episode's past, so that the policy need not.

    Each call of `predict` is the next step, until `reset`. `init` and `step` are the pure form,
    for `jit`, `vmap` and `scan`. If the policy has no memory, the past is empty.
    """

    def __init__(self, policy: LinearPolicy) -> None:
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
        _, levels, past = self._decided(past, rows, observation)
        return within(self.policy.problem.actions.from_levels(levels, rows.shape), legal), past

    def _decided(
        self, past: Array, rows: Rows, observation: Observation, key: jax.Array | None = None
    ) -> tuple[View, Array, Array]:
        """The states with their memories, `levels[row, head]`, and the past after those."""
        policy, own = self.policy, self.policy.problem.derivation
        if np.shape(past) != self.init(rows.shape).shape:
            raise ValueError(
                f"the observations have the batch shape {rows.shape}, but the episodes under way "
                f"{np.shape(past)[:-2]}. Keep a row for each, with reset(ended) for those that "
                "start anew, or give each episode an actor of its own"
            )
        xp: ModuleType = jnp if is_traced(past) else rows.xp
        obs, flat = xp.maximum(rows.obs, -1), xp.asarray(past).reshape(-1, *past.shape[-2:])
        values = own.values(obs, policy.problem.observations.numbers(observation, xp), xp)
        flat = xp.where(xp.isnan(flat), own.begun(values, xp), flat)
        states, levels = self._chosen(
            own.completed(obs, values, flat, xp), rows._replace(xp=xp), key
        )
        return (
            states,
            levels,
            own.moved(flat, values, xp.round(levels[:, 0]), xp).reshape(past.shape),
        )

    def _chosen(self, obs: Array, rows: Rows, key: jax.Array | None) -> tuple[View, Array]:
        """`decide`. Given a key, ties between the actions of a single head are broken at random."""
        states, levels = self.policy.decide(obs, rows)
        if key is None or len(self.policy.heads) > 1:
            return states, levels
        q = self.policy.at(states.obs[0])[1]
        return states, np.array([[choose_action(key, jnp.asarray(q), states.legal[0])]])

    def _moved(self, rows: Rows, observation: Observation, key: jax.Array | None = None) -> Array:
        if rows.xp is not np or is_traced(key):
            raise ValueError(
                "under jit or vmap an actor cannot keep its past; begin with past = actor.init(), "
                "and call action, past = actor.step(past, observation)"
            )
        past = self.init(rows.shape) if self._past is None else self._past
        states, levels, self._past = self._decided(past, rows, observation, key)
        self._latest = View(states.obs, np.array(states.legal))
        return levels

    def predict(self, observation: Observation, legal: Observation = None) -> Action:
        """`Policy.predict`, as the next step of the episode, or of each in a batch."""
        if not self.policy.has_memory:
            return self.policy.predict(observation, legal)
        rows = self.policy.problem.read(observation, legal)
        levels = self._moved(rows, observation)
        return within(self.policy.problem.actions.from_levels(levels, rows.shape), legal)

    def _rows(self, obs: npt.ArrayLike, legal: Legal) -> Rows:
        return Rows(self.policy.problem.observations.own_codes(obs)[None], legal, ())

    def act(
        self, obs: npt.ArrayLike, legal: Observation = None, *, key: jax.Array | None = None
    ) -> int:
        """`Policy.act`, as the next step of the episode."""
        policy, actions = self.policy, self.policy.problem.actions
        rows = self._rows(obs, actions.legal_of_joint(actions.joint.checked_mask(legal)[None]))
        if policy.has_memory:
            levels = self._moved(rows, obs if isinstance(obs, Encoded) else None, key)
        else:
            _, levels = self._chosen(policy.completed(rows.obs), rows, key)
        return int(np.ravel_multi_index(tuple(nearest(np.asarray(levels[0]))), actions.heads.sizes))

    def reset(self, ended: npt.ArrayLike | None = None) -> None:
        """Forget the episode, as a new one starts. For a batch, flag the rows that have `ended`."""
        if ended is None or self._past is None:
            self._past = self._latest = None
            return
        batch, flags = self._past.shape[:-2], np.asarray(ended)
        if flags.size != np.prod(batch) or not np.isin(flags, (0, 1)).all():
            raise ValueError(f"ended must have a flag for each of the episodes, {batch} in shape")
        self._past = np.where(flags.reshape(*batch, 1, 1), self.init(batch), self._past)

    def _state(self, rows: Rows, row: int | None = None) -> View:
        """One decided state. With a memory, that of the latest decision, which must be the same."""
        if rows.shape:
            raise ValueError(f"why explains one observation, not a batch of the shape {rows.shape}")
        if not self.policy.has_memory:
            return lane(self.policy.decide(self.policy.completed(rows.obs), rows)[0], 0)
        states, codes = self._latest, rows.obs[0]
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
        state = self._state(rows := self.policy.problem.read(observation, legal), row)
        if not self.policy.is_linear:
            return self.policy.reasons(state, np.asarray(self.policy.values_of(rows)), top)
        return explaining.margins(self.policy, state, top)

    def explain(
        self, obs: npt.ArrayLike, legal: Observation = None, *, actions: int | None = None
    ) -> Listing:
        """`Policy.explain`. With a memory, it is of the latest decision, as for `why`."""
        rows = self._rows(obs, self.policy.problem.actions.legal_by_number(legal))
        return explaining.explain(self.policy, self._state(rows), actions)

    def q_values(self, obs: npt.ArrayLike) -> np.ndarray:
        """`Policy.q_values`. With a memory, they are those of the latest decision."""
        problem = self.policy.problem
        state = self._state(self._rows(obs, problem.actions.legal(None, ())))
        return self.policy.q_of_joint(state.obs[: len(problem.sizes)])
