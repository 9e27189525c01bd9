"""A learner between calls that come at every step, which pay for each array that they take."""

from collections.abc import Callable
from typing import NamedTuple

import jax

from ..._backend.packing import Layout, pack
from ...features.base import Table
from ...features.weights import Weights
from .model import LearnerModel


class Held(NamedTuple):
    table: Table
    weights: Weights
    words: jax.Array  # the rest of the model and what goes `beside` it, packed


_pack = jax.jit(pack)


def layout_of(beside: tuple, model: LearnerModel) -> Layout:
    return Layout.of((beside, model[2:]))


def hold(beside: tuple, model: LearnerModel, pack: Callable = _pack) -> Held:
    return Held(model.table, model.weights, pack((beside, model[2:])))


def release(unpack: Callable, held: Held) -> tuple[tuple, LearnerModel]:
    """The inverse of `hold`, by the `unpack` of its layout."""
    beside, rest = unpack(held.words)
    return beside, LearnerModel(held.table, held.weights, *rest)
