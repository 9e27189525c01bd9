"""Greedy episodes, which measure a policy and teach it nothing.

`evaluate_each` is the compiled form of `rollouts.rollout`, and plays the same episodes for a key.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from .._backend.fusion import in_kernel
from .._backend.keys import EVALUATION, stream, typed
from .._backend.ops import arange, compensated, product, put, row, take, while_any
from .._backend.pytrees import T, select
from ..envs.base import EnvState
from ..envs.chance import scramble
from ..features.base import Table
from ..spaces.choice import best_legal, choose
from .choosing import PolicyInput
from .outcome import faults
from .python_envs import PythonEnvironment, episode_seed
from .rollouts import PythonBatch, play, scores_of
from .simulator import Simulator
from .steps import Scores, View

MAX_EPISODES = 1_000_000  # in one evaluation
LANES = 16, 256  # episodes under way: in a CPU kernel, and elsewhere if their states are kept
SIDE_BY_SIDE = 4  # Few seeds play several Python episodes at once, to share the compiled calls.


def greedy(table: Table, weights: jax.Array, view: View, bits: jax.Array | None) -> jax.Array:
    """The best legal action of each episode. Given `bits[episode]`, they break its ties."""
    q = jax.vmap(table.look, (None, 0))(weights, jnp.asarray(view.obs))[1]
    if bits is None:
        return best_legal(q, jnp.asarray(view.legal))
    return jax.vmap(choose)(bits, q, view.legal)


class _Lanes(NamedTuple):
    """The episodes that are under way."""

    episode: jax.Array
    state: EnvState
    playing: jax.Array
    t: jax.Array
    weight: jax.Array  # γ to the power of t
    sums: tuple[jax.Array, jax.Array]  # [lane, score], and what rounding has lost of them


def _episodes(
    world: Simulator,
    most: int,
    width: int,
    random_ties: bool,
    watch: Callable[[T, View, jax.Array], T],
    seen: T,
    episodes: jax.Array | int,
    given: tuple[jax.Array, Table, jax.Array, jax.Array, jax.Array],
) -> tuple[Scores, tuple[jax.Array, T]]:
    """The first `episodes` of `most`, and what `watch` makes of their states.

    So many as `width` are under way, and a lane that has finished takes the next. Time then
    follows the sum of their lengths, and not the longest.
    """
    key, table, weights, step, horizon = given
    first = stream(key, EVALUATION, step)
    keys = jax.random.key_data(jax.vmap(jax.random.fold_in, (None, 0))(first, arange(most)))
    starts = jax.vmap(lambda key: world.reset(jax.random.fold_in(typed(key), 0)))(keys)

    def begun(episode: jax.Array) -> _Lanes:
        zeros, playing = jnp.zeros((width, 3), jnp.float32), (episode < episodes) & (horizon > 0)
        state = jax.vmap(lambda i: jax.tree.map(lambda x: row(x, i), starts))(episode)
        return _Lanes(episode, state, playing, 0 * episode, zeros[:, 0] + 1, (zeros, zeros))

    def move(carry: tuple[_Lanes, tuple]) -> tuple[_Lanes, tuple]:
        (episode, states, playing, t, weight, sums), (fault, seen) = carry
        numbers = jnp.concatenate([2 * t + 1, 2 * t + 2])
        chance = jax.vmap(jax.random.fold_in)(typed(take(keys, jnp.tile(episode, 2))), numbers)
        view = jax.vmap(world.view, axis_size=width)(states)
        action = greedy(
            table, weights, view, jax.random.key_data(chance[:width]) if random_ties else None
        )
        noise = jax.vmap(world.noise)(chance[width:])
        moved, reward, terminated = jax.vmap(world.transition)(states, action, noise)
        fault = jnp.maximum(fault, faults(table.sizes, view, playing, reward))
        notes = fault, watch(seen, view, playing)
        gained = jnp.stack([reward, product(weight, reward), jnp.ones_like(reward)], axis=1)
        sums = select(playing[:, None], compensated(*sums, gained), sums)
        playing &= ~terminated & ~jax.vmap(world.is_cut)(moved, t + 1)
        states = jax.vmap(select)(playing, moved, states)
        return _Lanes(episode, states, playing, t + 1, weight * world.discount, sums), notes

    def until_one_ends(carry: tuple) -> tuple:
        lanes, notes, scores, following = carry
        busy = lanes.playing

        def goes_on(carry: tuple[_Lanes, tuple]) -> jax.Array:
            playing = carry[0].playing
            return playing.any() & ((playing == busy).all() | (following >= episodes))

        lanes, notes = while_any(goes_on, move, (lanes, notes))
        ended = busy & ~lanes.playing
        scores = put(scores, lanes.episode, lanes.sums[0], ended)
        ahead = (ended & np.tri(width, k=-1, dtype=bool)).sum(1, dtype=jnp.int32)
        lanes = jax.vmap(select)(ended, begun(following + ahead), lanes)
        return lanes, notes, scores, following + ended.sum(dtype=jnp.int32)

    lanes, notes = begun(arange(width)), (jnp.int32(0), seen)
    if width == most:
        lanes, notes = while_any(lambda carry: carry[0].playing, move, (lanes, notes))
        return Scores(*lanes.sums[0].T), notes
    start = lanes, notes, jnp.zeros((most, 3), jnp.float32), jnp.int32(width)
    _, notes, scores, _ = while_any(lambda carry: carry[0].playing, until_one_ends, start)
    return Scores(*scores.T), notes


def evaluate_each(
    world: Simulator,
    episodes: int,
    random_ties: bool,
    key: jax.Array,
    table: Table,
    weights: jax.Array,
    step: jax.Array,
    horizon: jax.Array,
) -> tuple[Scores, jax.Array]:
    """Greedy episodes that follow from the key and the step, and status bits for any fault."""
    width = min(episodes, int(np.clip(episodes // 5, 4, LANES[0]))) if in_kernel() else episodes
    given = key, table, weights, step, horizon
    scores, notes = _episodes(
        world, episodes, width, random_ties, lambda *_: None, None, episodes, given
    )
    return scores, notes[0]


def watched(
    world: Simulator,
    most: int,
    rows: int,
    random_ties: bool,
    key: jax.Array,
    table: Table,
    weights: jax.Array,
    episodes: jax.Array,
) -> tuple[Scores, jax.Array, View, jax.Array]:
    """`evaluate_each` for up to `most` episodes, with about so many `rows` of their states.

    Those are a reservoir sample of the lanes' steps. The last result flags the rows that are real.
    """
    width = min(most, LANES[not in_kernel()])
    places = max(1, rows // width)

    def watch(seen: tuple, view: View, playing: jax.Array) -> tuple:
        count, kept = seen
        place = jnp.where(count < places, count, scramble(count) % (count + 1)).clip(max=places)
        write = functools.partial(jax.lax.dynamic_update_index_in_dim, index=place, axis=0)
        return count + 1, jax.tree.map(write, kept, (view, playing))

    shapes = world.view.result, jax.ShapeDtypeStruct((), bool)
    blank = jax.tree.map(lambda x: jnp.zeros((places + 1, width, *x.shape), x.dtype), shapes)
    given = key, table, weights, jnp.int32(0), jnp.int32(world.horizon)
    scores, (fault, (_, (states, real))) = _episodes(
        world, most, width, random_ties, watch, (jnp.uint32(0), blank), episodes, given
    )
    return scores, fault, states, real.at[-1].set(False)


def evaluate(world: Simulator, episodes: int, *given: object) -> tuple[Scores, jax.Array]:
    """The means of `evaluate_each`."""
    scores, fault = evaluate_each(world, episodes, *given)  # type: ignore[arg-type]
    each, zeros = jnp.stack(scores, axis=1), jnp.zeros(3, jnp.float32)
    total = jax.lax.scan(lambda sums, x: (compensated(*sums, x), None), (zeros, zeros), each)[0][0]
    return Scores(*total / episodes), fault


class PythonEvaluator:
    """`evaluate` in a Python environment, for the seeds with these `keys`."""

    def __init__(self, env: PythonEnvironment, keys: np.ndarray, episodes: int) -> None:
        self.env, self.keys, self.each = env, keys, min(episodes, SIDE_BY_SIDE // len(keys) or 1)
        self.batch = PythonBatch(env, len(keys) * self.each)

    def __call__(
        self, act: Callable[[View, np.ndarray], np.ndarray], step: int, episodes: int, longest: int
    ) -> Scores:
        """[seed]: the means. `act` gets views `[seed, episode]`, and random bits for their ties."""
        seeds = [episode_seed(*k, EVALUATION, step, n) for n in range(episodes) for k in self.keys]
        shape, ties = (len(self.keys), self.each), dict[int, np.random.Generator]()
        obs = np.zeros((*shape, len(self.env.variables)), np.int32)
        legal, bits = np.ones((*shape, self.env.num_actions), bool), np.zeros((64, *shape, 2), "u4")

        def choose(sight: PolicyInput) -> np.ndarray:
            at = np.divmod(sight.episodes % self.batch.width, len(self.keys))[::-1]
            for n, *place in zip(sight.episodes, *at, strict=True) if sight.t % 64 == 0 else ():
                chance = ties.setdefault(n, np.random.default_rng(seeds[n]))
                bits[:, *place] = chance.integers(1 << 32, size=(64, 2))
            obs[at], legal[at] = sight.obs, sight.legal
            return act(View(obs, legal), bits[sight.t % 64])[at]

        played = play(self.batch, choose, seeds.__getitem__, range(len(seeds)), longest)
        scores = np.array(scores_of(played, len(seeds), self.env.discount), np.float32)
        return Scores(*scores.reshape(3, episodes, -1).mean(1, np.float64).astype(np.float32))
