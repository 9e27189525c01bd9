"""From what a user gives as `start` to the features and weights that a learner begins with."""

import hashlib
import itertools
from collections.abc import Sequence

import jax
import numpy as np

from ...features.base import Features, Sizes
from ...features.ifdd.given import Conjunction, feature_table
from ...results.policy import Policy
from ...saving import snapshots
from ...spaces.problem import Problem
from .model import HeadStart

Start = Policy | Sequence[Conjunction]


def head_start(start: Start | None, problem: Problem) -> HeadStart | None:
    """Actions are matched by name. One that the policy lacks starts at `initial_value`."""
    if start is None:
        return None
    if not isinstance(start, Policy):
        if not isinstance(start, Sequence) or isinstance(start, str):
            raise ValueError(
                f"start must be a Policy, such as run.policy(0), or a list of conjunctions, "
                f"not {type(start).__name__}"
            )
        with jax.ensure_compile_time_eval():
            table = jax.device_get(feature_table(problem.variables, start))
        return HeadStart(table, np.full((table.count, len(problem.action_names)), np.nan, "f4"))
    for old, new in itertools.zip_longest(start.variables, problem.variables):
        if old != new:
            raise ValueError(
                f"start is a policy with other variables: it has {old}, and this problem {new}"
            )
    weights, names = start.weights, start.action_names
    if names != problem.action_names:
        columns = [names.index(n) if n in names else -1 for n in problem.action_names]
        weights = np.pad(weights, ((0, 0), (0, 1)), constant_values=np.nan)[:, columns]
    return HeadStart(jax.device_get(start.table), weights)


def with_room(features: Features, sizes: Sizes, steps: int, start: HeadStart | None) -> Features:
    """`features.sized`, where a default capacity also holds the features of the start."""
    sized = features.sized(sizes, steps)
    if start is None or "max_features" not in sized.capacities:
        return sized
    room, given = sized.capacities["max_features"], features.capacities["max_features"]
    if given is None:
        return sized.replace(max_features=max(room + len(start.weights), start.table.capacity))
    if room < len(start.weights):
        raise ValueError(
            f"start has {len(start.weights):,} features, and max_features is {room}; raise it"
        )
    return sized


def digest(start: HeadStart | None) -> str | None:
    """What tells one start from another, for a resume."""
    if start is None:
        return None
    leaves = [start.weights, *snapshots.flatten(start.table).values()]
    return hashlib.sha256(b"".join(np.asarray(x).tobytes() for x in leaves)).hexdigest()[:12]
