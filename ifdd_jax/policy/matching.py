"""A policy's variables and actions against those of an environment."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from .._backend.pytrees import Array, arrays, static
from ..envs.base import Variable
from ..envs.check import check_attributes
from ..experience.extended import bare, extended
from ..experience.in_parts import with_heads_of
from ..experience.python_envs import AnyEnvironment
from ..experience.rebinning import Rebinnable
from ..features.active import Active
from ..features.base import Table
from ..spaces.binning import compared
from ..spaces.pairing import order_of, paired
from ..spaces.problem import Problem
from ..spaces.standalone import folded

Values = tuple[tuple[int, ...], ...]
"""[variable, the environment's value + 1]: the policy's value."""


@arrays
class Rearranged(Table):
    """A table for observations whose variables come in another order, or have other values."""

    inner: Table
    order: tuple[int, ...] = static()
    renumbered: Values | None = static()

    @property
    def is_simple(self) -> bool:
        return self.inner.is_simple

    def look(self, weights: jax.Array, obs: jax.Array) -> tuple[Active, jax.Array]:
        obs = obs[np.array(self.order)]
        if self.renumbered:
            obs = jnp.array(self.renumbered, jnp.int32)[
                np.arange(len(obs), dtype=np.int32), obs + 1
            ]
        return self.inner.look(weights, obs)


class Match(NamedTuple):
    env: AnyEnvironment  # with the policy's bins, if it is an adapter
    variables: tuple[int, ...]  # for each of the policy's, the environment's
    actions: tuple[int, ...]  # for each of the environment's, the policy's; -1 if a log lacked it
    levels: tuple[np.ndarray, ...]  # the environment's, for each level of each head of the policy
    values: Values | None = None

    def arranged(self, table: Table, weights: Array) -> tuple[Table, np.ndarray]:
        """A policy's table and weights, in the environment's order."""
        sizes = Problem.of(self.env).sizes
        if self.values or list(self.variables) != list(range(len(sizes))):
            table = Rearranged(sizes, table.count, table.full, table, self.variables, self.values)
        last_resort = np.zeros((len(weights), 1), np.float32)
        last_resort[0] = -1e30
        return table, np.hstack([weights, last_resort])[:, self.actions]

    def observed(self, obs: np.ndarray) -> np.ndarray:
        """The environment's `obs[…, variable]` as the policy's."""
        obs = obs[..., list(self.variables)]
        return np.array(self.values)[np.arange(obs.shape[-1]), obs + 1] if self.values else obs


def check_values(mine: Variable, theirs: Variable) -> None:
    """Refuse a variable whose values mean something else."""
    for what in ("size", "edges", "labels"):
        ours, other = getattr(mine, what), getattr(theirs, what)
        if what == "edges" and ours and other:
            ours, other = (compared(x).tolist() for x in (ours, other))
        if None not in (ours, other) and ours != other:
            raise ValueError(
                f"the policy's {mine.name!r} has the {what} {ours}, but the environment's {other}; "
                "use the environment that it learned on"
            )


def _match_log(problem: Problem, env: AnyEnvironment) -> Match:
    """A log has some of an environment's variables, values and actions, by name or by value."""
    mine = problem.observations
    given = [folded(variable.name) for variable in check_attributes(env)]
    named = all(folded(name) in given for name in mine.names)
    order = tuple(given.index(folded(name)) for name in mine.names) if named else None
    order = order or order_of("variables", mine.names, [v.name for v in check_attributes(env)])
    if isinstance(env, Rebinnable):
        ours = dict(zip(order, problem.variables, strict=True))
        env = env.binned_as([ours.get(d, variable) for d, variable in enumerate(env.variables)])
    there = Problem.of(env)
    theirs = there.observations
    values = np.full((len(order), max(theirs.sizes) + 1), -1)
    for d, place in enumerate(order):
        other = theirs.variables[place]
        cells: list = list(range(theirs.starts[place], theirs.starts[place] + other.size))
        if other.edges and theirs.pieces and other.edges == problem.variables[d].edges:
            values[d, 1 : other.size + 1] = range(other.size)
            continue
        if other.edges and (theirs.pieces or problem.variables[d].is_binned):
            cells = np.convolve(other.edges, [0.5, 0.5], "valid").tolist()
        elif other.labels and set(other.labels) & set(problem.variables[d].labels or ()):
            cells = cells if problem.variables[d].edges else list(other.labels)
        values[d, 1 : len(cells) + 1] = [max(-1, mine.cell(d, cell)[0]) for cell in cells]
    actions, levels = paired(problem.actions, there.actions)
    return Match(env, order, actions, levels, tuple(map(tuple, values.tolist())))


def match(problem: Problem, env: AnyEnvironment, rebin: bool = True) -> Match:
    """Pair variables and actions by name, or refuse."""
    env = bare(env)
    if problem.derived:
        found, count = match(problem.deriving(()), env, rebin), len(problem.observations.sizes)
        return found._replace(
            env=extended(found.env, problem.derived, found.variables, found.actions),
            variables=(*found.variables, *range(count, len(problem.sizes))),
        )
    if rebin and not problem.actions.logged and isinstance(env, Rebinnable):
        env = env.outlined()
    check_attributes(env)
    env = with_heads_of(problem.actions, env)
    if problem.actions.logged:
        return _match_log(problem, env)
    names = [[v.name for v in each] for each in (problem.variables, check_attributes(env))]
    variables = order_of("variables", *names)
    if rebin and isinstance(env, Rebinnable):
        env = env.binned_as([problem.variables[i] for i in np.argsort(variables)])
    theirs = Problem.of(env)
    for mine, place in zip(problem.variables, variables, strict=True):
        check_values(mine, theirs.variables[place])
    return Match(env, variables, *paired(problem.actions, theirs.actions))
