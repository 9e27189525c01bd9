"""One offline page about a policy. It has no script, and all of a user's text is escaped."""

import base64
import html
import io
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure

from ... import plot
from ...algorithms.fit.result import FittedRun
from ...analysis.checks import Checks
from ...experience.python_envs import AnyEnvironment
from ...experience.steps import View
from ...features.wording import condition_text
from ...report.listing import Listing
from ...results.policy import Policy, Tree
from ...results.run import Run
from ...saving import archive

DECISIONS, NAMED_VARIABLES = 3, 24
STYLE = """
:root { color-scheme: light }
body { font: 16px/1.5 system-ui, sans-serif; color: #1d2329; max-width: 62rem; margin: 2rem auto;
  padding: 0 1rem; overflow-wrap: anywhere }
h2 { margin-top: 2.2rem; border-bottom: 1px solid #d5dae0 }
h3 { margin-bottom: 0 }
img { max-width: 100% }
div { overflow-x: auto }
table { border-collapse: collapse; font-size: .9rem; margin: .8rem 0; overflow-wrap: break-word;
  font-variant-numeric: tabular-nums }
th, td { text-align: left; padding: .2rem .9rem .2rem 0; vertical-align: top }
th { border-bottom: 1px solid #8b949e }
td { border-bottom: 1px solid #eceff2 }
pre { background: #f5f7f9; padding: .8rem; white-space: pre-wrap; font-size: .85rem }
.good, .doubt { padding: .5rem .8rem; border-left: 4px solid #2e7d32; background: #edf7ee }
.doubt { border-color: #b26a00; background: #fff5e5 }
"""


class Facts(NamedTuple):
    title: str
    policy: Policy
    run: Run | None
    seed: int
    env: AnyEnvironment | None
    checks: Checks | None
    tree: Tree | None


def _tag(name: str, text: str, kind: str = "") -> str:
    return f"<{name}{f' class={kind}' if kind else ''}>{html.escape(text)}</{name}>"


def _table(listing: Listing) -> str:
    shares = {"changes", "active", "agrees", "share"} & listing.columns.keys()
    percent = {name: [f"{x:.1%}" for x in listing[name]] for name in shares}
    return f"<div>{Listing(listing.columns | percent)._repr_html_()}</div>" * bool(len(listing))


def _image(figure: Figure, description: str) -> str:
    figure.savefig(buffer := io.BytesIO(), format="png", dpi=160)
    data, width = base64.b64encode(buffer.getvalue()).decode(), round(110 * figure.get_figwidth())
    return f'<img alt="{description}" width="{width}" src="data:image/png;base64,{data}">'


def _quality(facts: Facts) -> Iterator[str]:
    run, checks = facts.run, facts.checks
    yield _tag("h2", "Is it any good?")
    doubts = checks.warnings if checks else run.doubts() if run else []
    yield from (_tag("p", doubt, "doubt") for doubt in doubts)
    if checks:
        yield from [] if doubts else [_tag("p", checks.verdict[0], "good")]
        yield _tag("p", "Means of the same episodes for each policy, with 95% intervals.")
        yield _table(checks.returns) + _table(checks.values)
    elif not isinstance(run, FittedRun):
        missing = "The checks, the tree and the ranking need the environment; give --problem."
        yield _tag("p", missing, "doubt")
    if isinstance(run, FittedRun):
        yield _tag("p", "Discounted returns from held-out episodes, with 95% intervals.")
        yield _table(run.estimates)
        yield _tag("h3", "Where it departs from the log") + _table(run.departures)
    if run and run.checkpoints:
        yield _tag("h2", "How it learned")
        score = "td_errors" if isinstance(run, FittedRun) else "returns"
        yield _image(plot.learning_curves(run, score=score), "Learning curves")


def _tree(tree: Tree) -> Iterator[str]:
    yield _tag("h2", f"As a tree of {tree.leaves} {'leaf' if tree.leaves == 1 else 'leaves'}")
    yield _image(plot.decision_tree(tree), "The tree, which follows as text")
    yield f"<details><summary>As text</summary>{_tag('pre', tree.to_text())}</details>"
    yield _tag("p", "What trees of each size lose against the whole policy:") + _table(tree.sizes)


def _decisions(policy: Policy, states: View) -> Iterator[str]:
    """A typical state for each of the commonest actions."""
    yield _tag("h2", "Some decisions")
    states = View(*(x[states.legal.sum(1) > 1] for x in states))
    chosen = policy.choose(states)
    actions, first, counts = np.unique(chosen, return_index=True, return_counts=True)
    for i in np.argsort(-counts, kind="stable")[:DECISIONS]:
        obs, legal = states.obs[first[i]], states.legal[first[i]]
        values = [
            condition_text(variable, np.arange(-1, variable.size) == x)
            for variable, x in zip(policy.variables, obs, strict=True)
            if x or len(obs) <= NAMED_VARIABLES
        ]
        yield _tag("h3", f"Why {policy.action_names[actions[i]]}")
        yield _tag("p", "When " + ", ".join(values + ["the rest are 0"] * (len(values) < len(obs))))
        yield _table(policy.margins(View(obs, legal), 5))


def _body(facts: Facts, has_states: bool, top: int) -> Iterator[str]:
    policy, run = facts.policy, facts.run
    about = f"A policy with {len(policy.weights):,} features of {len(policy.variables):,} variables"
    about += f", which chooses among {len(policy.action_names):,} actions."
    if run:
        about += f" It learned from {run.steps:,} steps"
        about += f", as seed {facts.seed} of {len(run.returns)}." if len(run.returns) > 1 else "."
    yield _tag("h1", facts.title) + _tag("p", about)
    yield from _quality(facts)
    yield from _tree(facts.tree) if facts.tree else ()
    if isinstance(policy, Tree):
        return
    yield _tag("h2", "What matters")
    if not has_states:
        yield _table(policy.describe(top))
        return
    yield _tag(
        "p",
        "In the states that the policy meets, “changes” is the share of decisions that would be "
        "others without a variable or a rule, and “costs” the value that they would lose a step.",
    )
    yield _table(policy.rank_variables(facts.env)[:top])
    yield _table(policy.rank_features(facts.env, top=top))
    yield from _decisions(policy, policy.visited(facts.env))


def write(path: Path, facts: Facts, has_states: bool, top: int) -> None:
    """Without states, which come from the environment or the log, the page has less."""
    head = (
        '<!doctype html><html lang="en"><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f'<link rel="icon" href="data:,">{_tag("title", facts.title)}<style>{STYLE}</style>'
    )
    text = "\n".join([head, *_body(facts, has_states, top), "</html>"])
    with archive.atomic(path) as file:
        file.write(text.encode())
