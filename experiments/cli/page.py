"""One offline page about a policy. It has no script, and all of a user's text is escaped."""

import base64
import io
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure

from ... import plot
from ..._backend.pytrees import lane
from ...algorithms.offline.result import FittedRun
from ...analysis.checks import Checks
from ...experience.python_envs import AnyEnvironment
from ...experience.steps import View
from ...features.wording import condition_text
from ...report.html import rendered
from ...report.listing import Listing
from ...results.policy import Policy, Tree
from ...results.run import Run
from ...saving import archive

DECISIONS, NAMED_VARIABLES = 3, 24


class Facts(NamedTuple):
    title: str
    policy: Policy
    run: Run | None
    seed: int
    env: AnyEnvironment | None
    checks: Checks | None
    tree: Tree | None


def _picture(figure: Figure) -> dict[str, object]:
    figure.savefig(buffer := io.BytesIO(), format="png", dpi=160)
    png = base64.b64encode(buffer.getvalue()).decode()
    return {"png": png, "width": round(110 * figure.get_figwidth())}


def _decisions(policy: Policy, states: View) -> Iterator[tuple[str, str, Listing]]:
    """A typical state for each of the commonest actions."""
    if policy.problem.actions.autoregressive:
        pairs = zip(policy.variables[:NAMED_VARIABLES], states.obs[0], strict=False)
        state = ", ".join(condition_text(v, np.arange(-1, v.size) == x) for v, x in pairs)
        yield "these parts", state, policy.margins(lane(states, 0), 2)
        return
    states = View(*(x[states.legal.sum(1) > 1] for x in states))
    chosen = policy.choose(states)
    actions, first, counts = np.unique(chosen, return_index=True, return_counts=True)
    for i in np.argsort(-counts, kind="stable")[:DECISIONS]:
        obs, legal = states.obs[first[i]], states.legal[first[i]]
        values = [
            condition_text(variable, np.arange(-1, variable.size) == x)
            for variable, x in zip(policy.problem.variables, obs, strict=True)
            if x or len(obs) <= NAMED_VARIABLES
        ]
        state = ", ".join(values + ["the rest are 0"] * (len(values) < len(obs)))
        yield policy.action_names[actions[i]], state, policy.margins(View(obs, legal), 5)


def write(path: Path, facts: Facts, has_states: bool, top: int) -> None:
    """Without states, which come from the environment or the log, the page has less."""
    _, policy, run, seed, env, checks, tree = facts
    about = f"A policy with {len(policy.weights):,} features of {len(policy.variables):,} variables"
    parts = policy.problem.actions.autoregressive
    about += (
        f", which chooses {len(parts)} parts of an action in turn."
        if parts
        else f", which chooses among {len(policy.action_names):,} actions."
    )
    if run:
        about += f" It learned from {run.steps:,} steps"
        about += f", as seed {seed} of {len(run.returns)}." if len(run.returns) > 1 else "."
    rankings, decisions = [] if isinstance(policy, Tree) else [policy.describe(top)], []
    if rankings and has_states:
        rankings = [policy.rank_variables(env)[:top], policy.rank_features(env, top=top)]
        decisions = list(_decisions(policy, policy.visited(env)))
    score = "td_errors" if isinstance(run, FittedRun) else "returns"
    model = run.model_of(seed) if run else None
    text = rendered(
        "page",
        **facts._asdict(),
        about=about,
        doubts=checks.warnings if checks else run.doubts() if run else [],
        sections=run.findings() if isinstance(run, FittedRun) else [],
        curves=run and run.checkpoints and _picture(plot.learning_curves(run, score=score)),
        drawing=tree and _picture(plot.decision_tree(tree)),
        model=model and (_picture(plot.dependencies(model)), model.to_text()),
        rankings=rankings,
        decisions=decisions,
    )
    with archive.atomic(path) as file:
        file.write(text.encode())
