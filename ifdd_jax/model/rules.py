"""The parameters of a world model as arrays, and one step by them. Written for one episode.

The *targets* are the variables, the end and the reward, which are drawn one after another. Each
has a sum of terms and a tree. The tree asks about the row of `Inputs`, and in its last nodes about
a logistic draw, so that its leaves are outcomes. A discrete target's sum is added to that draw, and
a continuous one's to the outcome. Further trees tell which actions are legal.
"""

from types import ModuleType
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from .._backend.fusion import fixed_loops
from .._backend.ops import arange, row, take, while_any
from .._backend.pytrees import Array
from ..features.conditions.table import holds
from ..saving.layout import saved_as
from .inputs import Inputs

NODES, FACTORS, STATES = 1 << 15, 1 << 12, 1 << 12
CELLS = 24
MOST_DEPTH = 40  # of a tree's questions. Its draws halve the rows in every two, so they take fewer.
LEAF, DRAW = -1, -2  # in place of a node's input
# A factor is (input - centre) if it is an `AMOUNT`, and else whether its condition holds or not.
WITHIN, BEYOND, AMOUNT = range(3)

Condition = tuple[int, float, float, int]
"""An input, and the bounds that `holds` takes."""


class Unlearnable(ValueError):
    """The steps give no rules that fit into their arrays, or none with a bounded effort."""


@saved_as("links bounds roots order kinds numbers spans limits states counts seen")
class ModelParameters(NamedTuple):
    links: Array  # int[node]: its input; its child if `holds`, or 1 for a change; its real steps
    bounds: Array  # [node]: low and high; a leaf has its outcome as both
    roots: Array  # [target], and then [flag of the legal actions]
    order: Array  # of the targets
    kinds: Array  # int[factor]: its input, its kind, and 1 if it is its term's last
    numbers: Array  # [factor]: low or the centre, high, and the term's weight
    spans: Array  # [target]: its first factor, and the one after its last
    limits: Array  # [target]: the least and the most value, and those of its change
    states: Array  # [state, variable]: real ones, of which the first few began an episode
    counts: Array  # of those few, of all the states, and 1 if an end shows no next state
    seen: Array  # [variable, cell]: the real steps that reached it


def blank(inputs: Inputs) -> ModelParameters:
    """Rules of the usual shapes, by which everything becomes 0. They count no states."""
    targets, whole, real = inputs.count + 2, np.int32, np.float32
    return ModelParameters(
        np.tile(np.array([LEAF, 0, 0], whole), (NODES, 1)),
        np.zeros((NODES, 2), real),
        np.zeros(targets + inputs.flags, whole),
        np.arange(targets, dtype=whole),
        np.zeros((FACTORS, 3), whole),
        np.zeros((FACTORS, 3), real),
        np.zeros((targets, 2), whole),
        np.zeros((targets, 4), real),
        np.zeros((STATES, inputs.count), real),
        np.zeros(3, whole),
        np.zeros((inputs.count, CELLS), whole),
    )


def own_change(before: Array, after: Array, drift: Array, most: Array, xp: ModuleType) -> Array:
    """A count's change without what its sum added. If that filled it up, the rest is unknown."""
    return xp.where((drift > 0) & (after == most), 0, after - drift - before)


def cells(limits: Array, state: Array, xp: ModuleType) -> Array:
    """[…, variable]: in which of so many equal parts of its range each value lies."""
    least, most = limits[: state.shape[-1], 0], limits[: state.shape[-1], 1]
    place = (state - least) / xp.maximum(most - least, 1e-30) * CELLS
    return xp.clip(place, 0, CELLS - 1).astype(np.int32)


def _walk(rules: ModelParameters, node: jax.Array, z: jax.Array, draw: jax.Array) -> jax.Array:
    """The leaves below these nodes."""

    def down(node: jax.Array) -> jax.Array:
        (asked, child, _), bounds = (
            jnp.unstack(take(rules.links, node), axis=-1),
            take(rules.bounds, node),
        )
        value = jnp.where(asked == DRAW, draw, take(z, asked))
        inside = holds(value, bounds[..., 0], bounds[..., 1])
        return jnp.where(asked == LEAF, node, child + jnp.where(inside, 0, 1))

    if fixed_loops():
        return jax.lax.fori_loop(0, 2 * MOST_DEPTH, lambda _, x: down(x), node, unroll=16)
    return while_any(lambda node: take(rules.links, node, 0) != LEAF, down, node)


def _fixed_sum(rules: ModelParameters, target: jax.Array, z: jax.Array) -> jax.Array:
    """`_sum`, from all factors at once."""
    (asked, kind, last), (low, high, weight) = rules.kinds.T, rules.numbers.T
    value, (first, end), places = take(z, asked), row(rules.spans, target), arange(len(kind))
    factors = jnp.where(kind == AMOUNT, value - low, holds(value, low, high, kind))

    def join(left: tuple, right: tuple) -> tuple:
        return left[0] | right[0], jnp.where(right[0], right[1], left[1] * right[1])

    terms = jax.lax.associative_scan(join, (jnp.roll(last > 0, 1), factors))[1]
    return jnp.where((first <= places) & (places < end) & (last > 0), weight * terms, 0).sum()


def _sum(rules: ModelParameters, target: jax.Array, z: jax.Array) -> jax.Array:
    if fixed_loops():
        return _fixed_sum(rules, target, z)

    def multiply(factor: jax.Array, carry: tuple) -> tuple:
        asked, kind, last = row(rules.kinds, factor)
        (low, high, weight), value = row(rules.numbers, factor), row(z, asked)
        term = carry[0] * jnp.where(kind == AMOUNT, value - low, holds(value, low, high, kind))
        return jnp.where(last > 0, 1, term), carry[1] + weight * term

    first, end = row(rules.spans, target)
    return jax.lax.fori_loop(first, end, multiply, (1 + 0 * z[0], 0 * z[0]))[1]


def step(
    inputs: Inputs, rules: ModelParameters, state: jax.Array, action: jax.Array, chance: jax.Array
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """The next values, the reward and the end, from a uniform draw for each target."""
    count, places = inputs.count, arange(inputs.width + 1)
    amounts = np.append(inputs.counted[:count], [False, True])
    draws = jnp.log(chance / (1 - chance))
    counts = amounts & ~np.append(inputs.real, [True, True])
    given = state, inputs.of_action(action, jnp), state, jnp.zeros(count + 2, jnp.float32)

    def one(turn: jax.Array, z: jax.Array) -> jax.Array:
        target = row(rules.order, turn)
        total, is_amount, is_variable = _sum(rules, target, z), row(amounts, target), target < count
        draw = row(draws, target) + jnp.where(is_amount, 0, total)
        leaf = _walk(rules, row(rules.roots, target) + (0 * draw).astype(jnp.int32), z, draw)
        least, most, fall, rise = row(rules.limits, target)
        before = jnp.where(is_variable, row(z, target), 0)
        changes = take(rules.links, leaf, 1) > 0
        outcome = take(rules.bounds, leaf, 0) + jnp.where(is_amount & changes, total, 0)
        value = jnp.clip(outcome + jnp.where(changes, before, 0), before + fall, before + rise)
        value = jnp.clip(value, least, most)
        # The end and the reward follow the changes in `z`.
        change = own_change(before, value, jnp.where(row(counts, target), total, 0), most, jnp)
        z = jnp.where(places == inputs.change + target, change, z)
        z = jnp.where(is_variable & (places == inputs.after + target), value, z)
        blind = (target == count) & (value > 0) & (rules.counts[2] > 0)
        return jnp.where(blind & (places < inputs.ended), start, z)

    start = jnp.concatenate(given)
    z = jax.lax.fori_loop(np.int32(0), np.int32(count + 2), one, start)
    return z[inputs.after : inputs.change], z[-1], z[-2] > 0


def legal(
    inputs: Inputs, rules: ModelParameters, state: jax.Array, chosen: jax.Array | None
) -> jax.Array:
    """bool[flag], given the levels that are `chosen` of autoregressive parts."""
    z = state if chosen is None else jnp.concatenate([state, inputs.of_action(chosen, jnp)])
    roots = jnp.asarray(rules.roots[inputs.count + 2 :]) + (0 * z[0]).astype(jnp.int32)
    return take(rules.bounds, _walk(rules, roots, z, z[0]), 0) > 0
