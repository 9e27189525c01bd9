"""The time limit of a Gymnasium environment: the one that it declares, or one found by trying."""

import logging
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

import numpy as np

from .probing import layers

if TYPE_CHECKING:
    from gymnasium import Env

DEFAULT, LONGEST = 1000, 20_000  # steps: where an endless episode is cut; how far one is followed
REPEATS = (1.0, 0.0, 1.0, 0.0)  # Held actions show that it can go on where random ones end it.
_LOGGER = logging.getLogger("ifdd_jax")

Episode = Callable[[int, float], Iterator[object]]
"""The steps of a random policy, from a seed and the chance of repeating an action."""


def time_limits(env: "Env") -> list:
    from gymnasium.wrappers import TimeLimit

    return [layer for layer in layers(env) if isinstance(layer, TimeLimit)]


def declared(env: "Env") -> int | None:
    limits = [layer._max_episode_steps for layer in time_limits(env)]
    if limit := min(limits, default=env.spec and env.spec.max_episode_steps):
        return int(limit)
    # It may count its steps by itself, and must not be cut off before.
    counts = (getattr(env.unwrapped, n, 0) for n in ("max_steps", "max_episode_steps", "horizon"))
    most = max((int(n) for n in counts if isinstance(n, int | np.integer)), default=0)
    return max(DEFAULT, most) if most else None


def found(episode: Episode) -> int:
    """A limit that does not cut an environment which ends by itself."""
    lengths = list[int]()
    for seed, repeat in enumerate(REPEATS):
        length, cause = 0, f"did not end within {LONGEST:,} steps"
        try:
            for length, _ in enumerate(episode(seed, repeat), 1):
                if length == DEFAULT + 1 and max(lengths, default=0) <= DEFAULT:
                    _LOGGER.warning("looking for the end of an episode; give horizon= to skip this")
        except Exception as error:  # Its data may run out. If it fails earlier, so will the run.
            length, cause = LONGEST + 1, f"failed in step {length:,} with {error!r}"
        if length > LONGEST:
            _LOGGER.warning(f"episodes are cut at {DEFAULT:,} steps, since one {cause}")
            return DEFAULT
        if length > DEFAULT and length in lengths:
            return length
        lengths.append(length)
    # Where lengths vary, some episodes will be much longer than these few.
    return LONGEST if len(set(lengths)) > 1 and max(lengths) > DEFAULT / 2 else DEFAULT
