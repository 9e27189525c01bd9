"""The figures of `ifdd paper`."""

import math

import numpy as np
from matplotlib.figure import Figure

from ...plot.canvas import canvas
from ...plot.curves import LABELS, band
from ..presets import METHODS, score_of
from .study import Curves

STYLES = {method: {"color": f"C{i}"} for i, method in enumerate(METHODS)}
STYLES["ifdd (tuned)"] = {"color": "C9", "linestyle": "--"}


def curves(results: dict[str, dict[str, Curves]], optima: dict[str, float]) -> Figure:
    """A panel for each experiment, and for surveillance a second in the optimum's units."""
    panels = [(experiment, score_of(experiment)) for experiment in results]
    if "surveillance" in results:
        panels.insert(
            list(results).index("surveillance") + 1, ("surveillance", "discounted_returns")
        )
    rows, columns = math.ceil(len(panels) / 3), min(3, len(panels))
    figure, grid = canvas(max(8, 4.4 * columns), 3.5 * rows + 0.4, rows, columns)
    legend = {}
    for axes in np.ravel(grid)[len(panels) :]:
        axes.axis("off")
    for axes, (experiment, score) in zip(np.ravel(grid), panels, strict=False):
        for method, run in results[experiment].items():
            legend[method] = band(axes, run["checkpoints"], run[score], **STYLES[method])
        domain = experiment.split(",")[0]
        if domain in optima and (domain, score) != ("surveillance", "returns"):
            legend["optimum"] = axes.axhline(optima[domain], color="black", linestyle=":")
        axes.set(title=experiment, ylabel=LABELS[score])
    figure.legend(legend.values(), legend, loc="outside lower center", ncols=len(legend))
    return figure


def feature_counts(results: dict[str, dict[str, Curves]], pairs: dict[str, int]) -> Figure:
    """The paper's Figure 4: final feature counts beside the number of state-action pairs."""
    figure, axes = canvas(10, 4.2)
    methods = results[next(iter(pairs))]
    heights = {m: [results[d][m]["feature_counts"][:, -1].mean() for d in pairs] for m in methods}
    heights["state-action pairs"] = list(pairs.values())
    width = 0.85 / len(heights)
    for i, (label, values) in enumerate(heights.items()):
        colour = STYLES.get(label, {"color": "#555555"})["color"]
        bars = axes.bar(np.arange(len(pairs)) + i * width, values, width, color=colour, label=label)
        axes.bar_label(bars, fmt="{:,.0f}", fontsize=7, rotation=90, padding=2)
    axes.set_xticks(np.arange(len(pairs)) + (len(heights) - 1) * width / 2, pairs)
    axes.set(yscale="log", ylabel="features at the end", ylim=(10, 100 * max(pairs.values())))
    figure.legend(loc="outside right upper")
    return figure
