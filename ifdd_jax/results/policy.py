"""`Policy` and `Tree`: a linear policy, with each analysis of it as a method."""

import copy
import itertools
import textwrap
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Self, cast

import jax
import jax.numpy as jnp
import numpy as np
import numpy.typing as npt

from .._backend.keys import Keys, one_key
from .._backend.pytrees import Array, is_traced, lane
from .._backend.threads import plain_blas
from ..analysis import checks, explaining, ranking
from ..analysis.checks import Baselines, Checks
from ..analysis.evaluator import Evaluator, is_environment, sample
from ..analysis.ranking import MET, MOST_STATES
from ..analysis.trees import pruning
from ..analysis.trees.budget import PYTHON_STEPS, StepBudget
from ..envs.base import Variable, whole
from ..experience.choosing import decided_in
from ..experience.python_envs import AnyEnvironment
from ..experience.steps import Scores, View
from ..features.base import Features, Snapshot, Table
from ..features.conditions.table import Conditions, ConditionTable
from ..features.initial import offsets
from ..policy import export
from ..policy.completing import refuse_memory
from ..policy.formula import Formula
from ..policy.linear import CHUNK, LinearPolicy
from ..policy.matching import match
from ..policy.transformer import Transformer
from ..policy.tree import Node, Roots
from ..report.listing import Listing, as_html, as_text
from ..saving import archive, snapshots
from ..saving.archive import PathLike
from ..settings import Plain
from ..spaces.forms import Observation
from ..spaces.observations import Encoded
from ..spaces.problem import Problem
from .actor import Actor

if TYPE_CHECKING:
    import pandas

Where = AnyEnvironment | Observation
"""An environment, or a batch of observations. None stands for the log that a policy is from."""


class Policy(Transformer):
    """A greedy policy that is linear in binary features: one seed's features and weights.

    It comes from `Run.policy`, `Learner.policy` or `load`, and never changes. `predict` takes
    observations as the environment gives them. `act`, `q_values` and `explain` take one integer a
    variable.
    """

    kind = "policy"  # in a file
    _met: View | None = None  # some states of the end of its learning
    _effects: np.ndarray | None = None  # [feature, action]: from a log, with no pull to its logger

    def __init__(
        self,
        problem: Problem,
        table: Table,
        weights: Array,
        settings: Features | None = None,
        states: View | None = None,
        held: pruning.HeldOut | None = None,
        parts: Sequence["Policy"] = (),
    ) -> None:
        """`settings` are those that made the table. `states` and `held` are of its log, if any."""
        super().__init__(problem, table, weights, parts)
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
        return self.problem.actions.joint.names

    @property
    def own_actions(self) -> list:
        """The actions in the environment's own form."""
        return self.problem.actions.joint.each_own()

    @property
    def parts(self) -> dict[str, Self]:
        """The policy of each part by its name, if the parts are chosen in turn."""
        return dict(zip(self.problem.actions.heads.names, cast(list, self._parts), strict=False))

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

    def encode(self, observation: Observation) -> np.ndarray:
        """What `predict` takes, as the integers that `act`, `q_values` and `explain` take."""
        space = self.problem.observations
        obs, shape = space.read(observation, jnp if is_traced(observation) else np)
        codes = np.asarray(obs).reshape(*shape, obs.shape[1])
        if self.has_memory and not shape:  # A change is finer than the bins.
            return Encoded.of(codes, copy.deepcopy(observation), space.variables)
        return codes

    def _codes(self, obs: npt.ArrayLike) -> np.ndarray:
        return np.asarray(self.completed(self.problem.observations.own_codes(obs)))

    def _batch_of_codes(self, obs: npt.ArrayLike) -> np.ndarray:
        codes, sizes = np.asarray(obs), self.problem.observations.sizes
        is_plain = codes.dtype.kind in "iub" and codes.shape[1] == len(sizes)
        if is_plain and ((codes >= -1) & (codes < sizes)).all():
            return np.asarray(self.completed(codes.astype(np.int32)))
        return np.array(list(map(self._codes, codes)))  # This reads labels, and names any fault.

    def q_values(self, obs: npt.ArrayLike) -> np.ndarray:
        """Q(s, ·), for legal and illegal actions alike, if they are few enough to list.

        A batch `[row, variable]` gives `[row, action]`.
        """
        if np.ndim(obs) == 2 and not self.parts:
            return self.q_table(self._batch_of_codes(obs))
        if np.ndim(obs) == 2:
            return np.array(list(map(self.q_of_joint, self._batch_of_codes(obs))))
        return self.q_of_joint(self._codes(obs))

    def effects(self, rows: Observation, against: object = None) -> "pandas.DataFrame":
        """For a policy from a log: what each action is estimated to add in each row.

        Unlike `q_values`, these have no pull towards the logger, so they extrapolate where it never
        tried an action. In sequences they are of one such step, after which the policy acts.

        Args:
            rows: as for `predict`.
            against: the action that they are measured from; by default the log's commonest.

        Returns:
            A column for each action, in the units of the reward.
        """
        import pandas

        if self._effects is None:
            raise ValueError("effects are for a policy from fit, whose action is one choice")
        obs = self.problem.observations.read(rows)[0]
        found = LinearPolicy(self.problem, self._table, self._effects).q_table(obs)
        if against is not None:
            found = found - found[:, [self.problem.actions.number(against)]]
        index = rows.index if isinstance(rows, pandas.DataFrame) else None
        return pandas.DataFrame(found, index, list(self.action_names))

    def active(self, obs: npt.ArrayLike) -> list[int] | list[list[int]]:
        """The features that are active in a state, or in each of a batch `[row, variable]`."""
        is_batch = np.ndim(obs) == 2
        codes = self._batch_of_codes(obs) if is_batch else self._codes(obs)[None]
        rows = self.feature_matrix(codes).tolil().rows.tolist()
        return rows if is_batch else rows[0]

    def act(
        self, obs: npt.ArrayLike, legal: Observation = None, *, key: jax.Array | None = None
    ) -> int:
        """The best legal action. Ties go to the lowest, or are broken at random given a `key`."""
        refuse_memory(self.problem.derivation)
        return self.actor().act(obs, legal, key=key)

    def explain(
        self, obs: npt.ArrayLike, legal: Observation = None, *, actions: int | None = None
    ) -> Listing:
        """Each active feature's share of the legal Q-values, best action first, and their total."""
        refuse_memory(self.problem.derivation)
        return self.actor().explain(obs, legal, actions=actions)

    def why(self, observation: Observation, legal: Observation = None, *, top: int = 8) -> Listing:
        """What puts the best action ahead of the next, for one observation of `predict`'s."""
        refuse_memory(self.problem.derivation)
        return self.actor().why(observation, legal, top=top)

    def visited(self, env: Where = None, key: Keys | None = None, most: int = MOST_STATES) -> View:
        """Decided states, in a random order: of this policy's episodes, or else of those given."""
        generator, actions = np.random.default_rng(one_key(key)), self.problem.actions
        if is_environment(env):
            states = Evaluator(self.problem, env, key).play(self.choose, 100).visited
            return sample(states, most, generator)
        if env is not None:
            rows = self.problem.read(env)
            if self.has_memory:
                raise ValueError("this policy has a memory, which a batch lacks; give env")
            if not len(rows.obs):
                raise ValueError("the batch of observations is empty")
            return sample(self.decide(self.completed(rows.obs), rows)[0], most, generator)
        if self._states is None:
            raise ValueError("give env: the environment, or a batch of its observations")
        obs, legal = sample(self._states, most, generator)
        return decided_in(actions, self.choose, obs, actions.legal_of_flags(legal))[0]

    def rank_features(
        self, env: Where = None, key: Keys | None = None, *, top: int | None = 15
    ) -> Listing:
        """The features by the share of decisions that would change without them.

        `costs` is the Q that those changes lose, per state, and `active` the share of the states
        in which a feature is active. It `favours` one action most, among those that are chosen.
        Each part has its own `top` features.
        """
        return ranking.rank_features(self, self.visited(env, key), top)

    def rank_variables(self, env: Where = None, key: Keys | None = None) -> Listing:
        """The variables by the share of decisions that change if their values are shuffled."""
        most = MOST_STATES // min(8, len(self.heads))
        return ranking.rank_variables(self, self.visited(env, key, most))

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
        evaluator, has_values = Evaluator(self.problem, env, key), self.kind == "policy"
        found = checks.of_policy(
            self, evaluator, baselines, episodes, has_values and not self.parts
        )
        if isinstance(self, Tree):
            found.warnings.extend(checks.of_tree(self.sizes, found.returns["return"][1].mean))
        return found

    @plain_blas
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
            A `Tree`, whose `sizes` say what it loses, and `real_steps` what it took. In an
            environment whose action is all amounts, its leaves are formulas if that does as well.
        """
        from ..analysis.trees import oblique, refining, simplifying  # SciPy is slow to import.
        from ..analysis.trees.formulas import can_have_formulas
        from ..analysis.trees.teacher import Teacher

        Conditions().fitted(self.variables, 0)  # Refuses too many values.
        leaves = leaves if leaves is None else whole("leaves", leaves, 1, simplifying.MAX_LEAVES)
        episodes = whole("episodes", episodes, 2, 500_000)
        steps = None if steps is None else whole("steps", steps)
        if isinstance(self, Tree) and self.formulas and self.leaves <= (leaves or self.leaves):
            return self
        teacher, spent = Teacher(self), 0
        held = self._held if env is None and len(teacher.heads) == 1 else None
        if is_environment(env):
            has_formulas, evaluator = (
                can_have_formulas(self.problem),
                Evaluator(teacher.problem, env, key),
            )
            budget = StepBudget(evaluator, steps, progress, 0.5 if has_formulas else 1)
            found = simplifying.in_environment(teacher, budget, leaves, episodes)
            spent = budget.evaluator.spent
            if has_formulas:
                evaluator = Evaluator(teacher.problem, env, key)
                budget = StepBudget(evaluator, steps or PYTHON_STEPS, progress, 0.5)
                found = refining.refined(teacher, found, budget, episodes)
                spent += evaluator.spent
        elif held:
            found = simplifying.on_held_out(teacher, held, leaves)
        else:
            states, sizes = self.visited(env, key, CHUNK), [leaves] if leaves else simplifying.SIZES
            found = simplifying.on_states(teacher, states, one_key(key), sizes)
        own_states = self._states if teacher.actions is self.problem.actions else None
        problem, trees = oblique.narrowed(found.problem, found.trees)
        weights = [formula.weights for formula in found.formulas]
        tree = (
            Tree.of_formulas(problem, trees, weights)
            if weights
            else Tree.of(problem, trees, own_states)
        )
        tree.sizes = Listing.from_rows(found.sizes)
        tree.real_steps = spent
        if held:
            rows = pruning.evidence(found.trees.each[0], held, self.problem)
            tree.evidence = Listing.from_rows(rows)
        return tree

    def _lines(self) -> Iterator[str]:
        kind = type(self._settings or self._table).__name__
        return export.rules(self.problem, self._table, self._weights, kind)

    def export(self, path: PathLike) -> None:
        """Write one Python file with a `predict` that needs only the standard library."""
        lines = [cast(Policy, x)._lines() for x in self.heads]
        text = export.source(self.problem, lines, bool(self.formulas))
        with archive.atomic(path) as file:
            file.write(text.encode())

    def _facts(self) -> Plain:
        return {}

    def _arrays(self) -> Snapshot:
        width = max(self.problem.actions.heads.sizes)
        each = [
            snapshots.flatten(table, "model.parts.table")
            | {"model.parts.weights": np.pad(weights, ((0, 0), (0, width - weights.shape[1])))}
            for table, weights in (part.model for part in self._parts)
        ]
        parts = snapshots.join(lane(each, None)) if each else {}
        return snapshots.flatten({"met": self._met, "model": {"effects": self._effects}}) | parts

    @classmethod
    def parts_in(cls, problem: Problem, arrays: Snapshot) -> list[Self]:
        """The policies of the parts, if the arrays of one seed have any."""
        if (weights := arrays.get("model.parts.weights")) is None:
            return []
        found, settings = [], Conditions(max_features=weights.shape[1] - 1)
        tables = {k.replace(".parts", ""): x for k, x in arrays.items() if ".parts.table" in k}
        for p, own in enumerate(problem.heads):
            table = cast(ConditionTable, snapshots.read_table(settings, own, lane(tables, p), 0))
            found.append(cls(own, table.reindexed(np), weights[p, :, : len(own.actions)], settings))
        return found

    def with_extras(self, arrays: Snapshot) -> Self:
        """With any effects and states among the arrays of one seed."""
        if "model.effects" in arrays:
            self._effects = np.asarray(arrays["model.effects"])
        if "met.obs" in arrays:  # No legal action marks an unused row.
            rows = np.asarray(arrays["met.legal"]).any(1)
            self._met = View(*(np.asarray(arrays[f"met.{x}"])[rows] for x in View._fields))
        return self

    def save(self, path: PathLike) -> None:
        """Write a small file, from which `ifdd.load` gives this policy."""
        header, arrays = self.contents()
        archive.write(path, header, lane(arrays, None))

    def contents(self) -> tuple[Plain, Snapshot]:
        """The header and the arrays of its file."""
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
        return header | self._facts(), arrays

    @classmethod
    def from_saved(cls, header: Plain, saved: Snapshot) -> Self:
        problem = Problem.from_dict(header["problem"])
        settings = Features.from_dict(header["agent"])
        table = snapshots.read_table(settings, problem, lane(saved, 0), 0)
        if saved["model.weights"].shape != (1, table.capacity, len(problem.action_names)):
            raise archive.Damaged("its header does not fit its weights")
        own = lane(saved, 0)
        given = snapshots.reindexed(table), own["model.weights"], settings
        return cls(problem, *given, parts=cls.parts_in(problem, own)).with_extras(own)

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
        if self.parts:
            return self.describe(3)
        if not (states := self._states or self._met) or not len(states.obs):
            return self.describe(10)
        return ranking.rank_features(self, sample(states, MET, np.random.default_rng(0)), 10)

    def __repr__(self) -> str:
        count = sum(len(head.weights) for head in self.heads)
        title = f"Policy of {len(self.parts)} parts," if self.parts else "Policy"
        lines = f"{title} with {count:,} features", self._memory(), self._leading()
        return "\n".join(map(str, filter(None, lines)))

    def _repr_html_(self) -> str:
        return as_html(self._memory(), self._leading())

    def check_fits(self, env: AnyEnvironment) -> None:
        """Refuse an environment whose `observe` and actions do not mean what this policy's do."""
        found = match(self.problem, env, rebin=False)
        if (
            any(list(order) != sorted(order) for order in (found.variables, found.actions))
            or found.values
        ):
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
    """A policy that is a decision tree, or has one for each part of the action.

    A leaf ranks actions, and the first legal one is taken. For an amount, it may be a formula. A
    part may ask about earlier ones.
    """

    kind = "tree"
    sizes = Listing({})  # what `simplify` measured, for each size that it tried
    real_steps = 0  # of the environment, that `simplify` took
    evidence = Listing({})  # from a log: each leaf's held-out rows, and its gain there

    @classmethod
    def of(cls, problem: Problem, trees: Roots, states: View | None = None) -> Self:
        if not problem.actions.trailing:
            return cls(problem, *trees.each[0].as_table(problem), states)
        room = max(root.leaves for root in trees.each)
        pairs = zip(problem.heads, trees.each, strict=True)
        parts = [cls(own, *root.as_table(own, room)) for own, root in pairs]
        return cls(problem, *Node([0]).as_table(problem), states, parts=parts)

    @classmethod
    def of_formulas(cls, problem: Problem, trees: Roots, weights: Sequence[npt.ArrayLike]) -> Self:
        """With these questions, and the `weights[part][leaf, 1 + variable]` of a `Formula`."""
        blank = [root.relabelled(itertools.repeat([0])) for root in trees.each]
        return cls.of(problem, Roots(blank))._with_formulas(weights)

    @classmethod
    def linear(cls, problem: Problem, weights: np.ndarray) -> Self:
        """With one formula for each part, from `weights[part, 1 + observed variable]`."""
        stumps = Roots([Node([0]) for _ in weights])
        return cls.of_formulas(problem.deriving(()), stumps, list(weights[:, None]))

    def _with_formulas(self, weights: Sequence[npt.ArrayLike]) -> Self:
        assert self.problem.actions.parts
        for head, part, own in zip(
            self.heads, self.problem.actions.parts.parts, weights, strict=True
        ):
            formula = Formula(part, cast(Tree, head).root.numbered(), np.array(own, float))
            head.formula, head._space = formula, self.problem.observations
        return self

    @property
    def answers(self) -> Sequence[str]:
        """What the rankings of its leaves number: the actions, or the formulas."""
        return self.formula.texts(self._space.names) if self.formula else self.action_names

    @property
    def terms(self) -> int:
        """Those of all its formulas, constants too."""
        return sum(formula.terms for formula in self.formulas)

    @property
    def root(self) -> Node:
        for name in self.parts:
            raise ValueError(f"each part has a tree of its own, such as parts[{name!r}]")
        if self.formula:
            return self.formula.root
        return Node.from_table(cast(ConditionTable, self._table), self._weights, self.problem)

    @property
    def leaves(self) -> int:
        """Those of all parts together."""
        return sum((len(head.weights) + 1) // 2 for head in self.heads)

    def reasons(self, state: View, values: np.ndarray, top: int) -> Listing:
        return explaining.summands(self, state, values)

    def to_text(self) -> str:
        """The tree alone."""
        if self.formulas and self.leaves == len(self.heads):
            return "\n".join(cast(Tree, head).answers[0] for head in self.heads)
        each = (f"{k}:\n{textwrap.indent(x.to_text(), '    ')}" for k, x in self.parts.items())
        return "\n".join(each if self.parts else self.root.lines(self.answers))

    def _sections(self) -> list[str | Listing]:
        spent = f"The search took {self.real_steps:,} real steps." if self.real_steps else ""
        ranges = (
            f"{x.part.name} to [{x.part.labels[0]}, {x.part.labels[-1]}]" for x in self.formulas
        )
        clipped = f"Amounts are clipped: {', '.join(ranges)}." if self.formulas else ""
        return [self.to_text(), clipped, self._memory(), self.evidence, self.sizes, spent]

    def __repr__(self) -> str:
        return as_text(*self._sections())

    def _repr_html_(self) -> str:
        return as_html(*self._sections())

    def _lines(self) -> Iterator[str]:
        if self.formula:
            return export.formula(self.problem, self.formula, self._space.names)
        return export.branches(self.problem, self.root)

    def _facts(self) -> Plain:
        return {
            "sizes": self.sizes.columns,
            "evidence": self.evidence.columns,
            "steps": self.real_steps,
            "formulas": [formula.weights.tolist() for formula in self.formulas],
        }

    @classmethod
    def from_saved(cls, header: Plain, saved: Snapshot) -> Self:
        tree = super().from_saved(header, saved)
        tree.sizes = Listing.from_saved(header["sizes"])
        tree.real_steps = header.get("steps", 0)
        tree.evidence = Listing.from_saved(header.get("evidence", {}))
        return tree._with_formulas(header["formulas"]) if header.get("formulas") else tree
