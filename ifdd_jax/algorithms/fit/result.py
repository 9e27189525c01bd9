"""The result of `fit`."""

from typing import ClassVar

from ..._backend.pytrees import arrays
from ...report.listing import Listing, as_html, as_text
from ...results.run import Run


def _listing(name: str, doc: str) -> property:
    return property(lambda run: Listing.from_saved(run.request["log"][name]), doc=doc)


@arrays
class FittedRun(Run):
    """A run of one seed, whose checkpoints are rounds. It has no returns, but `estimates`."""

    kind: ClassVar[str] = "fit"
    columns = _listing("columns", "The role and the kind of each column of the log.")
    rounds = _listing("rounds", "The features, the errors and the seconds after each round.")
    estimates = _listing(
        "estimates", "The value of the policy and of the logger, if it can be had."
    )
    departures = _listing("departures", "Where the policy leaves the logger, and on what evidence.")

    def _troubles(self) -> list[str]:
        return list(self.request["log"]["troubles"])

    def notes(self) -> list[str]:
        return list(self.request["log"]["notes"])

    def findings(self) -> list[str | Listing]:
        """What the run prints, as texts and tables."""
        departs = "Where it departs from the logger:" if len(self.departures) else ""
        return [
            "Discounted return on held-out episodes, with 95% intervals:",
            self.estimates,
            departs or "The policy does as the logger did.",
            self.departures,
        ]

    def __repr__(self) -> str:
        head = f"Fit to {self.steps:,} steps, with {self.feature_counts[0, -1]:,} features"
        return as_text(head, *self.findings(), *self._troubles())

    def _repr_html_(self) -> str:
        return as_html(*self.findings(), *self._troubles())
