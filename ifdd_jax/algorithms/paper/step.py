"""The learning step: `decide`, `remember`, `learn`. Both `train` and `Learner` take this one.

Arrays here have an axis for the learner's parallel episodes, and none for the seed.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp

from ..._backend.ops import fold, take
from ...features.active import q_value
from ...features.base import Records, Sample, Updating
from ...features.weights import Weights
from ...spaces.choice import best_value, choose
from ...status import DIVERGED
from . import td
from .agent import TRACE_CUTOFF, Agent
from .model import LearnerModel, Traces, stopped_by
from .rules import Decision, Transition

# No sound value is this many times the largest reward, or this close to overflowing.
DIVERGENCE_RATIO, DIVERGENCE_LIMIT = 1e8, 1e30
ERROR_WINDOW = 4096


def decide(
    model: LearnerModel, obs: jax.Array, legal: jax.Array, pick: Callable[[jax.Array], jax.Array]
) -> Decision:
    """Activate and value `obs[episode]`, and take the actions `pick(q)`; -1 stands for the best."""
    active, q = jax.vmap(model.table.look, (None, 0))(model.weights.values, obs)
    action, best = pick(q), jax.vmap(best_value)(q, legal)
    chosen = jnp.where(action >= 0, jax.vmap(take)(q, action), best)
    return Decision(obs, active, q, legal, action, chosen, best)


def explore(
    agent: Agent, legal: jax.Array, bits: jax.Array, step: jax.Array
) -> Callable[[jax.Array], jax.Array]:
    """The `pick` of the agent's own exploration after `step` transitions."""
    settings = agent.scheduled("epsilon", step), agent.scheduled("temperature", step)
    return lambda q: jax.vmap(choose, (0, 0, 0, None, None))(bits, q, legal, *settings)


def remember(
    agent: Agent, model: LearnerModel, now: Decision, explored: jax.Array, fresh: jax.Array
) -> LearnerModel:
    """Make a decision the pair that awaits its TD error.

    `explored` is whether its action is worse than the greedy one, and `fresh` whether it starts an
    episode.
    """
    traces = model.traces
    older = traces.strength
    if agent.trace_decay is not None:
        cut = fresh if agent.td_rule.on_policy else fresh | explored  # Watkins's rule
        older = older * (agent.discount * agent.trace_decay)
        older = jnp.where(cut[:, None] | (older < TRACE_CUTOFF), 0, older)
    traces = jax.tree.map(
        lambda new, old: jnp.concatenate([new[:, None], old[:, :-1]], axis=1),
        Traces(now.obs, now.active, now.action, jnp.ones_like(older[:, 0])),
        traces._replace(strength=older),
    )
    return model._replace(traces=traces)


def learn(
    agent: Agent,
    model: LearnerModel,
    after: Decision,
    reward: jax.Array,
    *,
    terminated: jax.Array,
    ended: jax.Array,
    step: jax.Array,
    live: jax.Array,
    q: jax.Array | None = None,
) -> tuple[LearnerModel, Records]:
    """The TD update of each `live` episode's remembered pair, which has led to `after`.

    `q` is that pair's value, if it was read since the weights last moved.
    """
    rule, traces, weights = agent.td_rule, model.traces, model.weights
    obs, active, action = jax.tree.map(lambda x: x[:, 0], traces[:3])
    if q is None:
        q = jax.vmap(q_value, (None, 0, 0))(weights.values, active, action)
        q = jax.vmap(model.table.raised)(q, obs)
    discount = jnp.full_like(q, agent.discount)
    transition = Transition(active, action, q, reward, discount, terminated, after)
    error = jax.vmap(rule.error)(transition)

    step_size = _step_size(agent, model, step)
    model = _guarded(model, reward, abs(error) * jnp.maximum(step_size, 1), live)
    live &= model.status == 0

    strength = traces.strength if traces.strength.shape[1] > 1 else jnp.ones_like(traces.strength)
    index = jnp.where((live[:, None] & (strength > 0))[..., None], traces.active.index, -1)
    change = td.changes(traces.active, (step_size * error)[:, None] * strength, agent.normalize)
    moved = {"weights": _add(weights.values, index, traces.action, change, strength)}
    moved |= weights.extras

    for each in jax.vmap(rule.corrections, (0, 0, None))(transition, error, weights.extras):
        amount = td.shared_out(active, step_size * each.amount, agent.normalize)
        rows = jnp.where(live[:, None], each.active.index, -1)
        change = td.changes(each.active, amount, normalize=False)
        moved[each.array] = _add(moved[each.array], rows, each.action, change, jnp.ones_like(q))

    table = model.table
    if isinstance(table, Updating):
        samples = Sample(obs, active, action, q + error, error, jnp.full_like(q, step_size), live)
        table = jax.lax.scan(lambda table, x: (table.update(x), None), table, samples)[0]

    model = model._replace(
        table=table,
        weights=Weights(moved.pop("weights"), moved),
        episodes=model.episodes + (live & ended).sum(dtype=jnp.int32),
        error=_running_mean(model.error, abs(error), step, live),
    )
    return model, Records(index[:, 0], error)


def _step_size(agent: Agent, model: LearnerModel, step: jax.Array) -> jax.Array:
    step_size = agent.scheduled("step_size", step)
    if agent.n0 is None:
        return step_size
    episode = (model.episodes + 1).astype(jnp.float32)
    return step_size * ((agent.n0 + 1) / (agent.n0 + episode**1.1))


def _guarded(
    model: LearnerModel, reward: jax.Array, move: jax.Array, live: jax.Array
) -> LearnerModel:
    """Stop the learner if a `move` of its weights is out of all proportion to the rewards."""
    scale = jnp.maximum(model.scale, jnp.max(jnp.where(live, abs(reward), 0)))
    sound = jnp.all(~live | (move <= jnp.minimum(DIVERGENCE_RATIO * scale, DIVERGENCE_LIMIT)))
    return stopped_by(model, jnp.where(sound, 0, jnp.int32(DIVERGED)))._replace(scale=scale)


def _add(
    array: jax.Array, index: jax.Array, action: jax.Array, change: jax.Array, share: jax.Array
) -> jax.Array:
    """With parallel episodes, a weight moves by the mean of the changes that touch it."""
    if len(index) == 1:
        return td.add(array, index, action, change)
    return td.add_mean(array, index, action, change, share)


def _running_mean(mean: jax.Array, x: jax.Array, step: jax.Array, live: jax.Array) -> jax.Array:
    surprise = fold(jnp.add, lambda x: x, jnp.where(live, x - mean, 0))
    window = jnp.clip(step + len(live), len(live), max(ERROR_WINDOW, len(live)))
    return mean + surprise / window.astype(jnp.float32)
