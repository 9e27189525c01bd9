"""The device's side of a `Learner`: one compiled call to act, and one to learn."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ..._backend.fusion import COMPILER_OPTIONS, fused, fuses_on
from ..._backend.packing import Layout
from ..._backend.pytrees import T, lane, select
from ...envs.chance import scramble
from ...features.base import Table, Visiting
from ...spaces.choice import choose
from . import held as holding
from .held import Held
from .model import LearnerModel, grow, receive, visit
from .step import decide, explore, learn, remember


class Session(NamedTuple):
    """The model, and what the last update said of the step to come."""

    model: LearnerModel
    legal: jax.Array
    action: jax.Array  # -1 if it was not given
    explored: jax.Array  # whether that action is worse than the greedy one
    fresh: jax.Array  # whether it starts an episode


def _bits(key: jax.Array, *counters: jax.Array) -> jax.Array:
    for counter in counters:
        key = scramble(
            key + scramble(key[::-1] ^ counter.astype(jnp.uint32)) + np.array([1, 2], np.uint32)
        )
    return key


def _act(constants: tuple, state: Session, message: jax.Array) -> jax.Array:
    (agent, key), model = constants, state.model
    (step, calls, greedy), obs, mask = jnp.split(message, [3, 3 + len(model.table.sizes)])
    bits, legal = _bits(key, greedy, calls), mask > 0

    def pick(q: jax.Array) -> jax.Array:
        exploring = explore(agent, legal[None], bits[None], step)(q)
        return jnp.where(greedy > 0, choose(bits, q[0], legal), exploring)

    return decide(model, obs[None], legal[None], pick).action[0]


def _first(work: Callable[[], T], always: jax.Array) -> T:
    """Do `work` inside a branch that XLA cannot take apart.

    It would otherwise spread these reads among later operations, and then copy all the weights so
    that the update does not disturb them.
    """

    def never() -> T:
        return jax.tree.map(lambda x: jnp.zeros(x.shape, x.dtype), jax.eval_shape(work))

    return jax.lax.cond(always, work, never)


def _attempt(
    constants: tuple, state: Session, message: jax.Array, visiting: jax.Array
) -> tuple[Session, jax.Array]:
    (agent, key), model = constants, state.model
    variables, actions = len(model.table.sizes), len(state.legal)
    head, obs, masks = jnp.split(message, [7, 7 + 2 * variables])
    step, action, next_action, terminated, truncated, has_legal, reward = head
    obs, masks = obs.reshape(2, variables), masks.reshape(2, actions) > 0
    terminated, ended = terminated > 0, terminated + truncated > 0
    reward = jax.lax.bitcast_convert_type(reward, jnp.float32)

    bits = jnp.stack([_bits(key, jnp.int32(2 + i), step) for i in range(2)])
    model = visit(model, obs, bits, jnp.stack([visiting, visiting & ~terminated]))
    legal = jnp.stack([jnp.where((has_legal > 0) | state.fresh, masks[0], state.legal), masks[1]])
    both = _first(lambda: decide(model, obs, legal, lambda _: head[1:3]), step >= 0)
    now, coming = lane(both, slice(1)), lane(both, slice(1, 2))
    announced = ~state.fresh & (action == state.action)
    explored = jnp.where(announced, state.explored, now.best > now.chosen)
    after, records = learn(
        agent,
        remember(agent, model, now, explored, state.fresh[None]),
        coming,
        reward[None],
        terminated=terminated[None],
        ended=ended[None],
        step=step,
        live=jnp.ones(1, bool),
        q=now.chosen,  # A read outside `_first` would make XLA copy all the weights.
    )
    sound = after.status == 0
    error = jax.lax.bitcast_convert_type(records.error, jnp.int32)
    report = jnp.concatenate([error, after.status[None], records.active[0]])
    # A refused update has moved no weight. Undo the rest of it too.
    told = masks[1], next_action, (coming.best > coming.chosen)[0], ended
    traces, scale, told = select(
        sound, (after.traces, after.scale, told), (model.traces, model.scale, state[1:])
    )
    after = after._replace(traces=traces, scale=scale, status=model.status)
    after = grow(after, lane(records, None), step, sound)
    return Session(after, *told), jnp.append(report, after.table.full)


def _update(constants: tuple, state: Session, message: jax.Array) -> tuple[Session, jax.Array]:
    sound = jnp.bool_(True)
    if isinstance(state.model.table, Visiting):  # A refused update must allocate no feature.
        sound = _first(
            lambda: _attempt(constants, state, message, ~sound)[1][1] == 0, message[0] >= 0
        )
    return _attempt(constants, state, message, sound)


def layout_of(constants: tuple, state: Session) -> Layout:
    """`constants` are the agent and the key."""
    return holding.layout_of((constants, state[1:]), state.model)


def hold(constants: tuple, state: Session) -> Held:
    return holding.hold((constants, state[1:]), state.model)


def release(layout: Layout, held: Held) -> tuple[tuple, Session]:
    """The inverse of `hold`."""
    (constants, rest), model = holding.release(layout.unpack, held)
    return constants, Session(model, *rest)


class Calls(NamedTuple):
    act: Callable  # (held, message) → action
    update: Callable  # (held, message) → held, report
    publish: Callable  # (held, *news) → held


@functools.lru_cache(maxsize=128)
def compiled_calls(layout: Layout, on_host: bool, simple: bool) -> Calls:
    """The compiled functions of all learners with one layout."""

    def jit(function: Callable, donate: int | tuple = ()) -> Callable:
        if not simple or not fuses_on(jax.local_devices()[0]):
            return jax.jit(function, donate_argnums=donate)
        return jax.jit(fused(function), donate_argnums=donate, compiler_options=COMPILER_OPTIONS)

    def act(held: Held, message: jax.Array) -> jax.Array:
        return _act(*release(layout, held), message)

    def update(held: Held, message: jax.Array) -> tuple[Held, jax.Array]:
        constants, state = release(layout, held)
        state, report = _update(constants, state, message)
        return hold(constants, state), report

    def publish(held: Held, *news: jax.Array) -> Held:
        constants, state = release(layout, held)
        return hold(constants, state._replace(model=receive(state.model, *news)))

    def update_beside(table: Table, rest: Held, message: jax.Array) -> tuple[Held, jax.Array]:
        held, report = update(rest._replace(table=table), message)
        return Held._make([None, *held[1:]]), report

    beside = jit(update_beside, 1)

    def keep_table(held: Held, message: np.ndarray) -> tuple[Held, jax.Array]:
        """With a host dictionary an update leaves the table alone, so it need not come back."""
        rest, report = beside(held.table, Held._make([None, *held[1:]]), message)
        return Held(held.table, *rest[1:]), report

    return Calls(jit(act), keep_table if on_host else jit(update, 0), jit(publish, 0))


def saved_parts(state: Session) -> dict[str, object]:
    """The state by the names under which it is saved."""
    return dict(zip(("model", "legal", "action", "explored", "fresh"), state, strict=True))
