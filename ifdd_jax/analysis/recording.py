"""`record`: a log of any policy in any environment."""

from collections.abc import Callable
from typing import TYPE_CHECKING, cast

import jax
import numpy as np

from .._backend import memory
from .._backend.keys import Keys, one_key
from ..envs.base import real, whole
from ..envs.check import check_attributes
from ..experience.choosing import PolicyInput, at_random, exploring
from ..experience.in_parts import playable
from ..experience.logs.sources import MAX_ROWS
from ..experience.python_envs import AnyEnvironment
from ..experience.rollouts import MOST_AT_ONCE, Player, rollout
from ..policy.linear import LinearPolicy
from ..spaces.forms import flat_values
from ..spaces.problem import Problem
from ..spaces.standalone import folded
from .evaluator import Evaluator
from .functions import UsersFunction, policy_behind

if TYPE_CHECKING:
    from pandas import DataFrame

OWN_COLUMNS = "action", "reward", "episode", "terminated", "truncated", "legal"


def acting(
    env: AnyEnvironment,
    policy: LinearPolicy | Callable | None,
    key: np.ndarray,
    strict: bool = True,
) -> Player:
    """A policy in the environment with its bins. None acts at random.

    Unless it is `strict`, a function may choose a level that an earlier head has made illegal.
    """
    env = playable(env)
    if policy is None:
        return Player(env, at_random(key))
    if ours := policy_behind(policy):
        evaluator = Evaluator((ours := ours.on(env)).problem, env, key)
        return Player(evaluator.env, evaluator.outward(ours.choose))
    choose = UsersFunction(cast(Callable, policy), Problem.of(env), strict)
    return Player(env, choose, choose.width)


def record(
    env: AnyEnvironment,
    policy: LinearPolicy | Callable | None = None,
    key: Keys | None = None,
    *,
    steps: int = 10_000,
    epsilon: float = 0.0,
) -> "DataFrame":
    """Play a policy, and return its steps as a log that `fit` reads.

    Args:
        env: a JAX environment, or one from `from_gymnasium` or `from_gymnax`.
        policy: a `Policy`, or a function as for `Policy.check`. None acts at random.
        key: draws the episodes.
        steps: the rows of the log, met exactly.
        epsilon: the chance of a random legal action in its place, for each part by itself.

    Returns:
        A pandas DataFrame with a row for each step.

    Example:
        >>> import ifdd_jax as ifdd
        >>> len(ifdd.record(ifdd.envs.make("inventory"), steps=50))
        50
    """
    import pandas

    variables, steps = check_attributes(env), whole("steps", steps, 1, MAX_ROWS)
    for name in (v.name for v in variables if folded(v.name) in OWN_COLUMNS):
        raise ValueError(f"a log has a column {name!r} of its own; rename that variable")
    words, space = one_key(key), Problem.of(env).observations
    epsilon = real("epsilon", epsilon, 0, 1)
    env, choose, at_once = acting(env, policy, words, not epsilon)
    choose = choose if policy is None else exploring(choose, words, epsilon)
    actions = Problem.of(env).actions
    memory.require({"steps": steps * (24 * len(variables) + 10 * actions.flags + 100)})

    parts, seen, rows, episodes, length = [], [], 0, 0, int(env.horizon)

    def noting(sight: PolicyInput) -> np.ndarray:
        if sight.head:
            return choose(sight)
        values = sight.obs[:, : len(variables)].copy()
        if space.pieces:
            each = [flat_values(space.pieces, sight.own(i)) for i in range(len(sight.obs))]
            values = np.array(each) + space.starts
        seen.append(values)
        return choose(sight)

    while rows < steps:
        wave = range(episodes, episodes + min(MOST_AT_ONCE, -(-(steps - rows) // length)))
        for t, which, step in rollout(env, noting, words, wave, at_once):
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
    own, masks = actions.as_columns(action, legal)
    table |= own | {"reward": reward, "terminated": terminated, "truncated": truncated} | masks
    return pandas.DataFrame(table)
