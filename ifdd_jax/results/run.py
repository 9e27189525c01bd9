"""The result of learning, for every seed."""

import dataclasses
import functools
import math
import operator
import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING, ClassVar, Concatenate, ParamSpec, Protocol, Self, cast

import jax
import numpy as np

from .. import status
from .._backend.defaults import cores
from .._backend.keys import Keys
from .._backend.pytrees import Array, T, arrays, lane, static
from ..analysis import checks
from ..analysis.checks import Baselines, Checks
from ..analysis.trees.pruning import HeldOut
from ..envs.base import Variable, whole
from ..experience.python_envs import AnyEnvironment
from ..experience.steps import View
from ..features.base import Features, Snapshot, Table
from ..model.environment import Model
from ..model.judging import DOUBTS
from ..policy.completing import public
from ..report.listing import Listing
from ..report.statistics import interval
from ..saving import archive
from ..saving.snapshots import read_table, reindexed
from ..saving.trimming import Spooled
from ..saving.versions import upgraded
from ..settings import Plain, Settings
from ..spaces.problem import Problem
from ..status import CANDIDATES_FULL, FEATURES_FULL
from . import decisions
from .policy import Policy, Tree
from .priority import PriorityRule
from .starts import Rule, extracted

if TYPE_CHECKING:
    import pandas

# Workers pay if a step takes so many seconds, and all steps so many: messages and a start cost.
SLOW_STEP, SLOW_RUN = 3e-4, 5.0
Arguments = ParamSpec("Arguments")
RESULTS = {"formula.kept": "A formula won", "objects.kept": "Rules for all objects won"}


@dataclasses.dataclass(frozen=True)
class Timing:
    """Seconds. `device` and `host` split `train`, which leaves out compiling and evaluating."""

    compile: float = 0.0
    train: float = 0.0
    device: float = 0.0
    host: float = 0.0
    evaluate: float = 0.0
    simulator: float = 0.0  # of `train`: the steps of a Python simulator that has no workers


class Method(Protocol):
    """The settings of a way to learn, such as an `Agent`."""

    @property
    def features(self) -> Features: ...
    def to_dict(self) -> Plain: ...
    def replace(self, **changes: object) -> Self: ...


class Request(dict):
    """The settings that a resume must repeat. Hashable, to be a static part of a `Run`."""

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(str(self))


def _read(array: Array) -> Array:
    return np.asarray(array) if isinstance(array, Spooled) else array


def _array(name: str, doc: str) -> property:
    def get(run: "Run") -> Array:
        if name not in run.arrays:
            raise ValueError("this run has shared rules alone; take its policy().rules")
        return _read(run.arrays[name])

    return property(get, doc=doc)


def advice(flags: int, features: Features) -> list[tuple[int, str]]:
    """For each status bit that is set: what happened, and the setting to change."""
    messages = [(status.DIVERGED, "diverged and stopped; lower step_size")]
    for bit, fault in status.FAULTS.items():
        messages.append((bit, f"stopped: the environment gave {fault}; ifdd.check_env may find it"))
    for bit, name in (FEATURES_FULL, "max_features"), (CANDIDATES_FULL, "max_candidates"):
        room = f"{name}={features.capacities[name]}" if name in features.capacities else "its table"
        messages.append((bit, f"filled {room} and kept learning; {features.remedy(name)}"))
    return [(bit, message) for bit, message in messages if flags & bit]


def _of_all_seeds(
    method: Callable[Concatenate["Run", Arguments], T],
) -> Callable[Concatenate["Run", Arguments], T]:
    """A method that sees a vmapped run `flattened`."""

    @functools.wraps(method)
    def wrapper(run: "Run", /, *given: Arguments.args, **named: Arguments.kwargs) -> T:
        return method(run.flattened(), *given, **named)

    return wrapper


@arrays
class Run:
    """Learning curves, weights and features of every seed. The first axis is the seed."""

    arrays: Snapshot  # Everything that `save` writes, by name.
    agent: Method  # as it ran: with the capacities, discount and threshold filled in
    problem: Problem = static()
    request: Request = static()  # what was asked for, to hold a resume against
    steps: int = static()  # the transitions that each seed has learned from
    checkpoints: tuple[int, ...] = static()  # the steps of the curves' columns
    seconds: Timing = static()
    rule: Callable | None = static(default=None)  # its start, if a function; no file holds it

    kind: ClassVar[str] = "run"  # in a file
    returns = _array("curves.returns", "[seed, checkpoint]: the mean greedy return")
    discounted_returns = _array("curves.discounted_returns", "[seed, checkpoint]")
    lengths = _array("curves.lengths", "[seed, checkpoint]: the mean greedy episode length")
    feature_counts = _array("curves.feature_counts", "[seed, checkpoint], initial ones included")
    td_errors = _array("curves.td_errors", "[seed, checkpoint]: the recent mean absolute TD error")
    weights = _array("model.weights", "[seed, feature, action], with unused rows at the end")
    episodes = _array("model.episodes", "[seed]: the training episodes that ended")

    @property
    def clipped(self) -> Array:
        """[seed, variable]: how many training values were clipped."""
        return _read(self.arrays["clipped"])[..., : len(self.variables)]

    @property
    def variables(self) -> tuple[Variable, ...]:
        return self.problem.observations.variables

    @property
    def real_steps(self) -> dict[str, int]:
        """What `solve` asked of the environment, as a mean over the seeds.

        They all share `steps`, but for `evaluation`. The warm-up counts for `bins` if it placed
        any, and else as a `probe`. Its steps are learned from too, unlike those of a `trial`, or
        of the later search for a `formula`.
        """
        kinds = "bins", "probe", "objects", "formula", "trial", "evaluation"
        spent = ((name, self.arrays.get(f"steps.{name}")) for name in kinds)
        found = {name: round(np.mean(x)) for name, x in spent if x is not None}
        others = sum(found.get(name, 0) for name in kinds[:-1])
        return {"learning": max(0, self.steps - others)} | found

    @property
    def table(self) -> Table:
        """All seeds' features, for `jax.vmap(ifdd.activate)`."""
        table = jax.tree.map(_read, read_table(self.agent.features, self.problem, self.arrays))
        return public(reindexed(table), self.problem)

    @property
    def _flags(self) -> Array:
        filled = self.arrays["model.table.full"] | self.arrays.get("dictionary.full", 0)
        return self.arrays["model.status"] | filled

    @property
    def diverged(self) -> Array:
        """bool[seed]: it was stopped, and its scores are NaN from then on."""
        return self.arrays["model.status"] != 0

    @property
    def full(self) -> Array:
        """bool[seed]: a feature or a candidate found no room."""
        return self._flags & status.FULL != 0

    def flattened(self) -> Self:
        """With the axes of any `vmap` merged into that of the seeds, as its methods number them."""
        if (lead := self.returns.shape[:-1])[1:] == ():
            return self

        def by_seed(value: Array) -> np.ndarray:
            value = np.asarray(value)
            return np.broadcast_to(value if value.ndim == len(lead) else value[..., None], lead)

        merged: Snapshot = {
            name: np.asarray(x).reshape(math.prod(lead), *x.shape[len(lead) :])
            for name, x in self.arrays.items()
        }
        agent = jax.tree.map(lambda x: by_seed(x).ravel(), self.agent)
        return dataclasses.replace(self, arrays=merged, agent=agent)  # type: ignore[type-var]

    @_of_all_seeds
    def policy(self, seed: int = 0) -> Policy:
        """The greedy policy of one seed, by its position in the run.

        Where nothing was shown to be better than a `start`, it is that. A function comes back as
        a `Rule`, unless an imitation matches it. Where formulas won, it is a `Tree` of those, and
        where rules that all objects share did, a `PriorityRule`.
        """
        mine = lane(self.arrays, whole("seed", seed, 0, len(self.returns) - 1))
        if mine.get("start.kept") and (start := self.imitation):
            if mine["start.matched"]:
                return start
            if self.rule is None:
                raise ValueError(
                    "the result is the function that you gave as start, which no file holds; go "
                    "on using that, or take run.imitation, which may do worse"
                )
            return cast(Policy, Rule(self.rule, start, float(mine["start.agrees"])))
        if mine.get("objects.kept"):
            return self.priority_rule(seed)
        if mine.get("formula.kept"):
            return Tree.linear(self.problem, np.asarray(mine["formula.weights"]))
        table = reindexed(read_table(self.agent.features, self.problem, mine))
        states = View._make(mine[f"log.{x}"] for x in View._fields) if "log.obs" in mine else None
        held = (
            HeldOut._make(mine[f"held.{x}"] for x in HeldOut._fields)
            if "held.obs" in mine
            else None
        )
        own = mine["model.weights"], self.agent.features, states, held
        parts = Policy.parts_in(self.problem, mine)
        return Policy(self.problem, table, *own, parts).with_extras(mine)

    def priority_rule(self, seed: int = 0) -> PriorityRule:
        """The rules that a seed learned for all objects alike, even if they lost to its policy."""
        if "objects.rule" not in self.arrays:
            raise ValueError("this run learned no shared rules; its decisions say why")
        own = self.arrays["objects.rule"][whole("seed", seed, 0, len(self.returns) - 1)]
        return PriorityRule.embedded(self.problem, own)

    @property
    def imitation(self) -> Policy | None:
        """The `start` of `solve` as a `Policy`. That of a function is fitted to its choices."""
        return extracted(self.arrays, "start.policy")

    @property
    def decisions(self) -> Listing:
        """Each choice of `solve`, with its outcome and its evidence."""
        return Listing.from_rows(list(decisions.rows(self.request, self.arrays)))

    @property
    def model(self) -> Model | None:
        """What the first seed has learned of the problem, if the run learned a model."""
        return self.model_of(0)

    def model_of(self, seed: int) -> Model | None:
        seed = whole("seed", seed, 0, len(self.returns) - 1)
        mine = {name: x[seed] for name, x in self.arrays.items() if name.startswith("world.")}
        return Model.of_arrays(self.problem, mine)

    @property
    @_of_all_seeds
    def best_seed(self) -> int:
        """The seed with the best return on further episodes, so that its reported one is unbiased.

        A run that has none, as one that was stopped early, goes by its last checkpoint but one.
        """
        if len(self.returns) == 1:
            return 0
        earlier = np.stack([self.returns[:, -2:-1], self.discounted_returns[:, -2:-1]], 1)
        scores = np.array(self.arrays.get("curves.selection", earlier)).reshape(len(earlier), -1)
        scores[np.asarray(self.diverged)] = np.nan
        if np.isnan(scores).all():
            raise ValueError("no seed was evaluated apart from its result; set eval_episodes")
        return int(np.lexsort(-np.nan_to_num(scores, nan=-np.inf).T[::-1])[0])

    @property
    @_of_all_seeds
    def swept(self) -> dict[str, np.ndarray]:
        """The settings that differ between seeds, each with its value for every seed."""
        found: dict[str, np.ndarray] = {}
        for path, values in jax.tree.leaves_with_path(self.agent):
            if np.ndim(values) == 1 and len(np.unique(values)) > 1:
                whole_name = jax.tree_util.keystr(path, simple=True, separator=".")
                found[whole_name if path[-1].name in found else path[-1].name] = np.asarray(values)
        return found

    @_of_all_seeds
    def groups(self) -> list[tuple[dict[str, float], np.ndarray]]:
        """The `swept` settings and the seeds of each set of replicates."""
        swept, seeds = self.swept, dict[tuple, list[int]]()
        for seed in range(len(self.returns)):
            seeds.setdefault(tuple(x[seed].item() for x in swept.values()), []).append(seed)
        return [(dict(zip(swept, k, strict=True)), np.array(v)) for k, v in seeds.items()]

    @_of_all_seeds
    def check(
        self,
        env: AnyEnvironment,
        key: Keys | None = None,
        *,
        seed: int | None = None,
        baselines: Baselines | None = None,
        episodes: int = 100,
    ) -> Checks:
        """`Policy.check` for one seed, by default the best, and what the curves add to that."""
        seed = self.best_seed if seed is None else seed
        found = self.policy(seed).check(env, key, baselines=baselines, episodes=episodes)
        ours, chance = found.returns["discounted"][:2]
        noise = ours.margin * (episodes / max(1, self.request["eval_episodes"])) ** 0.5
        alike = next(seeds for _, seeds in self.groups() if seed in seeds)
        curves, steps = np.asarray(self.discounted_returns)[alike], np.array(self.checkpoints)
        edgy = [name for name, *_ in self._clipping()]
        late = "visits.led", "formula.kept", "objects.kept"  # Their curves rise in the end anyway.
        planned = any(self.arrays[name][seed] for name in late if name in self.arrays)
        more = [*checks.of_curves(curves, steps, chance.mean, noise, edgy, planned), *self.doubts()]
        if found.is_poor:
            more += checks.of_poor_run(bool(more or found.has_cause), self.model_of(seed))
        return dataclasses.replace(found, warnings=[*found.warnings, *more])

    @_of_all_seeds
    def doubts(self) -> list[str]:
        """The warnings of `check` that need no environment."""
        doubts = self._troubles()
        if self.steps < (planned := int(np.max(self.arrays.get("curves.planned", 0)))):
            doubts.append(
                f"The run was cut short at step {self.steps:,} of {planned:,}. Resume it."
            )
        ratios = self.arrays.get("extreme", 0) / np.maximum(
            self.arrays.get("model.scale", 1), 1e-30
        )
        if np.max(ratios) > checks.EXTREME:
            doubts.append(
                f"A few rare rewards decide the mean: one was {np.max(ratios):,.0f} times the mean "
                "|reward|. Evaluations may miss them, and so may best_seed; give more episodes."
            )
        most = checks.OUTGROWN if np.any(self.arrays.get("steps.bins", 0)) else checks.CLIPPED
        return doubts + [
            f"{name} was beyond its bins in {share:.1%} of the steps. Widen them."
            for name, _, share in self._clipping()
            if share > most
        ]

    def warn(self) -> None:
        """Issue a `TrainingWarning` for each kind of trouble that a seed had."""
        for text in self._troubles():
            warnings.warn(text, status.TrainingWarning, stacklevel=3)

    def _troubles(self) -> list[str]:
        flags, texts = np.asarray(self._flags), []
        for bit, message in advice(np.bitwise_or.reduce(flags, axis=None), self.agent.features):
            seeds = np.flatnonzero(flags & bit).tolist()
            listed = ", ".join(map(str, seeds[:8])) + (", …" if len(seeds) > 8 else "")
            texts.append(f"{len(seeds)} of {flags.size} seeds ({listed}) {message}")
        return texts

    def _clipping(self) -> list[tuple[str, int, float]]:
        clipped = np.asarray(self.clipped).sum(axis=0, dtype=np.int64)
        observations = len(self.clipped) * (self.steps + self.request["num_envs"])
        pairs = zip(self.variables, clipped, strict=True)
        return [(variable.name, n, n / observations) for variable, n in pairs if n]

    @_of_all_seeds
    def notes(self) -> list[str]:
        """What is worth knowing but no fault: clipped values, and why nothing was discovered."""
        notes = [
            f"{name} was clipped {count:,} times ({share:.2%} of steps)"
            for name, count, share in self._clipping()
        ]
        notes += filter(None, [self.request.get("fingerprint", {}).get("caveat")])
        faults, seeds = np.asarray(self.arrays.get("world.judgement.fault", [])), len(self.returns)
        for fault, count in zip(*np.unique(faults[faults > 0], return_counts=True), strict=True):
            notes.append(
                f"in {count} of {seeds} seeds the model is poor, since {DOUBTS[fault]}; they "
                "learned from the real steps alone"
            )
        notes += filter(None, [decisions.on_the_start(self.arrays)])
        return (
            notes + self._on_workers() + self.agent.features.notes(self.problem.sizes, self.arrays)
        )

    def _on_workers(self) -> list[str]:
        seconds, seeds = self.seconds.simulator, len(self.returns)
        each = seconds / (seeds * max(1, self.real_steps["learning"]))
        if seconds < max(SLOW_RUN, self.seconds.train / 2) or each < SLOW_STEP or cores() < 2:
            return []
        episodes = seeds * self.request["num_envs"]
        count = min(cores(), max(2, episodes))
        return [
            f"the simulator took {seconds:,.0f} s on one core, {1000 * each:,.1f} ms a step; "
            f"from_gymnasium(…, workers={count}) or --workers {count} would share that out"
            + ", if num_envs is 2 or more"
            * (episodes < 2)
        ]

    @_of_all_seeds
    def curves(self) -> Listing:
        """A row for each seed and checkpoint."""
        seeds, columns = np.indices(self.returns.shape).reshape(2, -1)
        names = "return", "discounted_return", "length", "features", "td_error"
        data = self.returns, self.discounted_returns, self.lengths, self.feature_counts
        return Listing(
            {"seed": seeds, "step": np.array(self.checkpoints, int)[columns]}
            | {name: values[seeds] for name, values in self.swept.items()}
            | {name: np.ravel(x) for name, x in zip(names, (*data, self.td_errors), strict=True)}
            | {"full": self.full[seeds], "diverged": self.diverged[seeds]}
        )

    @_of_all_seeds
    def summary(self) -> Listing:
        """A row for each checkpoint: means over the seeds still running, with 95% intervals.

        Seeds with different settings have rows of their own.
        """
        names = "return", "discounted", "length", "features"
        curves = self.returns, self.discounted_returns, self.lengths, self.feature_counts
        rows, counted = [], self.diverged.any() or self.swept
        for settings, seeds in self.groups():
            mine = {name: np.asarray(x)[seeds] for name, x in zip(names, curves, strict=True)}
            for column, step in enumerate(self.checkpoints):
                means = {name: interval(x[:, column]) for name, x in mine.items()}
                row = settings | {"step": step} | means | {"median return": means["return"].median}
                rows.append(row | ({"seeds": means["return"].count} if counted else {}))
        return Listing.from_rows(rows) if rows else Listing(dict.fromkeys(["step", *names], ()))

    def to_dataframe(self) -> "pandas.DataFrame":
        """`curves()` as a pandas DataFrame."""
        return self.curves().to_dataframe()

    def __repr__(self) -> str:
        if not isinstance(self.returns, np.ndarray | jax.Array) or self.returns.ndim < 2:
            return f"Run(steps={self.steps}, returns={self.returns!r})"
        if isinstance(self.returns, jax.core.Tracer):
            return f"Run(steps={self.steps}, traced)"
        title = f"Run of {math.prod(self.returns.shape[:-1])} seeds, {self.steps:,} steps each"
        lines = decisions.on_the_start(self.arrays), title, self.summary()
        return "\n".join(filter(None, [*map(str, lines), self.spending()]))

    def spending(self) -> str:
        """`real_steps` as a sentence, for a run of `solve`."""
        if "steps.bins" not in self.arrays:
            return ""
        spent = ", ".join(
            f"{count:,} for {name}" for name, count in self.real_steps.items() if count
        )
        planned = not np.all(self.arrays.get("world.judgement.fault", 1))
        explored = self.request.get("probe", {}).get("rare")
        explored = explored and np.any(getattr(self.agent, "novelty", 0))
        return (
            f"Real steps of a seed: {spent}."
            + " It planned in a model of them." * planned
            + "".join(
                f" {what} in {np.sum(self.arrays[name])} of {len(self.returns)} seeds."
                for name, what in RESULTS.items()
                if np.any(self.arrays.get(name, 0))
            )
            + " Its policies have a memory." * bool(self.problem.derivation.lagged)
            + " Rewards were rare, so it sought untried actions, from resets alone."
            * bool(explored)
            + " Its decisions have the evidence." * ("decisions" in self.request)
        )

    def _repr_html_(self) -> str | None:
        return self.summary()._repr_html_() if self.returns.ndim >= 2 else None

    @_of_all_seeds
    def save(self, path: archive.PathLike) -> None:
        """Write one file that `ifdd.load` opens and `train(…, resume=True)` goes on from."""
        header = {
            "kind": self.kind,
            "agent": self.agent.to_dict(),
            "problem": self.problem.to_dict(),
            "request": dict(self.request),
            "steps": self.steps,
            "checkpoints": self.checkpoints,
            "seconds": dataclasses.asdict(self.seconds),
        }
        archive.write(path, header, self.arrays)

    @classmethod
    def from_saved(cls, header: Plain, snapshot: Snapshot) -> Self:
        header, snapshot = upgraded(header, snapshot)
        run = cls(
            snapshot,
            cast(Method, Settings.from_dict(header["agent"])),
            Problem.from_dict(header["problem"]),
            Request(header["request"]),
            operator.index(header["steps"]),
            tuple(map(operator.index, header["checkpoints"])),
            Timing(**header["seconds"]),
        )
        seeds = snapshot["keys"].shape[:-1]
        if run.request.get("instances"):  # It has shared rules alone.
            return run
        table = read_table(run.agent.features, run.problem, snapshot, len(seeds))
        expected = (
            (*seeds, len(run.checkpoints)),
            (*seeds, table.capacity, len(run.problem.action_names)),
        )
        found = run.returns.shape, snapshot["model.weights"].shape
        if found != expected or "num_envs" not in run.request:
            raise archive.Damaged("its header does not fit its curves or its weights")
        return run
