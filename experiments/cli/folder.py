"""A folder of results: one job at a time writes there, and old results stay until there are new."""

import contextlib
import hashlib
import json
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path

import jax
import numpy as np

from ... import __version__
from ...loading import RUN_FILE
from ...results.run import Run
from ...running.fingerprints import code_digest
from ...saving import archive
from ...settings import Plain

SUMMARY_FILE, PLOT_FILE = "summary.json", "curve.png"
FILES = RUN_FILE, SUMMARY_FILE, PLOT_FILE
REPLACEMENT = "replacement"  # the folder of a run that will overwrite the results


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[None]:
    """The system releases this lock when a job dies, however it dies."""
    import filelock

    if jax.process_index() > 0:
        yield
        return
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = filelock.FileLock(folder / ".lock").acquire(blocking=False)
    except filelock.Timeout:
        raise ValueError(
            f"another job is writing to {folder}; wait, or use another --out"
        ) from None
    with lock:
        for left in folder.glob(f".*{archive.PARTIAL}"):  # by a job that was killed
            left.unlink()
        yield


@contextlib.contextmanager
def claimed(out: Path, resume: bool, overwrite: bool) -> Iterator[Path]:
    """The folder to work in, whose files are in `out` once the body has finished."""
    with locked(out):
        present, aside = [name for name in FILES if (out / name).exists()], out / REPLACEMENT
        going_on = resume and (aside / RUN_FILE).exists()
        if present and not (overwrite or going_on or (resume and RUN_FILE in present)):
            raise ValueError(
                f"{out} has results already ({present[0]}); use another --out, --overwrite"
                + (" or --resume" if RUN_FILE in present else "")
            )
        if not going_on and not (overwrite and present):
            yield out
            return
        first = jax.process_index() == 0
        for name in FILES if first and not going_on else ():
            (aside / name).unlink(missing_ok=True)
        yield aside
        if first:
            for name in reversed(FILES):  # While the run is there, a resume can finish this.
                with archive.atomic(out / name) as target, (aside / name).open("rb") as source:
                    shutil.copyfileobj(source, target)
            for left in [*(aside / name for name in FILES), *aside.glob(f".*{archive.PARTIAL}")]:
                left.unlink()
            with contextlib.suppress(OSError):  # The user has files of their own there.
                aside.rmdir()


def _summary(run: Run, origin: Plain) -> Plain:
    def plain(array: np.ndarray) -> list:
        return [None if np.isnan(x) else x for x in array.tolist()]

    return (
        {"version": __version__}
        | origin
        | {
            "seeds": len(run.returns),
            "steps": run.steps,
            "num_envs": run.request["num_envs"],
            "eval_episodes": run.request["eval_episodes"],
            "checkpoints": run.checkpoints,
            "agent": run.agent.to_dict(),
            "environment": run.problem.environment,
            "train_seconds": run.seconds.train,
            "compile_seconds": run.seconds.compile,
            "evaluate_seconds": run.seconds.evaluate,
            "final_return": plain(run.returns[:, -1]),
            "final_discounted_return": plain(run.discounted_returns[:, -1]),
            "final_length": plain(run.lengths[:, -1]),
            "features": run.feature_counts[:, -1].tolist(),
            "full": run.full.tolist(),
            "diverged": run.diverged.tolist(),
            "notes": run.notes(),
            "best_seed": run.best_seed if np.isfinite(run.returns[:, -1]).any() else None,
        }
    )


def write_reports(run: Run, folder: Path, origin: Plain, score: str = "returns") -> None:
    """The summary and the plot. `origin` has the command's domain, method, preset and seed."""
    from ...plot import learning_curves  # Matplotlib takes a moment to import.

    with archive.atomic(folder / SUMMARY_FILE) as file:
        file.write(json.dumps(_summary(run, origin), indent=1, default=str).encode())
    with archive.atomic(folder / PLOT_FILE) as file:
        learning_curves(run, score=score).savefig(file, format="png")


def remembered(folder: Path, name: str, settings: object, work: Callable[[], Plain]) -> Plain:
    """The result of `work`, from a file if this code has done it with these settings before."""
    digest = hashlib.sha256(json.dumps([settings, code_digest()]).encode()).hexdigest()[:12]
    if not (path := folder / f"{name}-{digest}.json").exists():
        result = json.dumps(work())
        with archive.atomic(path) as file:
            file.write(result.encode())
    try:
        return json.loads(path.read_bytes())
    except ValueError:
        raise ValueError(f"{path} is damaged; remove it, and that run will be repeated") from None
