"""The result of `fit`."""

import html
from typing import ClassVar

from ..._backend.pytrees import arrays
from ...report.listing import Listing, printable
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

    def _sections(self) -> list[tuple[str, Listing]]:
        departs = "Where the policy departs from the logger" if len(self.departures) else ""
        return [
            ("Discounted return on held-out episodes, with 95% intervals", self.estimates),
            (departs or "The policy does as the logger did.", self.departures),
        ]

    def __repr__(self) -> str:
        head = f"Fit to {self.steps:,} steps, with {self.feature_counts[0, -1]:,} features"
        tables = (f"{title}\n{table.to_text()}".strip() for title, table in self._sections())
        return printable("\n\n".join([head, *tables, *self._troubles()]))

    def _repr_html_(self) -> str:
        parts = [f"<p>{title}</p>{table._repr_html_()}" for title, table in self._sections()]
        return "".join(parts + [f"<p>{html.escape(text)}</p>" for text in self._troubles()])
