"""The loop of the batch methods: solve, add features, and solve again."""

import itertools
from collections.abc import Callable

import numpy as np

from ....experience.logs.log import Log
from ....features.relevance import resolved
from ....spaces.choice import best_legal
from ..methods import Fitter, Learned, Round
from . import sets
from .batch_ifdd import BatchPlus, batch_ifdd
from .lspi import lspi
from .lstd import lstd
from .omp_td import Bag


def least_squares(
    log: Log, fitter: Fitter, fixed: np.ndarray | None, report: Callable[[Round], None]
) -> Learned:
    """Evaluate the actions `fixed[row]` by LSTD. Without them, LSPI improves on the logged ones."""
    sizes, method, numbers = log.problem.sizes, fitter.method, (fitter.discount, fitter.ridge)
    features, policy = sets.initial(sizes), log.logged()
    bag = Bag(sizes, log.steps.state.obs, fitter.bag) if method == "omp_td" else None
    for turn in itertools.count():
        phi = sets.matrix(sizes, log.states.obs, features)
        if fixed is None:
            solution = lspi(log, phi, policy, *numbers, fitter.iterations)
            policy = best_legal(phi @ solution.weights, log.states.legal)
        else:
            solution = lstd(log, phi, fixed, *numbers)
        report(Round.of(len(features), solution.errors))
        if method in ("lstd", "lspi") or turn == fitter.rounds:
            break
        relevance = BatchPlus() if fitter.relevance == "plus" else resolved(fitter.relevance)
        errors, known = solution.errors, dict.fromkeys(features)
        for feature in (
            bag.omp_td(errors) if bag else batch_ifdd(features, phi[: len(log)], errors, relevance)
        ):
            known[feature] = None
            if len(known) == len(features) + fitter.per_round:
                break
        if len(known) == len(features):
            break
        features = list(known)
    troubles = [
        "LSPI oscillated, or ran out of iterations, so its last policy is one of several; raise "
        "ridge or iterations, or use the default method"
    ] * (not solution.settled)
    table, places = sets.as_table(sizes, features)
    weights = np.zeros((int(table.count), len(log.problem.actions)))
    weights[places] = solution.weights
    taken = (phi @ solution.weights)[np.arange(len(log)), log.steps.action]
    return Learned(table, weights, weights, troubles, not log.plausible(taken, fitter.discount))
