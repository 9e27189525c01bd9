"""`load`: open whatever was saved."""

import os
from typing import Any

from .online.learner import Learner
from .results.run import Run
from .saving import archive

RUN_FILE = "run.npz"


def load(path: archive.PathLike) -> Any:
    """Open a saved `Run` or `Learner`: its file, or the folder that `ifdd train` wrote."""
    if os.path.isdir(path):
        path = os.path.join(path, RUN_FILE)
    header, arrays = archive.read(path)
    return (Learner if header["kind"] == "learner" else Run).from_saved(header, arrays)
