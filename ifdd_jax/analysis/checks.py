"""Is it any good? A policy beside others, and what should give its user pause."""

import dataclasses
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import cast

import numpy as np

from ..envs.base import whole
from ..experience.choosing import Chooser, PolicyInput, at_random
from ..experience.extended import bare
from ..experience.python_envs import PythonEnvironment
from ..experience.rollouts import Collected
from ..experience.sampling import random_rollout
from ..experience.steps import Scores
from ..model.environment import Model
from ..policy.linear import LinearPolicy
from ..report.listing import Listing, as_html, as_text
from ..report.statistics import Interval, compare, interval
from ..spaces.problem import Problem
from . import hidden
from .evaluator import Evaluator
from .functions import UsersFunction, policy_behind
from .rarity import rarity

BETTER, WORSE, SAME, UNTOLD = "better", "worse", "the same", "cannot tell"
CONSTANTS, SCREENING = 9, 10  # constant actions that are tried; their episodes in Python
FEW, DECIDING = 0.03, 0.7  # So few episodes should not hold so much of the returns' spread.
EXTREME = 1000  # A reward of so many times the mean |reward| is rare enough to be missed.
LOSES = 0.1  # the share of its policy's gain over a random one that a tree may lose
RISING = 0.1  # the share of its gain over a random policy that a run may make in its last third
APART = 0.25  # the share of that gain by which seeds may differ
MISJUDGED = 0.3  # the share of a value by which its prediction may be off
CLIPPED, OUTGROWN = 0.05, 0.002  # shares of the steps: beyond the user's bins, and beyond ours

Baseline = LinearPolicy | Callable
Baselines = Mapping[str, Baseline] | Baseline


@dataclasses.dataclass(frozen=True)
class Checks:
    """`returns` has a row for each policy. `warnings` is empty if nothing stood out."""

    returns: Listing
    values: Listing  # the predicted and the realised discounted return
    warnings: list[str]
    is_poor: bool = False  # It trails what it should beat, or the environment's aim.
    has_cause: bool = False  # whether a warning says why

    @property
    def verdict(self) -> list[str]:
        return self.warnings or ["No check found anything to worry about."]

    @property
    def summary(self) -> str:
        """What it earns, beside the best of the others."""
        ours, *others = self.returns
        best = max(others, key=lambda row: row["return"].mean)
        return (
            f"The policy earns {ours['return']} an episode. The best that it was compared with, "
            f"{best['policy']}, earns {best['return']}."
        )

    def __repr__(self) -> str:
        return as_text(self.returns, self.values, "\n".join(self.verdict))

    def _repr_html_(self) -> str:
        return as_html(*self.verdict, self.returns, self.values)


def _values(
    policy: LinearPolicy, played: Collected, chance: Collected
) -> tuple[Listing, list[str]]:
    first, last = (
        np.where(x.legal, policy.q_table(x.obs), -np.inf).max(1)
        for x in (played.first, played.last)
    )
    # Q looks beyond the time limit, so what it expects from there is no part of the prediction.
    predicted, realised = first - played.tail * last, played.scores.discounted_returns
    gap = interval(predicted - realised)
    row = {"predicted discounted return": interval(predicted), "realised": interval(realised)}
    scale = max(
        abs(realised.mean()), abs(realised.mean() - chance.scores.discounted_returns.mean())
    )
    warnings = [
        f"The policy expects a discounted return of {predicted.mean():.4g} and gets "
        f"{realised.mean():.4g}, so do not read its Q-values as forecasts. More steps may help, "
        "unless it learned with another discount or in another environment."
    ]
    off = abs(gap.mean) - gap.margin > MISJUDGED * scale
    return Listing.from_rows([row | {"difference": gap}]), warnings * bool(off)


def _compared(ours: Scores, theirs: Scores) -> str:
    """By the return, and where that cannot tell, by how soon it comes."""
    lead, sooner = (
        compare(ours.returns, theirs.returns),
        compare(ours.discounted_returns, theirs.discounted_returns),
    )
    if abs(lead.mean) > lead.margin:
        return BETTER if lead.mean > 0 else WORSE
    if lead.mean >= 0 and sooner.is_positive:
        return BETTER
    return UNTOLD if lead.margin else SAME


def _constant(evaluator: Evaluator, episodes: int) -> tuple[str, Chooser]:
    """The best of some constant actions, in other episodes. If illegal, the first legal one."""
    actions = Problem.of(evaluator.env).actions
    sizes = np.array(actions.heads.sizes)

    def always(share: float) -> tuple[str, Chooser]:
        levels = np.round(share * (sizes - 1)).astype(int)

        def choose(sight: PolicyInput) -> np.ndarray:
            wanted = levels[sight.head]
            return np.where(sight.legal[:, wanted], wanted, sight.legal.argmax(1))

        return f"always {actions.name_of(levels)}", choose

    each = map(always, np.linspace(0, 1, min(sizes.max(), max(3, CONSTANTS // len(sizes)))))
    count = min(episodes, SCREENING) if isinstance(evaluator.env, PythonEnvironment) else episodes
    return max(each, key=lambda x: evaluator.play_theirs(x[1], count, 1).scores.returns.mean())


def _against(name: str, verdict: str, lead: Interval, required: bool) -> Iterator[str]:
    """It is `required` to be better, or else only not to be worse."""
    if verdict == UNTOLD and required:
        yield (
            f"These {lead.count} episodes cannot tell the policy from {name}: it leads by {lead}. "
            "Give check more episodes."
        )
    elif required and verdict != BETTER:
        yield f"The policy is no better than {name}: it leads by {lead}."
    elif verdict == WORSE:
        yield f"The policy is behind {name}: it leads by {lead}."


def _short(evaluator: Evaluator, returns: Interval) -> Iterator[str]:
    env = bare(evaluator.env)
    env = getattr(env, "_declared", env)
    aim = getattr(env, "reward_threshold", None)
    if aim is not None and returns.mean < aim:
        clearly = returns.mean + returns.margin < aim
        yield (
            f"Its return, {returns}, is below the environment's reward_threshold of {aim:g}"
            + ("." if clearly else ", though these episodes cannot tell for sure.")
        )


def _uncertain(returns: np.ndarray) -> Iterator[str]:
    spread = np.sort(abs(returns - np.median(returns)))
    rare = spread[-max(1, int(FEW * len(spread))) :].sum()
    if (
        rare > DECIDING * spread.sum()
        and rare > 0.1 * abs(np.median(returns)) * len(spread)
        and len(spread) >= 20
    ):
        yield "A few rare rewards decide the mean return, so it is uncertain. Give more episodes."


def _causes(policy: Baseline, evaluator: Evaluator, poor: bool) -> Iterator[str]:
    """What may keep a policy from doing better. A function has only its environment's."""
    transitions, problem = random_rollout(evaluator.batch), Problem.of(bare(evaluator.env))
    if poor and len(problem.actions.heads) == 1 and rarity(transitions, len(problem.actions)):
        yield (
            "It seems that no reward was ever found: random steps meet hardly any but the usual "
            "ones. Give solve more steps, or a rule that finds one as start=."
        )
    if not isinstance(policy, LinearPolicy):
        return
    if not policy.has_memory and (wanted := hidden.memories(problem, transitions)):
        yield (
            f"The state seems hidden: a memory of {wanted[0].name!r} foretells what a step brings, "
            "and the policy has none. Observe more, or give solve more steps to notice that in."
        )


def of_poor_run(has_cause: bool, model: Model | None) -> Iterator[str]:
    """What else may have held a run back."""
    if model and model.doubt:
        yield f"It needs many more steps without a plan, and the model is poor: {model.doubt}."
    elif not has_cause:
        yield (
            "Learning had levelled off, so a few more steps will hardly help. The variables may "
            "lack what matters, or the discount may hide it. Give a better rule as start=, or try "
            "ten times the steps."
        )


def _player(given: Baseline, evaluator: Evaluator) -> Callable[[int], Collected]:
    """What plays so many episodes of a baseline. A policy brings its own bins and memory."""
    if policy := policy_behind(given):
        if policy.problem is not evaluator.problem:
            policy = policy.on(evaluator.env)
            evaluator = Evaluator(policy.problem, evaluator.env, evaluator.key)
        return functools.partial(evaluator.play, policy.choose)
    function = UsersFunction(cast(Callable, given), Problem.of(evaluator.env))
    return functools.partial(evaluator.play_theirs, function, width=function.width)


def of_policy(
    policy: Baseline,
    evaluator: Evaluator,
    baselines: Baselines | None,
    episodes: int,
    has_values: bool,
) -> Checks:
    """Every policy plays the same episodes, so the differences are paired."""
    episodes = whole("episodes", episodes, 2)
    if baselines is not None and not isinstance(baselines, Mapping):
        baselines = {getattr(baselines, "__name__", "baseline"): baselines}
    given = [(name, _player(baseline, evaluator)) for name, baseline in (baselines or {}).items()]
    constant, always = _constant(evaluator, episodes)
    players: list[tuple[str, Callable[[int], Collected]]] = [
        ("this policy", _player(policy, evaluator)),
        ("random", functools.partial(evaluator.play_theirs, at_random(evaluator.key))),
        *given,
        (constant, functools.partial(evaluator.play_theirs, always)),
    ]
    played = [play(episodes) for _, play in players]
    rows, warnings, ours = [], list[str](), played[0].scores
    for number, ((name, _), (scores, *_)) in enumerate(zip(players, played, strict=True)):
        lead, verdict = interval(ours.returns - scores.returns), _compared(ours, scores)
        row = {"policy": name, "return": interval(scores.returns)}
        row |= {
            "discounted": interval(scores.discounted_returns),
            "length": interval(scores.lengths),
        }
        rows.append(row | ({"this policy leads by": lead, "it is": verdict} if number else {}))
        required = number in (1, len(players) - 1)
        warnings += _against("a random one" if number == 1 else repr(name), verdict, lead, required)
    is_blind = any(row["it is"] != BETTER for row in (rows[1], rows[-1]))
    warnings += _short(evaluator, interval(ours.returns))
    is_poor = bool(warnings)
    causes = list(_causes(policy, evaluator, is_blind))
    warnings += [*_uncertain(ours.returns), *causes]
    values, more = (
        _values(cast(LinearPolicy, policy), *played[:2]) if has_values else (Listing({}), [])
    )
    return Checks(Listing.from_rows(rows), values, warnings + more, is_poor, bool(causes))


def of_tree(sizes: Listing, floor: float) -> Iterator[str]:
    """From what `simplify` measured. `floor` is a random policy's return."""
    for row in (row for row in sizes if row["chosen"] and "return" in row):
        whole, lost = row["return"].mean + row["lost"].mean, row["lost"]
        if lost.mean > max(lost.margin, LOSES * (whole - floor)):
            yield f"The tree loses {lost} of its policy's return, {whole:.4g}. Allow more leaves."


def of_curves(
    curves: np.ndarray,
    steps: np.ndarray,
    floor: float,
    noise: float,
    clipped: Sequence[str] = (),
    planned: bool = False,
) -> Iterator[str]:
    """From `curves[seed, checkpoint]` of discounted returns, in seeds with the same settings.

    `floor` is a random policy's, and `noise` the margin of one value of a curve. `clipped`
    names the variables that were ever beyond their bins. A `planned` policy always rises in the
    end, when most of the planning is done, so that says nothing of more steps.
    """
    curves = curves[np.isfinite(curves).all(1)]
    if not curves.size or (gain := curves[:, -1].mean() - floor) <= 0:
        return
    earlier = curves[:, (steps >= 0.6 * steps[-1]) & (steps <= 0.8 * steps[-1])]
    rise = curves[:, -1].mean() - earlier.mean() if earlier.size and not planned else 0
    if not earlier.size and not planned:
        yield "There are too few checkpoints to tell whether learning had levelled off; use 10."
    elif rise > RISING * gain + noise / len(curves) ** 0.5:
        yield (
            f"Learning had not levelled off: {rise / gain:.0%} of the gain over a random policy "
            "came in the last third of the run. Try four times the steps."
            + f" It had begun to leave the bins of {', '.join(clipped[:8])}, so widen those too."
            * bool(clipped)
        )
    low, high = curves[:, -1].min(), curves[:, -1].max()
    if high - low > APART * (high - floor) + 2 * noise:
        yield (
            f"The seeds disagree: their discounted returns range from {low:.4g} to {high:.4g}. "
            "Use run.best_seed, and try more steps or more seeds."
        )
