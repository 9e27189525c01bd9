"""From a tree that gives amounts as a staircase to one with formulas, if that does as well."""

import contextlib
from collections.abc import Iterator

import numpy as np

from ...experience.choosing import Chooser, PolicyInput, states_of_head
from ...experience.steps import View
from ...features.wording import is_amount
from ...model.sums import stepwise
from ...policy.formula import Formula, legal_places
from ...policy.tree import Node, Roots
from ...report.statistics import compare, interval
from ..evaluator import OutOfSteps
from .budget import StepBudget
from .formulas import Formulas, FormulaSearch
from .simplifying import Simplified
from .teacher import Teacher
from .trying import CHOOSING, REPORTING

MOST_LEAVES, MOST_TERMS = 8, 4  # of a part's tree that gets formulas; of a leaf, at first
WORTH = 0.05  # the share of the variance of a leaf's amounts that such a term must explain
JUDGING = 0.3  # the share of the steps that choose among the trees, and measure the result


def _regressed(values: np.ndarray, amounts: np.ndarray) -> np.ndarray:
    """[1 + variable]: stepwise least squares."""
    columns = np.column_stack([np.ones(len(values)), values - values.mean(0), amounts])
    scale = np.append(np.linalg.norm(columns[:, :-1], axis=0) + 1e-30, 1)
    gram, weights = (columns / scale).T @ (columns / scale), np.zeros(len(scale) - 1)
    costs = np.full(len(weights), WORTH * amounts.var() * len(amounts) + 1e-12)
    kept, found = stepwise(gram, 1, costs, MOST_TERMS)
    weights[kept] = found / scale[kept]
    weights[0] -= weights[1:] @ values.mean(0)
    return weights


def _starts(teacher: Teacher, trees: Roots, states: View) -> Iterator[Formulas]:
    """The trees with the amounts that their leaves have, and with the policy's regression there."""
    space, parts = teacher.problem.observations, teacher.actions.parts
    values = np.asarray(space.values(states.obs)) * list(map(is_amount, space.variables))
    assert parts
    constants, regressions = list[Formula](), list[Formula]()
    for p, (root, part) in enumerate(zip(trees.each, parts.parts, strict=True)):
        own, levels = states_of_head(states, teacher.actions, p), np.array(part.values, float)
        amounts = levels[teacher.policy.heads[p].choose(own)]
        weights, means = np.zeros((2, root.leaves, 1 + len(space.sizes))), []
        for number, (leaf, rows) in enumerate(root.reached(own.obs, np.arange(len(amounts)))):
            weights[:, number, 0] = levels[leaf.ranking[0]]
            means.append(values[rows].sum(0) / max(1, len(rows)))
            if len(rows) > 10 * MOST_TERMS:
                weights[1, number] = _regressed(values[rows], amounts[rows])
        size = float(abs(amounts - part.origin).mean()) or np.ptp(levels)
        for found, each in zip((constants, regressions), weights, strict=True):
            found.append(Formula(part, root.numbered(), each).rounded(np.array(means), size))
    yield from (constants, regressions)


def _chooser(formulas: Formulas) -> Chooser:
    def choose(sight: PolicyInput) -> np.ndarray:
        assert sight.values
        own = formulas[sight.head]
        return np.asarray(
            legal_places(own.part, own.amounts(sight.obs, sight.values()), sight.legal)
        )

    return choose


def refined(teacher: Teacher, staircase: Simplified, budget: StepBudget, most: int) -> Simplified:
    """One formula for each part, or else one in each leaf of the `staircase`, or else that itself.

    A trial has at `most` so many episodes.
    """
    evaluator, shapes = budget.evaluator, [Roots([Node([0]) for _ in teacher.heads])]
    if 1 < max(root.leaves for root in staircase.trees.each) <= MOST_LEAVES:
        shapes.append(staircase.trees)
    with contextlib.suppress(OutOfSteps), contextlib.closing(budget.bar):
        taught = evaluator.play(teacher.choose, max(8, budget.episodes(teacher.choose, most)))
        length, found = float(taught.scores.lengths.mean()), list[Formulas]()
        steps = (1 - JUDGING) * budget.steps - evaluator.spent
        for number, shape in enumerate(shapes):
            given = evaluator.turns, evaluator.key ^ np.uint32(number), length
            search = FormulaSearch(teacher.problem, *given, evaluator.env.discount)
            share = (1 + 2 * number) / len(shapes) ** 2
            search.improve(int(share * steps), list(_starts(teacher, shape, taught.visited)))
            found.append(search.formulas)
        left = budget.steps - evaluator.spent
        count = int(np.clip(0.9 * left / length / (3 + len(found)), 2, 2 * most))
        players = [*map(_chooser, found), staircase.trees.choose]
        returns = [evaluator.play(x, count, CHOOSING).scores.returns for x in players]
        leads = [compare(x, max(returns, key=np.mean)) for x in returns]
        best = next(i for i, lead in enumerate(leads) if lead.mean >= -lead.standard_error)
        if best < len(found):
            whole, own = budget.reported([teacher.choose, players[best]], count, REPORTING)
            row = {"leaves": shapes[best].leaves, "return": interval(own.scores.returns)}
            row["lost"] = compare(whole.scores.returns, own.scores.returns)
            row |= {"terms": sum(formula.terms for formula in found[best]), "chosen": True}
            rows = [*(each | {"chosen": False} for each in staircase.sizes), row]
            trees = Roots([formula.root for formula in found[best]])
            return Simplified(teacher.problem, trees, rows, found[best])
    return staircase
