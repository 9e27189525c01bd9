"""`load`: open whatever was saved."""

import os
from typing import Any

from . import storage
from .learner import Learner
from .run import Run

RUN_FILE = "run.npz"


def load(path: storage.PathLike) -> Any:
    """Open a saved `Run` or `Learner`: its file, or the folder that `ifdd train` wrote."""
    if os.path.isdir(path):
        path = os.path.join(path, RUN_FILE)
    header, arrays = storage.read(path)
    kind: Any = Learner if header["kind"] == "learner" else Run
    return kind.from_saved(header, arrays)
