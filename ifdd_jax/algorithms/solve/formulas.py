"""The formula as a candidate. Its search begins in the warm-up, and goes on in each seed."""

import math
from collections.abc import Iterator

import numpy as np

from ...analysis.recording import acting
from ...analysis.trees.formulas import FormulaSearch
from ...experience.choosing import Chooser
from ...experience.python_envs import beside_instances
from ...experience.rollouts import Player, TimeStep, longest_episode, opened, rollout
from ...features.base import Snapshot
from ...policy.formula import Formula
from ...report.statistics import UNKNOWN
from ...results.policy import Tree
from .race import Candidate, Race

TRYING = 0.08  # the share of its steps that each of its two trials takes
SLACK = 0.1  # the share of its gain over random amounts that it may still make up


class FormulaCandidate(Candidate):
    """It is dropped halfway if the leader is clearly ahead. Otherwise its search goes on at last.

    It is then the result unless it is behind, since it is the shorter.
    """

    def __init__(self, race: Race) -> None:
        self.race, seeds, first = race, len(race.seeds), race.plan.probe.formula
        assert first
        self.steps, self.problem = race.plan.trials.formula, race.budget.problem.deriving(())
        self.slack = SLACK * first["gain"]
        self.outcome: Snapshot = {
            "formula.weights": np.array([first["weights"]] * seeds, float),
            "formula.racing": np.ones(seeds, bool),
            "formula.kept": np.zeros(seeds, bool),
            "trial.formula": np.array([UNKNOWN] * seeds),
            "steps.formula": np.zeros(seeds, np.int64),
        }

    def _own(self, name: str) -> np.ndarray:
        return np.asarray(self.outcome[name])

    def _player(self, number: int) -> Player:
        tree = Tree.linear(self.problem, self._own("formula.weights")[number])
        return acting(self.race.budget.env, tree, np.zeros(2, np.uint32))

    def _tried(self) -> np.ndarray:
        """[seed]: the leader's lead in the return, with its margin; NaN where it is out."""
        racing, rivals = self._own("formula.racing"), map(self._player, range(len(self.race.seeds)))
        verdicts = self.race.play_off(list(rivals), math.floor(TRYING * self.steps) * racing)
        leads = np.array([verdict.total for verdict in verdicts])
        self._own("trial.formula")[racing] = leads[racing]
        return leads.T[:2]

    def _give_up_if_out(self) -> None:
        if not self._own("formula.racing").any():
            self.race.give_up(formula=math.floor(TRYING * self.steps))

    def review(self) -> None:
        lead, margin = self._tried()
        self._own("formula.racing")[lead > margin + self.slack] = False
        self.race.outrun |= lead < -margin
        self._give_up_if_out()

    def _improve(self, number: int) -> None:
        race, weights = self.race, self._own("formula.weights")
        if not self._own("formula.racing")[number]:
            return
        env, key = self._player(number).env, np.asarray(race.budget.keys)[race.seeds[number]]
        longest = longest_episode(env)
        with opened(env) as batch:

            def play(
                choose: Chooser, key: np.ndarray, count: int, copies: int
            ) -> Iterator[TimeStep]:
                return rollout(batch, choose, key, range(count), longest=longest, copies=copies)

            length = min(race.plan.probe.length, longest)
            search = FormulaSearch(self.problem, play, key, length, env.discount)
            start = list(map(Formula.linear, search.parts, weights[number]))
            search.improve(math.floor((1 - 2 * TRYING) * self.steps), [start])
        weights[number] = [formula.weights[0] for formula in search.formulas]
        self._own("steps.formula")[number] = search.spent

    def settle(self) -> None:
        self.race.by_lane(lambda k: beside_instances(self.race.budget.env, self._improve, k))
        self._own("formula.kept")[:] = self._own("formula.racing") & (self._tried()[0] <= 0)
        for number in np.flatnonzero(self._own("formula.kept")).tolist():
            self.race.outsiders[number] = self._player(number)

    def arrays(self) -> Snapshot:
        return {name: np.array(x) for name, x in self.outcome.items()}

    def restore(self, saved: Snapshot) -> None:
        self.outcome |= {name: np.array(saved[name]) for name in self.outcome}
        self._own("formula.kept")[:] &= self.race.finished
        self._give_up_if_out()
