"""A decision tree, from left to right."""

from collections.abc import Sequence

from matplotlib import colormaps
from matplotlib.figure import Figure
from matplotlib.text import Text

from ..policy.tree import Node
from ..results.policy import Tree
from .canvas import canvas, plain, wrapped

GAP, LINE = 0.55, 0.15  # inches between two columns, and of a line of text


def decision_tree(tree: Tree) -> Figure:
    """Questions in grey, and leaves in the colour of their first action."""
    if not isinstance(tree, Tree):
        raise ValueError("decision_tree draws a tree; get one from policy.simplify(env)")
    figure, axes = canvas(1, 1)
    figure.set_layout_engine("none")
    axes.set_position((0, 0, 1, 1))
    axes.axis("off")
    colours = colormaps["Set3"]([0, 1, 2, 3, 4, 5, 6, 7, 9, 10, 11])
    right, bottom = 0.0, 0.1

    def place(node: Node, x: float, names: Sequence[str]) -> Text:
        nonlocal right, bottom
        words = wrapped(node.question, 26) or wrapped(node.answer(names), 60)
        colour = "#eeeeee" if node.children else colours[node.ranking[0] % len(colours)]
        box = {"boxstyle": "round", "facecolor": colour, "edgecolor": "#777777"}
        text = axes.text(x, 0, plain(words), va="center", size=8, bbox=box)
        end, room = x + text.get_window_extent().width / figure.dpi, LINE * (words.count("\n") + 2)
        right, top = max(right, end), bottom
        bottom += max(0, room / 2 - 2 * LINE) if node.children else room
        children = [place(child, end + GAP, names) for child in node.children]
        bottom = max(bottom, top + room)
        heights = [child.get_position()[1] for child in children] or [top, bottom]
        text.set_y(sum(heights) / 2)
        for answer, y in zip(("yes", "no"), heights if children else (), strict=False):
            middle = text.get_position()[1]
            xs = [end, end + 0.15, end + 0.15, end + GAP]
            axes.plot(xs, [middle, middle, y, y], color="#888888", lw=0.8, zorder=1)
            axes.text(end + 0.2, y - 0.02, answer, size=7, color="#555555", va="bottom")
        return text

    for name, each in (tree.parts or {"": tree}).items():
        if name:
            axes.text(0.1, bottom + 0.2, plain(name), size=9, weight="bold")
            bottom += 0.3
        place(each.root, 0.15, each.answers)
    figure.set_size_inches(right + 0.2, bottom + 0.1)
    axes.set(xlim=(0, right + 0.2), ylim=(bottom + 0.1, 0))
    return figure
