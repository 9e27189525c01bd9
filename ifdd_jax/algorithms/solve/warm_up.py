"""The first real steps of `solve`, which all seeds share.

They are random, but a start plays every other episode. They place the bins, show what kind of
problem this is, and then go into the replay buffer and the model like any others.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ...analysis.recording import acting
from ...envs.base import Variable
from ...experience import sampling
from ...experience.choosing import PolicyInput, at_random, exploring, nearest, repeating
from ...experience.python_envs import AnyEnvironment
from ...experience.rebinning import FITTING_STEPS, REPEAT, Rebinnable
from ...experience.rollouts import Player, opened
from ...experience.transitions import Transitions
from ...results.policy import Policy
from ...results.priority import PriorityRule
from ...settings import Plain
from ...spaces.problem import Problem
from .starts import Start

SHARE, LED_SHARE, MOST_LED = 0.1, 0.15, 20_000  # of the steps: if random, and if a start leads


class WarmUp(NamedTuple):
    env: AnyEnvironment  # with all its bins
    sampled: Transitions  # with each variable as the environment has it
    placed_bins: bool
    random: np.ndarray  # bool[step]: its episode is uniformly random, as a probe needs
    labels: np.ndarray | None  # [step, head]: the start's own levels, in the first steps
    formula: Plain | None = None  # as a `Probe` has it

    @property
    def transitions(self) -> Transitions:
        return sampling.in_bins(self.sampled, Problem.of(self.env).observations)


def with_bins_of(earlier: Sequence[Variable], env: AnyEnvironment) -> AnyEnvironment:
    """The environment with the bins of an earlier result, where the user has set none."""
    if not isinstance(env, Rebinnable) or len(earlier) != len(env.open_bins):
        return env
    choices = zip(earlier, env.outlined().variables, env.open_bins, strict=True)
    return env.binned_as([old if is_open else own for old, own, is_open in choices])


def before_binning(env: AnyEnvironment) -> AnyEnvironment:
    """With one bin where the warm-up will place them, so that those count towards no limit."""
    if not isinstance(env, Rebinnable) or not any(env.open_bins):
        return env
    return with_bins_of([Variable("open", 1, edges=(0, 1))] * len(env.open_bins), env)


def warm_up(env: AnyEnvironment, steps: int, start: Start | None) -> WarmUp:
    """Take the first of a budget of so many steps."""
    has_open_bins = isinstance(env, Rebinnable) and any(env.open_bins)
    outline = env.outlined() if isinstance(env, Rebinnable) else env
    own = start and start.given  # A priority rule and a log's policy have bins of their own.
    if isinstance(own, Policy) and not (
        isinstance(own, PriorityRule) or own.problem.actions.logged
    ):
        env, has_open_bins = with_bins_of(own.variables, env), False
    count = min(math.ceil(SHARE * steps), FITTING_STEPS if has_open_bins else sampling.STEPS)
    player, asked = Player(outline, repeating(at_random(0), 1, REPEAT * has_open_bins)), []
    if start:
        count = min(math.ceil(LED_SHARE * steps), MOST_LED)
        leader = acting(outline, start.given, sampling.KEY, strict=False)

        def noting(sight: PolicyInput) -> np.ndarray:
            levels = nearest(leader.choose(sight))  # The learners know only these.
            asked.append((sight.episodes, np.full(len(levels), sight.t), levels))
            return levels

        player = leader._replace(choose=exploring(noting, sampling.KEY, 1, every=2))
    # Bins must reach as far as a whole episode goes.
    longest = int(env.horizon) if has_open_bins or start else sampling.LONGEST
    with opened(player.env) as batch:
        width = min(player.width, sampling.WIDTH)
        sampled = sampling.sampled_steps(batch, player.choose, count, longest, width)
    if has_open_bins and isinstance(env, Rebinnable):
        env = env.fitted_to(sampled.steps.state.obs)
    is_odd = np.cumsum(sampled.first) % 2 == 0
    random = is_odd if start else ~is_odd | (not has_open_bins)
    labels = None
    if asked:
        episodes, times, levels = map(np.concatenate, zip(*asked, strict=True))
        labels = levels[np.lexsort((times, episodes))].reshape(len(random), -1)
    return WarmUp(env, sampled, has_open_bins, random, labels)
