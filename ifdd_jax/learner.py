"""`Learner`: the same learning as `train`, for a loop that the user owns."""

import warnings
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from . import learning, memory, snapshots, status, stepwise, storage
from .agent import Agent
from .envs.base import MAX_ACTIONS, MAX_STEPS, Variable, as_variables, whole
from .features.base import Records
from .features.ifdd import IFDD
from .features.random import Random
from .keys import one_key
from .packing import Layout
from .policy import Policy
from .problem import Problem
from .run import advice
from .settings import per_seed

PLANNED_STEPS = 1_000_000  # Default capacities are those of a run this long.
LARGEST_REWARD = 1e30


class Learner:
    """One learner that you feed transitions. It discovers features at every update.

    `sizes` lists each variable's number of values, or `Variable`s, which also name the features.
    `num_actions` may be a list of names. A refused call leaves the learner as it was.

    >>> learner = Learner([2, 2], 2, Agent(IFDD(0.5), step_size=0.5, discount=0.9))
    >>> learner.update([0, 1], 1, 1.0, None, None, terminated=True)
    1.0
    >>> learner.features[-1], learner.weights[-1].tolist()
    ((0, 3), [0.0, 0.5])
    """

    def __init__(
        self,
        sizes: Sequence[int | Variable],
        num_actions: int | Sequence[str],
        agent: Agent,
        key: Any = None,
    ) -> None:
        named = isinstance(num_actions, list | tuple)
        count = whole("num_actions", len(num_actions) if named else num_actions, 1, MAX_ACTIONS)  # type: ignore[arg-type]
        names: Any = num_actions if named else range(count)
        self._problem = Problem(as_variables(sizes), tuple(map(str, names)), {})
        counts = self._problem.sizes
        self.agent = _checked(agent).replace(features=agent.features.sized(counts, PLANNED_STEPS))
        self._key, history = one_key(key), self.agent.history(MAX_STEPS)
        features = (batch := per_seed(self.agent, 1)).features
        memory.require(dict(features.footprint(counts, count)))
        self._host = features.host(counts, self._key[None], None) if features.on_host else None
        self._constants = jax.tree.map(lambda x: x[0], batch), self._key
        model = _init(self._constants[0], counts, count, 1, history)
        rest = np.ones(count, bool), np.int32(-1), np.bool_(False), np.bool_(True)
        state = stepwise.State(model, *jax.device_put(rest))
        self._held = stepwise.hold(self._constants, state)
        self._layout = Layout.of(stepwise.small_parts(self._constants, state))
        self._device = stepwise.calls(self._layout, features.on_host)
        self.steps, self._calls, self._flags = 0, [0, 0], 0

    def act(self, obs: Any, legal: Any = None, greedy: bool = False) -> int:
        """Choose a legal action. Greedy calls leave the random stream of the others alone."""
        obs, legal = self._problem.observation(obs), self._problem.mask(legal)
        greedy = bool(greedy)
        head = self.steps, self._calls[greedy], greedy
        message = np.concatenate([head, obs, legal], dtype=np.int32)
        self._calls[greedy] = (self._calls[greedy] + 1) % 2**31
        return np.asarray(self._device.act(self._held, message)).item()

    def update(
        self,
        obs: Any,
        action: Any,
        reward: Any,
        next_obs: Any,
        next_action: Any,
        terminated: Any,
        truncated: Any = False,
        next_legal: Any = None,
        *,
        legal: Any = None,
    ) -> float:
        """Learn from one transition, and return its TD error.

        At termination nothing of the next state is used, and all of it may be None. At the time
        limit (`truncated`), give the state before the reset. Q-learning needs no `next_action`.
        Given `legal`, the mask of `obs`, an illegal `action` is refused.
        """
        problem = self._problem
        terminated, truncated = _flag("terminated", terminated), _flag("truncated", truncated)
        obs, mask = problem.observation(obs), problem.mask(legal)
        action, reward = problem.action(action, mask), _reward(reward)
        skipped = terminated and next_obs is None
        next_obs = obs if skipped else problem.observation(next_obs, "next_obs")
        next_mask = problem.mask(None if terminated else next_legal, "next_legal")
        if next_action is not None:
            next_action = problem.action(next_action, next_mask, "next_action")
        elif self.agent.rule == "sarsa" and not terminated:
            raise ValueError("SARSA needs next_action unless the episode terminated")
        whole("the number of updates", self.steps + 1)

        coming = -1 if next_action is None else next_action
        head = self.steps, action, coming, terminated, truncated, legal is not None, reward
        message = np.concatenate([head, obs, next_obs, mask, next_mask], dtype=np.int32)
        self._held, report = self._device.update(self._held, message)
        report = np.asarray(report)
        error, flags = report[:1].view(np.float32), int(report[-1])
        if report[1]:
            raise FloatingPointError(
                f"the learner diverged (TD error {error[0]:.3g}), so this update was left out; "
                "lower step_size"
            )
        self.steps += 1
        if self._host:
            records = Records(report[None, None, 2:-1], error[None])
            self._host.take_in(records, self.steps - 1, self.steps)
            for news in self._host.news():
                self._held = self._device.publish(self._held, *(x[0] for x in news))
            flags = int(self._host.arrays.full[0])
        if new := flags & ~self._flags:
            self._flags = flags
            for _, text in advice(new, self.agent):
                warnings.warn(f"the learner {text}", status.TrainingWarning, stacklevel=2)
        return float(error[0])

    def _state(self) -> stepwise.State:
        return stepwise.release(self._layout, jax.device_get(self._held))[1]

    def policy(self) -> Policy:
        """A copy of the greedy policy as it stands."""
        return Policy(self._problem, self._held.table, self._held.weights)

    @property
    def features(self) -> list[tuple[int, ...]]:
        """Each feature as a tuple of initial features, in the order of discovery."""
        return self.policy().features

    @property
    def weights(self) -> np.ndarray:
        """[feature, action]"""
        return np.asarray(self._held.weights)[: int(self._held.table.count)].copy()

    @property
    def full(self) -> bool:
        """Whether a feature or a candidate has found no room."""
        return bool(self._flags)

    def save(self, path: storage.PathLike) -> None:
        """Write one file, from which `ifdd.load` gives a learner that goes on as this one would."""
        arrays = {name: x[None] for name, x in snapshots.flatten(self._state()).items()}
        if self._host:
            arrays |= snapshots.flatten(self._host.trimmed(), "dictionary")
        header = {
            "kind": "learner",
            "agent": self.agent.to_dict(),
            "problem": self._problem.to_dict(),
            "counters": [self.steps, self._calls, self._flags],
        }
        storage.write(path, header, arrays | {"keys": self._key[None]})

    @classmethod
    def from_saved(cls, header: dict[str, Any], saved: snapshots.Snapshot) -> "Learner":
        problem, agent = Problem.from_dict(header["problem"]), Agent.from_dict(header["agent"])
        learner = cls(problem.variables, problem.action_names, agent, saved["keys"][0])
        state = snapshots.unflatten(learner._state(), snapshots.select(saved, 0))
        learner._held = stepwise.hold(learner._constants, jax.tree.map(jnp.array, state))
        if learner._host:
            learner._host.restore(saved)
        learner.steps, learner._calls, learner._flags = header["counters"]
        return learner


_init = jax.jit(learning.init, static_argnums=(1, 2, 3, 4))


def _checked(agent: Agent) -> Agent:
    if not isinstance(agent, Agent):
        raise ValueError(f"agent must be an Agent, not {agent!r}")
    if agent.discount is None:
        raise ValueError("a Learner has no environment to take γ from; give the Agent a discount")
    if isinstance(agent.features, IFDD) and agent.features.threshold is None:
        raise ValueError("a Learner runs no trial; give IFDD a threshold, such as 100 typical |δ|")
    if isinstance(agent.features, Random):
        raise ValueError("Random follows a whole iFDD run, so it works in train, not in a Learner")
    return agent


def _flag(name: str, value: Any) -> bool:
    if np.shape(value) != () or value not in (0, 1):
        raise ValueError(f"{name} must be True or False, not {value!r}")
    return bool(value)


def _reward(reward: Any) -> int:
    """The bits of a float32, to travel with the integers in one message."""
    value = np.asarray(reward)
    if (
        value.shape != ()
        or value.dtype.kind not in "iufb"
        or not abs(value.item()) < LARGEST_REWARD
    ):
        raise ValueError(f"reward must be one finite number within ±1e30, not {reward!r}")
    return int(value.astype(np.float32).view(np.int32))
