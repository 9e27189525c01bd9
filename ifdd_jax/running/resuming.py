"""Finding a saved run, and holding a request against it."""

import os
import tempfile
from pathlib import Path
from typing import TypeVar

import jax
import numpy as np

from ..results.run import Run
from ..saving import archive
from ..saving.archive import PathLike
from ..settings import Plain, Settings
from .plan import Plan

P = TypeVar("P", bound=Plan)


def saved_run(path: PathLike | None, resume: bool) -> Run | None:
    """The run to go on from, if there is one."""
    if path is None and resume:
        raise ValueError("resume=True needs save, the file to go on from")
    if path is None:
        return None
    if not os.path.exists(path):
        folder = Path(path).parent
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()  # Fail now if the folder cannot be written.
        return None
    if not resume:
        raise FileExistsError(f"{path} exists; pass resume=True to go on from it, or remove it")
    with archive.opened(path, spool=jax.process_count() > 1) as (header, arrays):
        if header["kind"] != "run":
            raise ValueError(f"{path} holds a {header['kind']}, not a run; open it with ifdd.load")
        return Run.from_saved(header, arrays)


def differences(old: object, new: object, name: str = "") -> list[str]:
    """What differs between two nests of settings, by name."""
    if isinstance(old, dict) and isinstance(new, dict) and old.get("type") == new.get("type"):
        return [d for key in old | new for d in differences(old.get(key), new.get(key), key)]
    if isinstance(old, dict) and isinstance(new, dict):
        old, new = old.get("type"), new.get("type")
    if old == new:
        return []
    return [f"{name} (was {old}, now {new})" if len(f"{old}{new}") < 80 else name]


def continuing(plan: P, saved: Run, path: PathLike | None) -> P:
    """The plan that goes on from a saved run, or a refusal that names what differs."""
    budget, keys = plan.budget, saved.arrays["keys"]
    then: Plain = saved.request | saved.problem.to_dict() | {"seeds": len(keys)}
    if then["agent"] is not None:  # Settings that are newer than the file take their defaults.
        then["agent"] = Settings.from_dict(then["agent"]).to_dict()
    now: Plain = plan.request | budget.problem.to_dict() | {"seeds": len(budget.keys)}
    old, new = then.pop("fingerprint", {}), now.pop("fingerprint", {})
    for name in "interface", "probe", "decisions":  # These are not the user's to repeat.
        then.pop(name, None)
        now.pop(name, None)
    now["parts"] = now.get("parts") if "parts" in then else None  # Older files list them jointly.
    names = {name.partition(" (")[0] for name in old.keys() & new.keys() if old[name] != new[name]}
    changed = differences(then, now) or [f"the environment, in {name}" for name in sorted(names)]
    if then["seeds"] == now["seeds"] and not np.array_equal(keys, budget.keys):
        changed.append("keys (the random seed)")
    if budget.steps < saved.steps:
        changed.append(f"steps ({saved.steps} are done, now {budget.steps})")
    if changed:
        raise ValueError(
            f"cannot resume {path}, since settings differ: {', '.join(changed)}; "
            "repeat the saved settings, or start anew elsewhere"
        )
    # The saved agent has the derived threshold. More steps may have raised the default capacities.
    had, has = saved.agent.features.capacities, plan.agent.features.capacities
    return plan.replace(agent=saved.agent.replace(**{k: max(had[k], has[k]) for k in had}))
