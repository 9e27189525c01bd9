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
SHOWN_LEAVES = 6
NOTABLE = 0.05  # a share of the gain
DIVERGED = "the fit diverged, so do not use its policy; lower the discount, or raise ridge"
PLANNED = (
    "The policy was planned in a model of the log, which run.model has. The estimate is from "
    "held-out rows, and not from that model."
)
ASSUMED = (
    "The logger's chances were learned from the log, which assumes that it holds all that the "
    "logger knew."
)


def _cost_of_caution(log: Log, learned: Learned) -> float:
    """For single decisions: what the policy forgoes by its own estimate, to keep to the logger."""
    from ...features.conditions.design import Matrix  # SciPy takes a moment to import.

    states = sample(log.steps.state, KEPT_STATES, np.random.default_rng(0))
    q = Matrix(learned.table, states.obs).times(learned.values)
    best = np.where(states.legal, q, -np.inf).max(1)
    return float((best - q[np.arange(len(q)), learned.choose(states)]).mean())


def facts_of(log: Log, learned: Learned, tables: dict[str, list[Plain]], caps: np.ndarray) -> Plain:
    """What the header of a run's file says of the log."""
    tables, names = tables | {"columns": log.columns}, log.problem.action_names
    facts: Plain = {name: Listing.from_rows(rows).columns for name, rows in tables.items()}
    if log.masks is None and log.steps.terminated.all() and (caps == 1).all():
        facts["forgone"] = float(np.nan_to_num(_cost_of_caution(log, learned)))
    return facts | {
        "notes": log.notes,
        "troubles": log.troubles + [DIVERGED] * learned.diverged + learned.troubles,
        "propensities": "given"
        if log.chances is None and log.propensity is not None
        else "learned",
        "reward": log.reward_name,
        "limit": {name: float(cap) for name, cap in zip(names, caps, strict=True) if cap < 1},
    }


def arrays_of(
    log: Log, learned: Learned, facts: Plain, held: HeldOut | None, key: np.ndarray
) -> Snapshot:
    """Those of a run of one seed, which has no returns."""
    weights = np.zeros((learned.table.capacity, learned.weights.shape[1]), np.float32)
    weights[: len(learned.weights)] = np.nan_to_num(learned.weights).clip(-1e30, 1e30)
    usual, effects = np.bincount(log.steps.action).argmax(), np.zeros_like(weights)
    effects[: len(learned.values)] = np.nan_to_num(learned.values - learned.values[:, [usual]])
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
            "effects": effects if log.masks is None else None,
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
        """The recommendation, and the gain that it rests on."""
        gain, facts = self.gain, self.request["log"]
        single, reward = self.request["agent"]["discount"] == 0, facts.get("reward", "reward")
        span = "from a typical row on" if facts.get("in blocks") else "an episode"
        size = f"{gain} in {reward!r} " + ("a decision" if single else f"{span} (discounted)")
        more = "".join(
            f" What would tell: {x}." for x in facts.get("advice", {}).get("more data", ())
        )
        if not gain.count:
            reason = next(filter(None, self.estimates["declined"]))
            return (
                "Do not rely on this policy before you have tried it. Its gain over the logger "
                f"cannot be estimated: {reason}.{more}"
            )
        if gain.mean < -gain.margin:
            return f"Keep the logger. The policy is behind it: {size} (95% interval)."
        if not gain.is_positive:
            return (
                f"Keep the logger for now. No gain over it was found: {size} (95% interval).{more}"
            )
        text = f"Use this policy. It gains {size} over the logger (95% interval)."
        for row in self.baselines[1:]:
            if not (lead := row["the policy leads by"]).count:
                text += f" The log cannot compare it with {row['baseline']}."
            elif not lead.is_positive:
                text += f" It is not clearly better than {row['baseline']}."
        return text + more.replace("would tell", "would narrow that") * (
            gain.margin > gain.mean / 2
        )

    def _on_caution(self) -> str:
        forgone = self.request["log"].get("forgone", 0)
        if forgone <= max(
            np.nan_to_num(self.gain.margin), NOTABLE * abs(np.nan_to_num(self.gain.mean))
        ):
            return ""
        return (
            "Where the logger seldom tried another action, the policy keeps to the logger's. If "
            f"the effects hold there too, that forgoes about {forgone:.3g} a decision, which "
            "caution=0 would take on trust. A trial in those rows would tell."
        )

    def _in_short(self) -> list[str]:
        """A small tree of a policy that is recommended, and what that loses."""
        if not self.gain.is_positive or "held.obs" not in self.arrays:
            return []
        tree = self.policy().simplify(leaves=SHOWN_LEAVES)
        lost = tree.sizes[0].get("lost", UNKNOWN)
        loses = f", which loses {lost} a decision against it" * lost.is_positive
        return [f"In short, as a tree{loses}:", tree.to_text()]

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
            *self._in_short(),
            values if len(self.baselines) else self.estimates,
            f"Its shares are limited: {limits}." * bool(limits),
            self._on_caution(),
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
