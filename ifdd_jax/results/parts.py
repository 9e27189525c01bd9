"""Policies with autoregressive parts: a `Policy` or a `Tree` for each."""

import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Self, cast

import jax
import jax.numpy as jnp
import numpy as np
import numpy.typing as npt

from .._backend.keys import Keys, one_key
from .._backend.pytrees import is_traced, lane
from ..analysis import ranking
from ..analysis.evaluator import is_environment, sample
from ..analysis.ranking import MOST_STATES
from ..analysis.trees.part_trees import states_of_part
from ..experience.rollouts import PolicyInput, part_by_part
from ..experience.steps import View
from ..features.base import Features, Snapshot, Table
from ..features.conditions.table import Conditions, ConditionTable
from ..policy import export
from ..policy.linear import part_problems
from ..policy.tree import Node
from ..report.listing import Listing
from ..saving import snapshots
from ..settings import Plain
from ..spaces import part_masks
from ..spaces.actions import Action, ActionSpace
from ..spaces.forms import Observation
from ..spaces.mask_forms import Joint
from ..spaces.observations import INVALID
from ..spaces.parts import PartsSpace
from ..spaces.problem import Problem
from .policy import Policy, Tree, Where


def stacked_parts(problem: Problem, arrays: Snapshot, kind: type[Policy] = Policy) -> list[Policy]:
    """From the arrays `model.parts.*` of one seed."""
    found, weights = [], arrays["model.parts.weights"]
    settings = Conditions(max_features=weights.shape[1] - 1)
    for p, own in enumerate(part_problems(problem)):
        mine = {k.replace(".parts", ""): x[p] for k, x in arrays.items() if ".parts.table" in k}
        table = cast(ConditionTable, snapshots.read_table(settings, own, mine, 0)).reindexed(np)
        found.append(kind(own, table, weights[p, :, : len(own.actions)], settings))
    return found


class PolicyInParts(Policy):
    """`parts` has a policy for each, which sees the state and the earlier parts' levels.

    Its own features and weights are those of the state's value.
    """

    kind = "policy in parts"

    def __init__(
        self,
        problem: Problem,
        table: Table,
        weights: np.ndarray,
        settings: Features | None,
        parts: Sequence[Policy],
        states: View | None = None,
    ) -> None:
        super().__init__(problem, table, weights, settings, states)
        self._space, self._each = cast(PartsSpace, problem.actions.parts), list(parts)
        self.parts = dict(zip(self._space.names, parts, strict=True))

    @functools.cached_property
    def _joint(self) -> ActionSpace:
        return ActionSpace.jointly(self._space)

    @property
    def action_names(self) -> tuple[str, ...]:
        return self._joint.names

    @property
    def own_actions(self) -> list:
        return self._joint.each_own()

    def choose(self, states: View | PolicyInput) -> np.ndarray:
        """The level of the part whose turn it is."""
        return self._each[cast(PolicyInput, states).part].choose(states)

    def _decided(self, obs: np.ndarray, legal: Observation, shape: tuple[int, ...]) -> View:
        obs = np.asarray(self.problem.derivation.summed(obs))
        sight = PolicyInput(obs, np.ones((len(obs), 1), bool), obs.__getitem__)
        space = self._space

        def masks(chosen: np.ndarray) -> np.ndarray:
            found = part_masks.by_part(space, legal, chosen.reshape(*shape, len(space)))
            return np.asarray(found).reshape(-1, *space.exists.shape)

        dependent = part_masks.depends_on_chosen(space, legal, shape)
        return part_by_part(space, self.choose, sight, masks, dependent)

    def predict(self, observation: Observation, legal: Observation = None) -> Action:
        """`legal` has a mask for each part, or is a function from the levels so far to those."""
        problem, count = self.problem, len(self._space)
        if legal is None:
            legal = problem.actions.carried(observation, problem.observations.names)
        if hasattr(observation, "columns") or not is_traced((observation, legal)):
            obs, shape = problem.observations.read(observation)
            levels = self._decided(np.asarray(obs), legal, shape).obs[:, -count:]
            return self._space.own(levels.reshape(*shape, count))
        obs, shape = problem.observations.read(observation, jnp)
        levels, sound = jnp.full((len(obs), count), -1, jnp.int32), (obs != INVALID).all(1)
        obs = problem.derivation.summed(obs, jnp)
        for p, policy in enumerate(self._each):
            masks = part_masks.by_part(self._space, legal, levels.reshape(*shape, count), jnp)
            mask = masks[..., p, : self._space.sizes[p]].reshape(len(obs), -1)
            level = jnp.asarray(policy.predict(jnp.hstack([jnp.maximum(obs, -1), levels]), mask))
            levels, sound = levels.at[:, p].set(level), sound & (level >= 0)
        own = self._space.own(levels.reshape(*shape, count))
        return jax.tree.map(
            lambda x: jnp.where(sound.reshape(shape + (1,) * (x.ndim - len(shape))), x, -1), own
        )

    def encode(self, observation: Observation) -> np.ndarray:
        obs, shape = self.problem.observations.read(observation)
        return np.asarray(obs).reshape(*shape, obs.shape[1])

    def q_values(self, obs: npt.ArrayLike) -> np.ndarray:
        """Q of every combination, if there are few enough to list."""
        codes, joint = self._state(obs).obs, self._space.joint
        rows, q = np.hstack([np.tile(codes, (len(joint), 1)), joint]), self.at(codes)[1]
        for policy, level in zip(self._each, joint.T, strict=True):
            own = policy.q_table(rows)
            q = q + own[np.arange(len(own)), level] - own.max(1)
        return q

    def act(
        self,
        obs: npt.ArrayLike,
        legal: npt.ArrayLike | None = None,
        *,
        key: jax.Array | None = None,
    ) -> int:
        """The number of the combination that `predict` chooses, if there are few enough to list."""
        codes, legal = self.problem.observations.own_codes(obs), self._joint.checked_mask(legal)
        levels = self._decided(codes[None], Joint(legal), ()).obs[0, -len(self._space) :]
        return int(np.ravel_multi_index(tuple(levels), self._space.sizes))

    def _by_part(self, table: Callable[[Policy, int], Listing]) -> Listing:
        tables = ((name, table(policy, p)) for p, (name, policy) in enumerate(self.parts.items()))
        return Listing.from_rows([{"part": name} | row for name, rows in tables for row in rows])

    def _of_part(self, states: View, p: int) -> View:
        return states_of_part(states, self._space, p)

    def explain(
        self, obs: npt.ArrayLike, legal: npt.ArrayLike | None = None, *, actions: int | None = None
    ) -> Listing:
        """`why`, for one integer a variable."""
        return self.margins(
            lane(self._decided(self.problem.observations.own_codes(obs)[None], legal, ()), 0), 3
        )

    def why(self, observation: Observation, legal: Observation = None, *, top: int = 3) -> Listing:
        obs, shape = self.problem.observations.read(observation)
        if shape:
            raise ValueError(f"why explains one observation, not a batch of the shape {shape}")
        legal = (
            self.problem.actions.carried(observation, self.problem.observations.names)
            if legal is None
            else legal
        )
        return self.margins(lane(self._decided(np.asarray(obs), legal, ()), 0), top)

    def margins(self, state: View, top: int) -> Listing:
        def of(policy: Policy, p: int) -> Listing:
            found = policy.margins(lane(self._of_part(lane(state, None), p), 0), top)
            (title, leads), (_, because) = found.columns.items()
            alone = title == "action"
            return Listing(
                {
                    "choice": leads if alone else [title] * len(leads),
                    "lead": [None] if alone else leads,
                    "because": because,
                }
            )

        return self._by_part(of)

    def visited(self, env: Where = None, key: Keys | None = None, most: int = MOST_STATES) -> View:
        if is_environment(env):
            return super().visited(env, key, most)
        if env is None:
            obs, legal = super().visited(None, key, most)
            masks = legal.reshape(len(obs), *self._space.exists.shape)
            return self._decided(obs, masks, (len(obs),))
        obs, shape = self.problem.observations.read(env)
        legal = self.problem.actions.carried(env, self.problem.observations.names)
        return sample(
            self._decided(np.asarray(obs), legal, shape), most, np.random.default_rng(one_key(key))
        )

    def rank_features(
        self, env: Where = None, key: Keys | None = None, *, top: int | None = 3
    ) -> Listing:
        """For each part, its `top` features."""
        states = self.visited(env, key)
        return self._by_part(lambda x, p: ranking.rank_features(x, self._of_part(states, p), top))

    def rank_variables(self, env: Where = None, key: Keys | None = None) -> Listing:
        """For each part, the variables and the earlier parts that change its choices."""
        states = self.visited(env, key, MOST_STATES // 8)
        rows = self._by_part(lambda x, p: ranking.rank_variables(x, self._of_part(states, p)))
        return Listing.from_rows([row for row in rows if row["changes"]])

    def describe(self, top: int | None = None, *, weights: bool = False) -> Listing:
        """For each part, its features or its `top` ones."""
        return self._by_part(lambda policy, _: policy.describe(top, weights=weights))

    def __repr__(self) -> str:
        count = sum(len(policy.weights) for policy in self._each)
        return f"Policy of {len(self._each)} parts, with {count:,} features\n{self.describe(3)}"

    def _repr_html_(self) -> str:
        return self.describe(3)._repr_html_()

    def _lines(self) -> Iterator[str]:
        return export.in_parts(self._space, [policy._lines() for policy in self._each])

    def _arrays(self) -> Snapshot:
        width = max(self._space.sizes)
        each = [
            snapshots.flatten(x._table, "model.parts.table")
            | {
                "model.parts.weights": np.pad(
                    x._weights, ((0, 0), (0, width - x._weights.shape[1]))
                )
            }
            for x in self._each
        ]
        return snapshots.join(lane(each, None))

    @classmethod
    def from_saved(cls, header: Plain, saved: Snapshot) -> Self:
        value, arrays = Policy.from_saved(header, saved), lane(saved, 0)
        parts = stacked_parts(value.problem, arrays, Tree if issubclass(cls, Tree) else Policy)
        found = cls(value.problem, *value.model, value._settings, parts)
        if isinstance(found, Tree):
            found.sizes = Listing.from_saved(header["sizes"])
        return found


class Trees(PolicyInParts, Tree):
    """A tree for each part of the action, which may ask about the earlier parts."""

    kind = "trees"

    @classmethod
    def of(cls, problem: Problem, roots: Sequence[Node], states: View | None) -> "Trees":
        actions = ActionSpace.autoregressively(
            cast(PartsSpace, problem.actions.parts), problem.actions.logged
        )
        problem = dataclasses.replace(problem, actions=actions)
        room = max(root.leaves for root in roots)
        pairs = zip(part_problems(problem), roots, strict=True)
        trees = [Tree(own, *root.as_table(own, room)) for own, root in pairs]
        return cls(problem, *Node([0]).as_table(problem), trees, states)

    @property
    def root(self) -> Node:
        raise ValueError(
            f"each part has a tree of its own, such as parts[{self._space.names[0]!r}]"
        )

    @property
    def leaves(self) -> int:
        """Of all parts."""
        return sum(cast(Tree, tree).leaves for tree in self._each)

    def to_text(self) -> str:
        texts = (cast(Tree, tree).to_text().replace("\n", "\n    ") for tree in self._each)
        return "\n".join(
            f"{name}:\n    {text}" for name, text in zip(self.parts, texts, strict=True)
        )

    __repr__, _repr_html_ = Tree.__repr__, Tree._repr_html_
