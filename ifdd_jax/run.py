"""The result of `train`."""

import dataclasses
import warnings
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from . import snapshots, status, storage
from .agent import Agent
from .display import Listing
from .envs.base import Variable, whole
from .features.base import Table, arrays, static
from .features.candidates import relevance
from .features.ifdd import IFDD
from .policy import Policy
from .problem import Problem
from .snapshots import Snapshot
from .statistics import interval


@dataclasses.dataclass(frozen=True)
class Timing:
    """Seconds. `device` and `host` split `train`, which leaves out compiling and evaluating."""

    compile: float = 0.0
    train: float = 0.0
    device: float = 0.0
    host: float = 0.0
    evaluate: float = 0.0


def _array(name: str, doc: str) -> Any:
    return property(lambda run: run.arrays[name], doc=doc)


def read_table(agent: Agent, problem: Problem, snapshot: Snapshot) -> Table:
    """The table of a snapshot, whatever its leading axes."""
    scalars = jax.tree.map(lambda _: np.float32(0), agent)
    shape = problem.sizes, len(problem.action_names)
    like = jax.eval_shape(lambda a: a.features.init(*shape, a.initial_value), scalars)
    return snapshots.unflatten(like, snapshot, "model.table")


def advice(flags: int, agent: Agent) -> list[tuple[int, str]]:
    """For each status bit that is set: what happened, and the setting to change."""
    features = getattr(agent.features, "twin", agent.features)
    other = " or the threshold" if isinstance(features, IFDD) else ""
    messages = [(status.DIVERGED, "diverged and stopped; lower step_size")]
    for bit, name in zip(
        (status.FEATURES_FULL, status.CANDIDATES_FULL), IFDD.capacities, strict=True
    ):
        room = np.max(getattr(features, name, 0))
        messages += [(bit, f"filled {name}={room} and kept learning; raise {name}{other}")]
    return [(bit, message) for bit, message in messages if flags & bit]


@arrays
class Run:
    """Learning curves, weights and features of every seed. The first axis is the seed."""

    arrays: Snapshot  # Everything that `save` writes, by name.
    agent: Agent  # as it ran: with the capacities, discount and threshold filled in
    problem: Problem = static()
    request: Any = static()  # what `train` was asked for, to hold a resume against
    steps: int = static()  # the transitions that each seed has learned from
    checkpoints: tuple[int, ...] = static()  # the steps of the curves' columns
    seconds: Timing = static()

    returns = _array("curves.returns", "[seed, checkpoint]: the mean greedy return")
    discounted_returns = _array("curves.discounted_returns", "[seed, checkpoint]")
    lengths = _array("curves.lengths", "[seed, checkpoint]: the mean greedy episode length")
    feature_counts = _array("curves.feature_counts", "[seed, checkpoint], initial ones included")
    td_errors = _array("curves.td_errors", "[seed, checkpoint]: the recent mean |δ| in training")
    weights = _array("model.weights", "[seed, feature, action], with unused rows at the end")
    episodes = _array("model.episodes", "[seed]: the training episodes that ended")
    clipped = _array("clipped", "[seed, variable]: how many training values were clipped")

    @property
    def variables(self) -> tuple[Variable, ...]:
        return self.problem.variables

    @property
    def table(self) -> Table:
        """All seeds' features, for `jax.vmap(ifdd.activate)`."""
        return read_table(self.agent, self.problem, self.arrays)

    @property
    def _flags(self) -> Any:
        filled = self.arrays["model.table.full"] | self.arrays.get("dictionary.full", 0)
        return self.arrays["model.status"] | filled

    @property
    def diverged(self) -> Any:
        """bool[seed]: it was stopped, and its scores are NaN from then on."""
        return self.arrays["model.status"] != 0

    @property
    def full(self) -> Any:
        """bool[seed]: a feature or a candidate found no room."""
        return self._flags & status.FULL != 0

    def policy(self, seed: int = 0) -> Policy:
        """The greedy policy of one seed, by its position in the run."""
        if self.returns.ndim != 2:
            raise ValueError("this run was vmapped; pick one: jax.tree.map(lambda x: x[0], run)")
        mine = snapshots.select(self.arrays, whole("seed", seed, 0, len(self.returns) - 1))
        return Policy(
            self.problem, read_table(self.agent, self.problem, mine), mine["model.weights"]
        )

    def warn(self) -> None:
        """Issue a `TrainingWarning` for each kind of trouble that a seed had."""
        flags = np.asarray(self._flags)
        for bit, message in advice(np.bitwise_or.reduce(flags, axis=None), self.agent):
            seeds = np.flatnonzero(flags & bit).tolist()
            listed = ", ".join(map(str, seeds[:8])) + (", …" if len(seeds) > 8 else "")
            text = f"{len(seeds)} of {flags.size} seeds ({listed}) {message}"
            warnings.warn(text, status.TrainingWarning, stacklevel=3)

    def notes(self) -> list[str]:
        """What is worth knowing but no fault: clipped values, and why nothing was discovered."""
        clipped = np.asarray(self.clipped).sum(axis=0, dtype=np.int64)
        observations = len(self.clipped) * (self.steps + self.request["num_envs"])
        notes = [
            f"{variable.name} was clipped {count:,} times ({count / observations:.2%} of steps)"
            for variable, count in zip(self.variables, clipped, strict=True)
            if count
        ]
        features = self.agent.features
        barren = (self.arrays["model.table.count"] == sum(self.problem.sizes)).all()
        if isinstance(features, IFDD) and barren:
            notes.append(f"no feature was discovered: {self._why_barren(features)}")
        return notes

    def _why_barren(self, features: IFDD) -> str:
        if len(self.variables) == 1:
            return "a single variable has nothing to be joined with, so this learner is tabular"
        if self.full.any():
            return "there was no room; raise max_features"
        book = "dictionary" if features.on_host else "model.table.dictionary"
        if (self.arrays[f"{book}.count"] > sum(self.problem.sizes)).any():
            return f"features appear every {features.every} steps; train longer, or lower every"
        totals, visits = (np.asarray(self.arrays[f"{book}.{x}"]) for x in ("errors", "visits"))
        highest = relevance(totals, visits, features.relevance == "plus").max(initial=0)
        if highest == 0:
            return "no candidate saw a TD error; check the rewards, or explore more"
        return (
            f"the highest relevance was {highest:.3g}, and the threshold is "
            f"{np.min(features.threshold):.3g}; lower the threshold, or train longer"
        )

    def curves(self) -> Listing:
        """A row for each seed and checkpoint."""
        seeds, columns = np.indices(self.returns.shape).reshape(2, -1)
        names = "return", "discounted_return", "length", "features", "td_error"
        data = self.returns, self.discounted_returns, self.lengths, self.feature_counts
        return Listing(
            {"seed": seeds, "step": np.array(self.checkpoints, int)[columns]}
            | {name: np.ravel(x) for name, x in zip(names, (*data, self.td_errors), strict=True)}
            | {"full": self.full[seeds], "diverged": self.diverged[seeds]}
        )

    def summary(self) -> Listing:
        """A row for each checkpoint: means over the seeds still running, with 95% intervals."""
        columns: dict[str, Sequence] = {"step": self.checkpoints}
        curves = self.returns, self.discounted_returns, self.lengths, self.feature_counts
        for name, curve in zip(("return", "discounted", "length", "features"), curves, strict=True):
            columns[name] = [interval(column) for column in np.asarray(curve).T]
        columns["median return"] = [each.median for each in columns["return"]]
        if self.diverged.any():
            columns["seeds"] = [each.count for each in columns["return"]]
        return Listing(columns)

    def to_dataframe(self) -> Any:
        """`curves()` as a pandas DataFrame."""
        return self.curves().to_dataframe()

    def __repr__(self) -> str:
        if not isinstance(self.returns, np.ndarray | jax.Array) or self.returns.ndim != 2:
            return f"Run(steps={self.steps}, returns={self.returns!r})"
        if isinstance(self.returns, jax.core.Tracer):
            return f"Run(steps={self.steps}, traced)"
        return f"Run of {len(self.returns)} seeds, {self.steps:,} steps each\n{self.summary()}"

    def _repr_html_(self) -> str | None:
        return self.summary()._repr_html_() if self.returns.ndim == 2 else None

    def save(self, path: storage.PathLike) -> None:
        """Write one file that `ifdd.load` opens and `train(…, resume=True)` goes on from."""
        header = {
            "kind": "run",
            "agent": self.agent.to_dict(),
            "problem": self.problem.to_dict(),
            "request": dict(self.request),
            "steps": self.steps,
            "checkpoints": self.checkpoints,
            "seconds": dataclasses.asdict(self.seconds),
        }
        storage.write(path, header, self.arrays)

    @classmethod
    def from_saved(cls, header: dict[str, Any], snapshot: Snapshot) -> "Run":
        return cls(
            snapshot,
            Agent.from_dict(header["agent"]),
            Problem.from_dict(header["problem"]),
            header["request"],
            header["steps"],
            tuple(header["checkpoints"]),
            Timing(**header["seconds"]),
        )
