"""Stack blocks into one ordered tower with an unreliable hand."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np

from .base import Environment, Stepped, Variable, define, real, whole
from .chance import uniforms


@dataclasses.dataclass(frozen=True, kw_only=True)
class BlocksWorld(Environment):
    """State `on[block]`, with `on[i] = i` for the table; action `block + num_blocks * onto`."""

    num_blocks: int = 6
    drop_probability: float = 0.3
    horizon: int = 1000
    discount: float = 1.0

    def __post_init__(self) -> None:
        n = whole("num_blocks", self.num_blocks, 2, 32)
        real("drop_probability", self.drop_probability, 0, 1)
        whole("horizon", self.horizon)
        real("discount", self.discount, 0, 1)
        places = [["table" if i == j else f"block{j}" for j in range(n)] for i in range(n)]
        define(
            self,
            variables=tuple(Variable(f"block{i}.on", n, places[i]) for i in range(n)),
            num_actions=n * n,
            action_names=tuple(f"block{i}→{places[i][j]}" for j in range(n) for i in range(n)),
        )

    def reset(self, key: jax.Array) -> jax.Array:
        return jnp.arange(self.num_blocks, dtype=jnp.int32)

    def noise(self, key: jax.Array) -> jax.Array:
        """Whether the block is dropped on the table."""
        return uniforms(key, 1)[0] < self.drop_probability

    def transition(self, state: jax.Array, action: jax.Array, noise: jax.Array) -> Stepped:
        blocks = np.arange(self.num_blocks, dtype=np.int32)
        onto, block = jnp.divmod(jnp.asarray(action, jnp.int32), self.num_blocks)
        on = jnp.where(blocks == block, jnp.where(noise, block, onto), state)
        built = jnp.all(on == np.maximum(blocks - 1, 0))
        return on, jnp.where(built, jnp.float32(1), jnp.float32(-0.001)), built

    def legal_actions(self, state: jax.Array) -> jax.Array:
        blocks = np.arange(self.num_blocks, dtype=np.uint32)
        on, bit = jnp.asarray(state, jnp.uint32), np.uint32(1)
        # Sets of blocks are bitmasks. A block carries at most one other, so a sum is a union.
        covered = jnp.sum(jnp.where(on != blocks, bit << on, 0), dtype=jnp.uint32)
        grounded = jnp.sum(jnp.where(on == blocks, bit << blocks, 0), dtype=jnp.uint32)
        onto, block = np.divmod(np.arange(self.num_actions, dtype=np.uint32), self.num_blocks)
        must_be_clear = bit << block | bit << onto
        must_be_raised = np.where(block == onto, bit << block, np.uint32(0))
        return (covered & must_be_clear) | (grounded & must_be_raised) == 0
