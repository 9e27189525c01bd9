"""`Learner`: the same learning as `train`, for a loop that the user owns."""

import functools
import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from . import learning, memory, snapshots, status, storage
from .agent import Agent
from .envs.base import MAX_ACTIONS, MAX_STEPS, Variable, as_variables, whole
from .envs.chance import scramble
from .exploration import best_value, choose
from .features.base import Records, Table
from .features.ifdd import IFDD
from .features.random import Random
from .fusion import COMPILER_OPTIONS, fused, fuses_on
from .keys import one_key
from .learning import Model
from .policy import Policy
from .problem import Problem
from .run import advice
from .settings import per_seed
from .worlds import select

PLANNED_STEPS = 1_000_000  # Default capacities are those of a run this long.
LARGEST_REWARD = 1e30


class _State(NamedTuple):
    """The model, and what the last update said of the step to come."""

    model: Model
    legal: jax.Array
    action: jax.Array  # -1 if it was not given
    regret: jax.Array
    fresh: jax.Array  # whether it starts an episode


def _bits(key: jax.Array, *counters: jax.Array) -> jax.Array:
    for counter in counters:
        key = scramble(
            key + scramble(key[::-1] ^ counter.astype(jnp.uint32)) + np.array([1, 2], np.uint32)
        )
    return key


def _act(constants: tuple, table: Table, weights: jax.Array, message: jax.Array) -> jax.Array:
    agent, key = constants
    (step, calls, greedy), obs, legal = jnp.split(message, [3, 3 + len(table.sizes)])
    q, bits = learning.look(table, weights, obs[None])[1][0], _bits(key, greedy, calls)
    exploration = agent.scheduled("epsilon", step), agent.scheduled("temperature", step)
    choices = choose(bits, q, legal > 0), choose(bits, q, legal > 0, *exploration)
    return jnp.where(greedy > 0, *choices)


def _look_first(model: Model, obs: jax.Array, always: jax.Array) -> tuple:
    """`learning.look`, inside a branch that XLA cannot take apart.

    It would otherwise spread these reads among later operations, and then copy all the weights so
    that the update does not disturb them.
    """

    def look() -> tuple:
        return learning.look(model.table, model.weights, obs)

    def never() -> tuple:
        return jax.tree.map(lambda x: jnp.zeros(x.shape, x.dtype), jax.eval_shape(look))

    return jax.lax.cond(always, look, never)


def _update(constants: tuple, state: _State, message: jax.Array) -> tuple[_State, jax.Array]:
    (agent, key), model = constants, state.model
    variables, actions = len(model.table.sizes), len(state.legal)
    head, obs, masks = jnp.split(message, [7, 7 + 2 * variables])
    step, action, next_action, terminated, truncated, has_legal, reward = head
    obs, masks = obs.reshape(2, variables), masks.reshape(2, actions) > 0
    terminated, ended = terminated > 0, terminated + truncated > 0
    reward = jax.lax.bitcast_convert_type(reward, jnp.float32)

    bits = jnp.stack([_bits(key, jnp.int32(2 + i), step) for i in range(2)])
    model = learning.visit(model, obs, bits, jnp.stack([jnp.bool_(True), ~terminated]))
    active, (q, next_q) = _look_first(model, obs, step >= 0)
    legal = jnp.where((has_legal > 0) | state.fresh, masks[0], state.legal)
    announced = ~state.fresh & (action == state.action)
    regret = jnp.where(announced, state.regret, jnp.maximum(best_value(q, legal) - q[action], 0))
    now = jax.tree.map(lambda x: x[:1], active)
    traces = learning.push(
        agent, model.traces, obs[:1], now, action[None], regret[None], state.fresh[None]
    )

    best, chosen = best_value(next_q, masks[1]), next_q[next_action]
    after, records = learning.learn(
        agent,
        model._replace(traces=traces),
        q=q[action][None],
        reward=reward[None],
        next_value=(chosen if agent.rule == "sarsa" else best)[None],
        terminated=terminated[None],
        ended=ended[None],
        step=step,
        live=jnp.ones(1, bool),
    )
    sound = after.status == 0
    report = jnp.concatenate(
        [
            jax.lax.bitcast_convert_type(records.error, jnp.int32),
            after.status[None],
            records.active[0],
        ]
    )
    # A refused update has moved no weight. Undo the rest of it too.
    traces, scale, coming = select(
        sound,
        (traces, after.scale, (masks[1], next_action, best - chosen, ended)),
        (model.traces, model.scale, state[1:]),
    )
    after = after._replace(traces=traces, scale=scale, status=model.status)
    after = learning.grow(after, jax.tree.map(lambda x: x[None], records), step, sound)
    return _State(after, *coming), jnp.append(report, after.table.full)


def _with_table(state: _State, table: Any) -> _State:
    return state._replace(model=state.model._replace(table=table))


def _update_beside(constants: tuple, state: _State, table: Table, message: jax.Array) -> tuple:
    """`_update` for a table that it leaves alone, since each array returned costs time."""
    state, report = _update(constants, _with_table(state, table), message)
    return _with_table(state, None), report


@functools.cache
def _compiled(function: Callable, donate: Any = ()) -> Callable:
    if not fuses_on(jax.local_devices()[0]):
        return jax.jit(function, donate_argnums=donate)
    return jax.jit(fused(function), donate_argnums=donate, compiler_options=COMPILER_OPTIONS)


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
        self._constants = jax.device_put((jax.tree.map(lambda x: x[0], batch), self._key))
        model = _init(self._constants[0], counts, count, 1, history)
        rest = np.ones(count, bool), np.int32(-1), np.float32(0), np.bool_(True)
        self._state = _State(model, *jax.device_put(rest))
        self.steps, self._calls, self._flags = 0, [0, 0], 0

    def act(self, obs: Any, legal: Any = None, greedy: bool = False) -> int:
        """Choose a legal action. Greedy calls leave the random stream of the others alone."""
        obs, legal = self._problem.observation(obs), self._problem.mask(legal)
        greedy = bool(greedy)
        head = self.steps, self._calls[greedy], greedy
        message = np.concatenate([head, obs, legal], dtype=np.int32)
        self._calls[greedy] = (self._calls[greedy] + 1) % 2**31
        model = self._state.model
        return int(
            np.asarray(_compiled(_act)(self._constants, model.table, model.weights, message))
        )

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
        report = self._send(message)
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
                model = _compiled(learning.publish, 0)(self._state.model, *(x[0] for x in news))
                self._state = self._state._replace(model=model)
            flags = int(self._host.arrays.full[0])
        if new := flags & ~self._flags:
            self._flags = flags
            for _, text in advice(new, self.agent):
                warnings.warn(f"the learner {text}", status.TrainingWarning, stacklevel=2)
        return float(error[0])

    def _send(self, message: np.ndarray) -> np.ndarray:
        if self._host:
            table, state = self._state.model.table, _with_table(self._state, None)
            state, report = _compiled(_update_beside, 1)(self._constants, state, table, message)
            self._state = _with_table(state, table)
        else:
            self._state, report = _compiled(_update, 1)(self._constants, self._state, message)
        return np.asarray(report)

    def policy(self) -> Policy:
        """A copy of the greedy policy as it stands."""
        return Policy(self._problem, self._state.model.table, self._state.model.weights)

    @property
    def features(self) -> list[tuple[int, ...]]:
        """Each feature as a tuple of initial features, in the order of discovery."""
        return self.policy().features

    @property
    def weights(self) -> np.ndarray:
        """[feature, action]"""
        model = self._state.model
        return np.asarray(model.weights)[: int(model.table.count)].copy()

    @property
    def full(self) -> bool:
        """Whether a feature or a candidate has found no room."""
        return bool(self._flags)

    def save(self, path: storage.PathLike) -> None:
        """Write one file, from which `ifdd.load` gives a learner that goes on as this one would."""
        arrays = {name: np.asarray(x)[None] for name, x in snapshots.flatten(self._state).items()}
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
        state = snapshots.unflatten(learner._state, snapshots.select(saved, 0))
        learner._state = jax.tree.map(jnp.array, state)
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
