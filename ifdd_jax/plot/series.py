"""The numbers behind learning curves, which need neither Matplotlib nor JAX."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

if TYPE_CHECKING:
    from ..results.run import Run

LABELS = {
    "returns": "greedy return",
    "discounted_returns": "discounted greedy return",
    "lengths": "episode length",
    "feature_counts": "features",
    "td_errors": "mean |δ|",
}


class Series(NamedTuple):
    """One set of replicates."""

    name: str
    unit: str  # of the steps
    steps: tuple[int, ...]
    panels: list[tuple[str, np.ndarray]]  # each one's label, and values `[seed, checkpoint]`


def series_of(runs: "Run | Mapping[str, Run]", score: str) -> list[Series]:
    if score not in LABELS:
        raise ValueError(f"score must be one of {', '.join(LABELS)}, not {score!r}")
    return [
        Series(
            ", ".join(filter(None, [str(name), *(f"{k}={x:.4g}" for k, x in settings.items())])),
            "rounds" if run.kind == "fit" else "steps",
            run.checkpoints,
            [(LABELS[x], np.asarray(getattr(run, x))[seeds]) for x in (score, "feature_counts")],
        )
        for name, run in (runs if isinstance(runs, Mapping) else {"": runs}).items()
        for settings, seeds in run.groups()
    ]
