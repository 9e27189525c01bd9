"""Tables of conjunctions that a user writes down."""

import functools
from collections.abc import Iterable, Mapping, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from ...envs.base import Variable, as_variables, whole
from ..active import Active
from ..base import Sizes, Table
from ..initial import initial_members, member_type, offsets
from .conjunctions import Conjunctions

Conjunction = Sequence[int] | Mapping[str, int | str]
"""Initial features by number, or values by the names of their variables."""


def _members(variables: Sequence[Variable], conjunction: Conjunction) -> np.ndarray:
    sizes, names = [v.size for v in variables], [v.name for v in variables]
    first, asked = offsets(sizes), []
    if isinstance(conjunction, Mapping):
        for name, value in conjunction.items():
            if name not in names:
                raise ValueError(
                    f"conjunction {conjunction} names {name!r}, which is no variable; "
                    f"choose from {', '.join(names)}"
                )
            asked.append((names.index(name), variables[names.index(name)].value(value)))
    elif isinstance(conjunction, Iterable) and not isinstance(conjunction, str):
        for each in conjunction:
            feature = whole("an initial feature", each, 0, sum(sizes) - 1)
            variable = int(np.searchsorted(first, feature, "right")) - 1
            asked.append((variable, feature - first[variable]))
    else:
        raise ValueError(f"a conjunction is a dict such as {{'x': 1, 'y': 0}}, not {conjunction!r}")
    row = np.full(len(variables), -1, member_type(sizes))
    for variable, value in asked:
        if row[variable] >= 0:
            raise ValueError(
                f"conjunction {conjunction} is contradictory: it asks for {names[variable]!r} twice"
            )
        row[variable] = value
    if len(asked) < 2:
        raise ValueError(f"conjunction {conjunction} must join two or more different variables")
    return row


def feature_table(
    sizes: Sequence[Variable | int], conjunctions: Sequence[Conjunction] = ()
) -> Table:
    """A table of the initial features followed by `conjunctions`, oldest first, for `activate`.

    Each conjunction lists initial features, which are numbered variable by variable, or is a dict
    of values by the variables' names.
    """
    variables = as_variables(sizes)
    counts = tuple(variable.size for variable in variables)
    members = np.vstack([initial_members(counts), *(_members(variables, c) for c in conjunctions)])
    if len(np.unique(members[sum(counts) :], axis=0)) < len(conjunctions):
        raise ValueError("conjunctions lists the same conjunction twice")
    return _build(counts, members)


@functools.partial(jax.jit, static_argnums=0)
def _build(sizes: Sizes, members: jax.Array) -> Table:
    table = Conjunctions.empty(sizes, len(members))
    return table.replace(members=members, count=jnp.int32(len(members))).reindexed()


def activate(table: Table, obs: ArrayLike | Sequence[int]) -> Active:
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
