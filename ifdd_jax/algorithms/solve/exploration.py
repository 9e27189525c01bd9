"""Directed exploration for sparse rewards, with success replay. It is written for one seed.

Some episodes head for the nearest action that has never been tried, whatever the rewards. A hashed
table has each action's distance from one, and learns that as LRTA* does (Korf, 1990). A way may
lead through the end of an episode, so the environment only needs to reset. Segments with a success
are then replayed more often, until the learner can repeat it.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ..._backend.hashing import hash_values
from ..._backend.ops import arange, take
from ...analysis.rarity import Rarity
from ...envs.chance import scramble, stretch, unit
from ...experience.steps import Steps, View
from ...saving.layout import saved_as
from .solver import Schedule

# The shares of the episodes that seek: while there is nothing to learn, and otherwise at first.
ALL_OUT, DIRECTED = 0.9, 0.4
ENOUGH = 30  # finds, which halve that share
WIDE = 4.0  # An untried action is so far away, times the root of the number of legal ones.
SPELL = 8  # chunks, after which other episodes seek
JITTER = 2.0  # steps of distance. The table stands still in a chunk, and this ends any loop.
SUCCESSES, LEAD = 32, 2  # the finds that are kept, and the segments of each
FAR = np.iinfo(np.int16).max - 1


@saved_as("distance finds", successes="treasures")
class DirectedExplorer(NamedTuple):
    distance: jax.Array  # A state's actions lie side by side, from its `_place`.
    successes: jax.Array  # the segments with the latest finds, counted as they were written
    finds: jax.Array

    @classmethod
    def fresh(cls, room: int, actions: int) -> "DirectedExplorer":
        distance = jnp.zeros(room + actions, jnp.int16)
        return cls(distance, jnp.zeros(SUCCESSES, jnp.int32), jnp.int32(0))


def _place(distance: jax.Array, cells: jax.Array, actions: int) -> jax.Array:
    return (scramble(hash_values(cells)) % np.uint32(len(distance) - actions)).astype(jnp.int32)


def _distances(distance: jax.Array, place: jax.Array, legal: jax.Array) -> jax.Array:
    own = jax.lax.dynamic_slice(distance, (place,), legal.shape, allow_negative_indices=False)
    # States with few actions come first, so that all states get about the same number of steps.
    untried = (WIDE * jnp.sqrt(legal.sum(dtype=jnp.float32))).astype(jnp.int32)
    return jnp.where(legal, jnp.where(own > 0, own.astype(jnp.int32), untried), FAR + 3)


def _need(explorer: DirectedExplorer) -> jax.Array:
    return ENOUGH / (ENOUGH + explorer.finds.astype(jnp.float32))


def directed(
    explorer: DirectedExplorer, rare: Rarity, now: Schedule, chunk: jax.Array, width: int
) -> jax.Array:
    """bool[episode]"""
    share = jnp.where(
        rare.blank & (explorer.finds == 0), ALL_OUT, DIRECTED * now.early * _need(explorer)
    )
    share = share * now.directs
    phase = unit(scramble((chunk // SPELL).astype(jnp.uint32)))
    return (phase + np.arange(width, dtype=np.float32) / width) % 1 < share


def directed_action(distance: jax.Array, view: View, bits: jax.Array) -> jax.Array:
    """The action of one episode, whose `view` has coarse cells."""
    own = _distances(distance, _place(distance, view.obs, len(view.legal)), view.legal)
    return jax.lax.argmin(own + JITTER * unit(stretch(scramble(bits), len(own))), 0, jnp.int32)


def updated(
    explorer: DirectedExplorer, rare: Rarity, steps: Steps, views: View, written: jax.Array
) -> DirectedExplorer:
    """After the `steps[round, episode]` of a chunk. `views` has one more round, in coarse cells."""
    distance, live, actions = explorer.distance, steps.action >= 0, views.legal.shape[-1]
    places = _place(distance, views.obs, actions)
    own = jax.vmap(jax.vmap(_distances, (None, 0, 0)), (None, 0, 0))(distance, places, views.legal)
    taken = steps.action[..., None] == np.arange(actions, dtype=np.int32)[None, None]
    others = jnp.where(taken, FAR, own[:-1]).min(-1)

    def back(ahead: jax.Array, other: jax.Array) -> tuple[jax.Array, jax.Array]:
        new = jnp.minimum(ahead + 1, FAR)
        return jnp.minimum(other, new), new

    new = jax.lax.scan(back, own[-1].min(-1), others, reverse=True)[1]
    at = places[:-1] + jnp.maximum(steps.action, 0)
    distance = distance.at[at].max(jnp.where(live, new, 0).astype(jnp.int16))
    unusual = (steps.reward > np.float32(rare.high)) | (steps.reward < np.float32(rare.low))
    found = (live & (unusual | (steps.terminated & rare.endless))).any(0)
    slots = jnp.where(found, (explorer.finds + jnp.cumsum(found) - 1) % SUCCESSES, SUCCESSES)
    successes = explorer.successes.at[slots].set(written + arange(len(found)), mode="drop")
    return DirectedExplorer(distance, successes, explorer.finds + found.sum(dtype=jnp.int32))


def with_success_replay(
    explorer: DirectedExplorer,
    segments: jax.Array,
    bits: jax.Array,
    oldest: jax.Array,
    width: int,
    now: Schedule,
) -> jax.Array:
    """The `segments` of a replay, with finds and what led to them in place of up to half."""
    turn = np.arange(len(segments), dtype=np.int32)
    bits = scramble(bits[turn - turn % LEAD])
    pick = bits % jnp.clip(explorer.finds, 1, SUCCESSES).astype(jnp.uint32)
    theirs = take(explorer.successes, pick.astype(jnp.int32)) - width * (LEAD - 1 - turn % LEAD)
    share = now.directs * jnp.maximum(now.early, _need(explorer)) / 2
    wanted = (explorer.finds > 0) & (theirs >= oldest) & (unit(scramble(bits)) < share)
    return jnp.where(wanted, theirs, segments)
