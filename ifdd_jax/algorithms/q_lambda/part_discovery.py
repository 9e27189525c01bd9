"""Discovery for the parts of an action, on the host. Each has a dictionary of its own."""

import jax
import numpy as np

from ..._backend.pytrees import lane
from ...features.conditions.codes import codebook
from ...features.conditions.credit import KINDS, REACH, Credit, influence, own_conditions
from ...features.conditions.discovery import SEGMENT, Discovery, Errors, paired
from ...features.conditions.table import ConditionTable
from ...features.relevance import Relevance
from ...spaces.parts import Part
from .autoregressive import Chosen
from .plan import ROUNDS, SolvingPlan
from .state import Heads

LEAST_Z = 2.5
STRIPES = 3  # Discovery sees a continuous part as low, middle or high.


def coarseness(part: Part) -> int:
    """How many levels are one to discovery."""
    return -(-len(part.values) // STRIPES) if part.continuous else 1


class PartDiscovery:
    def __init__(self, plan: SolvingPlan, relevance: Relevance) -> None:
        problem = plan.budget.problem
        self.plan, self.parts = plan, problem.actions.heads
        self.features, self.first = plan.heads()
        self.variables, variables = problem.variables, self.parts.variables(problem.variables)
        self.sizes = tuple(variable.size for variable in variables)
        self.dictionaries = [
            Discovery(variables, -(-len(part.values) // coarseness(part)), relevance, LEAST_Z)
            for part in self.parts.parts
        ]

    def start(self) -> Heads:
        table = self.features.listed(self.sizes, np.zeros(len(self.first), int), self.first)
        weights = np.zeros((table.capacity, max(self.parts.sizes)), np.float32)
        each = jax.tree.map(
            lambda x: np.stack([x] * len(self.parts)), (table, weights, weights[:, 0])
        )
        variables = len(self.sizes) - len(self.parts)
        credit = np.ones((len(self.parts), variables), bool), np.full(variables, -1, np.int32)
        variate = np.zeros(
            (variables, 2 * REACH + 1, min(max(self.parts.sizes), KINDS)), np.float32
        )
        return Heads(*each, Credit(*credit), variate)  # type: ignore[arg-type,call-arg]

    def _others(self, chosen: Chosen, random: np.random.Generator) -> np.ndarray:
        """[row, part]: levels that are drawn as the taken ones were."""
        masks = np.unpackbits(
            np.ascontiguousarray(chosen.masks).view(np.uint8), 1, bitorder="little"
        )
        masks = masks[:, : self.parts.exists.size].reshape(-1, *self.parts.exists.shape)
        other = np.array(chosen.greedy)
        anew = random.random(other.shape, np.float32) < chosen.epsilon[:, None]
        other[anew] = (masks[anew] * random.uniform(1, 2, (anew.sum(), masks.shape[2]))).argmax(1)
        return other

    def round(
        self,
        tables: ConditionTable,
        choices: tuple,
        rows: np.ndarray,
        room: int,
        step: int,
    ) -> tuple[ConditionTable, np.ndarray, Credit]:
        """An error speaks for the level that was taken, and against one that is drawn as it was."""
        (codes, chosen, change, error), book, found = choices, codebook(self.sizes), []
        spare = (self.features.max_features or 0) - len(self.first)
        due = self.plan.rounds_by(step) * bool(room) * self.plan.agent.discovery
        codes, other = np.array(codes), self._others(chosen, np.random.default_rng(step))
        credit, z = influence(chosen.levels, other, change.astype(np.int8) - REACH)
        for p in reversed(range(len(self.parts))):  # A part does not see itself or later ones.
            mine = (book.members == change.shape[1] + p) & (book.worth > 0)
            codes[:, mine.any(1)] %= book.worth[mine].astype(codes.dtype)
            width = coarseness(self.parts.parts[p])
            twice, *signed = paired(chosen.levels[:, p] // width, other[:, p] // width, error[:, p])
            errors = Errors(codes[twice], signed[0], signed[1], rows[twice] // SEGMENT)
            own = own_conditions(self.variables, z[p])[
                : spare // 2 * (len(self.first) == 1) * bool(due)
            ]
            ceiling = len(self.first) + len(own) + (spare - len(own)) * due // ROUNDS
            table, seen = self.dictionaries[p].round(lane(tables, p), errors, ceiling, step)
            found.append((self.dictionaries[p].given(table, own, len(self.first) + spare), seen))
        tables, seen = jax.tree.map(lambda *x: np.stack(x[::-1]), *found)
        return tables, seen, credit
