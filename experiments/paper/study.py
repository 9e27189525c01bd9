"""Many runs whose curves are kept in a folder, so that an interrupted study goes on."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from ... import envs
from ...algorithms.paper.train import train
from ...algorithms.paper.tuning import quietly
from ...report.progress import progress_bar
from ...settings import Plain
from ..cli.flags import keys_of
from ..cli.folder import remembered
from ..presets import Preset

CURVES = ("returns", "discounted_returns", "lengths", "feature_counts")
BATCH_STEPS = 30_000_000  # Seeds run in batches of about this many steps, which bounds the memory.
MOST_SEEDS = 60


Curves = dict[str, np.ndarray]


class Trial(NamedTuple):
    """One agent on one domain."""

    domain: str
    label: str
    preset: Preset
    seed: int
    checkpoints: int = 10


def _batches(trial: Trial) -> list[range]:
    size = int(np.clip(BATCH_STEPS // trial.preset.steps, 10, MOST_SEEDS))
    seeds = range(trial.preset.seeds)
    return [seeds[start : start + size] for start in seeds[::size]]


def _batch(trial: Trial, seeds: range, folder: Path) -> Curves:
    """Train some seeds, unless a file has their curves. A digest of settings and code names it."""
    chosen = trial.preset
    protocol: Plain = {
        "steps": chosen.steps,
        "checkpoints": min(trial.checkpoints, chosen.steps),
        "eval_episodes": chosen.eval_episodes,
    }
    settings = protocol | {
        "agent": chosen.agent.to_dict(),
        "keys": [trial.seed, seeds[0], seeds[-1]],
    }

    def work() -> Plain:
        keys = keys_of(trial.seed, seeds.stop)[seeds.start :]
        with quietly():
            run = train(envs.make(trial.domain), chosen.agent, keys, **protocol)
        found = {name: getattr(run, name).tolist() for name in (*CURVES, "full", "diverged")}
        return found | {
            "settings": settings,
            "checkpoints": run.checkpoints,
            "seconds": run.seconds.train,
        }

    name = f"{trial.domain}-{type(chosen.agent.features).__name__.lower()}"
    return remembered(folder, name, settings, work)


def run_all(trials: list[Trial], folder: Path) -> list[Curves]:
    """For each trial: its `CURVES[seed, checkpoint]`, `full`, `diverged` and `checkpoints`."""
    results = []
    total = sum(trial.preset.steps * trial.preset.seeds for trial in trials)
    with progress_bar(total, "step") as bar:
        for trial in trials:
            bar.set_description(f"{trial.domain} {trial.label}")
            parts = []
            for seeds in _batches(trial):
                parts.append(_batch(trial, seeds, folder))
                bar.update(len(seeds) * trial.preset.steps)
            names = (*CURVES, "full", "diverged")
            joined = {name: np.concatenate([part[name] for part in parts]) for name in names}
            results.append(joined | {"checkpoints": parts[0]["checkpoints"]})
    return results
