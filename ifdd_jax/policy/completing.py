"""A table with derived variables, for those who give it the observed ones."""

import jax
import jax.numpy as jnp

from .._backend.pytrees import arrays, static
from ..features.active import Active
from ..features.base import Table
from ..spaces.derived import Derivation
from ..spaces.problem import Problem


@arrays
class Completing(Table):
    """It has no memory, so each observation counts as the first of an episode."""

    inner: Table
    derivation: Derivation = static()

    @property
    def capacity(self) -> int:
        return self.inner.capacity

    def activate(self, obs: jax.Array) -> Active:
        return self.inner.activate(jnp.asarray(self.derivation.completed(obs, None, None, jnp)))

    def __getattr__(self, name: str) -> object:
        return getattr(object.__getattribute__(self, "inner"), name)


def public(table: Table, problem: Problem) -> Table:
    if not problem.derived:
        return table
    return Completing(
        problem.observations.sizes, table.count, table.full, table, problem.derivation
    )
