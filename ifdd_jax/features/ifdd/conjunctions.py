"""Conjunctions on the device: which are active (the paper's Algorithm 2), and adding one.

Conjunctions stand in a line, sorted by size and then by age, so the last that matches a state is
the one to activate. For each value of each variable, a bitset along that line marks those that
the value allows, and the AND of a state's bitsets marks its matches. Each variable has one more
bitset for "absent". Covering a variable is the same as making it absent.
"""

import functools
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np

from ..._backend import bitsets
from ..._backend.fusion import fixed_loops, lane_by_lane
from ..._backend.ops import arange, fold, largest, put, row, take, while_any
from ..._backend.pytrees import arrays, derived
from ..active import Active
from ..base import MAX_FEATURES, Table
from ..initial import InitialTable, member_type
from ..weights import Weights

WORDS = 16  # The line is read in blocks of this many words, so that time follows the blocks in use.
BLOCK = 32 * WORDS
UNUSED, FIRST, MEMBER = np.array([-1, 0, 1], np.int8)
TAKEN = 2 * MAX_FEATURES  # This bit marks a conjunction during the search.
# The variables whose bits fit into a word, and the most for a search of fixed length, which takes a
# turn for every two of them.
NARROW, WIDE = 31, 512


def _rows(initial: int, active: jax.Array) -> jax.Array:
    """Each variable's bitset. One that a conjunction covers counts as absent."""
    absent = initial + np.arange(len(active), dtype=np.uint32)
    return jnp.minimum(active.astype(jnp.uint32), absent)


def _covered(active: jax.Array, feature: jax.Array, roles: jax.Array) -> jax.Array:
    """The conjunction in the slot of its first member, and -1 in those of the others."""
    # Selecting by role would branch, unpredictably, at every variable.
    role = roles.astype(jnp.int32)
    return active & role >> 1 | (feature | TAKEN | -role) & ~(role >> 1)


def _fixed_search(members: jax.Array, obs: jax.Array, active: jax.Array) -> jax.Array:
    """`_search` over all features, for as many turns as there can be active conjunctions.

    Each turn is one maximum, and so one kernel. A match's number is its size, then the feature,
    and then a bit for each variable that would be covered. More variables take several numbers.
    """
    count, wide = len(obs), len(members).bit_length()
    room, bits = 31 - wide - count.bit_length(), 1 << np.arange(count, dtype=np.int32)
    each = jnp.where(members < 0, 0, jnp.where(members == obs[None], bits[None], -1))
    needs = jnp.bitwise_or.reduce(each, axis=1)  # -1 if the feature does not match
    size, shifts, low = jax.lax.population_count(needs), range(0, count, room), (1 << room) - 1
    rank = (size << wide | arange(len(members))) << room
    numbers = [jnp.where((needs > 0) & (size > 1), rank | needs >> s & low, 0) for s in shifts]
    best, covered = [jnp.int32(0) for _ in shifts], jnp.int32(0)
    for _ in range(count // 2):
        pairs = list(zip(numbers, best, strict=True))
        free = functools.reduce(jnp.bitwise_or, (x & taken & low for x, taken in pairs)) == 0
        pairs = [(jnp.where(free, x, 0), taken) for x, taken in pairs]
        # Masked by itself, `taken` would get a kernel of its own.
        best = [(x | (x | taken) & low).max() for x, taken in pairs]
        its = sum((x & low) << s for x, s in zip(best, shifts, strict=True)) & ~covered
        feature = best[0] >> room & (1 << wide) - 1
        active = jnp.where(its & bits, jnp.where(its & -its == bits, feature, -1), active)
        covered |= its
    return active


def _wide_search(members: jax.Array, obs: jax.Array, active: jax.Array) -> jax.Array:
    """`_fixed_search` for any number of variables. A turn looks its winner's members up."""
    asks, wide = members >= 0, len(members).bit_length()
    size, needs = (
        asks.sum(1, dtype=jnp.int32),
        bitsets.pack(jnp.pad(asks, ((0, 0), (0, -len(obs) % 32)))),
    )
    matches = (~asks | (members == obs[None])).all(1) & (size > 1)

    def turn(left: jax.Array, _: None) -> tuple[jax.Array, jax.Array]:
        winner = left.max() & (1 << wide) - 1
        taken = jnp.where(winner > 0, take(needs, winner), 0)
        return jnp.where((needs & taken[None]).any(1), 0, left), winner

    ranks = jnp.where(matches, size << wide | arange(len(members)), 0)
    winners = jax.lax.scan(turn, ranks, length=len(obs) // 2, unroll=4)[1]
    covers = take(asks, winners) & (winners > 0)[:, None]
    first = covers & (jax.lax.argmax(covers, 1, jnp.int32)[:, None] == arange(len(obs))[None])
    return jnp.where(covers.any(0), jnp.where(first, winners[:, None], -1).max(0), active)


@functools.partial(jax.jit, static_argnums=0)
def _search(initial: int, tables: tuple, lane: tuple, start: tuple) -> jax.Array:
    """From the initial features and the last block, take the last match until none is left."""
    (allowed, line, roles), variables = tables, len(start[0])

    def take_one(carry: tuple) -> tuple:
        active, block = carry
        rows = _rows(initial, active)
        matches = fold(jnp.bitwise_and, lambda r: row(allowed, *lane, block, r), rows)
        # One bit a word, which is quicker than a chain of maxima.
        filled = jnp.where(matches != 0, 1 << np.arange(WORDS, dtype=np.int32), 0)
        word = jnp.where(block >= 0, 31 - jax.lax.clz(filled.sum(dtype=jnp.int32)), -1)
        place = 32 * word + 31 - jax.lax.clz(row(matches, word)).astype(jnp.int32)
        feature = row(line, *lane, block, place) & ~(word >> 31)  # Feature 0 covers nothing.
        active = _covered(active, feature, row(roles, *lane, feature))
        # Fewer than four variables leave no room for a second conjunction.
        return active, jnp.where(word < 0, block - 1, block if variables > 3 else -1)

    return while_any(lambda carry: carry[1] >= 0, take_one, start)[0]


def _roles(members: jax.Array) -> jax.Array:
    variables = arange(len(members))
    first = jnp.min(jnp.where(members >= 0, variables, len(members)))
    return jnp.where(variables == first, FIRST, jnp.where(members >= 0, MEMBER, UNUSED))


@arrays
class Conjunctions(InitialTable):
    members: jax.Array  # [feature, variable]: the value asked for, or -1
    parents: jax.Array  # [feature, 2]; twice 0 for a conjunction that was given
    born: jax.Array  # [feature]: the step of its discovery
    roles: jax.Array = derived()  # [feature, variable]: UNUSED, MEMBER or FIRST, for conjunctions
    line: jax.Array = derived()  # [block, BLOCK]: features, the highest priority last
    allowed: jax.Array = derived()  # [block, initial feature or absent variable, WORDS]: bitsets
    up_to: jax.Array = derived()  # [size]: how many conjunctions have at most that many members

    @classmethod
    def empty(cls, sizes: tuple[int, ...], capacity: int, **extra: object) -> Self:
        """A table with the initial features and room for `capacity` features in all."""
        initial, variables = sum(sizes), len(sizes)
        blocks, room = max(1, -(-(capacity - initial) // BLOCK)), (0, capacity - initial)
        # Built from two rows, since XLA would take minutes to fold a whole table of constants.
        owner = np.pad(
            np.repeat(np.arange(variables, dtype=np.int32), sizes), room, constant_values=-1
        )
        value = np.pad(np.concatenate([np.arange(n) for n in sizes]), room).astype(
            member_type(sizes)
        )
        mine = jnp.asarray(owner)[:, None] == arange(variables)[None]
        return cls(
            sizes=sizes,
            count=jnp.int32(initial),
            full=jnp.int32(0),
            absent=jnp.float32(0),
            members=jnp.where(mine, value[:, None], -1),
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
        tables, active = (self.allowed, self.line, self.roles), super().activate(obs).index
        if fixed_loops() and len(obs) <= WIDE:
            fixed = _fixed_search if len(obs) <= NARROW else _wide_search
            in_use = arange(len(self.members))[:, None] < self.count
            active = fixed(jnp.where(in_use, self.members, -1), obs, active)
        else:
            search = functools.partial(_search, sum(self.sizes))
            active = lane_by_lane(search, tables, (active, (self.up_to[-1] - 1) // BLOCK))
        return Active(jnp.maximum(active & ~TAKEN, -1))

    def add(
        self, weights: Weights, parents: jax.Array, born: jax.Array, live: jax.Array
    ) -> tuple[Self, Weights]:
        """Add the union of two disjoint features, with the sum of their weights."""
        new, g, h = self.count, parents[0], parents[1]
        members = jnp.maximum(take(self.members, g), take(self.members, h))
        size = (members >= 0).sum(dtype=jnp.int32)
        line, allowed = self._make_way(take(self.up_to, size), members, live)
        table = self.replace(
            count=new + live.astype(jnp.int32),
            members=put(self.members, new, members, live),
            parents=put(self.parents, new, parents, live),
            born=put(self.born, new, born, live),
            roles=put(self.roles, new, _roles(members), live),
            line=line,
            allowed=allowed,
            up_to=self.up_to + (live & (arange(len(self.up_to)) >= size)).astype(jnp.int32),
        )
        return table, weights.start(new, weights.read(g) + weights.read(h), live)

    def _allows(self, members: jax.Array) -> jax.Array:
        """A conjunction's bit for each initial feature, and then for each absent variable."""
        asked = members[np.repeat(np.arange(len(self.sizes)), self.sizes)].astype(jnp.int32)
        value = np.concatenate([np.arange(size, dtype=np.int32) for size in self.sizes])
        return jnp.concatenate([(asked < 0) | (asked == value), members < 0])

    def _make_way(
        self, place: jax.Array, members: jax.Array, live: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        """Put the next feature at `place` in the line, and move those behind it up by one."""
        column = self._allows(members).astype(jnp.uint32)[:, None]
        place = jnp.where(live, place, self.line.size)
        one = np.uint32(1)

        def read(line: jax.Array, allowed: jax.Array, block: jax.Array) -> tuple:
            # Each block is read one turn ahead. Read beside its own update, it would be copied.
            return line, allowed, row(line, block), row(allowed, block)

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

        low = -largest(-(place // BLOCK))
        high = largest(jnp.where(live, self.up_to[-1], 0) // BLOCK)
        start = *read(self.line, self.allowed, low), self.count[None], column
        return jax.lax.fori_loop(low, high + 1, shift, start)[:2]

    def publish(
        self,
        weights: Weights,
        parents: jax.Array,
        born: jax.Array,
        start: jax.Array,
        stop: jax.Array,
    ) -> tuple[Self, Weights]:
        """Add the features in rows `start` to `stop` of `parents` and `born`, in order."""
        # The loop carries only what changes, and not a subclass's large arrays.
        fields = [*Conjunctions.__annotations__, "count"]

        def add(i: jax.Array, carry: tuple) -> tuple:
            new = start + i
            table, weights = self.replace(**carry[0]).add(
                carry[1], take(parents, new), take(born, new), new < stop
            )
            return {name: getattr(table, name) for name in fields}, weights

        carry = {name: getattr(self, name) for name in fields}, weights
        changed, weights = jax.lax.fori_loop(0, largest(stop - start), add, carry)
        return self.replace(**changed), weights

    def receive(self, weights: Weights, *news: jax.Array) -> tuple[Table, Weights]:
        parents, born, count = news
        return self.publish(weights, parents, born, jnp.int32(0), count)

    def reindexed(self) -> Self:
        initial, variables = sum(self.sizes), len(self.sizes)
        used = (arange(self.capacity) >= initial) & (arange(self.capacity) < self.count)
        size = jnp.where(used, (self.members >= 0).sum(1, dtype=jnp.int32), variables + 1)
        places = BLOCK * max(1, -(-(self.capacity - initial) // BLOCK))
        order = take(jax.lax.sort((size, arange(self.capacity)), num_keys=2)[1], arange(places))
        line = jnp.where(arange(places) < self.count - initial, order, 0).reshape(-1, BLOCK)

        def of_block(features: jax.Array) -> jax.Array:
            bits = jax.vmap(self._allows)(take(self.members, features)) & (features > 0)[:, None]
            return bitsets.pack(bits.T)

        counts = jnp.zeros(variables + 1, jnp.int32).at[size].add(1, mode="drop")
        return self.replace(
            roles=jnp.where(used[:, None], jax.vmap(_roles)(self.members), UNUSED),
            line=line,
            allowed=jax.lax.map(of_block, line),
            up_to=jax.lax.associative_scan(jnp.add, counts),
        )

    def starting_weights(self, initial_value: jax.Array) -> jax.Array:
        size = jnp.maximum((self.members >= 0).sum(1, dtype=jnp.int32), 1)
        return super().starting_weights(initial_value) * size.astype(jnp.float32)

    def adopt(self, earlier: Table) -> Self:
        if type(earlier) is InitialTable:
            return self._overlaid(earlier, ["absent"])
        if not isinstance(earlier, Conjunctions):
            return super().adopt(earlier)
        return self._overlaid(earlier, ["absent", "count", "members", "parents"])

    def values(self, feature: int) -> np.ndarray:
        return np.asarray(self.members[feature])

    def origin(self, feature: int) -> tuple[tuple[int, ...], int | None]:
        if not self.parents[feature].any():
            return (), 0
        return tuple(self.parents[feature].tolist()), int(self.born[feature])
