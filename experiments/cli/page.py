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
from ...analysis.explaining import margins
from ...experience.choosing import states_of_head
from ...experience.python_envs import AnyEnvironment
from ...experience.steps import View
from ...features.wording import condition_text
from ...report.html import rendered
from ...report.listing import Listing
from ...results.policy import Policy, Tree
from ...results.priority import PriorityRule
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
    actions = policy.problem.actions
    states = lane(states, states.legal.sum(1) > len(policy.heads))
    levels = [x.choose(states_of_head(states, actions, p)) for p, x in enumerate(policy.heads)]
    chosen, first, counts = np.unique(np.stack(levels, 1), True, False, True, axis=0)
    for i in np.argsort(-counts, kind="stable")[:DECISIONS]:
        decided = lane(states, first[i])
        obs = decided.obs[: len(policy.problem.sizes)]
        values = [
            condition_text(variable, np.arange(-1, variable.size) == x)
            for variable, x in zip(policy.problem.variables, obs, strict=True)
            if x or len(obs) <= NAMED_VARIABLES
        ]
        state = ", ".join(values + ["the rest are 0"] * (len(values) < len(obs)))
        yield actions.name_of(chosen[i]), state, margins(policy, decided, 2 if policy.parts else 5)


def write(path: Path, facts: Facts, has_states: bool, top: int) -> None:
    """Without states, which come from the environment or the log, the page has less."""
    _, policy, run, seed, env, checks, tree = facts
    about = f"A policy with {len(policy.weights):,} features of {len(policy.variables):,} variables"
    parts = policy.parts
    about += (
        f", which chooses {len(parts)} parts of an action in turn."
        if parts
        else f", which chooses among {len(policy.action_names):,} actions."
    )
    rule = policy if isinstance(policy, PriorityRule) else None
    if rule:
        about = f"A priority rule of {len(rule.rules)} lines, for any number of objects."
    if run:
        about += f" It learned from {run.steps:,} steps"
        about += f", as seed {seed} of {len(run.returns)}." if len(run.returns) > 1 else "."
    rankings, decisions = [] if rule or isinstance(policy, Tree) else [policy.describe(top)], []
    if rankings and has_states:
        rankings = [policy.rank_variables(env)[:top], policy.rank_features(env, top=top)]
        decisions = list(_decisions(policy, policy.visited(env)))
    score = "td_errors" if isinstance(run, FittedRun) else "returns"
    model = run.model_of(seed) if run else None
    text = rendered(
        "page",
        **facts._asdict(),
        about=about,
        rule=rule and repr(rule),
        summary=checks and checks.summary,
        doubts=checks.warnings if checks else run.doubts() if run else [],
        sections=run.findings() if isinstance(run, FittedRun) else [],
        curves=run and run.checkpoints[1:] and _picture(plot.learning_curves(run, score=score)),
        drawing=tree and _picture(plot.decision_tree(tree)),
        model=model and (_picture(plot.dependencies(model)), model.to_text()),
        rankings=rankings,
        decisions=decisions,
    )
    with archive.atomic(path) as file:
        file.write(text.encode())
