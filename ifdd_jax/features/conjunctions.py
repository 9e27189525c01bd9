"""Conjunctions on the device: which are active (the paper's Algorithm 2), and adding one.

Conjunctions stand in a line, sorted by size and then by age, so the last that matches a state is
the one to activate. For each value of each variable, a bitset along that line marks those that
the value allows, and the AND of a state's bitsets marks its matches. Each variable has one more
bitset for "absent". Covering a variable is the same as making it absent.
"""

import functools
from collections.abc import Sequence
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from ..envs.base import Variable, as_variables, whole
from ..fusion import lane_by_lane
from ..lanes import arange, fold, largest, put, take, while_any
from .base import MAX_FEATURES, Active, Table, arrays
from .initial import InitialTable, initial_members

WORDS = 16  # The line is read in blocks of this many words, so that time follows the blocks in use.
BLOCK = 32 * WORDS
UNUSED, FIRST, MEMBER = np.array([-1, 0, 1], np.int8)
COVERED = 2 * MAX_FEATURES


@functools.partial(jax.jit, static_argnums=0)
def _search(initial: int, tables: tuple, lane: tuple, start: tuple) -> jax.Array:
    """From the initial features and the last block, take the last match until none is left."""
    (allowed, line, roles), variables = tables, len(start[0])

    def take_one(carry: tuple) -> tuple:
        active, block = carry
        uncovered = active.astype(jnp.uint32) < initial  # Neither -1 nor a conjunction.
        rows = jnp.where(uncovered, active, initial + arange(variables))
        matches = fold(jnp.bitwise_and, lambda row: take(allowed, *lane, block, row), rows)
        # One bit a word, which is quicker than a chain of maxima.
        filled = jnp.where(matches != 0, 1 << np.arange(WORDS, dtype=np.int32), 0)
        word = jnp.where(block >= 0, 31 - jax.lax.clz(filled.sum(dtype=jnp.int32)), -1)
        place = 32 * word + 31 - jax.lax.clz(take(matches, word)).astype(jnp.int32)
        feature = jnp.where(word >= 0, take(line, *lane, block, place), -1)
        # Selecting by role would branch, unpredictably, at every variable.
        role = take(roles, *lane, feature).astype(jnp.int32)
        active = jnp.maximum(active, role * COVERED + feature)
        # Fewer than four variables leave no room for a second conjunction.
        return active, jnp.where(word < 0, block - 1, block if variables > 3 else -1)

    return while_any(lambda carry: carry[1] >= 0, take_one, start)[0]


@arrays
class Conjunctions(InitialTable):
    members: jax.Array  # [feature, variable]: the value asked for, or -1
    parents: jax.Array  # [feature, 2]
    born: jax.Array  # [feature]: the step of its discovery
    roles: jax.Array  # [feature, variable]: UNUSED, MEMBER or FIRST, for conjunctions
    line: jax.Array  # [block, BLOCK]: features, the highest priority last
    allowed: jax.Array  # [block, initial feature or absent variable, WORDS]: bitsets on the line
    up_to: jax.Array  # [size]: how many conjunctions have at most that many members

    @classmethod
    def empty(cls, sizes: tuple[int, ...], capacity: int, **extra: Any) -> Self:
        """A table with the initial features and room for `capacity` features in all."""
        initial, variables = sum(sizes), len(sizes)
        blocks, room = max(1, -(-(capacity - initial) // BLOCK)), (0, capacity - initial)
        return cls(
            sizes=sizes,
            count=jnp.int32(initial),
            full=jnp.int32(0),
            members=jnp.pad(initial_members(sizes), (room, (0, 0)), constant_values=-1),
            parents=jnp.zeros((capacity, 2), jnp.int32),
            born=jnp.zeros(capacity, jnp.int32),
            roles=jnp.full((capacity, variables), UNUSED),
            line=jnp.zeros((blocks, BLOCK), jnp.int32),
            allowed=jnp.zeros((blocks, initial + variables, WORDS), jnp.uint32),
            up_to=jnp.zeros(variables + 1, jnp.int32),
            **extra,
        )

    @property
    def capacity(self) -> int:
        return self.born.shape[-1]

    def activate(self, obs: jax.Array) -> Active:
        """Slot d of the result holds the active feature whose first variable is d."""
        if self.capacity == sum(self.sizes):
            return super().activate(obs)
        start = super().activate(obs).index, (self.up_to[-1] - 1) // BLOCK
        search = functools.partial(_search, sum(self.sizes))
        active = lane_by_lane(search, (self.allowed, self.line, self.roles), start)
        return Active(jnp.where(active < COVERED, active, -1))

    def add(
        self, weights: jax.Array, parents: jax.Array, born: jax.Array, live: jax.Array
    ) -> tuple[Self, jax.Array]:
        """Add the union of two disjoint features, with the sum of their weights."""
        new, g, h = self.count, parents[0], parents[1]
        members = jnp.maximum(take(self.members, g), take(self.members, h))
        size = (members >= 0).sum(dtype=jnp.int32)
        first = jnp.min(jnp.where(members >= 0, arange(len(members)), len(members)))
        roles = jnp.where(
            arange(len(members)) == first, FIRST, jnp.where(members >= 0, MEMBER, UNUSED)
        )
        line, allowed = self._make_way(take(self.up_to, size), members, live)
        table = self.replace(
            count=new + live.astype(jnp.int32),
            members=put(self.members, new, members, live),
            parents=put(self.parents, new, parents, live),
            born=put(self.born, new, born, live),
            roles=put(self.roles, new, roles, live),
            line=line,
            allowed=allowed,
            up_to=self.up_to + (live & (arange(len(self.up_to)) >= size)).astype(jnp.int32),
        )
        return table, put(weights, new, take(weights, g) + take(weights, h), live)

    def _make_way(
        self, place: jax.Array, members: jax.Array, live: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        """Put the next feature at `place` in the line, and move those behind it up by one."""
        asked = members[np.repeat(np.arange(len(self.sizes)), self.sizes)].astype(jnp.int32)
        value = np.concatenate([np.arange(size, dtype=np.int32) for size in self.sizes])
        column = jnp.concatenate([(asked < 0) | (asked == value), members < 0])
        column = column.astype(jnp.uint32)[:, None]
        place = jnp.where(live, place, self.line.size)
        one = np.uint32(1)

        def read(line: jax.Array, allowed: jax.Array, block: jax.Array) -> tuple:
            # Each block is read one turn ahead. Read beside its own update, it would be copied.
            row = jax.lax.dynamic_index_in_dim
            return line, allowed, row(line, block, 0, False), row(allowed, block, 0, False)

        def shift(block: jax.Array, carry: tuple) -> tuple:
            line, allowed, features, words, spilled_feature, spilled_bits = carry
            here = place - block * BLOCK
            moved = jnp.concatenate([spilled_feature, features[:-1]])
            moved = jnp.where(arange(BLOCK) == here, self.count, moved)
            moved = jnp.where(arange(BLOCK) < here, features, moved)
            bit = (here - 32 * arange(WORDS))[None]
            inserted = jnp.where((bit >= 0) & (bit < 32), one << bit.astype(jnp.uint32), 0)
            stay = jnp.where(bit < 0, 0, inserted - one)
            raised = words << 1 | jnp.concatenate([spilled_bits, words[:, :-1] >> 31], axis=1)
            raised = words & stay | raised & ~(stay | inserted) | inserted * column
            line = jax.lax.dynamic_update_index_in_dim(line, moved, block, 0)
            allowed = jax.lax.dynamic_update_index_in_dim(allowed, raised, block, 0)
            return *read(line, allowed, block + 1), features[-1:], words[:, -1:] >> 31

        low, high = (
            -largest(-(place // BLOCK)),
            largest(jnp.where(live, self.up_to[-1], 0) // BLOCK),
        )
        start = *read(self.line, self.allowed, low), self.count[None], column
        return jax.lax.fori_loop(low, high + 1, shift, start)[:2]

    def publish(
        self, weights: jax.Array, parents: jax.Array, born: jax.Array, start: Any, stop: Any
    ) -> tuple[Self, jax.Array]:
        """Add the features in rows `start` to `stop` of `parents` and `born`, in order."""
        # The loop carries only what changes, and not a subclass's large arrays.
        fields = [*Conjunctions.__annotations__, "count"]

        def add(i: jax.Array, carry: tuple) -> tuple:
            row = start + i
            table, weights = self.replace(**carry[0]).add(
                carry[1], take(parents, row), take(born, row), row < stop
            )
            return {name: getattr(table, name) for name in fields}, weights

        carry = {name: getattr(self, name) for name in fields}, weights
        changed, weights = jax.lax.fori_loop(0, largest(stop - start), add, carry)
        return self.replace(**changed), weights

    def values(self, feature: int) -> np.ndarray:
        return np.asarray(self.members[feature])

    def origin(self, feature: int) -> tuple[tuple[int, ...], int | None]:
        if feature < sum(self.sizes):
            return (), 0
        return tuple(self.parents[feature].tolist()), int(self.born[feature])


def feature_table(
    sizes: Sequence[Variable | int], conjunctions: Sequence[Sequence[int]] = ()
) -> Table:
    """A table of the initial features followed by `conjunctions`, oldest first, for `activate`.

    Each conjunction lists initial features, which are numbered variable by variable.
    """
    counts = tuple(variable.size for variable in as_variables(sizes))
    singles = initial_members(counts)
    members = np.empty((len(conjunctions), len(counts)), singles.dtype)
    for row, conjunction in zip(members, conjunctions, strict=True):
        features = [whole("an initial feature", f, 0, len(singles) - 1) for f in conjunction]
        row[:] = singles[features].max(axis=0, initial=-1)
        if not 2 <= len(features) == (row >= 0).sum():
            raise ValueError(f"conjunction {conjunction} must join two or more different variables")
    if len(np.unique(members, axis=0)) < len(members):
        raise ValueError("conjunctions lists the same conjunction twice")

    def add(table: Conjunctions, row: Any) -> tuple[Conjunctions, None]:
        # The new row is its own parent here, since these conjunctions have no history.
        table = table.replace(members=table.members.at[table.count].set(row))
        weights, parents = jnp.zeros((table.capacity, 1)), jnp.stack([table.count] * 2)
        return table.add(weights, parents, jnp.int32(0), jnp.bool_(True))[0], None

    return jax.lax.scan(add, Conjunctions.empty(counts, len(singles) + len(members)), members)[0]


def activate(table: Table, obs: Any) -> Active:
    """The active features of one observation, which has one value a variable, or -1 if absent.

    Conjunctions are taken largest first and newest first, each if no member is covered yet.

    >>> table = feature_table([2, 2, 2], [(0, 2), (2, 4)])
    >>> activate(table, jnp.array([0, 0, 0])).index
    Array([ 0,  7, -1], dtype=int32)
    """
    obs = jnp.asarray(obs)
    if obs.shape != (len(table.sizes),) or not jnp.issubdtype(obs.dtype, jnp.integer):
        raise ValueError(
            f"obs must be {len(table.sizes)} integers, not {obs.dtype}{list(obs.shape)}"
        )
    return jax.tree.map(jnp.asarray, table).activate(obs.astype(jnp.int32))
