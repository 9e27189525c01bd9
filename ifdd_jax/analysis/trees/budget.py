"""How the search for trees divides the steps that it may take."""

import contextlib
import math
from collections.abc import Iterator, Sequence

import numpy as np

from ...experience.choosing import Chooser
from ...experience.python_envs import PythonEnvironment
from ...experience.rollouts import Collected
from ...experience.steps import Scores
from ...report.progress import progress_bar
from ...spaces.problem import Problem
from ..evaluator import Evaluator, OutOfSteps

PYTHON_STEPS = 300_000  # by default. A JAX environment has no limit.
TRIALS, FEWEST = 60, 3  # A budget should last for so many trials, of at least so many episodes.
REPORTING = 0.25  # the share that is kept for measuring the result


class StepBudget:
    def __init__(
        self, evaluator: Evaluator, steps: int | None, progress: bool, share: float = 1
    ) -> None:
        """It has this `share` of the steps."""
        usual = PYTHON_STEPS if isinstance(evaluator.env, PythonEnvironment) else math.inf
        self.evaluator, self.steps = evaluator, share * (usual if steps is None else steps)
        self.bar = progress_bar(0 if self.steps == math.inf else int(self.steps), "step", progress)
        evaluator.limit, evaluator.tick = self.steps, self.bar.update

    def episodes(self, choose: Chooser, wanted: int) -> int:
        """Those of one trial."""
        if self.steps == math.inf:
            return wanted
        length = self.evaluator.play(choose, FEWEST).scores.lengths.mean()
        return int(min(wanted, max(FEWEST, self.steps / TRIALS / length)))

    def observe(self, problem: Problem) -> None:
        """Go on with the variables of this problem."""
        if problem is not (old := self.evaluator).problem:
            self.evaluator = Evaluator(problem, old.env, old.key)
            self.evaluator.spent, self.evaluator.limit, self.evaluator.tick = (
                old.spent,
                old.limit,
                old.tick,
            )

    @contextlib.contextmanager
    def searching(self, sizes: int) -> Iterator[None]:
        """Inside, one of so many remaining `sizes` has its share of the steps."""
        spent = self.evaluator.spent
        self.evaluator.limit = spent + ((1 - REPORTING) * self.steps - spent) / min(sizes, 3)
        yield
        self.evaluator.limit = self.steps

    def reported(self, choosers: Sequence[Chooser], episodes: int, batch: int) -> list[Collected]:
        """The same episodes of each: that many, or as many as the steps that are left allow."""
        wave, found = (
            episodes if self.steps == math.inf else max(1, episodes // 8),
            list[list[Collected]](),
        )
        with contextlib.suppress(OutOfSteps):
            while len(found) * wave < episodes:
                found.append(
                    [self.evaluator.play(x, wave, batch + 1000 * len(found)) for x in choosers]
                )
        if not found:
            raise OutOfSteps(
                f"{self.steps:,.0f} steps are too few for a tree and its trials; give more"
            )
        self.bar.close()
        return [
            waves[0]._replace(scores=Scores(*np.concatenate([x.scores for x in waves], 1)))
            for waves in zip(*found, strict=True)
        ]
