"""`load`: open whatever was saved."""

import os
from typing import Any

from .algorithms.offline import methods
from .algorithms.offline.result import FittedRun
from .algorithms.paper.learner import Learner
from .algorithms.q_lambda import solver
from .features.baselines import atc, random, sdm, tabular
from .results import starts
from .results.policy import Policy
from .results.run import Run
from .saving import archive

RUN_FILE = "run.npz"
DECLARING = atc, methods, random, sdm, solver, tabular  # Files name the settings of these modules.
KINDS: dict[str, type[Run | Learner | Policy]] = {
    "run": Run,
    "fit": FittedRun,
    "learner": Learner,
    **starts.KINDS,
}


def load(path: archive.PathLike) -> Any:
    """Open what was saved by this release or an earlier one.

    Args:
        path: a file from a `save`, or the folder that a command wrote.

    Returns:
        The `Run`, `Learner`, `Policy`, `Tree` or `PriorityRule`.
    """
    if os.path.isdir(path):
        path = os.path.join(path, RUN_FILE)
    with archive.opened(path) as (header, arrays):
        return KINDS[header["kind"]].from_saved(header, arrays)
