"""`tune`: a race between random settings, in which the survivors get more seeds."""

import contextlib
import logging
import math
import warnings
from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

import jax
import numpy as np

from ..._backend.keys import one_key, raw_keys, typed
from ..._backend.pytrees import Array
from ...envs.base import real, whole
from ...experience.python_envs import AnyEnvironment
from ...report.listing import Listing
from ...report.progress import progress_bar
from ...report.statistics import interval
from ...running.driver import log
from ...running.plan import Budget
from ...status import TrainingWarning
from .agent import Agent
from .plan import TrainingPlan
from .train import train, typical_error

SCORES = ("returns", "discounted_returns", "lengths")
KEPT, BATCH = 3, 54  # One setting in KEPT survives a round. BATCH runs are in memory at once.


class Tuning(NamedTuple):
    agent: Agent  # the winner
    trials: Listing  # every setting tried, the winner first, with its score and its seeds
    ranges: dict[str, tuple[float, float]]


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    """Silence `train`, for callers that report full and diverged seeds themselves."""
    level = log.level
    log.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore", category=TrainingWarning):
            yield
    finally:
        log.setLevel(level)


def _default_ranges(plan: TrainingPlan) -> dict[str, tuple[float, float]]:
    own = plan.agent.features.search(plan.spec.sizes, lambda _: typical_error(plan))
    return {"step_size": (0.01, 1.0), "n0": (10.0, 1e6)} | own


def tune(
    env: AnyEnvironment,
    agent: Agent,
    key: Array | None = None,
    *,
    steps: int,
    trials: int = 27,
    seeds: int = 2,
    ranges: Mapping[str, tuple[float, float]] | None = None,
    fixed: Collection[str] = (),
    score: str = "returns",
    num_envs: int = 1,
    eval_episodes: int = 20,
    progress: bool = False,
) -> Tuning:
    """Search for an agent's hyperparameters by successive halving.

    Settings are drawn log-uniformly, and run side by side. The best third go on with three times as
    many new seeds, until one is left. A setting that diverges is out. The winner's score is
    optimistic, so report it on other keys.

    Args:
        env: an environment, as for `train`.
        agent: the settings to begin from.
        key: draws the settings and the seeds.
        steps: the transitions of each trial.
        trials: how many settings are drawn.
        seeds: those of each setting in the first round.
        ranges: `(low, high)` by name. By default they cover `step_size`, `n0` and the
            representation's own hyperparameters, with the threshold's range from a short trial.
        fixed: names of settings that keep the agent's values.
        score: the curve of a `Run` whose last value is maximised.
        num_envs: as for `train`.
        eval_episodes: as for `train`.
        progress: show a progress bar.

    Returns:
        The best `agent`, a table of all `trials`, and the `ranges`.
    """
    trials, seeds = whole("trials", trials, 2, 100_000), whole("seeds", seeds, 1, 10_000)
    if score not in SCORES:
        raise ValueError(f"score must be one of {', '.join(SCORES)}, not {score!r}")
    key, eval_episodes = one_key(key), whole("eval_episodes", eval_episodes)
    checked = TrainingPlan.of(
        Budget.checked(env, key[None], steps, num_envs, 1, eval_episodes), agent
    )
    ranges = _default_ranges(checked) if ranges is None else dict(ranges)
    if not (ranges := {name: span for name, span in ranges.items() if name not in fixed}):
        raise ValueError("nothing is left to tune; fix fewer settings, or give ranges")
    generator, drawn = np.random.default_rng(key), {}
    for name, (low, high) in ranges.items():
        low = real(f"the low end of {name}'s range", low, 1e-30)
        high = real(f"the high end of {name}'s range", high, low)
        strata = (generator.permutation(trials) + generator.random(trials)) / trials
        drawn[name] = np.array([float(f"{x:.3g}") for x in low * (high / low) ** strata])
    agent.replace(**drawn)  # Refuses an unknown name, or a range that goes too far.

    plan = [trials]
    while (kept := math.ceil(plan[-1] / KEPT)) > 1:
        plan.append(kept)
    results: list[list[float]] = [[] for _ in range(trials)]
    filled, alive = np.zeros(trials, bool), np.arange(trials)

    def merit(trial: int | np.integer) -> tuple:
        mean = np.mean(results[trial])
        return math.isnan(mean), -len(results[trial]), -np.nan_to_num(mean)

    total = sum(count * seeds * KEPT**rung for rung, count in enumerate(plan))
    with quietly(), progress_bar(total, "run", progress) as bar:
        for rung, count in enumerate(plan):
            each, alive = seeds * KEPT**rung, alive[:count]
            # The settings of a round share their keys, which takes some luck out of the ranking.
            keys = np.asarray(
                raw_keys(jax.random.split(jax.random.fold_in(typed(key), rung), each))
            )
            runs = np.arange(count * each)
            for batch in np.split(runs, range(BATCH, len(runs), BATCH)):
                padded = np.resize(batch, min(BATCH, trials * seeds))  # One shape compiles once.
                which = alive[padded // each]
                run = train(
                    env,
                    agent.replace(**{name: values[which] for name, values in drawn.items()}),
                    keys[padded % each],
                    steps=steps,
                    num_envs=num_envs,
                    checkpoints=1,
                    eval_episodes=eval_episodes,
                )
                for lane, trial in enumerate(which[: len(batch)]):
                    results[trial].append(float(getattr(run, score)[lane, -1]))
                    filled[trial] |= run.full[lane]
                bar.update(len(batch))
            alive = np.array(sorted(alive, key=merit))

    order = sorted(range(trials), key=merit)
    diverged = [merit(trial)[0] for trial in order]
    if diverged[0]:
        raise ValueError("every setting diverged; lower the range of step_size")
    if filled[order[0]]:
        warnings.warn("the best setting filled a table; raise max_features", TrainingWarning, 2)
    columns = {name: values[order] for name, values in drawn.items()} | {
        "score": [interval(results[trial]).mean for trial in order],
        "margin": [interval(results[trial]).margin for trial in order],
        "seeds": [len(results[trial]) for trial in order],
        "full": filled[order],
        "diverged": diverged,
    }
    best = agent.replace(**{name: values[order[0]] for name, values in drawn.items()})
    return Tuning(best, Listing(columns), ranges)
