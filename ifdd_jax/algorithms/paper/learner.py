"""`Learner`: the same learning as `train`, for a loop that the user owns."""

import warnings
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
import numpy.typing as npt
from jax.typing import ArrayLike

from ... import status
from ..._backend import memory
from ..._backend.keys import one_key
from ..._backend.pytrees import lane
from ...envs.base import MAX_ACTIONS, MAX_STEPS, Variable, whole
from ...features.base import Records, Snapshot
from ...results.policy import Policy
from ...results.run import advice
from ...saving import archive, snapshots
from ...saving.archive import PathLike
from ...saving.snapshots import reindexed
from ...saving.versions import VERSION, upgraded
from ...settings import Plain, per_seed
from ...spaces.actions import ActionSpace
from ...spaces.observations import ObservationSpace
from ...spaces.problem import Problem
from .agent import Agent
from .compiled import compiled_calls, hold, layout_of, release, saved_parts
from .contract import check_parts
from .head_start import Start, head_start, with_room
from .model import HeadStart
from .session import Session, new_session

PLANNED_STEPS = 1_000_000  # Default capacities are those of a run this long.
LARGEST_REWARD = 1e30


class Learner:
    """One learner that you feed transitions. It discovers features at every update.

    `sizes` lists each variable's number of values, or `Variable`s, which also name the features.
    `num_actions` may be a list of names, and `start` is as for `train`. A refused call leaves the
    learner as it was.

    >>> from ifdd_jax import IFDD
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
        key: jax.Array | None = None,
        *,
        start: Start | None = None,
    ) -> None:
        found = prepared(sizes, num_actions, agent, PLANNED_STEPS, start)
        self._problem, self._agent, given, simple = found
        counts, count = self._problem.sizes, len(self._problem.actions)
        self._key, history = one_key(key), self._agent.history(MAX_STEPS)
        features = (batch := per_seed(self._agent, 1)).features
        memory.require(dict(features.footprint(counts, count)))
        self._host = features.host(counts, self._key[None], None) if features.on_host else None
        self._constants = lane(batch, 0), self._key
        state = _new_session(self._constants[0], counts, count, history, given)
        if self._host and given:
            self._host.restore(lane(jax.device_get(state.model.table), None))
        self._held = hold(self._constants, state)
        self._layout = layout_of(self._constants, state)
        self._device = compiled_calls(self._layout, features.on_host, simple)
        self.steps, self._calls, self._flags = 0, [0, 0], 0

    @property
    def agent(self) -> Agent:
        """The settings, with their defaults filled in."""
        return self._agent

    @agent.setter
    def agent(self, agent: Agent) -> None:
        """Numbers such as `epsilon` and `step_size` may change between two calls."""
        old, fixed = self._agent, ("features", "initial_value")
        new = _checked(agent).replace(
            features=agent.features.sized(self._problem.sizes, PLANNED_STEPS)
        )
        alike = len({jax.tree.structure(new), jax.tree.structure(old)}) == 1
        alike = alike and new.history(MAX_STEPS) == old.history(MAX_STEPS)
        if not alike or any(getattr(new, name) != getattr(old, name) for name in fixed):
            raise ValueError(
                "only the values of an agent's numbers can change in a Learner, and not its "
                "features or initial_value; make a new one with start=learner.policy()"
            )
        self._constants = lane(per_seed(new, 1), 0), self._key
        state = jax.tree.map(jnp.array, self._state())
        self._agent, self._held = new, hold(self._constants, state)

    def __setattr__(self, name: str, value: object) -> None:
        if "_agent" in vars(self) and name not in ("features", "steps") and self._agent.has(name):
            raise AttributeError(
                f"{name} belongs to the agent: learner.agent = learner.agent.replace({name}=…)"
            )
        super().__setattr__(name, value)

    def __reduce__(self) -> tuple:
        header, arrays = self._contents()
        contents = header | {"version": VERSION}, jax.tree.map(np.array, arrays)
        return type(self).from_saved, contents

    def act(
        self, obs: npt.ArrayLike, legal: npt.ArrayLike | None = None, greedy: bool = False
    ) -> int:
        """Choose a legal action. Greedy calls leave the random stream of the others alone."""
        obs = self._problem.observations.checked_codes(obs)
        legal = self._problem.actions.checked_mask(legal)
        greedy = bool(greedy)
        head = self.steps, self._calls[greedy], greedy
        message = np.concatenate([head, obs, legal], dtype=np.int32)
        self._calls[greedy] = (self._calls[greedy] + 1) % 2**31
        return np.asarray(self._device.act(self._held, message)).item()

    def update(
        self,
        obs: npt.ArrayLike,
        action: ArrayLike,
        reward: ArrayLike,
        next_obs: npt.ArrayLike | None,
        next_action: ArrayLike | None,
        terminated: ArrayLike,
        truncated: ArrayLike = False,
        next_legal: npt.ArrayLike | None = None,
        *,
        legal: npt.ArrayLike | None = None,
    ) -> float:
        """Learn from one transition, and return its TD error.

        At termination nothing of the next state is used, and all of it may be None. At the time
        limit (`truncated`), give the state before the reset. Q-learning needs no `next_action`.
        Given `legal`, the mask of `obs`, an illegal `action` is refused.
        """
        problem = self._problem
        terminated, truncated = _flag("terminated", terminated), _flag("truncated", truncated)
        obs, mask = problem.observations.checked_codes(obs), problem.actions.checked_mask(legal)
        action, reward = problem.actions.checked(action, mask), _reward(reward)
        skipped = terminated and next_obs is None
        next_obs = obs if skipped else problem.observations.checked_codes(next_obs, "next_obs")
        next_mask = problem.actions.checked_mask(None if terminated else next_legal, "next_legal")
        if next_action is not None:
            next_action = problem.actions.checked(next_action, next_mask, "next_action")
        elif not terminated and self.agent.td_rule.on_policy:
            raise ValueError(
                "an on-policy rule such as SARSA needs next_action unless the episode terminated"
            )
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
            flags = int(self._host.full[0])
        if new := flags & ~self._flags:
            self._flags = flags
            for _, text in advice(new, self.agent.features):
                warnings.warn(f"the learner {text}", status.TrainingWarning, stacklevel=2)
        return float(error[0])

    def _state(self) -> Session:
        return release(self._layout, jax.device_get(self._held))[1]

    def policy(self) -> Policy:
        """A copy of the greedy policy as it stands."""
        return Policy(
            self._problem, self._held.table, self._held.weights.values, self._agent.features
        )

    @property
    def features(self) -> list[tuple[int, ...]]:
        """Each feature as a tuple of initial features, in the order of discovery."""
        return self.policy().features

    @property
    def weights(self) -> np.ndarray:
        """[feature, action]: a copy, which is read-only since an edit would not be learned."""
        weights = np.asarray(self._held.weights.values)[: int(self._held.table.count)].copy()
        weights.flags.writeable = False
        return weights

    @property
    def full(self) -> bool:
        """Whether a feature or a candidate has found no room."""
        return bool(self._flags)

    def _contents(self) -> tuple[Plain, Snapshot]:
        arrays = lane(snapshots.flatten(saved_parts(self._state()) | {"keys": self._key}), None)
        if self._host:
            arrays |= snapshots.flatten(self._host.state(), "dictionary")
        header = {
            "kind": "learner",
            "agent": self.agent.to_dict(),
            "problem": self._problem.to_dict(),
            "counters": [self.steps, list(self._calls), self._flags],
        }
        return header, arrays

    def save(self, path: PathLike) -> None:
        """Write one file, from which `ifdd.load` gives a learner that goes on as this one would."""
        archive.write(path, *self._contents())

    @classmethod
    def from_saved(cls, header: Plain, saved: Snapshot) -> "Learner":
        header, saved = upgraded(header, saved)
        problem, agent = Problem.from_dict(header["problem"]), Agent.from_dict(header["agent"])
        learner = cls(problem.variables, problem.action_names, agent, jnp.array(saved["keys"][0]))
        fresh = saved_parts(learner._state())
        parts = snapshots.overlay(fresh, lane(saved, 0))
        state = Session._make(parts[name] for name in fresh)
        if learner._host:
            book = snapshots.unflatten(learner._host.state(), saved, "dictionary")
            learner._host.restore(lane(state.model.table, None), book)
        state = state._replace(model=state.model._replace(table=reindexed(state.model.table)))
        learner._held = hold(learner._constants, jax.tree.map(jnp.array, state))
        learner.steps, calls, learner._flags = header["counters"]
        learner._calls = list(calls)
        return learner


_new_session = jax.jit(new_session, static_argnums=(1, 2, 3))


def prepared(
    sizes: Sequence[int | Variable],
    num_actions: int | Sequence[str],
    agent: Agent,
    steps: int,
    start: Start | None,
) -> tuple[Problem, Agent, HeadStart | None, bool]:
    """Check these, and fill in the agent's defaults. The flag says if its parts can be fused."""
    if not np.ndim(num_actions):
        num_actions = list(map(str, range(whole("num_actions", num_actions, 1, MAX_ACTIONS))))
    assert not isinstance(num_actions, int)
    count = whole("num_actions", len(num_actions), 1, MAX_ACTIONS)
    problem = Problem(ObservationSpace(sizes), ActionSpace(num_actions), {})
    given = head_start(start, problem)
    features = with_room(_checked(agent).features, problem.sizes, steps, given)
    agent = agent.replace(features=features.calibrated(problem.sizes, _no_trial))
    return problem, agent, given, check_parts(agent, problem.sizes, count, given)


def _no_trial(setting: str) -> float:
    raise ValueError(f"a Learner runs no trial to derive the {setting} from; give one")


def _checked(agent: Agent) -> Agent:
    if not isinstance(agent, Agent):
        raise ValueError(f"agent must be an Agent, not {agent!r}")
    if agent.discount is None:
        raise ValueError("a Learner has no environment to take γ from; give the Agent a discount")
    if agent.features.leader is not None:
        name = type(agent.features).__name__
        raise ValueError(f"{name} follows a whole run, so it works in train, not in a Learner")
    return agent


def _flag(name: str, value: ArrayLike) -> bool:
    if np.size(value) != 1 or value not in (0, 1):
        raise ValueError(f"{name} must be True or False, not {value!r}")
    return bool(value)


def _reward(reward: ArrayLike) -> int:
    """The bits of a float32, to travel with the integers in one message."""
    value = np.asarray(reward)
    if value.size != 1 or value.dtype.kind not in "iufb" or not abs(value.item()) < LARGEST_REWARD:
        raise ValueError(f"reward must be one finite number within ±1e30, not {reward!r}")
    return value.astype(np.float32).view(np.int32).item()


Learner.__module__ = "ifdd_jax"  # A pickle then has the public name, which outlasts this module's.
