"""Some real steps of one instance, object by object, as the samples of each regression."""

from collections.abc import Sequence

import numpy as np
import scipy.sparse

from ..._backend.pytrees import lane
from ...experience.transitions import Transitions
from ...objects.layout import Layout
from ...objects.lifting import States, Term, lifted
from ...objects.priorities import greedy, table_of
from ...objects.regression import Samples
from ...spaces.problem import Problem

STEP_ROWS = 360_000  # objects times steps, that a round reads of all instances
IDLE_ROWS, MOVES, NEAR_ROWS, PROBE_ROWS = 30_000, 15_000, 150_000, 60_000  # of those, at most
FEWEST_STEPS, FEWEST_IDLE = 100, 0.2  # in any case; the share of the objects that no move is near


def joined(each: Sequence[Samples], counts: Sequence[int]) -> Samples:
    """Those of several instances, with so many samples each."""
    variables, groups = np.hstack([x.lifted for x in each]), np.hstack([x.group for x in each])
    if each[0].owner is None:
        return Samples(variables, groups)
    firsts = np.cumsum([0, *counts[:-1]])
    return Samples(
        variables, groups, np.hstack([x.owner + n for x, n in zip(each, firsts, strict=True)])
    )


def _by_state(variables: np.ndarray) -> Samples:
    """From `[variable, object, state]`, with a sample for each state."""
    count, states = variables.shape[1:]
    rows = variables.transpose(0, 2, 1).reshape(len(variables), -1)
    return Samples(rows, np.zeros(count * states, int), np.arange(states).repeat(count))


def _near(layout: Layout) -> scipy.sparse.csr_array:
    """[object, object]: itself, its neighbours and the whole, to which all are near."""
    every, whole = np.arange(len(layout)), np.full(len(layout), len(layout) - 1)
    own = np.hstack([[every, every], [every, whole], [whole, every]]).T
    return sum(layout.matrices.values(), layout.matrix(own)).astype(bool)


class Evidence:
    """`share` is that of the rows which this instance may have."""

    def __init__(
        self,
        problem: Problem,
        layout: Layout,
        terms: Sequence[Term],
        real: Transitions,
        share: float,
        generator: np.random.Generator,
    ) -> None:
        def some(count: int, most: float) -> np.ndarray:
            return np.sort(generator.permutation(count)[: max(FEWEST_STEPS, int(share * most))])

        steps = lane(real.steps, some(len(real.first), STEP_ROWS / len(layout)))
        raw, space = steps.state.obs, problem.observations
        later = np.where(
            np.isfinite(steps.after.obs) & ~steps.terminated[:, None], steps.after.obs, raw
        )
        now, after = (lifted(terms, layout, States.of(space, np.asarray(x))) for x in (raw, later))
        self.layout, self.reward, goes_on = layout, steps.reward, (~steps.terminated).astype("f4")
        levels, legal = layout.by_head(problem.actions, steps.action, steps.state.legal)
        t, head = np.nonzero(layout.verb[np.arange(levels.shape[1]), levels] >= 0)
        verb, target = (x[head, levels[t, head]] for x in (layout.verb, layout.target))

        # The reward has a row for each object in group 0, and one for each move in a later one.
        objects = _by_state(now)
        self.paid = joined([objects, Samples(now[:, target, t], 1 + verb, t)], [0, 0])

        # What follows for an object that is left alone.
        near, shape = _near(layout), (len(raw), len(layout))
        moved = scipy.sparse.csr_array((np.ones(len(t), bool), (t, target)), shape)
        is_idle = ~(moved @ near).toarray()
        is_idle = is_idle if is_idle[:, :-1].mean() > FEWEST_IDLE else ~moved.toarray()
        is_idle[:, -1] |= ~moved[:, [-1]].toarray()[:, 0]
        step, which = np.argwhere(is_idle)[some(is_idle.sum(), IDLE_ROWS)].T
        self.idle = [Samples(x[:, which, step], 0 * step) for x in (now, after)]
        self.idle_goes_on = goes_on[step]

        # What follows a move, for all objects that are near its own.
        breadth = np.diff(near.indptr)[target].mean() if len(t) else 1
        kept = some(len(t), min(MOVES, NEAR_ROWS / breadth))
        t, verb, target = t[kept], verb[kept], target[kept]
        move, which = near[target].nonzero()
        self.moves, self.move_goes_on = Samples(now[:, target, t], verb), goes_on[t]
        self.around = [Samples(x[:, which, t[move]], 0 * move, move) for x in (now, after)]

        # The states in which values are backed up.
        probes = some(len(raw), PROBE_ROWS / len(layout))
        self.probes, self.legal = _by_state(now[:, :, probes]), legal[probes]

    def gains(self, scores: np.ndarray) -> np.ndarray:
        """[row of the probes]: the scores of the best moves, each at its object.

        `scores[verb, row]` are those of all.
        """
        layout, states = self.layout, np.arange(len(self.legal))[:, None]
        table = table_of(scores.reshape(len(scores), len(states), -1).swapaxes(1, 2), layout)
        levels, heads = greedy(table, self.legal, layout), np.arange(len(layout.verb))
        rows = states * len(layout) + layout.target[heads, levels]
        return np.bincount(rows.ravel(), table[states, heads, levels].ravel(), scores.shape[1])
