"""`functional`: iFDD as pure functions of a state, for a `scan` that the user writes."""

import collections
import dataclasses
import warnings
import zlib
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from ... import status
from ..._backend import memory
from ..._backend.fusion import fused_in_any_program
from ..._backend.keys import raw_keys
from ..._backend.ops import arange, put
from ..._backend.pytrees import is_traced
from ...envs.base import MAX_STEPS, Variable, whole
from ...experience.outcome import faults
from ...experience.steps import View
from ...features.base import Growing, HostGrowth, Records, Table, Updating, Visiting
from ...results.policy import Policy
from ...results.run import advice
from ...settings import Hyperparameter, per_seed
from ...spaces.problem import Problem
from . import session
from .agent import Agent
from .head_start import Start
from .learner import prepared
from .model import HeadStart, LearnerModel, receive, stopped_by
from .session import Given, Session, Update

STEPS, RECORDS = 100_000, 1024  # for the default capacities; the fewest that wait for `discover`
MOST_DICTIONARIES = 64  # of different runs, that one `Functional` keeps for `discover`


class State(NamedTuple):
    """All that one seed has learned: a pytree of arrays."""

    agent: Agent
    key: jax.Array
    session: Session
    steps: jax.Array  # the updates so far
    records: Records | None  # of the updates since the last `discover`, if the host discovers
    discovered: jax.Array  # the updates before those
    ticket: jax.Array  # names the host's dictionary; 0 before it has one

    @property
    def weights(self) -> jax.Array:
        """[feature, action], with unused rows at the end."""
        return self.session.model.weights.values

    @property
    def feature_count(self) -> jax.Array:
        return self.session.model.table.count

    @property
    def diverged(self) -> jax.Array:
        """Whether it has stopped learning, as it also does after an invalid transition."""
        return self.session.model.status != 0

    @property
    def full(self) -> jax.Array:
        """Whether a feature or a candidate has found no room."""
        return self.session.model.table.full != 0


def _shaped(name: str, value: ArrayLike, shape: tuple[int, ...], dtype: type) -> jax.Array:
    array = jnp.asarray(value)
    if array.shape != shape and not (array.size == 1 == np.prod(shape)):
        raise ValueError(f"{name} must have shape {shape}, not {array.shape}; vmap for a batch")
    if dtype is np.int32 and jnp.issubdtype(array.dtype, jnp.floating):
        raise ValueError(f"{name} must be of integers, not {array.dtype}; see ifdd.Discretizer")
    return array.reshape(shape).astype(dtype)


_receive = jax.jit(jax.vmap(receive))


@dataclasses.dataclass(frozen=True, eq=False)
class Functional:
    """What `functional` returns. Its methods are for one seed, unless they say otherwise."""

    problem: Problem
    agent: Agent
    start: HeadStart | None
    _dictionaries: collections.deque[tuple[int, HostGrowth]] = dataclasses.field(
        default_factory=lambda: collections.deque(maxlen=MOST_DICTIONARIES), repr=False
    )

    def _view(self, obs: ArrayLike, legal: ArrayLike | None, prefix: str = "") -> View:
        count = len(self.problem.actions)
        legal = np.ones(count, bool) if legal is None else legal
        return View(
            _shaped(f"{prefix}obs", obs, (len(self.problem.sizes),), np.int32),
            _shaped(f"{prefix}legal", legal, (count,), bool),
        )

    def init(self, key: jax.Array, **hyperparameters: Hyperparameter) -> State:
        """A learner that has seen nothing. Any `hyperparameters`, maybe traced, replace its own."""
        agent, words = self.agent.replace(**hyperparameters), jnp.asarray(raw_keys(key, "key"))
        if len(words) > 1:
            raise ValueError("init takes one key; for many seeds, use jax.vmap(init)(keys)")
        sizes, history = self.problem.sizes, agent.history(MAX_STEPS)
        agent, zero = jax.tree.map(lambda x: jnp.asarray(x[0]), per_seed(agent, 1)), jnp.int32(0)
        first = session.new_session(agent, sizes, len(self.problem.actions), history, self.start)
        room, slots = max(RECORDS, agent.features.interval), first.model.traces.active.index.shape
        records = Records(jnp.full((room, slots[-1]), -1, jnp.int32), jnp.zeros(room, jnp.float32))
        waiting = records if agent.features.on_host else None
        return State(agent, words[0], first, zero, waiting, zero + 0, jnp.uint32(0))

    def act(
        self,
        state: State,
        key: jax.Array,
        obs: ArrayLike,
        legal: ArrayLike | None = None,
        *,
        greedy: ArrayLike = False,
    ) -> jax.Array:
        """A legal action, by the agent's exploration, or the best one if `greedy`."""
        words, view = jnp.asarray(raw_keys(key, "key"))[0], self._view(obs, legal)
        return _act(state.agent, state.session.model, view, words, state.steps, jnp.asarray(greedy))

    def update(
        self,
        state: State,
        obs: ArrayLike,
        action: ArrayLike,
        reward: ArrayLike,
        next_obs: ArrayLike,
        next_action: ArrayLike | None,
        terminated: ArrayLike,
        truncated: ArrayLike = False,
        next_legal: ArrayLike | None = None,
        *,
        legal: ArrayLike | None = None,
    ) -> tuple[State, jax.Array]:
        """The state after one transition, and its TD error. The arguments are a `Learner`'s.

        Nothing can raise under a trace. So a learner that diverges, or is given an invalid value,
        stops: δ is NaN from then on, `state.diverged` is true, and `policy` names the cause.
        """
        if next_action is None and state.agent.td_rule.on_policy:
            raise ValueError("an on-policy rule such as SARSA needs next_action")
        views = self._view(obs, legal), self._view(next_obs, next_legal, "next_")
        both, coming = jax.tree.map(lambda *x: jnp.stack(x), *views), next_action
        pair = ("action", action), ("next_action", -1 if coming is None else coming)
        given = Given(
            both.obs,
            both.legal,
            jnp.stack([_shaped(name, x, (), np.int32) for name, x in pair]),
            _shaped("reward", reward, (), np.float32),
            _shaped("terminated", terminated, (), bool),
            _shaped("truncated", truncated, (), bool),
            jnp.bool_(legal is not None),
        )
        return _update(state, given)

    def discover(self, state: State) -> State:
        """Let the host's dictionary read the updates since the last call, and add its features.

        Call it outside `jit`, after at most `max(1024, every)` updates, with one seed's state or a
        batch. The candidates are large, so this object keeps them, for the states that it returned
        last. If features grow on the device, it returns the state as it is.
        """
        if is_traced(state):
            raise ValueError("call discover between scans, or use IFDD(…, on_device=True)")
        if state.records is None:
            return state
        shape, room = state.steps.shape, state.records.error.shape[-1]
        if len(shape) != 1:
            flat = jax.tree.map(lambda x: x.reshape(-1, *x.shape[len(shape) :]), state)
            return jax.tree.map(lambda x: x.reshape(shape + x.shape[1:]), self.discover(flat))
        steps, done = np.asarray(state.steps), np.asarray(state.discovered)
        if (count := int((steps - done).max())) > room:
            raise ValueError(
                f"{count:,} updates came since the last discover, and the state keeps {room:,}; "
                f"call it more often, or give IFDD(…, every={count})"
            )
        host, model = self._dictionary(state), state.session.model
        active, error = (np.asarray(x)[:, :count] for x in state.records)
        active = np.where((np.arange(count) < (steps - done)[:, None])[..., None], active, -1)
        host.take_in(Records(active, error), int(done.max()), int(steps.max()))
        for news in host.news():
            model = _receive(model, *news)
        facts = state.ticket, state.key, *jax.tree.leaves(state.agent), error
        ticket = zlib.crc32(b"".join(np.asarray(x).tobytes() for x in facts)) or 1
        self._dictionaries.append((ticket, host))
        model = model._replace(table=model.table.replace(full=jnp.array(host.full)))
        return state._replace(
            session=state.session._replace(model=model),
            discovered=jnp.array(steps),
            ticket=jnp.asarray(np.full(shape, ticket, np.uint32)),
        )

    def _dictionary(self, state: State) -> HostGrowth:
        """That which the state names, or else a new one with its features and no candidate."""
        tickets = np.asarray(state.ticket)
        for entry in self._dictionaries:
            if len(entry[1].full) == len(tickets) and (tickets == entry[0]).all():
                self._dictionaries.remove(entry)
                return entry[1]
        if tickets.any():
            warnings.warn(
                "this is not a state that discover returned last, so it keeps its features, and "
                "its candidates start anew; with on_device=True, those are in the state",
                status.TrainingWarning,
                stacklevel=3,
            )
        features = jax.device_get(state.agent.features)
        host = features.host(self.problem.sizes, np.asarray(state.key), None)
        host.restore(jax.device_get(state.session.model.table))
        return host

    def policy(self, state: State, seed: int | tuple[int, ...] = ()) -> Policy:
        """The greedy `Policy`, outside `jit`. In a batch of states, `seed` picks one."""
        if is_traced(state):
            raise ValueError("a Policy lives on the host; under jit, use act(…, greedy=True)")
        if (state := jax.tree.map(lambda x: x[seed], state)).steps.ndim:
            raise ValueError("this is a batch of states; pick one, as in policy(state, seed=0)")
        model, features = state.session.model, jax.tree.map(float, state.agent.features)
        status.raise_faults(np.asarray(model.status)[None], self.problem.variables)
        for _, text in advice(int(model.status | model.table.full), features):
            warnings.warn(f"the learner {text}", status.TrainingWarning, stacklevel=2)
        return Policy(self.problem, model.table, model.weights.values, features)


@jax.jit
@fused_in_any_program
def _act(
    agent: Agent,
    model: LearnerModel,
    view: View,
    key: jax.Array,
    step: jax.Array,
    greedy: jax.Array,
) -> jax.Array:
    bits = session.bits_of(key, jnp.int32(0))
    obs, legal = map(jnp.asarray, view)
    return session.act(agent, model, obs, legal, bits, step, greedy)


def _with_table(state: Session, table: Table | None) -> Session:
    return state._replace(model=state.model._replace(table=table))  # type: ignore[arg-type]


def _learned(
    agent: Agent, key: jax.Array, before: Session, given: Given, step: jax.Array
) -> Update:
    """The update of a learner that stops at a fault."""
    model, action = before.model, given.action[:, None]
    is_taken = (arange(given.legal.shape[1])[None] == action) | (action == np.array([[-2], [-1]]))
    read = jnp.stack([True, ~given.terminated])
    fault = faults(model.table.sizes, View(given.obs, given.legal & is_taken), read, given.reward)
    before = before._replace(model=stopped_by(model, fault))
    after, records, refused = session.update(agent, key, before, given, step)
    return Update(after._replace(model=stopped_by(after.model, refused)), records, refused)


@fused_in_any_program
def _learned_beside_table(*given: Any) -> Update:
    """A kernel would copy a table that it returns."""
    update = _learned(*given)
    return update._replace(session=_with_table(update.session, None))


@jax.jit
def _update(state: State, given: Given) -> tuple[State, jax.Array]:
    arguments = state.agent, state.key, state.session, given, state.steps
    if isinstance(table := state.session.model.table, Growing | Updating | Visiting):
        after, records, refused = _learned(*arguments)
    else:
        after, records, refused = _learned_beside_table(*arguments)
        after = _with_table(after, table)
    place, waiting = state.steps - state.discovered, state.records
    if waiting is not None:
        waiting = jax.tree.map(lambda rows, new: put(rows, place, new[0]), waiting, records)
    state = state._replace(session=after, steps=state.steps + 1, records=waiting)
    return state, jnp.where(refused == 0, records.error[0], jnp.nan)


def functional(
    sizes: Sequence[int | Variable],
    num_actions: int | Sequence[str],
    agent: Agent,
    *,
    steps: int = STEPS,
    start: Start | None = None,
) -> Functional:
    """The learner as pure functions, which work under `jit`, `vmap` and `scan`.

    Args:
        sizes: each variable's number of values, or a `Variable` for each.
        num_actions: their number, or their names.
        agent: the settings, with a `discount` and a `threshold`. Its numbers may be traced.
        steps: the length of run that the default capacities are for.
        start: as for `train`.

    Returns:
        An object with `init`, `act`, `update`, `discover` and `policy`.

    Example:
        >>> from ifdd_jax import IFDD
        >>> learner = functional([2, 2], 2, Agent(IFDD(0.5), step_size=0.5, discount=0.9))
        >>> state = learner.init(jax.random.key(0))
        >>> state, error = learner.update(state, [0, 1], 1, 1.0, [0, 0], 0, True)
        >>> learner.policy(learner.discover(state)).features[-1]
        (0, 3)
    """
    problem, agent, given, _ = prepared(sizes, num_actions, agent, whole("steps", steps), start)
    memory.require(dict(agent.features.footprint(problem.sizes, len(problem.actions))))
    return Functional(problem, agent, given)
