"""What can go wrong with one seed, as bits of an integer that lives on the device."""

from collections.abc import Sequence

import numpy as np

from .envs.base import Variable

FEATURES_FULL = 1
CANDIDATES_FULL = 2
DIVERGED = 4
BAD_REWARD = 8
NO_LEGAL_ACTION = 16
BAD_OBSERVATION = 32
VARIABLE_SHIFT = 8  # With BAD_OBSERVATION, the higher bits hold the variable.

FULL = FEATURES_FULL | CANDIDATES_FULL
ENVIRONMENT_FAULT = BAD_REWARD | NO_LEGAL_ACTION | BAD_OBSERVATION
FAULTS = {
    BAD_OBSERVATION: "a value that is NaN or out of range",
    BAD_REWARD: "a reward that is NaN or infinite",
    NO_LEGAL_ACTION: "no legal action, although the episode goes on",
}


class TrainingWarning(UserWarning):
    """A table filled or a seed diverged. The message names the setting to change."""


def raise_faults(flags: np.ndarray, variables: Sequence[Variable]) -> None:
    """Raise if the environment broke its contract in any seed."""
    for seed in np.flatnonzero(flags & ENVIRONMENT_FAULT):
        if flags[seed] & BAD_OBSERVATION:
            variable = variables[flags[seed] >> VARIABLE_SHIFT]
            fault = f"a value of {variable.name!r} that is NaN or outside 0 to {variable.size - 1}"
        else:
            fault = next(text for bit, text in FAULTS.items() if flags[seed] & bit)
        raise ValueError(f"in seed {seed} the environment gave {fault}; ifdd.check_env may find it")
