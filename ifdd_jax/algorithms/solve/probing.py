"""What `solve` makes of a few random steps, before it learns."""

from typing import NamedTuple

from ...analysis import hidden, sums
from ...analysis.rarity import Rarity, rarity
from ...envs.base import MAX_VARIABLES, Variable
from ...experience.in_parts import autoregressive_parts, parts_of
from ...experience.python_envs import AnyEnvironment
from ...experience.random_rollout import STEPS, random_rollout
from ...experience.rollouts import opened
from ...features.conditions.table import MAX_VALUES
from ...results.run import Run
from ...settings import Plain
from ...spaces.derived import Lagged
from ...spaces.problem import Problem

FEWEST, SHARE = 30_000, 0.04  # A larger budget gives up to this share to the probe.


class Probe(NamedTuple):
    steps: int = 0
    rare: Rarity | None = None
    derived: tuple[Variable, ...] = ()
    smooth: bool = False

    @classmethod
    def of(cls, env: AnyEnvironment, budget: int) -> "Probe":
        problem, several = Problem.of(env), len(parts_of(env) or ()) > 1
        continuous = problem.is_smooth
        if budget <= FEWEST or (autoregressive_parts(env) and not continuous):
            return cls()
        with opened(env) as batch:
            walk = random_rollout(batch, min(STEPS, int(SHARE * budget)))
        rare = None if autoregressive_parts(env) else rarity(walk, len(problem.actions))
        problem = problem.deriving(() if several else hidden.memories(problem, walk))
        derived = problem.derived
        if not several or continuous:
            derived += tuple(sums.candidates(problem, walk.completed(problem), walk))
        room = MAX_VALUES - sum(problem.observations.sizes)
        fits = (
            sum(v.size for v in derived) <= room
            and len(problem.sizes) + len(derived) <= MAX_VARIABLES
        )
        return cls(len(walk.t), rare, derived * fits, problem.is_smooth and bool(walk.t.any()))

    @classmethod
    def of_run(cls, run: Run) -> "Probe":
        facts = run.request.get("probe", {"steps": 0, "rare": None, "smooth": False})
        rare = facts["rare"] and Rarity(**facts["rare"])
        return cls(facts["steps"], rare, run.problem.derived, facts["smooth"])

    def defaults(self, env: AnyEnvironment) -> dict[str, float]:
        """The settings that suit this problem better than those of `Solver`."""
        if not self.smooth or autoregressive_parts(
            env
        ):  # The errors of parts add up, and these are too bold.
            return {}
        trace_decay = min(0.92, 1 - 0.8 * (1 - float(env.discount)) ** 0.5)
        return {"step_size": 0.6} | (
            {} if self.rare else {"trace_decay": trace_decay, "epsilon": 0.05}
        )

    @property
    def remembers(self) -> bool:
        return any(isinstance(variable, Lagged) for variable in self.derived)

    def must_seek(self, problem: Problem) -> bool:
        """A discrete model would show nothing to plan for, and would rule out seeking."""
        discrete = not any(variable.is_binned for variable in problem.variables)
        return bool(self.rare and self.rare.blank and discrete)

    def as_request(self) -> Plain:
        facts = {
            "steps": self.steps,
            "rare": self.rare and self.rare._asdict(),
            "smooth": self.smooth,
        }
        return {"probe": facts} if self.steps else {}
