"""`record`: a log of any policy in any environment."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import jax
import numpy as np

from .._backend import memory
from .._backend.keys import Keys, one_key
from ..envs.base import real, whole
from ..envs.check import check_attributes
from ..experience.logs.sources import MAX_ROWS
from ..experience.python_envs import AnyEnvironment
from ..experience.rollouts import MOST_AT_ONCE, Chooser, Sight, at_random, turns
from ..policy.linear import LinearPolicy
from ..spaces.forms import flat_values
from ..spaces.problem import Problem
from ..spaces.standalone import folded
from .arena import Arena, users_function

if TYPE_CHECKING:
    from pandas import DataFrame

OWN_COLUMNS = "action", "reward", "episode", "terminated", "truncated", "legal"


def acting(
    env: AnyEnvironment, policy: LinearPolicy | Callable | None, key: np.ndarray, epsilon: float = 0
) -> tuple[AnyEnvironment, Chooser]:
    """The environment, with a policy's bins if it is an adapter, and what chooses in it."""
    explore, coin = at_random(key), np.random.default_rng([*key, 1])
    if policy is None:
        return env, explore
    if isinstance(policy, LinearPolicy):
        arena = Arena(policy.problem, env, key)
        env, choose = arena.env, arena.outward(policy.choose)
    else:
        choose = users_function(policy, Problem.of(env))
    return env, lambda x: np.where(coin.random(len(x.obs)) < epsilon, explore(x), choose(x))


def record(
    env: AnyEnvironment,
    policy: LinearPolicy | Callable | None = None,
    key: Keys | None = None,
    *,
    steps: int = 10_000,
    epsilon: float = 0.0,
) -> "DataFrame":
    """A log of exactly `steps` rows, as `fit` reads it.

    Args:
        policy: a `Policy`, or a function as for `Policy.check`. None acts at random.
        epsilon: the chance of a random legal action in its place.
    """
    import pandas

    variables, steps = check_attributes(env), whole("steps", steps, 1, MAX_ROWS)
    for name in (v.name for v in variables if folded(v.name) in OWN_COLUMNS):
        raise ValueError(f"a log has a column {name!r} of its own; rename that variable")
    memory.require({"steps": steps * (24 * len(variables) + 4 * env.num_actions + 100)})
    words, problem = one_key(key), Problem.of(env)
    space = problem.observations
    env, choose = acting(env, policy, words, real("epsilon", epsilon, 0, 1))

    parts, seen, rows, episodes, length = [], [], 0, 0, int(env.horizon)

    def noting(sight: Sight) -> np.ndarray:
        values = sight.obs
        if space.pieces:
            each = [flat_values(space.pieces, sight.own(i)) for i in range(len(sight.obs))]
            values = np.array(each) + space.starts
        seen.append(values)
        return choose(sight)

    while rows < steps:
        wave = range(episodes, episodes + min(MOST_AT_ONCE, -(-(steps - rows) // length)))
        for t, which, step in turns(env, noting, words, wave):
            parts.append((which, seen.pop(), *step[1:5], step.state.legal))
            rows += len(which)
            if t == steps:
                break
        episodes, length = wave.stop, max(1, rows // wave.stop)
    whole_log = [np.concatenate(column) for column in zip(*parts, strict=True)]
    order = np.argsort(whole_log[0], kind="stable")[:steps]
    episode, obs, action, reward, terminated, truncated, legal = jax.tree.map(
        lambda x: x[order], whole_log
    )
    truncated[-1] |= ~terminated[-1]
    table: dict[str, object] = {"episode": episode}
    for variable, column in zip(variables, obs.T, strict=True):
        table[variable.name] = column if space.pieces and variable.edges else column.astype(int)
    own = problem.actions.values[action]
    table |= {"action": own if own.ndim == 1 else list(map(tuple, own.tolist())), "reward": reward}
    table |= {"terminated": terminated, "truncated": truncated}
    if not legal.all():
        table |= dict(zip(problem.actions.legal_columns, legal.T, strict=True))
    return pandas.DataFrame(table)
