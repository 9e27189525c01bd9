"""The second half of a warm-up for amounts: a first search for a formula.

Random amounts may be nowhere near good ones. The search's steps show where those are, so the levels
of each range zoom in there, and the bins follow. The learners then take them like any others.
"""

import numpy as np

from ...analysis.trees.formulas import FEWEST, FormulaSearch, can_have_formulas
from ...experience import sampling
from ...experience.choosing import nearest
from ...experience.in_parts import with_parts
from ...experience.rebinning import Rebinnable
from ...experience.rollouts import MOST_AT_ONCE, longest_episode, opened
from ...experience.transitions import Transitions
from ...report.statistics import UNKNOWN, difference
from ...spaces.parts import Part, PartsSpace
from ...spaces.problem import Problem
from .warm_up import WarmUp

SHARE, MOST_STEPS = 0.2, 20_000
FULL_EPISODES = 3 * FEWEST  # for the first constants, and two rounds. With fewer, constants race.
NARROW = 1 / 3  # the share of a range within which the good amounts must lie, to zoom in on them


def _zoomed(search: FormulaSearch, p: int) -> Part:
    assert search.latest
    part, amounts = search.parts[p], search.formulas[p].amounts(*search.latest.visits[p][:2])
    low, high = np.quantile(amounts, [0.02, 0.98]) + search.sizes[p] / 2 * np.array([-1, 1])
    low, high, span = max(low, part.values[0]), min(high, part.values[-1]), np.ptp(part.values)
    has_gaps = not np.isin(amounts, part.values).all()
    return part.zoomed(low, high) if has_gaps and 0 < high - low < NARROW * span else part


def _moved(places: np.ndarray, old: PartsSpace, new: PartsSpace) -> np.ndarray:
    """The new levels that are nearest to some old places `[step, …]`."""
    each = zip(old.parts, new.parts, places.reshape(len(places), -1).T, strict=True)
    found = [np.interp(a.at(x.astype(float)), b.values, range(len(b.values))) for a, b, x in each]
    return nearest(np.stack(found, 1)).reshape(places.shape)


def _mean_rewards(transitions: Transitions) -> np.ndarray:
    episodes = np.cumsum(transitions.first) - 1
    return np.bincount(episodes, transitions.steps.reward) / np.bincount(episodes)


def with_a_formula(found: WarmUp, steps: int, may_zoom: bool) -> WarmUp:
    """The warm-up of a budget of so many steps, continued if they afford a search.

    A formula that is not clearly ahead of random amounts gets no further steps, and moves no bin.
    """
    env, first, budget = found.env, found.sampled, min(int(SHARE * steps), MOST_STEPS)
    problem, longest = Problem.of(env), longest_episode(env)
    length = min(longest, len(first.first) / first.first.sum())
    if not can_have_formulas(problem) or budget < FEWEST * length:
        return found
    with opened(env) as batch:
        recorder = sampling.Recorder(batch, longest, MOST_AT_ONCE)
        search = FormulaSearch(problem, recorder.play, sampling.KEY, length, env.discount)
        if budget >= FULL_EPISODES * length:
            search.improve(budget)
        else:
            search.find_constants(budget)
    old = new = problem.actions.parts
    assert old and new
    is_free = (first.steps.state.legal == old.exists.ravel()).all()  # A mask speaks of the levels.
    gain = UNKNOWN
    if latest := search.latest:
        ours = latest.rewards.sum(1) / np.bincount(latest.visits[0].episode)
        gain = difference(ours, _mean_rewards(first.part(found.random)))
    if may_zoom and is_free and gain.is_positive:
        new = old.replacing(_zoomed(search, p) for p in range(len(old)))
    sampled, env = Transitions.joined([first, recorder.transitions()]), with_parts(new, env)
    taken = sampled.steps._replace(action=_moved(sampled.steps.action, old, new))
    if new != old:
        legal = np.broadcast_to(new.exists.ravel(), (len(taken.action), new.exists.size))
        after = taken.after._replace(legal=np.ones((len(legal), env.num_actions), bool))
        taken = taken._replace(state=taken.state._replace(legal=legal), after=after)
    if gain.is_positive and found.placed_bins and isinstance(env, Rebinnable):
        env = env.fitted_to(taken.state.obs)
    weights = [formula.weights[0].tolist() for formula in search.formulas]
    formula = {"weights": weights, "gain": gain.mean * search.length} if gain.is_positive else None
    return found._replace(
        env=env,
        sampled=sampled._replace(steps=taken),
        random=np.pad(found.random, (0, len(sampled.first) - len(first.first))),
        labels=None if found.labels is None else _moved(found.labels, old, new),
        formula=formula,
    )
