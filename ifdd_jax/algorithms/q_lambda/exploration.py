"""Directed exploration for sparse rewards, with success replay. It is written for one seed.

Some episodes head for the nearest action that has never been tried, whatever the rewards. A hashed
table has each action's distance from one, and learns that as LRTA* does (Korf, 1990). A way may
lead through the end of an episode, so the environment only needs to reset. Segments with a success
are then replayed more often, until the learner can repeat it.
"""

from typing import NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np

from ..._backend.hashing import hash_values
from ..._backend.ops import arange, take
from ..._backend.pytrees import T
from ...analysis.rarity import Rarity
from ...envs.chance import scramble, stretch, unit
from ...experience.steps import Steps, View
from .solver import Schedule
from .spec import SolvingSpec
from .state import DirectedExplorer, ReplayBuffer

# The shares of directed episodes: while there is nothing to learn, and otherwise at first.
ALL_OUT, DIRECTED = 0.9, 0.4
ENOUGH = 30  # finds, which halve that share
WIDE = 4.0  # An untried action is so far away, times the root of the number of legal ones.
SPELL = 8  # chunks, after which other episodes are directed
JITTER = 2.0  # steps of distance. The table stands still in a chunk, and this ends any loop.
SUCCESSES, LEAD = 32, 2  # the finds that are kept, and the segments of each
FAR = np.iinfo(np.int16).max - 1


def _place(distance: jax.Array, cells: jax.Array, actions: int) -> jax.Array:
    return (scramble(hash_values(cells)) % np.uint32(len(distance) - actions)).astype(jnp.int32)


def _distances(distance: jax.Array, place: jax.Array, legal: jax.Array) -> jax.Array:
    own = jax.lax.dynamic_slice(distance, (place,), legal.shape, allow_negative_indices=False)
    # States with few actions come first, so that all states get about the same number of steps.
    untried = (WIDE * jnp.sqrt(legal.sum(dtype=jnp.float32))).astype(jnp.int32)
    return jnp.where(legal, jnp.where(own > 0, own.astype(jnp.int32), untried), FAR + 3)


def _need(explorer: DirectedExplorer) -> jax.Array:
    return ENOUGH / (ENOUGH + explorer.finds.astype(jnp.float32))


class Exploration(NamedTuple):
    """How the episodes of a chunk explore."""

    epsilon: jax.Array
    directed: jax.Array | None = None  # bool[episode]


class Dithering:
    """Exploration by ε and the novelty bonus alone. Its methods are the hooks of the loop."""

    def init(self, room: int) -> DirectedExplorer | None:
        return None

    def settings(
        self, explorer: DirectedExplorer | None, now: Schedule, chunk: jax.Array
    ) -> Exploration:
        return Exploration(now.epsilon)

    def guide(self, explorer: DirectedExplorer | None) -> jax.Array | None:
        """The arrays that `steer` needs."""
        return None

    def steer(
        self, choice: T, view: View, bits: jax.Array, how: Exploration, guide: jax.Array | None
    ) -> T:
        """The choices that are taken, given the learner's."""
        return choice

    def watch(self, view: View) -> View | None:
        """What `updated` needs of each round."""
        return None

    def updated(
        self, buffer: ReplayBuffer, steps: Steps, watched: View | None, last: View
    ) -> DirectedExplorer | None:
        """The explorer after the `steps[round, episode]` of a chunk, which is not yet written."""
        return None

    def replayed(
        self, buffer: ReplayBuffer, segments: jax.Array, bits: jax.Array, now: Schedule
    ) -> jax.Array:
        """The segments to replay, given a uniform sample."""
        return segments


class Directed(Dithering):
    def __init__(self, spec: SolvingSpec, rare: Rarity) -> None:
        self.spec, self.rare = spec, rare

    def _cells(self, view: View) -> View:
        widths = np.broadcast_to(np.array(self.spec.widths, np.int32), view.obs.shape)
        return view._replace(obs=view.obs // widths)

    def init(self, room: int) -> DirectedExplorer:
        distance = jnp.zeros(room + self.spec.num_actions, jnp.int16)
        return DirectedExplorer(distance, jnp.zeros(SUCCESSES, jnp.int32), jnp.int32(0))

    def settings(
        self, explorer: DirectedExplorer | None, now: Schedule, chunk: jax.Array
    ) -> Exploration:
        assert explorer
        is_blank, width = self.rare.blank & (explorer.finds == 0), self.spec.num_envs
        share = jnp.where(is_blank, ALL_OUT, DIRECTED * now.early * _need(explorer)) * now.directs
        phase = unit(scramble((chunk // SPELL).astype(jnp.uint32)))
        places = (phase + np.arange(width, dtype=np.float32) / width) % 1
        return Exploration(now.epsilon, places < share)

    def guide(self, explorer: DirectedExplorer | None) -> jax.Array:
        assert explorer
        return explorer.distance

    def steer(
        self, choice: T, view: View, bits: jax.Array, how: Exploration, guide: jax.Array | None
    ) -> T:
        assert guide is not None and how.directed is not None

        def nearest(view: View, bits: jax.Array) -> jax.Array:
            own = _distances(guide, _place(guide, view.obs, len(view.legal)), view.legal)
            jitter = JITTER * unit(stretch(scramble(bits), len(own)))
            return jax.lax.argmin(own + jitter, 0, jnp.int32)

        other = jax.vmap(nearest)(self._cells(view), bits[:, 1])
        return cast(T, jnp.where(how.directed, other, cast(jax.Array, choice)))

    def watch(self, view: View) -> View:
        return view

    def updated(
        self, buffer: ReplayBuffer, steps: Steps, watched: View | None, last: View
    ) -> DirectedExplorer:
        assert buffer.explorer
        (distance, successes, finds), live, rare = buffer.explorer, steps.action >= 0, self.rare
        views = jax.tree.map(lambda a, b: jnp.concatenate([a, b[None]]), watched, last)
        distance = _backed_up(distance, steps, self._cells(views))
        unusual = (steps.reward > np.float32(rare.high)) | (steps.reward < np.float32(rare.low))
        found = (live & (unusual | (steps.terminated & rare.endless))).any(0)
        slots = jnp.where(found, (finds + jnp.cumsum(found) - 1) % SUCCESSES, SUCCESSES)
        successes = successes.at[slots].set(buffer.written + arange(len(found)), mode="drop")
        return DirectedExplorer(distance, successes, finds + found.sum(dtype=jnp.int32))

    def replayed(
        self, buffer: ReplayBuffer, segments: jax.Array, bits: jax.Array, now: Schedule
    ) -> jax.Array:
        """Successes and what led to them take the place of up to half."""
        assert buffer.explorer
        explorer, turn, spec = buffer.explorer, np.arange(len(segments), dtype=np.int32), self.spec
        bits = scramble(bits[turn - turn % LEAD])
        pick = (bits % jnp.clip(explorer.finds, 1, SUCCESSES).astype(jnp.uint32)).astype(jnp.int32)
        theirs = take(explorer.successes, pick) - spec.num_envs * (LEAD - 1 - turn % LEAD)
        share = now.directs * jnp.maximum(now.early, _need(explorer)) / 2
        is_kept = theirs >= jnp.maximum(buffer.written - spec.segments, 0)
        wanted = (explorer.finds > 0) & is_kept & (unit(scramble(bits)) < share)
        return jnp.where(wanted, theirs, segments) % spec.segments


def _backed_up(distance: jax.Array, steps: Steps, views: View) -> jax.Array:
    """LRTA*'s update, backwards through a chunk. `views` has one more round than `steps`."""
    actions = views.legal.shape[-1]
    places = _place(distance, views.obs, actions)
    own = jax.vmap(jax.vmap(_distances, (None, 0, 0)), (None, 0, 0))(distance, places, views.legal)
    taken = steps.action[..., None] == np.arange(actions, dtype=np.int32)[None, None]
    others = jnp.where(taken, FAR, own[:-1]).min(-1)

    def back(ahead: jax.Array, other: jax.Array) -> tuple[jax.Array, jax.Array]:
        new = jnp.minimum(ahead + 1, FAR)
        return jnp.minimum(other, new), new

    new = jax.lax.scan(back, own[-1].min(-1), others, reverse=True)[1]
    at = places[:-1] + jnp.maximum(steps.action, 0)
    return distance.at[at].max(jnp.where(steps.action >= 0, new, 0).astype(jnp.int16))


def exploration_strategy(spec: SolvingSpec) -> Dithering:
    return Directed(spec, spec.rare) if spec.rare else Dithering()
