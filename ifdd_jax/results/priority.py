"""`PriorityRule`: a policy whose rules all objects share, so that it plays any number of them."""

import functools
import json
import threading
from collections.abc import Sequence
from typing import Self, cast

import jax
import jax.numpy as jnp
import numpy as np

from .._backend.keys import Keys
from .._backend.pytrees import Array, is_traced
from .._backend.threads import plain_blas
from ..analysis.checks import Baselines, Checks
from ..analysis.evaluator import Evaluator, is_environment, sample
from ..analysis.ranking import MOST_STATES
from ..analysis.trees.budget import StepBudget
from ..envs.base import whole
from ..experience.choosing import PolicyInput, at_random
from ..experience.python_envs import AnyEnvironment
from ..experience.steps import Scores, View
from ..features.active import Active
from ..features.base import Snapshot
from ..objects import describing, standalone
from ..objects.instances import laid_out
from ..objects.layout import Layout
from ..objects.lifting import States, lifted, satisfied, text
from ..objects.priorities import Priorities, greedy
from ..objects.shortening import Choices, shorter
from ..policy import export
from ..policy.linear import LinearPolicy
from ..policy.tree import Node
from ..report.listing import Listing, as_html, as_text
from ..report.statistics import compare, interval
from ..saving import archive
from ..saving.archive import PathLike
from ..settings import Plain
from ..spaces.actions import Action
from ..spaces.choice import best_legal
from ..spaces.forms import Observation
from ..spaces.observations import INVALID
from ..spaces.problem import Problem, Rows
from .policy import Policy, Tree, Where

LITTLE = 0.02  # of what the rule gains over a random policy, which a shorter one may lose
SIZES, SHORTENING_ROWS = (1, 2, 3, 4, 6, 8, 10, 13, 16, 20), 30_000  # rules; objects times states
LEGEND = "#R (c) counts the objects with c that an object links to by R, or is linked `from`."


class PriorityRule(Policy):
    """A score for each action on each object, from rules that are the same for all objects.

    The action with the highest score is taken, or where each object has a part of its own, each
    one's best. Doing nothing scores 0. `evaluate`, `check` and `simplify` take any instance with
    the same attributes, and `on` gives the rule for one. `predict` and `why` also take a dict with
    a list for each attribute, and the links of each relation, for any number of objects.
    """

    kind = "priority"
    sizes = Listing({})  # what `simplify` measured, for each length that it tried

    def __init__(
        self, problem: Problem, layout: Layout, priorities: Priorities, arrangement: int = 0
    ) -> None:
        super().__init__(problem, *Node([0]).as_table(problem))
        self.layout, self.priorities, self._arrangement = layout, priorities, arrangement
        self._whole, self._head = self, 0
        self._plans = dict[int, np.ndarray]()  # by thread: the preferences in the current step

    @functools.cached_property
    def heads(self) -> list[LinearPolicy]:  # type: ignore[override]
        if not self.problem.actions.trailing:
            return [self]
        found = [type(self)(own, self.layout, self.priorities) for own in self.problem.heads]
        for p, head in enumerate(found):
            head._whole, head._head = self, p
        return list(found)

    @property
    def parts(self) -> dict[str, Self]:
        names = self.problem.actions.heads.names if self.problem.actions.trailing else ()
        return dict(zip(names, cast(list, self.heads), strict=False))

    @property
    def is_linear(self) -> bool:
        return False

    @property
    def rules(self) -> Listing:
        """A row for each, with its action, its weight and `when` it counts."""
        return Listing.from_rows(self.priorities.rows(self.layout.verbs))

    def on(self, env: AnyEnvironment) -> Self:
        """The same rule for another instance. One that lacks an attribute is refused by name."""
        if not (found := laid_out(env, self._arrangement, self.layout, self.problem)):
            return self
        return type(self)(Problem.of(found[0]), found[1], self.priorities, self._arrangement)

    def _states_of(self, obs: np.ndarray, values: np.ndarray | None = None) -> States:
        space = self.problem.observations
        return States(
            obs[:, : len(space.sizes)], np.asarray(space.values(obs)) if values is None else values
        )

    def _preferences(
        self, obs: np.ndarray, values: np.ndarray | None, masks: np.ndarray | None
    ) -> np.ndarray:
        """[row, head, level] of its problem: the scores, with each planned level above all."""
        actions, table = (
            self.problem.actions,
            self.priorities.table(self.layout, self._states_of(obs, values)),
        )
        if not actions.trailing:
            joint = self.layout.heads_of(actions).joint
            return table[:, np.arange(joint.shape[1]), joint].sum(2)[:, None]
        if masks is not None:
            np.put_along_axis(table, greedy(table, masks, self.layout)[..., None], np.inf, 2)
        return table

    def q_table(self, obs: Array) -> np.ndarray:
        """[row, level]: the scores."""
        table = self._whole._preferences(np.asarray(obs), None, None)
        return table[:, self._head, : len(self.problem.actions)]

    def q_of_joint(self, obs: np.ndarray) -> np.ndarray:
        joint = self.problem.actions.heads.joint
        return self._preferences(obs[None], None, None)[0, np.arange(joint.shape[1]), joint].sum(1)

    def at(self, obs: np.ndarray) -> tuple[Active, np.ndarray]:
        return super().at(obs)[0], self.q_table(obs[None])[0]

    def choose(self, states: View | PolicyInput) -> np.ndarray:
        if not isinstance(states, PolicyInput):
            return best_legal(self.q_table(states.obs), states.legal)
        if states.head == 0:
            values = states.values() if states.values and self.priorities.has_amounts else None
            self._plans[threading.get_ident()] = self._preferences(states.obs, values, states.masks)
        own = self._plans[threading.get_ident()][:, states.head, : states.legal.shape[1]]
        return best_legal(own, states.legal)

    def decide(self, obs: Array, rows: Rows) -> tuple[View, Array]:
        if rows.xp is np:
            return super().decide(obs, rows)
        heads, sound = self.problem.actions.heads, (rows.obs != INVALID).all(1)
        levels = jnp.full((len(obs), len(heads)), -1, jnp.int32)
        table = jax.pure_callback(
            lambda *x: self._preferences(*map(np.asarray, x)).astype("f4"),
            jax.ShapeDtypeStruct((len(obs), *heads.exists.shape), jnp.float32),
            *(obs, self.values_of(rows), rows.legal.after(levels)),
            vmap_method="sequential",
        )
        for p in range(len(heads)):
            legal = rows.legal.after(levels)[:, p]
            levels, sound = (
                levels.at[:, p].set(best_legal(table[:, p], legal)),
                sound & legal.any(1),
            )
        return View(obs, legal), jnp.where(sound[:, None], levels, -1)

    @functools.cached_property
    def _described(self) -> Plain:
        return describing.facts_of(self.problem, self.layout, self.priorities)

    def _is_described(self, observation: Observation) -> bool:
        is_plain = not hasattr(observation, "columns") and not is_traced(observation)
        return is_plain and standalone.is_described(observation, self._described)

    def predict(self, observation: Observation, legal: Observation = None) -> Action:
        """As `Policy.predict`, or for a dict by attributes, with any number of objects."""
        if not self._is_described(observation):
            return super().predict(observation, legal)
        found = standalone.by_objects(observation, legal, self._described)
        return found if isinstance(found, int) else np.array(found)

    def why(self, observation: Observation, legal: Observation = None, *, top: int = 8) -> Listing:
        """The rules that add up to the score of each move that it makes, for the first `top`."""
        if not self._is_described(observation):
            return super().why(observation, legal, top=top)
        scene, facts = standalone.described(observation, self._described), self._described
        variables = standalone.object_variables(scene, facts)
        moves, levels, _ = standalone.planned(
            scene, variables, facts, standalone.masks_of(legal, observation, facts)
        )
        names = [f"{kind} {i}" for kind, count in scene["types"].items() for i in range(count)]
        made = [own[level] for own, level in zip(moves, levels, strict=True)]
        return self._reasons(np.array(variables), made, [*names, ""], top)

    def reasons(self, state: View, values: np.ndarray, top: int) -> Listing:
        layout, actions, terms = self.layout, self.problem.actions, self.priorities.terms
        if actions.trailing:
            levels = state.obs[-actions.trailing :]
        else:
            best = best_legal(self._preferences(state.obs[None], values, None)[0, 0], state.legal)
            levels = layout.heads_of(actions).joint[best]
        made = zip(
            *(x[np.arange(len(levels)), levels].tolist() for x in (layout.verb, layout.target)),
            strict=True,
        )
        variables = lifted(terms, layout, self._states_of(state.obs[None], values))[..., 0]
        return self._reasons(variables, list(made), [*layout.names[:-1], ""], top)

    def _reasons(
        self, variables: np.ndarray, made: list[tuple[int, int]], names: Sequence[str], top: int
    ) -> Listing:
        rows, (terms, scores) = list[Plain](), self.priorities
        for verb, i in [move for move in made if move[0] >= 0][: whole("top", top)]:
            held = [
                (w, text(x, terms))
                for (v, x), w in zip(*scores, strict=True)
                if v == verb and satisfied(x, variables)[i]
            ]
            move = f"{self.layout.verbs[verb]} {names[i]}".strip()
            rows += [
                {"choice": move, "score": w, "because": x}
                for w, x in [*held, (sum(w for w, _ in held), "total")]
            ]
        return Listing.from_rows(
            rows
            or [{"choice": "nothing", "score": 0.0, "because": "no legal action scores above 0"}]
        )

    def visited(self, env: Where = None, key: Keys | None = None, most: int = MOST_STATES) -> View:
        return Policy.visited(self.on(env) if is_environment(env) else self, env, key, most)

    def _choices(self, states: View) -> Choices:
        states = sample(
            states, max(30, SHORTENING_ROWS // len(self.layout)), np.random.default_rng(0)
        )
        legal = self.layout.by_head(
            self.problem.actions,
            np.zeros((len(states.obs), *self.problem.actions.shape), int),
            states.legal,
        )[1]
        return Choices(self.layout, self._states_of(states.obs), legal)

    def rank_features(
        self, env: Where = None, key: Keys | None = None, *, top: int | None = 15
    ) -> Listing:
        """The rules by the share of the states in which the action would change without them."""
        own = self.on(env) if is_environment(env) else self
        (layout, states, legal), (terms, scores) = (
            own._choices(own.visited(env, key)),
            self.priorities,
        )
        variables = lifted(terms, layout, states)

        def levels(weights: np.ndarray) -> np.ndarray:
            table = Priorities(terms, scores._replace(weights=weights)).of_moves(variables, layout)
            return greedy(table, legal, layout)

        usual, rows = levels(scores.weights), []
        for k, ((verb, x), weight) in enumerate(zip(*scores, strict=True)):
            changes = (
                (levels(scores.weights * (np.arange(len(scores.rules)) != k)) != usual)
                .any(1)
                .mean()
            )
            rows.append(
                {
                    "changes": float(changes),
                    "weight": weight,
                    "favours": layout.verbs[verb],
                    "name": text(x, terms),
                }
            )
        return Listing.from_rows(sorted(rows, key=lambda row: -row["changes"])[:top])

    def rank_variables(self, env: Where = None, key: Keys | None = None) -> Listing:
        return Policy.rank_variables(self.on(env) if is_environment(env) else self, env, key)

    def describe(self, top: int | None = None, *, weights: bool = False) -> Listing:
        """Its `rules`."""
        return self.rules[:top]

    def evaluate(
        self, env: AnyEnvironment, key: jax.Array | None = None, *, episodes: int = 100
    ) -> Scores:
        return Policy.evaluate(self.on(env), env, key, episodes=episodes)

    def check(
        self,
        env: AnyEnvironment,
        key: Keys | None = None,
        *,
        baselines: Baselines | None = None,
        episodes: int = 100,
    ) -> Checks:
        return Policy.check(self.on(env), env, key, baselines=baselines, episodes=episodes)

    @plain_blas
    def simplify(  # type: ignore[override]
        self,
        env: Where = None,
        key: Keys | None = None,
        leaves: int | None = None,
        *,
        rules: int | None = None,
        episodes: int = 200,
        steps: int | None = None,
        progress: bool = True,
    ) -> "PriorityRule | Tree":
        """Drop the rules that matter least, for as long as real returns stay about the same.

        `rules` is the most to keep. With `leaves`, the result is a `Tree` for this one instance,
        and the other arguments are as for `Policy.simplify`.
        """
        own = self.on(env) if is_environment(env) else self
        if leaves is not None:
            return Policy.simplify(
                own, env, key, leaves, episodes=episodes, steps=steps, progress=progress
            )
        if not is_environment(env):
            raise ValueError(
                "a priority rule is shortened on real returns; give env, or leaves= for a tree"
            )
        most = len(self.rules) if rules is None else whole("rules", rules)
        budget = StepBudget(
            Evaluator(own.problem, env, key),
            None if steps is None else whole("steps", steps),
            progress,
        )
        count = budget.episodes(own.choose, whole("episodes", episodes, 2, 500_000))
        played = budget.evaluator.play(own.choose, count, 1)
        path = [
            self.priorities,
            *(x for x, _ in shorter(self.priorities, [own._choices(played.visited)])),
        ]
        fitting = [x for x in path if len(x.scores.rules) <= most]
        tried = [x for x in fitting[:0:-1] if len(x.scores.rules) in SIZES] + fitting[:1]
        floor = budget.evaluator.play(
            at_random(budget.evaluator.key), count, 1
        ).scores.returns.mean()
        aim, rows, found = played.scores.returns.mean(), list[Plain](), list[PriorityRule]()
        for priorities in tried:
            found.append(
                type(self)(own.problem, own.layout, priorities.narrowed(), self._arrangement)
            )
            returns = budget.evaluator.play(found[-1].choose, count, 1).scores.returns
            rows.append(
                {
                    "rules": len(priorities.scores.rules),
                    "return": interval(returns),
                    "lost": compare(played.scores.returns, returns),
                }
            )
            if returns.mean() >= aim - LITTLE * abs(aim - floor):
                break
        best = int(np.argmax([row["return"].mean for row in rows]))
        before, after = (
            x.scores.returns for x in budget.reported([own.choose, found[best].choose], count, 0)
        )
        rows[best] |= {"return": interval(after), "lost": compare(before, after)}  # played anew
        found[best].sizes = Listing.from_rows(
            [row | {"chosen": k == best} for k, row in enumerate(rows)]
        )
        return found[best]

    def to_text(self) -> str:
        """The rules alone, under each action."""
        lines, rules = [], self.rules
        for verb in dict.fromkeys(rules["action"] if len(rules) else ()):
            own = [row for row in rules if row["action"] == verb]
            lines += [
                f"{verb}:",
                *(
                    f"    {x['weight']:+9.4g}  {'if ' * (x['when'] != 'always')}{x['when']}"
                    for x in own
                ),
            ]
        return "\n".join(lines)

    def _sections(self) -> list[str | Listing]:
        kinds, slots = " or ".join(self.layout.types), len(self.layout.verb)
        title = (
            f"For each {kinds}, take the action with the highest score, or none if that is below 0."
        )
        if self.layout.has_slots:
            what = "action" if slots == 1 else f"{slots} actions"
            title = (
                f"Take the {what} with the highest score, on any {kinds}. Doing nothing scores 0."
            )
        counts = any(term.kind in ("to", "from") for term in self.priorities.terms)
        return [title, self.to_text(), LEGEND if counts else "", self.sizes]

    def __repr__(self) -> str:
        return as_text(*self._sections())

    def _repr_html_(self) -> str:
        return as_html(*self._sections())

    def export(self, path: PathLike) -> None:
        """Write one Python file with a `predict` that needs only the standard library."""
        with archive.atomic(path) as file:
            file.write(
                export.of_priorities(self.problem, self._described, list(self.rules)).encode()
            )

    def contents(self) -> tuple[Plain, Snapshot]:
        assert self._settings
        header = {
            "kind": self.kind,
            "agent": self._settings.to_dict(),
            "problem": self.problem.to_dict(),
        }
        header |= {"layout": self.layout.to_dict(), "priorities": self.priorities.to_dict()}
        return header | {"arrangement": self._arrangement, "sizes": self.sizes.columns}, {}

    @classmethod
    def from_saved(cls, header: Plain, saved: Snapshot) -> Self:
        given = Layout.from_dict(header["layout"]), Priorities.from_dict(header["priorities"])
        found = cls(Problem.from_dict(header["problem"]), *given, header["arrangement"])
        found.sizes = Listing.from_saved(header["sizes"])
        return found

    @classmethod
    def embedded(cls, problem: Problem, text: Array) -> Self:
        """From the bytes that a run of this problem keeps of a seed's rule."""
        header = json.loads(np.asarray(text).tobytes().rstrip(b"\0"))
        return cls.from_saved(header | {"problem": problem.deriving(()).to_dict()}, {})
