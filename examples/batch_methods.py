"""The batch methods: their authors' two results, and ‖δ‖ against rounds and time.

python examples/batch_methods.py docs/figures [--logs 15]
"""

import argparse
import warnings
from pathlib import Path

import jax
import numpy as np

import ifdd_jax as ifdd
from ifdd_jax.plot.canvas import canvas
from ifdd_jax.report.statistics import interval

METHODS: dict[str, dict] = {
    "initial features": {"method": "lspi"},
    "Batch-iFDD+": {"method": "batch_ifdd"},
    "OMP-TD": {"method": "omp_td"},
}
RULES: dict[str, dict] = {
    "Batch-iFDD+": {"method": "batch_ifdd"},
    "Batch-iFDD": {"method": "batch_ifdd", "relevance": "absolute"},
    "OMP-TD": {"method": "omp_td", "bag": 440},
}


def control(env: ifdd.envs.Environment, steps: int, rounds: int, score: str, logs: int) -> None:
    """LSPI on one log of a random policy."""
    scores = {name: [] for name in METHODS}
    for seed in range(logs):
        log = ifdd.record(env, key=jax.random.key(seed), steps=steps)
        for name, options in METHODS.items():
            more = {} if options["method"] == "lspi" else {"rounds": rounds}
            policy = ifdd.fit(log, env.discount, held_out=0, **options, **more).policy()
            scores[name].append(getattr(policy.evaluate(env, episodes=10), score).mean())
    print(type(env).__name__, {name: str(interval(values)) for name, values in scores.items()})


def errors(path: Path) -> None:
    """LSTD for the policy that pushes against the pendulum's motion, with one feature a round."""

    def rule(obs: np.ndarray) -> int:
        return 0 if obs[1] < 10 else 2

    log = ifdd.record(ifdd.envs.Pendulum(), rule, steps=10_000, epsilon=0.8)
    figure, axes = canvas(9, 3.4, 1, 2)
    for (name, options), style in zip(RULES.items(), ("-", "-", "--"), strict=True):
        rounds = ifdd.fit(
            log, 0.95, policy=rule, held_out=0, rounds=50, per_round=1, **options
        ).rounds
        for panel, x in zip(axes, ("round", "seconds"), strict=True):
            panel.plot(rounds[x], rounds["error_norm"], style, label=name)
            panel.set_xlabel(x)
    axes[0].set_ylabel("‖δ‖₂")
    axes[0].legend()
    figure.savefig(path)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--logs", type=int, default=15)
    args = parser.parse_args()
    warnings.simplefilter("ignore", ifdd.TrainingWarning)  # LSPI often oscillates here.
    errors(args.folder / "batch.png")
    control(ifdd.envs.Pendulum(), 10_000, 2, "lengths", args.logs)
    control(ifdd.envs.BlocksWorld(num_blocks=4), 5000, 10, "returns", args.logs)
