"""A learned policy: it acts, gives its Q-values, and explains them."""

import functools
import html
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Self, cast

import jax
import jax.numpy as jnp
import numpy as np
import numpy.typing as npt

from .._backend.devices import Placement, program
from .._backend.keys import Keys, one_key
from .._backend.pytrees import Array, is_traced, lane
from ..analysis import checks, ranking
from ..analysis.arena import Arena, best_legal, greedy_by, sample
from ..analysis.checks import Checks
from ..analysis.ranking import MOST_STATES
from ..analysis.trees import simplifying
from ..envs.base import Variable, whole
from ..experience.evaluation import Scores
from ..experience.python_envs import AnyEnvironment
from ..experience.rollouts import States
from ..features.active import Active
from ..features.base import Features, Snapshot, Table
from ..features.conditions.table import Conditions, ConditionTable
from ..features.initial import offsets
from ..policy import export
from ..policy import tree as trees
from ..policy.matching import match
from ..report.listing import Listing, printable
from ..saving import archive, snapshots
from ..saving.archive import PathLike
from ..settings import Plain
from ..spaces.actions import Action
from ..spaces.choice import choose_action
from ..spaces.forms import Observation
from ..spaces.observations import INVALID
from ..spaces.problem import Problem

if TYPE_CHECKING:
    import pandas

BATCHES, CHUNK = (8, 128, 4096), 1 << 16  # rows: few shapes to compile; what is held at once
Where = AnyEnvironment | Observation
"""An environment, or a batch of observations. None stands for the log that a policy is from."""


@jax.jit
def _look(table: Table, weights: jax.Array, obs: jax.Array) -> tuple[Active, jax.Array]:
    return table.look(weights, obs)


def _q_values(table: Table, weights: jax.Array, obs: jax.Array) -> jax.Array:
    return jax.vmap(table.look, (None, 0))(weights, obs)[1]


class Policy:
    """One seed's features and weights.

    `predict` takes observations as the environment gives them. `act`, `q_values` and `explain`
    take one integer a variable.
    """

    kind = "policy"  # in a file

    def __init__(
        self,
        problem: Problem,
        table: Table,
        weights: Array,
        settings: Features | None = None,
        states: States | None = None,
    ) -> None:
        """`settings` are those that made the table, and `states` some of a log that it is from."""
        self.problem, self._settings, self._states = problem, settings, states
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
        """Each feature as a tuple of initial features, which are numbered variable by variable.

        A condition that allows several values of a variable lists them all.
        """
        first = offsets(self.problem.sizes).tolist()
        return [
            tuple(first[d] + x for d, ok in each.items() for x in ok[1:].nonzero()[0].tolist())
            for each in map(self._table.conditions, range(self._table.count))
        ]

    def name(self, feature: int) -> str:
        """Such as `uav0.location=target ∧ uav1.location=relay`."""
        feature = whole("feature", feature, 0, int(self._table.count) - 1)
        return self._table.describe(feature, self.variables)

    def parents(self, feature: int) -> tuple[int, ...]:
        """The features that this one was made from, if any."""
        return self._table.origin(whole("feature", feature, 0, int(self._table.count) - 1))[0]

    def _look(self, obs: npt.ArrayLike) -> tuple[Active, np.ndarray]:
        return jax.device_get(_look(*self._on_device, self.problem.observations.own_codes(obs)))

    def q_values(self, obs: npt.ArrayLike) -> np.ndarray:
        """Q(s, ·), for legal and illegal actions alike."""
        return self._look(obs)[1]

    @functools.cached_property
    def _batch(self) -> Callable[[np.ndarray], jax.Array]:
        placement = Placement.on(jax.local_devices()[:1], self._table.is_simple)
        model = placement.put(lane((self._table, self._weights), None))
        return functools.partial(program(placement, _q_values, ()), *model)

    def __getstate__(self) -> dict:
        return {name: value for name, value in vars(self).items() if name != "_batch"}

    def q_table(self, obs: Array) -> np.ndarray:
        """[row, action], for checked observations `[row, variable]`."""
        size = next((n for n in BATCHES if len(obs) <= 4 * n), BATCHES[-1])
        padded = np.zeros((-(-len(obs) // size), 1, size, obs.shape[1]), np.int32)
        padded.reshape(-1, obs.shape[1])[: len(obs)] = obs
        parts = [np.asarray(self._batch(rows))[0] for rows in padded]
        return np.concatenate([np.zeros((0, len(self.action_names)), "f4"), *parts])[: len(obs)]

    @property
    def own_actions(self) -> list:
        """The actions in the environment's own form."""
        return self.problem.actions.values.tolist()

    def encode(self, observation: Observation) -> np.ndarray:
        """What `predict` takes, as the integers that `act`, `q_values` and `explain` take."""
        obs, _, shape = self.problem.read(observation)
        return np.asarray(obs).reshape(*shape, obs.shape[1])

    def predict(self, observation: Observation, legal: npt.ArrayLike | None = None) -> Action:
        """The best legal action in the environment's own form, or an array of them for a batch.

        `observation` is as the environment gives it, or a dict or a DataFrame by name. Ties go to
        the lowest action. Under `jit` or `vmap` nothing can raise, and a faulty row gets -1.
        """
        obs, mask, shape = self.problem.read(observation, legal)
        if not is_traced((obs, mask)):
            chunks = (np.s_[i : i + CHUNK] for i in range(0, len(obs) or 1, CHUNK))
            actions = [best_legal(self.q_table(obs[c]), np.asarray(mask[c])) for c in chunks]
            return self.problem.actions.own(np.concatenate(actions), shape)
        q = jnp.where(
            mask, _q_values(self.table, self._on_device[1], jnp.maximum(obs, -1)), -jnp.inf
        )
        sound = (obs != INVALID).all(1) & mask.any(1)
        return self.problem.actions.own(jnp.where(sound, q.argmax(1), -1), shape)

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
        q, legal = self.q_values(obs), self.problem.actions.checked_mask(legal)
        if key is None:
            return int(best_legal(q, legal))
        return int(choose_action(key, jax.numpy.asarray(q), jax.numpy.asarray(legal)))

    def _weight_columns(self, weights: np.ndarray, actions: Iterable[int]) -> dict[str, np.ndarray]:
        names = self.action_names
        unique = len(set(names)) == len(names)
        return {f"Q[{names[a] if unique else a}]": weights[:, a] for a in actions}

    def explain(
        self, obs: npt.ArrayLike, legal: npt.ArrayLike | None = None, *, actions: int | None = None
    ) -> Listing:
        """Each active feature's share of the legal Q-values, best action first, and their total."""
        features, names, shares = self._shares(self.problem.observations.own_codes(obs))
        q, allowed = shares[-1], np.flatnonzero(self.problem.actions.checked_mask(legal))
        best = allowed[np.argsort(-q[allowed], kind="stable")][:actions]
        counted = sum(feature is not None for feature in features)
        order = np.argsort(-abs(shares[:counted, best[0]]), kind="stable").tolist()
        order += range(counted, len(shares))
        columns = self._weight_columns(shares[order], best)
        return Listing(
            {"feature": [features[i] for i in order]}
            | columns
            | {"name": [names[i] for i in order]}
        )

    def _shares(self, obs: np.ndarray) -> tuple[list, list[str], np.ndarray]:
        """The active features, their names and their shares of Q. The total comes last."""
        (index, value), q = self._look(obs)
        shares = (self._weights[index] * (1 if value is None else value[:, None]))[index >= 0]
        features = index[index >= 0].tolist()
        names = [self.name(f) if f < self._table.count else "(unseen state)" for f in features]
        if rest := float(self._table.raised(jnp.float32(0), jnp.asarray(obs))):
            shares = np.vstack([shares, np.full(len(q), rest)])
            features, names = [*features, None], [*names, "(absent variables)"]
        return [*features, None], [*names, "total"], np.vstack([shares, q])

    def why(
        self, observation: Observation, legal: npt.ArrayLike | None = None, *, top: int = 8
    ) -> Listing:
        """What puts the best action ahead of the next, for one observation of `predict`'s."""
        obs, mask, shape = self.problem.read(observation, legal)
        if shape:
            raise ValueError(f"why explains one observation, not a batch of the shape {shape}")
        return self.margins(States(np.asarray(obs[0]), np.asarray(mask[0])), top)

    def margins(self, state: States, top: int) -> Listing:
        """`why`, for a checked state."""
        _, names, shares = self._shares(np.asarray(state.obs))
        allowed = np.flatnonzero(state.legal)
        best = allowed[np.argsort(-shares[-1, allowed], kind="stable")][:2]
        first, second = (self.action_names[a] for a in best[[0, -1]])
        if len(best) == 1:
            return Listing({"action": [first], "because": ["no other action is legal"]})
        leads = shares[:, best[0]] - shares[:, best[1]]
        order = np.argsort(-abs(leads[:-1]), kind="stable")
        shown, rest = np.split(order, [whole("top", top)])
        rows = [(leads[i], names[i]) for i in shown]
        rows += [(leads[rest].sum(), f"{len(rest)} other features")] * bool(len(rest))
        values, texts = zip(*rows, (leads[-1], "total"), strict=True)
        return Listing({f"{first} over {second}": np.array(values), "because": texts})

    def visited(
        self, env: Where = None, key: Keys | None = None, most: int = MOST_STATES
    ) -> States:
        """Checked states, in a random order: of this policy's episodes, or else of those given."""
        if is_environment(env):
            states = Arena(self.problem, env, key).play(greedy_by(self.q_table), 100).visited
        elif env is not None:
            states = States._make(self.problem.read(env)[:2])
        elif (states := self._states) is None:  # type: ignore[assignment]
            raise ValueError("give env: the environment, or a batch of its observations")
        if not len(states.obs):
            raise ValueError("the batch of observations is empty")
        return sample(states, most, np.random.default_rng(one_key(key)))

    def rank_features(
        self, env: Where = None, key: Keys | None = None, *, top: int | None = 15
    ) -> Listing:
        """The features by the share of decisions that would change without them.

        `costs` is the Q that those changes lose, per state, and `active` the share of the states
        in which a feature is active. It `favours` one action most, among those that are chosen.
        """
        states, own = self.visited(env, key), self.weights
        effects = own - self._table.inherited(own)
        found = ranking.of_features(self.table, effects, self.q_table, states)
        rows = found.order()[: top and whole("top", top)]
        used = np.unique(best_legal(self.q_table(states.obs), np.asarray(states.legal)))
        return Listing(
            {"feature": rows}
            | {name: column[rows] for name, column in found._asdict().items()}
            | {"favours": [self.action_names[a] for a in used[effects[rows][:, used].argmax(1)]]}
            | {"name": [self.name(int(row)) for row in rows]}
        )

    def rank_variables(self, env: Where = None, key: Keys | None = None) -> Listing:
        """The variables by the share of decisions that change if their values are shuffled."""
        found = ranking.of_variables(self.q_table, self.visited(env, key))
        rows = found.order()
        names = [self.variables[row].name for row in rows]
        return Listing(
            {"variable": names, "changes": found.changes[rows], "costs": found.costs[rows]}
        )

    def check(
        self,
        env: AnyEnvironment,
        key: Keys | None = None,
        *,
        baselines: Mapping[str, Callable] | Callable | None = None,
        episodes: int = 100,
    ) -> Checks:
        """The return beside a random policy's and those of `baselines`, on the same episodes.

        A baseline is a function of an observation, and of the legal actions if it takes two
        arguments. It has the forms of `predict`.
        """
        if callable(baselines):
            baselines = {getattr(baselines, "__name__", "baseline"): baselines}
        arena, episodes = Arena(self.problem, env, key), whole("episodes", episodes, 2)
        return checks.of_policy(self.q_table, arena, baselines or {}, episodes, self.kind != "tree")

    def simplify(
        self,
        env: Where = None,
        key: Keys | None = None,
        leaves: int | None = None,
        *,
        episodes: int = 200,
    ) -> "Tree":
        """A decision tree with at most so many `leaves`; by default the smallest that loses little.

        Each tree is tried on about so many `episodes`, or on more if they are short.
        """
        Conditions().fitted(self.variables, 0)  # Refuses too many values.
        leaves = leaves if leaves is None else whole("leaves", leaves, 1, simplifying.MAX_LEAVES)
        if is_environment(env):
            arena, episodes = Arena(self.problem, env, key), whole("episodes", episodes, 2)
            found = simplifying.in_environment(self.problem, self.q_table, arena, leaves, episodes)
        else:
            states, sizes = self.visited(env, key, CHUNK), [leaves] if leaves else simplifying.SIZES
            found = simplifying.on_states(self.problem, self.q_table, states, one_key(key), sizes)
        tree = Tree(self.problem, found.table, found.weights, found.features, self._states)
        tree.sizes = Listing.from_rows(found.sizes)
        return tree

    def _lines(self) -> Iterator[str]:
        kind = type(self._settings or self._table).__name__
        return export.rules(self.problem, self._table, self._weights, kind)

    def export(self, path: PathLike) -> None:
        """Write one Python file with a `predict` that needs only the standard library."""
        text = export.source(self.problem, self._lines())
        with archive.atomic(path) as file:
            file.write(text.encode())

    def _facts(self) -> Plain:
        return {}

    def save(self, path: PathLike) -> None:
        """Write a small file, from which `ifdd.load` gives this policy."""
        if (settings := self._settings) is None:
            raise ValueError("this policy was put together by hand; give it `settings` to save it")
        if settings.has("on_device"):  # The candidates stay behind.
            settings = settings.replace(on_device=False)
        model = snapshots.flatten(self._table, "model.table") | {"model.weights": self._weights}
        table = snapshots.read_table(settings, self.problem, model)
        arrays = snapshots.flatten({"model": {"table": table, "weights": self._weights}})
        header = {"kind": self.kind, "agent": settings.to_dict(), "problem": self.problem.to_dict()}
        archive.write(path, header | self._facts(), lane(arrays, None))

    @classmethod
    def from_saved(cls, header: Plain, saved: Snapshot) -> Self:
        problem, settings = (
            Problem.from_dict(header["problem"]),
            Features.from_dict(header["agent"]),
        )
        table = snapshots.read_table(settings, problem, lane(saved, 0), 0)
        if saved["model.weights"].shape != (1, table.capacity, len(problem.action_names)):
            raise archive.Damaged("its header does not fit its weights")
        return cls(problem, snapshots.reindexed(table), saved["model.weights"][0], settings)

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
        """Refuse an environment whose `observe` and actions do not mean what this policy's do."""
        found = match(self.problem, env, rebin=False)
        if any(list(order) != sorted(order) for order in found[1:3]) or found.values:
            raise ValueError(
                "the environment has the policy's variables or actions in another order"
            )

    def evaluate(
        self, env: AnyEnvironment, key: jax.Array | None = None, *, episodes: int = 100
    ) -> Scores:
        """The `returns`, `discounted_returns` and `lengths` of greedy episodes, one value each.

        Variables and actions are matched by name, and an adapter takes on the policy's bins.
        """
        return Arena(self.problem, env, key).scores(self.table, self._weights, episodes)


def is_environment(env: Where) -> bool:
    return not hasattr(env, "keys") and (hasattr(env, "variables") or hasattr(env, "action_space"))


class Tree(Policy):
    """A policy that is a decision tree. A leaf ranks actions, and the first legal one is taken."""

    kind = "tree"
    sizes = Listing({})  # what `simplify` measured, for each size that it tried

    @property
    def root(self) -> trees.Node:
        return trees.nodes(cast(ConditionTable, self._table), self._weights, self.variables)

    @property
    def leaves(self) -> int:
        return (int(self._table.count) + 1) // 2

    def to_text(self) -> str:
        """The tree alone."""
        return "\n".join(trees.lines(self.root, self.action_names))

    def __repr__(self) -> str:
        return printable(f"{self.to_text()}\n\n{self.sizes.to_text()}")

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(self.to_text())}</pre>{self.sizes._repr_html_()}"

    def _lines(self) -> Iterator[str]:
        return export.branches(self.problem, self.root)

    def _facts(self) -> Plain:
        return {"sizes": self.sizes.columns}

    @classmethod
    def from_saved(cls, header: Plain, saved: Snapshot) -> Self:
        tree = super().from_saved(header, saved)
        tree.sizes = Listing.from_saved(header["sizes"])
        return tree
