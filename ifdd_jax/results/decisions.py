"""A policy in one state at a time: its action, its Q-values, and the reasons for them."""

import copy

import jax
import numpy as np
import numpy.typing as npt

from ..analysis import explaining
from ..experience.steps import View
from ..policy.linear import LinearPolicy
from ..report.listing import Listing
from ..spaces.choice import best_legal, choose_action
from ..spaces.forms import Observation
from ..spaces.observations import Encoded


class Decisions(LinearPolicy):
    """The methods of `Policy` that an `Actor` has too. With a memory, they refuse."""

    def _state(self, obs: npt.ArrayLike, legal: npt.ArrayLike | None = None) -> View:
        codes = self.completed(self.problem.observations.own_codes(obs))
        return View(codes, self.problem.actions.checked_mask(legal))

    def q_values(self, obs: npt.ArrayLike) -> np.ndarray:
        """Q(s, ·), for legal and illegal actions alike."""
        return self.at(self._state(obs).obs)[1]

    @property
    def own_actions(self) -> list:
        """The actions in the environment's own form."""
        return self.problem.actions.each_own()

    def encode(self, observation: Observation) -> np.ndarray:
        """What `predict` takes, as the integers that `act`, `q_values` and `explain` take."""
        obs, _, shape = self.problem.read(observation)
        codes = np.asarray(obs).reshape(*shape, obs.shape[1])
        exact = self.has_memory and not shape  # A change is finer than the bins.
        return (
            Encoded.of(codes, copy.deepcopy(observation), self.problem.observations.variables)
            if exact
            else codes
        )

    def active(self, obs: npt.ArrayLike) -> list[int]:
        """The features that are active in a state."""
        index = self.at(self._state(obs).obs)[0].index.tolist()
        return sorted(feature for feature in index if 0 <= feature < self.model[0].count)

    def act(
        self,
        obs: npt.ArrayLike,
        legal: npt.ArrayLike | None = None,
        *,
        key: jax.Array | None = None,
    ) -> int:
        """The best legal action. Ties go to the lowest, or are broken at random given a `key`."""
        return self.best(self._state(obs, legal), key)

    def best(self, state: View, key: jax.Array | None) -> int:
        """`act`, for a checked state."""
        q, legal = self.at(state.obs)[1], state.legal
        return int(best_legal(q, legal) if key is None else choose_action(key, q, legal))  # type: ignore[arg-type]

    def explain(
        self, obs: npt.ArrayLike, legal: npt.ArrayLike | None = None, *, actions: int | None = None
    ) -> Listing:
        """Each active feature's share of the legal Q-values, best action first, and their total."""
        return explaining.explain(self, self._state(obs, legal), actions)

    def why(
        self, observation: Observation, legal: npt.ArrayLike | None = None, *, top: int = 8
    ) -> Listing:
        """What puts the best action ahead of the next, for one observation of `predict`'s."""
        obs, mask, shape = self.problem.read(observation, legal)
        if shape:
            raise ValueError(f"why explains one observation, not a batch of the shape {shape}")
        return self.margins(View(self.completed(np.asarray(obs))[0], mask[0]), top)

    def margins(self, state: View, top: int) -> Listing:
        """`why`, for a checked state."""
        return explaining.margins(self, state, top)
