"""What a run of `solve` decides before it learns, from its warm-up. None of it vetoes another."""

import math
from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from ...analysis import hidden, seasons, sums
from ...analysis.rarity import prevailing, rarity
from ...envs.base import MAX_VARIABLES
from ...experience.in_parts import parts_of, with_heads_of, with_parts
from ...experience.python_envs import AnyEnvironment
from ...experience.rollouts import longest_episode
from ...experience.transitions import Transitions
from ...features.conditions.table import MAX_VALUES
from ...model.environment import Model
from ...model.inputs import obstacle
from ...objects.instances import arrangements, laid_out
from ...results.run import Run
from ...settings import Hyperparameter, Plain, Settings
from ...spaces.parts import PartsSpace
from ...spaces.problem import Problem
from ..q_lambda.plan import Probe, TrialSteps
from ..q_lambda.solver import Solver
from ..shared.learner import World
from .objects import LATER, first_steps, racing_world
from .race import saved_warm_up
from .starts import Start
from .warm_up import WarmUp, warm_up, with_bins_of
from .zooming import with_a_formula

ABILITIES = (  # that an ablation can leave out
    *("directed_exploration", "novelty", "lags", "sums"),
    *("offset", "smooth_settings", "more_replay", "formulas", "zooming", "objects"),
)
DECIDED = "step_size", "trace_decay", "epsilon", "replay"  # the settings that follow the problem
MODEL_STEPS = range(1000, 1_000_000)  # With more, the direct learner has caught up with a plan.
FEW_VALUES = 256  # A variable with more numbers whole states, which rules cannot tell apart.
MODEL_TRIAL, LONGEST_MODEL_TRIAL = 0.05, 0.1  # shares of the steps
OBJECT_TRIAL, START_TRIAL = 0.08, 0.2
MOST_TRIAL = 40_000  # steps
FORMULA_SHARE, MOST_FORMULA = 0.4, 80_000  # for its search after the warm-up, and its trials
SUM_STEPS = 30_000  # With fewer, the features of sums bring more noise than they save.
BOLD_STEPS = 10_000, 100_000  # Between these budgets, the settings of a smooth problem grow bold.
REPLAYED_STEPS, MOST_REPLAY = 400_000, 8  # A budget that is n² times smaller replays n times.


class Decisions(NamedTuple):
    env: AnyEnvironment  # with its bins, and its parts joint or autoregressive
    warm_up: WarmUp | None  # None if the run is resumed
    transitions: Transitions | None  # those of the warm-up
    binning: int  # its steps, if they placed bins
    probe: Probe
    model: bool
    settings: Plain  # that suit the problem better than those of `Solver`
    trials: TrialSteps
    reasons: list[Plain]  # a row for each choice, with its evidence
    world: World | None = None  # if shared rules race


def arranged(env: AnyEnvironment, earlier: Problem | None) -> AnyEnvironment:
    """With a Box's many integers as a range, and as for an `earlier` policy, if there is one."""
    if not (parts := parts_of(env)):
        return env
    if earlier:
        return with_heads_of(earlier.actions, env)
    return with_parts(env._as_ranges(parts) if hasattr(env, "_as_ranges") else parts, env)


def probed(
    found: WarmUp, steps: int, without: Collection[str] = (), discount: Hyperparameter = None
) -> Probe:
    """What the warm-up shows of the problem."""
    problem, transitions = Problem.of(found.env), found.transitions
    reward, several = transitions.steps.reward, len(problem.actions.parts or ()) > 1
    clock = seasons.clock(problem, transitions)
    undiscounted = bool(np.all(np.equal(found.env.discount if discount is None else discount, 1)))
    undiscounted = undiscounted and seasons.ends_both_ways(problem, transitions)
    is_endless = not (clock or transitions.steps.terminated.any() or "offset" in without)
    usual, rare, random = prevailing(reward) * is_endless, None, transitions.part(found.random)
    if len(problem.actions.heads) == 1 and "directed_exploration" not in without:
        rare = rarity(random, len(problem.actions), usual) if found.random.any() else None
    # Where each step only costs until a rare find, values that start at 0 are a useful optimism.
    offset = usual if rare else float(reward.mean()) * is_endless
    if found.random.any() and "lags" not in without:
        problem = problem.deriving(hidden.memories(problem, random))
    derived = problem.derived
    if (not several or problem.is_smooth) and steps > SUM_STEPS and "sums" not in without:
        derived += tuple(sums.candidates(problem, transitions.completed(problem), transitions))
    values = sum(problem.observations.sizes) + sum(variable.size for variable in derived)
    if values > MAX_VALUES or len(problem.observations.sizes) + len(derived) > MAX_VARIABLES:
        derived = ()
    smooth = problem.is_smooth and bool(transitions.t.any()) and "smooth_settings" not in without
    lengths = np.diff(np.flatnonzero(transitions.first), append=len(reward))
    length = max(lengths.mean(), np.median(lengths))  # The last episodes were left unfinished.
    taken = len(reward) * (not found.placed_bins)
    offset = float(np.float32(offset))
    facts = taken, rare, derived, smooth, offset, float(length), clock, found.formula
    return Probe(*facts, undiscounted=undiscounted)


def _settings(probe: Probe, problem: Problem, steps: int, without: Collection[str]) -> Plain:
    """Few steps are replayed more. Many allow bolder updates, if values are smooth."""
    usual, found = Solver(), Plain(novelty=0.0) if "novelty" in without else Plain()
    if "more_replay" not in without:  # A range replays more anyway.
        most = 2 if problem.actions.is_range else MOST_REPLAY
        found["replay"] = int(np.clip(round(math.sqrt(REPLAYED_STEPS / steps)), 1, most))
    bold = float(np.interp(np.log(steps), np.log(BOLD_STEPS), (0, 1)))
    if not probe.smooth or not bold or len(problem.actions.heads) > 1:  # Parts' errors add up.
        return found

    def between(cautious: object, boldest: float) -> float:
        return round(float(np.interp(bold, (0, 1), np.array([cautious, boldest]))), 3)

    found["step_size"] = between(usual.step_size, 0.6)
    if not probe.rare:
        gap = math.sqrt(1 - problem.environment["discount"])
        found["trace_decay"] = max(0, min(between(0.85, 0.92), 1 - between(1.6, 0.8) * gap))
        found["epsilon"] = between(usual.epsilon, 0.05)
    return found


def _against_a_model(env: AnyEnvironment, problem: Problem, steps: int) -> str | None:
    if steps not in MODEL_STEPS:
        return f"a model is for {MODEL_STEPS.start:,} steps to fewer than {MODEL_STEPS.stop:,}"
    if isinstance(env, Model):
        return "the environment is a model already"
    if max(problem.observations.sizes) > FEW_VALUES:
        return f"a variable with over {FEW_VALUES} values seems to number whole states"
    return obstacle(problem)


def _trials(env: AnyEnvironment, steps: int, probe: Probe, model: bool, start: bool) -> TrialSteps:
    """A plan's trial grows to two pairs of episodes, which show a failure, or else it gets none."""
    two_pairs = math.ceil(4 * min(probe.length, longest_episode(env)))
    affords = two_pairs <= min(MOST_TRIAL, LONGEST_MODEL_TRIAL * steps)
    return TrialSteps(
        max(min(MOST_TRIAL, int(MODEL_TRIAL * steps)), two_pairs) if model and affords else 0,
        min(MOST_TRIAL, int(START_TRIAL * steps)) * start,
        min(MOST_FORMULA, int(FORMULA_SHARE * steps / (1 + start))) if probe.formula else 0,
        min(MOST_TRIAL, int(OBJECT_TRIAL * steps)) + LATER * probe.objects if probe.objects else 0,
    )


def _reasons(probe: Probe, problem: Problem, settings: Plain, steps: int) -> list[Plain]:
    lags, sums = (
        ", ".join(v.name for v in x) for x in (problem.derivation.lagged, problem.derivation.sums)
    )
    bold = ", ".join(f"{k}={x:.3g}" for k, x in settings.items() if k in DECIDED[:-1])
    rows = {
        "memory": (lags, "it foretells what a step brings", "no earlier value foretells a step"),
        "sums": (
            sums,
            "these variables move together, or are alike",
            f"none is suggested, or the steps are at most {SUM_STEPS:,}",
        ),
        "directed exploration": (
            "yes" if probe.rare else "",
            "nearly all rewards of the warm-up were the usual ones",
            "it is for one choice with rare rewards",
        ),
        "the time limit as an end": (
            "yes" if probe.finite else "",
            f"{probe.clock!r} counts the steps"
            if probe.clock
            else "with no discount, waiting would be free",
            "no variable counts the steps, or episodes terminate anyway",
        ),
        "reward offset": (
            f"{probe.offset:g}" if probe.offset else "",
            "the warm-up's usual reward, in episodes that only ended by their time limit",
            "episodes end, or the usual reward needs none",
        ),
        "bolder settings": (
            bold,
            f"several continuous variables, and {steps:,} steps",
            "they are for one choice, several continuous variables and many steps",
        ),
        "replay": (f"{settings.get('replay', 1)} times", f"it follows the {steps:,} steps", ""),
    }
    return [
        {"choice": name, "outcome": outcome or "no", "evidence": cause if outcome else otherwise}
        for name, (outcome, cause, otherwise) in rows.items()
    ]


def _on_levels(before: PartsSpace | None, after: PartsSpace | None) -> list[Plain]:
    pairs = zip(before.parts, after.parts, strict=True) if before and after else ()
    if not (names := ", ".join(new.name for old, new in pairs if new != old)):
        return []
    evidence = "a first formula beat random amounts, and kept to a small part of the range"
    return [{"choice": "finer levels", "outcome": names, "evidence": evidence}]


def check_choices(env: AnyEnvironment, model: bool | None, without: Collection[str]) -> None:
    """Refuse what cannot be decided as asked, before any step is taken."""
    if model not in (None, True, False):
        raise ValueError(f"model must be True, False or None, not {model!r}")
    if unknown := set(without) - set(ABILITIES):
        raise ValueError(f"without has {sorted(unknown)}; choose from {', '.join(ABILITIES)}")
    if model and (cause := obstacle(Problem.of(env))):
        raise ValueError(
            f"no model can be learned of this problem, since {cause}; give model=False"
        )


def decide(
    env: AnyEnvironment,
    steps: int,
    model: bool | None,
    start: Start | None,
    without: Collection[str] = (),
    discount: Hyperparameter = None,
) -> Decisions:
    """Take the steps of the warm-up, and decide. `without` names `ABILITIES`, for an ablation."""
    found = warm_up(env, steps, start)
    before = parts_of(found.env)
    if "formulas" not in without:
        may_zoom = "zooming" not in without and not (start and start.problem)
        found = with_a_formula(found, steps, may_zoom)
    probe = probed(found, steps, without, discount)
    env, taken = found.env, found.transitions
    problem = Problem.of(env).deriving(probe.derived)
    settings = _settings(probe, problem, steps, without)
    against = _against_a_model(env, problem, steps)
    if model is not None:
        against = obstacle(problem) if model else "you gave model=False"
    reasons = _reasons(probe, problem, settings, steps)
    reasons += [{"choice": "model", "outcome": "no", "evidence": against}] if against else []
    reasons += _on_levels(before, parts_of(env))
    has_objects = "objects" not in without and arrangements(env)
    world = racing_world(env, found.sampled, steps) if has_objects else None
    if isinstance(world, World):
        probe = probe._replace(objects=first_steps(steps) // (1 if start is None else 2))
    elif world:
        reasons.append({"choice": "shared rules", "outcome": "no", "evidence": world})
    trials = _trials(env, steps, probe, not against, start is not None)
    binning = len(found.random) * found.placed_bins
    given = binning, probe, not against, settings, trials, reasons
    taken = seasons.ended_in_time(problem, taken) if probe.finite else taken
    return Decisions(env, found, taken, *given, world if isinstance(world, World) else None)


def decided_before(
    env: AnyEnvironment, steps: int, model: bool | None, start: Start | None, saved: Run
) -> Decisions:
    """Those of a run that is resumed."""
    env, probe = with_bins_of(saved.variables, env), Probe.of_run(saved)
    agent = Settings.from_dict(saved.request["agent"])
    model = bool(saved.request.get("model")) if model is None else model
    world = None
    if probe.objects:
        arrangement = saved.priority_rule()._arrangement
        world = World(*found, arrangement) if (found := laid_out(env, arrangement)) else None
    return Decisions(
        env,
        None,
        saved_warm_up(saved.arrays),
        int(np.max(saved.arrays.get("steps.bins", 0))),
        probe,
        model,
        {name: getattr(agent, name) for name in DECIDED},
        _trials(env, steps, probe, model, start is not None),
        saved.request.get("decisions", []),
        world,
    )
