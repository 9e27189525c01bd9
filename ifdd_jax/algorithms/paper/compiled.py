"""The device's side of a `Learner`: one compiled call to act, and one to learn."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ..._backend.fusion import COMPILER_OPTIONS, fused, fuses_on
from ..._backend.packing import Layout
from ...features.base import Table
from . import held as holding
from . import session
from .held import Held
from .model import receive
from .session import Given, Session


def _act(constants: tuple, state: Session, message: jax.Array) -> jax.Array:
    (agent, key), model = constants, state.model
    (step, calls, greedy), obs, mask = jnp.split(message, [3, 3 + len(model.table.sizes)])
    bits = session.bits_of(key, greedy, calls)
    return session.act(agent, model, obs, mask > 0, bits, step, greedy > 0)


def _update(constants: tuple, state: Session, message: jax.Array) -> tuple[Session, jax.Array]:
    (agent, key), variables = constants, len(state.model.table.sizes)
    head, obs, masks = jnp.split(message, [7, 7 + 2 * variables])
    reward = jax.lax.bitcast_convert_type(head[6], jnp.float32)
    given = Given(obs.reshape(2, -1), masks.reshape(2, -1) > 0, head[1:3], reward, *head[3:6] > 0)
    state, records, refused = session.update(agent, key, state, given, head[0])
    error = jax.lax.bitcast_convert_type(records.error, jnp.int32)
    report = error, refused[None], records.active[0], state.model.table.full[None]
    return state, jnp.concatenate(report)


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
