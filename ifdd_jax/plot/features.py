"""Pictures of a policy: its features' ancestry, and its values."""

from collections.abc import Callable

import numpy as np
import numpy.typing as npt
from matplotlib import colormaps
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from ..envs.base import Variable, whole
from ..results.policy import Policy
from .canvas import canvas, plain, side_legend, wrapped

MAX_CELLS, MAX_TICKS = 250_000, 11


def feature_graph(policy: Policy, *, top: int = 6) -> Figure:
    """The `top` conjunctions by effect, each joined to its parents, down to initial features."""
    chosen = [f for f in policy.describe(whole("top", top, 1, 100))["feature"] if policy.parents(f)]
    if not chosen:
        raise ValueError("this policy has no conjunction to draw")
    depth: dict[int, int] = {}

    def place(feature: int) -> int:
        if feature not in depth:
            depth[feature] = 1 + max(map(place, policy.parents(feature)), default=-1)
        return depth[feature]

    levels = [[f for f in depth if depth[f] == d] for d in range(max(map(place, chosen)) + 1)]
    lines = {f: wrapped(policy.name(f).replace(" ∧ ", "\n"), 36).split("\n") for f in depth}
    height = max(sum(len(lines[f]) + 1.5 for f in level) for level in levels)
    position: dict[int, tuple[int, float]] = {}
    for x, level in enumerate(levels):
        # Beside its parents, a feature's edges cross fewer others.
        level.sort(key=lambda f: sum(position[parent][1] for parent in policy.parents(f)))
        room = np.array([len(lines[feature]) + 1.5 for feature in level])
        centres = (np.cumsum(room) - room / 2) * height / room.sum()
        position |= {feature: (x, y) for feature, y in zip(level, centres, strict=True)}

    width = 1.0 + 0.09 * max(len(line) for name in lines.values() for line in name)
    figure, axes = canvas(max(5.5, width * len(levels)), 0.6 + 0.16 * height)
    boxes = {}
    for feature, (x, y) in position.items():
        colour = "#ffd9a0" if feature in chosen else "#dce9f7" if x else "#eeeeee"
        box = {"boxstyle": "round", "facecolor": colour, "edgecolor": "#777777"}
        text = plain("\n".join(lines[feature]))
        boxes[feature] = axes.text(x, y, text, ha="center", va="center", size=8, bbox=box)
    for feature, child in boxes.items():
        for parent in policy.parents(feature):
            arrow = {"arrowstyle": "-|>", "color": "#888888", "lw": 0.8, "shrinkA": 3, "shrinkB": 3}
            ends = {
                "xy": (0, 0.5),
                "xycoords": child,
                "xytext": (1, 0.5),
                "textcoords": boxes[parent],
            }
            axes.annotate("", arrowprops=arrow, zorder=1, **ends).set_in_layout(False)
    axes.set(xlim=(-0.5, len(levels) - 0.5), ylim=(height, 0))
    axes.set_title("Conjunctions with the largest effect (orange), and their parents", size=10)
    axes.axis("off")
    return figure


def _label(axis: Axis, variable: Variable) -> None:
    if variable.edges:
        at = range(0, variable.size + 1, -(-variable.size // (MAX_TICKS // 2)))
        axis.set_ticks(np.array(at) - 0.5, [f"{variable.edges[i]:.3g}" for i in at])
    else:
        at = range(0, variable.size, -(-variable.size // MAX_TICKS))
        axis.set_ticks(at, [plain(wrapped(variable.label(i), 12)) for i in at])
    axis.set_label_text(plain(wrapped(variable.name, 36)))


def value_map(
    policy: Policy,
    x: str,
    y: str,
    *,
    at: npt.ArrayLike | None = None,
    legal: Callable | None = None,
) -> Figure:
    """The greedy value and action over the variables named `x` and `y`.

    The other variables keep their values in the observation `at`, which is needed if there are
    any. `legal` maps an observation to its mask, as `legal_actions` does in the discrete domains.
    """
    names = [variable.name for variable in policy.variables]
    if x == y or not {x, y} <= set(names):
        raise ValueError(f"x and y must be two of {', '.join(names)}, not {x!r} and {y!r}")
    if at is None and len(names) > 2:
        raise ValueError("give at=, an observation with the values of the other variables")
    across, up = (policy.variables[names.index(name)] for name in (x, y))
    cells = whole("the number of cells", across.size * up.size, 1, MAX_CELLS)
    obs = np.tile(
        policy.problem.observations.checked_codes([0, 0] if at is None else at, "at"), (cells, 1)
    )
    obs[:, names.index(y)], obs[:, names.index(x)] = np.divmod(np.arange(cells), across.size)
    q = policy.q_table(policy.problem.derivation.completed(obs, None, None))
    if legal is not None:
        q = np.where([np.asarray(legal(one), bool) for one in obs], q, -np.inf)
    q = q.reshape(up.size, across.size, -1)
    value = np.ma.masked_invalid(q.max(axis=2))
    undecided = (q == q.max(axis=2, keepdims=True)).sum(axis=2) > 1
    action = np.where(undecided | value.mask, -1, q.argmax(axis=2))

    figure, (left, right) = canvas(10, 4.2, 1, 2)
    figure.colorbar(left.imshow(value, origin="lower", aspect="auto"), ax=left)
    used = np.unique(action[action >= 0])
    palette = colormaps["tab10" if len(used) <= 10 else "tab20" if len(used) <= 20 else "turbo"]
    colours = palette(np.arange(len(used)) if len(used) <= 20 else np.linspace(0, 1, len(used)))
    colours = np.vstack([[0.92, 0.92, 0.92, 1], colours])
    right.imshow(colours[np.searchsorted(used, action, "right")], origin="lower", aspect="auto")
    labels = ["tied", *(plain(wrapped(policy.action_names[a], 30)) for a in used)]
    skip = 0 if (action < 0).any() else 1
    patches = [Patch(color=colour) for colour in colours]
    side_legend(figure, patches[skip:], labels[skip:])
    for axes, title in ((left, "value"), (right, "greedy action")):
        _label(axes.xaxis, across)
        _label(axes.yaxis, up)
        axes.set_title(title + " as an episode starts" * policy.has_memory)
    return figure
