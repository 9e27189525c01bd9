"""Weighted sums that may be worth asking about. Discovery and trees choose among them."""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from .._backend.regression import logistic_regression, ridge_inverse, sigmoid
from ..envs.base import Variable
from ..experience.transitions import Transitions
from ..features.wording import is_amount
from ..spaces import binning
from ..spaces.derived import Lagged, Terms, WeightedSum, middles, worths
from ..spaces.problem import Problem

BINS, LONGEST, MOST = 48, 4, 12  # of a sum; its terms; the sums of a learner
RIDGE = 0.5  # on the weights of standardised amounts
MOST_VARIABLES = 64  # Among more, only the objects of a grid are compared.
OBJECTS, ALIKE = 3, 4  # At most so many are compared with each other.


def _is_flag(variable: Variable) -> bool:
    """Whether it has two labels. The second may add a constant to a sum."""
    return not is_amount(variable) and middles(variable).tolist() == [0, 1]


def _text(terms: Terms, variables: Sequence[Variable]) -> str:
    def term(variable: Variable, size: float) -> str:
        if _is_flag(variable):
            return f"({size:g} if {variable.name}={variable.label(1)})"
        return variable.name if size == 1 else f"{size:g}·{variable.name}"

    words = (f"{'+-'[weight < 0]} {term(variables[d], abs(weight))}" for d, weight in terms)
    return " ".join(words).removeprefix("+ ")


def sum_of(
    terms: Terms, variables: Sequence[Variable], codes: np.ndarray, name: str = ""
) -> WeightedSum:
    """With bins for the states `codes[row, variable]`. Few integers keep their values."""
    each, name = worths(terms, variables), name or _text(terms, variables)
    seen = sum(adds[codes[:, d] + 1] for (d, _), adds in zip(terms, each, strict=True))
    low, high = (sum(end(adds[1:]) for adds in each) for end in (np.min, np.max))
    if len(terms) > LONGEST:  # The cells of a grid are never all lit.
        reach = max(abs(adds).max() for adds in each)
        low, high = -reach * (low < 0), reach
    if high - low < 2 * BINS and not any((adds % 1).any() for adds in each):
        own = binning.integers(name, low, high)
    else:
        own = binning.fitted(name, np.asarray(seen), -np.inf, np.inf, BINS, tails=False)
    return WeightedSum(name, own.size, own.labels, edges=own.edges, terms=terms)


def amounts(
    variables: Sequence[Variable], codes: np.ndarray, with_flags: bool = False
) -> tuple[list[int], np.ndarray]:
    """The variables that can be terms, and their numbers `[row, one of those]`."""
    ordered = [
        d
        for d, v in enumerate(variables)
        if not isinstance(v, WeightedSum)
        and (is_amount(v) or (with_flags and _is_flag(v)))
        and 0 <= codes[:, d].min() < codes[:, d].max()
    ]
    columns = [middles(variables[d])[codes[:, d]] for d in ordered]
    return ordered, np.array(columns).reshape(-1, len(codes)).T


def _rounded(numbers: Sequence[int], weights: np.ndarray, variables: Sequence[Variable]) -> Terms:
    """The first weighs 1. Whole numbers are kept whole where that changes little."""
    weights, counts = weights / weights[0], not any(variables[d].is_binned for d in numbers)
    short = (round(w) if counts and abs(w) > 0.7 else float(f"{w:.2g}") for w in weights)
    return tuple(zip(numbers, map(float, short), strict=True))


def oblique_splits(
    variables: Sequence[Variable],
    codes: np.ndarray,
    lead: np.ndarray,
    least: float = 0.03,
    with_flags: bool = True,
) -> list[Terms]:
    """Sums of two terms and more that tell where `lead[row]` is positive, by logistic regression.

    Each further term must remove the share `least` of the loss.
    """
    ordered, numbers = amounts(variables, codes, with_flags)
    if not 2 <= len(ordered) <= MOST_VARIABLES or min((lead > 0).sum(), (lead < 0).sum()) < 20:
        return []
    spread, label, weight = numbers.std(0), lead > 0, np.sqrt(abs(lead))
    x = np.column_stack([np.ones(len(lead)), (numbers - numbers.mean(0)) / spread])
    weight, chosen, theta, loss = weight / weight.mean(), [0], np.zeros(1), math.inf
    found = list[Terms]()
    while True:
        ridge = np.full(len(chosen), RIDGE)
        theta = logistic_regression(x[:, chosen].T, label, theta, ridge, importance=weight).weights
        before, loss = loss, weight @ np.logaddexp(0, x[:, chosen] @ theta * np.where(label, -1, 1))
        if before - loss < max(least * loss, 10):
            return found
        if len(chosen) > 2:
            places = np.array(chosen[1:]) - 1
            order = np.argsort(
                places if variables[ordered[places[0]]].is_binned else -spread[places]
            )
            own = (theta[1:] / spread[places])[order]
            found.append(_rounded([ordered[i] for i in places[order]], own, variables))
        if len(chosen) > min(LONGEST, len(ordered)):
            return found
        chance = sigmoid(x[:, chosen] @ theta)  # A score test chooses the next term.
        gradient, curved = (weight * (label - chance)) @ x, x.T * (weight * chance * (1 - chance))
        across = curved[chosen] @ x
        inverse = ridge_inverse(across[:, chosen], RIDGE)
        room = (curved * x.T).sum(1) - (across * (inverse @ across)).sum(0)
        score = gradient**2 / (np.maximum(room, 0) + 1)
        score[chosen] = -1
        chosen, theta = [*chosen, int(score.argmax())], np.append(theta, 0)


def _comparisons(variables: Sequence[Variable], ordered: Iterable[int]) -> Iterator[Terms]:
    """Between counts with the same values, such as the lengths of queues."""
    groups = dict[tuple, list[int]]()
    for d in ordered:
        if variables[d].size > 4 and not variables[d].is_binned:
            groups.setdefault(tuple(middles(variables[d])), []).append(d)
    for group in groups.values():
        for a, b in itertools.combinations(group if len(group) <= ALIKE else (), 2):
            yield (a, 1.0), (b, -1.0)


def _forecasts(problem: Problem, codes: np.ndarray, transitions: Transitions) -> Iterator[Terms]:
    """A position plus its speed, where one variable tells how another will change."""
    variables, values = problem.variables, transitions.numbers(problem)
    ordered, numbers = amounts(variables, codes)
    binned, rows = [i for i, d in enumerate(ordered) if variables[d].is_binned], transitions.goes_on
    paired = set[int]()
    for i in binned if rows.sum() > 100 else ():
        own = values[:, ordered[i]] if ordered[i] < values.shape[1] else np.nan
        change = np.diff(np.where(np.isnan(own), numbers[:, i], own), append=0)[rows]
        change = (change - change.mean()) / (change.std() + 1e-30)
        fits = {j: change @ numbers[rows, j] / numbers[rows, j].std() / len(change) for j in binned}
        if isinstance(variables[ordered[i]], Lagged):
            continue
        j = max(fits, key=lambda j: abs(fits[j]))
        if j != i and abs(fits[j]) > 0.8 and not {i, j} & paired:
            paired |= {i, j}
            ratio = np.sign(fits[j]) * numbers[:, i].std() / numbers[:, j].std()
            yield (ordered[i], 1.0), (ordered[j], float(f"{ratio:.1g}"))


def _rewarding(
    variables: Sequence[Variable], codes: np.ndarray, transitions: Transitions
) -> Iterator[Terms]:
    """Boundaries along which an action's reward is above its mean."""
    for action in np.unique(transitions.choice) if transitions.choice.max() < 8 else ():
        rows = transitions.choice == action
        found = oblique_splits(
            variables,
            codes[rows],
            transitions.steps.reward[rows] - transitions.steps.reward[rows].mean(),
            0.5,
            with_flags=False,
        )
        yield from [x for x in found if all(variables[d].size > 2 for d, _ in x)][-1:]


def _objects(problem: Problem, codes: np.ndarray) -> Iterator[tuple[str, Terms]]:
    """In a grid `[row, column, kind]` of flags: where single objects are, also from each other."""
    first = 0
    for piece in problem.observations.pieces:
        cells, first = np.arange(first, first + len(piece.names)), first + len(piece.names)
        if (
            len(piece.shape) != 3
            or len(cells) != math.prod(piece.shape)
            or any(problem.sizes[d] != 2 for d in cells)
        ):
            continue
        cells, base = cells.reshape(piece.shape), piece.names[0].rpartition("[")[0]
        layers = {f"{base}[{k}]": cells[..., k].ravel() for k in range(piece.shape[2])}
        single = [name for name, x in layers.items() if abs(codes[:, x].sum(1) - 1).mean() < 0.1]
        for axis, places in zip(
            ("row", "column"), np.indices(piece.shape[:2]).reshape(2, -1), strict=True
        ):
            moving = [name for name in single if np.ptp(codes[:, layers[name]] @ places)][:OBJECTS]
            terms = {
                f"{axis} of {name}": [
                    (int(d), float(x)) for d, x in zip(layers[name], places, strict=True) if x
                ]
                for name in moving
            }
            yield from ((name, tuple(own)) for name, own in terms.items())
            for a, b in itertools.combinations(terms, 2):
                yield f"{a} - {b}", (*terms[a], *((d, -x) for d, x in terms[b]))


def candidates(problem: Problem, codes: np.ndarray, transitions: Transitions) -> list[Variable]:
    """For a learner, from the `codes` of random steps with their memories."""
    variables = problem.variables
    named = list(_objects(problem, codes))
    if len(variables) <= MOST_VARIABLES:
        each = _forecasts(problem, codes, transitions), _rewarding(variables, codes, transitions)
        compared = _comparisons(variables, amounts(variables, codes)[0])
        named += [("", terms) for terms in dict.fromkeys(itertools.chain(*each, compared))]
    taken = {variable.name for variable in variables}
    sums = (sum_of(terms, variables, codes, name) for name, terms in named[:MOST])
    return [variable for variable in sums if variable.name not in taken]
