"""One learner that is given its transitions one by one, as pure functions.

`Learner` and `functional` both take these. Each is written for one seed.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ..._backend.ops import largest
from ..._backend.pytrees import T, lane, select
from ...envs.chance import scramble
from ...features.base import Records, Sizes, Visiting
from ...spaces.choice import choose
from .agent import Agent
from .model import HeadStart, LearnerModel, grow, new_model, visit
from .step import decide, explore, learn, remember


class Session(NamedTuple):
    """The model, and what the last update said of the step to come."""

    model: LearnerModel
    legal: jax.Array
    action: jax.Array  # -1 if it was not given
    explored: jax.Array  # whether that action is worse than the greedy one
    fresh: jax.Array  # whether it starts an episode


class Given(NamedTuple):
    """A transition. Arrays with a first axis have its state, and then the next."""

    obs: jax.Array
    legal: jax.Array
    action: jax.Array  # -1 for a next one that is not given
    reward: jax.Array
    terminated: jax.Array
    truncated: jax.Array
    has_legal: jax.Array  # whether the first mask was given; the last update may have told it


class Update(NamedTuple):
    session: Session
    records: Records  # with an axis for the one episode
    refused: jax.Array  # Bits of `status`. With any, nothing was learned.


def new_session(
    agent: Agent, sizes: Sizes, actions: int, history: int, start: HeadStart | None
) -> Session:
    model = new_model(agent, sizes, actions, 1, history, start)
    return Session(model, jnp.ones(actions, bool), jnp.int32(-1), jnp.bool_(False), jnp.bool_(True))


def bits_of(key: jax.Array, *counters: jax.Array) -> jax.Array:
    """Two random words, from a raw key."""
    for counter in counters:
        key = scramble(
            key + scramble(key[::-1] ^ counter.astype(jnp.uint32)) + np.array([1, 2], np.uint32)
        )
    return key


def act(
    agent: Agent,
    model: LearnerModel,
    obs: jax.Array,
    legal: jax.Array,
    bits: jax.Array,
    step: jax.Array,
    greedy: jax.Array,
) -> jax.Array:
    def pick(q: jax.Array) -> jax.Array:
        exploring = explore(agent, legal[None], bits[None], step)(q)
        return jnp.where(greedy, choose(bits, q[0], legal), exploring)

    return decide(model, obs[None], legal[None], pick).action[0]


def _first(work: Callable[[], T], step: jax.Array) -> T:
    """Do `work` inside a branch that XLA cannot take apart.

    It would otherwise spread these reads among later operations, and then copy all the weights so
    that the update does not disturb them.
    """

    def never() -> T:
        return jax.tree.map(lambda x: jnp.zeros(x.shape, x.dtype), jax.eval_shape(work))

    return jax.lax.cond(largest(step >= 0), work, never)


def _attempt(
    agent: Agent, key: jax.Array, state: Session, given: Given, step: jax.Array, visiting: jax.Array
) -> Update:
    obs, masks, action, reward, terminated, truncated, has_legal = given
    bits = jnp.stack([bits_of(key, jnp.int32(2 + i), step) for i in range(2)])
    model = visit(state.model, obs, bits, jnp.stack([visiting, visiting & ~terminated]))
    legal = jnp.stack([jnp.where(has_legal | state.fresh, masks[0], state.legal), masks[1]])
    both = _first(lambda: decide(model, obs, legal, lambda _: action), step)
    now, coming, ended = lane(both, slice(1)), lane(both, slice(1, 2)), terminated | truncated
    announced = ~state.fresh & (action[0] == state.action)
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
    # A refused update has moved no weight. Undo the rest of it too.
    sound, told = after.status == 0, (masks[1], action[1], (coming.best > coming.chosen)[0], ended)
    traces, scale, told = select(
        sound, (after.traces, after.scale, told), (model.traces, model.scale, state[1:])
    )
    kept = after._replace(traces=traces, scale=scale, status=model.status)
    kept = grow(kept, lane(records, None), step, sound)
    return Update(Session(kept, *told), records, after.status)


def update(agent: Agent, key: jax.Array, state: Session, given: Given, step: jax.Array) -> Update:
    """Learn from the transition with the number `step`, and let a table on the device grow."""
    sound = jnp.bool_(True)
    if isinstance(state.model.table, Visiting):  # A refused update must allocate no feature.
        sound = _first(lambda: _attempt(agent, key, state, given, step, ~sound).refused == 0, step)
    return _attempt(agent, key, state, given, step, sound)
