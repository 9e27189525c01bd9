"""A table with derived variables, for those who give it the observed ones."""

import jax
import jax.numpy as jnp

from .._backend.pytrees import arrays, static
from ..features.active import Active
from ..features.base import Table
from ..spaces.derived import Derivation
from ..spaces.problem import Problem


def refuse_memory(derivation: Derivation) -> None:
    if derivation.lagged:
        raise ValueError(
            f"this policy has a memory ({derivation.lagged[0].name}), so one observation is not "
            "enough for it. Take actor = policy.actor(), call actor.predict(observation) at each "
            "step, and actor.reset() as an episode starts"
        )


@arrays
class Completing(Table):
    inner: Table
    derivation: Derivation = static()

    @property
    def capacity(self) -> int:
        return self.inner.capacity

    def activate(self, obs: jax.Array) -> Active:
        refuse_memory(self.derivation)
        return self.inner.activate(jnp.asarray(self.derivation.summed(obs, jnp)))

    def __getattr__(self, name: str) -> object:
        return getattr(object.__getattribute__(self, "inner"), name)


def public(table: Table, problem: Problem) -> Table:
    if not problem.derived:
        return table
    return Completing(
        problem.observations.sizes, table.count, table.full, table, problem.derivation
    )
