"""`Policy` and `Tree`: a linear policy, with each analysis of it as a method."""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, ClassVar, Self, cast

import jax
import numpy as np

from .._backend.keys import Keys, one_key
from .._backend.pytrees import Array, lane
from ..analysis import checks, explaining, ranking
from ..analysis.checks import Baselines, Checks
from ..analysis.evaluator import Evaluator, is_environment, sample
from ..analysis.ranking import MET, MOST_STATES
from ..analysis.trees import part_trees, pruning, simplifying
from ..analysis.trees.budget import StepBudget
from ..envs.base import Variable, whole
from ..experience.python_envs import AnyEnvironment
from ..experience.steps import Scores, View
from ..features.base import Features, Snapshot, Table
from ..features.conditions.table import Conditions, ConditionTable
from ..features.initial import offsets
from ..policy import export
from ..policy.linear import CHUNK
from ..policy.matching import match
from ..policy.tree import Node
from ..report.listing import Listing, as_html, as_text
from ..saving import archive, snapshots
from ..saving.archive import PathLike
from ..settings import Plain
from ..spaces.forms import Observation
from ..spaces.problem import Problem
from .actor import Actor
from .decisions import Decisions

if TYPE_CHECKING:
    import pandas

Where = AnyEnvironment | Observation
"""An environment, or a batch of observations. None stands for the log that a policy is from."""


class Policy(Decisions):
    """A greedy policy that is linear in binary features: one seed's features and weights.

    It comes from `Run.policy`, `Learner.policy` or `load`, and never changes. `predict` takes
    observations as the environment gives them. `act`, `q_values` and `explain` take one integer a
    variable.
    """

    kind = "policy"  # in a file
    _kinds: ClassVar[dict[str, type]] = {}  # the subclasses, some of which come from a policy
    _met: View | None = None  # some states of the end of its learning

    def __init_subclass__(cls) -> None:
        cls._kinds.setdefault(cls.kind, cls)

    def __init__(
        self,
        problem: Problem,
        table: Table,
        weights: Array,
        settings: Features | None = None,
        states: View | None = None,
        held: pruning.HeldOut | None = None,
    ) -> None:
        """`settings` are those that made the table, and the rest is of a log that it is from."""
        super().__init__(problem, table, weights)
        self._settings, self._states, self._held = settings, states, held
        self._table, self._weights = self.model

    @property
    def variables(self) -> tuple[Variable, ...]:
        return self.problem.observations.variables

    @property
    def derived(self) -> tuple[Variable, ...]:
        """The memories and sums that it works out from its `variables`."""
        return self.problem.derived

    @property
    def action_names(self) -> tuple[str, ...]:
        return self.problem.action_names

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

    def parents(self, feature: int) -> tuple[int, ...]:
        """The features that this one was made from, if any."""
        return self._table.origin(whole("feature", feature, 0, int(self._table.count) - 1))[0]

    def actor(self) -> Actor:
        """The policy at the start of an episode, with a past of its own."""
        return Actor(self)

    def visited(self, env: Where = None, key: Keys | None = None, most: int = MOST_STATES) -> View:
        """Checked states, in a random order: of this policy's episodes, or else of those given."""
        if is_environment(env):
            states = Evaluator(self.problem, env, key).play(self.choose, 100).visited
        elif env is not None:
            obs, legal, _ = self.problem.read(env)
            if self.has_memory:
                raise ValueError("this policy has a memory, which a batch lacks; give env")
            states = View(self.problem.derivation.summed(obs), legal)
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
        return ranking.rank_features(self, self.visited(env, key), top)

    def rank_variables(self, env: Where = None, key: Keys | None = None) -> Listing:
        """The variables by the share of decisions that change if their values are shuffled."""
        return ranking.rank_variables(self, self.visited(env, key))

    def check(
        self,
        env: AnyEnvironment,
        key: Keys | None = None,
        *,
        baselines: Baselines | None = None,
        episodes: int = 100,
    ) -> Checks:
        """Compare the return with those of a random policy, baselines and the best constant action.

        Args:
            env: the environment to play in.
            key: draws the episodes, which all policies share.
            baselines: by name, each a `Policy` or a function of an observation, and of the legal
                actions if it takes two arguments. Each episode has its own past.
            episodes: how many each plays.

        Returns:
            Tables of the returns with paired intervals, and `warnings`.
        """
        if baselines is not None and not isinstance(baselines, Mapping):
            baselines = {getattr(baselines, "__name__", "baseline"): baselines}
        evaluator, episodes = Evaluator(self.problem, env, key), whole("episodes", episodes, 2)
        found = checks.of_policy(self, evaluator, baselines or {}, episodes, self.kind == "policy")
        if isinstance(self, Tree):
            found.warnings.extend(checks.of_tree(self.sizes, found.returns["return"][1].mean))
        return found

    def simplify(
        self,
        env: Where = None,
        key: Keys | None = None,
        leaves: int | None = None,
        *,
        episodes: int = 200,
        steps: int | None = None,
        progress: bool = True,
    ) -> "Tree":
        """Distil the policy into a decision tree, or into one for each part of the action.

        Args:
            env: an environment to try trees in, or a batch of observations. None stands for the log
                that the policy is from, and keeps only the splits that held-out rows support.
            key: draws the episodes.
            leaves: the most leaves; by default, the fewest that lose little.
            episodes: about so many try each tree, or more if they are short.
            steps: the most real steps; by default 300,000 of a Python simulator, and any in JAX.
            progress: show a progress bar.

        Returns:
            A `Tree`, whose `sizes` say what it loses, and `real_steps` what it took.
        """
        from ..analysis.trees.oblique import narrowed  # SciPy takes a moment to import.

        Conditions().fitted(self.variables, 0)  # Refuses too many values.
        leaves = leaves if leaves is None else whole("leaves", leaves, 1, simplifying.MAX_LEAVES)
        episodes = whole("episodes", episodes, 2, 500_000)
        steps = None if steps is None else whole("steps", steps)
        several, budget = len(self.problem.actions.parts or ()) > 1, None
        if is_environment(env):
            problem = part_trees.part_by_part_of(self.problem) if several else self.problem
            budget = StepBudget(Evaluator(problem, env, key), steps, progress)
        if several:
            roots, rows = part_trees.simplified(self, budget or env, key, leaves, episodes)
            trees = self._kinds["trees"].of(  # type: ignore[attr-defined]
                self.problem, roots, self._states if self.problem.actions.autoregressive else None
            )
            trees.sizes = Listing.from_rows(rows)
            trees.real_steps = budget.evaluator.spent if budget else 0
            return trees
        if budget:
            found = simplifying.in_environment(self, budget, leaves, episodes)
        elif env is None and self._held:
            found = simplifying.on_held_out(self, self._held, leaves)
        else:
            states, sizes = self.visited(env, key, CHUNK), [leaves] if leaves else simplifying.SIZES
            found = simplifying.on_states(self, states, one_key(key), sizes)
        problem, root = narrowed(found.problem, found.root)
        tree = Tree(problem, *root.as_table(problem), self._states)
        tree.sizes = Listing.from_rows(found.sizes)
        tree.real_steps = budget.evaluator.spent if budget else 0
        if env is None and self._held:
            tree.evidence = Listing.from_rows(
                pruning.evidence(found.root, self._held, self.problem)
            )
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

    def _arrays(self) -> Snapshot:
        return snapshots.flatten(self._met, "met")

    def having_met(self, arrays: Snapshot) -> Self:
        """With the states among these arrays, where no legal action marks an unused row."""
        if "met.obs" in arrays:
            rows = np.asarray(arrays["met.legal"]).any(1)
            self._met = View(*(np.asarray(arrays[f"met.{x}"])[rows] for x in View._fields))
        return self

    def save(self, path: PathLike) -> None:
        """Write a small file, from which `ifdd.load` gives this policy."""
        if (settings := self._settings) is None:
            raise ValueError("this policy was put together by hand; give it `settings` to save it")
        if settings.has("on_device"):  # The candidates stay behind.
            settings = settings.replace(on_device=False)
        model = snapshots.flatten(self._table, "model.table") | {"model.weights": self._weights}
        table = snapshots.read_table(settings, self.problem, model)
        arrays = (
            snapshots.flatten({"model": {"table": table, "weights": self._weights}})
            | self._arrays()
        )
        header = {"kind": self.kind, "agent": settings.to_dict(), "problem": self.problem.to_dict()}
        archive.write(path, header | self._facts(), lane(arrays, None))

    @classmethod
    def from_saved(cls, header: Plain, saved: Snapshot) -> Self:
        problem = Problem.from_dict(header["problem"])
        settings = Features.from_dict(header["agent"])
        table = snapshots.read_table(settings, problem, lane(saved, 0), 0)
        if saved["model.weights"].shape != (1, table.capacity, len(problem.action_names)):
            raise archive.Damaged("its header does not fit its weights")
        policy = cls(problem, snapshots.reindexed(table), saved["model.weights"][0], settings)
        return policy.having_met(lane(saved, 0))

    def describe(self, top: int | None = None, *, weights: bool = False) -> Listing:
        """The features by name, with their parents and the step of their discovery.

        `effect` is how far learning has moved a feature's weights from the sum of its parents', at
        the action where that is farthest: what the conjunction says that its parts do not. With
        `top`, list only that many, by effect, and conjunctions before initial features.
        `weights` adds a column for each action.
        """
        return explaining.describe(self, top, weights)

    def to_dataframe(self) -> "pandas.DataFrame":
        """`describe(weights=True)` as a pandas DataFrame."""
        return self.describe(weights=True).to_dataframe()

    def _memory(self) -> str:
        names = ", ".join(variable.name for variable in self.problem.derivation.lagged)
        return f"It has a memory ({names}); act with its actor()." * bool(names)

    def _leading(self) -> Listing:
        """The features that decide most often, if it has states to tell that by."""
        if not (states := self._states or self._met) or not len(states.obs):
            return self.describe(10)
        return ranking.rank_features(self, sample(states, MET, np.random.default_rng(0)), 10)

    def __repr__(self) -> str:
        lines = f"Policy with {int(self._table.count):,} features", self._memory(), self._leading()
        return "\n".join(map(str, filter(None, lines)))

    def _repr_html_(self) -> str:
        return as_html(self._memory(), self._leading())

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
        return Evaluator(self.problem, env, key).evaluate(self, episodes)


class Tree(Policy):
    """A policy that is a decision tree. A leaf ranks actions, and the first legal one is taken."""

    kind = "tree"
    sizes = Listing({})  # what `simplify` measured, for each size that it tried
    real_steps = 0  # of the environment, that `simplify` took
    evidence = Listing({})  # from a log: each leaf's held-out rows, and its gain there

    @property
    def root(self) -> Node:
        return Node.from_table(cast(ConditionTable, self._table), self._weights, self.problem)

    @property
    def leaves(self) -> int:
        return (int(self._table.count) + 1) // 2

    def to_text(self) -> str:
        """The tree alone."""
        return "\n".join(self.root.lines(self.action_names))

    def _sections(self) -> list[str | Listing]:
        spent = f"The search took {self.real_steps:,} real steps." * bool(self.real_steps)
        return [self.to_text(), self._memory(), self.evidence, self.sizes, spent]

    def __repr__(self) -> str:
        return as_text(*self._sections())

    def _repr_html_(self) -> str:
        return as_html(*self._sections())

    def _lines(self) -> Iterator[str]:
        return export.branches(self.problem, self.root)

    def _facts(self) -> Plain:
        return {
            "sizes": self.sizes.columns,
            "evidence": self.evidence.columns,
            "steps": self.real_steps,
        }

    @classmethod
    def from_saved(cls, header: Plain, saved: Snapshot) -> Self:
        tree = super().from_saved(header, saved)
        tree.sizes = Listing.from_saved(header["sizes"])
        tree.real_steps = header.get("steps", 0)
        tree.evidence = Listing.from_saved(header.get("evidence", {}))
        return tree
