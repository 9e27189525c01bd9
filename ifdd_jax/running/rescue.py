"""Keeping a run that an error would otherwise lose."""

import tempfile
from pathlib import Path

from ..results.run import Run
from ..saving.archive import PathLike


def rescue(run: Run, error: BaseException, save: PathLike | None) -> None:
    """Save it in `save`, or else in a new folder. The error names the file, and holds the run."""
    error.run = run  # type: ignore[attr-defined]
    what = f"The run up to step {run.steps:,}"
    for wanted in dict.fromkeys([save, None]):
        try:
            run.save(path := wanted or Path(tempfile.mkdtemp(prefix="ifdd-"), "run.npz"))
        except Exception as failure:
            cause = failure
        else:
            error.add_note(f"{what} is saved in {path}")
            return
    error.add_note(f"{what} cannot be saved ({cause}), but this error has it, as error.run")
