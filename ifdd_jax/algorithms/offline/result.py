"""The result of `fit`."""

import math
from typing import ClassVar

import numpy as np

from ... import status
from ..._backend.pytrees import arrays
from ...analysis.evaluator import sample
from ...analysis.trees.pruning import HeldOut
from ...experience.logs.log import Log
from ...experience.steps import View
from ...features.base import Snapshot
from ...features.conditions.table import exact
from ...report.listing import Listing, as_html, as_text
from ...report.statistics import UNKNOWN, Interval
from ...results.run import Run
from ...saving import snapshots
from ...settings import Plain
from .methods import Learned

KEPT_STATES = 20_000  # of the log, to rank features by
DIVERGED = "the fit diverged, so do not use its policy; lower the discount, or raise ridge"
PLANNED = (
    "The policy was planned in a model of the log, which run.model has. The estimate is from "
    "held-out rows, and not from that model."
)
ASSUMED = (
    "The logger's chances were learned from the log, which assumes that it holds all that the "
    "logger knew."
)


def facts_of(log: Log, learned: Learned, tables: dict[str, list[Plain]], caps: np.ndarray) -> Plain:
    """What the header of a run's file says of the log."""
    tables, names = tables | {"columns": log.columns}, log.problem.action_names
    facts: Plain = {name: Listing.from_rows(rows).columns for name, rows in tables.items()}
    return facts | {
        "notes": log.notes,
        "troubles": log.troubles + [DIVERGED] * learned.diverged + learned.troubles,
        "propensities": "learned" if log.propensity is None else "given",
        "limit": {name: float(cap) for name, cap in zip(names, caps, strict=True) if cap < 1},
    }


def arrays_of(
    log: Log, learned: Learned, facts: Plain, held: HeldOut | None, key: np.ndarray
) -> Snapshot:
    """Those of a run of one seed, which has no returns."""
    weights = np.zeros((learned.table.capacity, learned.weights.shape[1]), np.float32)
    weights[: len(learned.weights)] = np.nan_to_num(learned.weights).clip(-1e30, 1e30)
    rounds, value = facts["rounds"], facts["estimates"]["discounted return"][0] or UNKNOWN
    nothing = np.full(len(rounds["features"]), np.nan, np.float32)
    states = (
        log.states
        if log.masks is None
        else View(log.steps.state.obs, log.masks.reshape(len(log), -1))
    )
    parts = {
        "model": {
            "table": learned.table,
            "weights": exact(weights),
            "episodes": np.int32(log.first.sum()),
            "status": np.int32(status.DIVERGED * learned.diverged),
        },
        "curves": {
            "returns": nothing,
            "lengths": nothing,
            "discounted_returns": np.append(nothing[1:], np.float32(value.mean)),
            "feature_counts": np.array(rounds["features"], np.int32),
            "td_errors": np.array(rounds["mean_error"], np.float32),
        },
        "keys": key,
        "clipped": np.zeros(len(log.problem.sizes), np.int32),
        "log": sample(states, KEPT_STATES, np.random.default_rng(key))._asdict(),
        "held": held and held._asdict(),
    }
    return {name: np.asarray(x)[None] for name, x in snapshots.flatten(parts).items()}


def _listing(name: str, doc: str) -> property:
    return property(lambda run: Listing.from_saved(run.request["log"].get(name, {})), doc=doc)


@arrays
class FittedRun(Run):
    """A run of one seed, whose checkpoints are rounds. It has no returns, but `estimates`."""

    kind: ClassVar[str] = "fit"
    columns = _listing("columns", "The role and the kind of each column of the log.")
    rounds = _listing("rounds", "The features, the errors and the seconds after each round.")
    estimates = _listing(
        "estimates", "The value of the policy and of the logger, if it can be had."
    )
    baselines = _listing(
        "baselines", "The policy's lead over the logger and the best single action."
    )
    departures = _listing("departures", "Where the policy leaves the logger, and on what evidence.")

    @property
    def gain(self) -> Interval:
        """The policy's value less the logger's. Both numbers are NaN if it cannot be had."""
        if len(self.baselines):
            return self.baselines["the policy leads by"][0]
        ours, theirs = (x or UNKNOWN for x in self.estimates["discounted return"])  # format 2
        mean = ours.mean - theirs.mean
        return Interval(
            mean, math.hypot(ours.margin, theirs.margin), mean, min(ours.count, theirs.count)
        )

    def _troubles(self) -> list[str]:
        return list(self.request["log"]["troubles"])

    def notes(self) -> list[str]:
        return list(self.request["log"]["notes"])

    def _verdict(self) -> str:
        gain, single = self.gain, self.request["agent"]["discount"] == 0
        size = f"{gain} {'a decision' if single else 'in discounted return'} (95% interval)"
        if not gain.count:
            reason = next(filter(None, self.estimates["declined"]))
            return f"The gain over the logger cannot be estimated: {reason}."
        if not gain.mean > gain.margin:
            found = (
                "The policy is behind the logger"
                if gain.mean < -gain.margin
                else "No gain over the logger was found"
            )
            return f"{found}: {size}."
        text = f"The policy gains {size} over the logger."
        for row in self.baselines[1:]:
            if (lead := row["the policy leads by"]).count and not lead.mean > lead.margin:
                text += f" It is not clearly better than {row['baseline']}."
        return text

    def findings(self) -> list[str | Listing]:
        """What the run prints, as texts and tables."""
        facts, value = self.request["log"], self.estimates["discounted return"][0]
        rows = [{"baseline": "the policy", "value": value}, *self.baselines]
        values = Listing(
            {"": [row.pop("baseline") for row in rows]} | Listing.from_rows(rows).columns
        )
        limits = ", ".join(f"{name} {share:.1%}" for name, share in facts.get("limit", {}).items())
        departs = "Where it departs from the logger:" if len(self.departures) else ""
        return [
            self._verdict(),
            values if len(self.baselines) else self.estimates,
            f"Its shares are limited: {limits}." * bool(limits),
            PLANNED * facts.get("planned", False),
            ASSUMED * (facts.get("propensities") != "given"),
            departs or "The policy does as the logger did.",
            self.departures,
        ]

    def __repr__(self) -> str:
        size = f"Fit to {self.steps:,} steps, with {self.feature_counts[0, -1]:,} features."
        return as_text(*self.findings(), size, *self._troubles())

    def _repr_html_(self) -> str:
        return as_html(*self.findings(), *self._troubles())
