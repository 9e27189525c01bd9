"""All real steps of a group of seeds, packed as a file has them. The replay buffer forgets."""

from typing import NamedTuple

import jax
import numpy as np

from ..._backend.pytrees import lane
from ...experience.steps import Steps, View
from ...experience.transitions import Transitions
from ...features.conditions.discovery import SEGMENT
from ...saving.layout import saved_as
from ..q_lambda.state import ReplayBuffer


@saved_as("values legal action reward terminated goes_on live")
class Archive(NamedTuple):
    """[seed, segment, step], with the segments in the replay buffer's order."""

    values: np.ndarray  # […, before or after, variable]
    legal: np.ndarray  # a bitset
    action: np.ndarray
    reward: np.ndarray
    terminated: np.ndarray
    goes_on: np.ndarray
    live: np.ndarray

    @classmethod
    def of(cls, buffer: ReplayBuffer, first: int) -> "Archive":
        """The segments that were written since there were so many."""
        stored, written = jax.device_get(buffer[:2])
        rows = np.arange(first, written[0]) % stored.novel.shape[1]
        steps, _, choices, (values, goes_on) = lane(stored, np.s_[:, rows])
        action, legal = choices[1][:2] if choices else (steps.action, steps.state.legal)
        return cls(
            values, legal, action, steps.reward, steps.terminated, goes_on, steps.action >= 0
        )

    def then(self, later: "Archive") -> "Archive":
        return jax.tree.map(lambda *x: np.concatenate(x, 1), self, later)

    def transitions(self, seed: int, num_envs: int, flags: int) -> Transitions:
        mine = jax.tree.map(lambda x: x[seed].reshape(-1, *x.shape[3:]), self)
        slots = np.arange(len(mine.live)) // SEGMENT % num_envs
        order = np.flatnonzero(mine.live)
        order = order[np.argsort(slots[order], kind="stable")]
        values, legal, action, reward, terminated, goes_on, _ = lane(mine, order)
        last = ~goes_on | (np.diff(slots[order], append=-1) != 0)
        legal = np.unpackbits(legal.view(np.uint8), -1, flags, "little") > 0
        before, after = View(values[:, 0], legal), View(values[:, 1], None)
        steps = Steps(
            before, action.astype(np.int32), reward, terminated, last & ~terminated, after
        )
        return Transitions(steps, np.append(True, last[:-1]))
