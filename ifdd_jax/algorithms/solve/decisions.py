"""Which abilities a run of `solve` uses. Every switch is here, and `decide` returns them all."""

import math
from collections.abc import Callable, Collection
from typing import NamedTuple

import numpy as np

from ...analysis import hidden, sums
from ...analysis.rarity import rarity
from ...envs.base import MAX_VARIABLES, Variable
from ...experience.in_parts import (
    autoregressive_parts,
    autoregressively,
    jointly,
    parts_of,
    with_heads_of,
)
from ...experience.python_envs import AnyEnvironment
from ...experience.random_rollout import STEPS, random_rollout
from ...experience.rebinning import FITTING_STEPS, Rebinnable
from ...experience.rollouts import opened
from ...features.conditions.table import MAX_VALUES
from ...model.environment import Model
from ...model.inputs import obstacle
from ...results.policy import Policy
from ...results.run import Run
from ...running.plan import Budget
from ...spaces.derived import Lagged
from ...spaces.parts import JOINT
from ...spaces.problem import Problem
from ..q_lambda.plan import Probe, TrialSteps
from .starts import Given, Start

ABILITIES = "directed_exploration", "lags", "sums", "smooth_settings"  # that can be left out
BINNING = 0.1  # the share of the steps that may go to placing bins
PROBING_FROM, PROBING = 30_000, 0.04  # A larger budget gives up to this share to the probe.
FEW_STEPS = 1000, 200_000  # the budgets that get a model by default
FEW_VALUES = 256  # A variable with more numbers whole states, which rules cannot tell apart.
# The shares of the steps in which the result is compared with the direct learner, and with a start.
MODEL_TRIAL, START_TRIAL, MOST_TRIAL = 0.08, 0.2, 40_000
RIVAL_STEPS = 30_000  # With fewer, the direct learner is seldom ahead, and a trial tells little.


class Decisions(NamedTuple):
    budget: Budget  # in the environment with its bins, and its parts joint or autoregressive
    binning: int  # the steps that placed those bins
    probe: Probe
    derived: tuple[Variable, ...]  # the variables that the learners get beyond the observed ones
    model: bool
    settings: dict[str, float]  # that suit the problem better than those of `Solver`
    trials: TrialSteps


def _arranged(env: AnyEnvironment, saved: Run | None) -> AnyEnvironment:
    """Few discrete combinations of parts are learned as one choice."""
    if not (parts := parts_of(env)):
        return env
    few = len(parts) == 1 or (parts.count <= JOINT and not parts.continuous)
    if saved:
        return with_heads_of(saved.problem.actions, env)
    return jointly(env) if few else autoregressively(env)


def _binned(
    env: AnyEnvironment, steps: int, saved: Run | None, start: Given | None
) -> tuple[AnyEnvironment, int]:
    """The environment with all its bins, and the steps that they took."""
    if not isinstance(env, Rebinnable) or not any(env.open_bins):
        return env, 0
    earlier = saved or (
        start if isinstance(start, Policy) and not start.problem.actions.logged else None
    )
    if earlier and len(earlier.variables) == len(env.open_bins):
        choices = zip(earlier.variables, env.outlined().variables, env.open_bins, strict=True)
        kept = [old if is_open else own for old, own, is_open in choices]
        return env.binned_as(kept), int(np.max(saved.arrays.get("steps.bins", 0))) if saved else 0
    taken = min(FITTING_STEPS, math.ceil(BINNING * steps))
    return env.fitted(taken), taken


def probed(env: AnyEnvironment, steps: int, without: Collection[str] = ()) -> Probe:
    """What a random rollout shows of the problem, if a budget of so many steps affords one."""
    problem, several = Problem.of(env), len(parts_of(env) or ()) > 1
    is_smooth, is_autoregressive = problem.is_smooth, bool(autoregressive_parts(env))
    if steps <= PROBING_FROM or (is_autoregressive and not is_smooth):
        return Probe()
    with opened(env) as batch:
        transitions = random_rollout(batch, min(STEPS, int(PROBING * steps)))
    rare = None
    if not is_autoregressive and "directed_exploration" not in without:
        rare = rarity(transitions, len(problem.actions))
    if not several and "lags" not in without:
        problem = problem.deriving(hidden.memories(problem, transitions))
    derived = problem.derived
    if (not several or is_smooth) and "sums" not in without:
        derived += tuple(sums.candidates(problem, transitions.completed(problem), transitions))
    values = sum(problem.observations.sizes) + sum(variable.size for variable in derived)
    if values > MAX_VALUES or len(problem.sizes) + len(derived) > MAX_VARIABLES:
        derived = ()
    smooth = problem.is_smooth and bool(transitions.t.any()) and "smooth_settings" not in without
    return Probe(len(transitions.first), rare, derived, smooth)


def _settings(probe: Probe, env: AnyEnvironment) -> dict[str, float]:
    """Smooth values allow bolder steps, except where the errors of several parts add up."""
    if not probe.smooth or autoregressive_parts(env):
        return {}
    if probe.rare:
        return {"step_size": 0.6}
    trace_decay = min(0.92, 1 - 0.8 * (1 - float(env.discount)) ** 0.5)
    return {"step_size": 0.6, "trace_decay": trace_decay, "epsilon": 0.05}


def _suits_a_model(budget: Budget, probe: Probe, start: Given | None) -> bool:
    problem = budget.problem
    is_small = FEW_STEPS[0] <= budget.steps <= FEW_STEPS[1] and max(problem.sizes) <= FEW_VALUES
    has_lags = any(isinstance(variable, Lagged) for variable in probe.derived)
    # A discrete model of no reward shows nothing to plan for, and rules out directed exploration.
    is_blank = bool(probe.rare and probe.rare.blank) and start is None
    must_explore = is_blank and not any(variable.is_binned for variable in problem.variables)
    is_possible = not obstacle(problem, False) and not isinstance(budget.env, Model)
    return is_small and is_possible and not has_lags and not must_explore


def decide(
    env: AnyEnvironment,
    steps: int,
    budget_in: Callable[[AnyEnvironment], Budget],
    saved: Run | None = None,
    model: bool | None = None,
    start: Given | None = None,
    without: Collection[str] = (),
) -> Decisions:
    """Take the steps for the bins and the probe, and decide. A `saved` run keeps its decisions.

    Args:
        budget_in: checks the request in an environment, before the probe takes any step.
        without: some of the `ABILITIES`, for an ablation.
    """
    if model not in (None, True, False):
        raise ValueError(f"model must be True, False or None, not {model!r}")
    if unknown := set(without) - set(ABILITIES):
        raise ValueError(f"without has {sorted(unknown)}; choose from {', '.join(ABILITIES)}")
    env, binning = _binned(_arranged(env, saved), steps, saved, start)
    budget = budget_in(env)
    if model and (cause := obstacle(budget.problem, True)):
        raise ValueError(
            f"no model can be learned of this problem, since {cause}; give model=False"
        )
    probe = Probe.of_run(saved) if saved else probed(env, steps, without)
    if start is not None and not saved:
        own = start.derived if isinstance(start, Policy) else ()
        fits = isinstance(start, Policy) and Start(start).fits(budget.problem.deriving(own))
        probe = probe._replace(derived=own if fits else ())
    if model is None:
        model = bool(saved.request.get("model")) if saved else _suits_a_model(budget, probe, start)
    trials = TrialSteps(
        model=min(MOST_TRIAL, int(MODEL_TRIAL * steps)) if model and steps > RIVAL_STEPS else 0,
        start=0 if start is None else min(MOST_TRIAL, int(START_TRIAL * steps)),
    )
    derived = () if model else probe.derived
    return Decisions(budget, binning, probe, derived, bool(model), _settings(probe, env), trials)
