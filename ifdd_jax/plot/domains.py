"""Drawings of the domains, and episodes as GIFs."""

import functools
from collections.abc import Callable
from typing import cast

import jax
import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from PIL import Image

from .._backend.keys import one_key, typed
from ..envs import (
    BlocksWorld,
    Depot,
    Inventory,
    Pendulum,
    Rescue,
    Surveillance,
    SysAdmin,
    depot,
    inventory,
)
from ..envs.base import Environment, EnvState, real, whole
from ..envs.surveillance import LOCATIONS
from ..policy.matching import match
from ..results.policy import Policy
from ..saving.archive import PathLike
from ..settings import Plain
from ..spaces.problem import actions_of
from .canvas import canvas, plain

CENTRED: Plain = {"ha": "center", "va": "center"}


@functools.singledispatch
def _paint(env: Environment, state: EnvState, axes: Axes) -> None:
    """Any other environment: its variables, by name."""
    values = np.asarray(env.observe(state)).tolist()
    lines = [
        f"{v.name} = {v.label(x)}" for v, x in zip(env.variables, values, strict=True) if x >= 0
    ]
    axes.text(0.5, 0.5, plain("\n".join(lines[:20])), **CENTRED)


@_paint.register
def _(env: Pendulum, state: EnvState, axes: Axes) -> None:
    tip = np.sin(state[0]), np.cos(state[0])
    axes.axhline(-0.2, color="#999999")
    axes.add_patch(Rectangle((-0.25, -0.19), 0.5, 0.19, color="C0"))
    axes.plot([0, tip[0]], [0, tip[1]], color="C1", lw=5, solid_capstyle="round")
    axes.plot(*tip, "o", color="C1", markersize=16)
    axes.text(0, -0.32, f"angle {state[0]:+.2f}   rate {state[1]:+.2f}", **CENTRED)
    axes.set(xlim=(-1.2, 1.2), ylim=(-0.4, 1.15), aspect="equal")


@_paint.register
def _(env: BlocksWorld, state: EnvState, axes: Axes) -> None:
    for block in range(env.num_blocks):
        base, level = block, 0
        while state[base] != base and level < env.num_blocks:
            base, level = state[base], level + 1
        axes.add_patch(Rectangle((base - 0.45, level), 0.9, 0.95, color=f"C{block % 10}"))
        axes.text(base, level + 0.47, str(block), color="white", weight="bold", **CENTRED)
    axes.axhline(-0.05, color="#555555", lw=3)
    axes.set(xlim=(-1, env.num_blocks), ylim=(-0.3, env.num_blocks), aspect="equal")


@_paint.register
def _(env: Surveillance, state: EnvState, axes: Axes) -> None:
    for x, name in enumerate(LOCATIONS):
        axes.add_patch(Rectangle((x - 0.47, -0.5), 0.94, env.num_uavs, color="#eef2f6"))
        axes.text(x, -0.7, name, **CENTRED)
    for uav, (x, fuel, motor, camera) in enumerate(np.reshape(state, (4, -1)).T):
        broken = [part for part, works in (("motor", motor), ("camera", camera)) if not works]
        axes.plot(x, uav - 0.15, ">", color=f"C{uav}", markersize=16)
        axes.text(x, uav + 0.15, f"uav{uav}, fuel {fuel}", size=8, **CENTRED)
        faults = ", ".join(f"no {part}" for part in broken)
        axes.text(x, uav + 0.33, faults, size=8, color="C3", **CENTRED)
    axes.set(xlim=(-0.5, 3.5), ylim=(env.num_uavs - 0.5, -0.9))


@_paint.register
def _(env: Rescue, state: EnvState, axes: Axes) -> None:
    from scipy.sparse.csgraph import shortest_path  # It takes a moment to import.

    nodes = range(len(env.neighbours))
    edges = np.array([[b in env.neighbours[a] for b in nodes] for a in nodes])
    x = np.nan_to_num(shortest_path(edges, directed=False, unweighted=True, indices=0), posinf=-1)
    y = np.array([(x[:n] == x[n]).sum() - ((x == x[n]).sum() - 1) / 2 for n in nodes])
    for a, b in np.argwhere(edges):
        axes.plot(x[[a, b]], y[[a, b]], color="#bbbbbb", zorder=0)
    for node in nodes:
        colour = "#cccccc" if node == 0 else "#b5e3b5" if state[4 + node] else "#ffd9a0"
        axes.plot(x[node], y[node], "o", color=colour, markersize=34)
        note = f"{env.victims[node]:g}×{env.success[node]:.0%}" if node else "base"
        axes.text(x[node], y[node], f"{node}\n{note}", size=7, **CENTRED)
    relay = f"relay, fuel {state[3]}" + (", perched" if state[4] else "")
    uavs = (state[0], -0.3, "P", "C3", f"medic, fuel {state[1]}"), (state[2], 0.3, "^", "C0", relay)
    for node, side, marker, colour, label in uavs:
        axes.plot(x[node] + side, y[node] + 0.3, marker, color=colour, markersize=11, label=label)
    axes.legend(loc="lower center", ncols=2, fontsize=8, frameon=False)
    axes.set(xlim=(x.min() - 0.6, x.max() + 0.6), ylim=(y.min() - 0.8, y.max() + 0.5))


@_paint.register
def _(env: Inventory, state: EnvState, axes: Axes) -> None:
    items = len(env.rates)
    for item in range(items):
        stock, coming = state[item], state[items + item] * inventory.DELIVERY
        for level in range(inventory.MOST):
            fill = f"C{item % 10}" if level < stock else "#eef2f6"
            hatch = "///" if stock <= level < stock + coming else None
            box = Rectangle(
                (item - 0.35, level), 0.7, 0.85, fc=fill, ec="#999999", lw=0, hatch=hatch
            )
            axes.add_patch(box)
        axes.text(
            item,
            -0.8,
            f"stock{item}: {stock}" + ("\nin transit" if coming else ""),
            size=8,
            **CENTRED,
        )
    season = env.variables[-1].label(state[-1])
    axes.text((items - 1) / 2, inventory.MOST + 0.5, f"{season} season", size=9, **CENTRED)
    axes.set(xlim=(-0.7, items - 0.3), ylim=(-1.6, inventory.MOST + 1))


@_paint.register
def _(env: Depot, state: EnvState, axes: Axes) -> None:
    products = np.arange(env.num_products)
    axes.bar(products, depot.MOST, 0.7, color="#eef2f6")
    axes.bar(products, state[:-1], 0.7, color=[f"C{i % 5}" for i in products])
    for product in products.tolist() if env.num_products <= 30 else ():
        axes.text(
            product, -1, str(state[product]), size=8 if env.num_products <= 20 else 6, **CENTRED
        )
    title = f"stocks, in the {env.variables[-1].label(state[-1])} season"
    axes.text(products.mean(), depot.MOST + 1, title, size=9, **CENTRED)
    axes.set(xlim=(-0.7, env.num_products - 0.3), ylim=(-2, depot.MOST + 2))


@_paint.register
def _(env: SysAdmin, state: EnvState, axes: Axes) -> None:
    angles = 2 * np.pi * np.arange(len(state)) / len(state)
    x, y = np.sin(angles), np.cos(angles)
    for a, b in np.argwhere(np.triu(env.linked)):
        axes.plot(x[[a, b]], y[[a, b]], color="#cccccc", lw=0.7, zorder=0)
    for machine, runs in enumerate(state):
        axes.plot(x[machine], y[machine], "o", color="#b5e3b5" if runs else "C3", markersize=15)
        axes.text(
            x[machine], y[machine], str(machine), size=7, color="k" if runs else "w", **CENTRED
        )
    axes.text(1.25, -1.0, "red: broken", size=8, color="C3")
    axes.set(xlim=(-1.9, 1.9), ylim=(-1.15, 1.15), aspect="equal")


def draw(env: Environment, state: EnvState, *, title: str = "") -> Figure:
    """One state of a domain. Of any other JAX environment, the values of its variables."""
    figure, axes = canvas(4.8, 3.2)
    _paint(env, jax.device_get(state), axes)
    axes.set_title(plain(title), size=10)
    axes.axis("off")
    return figure


def frame(
    env: Environment, state: EnvState, title: str = "", drawing: Callable = draw
) -> np.ndarray:
    """A drawing as uint8[row, column, RGB]."""
    surface = FigureCanvasAgg(drawing(env, state, title=title))
    surface.draw()
    return np.array(surface.buffer_rgba())[..., :3]


def animate(
    env: Environment,
    policy: Policy,
    path: PathLike,
    *,
    key: jax.Array | None = None,
    steps: int = 50,
    fps: float = 4,
    drawing: Callable = draw,
) -> None:
    """Write up to `steps` steps of one greedy episode of a JAX environment as a GIF.

    `drawing(env, state, title=…)` returns each frame's figure.
    """
    found, actor = match(policy.problem.deriving(()), env), policy.actor()
    env = cast(Environment, found.env)
    if not hasattr(env, "observe"):
        raise ValueError(
            "animate draws JAX environments; Gymnasium has its own RecordVideo wrapper"
        )
    steps, fps = min(whole("steps", steps, 1, 1000), env.horizon), real("fps", fps, 0.1, 100)
    keys = jax.random.split(typed(one_key(key)), 2 * steps + 1)
    state, total, move = env.reset(keys[-1]), 0.0, jax.jit(lambda *x: env.step(*x))
    declared, actions = getattr(env, "_declared", env), actions_of(env)
    frames = [frame(declared, state, "start", drawing)]
    for t in range(steps):
        obs = np.asarray(env.observe(state))[list(found.variables)]
        if policy.has_memory and hasattr(env, "original"):
            obs = env.encode(jax.device_get(env.original(state)))  # type: ignore[attr-defined]
        if actions.trailing:
            own = actor.predict(obs, functools.partial(env._masks_at, state))  # type: ignore[attr-defined]
            action = actions.levels(own)
        else:
            chosen = actor.act(obs, np.asarray(env.legal_actions(state))[found.levels[0]])
            action = found.levels[0][chosen]
        name = actions.name_of(np.ravel(action).tolist())
        state, reward, terminated = move(keys[2 * t + 1], state, action)
        total += float(reward)
        title = f"step {t + 1}: {name}, return {total:.4g}"
        frames.append(frame(declared, state, title, drawing))
        if terminated:
            break
    first, *rest = map(Image.fromarray, frames)
    first.save(path, "GIF", save_all=True, append_images=rest, duration=1000 / fps, loop=0)
