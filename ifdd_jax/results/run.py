"""The result of learning, for every seed."""

import dataclasses
import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING, Protocol, Self, cast

import jax
import numpy as np

from .. import status
from .._backend.pytrees import Array, arrays, lane, static
from ..envs.base import Variable, whole
from ..features.base import Features, Snapshot, Table
from ..problem import Problem
from ..saving import archive
from ..saving.snapshots import read_table, reindexed
from ..saving.versions import upgraded
from ..settings import Plain, Settings
from ..status import CANDIDATES_FULL, FEATURES_FULL
from .listing import Listing
from .policy import Policy
from .statistics import interval

if TYPE_CHECKING:
    import pandas


@dataclasses.dataclass(frozen=True)
class Timing:
    """Seconds. `device` and `host` split `train`, which leaves out compiling and evaluating."""

    compile: float = 0.0
    train: float = 0.0
    device: float = 0.0
    host: float = 0.0
    evaluate: float = 0.0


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


def _array(name: str, doc: str) -> property:
    return property(lambda run: run.arrays[name], doc=doc)


def advice(flags: int, features: Features) -> list[tuple[int, str]]:
    """For each status bit that is set: what happened, and the setting to change."""
    messages = [(status.DIVERGED, "diverged and stopped; lower step_size")]
    for bit, name in (FEATURES_FULL, "max_features"), (CANDIDATES_FULL, "max_candidates"):
        room = f"{name}={features.capacities[name]}" if name in features.capacities else "its table"
        messages.append((bit, f"filled {room} and kept learning; {features.remedy(name)}"))
    return [(bit, message) for bit, message in messages if flags & bit]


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
        return reindexed(read_table(self.agent.features, self.problem, self.arrays))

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

    def policy(self, seed: int = 0) -> Policy:
        """The greedy policy of one seed, by its position in the run."""
        if self.returns.ndim != 2:
            raise ValueError("this run was vmapped; pick one: jax.tree.map(lambda x: x[0], run)")
        mine = lane(self.arrays, whole("seed", seed, 0, len(self.returns) - 1))
        table = reindexed(read_table(self.agent.features, self.problem, mine))
        return Policy(self.problem, table, mine["model.weights"])

    def warn(self) -> None:
        """Issue a `TrainingWarning` for each kind of trouble that a seed had."""
        flags = np.asarray(self._flags)
        for bit, message in advice(np.bitwise_or.reduce(flags, axis=None), self.agent.features):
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
        return notes + self.agent.features.notes(self.problem.sizes, self.arrays)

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

    def to_dataframe(self) -> "pandas.DataFrame":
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

    def save(self, path: archive.PathLike) -> None:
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
        archive.write(path, header, self.arrays)

    @classmethod
    def from_saved(cls, header: Plain, snapshot: Snapshot) -> "Run":
        header, snapshot = upgraded(header, snapshot)
        return cls(
            snapshot,
            cast(Method, Settings.from_dict(header["agent"])),
            Problem.from_dict(header["problem"]),
            Request(header["request"]),
            header["steps"],
            tuple(header["checkpoints"]),
            Timing(**header["seconds"]),
        )
