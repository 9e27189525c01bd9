"""A learned policy: it acts, gives its Q-values, and explains them."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

import jax
import numpy as np
import numpy.typing as npt

from .. import status
from .._backend.devices import Placement, program
from .._backend.keys import one_key
from .._backend.pytrees import Array
from ..envs.base import Variable, whole
from ..envs.check import check_attributes, check_shapes
from ..episodes import python_envs
from ..episodes.evaluation import MAX_EPISODES, Scores, evaluate_each
from ..episodes.python_envs import AnyEnvironment, PythonEnvironment
from ..episodes.simulator import Simulator
from ..features.active import Active
from ..features.base import Table
from ..features.initial import offsets
from ..learning.exploration import choose_action
from ..problem import Problem
from .listing import Listing

if TYPE_CHECKING:
    import pandas


@jax.jit
def _look(table: Table, weights: jax.Array, obs: jax.Array) -> tuple[Active, jax.Array]:
    return table.look(weights, obs)


class Policy:
    """One seed's features and weights. Observations have one integer a variable."""

    def __init__(self, problem: Problem, table: Table, weights: Array) -> None:
        self.problem = problem
        self._table, self._weights = jax.tree.map(np.array, (table, weights))
        self._on_device = jax.device_put((self._table, self._weights))

    @property
    def variables(self) -> tuple[Variable, ...]:
        return self.problem.variables

    @property
    def action_names(self) -> tuple[str, ...]:
        return self.problem.action_names

    @property
    def table(self) -> Table:
        """The features, for `ifdd.activate`."""
        return self._on_device[0]

    @property
    def weights(self) -> np.ndarray:
        """[feature, action]"""
        return self._weights[: self._table.count].copy()

    @property
    def features(self) -> list[tuple[int, ...]]:
        """Each feature as a tuple of initial features, which are numbered variable by variable."""
        first = offsets(self.problem.sizes)
        rows = (self._table.values(feature) for feature in range(self._table.count))
        return [tuple((first + row)[row >= 0].tolist()) for row in rows]

    def name(self, feature: int) -> str:
        """Such as `uav0.location=target ∧ uav1.location=relay`."""
        feature = whole("feature", feature, 0, int(self._table.count) - 1)
        return self._table.describe(feature, self.variables)

    def parents(self, feature: int) -> tuple[int, ...]:
        """The two features that were joined to make this one, if any."""
        return self._table.origin(whole("feature", feature, 0, int(self._table.count) - 1))[0]

    def _look(self, obs: npt.ArrayLike) -> tuple[Active, np.ndarray]:
        return jax.device_get(_look(*self._on_device, self.problem.observation(obs)))

    def q_values(self, obs: npt.ArrayLike) -> np.ndarray:
        """Q(s, ·), for legal and illegal actions alike."""
        return self._look(obs)[1]

    def active(self, obs: npt.ArrayLike) -> list[int]:
        """The features that are active in a state."""
        return sorted(f for f in self._look(obs)[0].index.tolist() if 0 <= f < self._table.count)

    def act(
        self,
        obs: npt.ArrayLike,
        legal: npt.ArrayLike | None = None,
        *,
        key: jax.Array | None = None,
    ) -> int:
        """The best legal action. Ties go to the lowest, or are broken at random given a `key`."""
        q, legal = self.q_values(obs), self.problem.mask(legal)
        if key is None:
            return int(np.where(legal, q, -np.inf).argmax())
        return int(choose_action(key, jax.numpy.asarray(q), jax.numpy.asarray(legal)))

    def _weight_columns(self, weights: np.ndarray, actions: Iterable[int]) -> dict[str, np.ndarray]:
        names = self.action_names
        unique = len(set(names)) == len(names)
        return {f"Q[{names[a] if unique else a}]": weights[:, a] for a in actions}

    def explain(
        self, obs: npt.ArrayLike, legal: npt.ArrayLike | None = None, *, actions: int | None = None
    ) -> Listing:
        """Each active feature's share of the legal Q-values, best action first, and their total."""
        (index, value), q = self._look(obs)
        allowed = np.flatnonzero(self.problem.mask(legal))
        best = allowed[np.argsort(-q[allowed], kind="stable")][:actions]
        phi = 1 if value is None else value[:, None]
        shares = (self._weights[index] * phi)[index >= 0]
        order = np.argsort(-abs(shares[:, best[0]]), kind="stable")
        features = index[index >= 0][order].tolist()
        names = [self.name(f) if f < self._table.count else "(unseen state)" for f in features]
        columns = self._weight_columns(np.vstack([shares[order], q]), best)
        return Listing({"feature": [*features, None]} | columns | {"name": [*names, "total"]})

    def describe(self, top: int | None = None, *, weights: bool = False) -> Listing:
        """The features by name, with their parents and the step of their discovery.

        `effect` is how far learning has moved a feature's weights from the sum of its parents', at
        the action where that is farthest: what the conjunction says that its parts do not. With
        `top`, list only that many, by effect, and conjunctions before initial features.
        `weights` adds a column for each action.
        """
        own = self.weights
        origins = [self._table.origin(feature) for feature in range(len(own))]
        change = own - self._table.inherited(own)
        action = abs(change).argmax(axis=1)
        effect = change[np.arange(len(own)), action]
        rows = np.arange(len(own))
        if top is not None:
            orphans = [not parents for parents, _ in origins]
            rows = np.lexsort((-abs(effect), orphans))[: whole("top", top)]
        columns = {
            "feature": rows,
            "parents": [origins[row][0] or None for row in rows],
            "step": [origins[row][1] for row in rows],
            "action": [self.action_names[a] for a in action[rows]],
            "weight": own[rows, action[rows]],
            "effect": effect[rows],
        }
        actions = range(own.shape[1]) if weights else ()
        # Last, since one long name would push all the columns after it off the screen.
        names = {"name": [self.name(int(row)) for row in rows]}
        return Listing(columns | self._weight_columns(own[rows], actions) | names)

    def to_dataframe(self) -> "pandas.DataFrame":
        """`describe(weights=True)` as a pandas DataFrame."""
        return self.describe(weights=True).to_dataframe()

    def __repr__(self) -> str:
        return f"Policy with {int(self._table.count):,} features\n{self.describe(10)}"

    def _repr_html_(self) -> str:
        return self.describe(10)._repr_html_()

    def check_fits(self, env: AnyEnvironment) -> None:
        """Refuse an environment with other variables or actions than this policy learned on."""
        theirs = tuple(variable.size for variable in check_attributes(env)), env.num_actions
        mine = self.problem.sizes, len(self.action_names)
        if theirs != mine:
            raise ValueError(
                f"the policy has (sizes, actions) {mine}, but the environment {theirs}"
            )

    def evaluate(
        self, env: AnyEnvironment, key: jax.Array | None = None, *, episodes: int = 100
    ) -> Scores:
        """The `returns`, `discounted_returns` and `lengths` of greedy episodes, one value each."""
        self.check_fits(env)
        keys, episodes = one_key(key)[None], whole("episodes", episodes, 1, MAX_EPISODES)
        model = jax.tree.map(lambda x: x[None], self._on_device)
        device = jax.local_devices()[:1]
        if isinstance(env, PythonEnvironment):
            instance, act = env.open(), python_envs.actor(Placement.on(device), *model)
            scores = python_envs.play(env, [instance], act, keys, episodes)
            instance.close()
        else:
            check_shapes(env)
            world = Simulator(env)
            run = program(
                Placement.on(device, world.is_simple()), evaluate_each, (world, episodes), 2
            )
            scores, faults = jax.device_get(run(keys, *model, np.int32(0), np.int32(env.horizon)))
            status.raise_faults(faults, self.variables)
        return Scores(*(x[0] for x in scores))
