"""The rival of `solve`: a small Q-network that learns λ-returns from replayed stretches.

It sees raw observations, where `solve` sees bins. Layer normalisation stands in for a target
network, as in PQN (Gallici et al., 2024).
"""

import functools
import itertools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from ..._backend.keys import typed
from ..._backend.pytrees import Array, lane, select
from ...envs.base import Environment, EnvState
from ...experience.python_envs import (
    AnyEnvironment,
    Instance,
    PythonEnvironment,
    Step,
    episode_seed,
)
from ...experience.rollouts import Chooser, PolicyInput
from ...experience.simulator import Simulator
from ...experience.steps import Steps, View
from ...features.base import Sizes
from ...spaces.choice import best_value, choose
from ...spaces.forms import flat_values
from ...spaces.problem import Problem

WIDTH, ENVS, LENGTH, STRETCHES = 128, 10, 10, 16  # units; episodes; a stretch; those in a batch
ROUNDS, MEMORY = 100, 200_000  # turns of playing and learning; steps
FEWEST_UPDATES, STEPS_AN_UPDATE = 4000, 64
LARGEST_DISCOUNT = 0.99
RATE, TRACE_DECAY, UNIT = 3e-3, 0.5, 10  # Adam's first rate; λ; the unit of Q, in typical rewards
Layers = list[tuple[jax.Array, jax.Array]]


class Network(NamedTuple):
    layers: Layers
    centre: jax.Array  # of each continuous input
    spread: jax.Array


def _q(sizes: Sizes, network: Network, raw: jax.Array) -> jax.Array:
    """[action]. `sizes` has 0 for a continuous variable, and the others are one-hot."""
    counts = np.array(sizes)
    owner = np.repeat(np.arange(len(counts)), counts)
    value = np.arange(len(owner)) - (np.cumsum(counts) - counts)[owner]
    scaled = jnp.clip((raw - network.centre) / network.spread, -5, 5)
    x = jnp.concatenate([scaled[counts == 0], raw[owner] == value])
    for weights, bias in network.layers[:-1]:
        x = jax.nn.relu(jax.nn.standardize(x @ weights + bias))
    return x @ network.layers[-1][0] + network.layers[-1][1]


@functools.partial(jax.jit, static_argnums=0)
def _act(sizes: Sizes, network: Network, view: View, bits: Array, epsilon: float) -> jax.Array:
    q = jax.vmap(functools.partial(_q, sizes, network))(view.obs)
    return jax.vmap(choose, (0, 0, 0, None))(bits, q, view.legal, epsilon)


@functools.partial(jax.jit, static_argnums=0)
def _learn(
    sizes: Sizes, network: Network, moments: optax.OptState, batches: Steps[View], rates: Array
) -> tuple[Network, optax.OptState]:
    """One step of Adam for each of `batches[update, stretch, step]`."""
    rate, discount, decay = rates

    def loss(layers: Layers, steps: Steps[View]) -> jax.Array:
        q = jax.vmap(functools.partial(_q, sizes, network._replace(layers=layers)))
        ahead = jax.vmap(best_value)(jax.lax.stop_gradient(q(steps.after.obs)), steps.after.legal)

        def back(later: jax.Array, step: tuple) -> tuple[jax.Array, jax.Array]:
            reward, terminated, cut, value = step
            value = jnp.where(cut, value, value + decay * (later - value))
            target = reward + jnp.where(terminated, 0, discount * value)
            return target, target

        ahead = jnp.nan_to_num(ahead, neginf=0)
        targets = jax.lax.scan(back, ahead[-1], (*steps[2:5], ahead), reverse=True, unroll=True)[1]
        return optax.huber_loss(q(steps.state.obs)[np.arange(LENGTH), steps.action], targets).mean()

    def update(carry: tuple, batch: Steps[View]) -> tuple[tuple, None]:
        slope = jax.grad(lambda layers: jax.vmap(loss, (None, 0))(layers, batch).mean())(carry[0])
        change, moments = optax.scale_by_adam().update(slope, carry[1])
        return (jax.tree.map(lambda x, dx: x - rate * dx, carry[0], change), moments), None

    layers, moments = jax.lax.scan(update, (network.layers, moments), batches)[0]
    return network._replace(layers=layers), moments


def _in_jax(env: Environment, sizes: Sizes, key: np.ndarray) -> Callable:
    """What plays a round in a JAX environment, and gives `Steps[step, episode]`."""
    world, pieces = Simulator(env), Problem.of(env).observations.pieces

    def view(state: EnvState) -> View:
        obs, legal = world.view(state)
        raw = flat_values(pieces, env.original(state), jnp) if pieces else obs  # type: ignore[attr-defined]
        return View(raw.astype(jnp.float32), legal)

    def step(state: EnvState, age: jax.Array, action: jax.Array, bits: jax.Array) -> tuple:
        noise, start = world.draw(*jax.random.split(typed(bits)))
        after, reward, terminated = world.transition(state, action, noise)
        ended = terminated | world.is_cut(after, age + 1)
        steps = Steps(view(state), action, reward, terminated, ended, view(after))
        return (select(ended, start, after), jnp.where(ended, 0, age + 1)), steps

    @jax.jit
    def played(network: Network, episodes: tuple, bits: jax.Array, epsilon: float) -> tuple:
        def turn(episodes: tuple, bits: jax.Array) -> tuple:
            action = _act(sizes, network, jax.vmap(view)(episodes[0]), bits[0], epsilon)
            return jax.vmap(step)(episodes[0], episodes[1], action, bits[1])

        return jax.lax.scan(turn, episodes, bits)

    episodes = jax.vmap(world.reset)(jax.random.split(typed(key), ENVS)), jnp.zeros(ENVS, int)

    def one_round(network: Network, bits: np.ndarray, epsilon: float) -> Steps[View]:
        nonlocal episodes
        episodes, steps = played(network, episodes, bits, epsilon)
        return jax.device_get(steps)

    return one_round


def _in_python(env: PythonEnvironment, sizes: Sizes, key: np.ndarray) -> Callable:
    pieces, instances = Problem.of(env).observations.pieces, [env.open() for _ in range(ENVS)]
    seeds = (episode_seed(*key, number) for number in itertools.count())

    def view(instance: Instance, step: Step) -> View:
        return View(flat_values(pieces, instance.observation), step.view.legal)

    views, ages = [view(each, each.reset(next(seeds))) for each in instances], [0] * ENVS

    def one_round(network: Network, bits: np.ndarray, epsilon: float) -> Steps[View]:
        rows = []
        for chance in bits[:, 0]:
            now = View(*map(np.array, zip(*views, strict=True)))
            for i, action in enumerate(_act(sizes, network, now, chance, epsilon).tolist()):
                step, ages[i] = instances[i].step(action), ages[i] + 1
                ended = step.terminated or step.truncated or ages[i] == env.horizon
                after = view(instances[i], step)
                rows.append(Steps(views[i], action, step.reward, step.terminated, ended, after))
                if ended:
                    after, ages[i] = view(instances[i], instances[i].reset(next(seeds))), 0
                views[i] = after
        return jax.tree.map(lambda *x: np.reshape(x, (-1, ENVS, *np.shape(x[0]))), *rows)

    return one_round


def train_network(env: AnyEnvironment, key: np.ndarray, steps: int) -> Chooser:
    """The greedy choices after `steps` transitions, which must be a multiple of 100."""
    space, random = Problem.of(env).observations, np.random.default_rng(key)
    sizes = tuple(0 if space.pieces and v.edges else v.size for v in space.variables)
    widths = sum(max(1, size) for size in sizes), WIDTH, WIDTH, int(env.num_actions)
    layers = [
        (jnp.asarray(random.normal(0, m**-0.5 if n == WIDTH else 0, (m, n)), "f4"), jnp.zeros(n))
        for m, n in itertools.pairwise(widths)
    ]
    network = Network(layers, jnp.zeros(len(sizes)), jnp.ones(len(sizes)))
    moments, memory = optax.scale_by_adam().init(layers), list[Steps]()
    one_round = (
        _in_python(env, sizes, key)
        if isinstance(env, PythonEnvironment)
        else _in_jax(env, sizes, key)
    )
    units = steps // (ENVS * LENGTH)
    rounds = max(n for n in range(1, ROUNDS + 1) if units % n == 0)
    updates = max(FEWEST_UPDATES, steps // STEPS_AN_UPDATE) // rounds
    for done in np.arange(rounds) / rounds:
        bits = random.integers(1 << 32, size=(steps // rounds // ENVS, 2, ENVS, 2), dtype="u4")
        new = one_round(network, bits, max(0.03, 1 - 2.5 * done))
        memory.append(
            jax.tree.map(lambda x: x.swapaxes(0, 1).reshape(-1, LENGTH, *x.shape[2:]), new)
        )
        memory = memory[-max(1, MEMORY * rounds // steps) :]
        if done < 0.2:  # The scales settle while the policy is still mostly random.
            seen = np.concatenate([part.state.obs[:, 0] for part in memory])
            rewards = abs(np.concatenate([part.reward for part in memory]))
            network = network._replace(centre=seen.mean(0), spread=seen.std(0) + 1e-3)
            unit = float(np.sqrt(np.sqrt((rewards**2).mean()) * rewards.max())) or 1.0
        counts = random.multinomial(updates * STRETCHES, np.ones(len(memory)) / len(memory))
        drawn = [
            lane(x, random.integers(len(x.action), size=n))
            for x, n in zip(memory, counts, strict=True)
        ]
        order = random.permutation(updates * STRETCHES).reshape(updates, -1)
        batches = lane(jax.tree.map(lambda *x: np.concatenate(x), *drawn), order)
        rates = RATE * (1 - done), min(env.discount, LARGEST_DISCOUNT), TRACE_DECAY
        batches = batches._replace(reward=batches.reward / (unit * UNIT))
        network, moments = _learn(sizes, network, moments, batches, np.array(rates, "f4"))

    def greedily(sight: PolicyInput) -> np.ndarray:
        rows, raw = len(sight.obs), sight.obs.astype(np.float32)
        if space.pieces:
            raw = np.array([flat_values(space.pieces, sight.own(i)) for i in range(rows)])
        padded = lane(View(raw, sight.legal), np.arange(-(-rows // 32) * 32) % rows)
        return np.asarray(_act(sizes, network, padded, np.zeros((len(padded.obs), 2), "u4"), 0.0))[
            :rows
        ]

    return greedily
