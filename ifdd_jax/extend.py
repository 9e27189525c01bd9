"""What a TD rule, a relevance or a representation of your own is written against."""

import dataclasses
import functools
import tempfile
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

from . import loading  # noqa: F401  All our settings must be known before a user names theirs.
from ._backend.ops import fold, put, take
from ._backend.pytrees import arrays, derived, static
from .algorithms.paper.agent import Agent
from .algorithms.paper.rules import Change, Decision, GreedyGQ, QLearning, Rule, Sarsa, Transition
from .algorithms.paper.train import train
from .algorithms.paper.tuning import quietly
from .envs.base import Environment, Variable
from .envs.chance import uniforms
from .experience.python_envs import AnyEnvironment
from .features.active import Active, q_value, q_values
from .features.base import Features, Growing, Records, Sample, Table, Updating, Visiting
from .features.ifdd.settings import IFDD
from .features.relevance import Relevance
from .features.weights import Weights
from .results.run import Run
from .settings import choice, number, size
from .status import FEATURES_FULL

__all__ = [
    "FEATURES_FULL",
    "Active",
    "Change",
    "Decision",
    "Features",
    "GreedyGQ",
    "Growing",
    "QLearning",
    "Records",
    "Relevance",
    "Rule",
    "Sample",
    "Sarsa",
    "Table",
    "Transition",
    "Updating",
    "Visiting",
    "Weights",
    "arrays",
    "check_extension",
    "choice",
    "derived",
    "fold",
    "number",
    "put",
    "q_value",
    "q_values",
    "size",
    "static",
    "take",
]

STEPS = 600


@dataclasses.dataclass(frozen=True)
class _Dials(Environment):
    """Three random dials, one of them at times absent. Matching the first two pays."""

    variables = (Variable("a", 2), Variable("b", 3), Variable("c", 4))
    num_actions, horizon, discount = 3, 9, 0.8

    def reset(self, key: jax.Array) -> jax.Array:
        dials = (uniforms(key, 3) * np.array([2, 3, 5], np.float32)).astype(jnp.int32)
        return dials - np.array([0, 0, 1], np.int32)

    def step(self, key: jax.Array, state: jax.Array, action: jax.Array) -> tuple:
        paid = action == (state[0] + state[1]) % 3
        return self.reset(key), paid.astype(jnp.float32), state[2] == 3

    def legal_actions(self, state: jax.Array) -> jax.Array:
        return np.arange(3, dtype=np.int32) != state[2]


def _as_agent(part: Rule | Relevance | Features | Agent) -> Agent:
    if isinstance(part, Rule):
        return Agent(IFDD(5.0, every=32), rule=part)
    if isinstance(part, Relevance):
        return Agent(IFDD(1.0, every=32, relevance=part))
    if isinstance(part, Features | Agent):
        return part if isinstance(part, Agent) else Agent(part)
    raise ValueError(f"give an instance of Rule, Relevance or Features, or an Agent, not {part!r}")


def _check_features(run: Run) -> None:
    """Rows stay within the table, each feature has a name, and idle hooks do nothing."""
    policy = run.policy()
    table, name = policy.table, type(policy.table).__name__
    obs = np.random.default_rng(0).integers(-1, table.sizes, (256, len(table.sizes)), np.int32)
    index = np.asarray(jax.jit(jax.vmap(table.activate))(obs).index)
    if len(outside := index[(index < -1) | (index >= table.capacity)]):
        raise ValueError(
            f"{name}.activate must return rows from 0 to {table.capacity - 1}, or -1 for none, "
            f"not {outside[0]}"
        )
    if not index.max() <= table.count <= table.capacity:
        raise ValueError(f"{name}.count must be the number of rows in use, not {table.count}")
    try:
        policy.describe()
    except (ValueError, TypeError, IndexError) as error:
        raise ValueError(f"{name}.describe must return a feature's name as text") from error

    before = table, Weights(jnp.asarray(run.weights[0]), {})
    no, one, active = jnp.bool_(False), jnp.float32(1), table.activate(jnp.asarray(obs[0]))
    after: dict[str, tuple] = {}
    if isinstance(table, Visiting):
        bits = jnp.ones(2, jnp.uint32)
        after["visit"] = table.visit(before[1], jnp.asarray(obs[0]), bits, active.index, no)
    if isinstance(table, Updating):
        sample = Sample(jnp.asarray(obs[0]), active, jnp.int32(0), one, one, one, no)
        after["update"] = table.update(sample), before[1]
    for method, result in after.items():
        if not jax.tree.all(jax.tree.map(np.array_equal, result, before)):
            raise ValueError(f"{name}.{method} must return what it was given when live is false")


def check_extension(
    part: Rule | Relevance | Features | Agent, env: AnyEnvironment | None = None
) -> None:
    """Raise a `ValueError` that names the first fault of a rule, relevance or representation.

    It traces each method, trains two seeds in `env` or in a small problem of its own, and saves
    and resumes them.
    """
    agent, env = _as_agent(part), env or _Dials()
    keys, name = jax.random.split(jax.random.key(0), 2), type(part).__name__
    run = functools.partial(train, env, agent, keys, checkpoints=1, eval_episodes=0)
    with quietly(), tempfile.TemporaryDirectory() as folder:
        straight = run(steps=STEPS)
        _check_features(straight)
        if straight.diverged.any():
            raise ValueError(f"{name} diverged or gave NaN within {STEPS} steps")
        for steps in (STEPS // 3, STEPS):
            resumed = run(steps=steps, save=Path(folder, "run.npz"), resume=True)
    if not np.allclose(resumed.weights, straight.weights, atol=1e-4):
        raise ValueError(
            f"with {name}, a resumed run differs from one that never stopped; keep all that "
            "changes in the table's arrays, and let reindexed return the derived ones"
        )
