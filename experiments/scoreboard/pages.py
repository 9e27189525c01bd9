"""The scoreboard's tables and its plot."""

import itertools
import math
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from ...plot.canvas import canvas
from ...plot.curves import LABELS
from ...report.listing import Listing, as_text
from ...report.statistics import Interval, difference, interval
from ...settings import Plain
from .problems import PROBLEMS

Board = dict[str, dict[str, dict[int, list[float]]]]
"""[problem][learner][steps]: the score of each seed."""


def _table(board: Board, tuning: bool) -> Listing:
    rows = []
    for name, learners in board.items():
        for steps in next(iter(learners.values())) if PROBLEMS[name].tuning == tuning else ():
            scores = {learner: budgets[steps] for learner, budgets in learners.items()}
            row = {"problem": name, "steps": f"{steps:,}"} | {
                k: interval(x) for k, x in scores.items()
            }
            if "solve" in scores and len(scores) > 1:
                gaps = {k: difference(scores["solve"], x) for k, x in scores.items()}
                row["ahead of"] = ", ".join(k for k, x in gaps.items() if x.mean > x.margin)
                row["behind"] = ", ".join(k for k, x in gaps.items() if -x.mean > x.margin)
            last = steps == max(next(iter(learners.values())))
            rows.append(row | {"to compare": PROBLEMS[name].mark * last})
    return Listing.from_rows(rows)


def _logs(fits: list[Plain]) -> Listing:
    """Means over the seeds, also of the margins."""
    rows = []
    for name, group in itertools.groupby(fits, lambda row: row["log"]):
        seeds = Listing.from_rows(list(group))
        mean = {key: float(np.mean(x)) for key, x in seeds.columns.items() if key != "log"}
        row = {"log": name, "rows": f"{mean['rows']:,.0f}", "logger": mean["logger"]}
        row["gain of fit"] = Interval(mean["gain"], mean["±"], mean["gain"], len(seeds))
        row |= {key: mean[key] for key in ("best single action", "scikit-learn")}
        if "true gain" in mean:
            covered = sum(abs(x["gain"] - x["true gain"]) <= x["±"] for x in seeds)
            row["true gain of fit"] = (
                f"{mean['true gain']:.3f}, covered in {covered} of {len(seeds)}"
            )
        rows.append(row)
    return Listing.from_rows(rows)


def _figure(board: Board) -> Figure:
    rows, columns = math.ceil(len(board) / 4), min(4, len(board))
    figure, grid = canvas(max(5, 3.1 * columns), 2.5 * rows + 0.5, rows, columns)
    for axes in np.ravel(grid)[len(board) :]:
        axes.axis("off")
    for axes, (name, learners) in zip(np.ravel(grid), board.items(), strict=False):
        for learner, budgets in learners.items():
            steps, scores = list(budgets), np.array(list(budgets.values()))
            mean, error = scores.mean(1), scores.std(1) / max(1, scores.shape[1] - 1) ** 0.5
            style = {"ls": "--", "zorder": 1} if learner == "no-model" else {}
            (line,) = axes.plot(steps, mean, marker="o", markersize=4, label=learner, **style)
            spread = mean - error, mean + error
            axes.fill_between(steps, *spread, color=line.get_color(), alpha=0.2, lw=0)
        axes.set(xscale="log", xlabel="steps", ylabel=LABELS[PROBLEMS[name].score])
        axes.set_title(name + " (tuning)" * PROBLEMS[name].tuning, size=9)
        axes.minorticks_off()
        axes.grid(alpha=0.25)
    handles, labels = np.ravel(grid)[0].get_legend_handles_labels()
    title = "means of the seeds, with their standard errors"
    figure.legend(handles, labels, loc="outside lower center", ncols=len(labels), title=title)
    return figure


def write(rows: list[Plain], fits: list[Plain], folder: Path) -> str:
    """From a row for each run and each fit. Returns the tables as text."""
    board = Board()
    for row in rows:
        budgets = board.setdefault(row["problem"], {}).setdefault(row["learner"], {})
        budgets.setdefault(row["steps"], []).append(row["score"])
    titles = {"Problems that are only reported": False, "Problems that are tuned on": True}
    tables = {title: table for title, tuning in titles.items() if (table := _table(board, tuning))}
    tables |= {"Logs": _logs(fits)} if fits else {}
    text = "\n\n".join(f"### {title}\n\n{table.to_markdown()}" for title, table in tables.items())
    (folder / "scoreboard.md").write_text(text + "\n", encoding="utf-8")
    Listing.from_rows(rows + fits).to_csv(folder / "scoreboard.csv")
    if board:
        _figure(board).savefig(folder / "scoreboard.png")
    return "\n\n".join(as_text(*titled) for titled in tables.items())
