"""A tree whose leaves are linear formulas, for a part of an action that is an amount."""

import dataclasses
import math
from collections.abc import Sequence
from types import ModuleType
from typing import Self

import numpy as np

from .._backend.pytrees import Array
from ..features.conditions.table import holds
from ..spaces.parts import Part
from .tree import Node

DIGITS = 3  # that count, of a weight


def _rounded(value: float, size: float) -> float:
    """To the digits that count in a number of this size."""
    return round(value, DIGITS - 1 - math.floor(math.log10(size))) + 0.0 if size else 0.0


def _number(value: float) -> str:
    return np.format_float_positional(value, trim="-") if 1e-5 < value < 1e9 else f"{value:g}"


@dataclasses.dataclass(frozen=True, eq=False)
class Formula:
    """The amount is a constant plus a weighted sum of the observed variables, clipped to the range.

    The questions go by the codes `obs[row, variable]`, and the sums by the `values` in their units.
    """

    part: Part
    root: Node  # Each leaf's `ranking` has the number of its row of `weights`.
    weights: np.ndarray  # [leaf, 1 + variable]: the constant comes first

    @classmethod
    def linear(cls, part: Part, weights: np.ndarray) -> Self:
        """With no question."""
        return cls(part, Node([0]), np.array(weights, float)[None])

    @property
    def terms(self) -> int:
        return int(np.count_nonzero(self.weights))

    def weighted(self, weights: np.ndarray) -> Self:
        return dataclasses.replace(self, weights=weights)

    def leaves(self, obs: Array, xp: ModuleType = np) -> Array:
        """[row]: the number of its leaf."""

        def below(node: Node) -> Array:
            if not node.condition:
                return xp.full(len(obs), node.ranking[0], np.int32)
            yes = holds(xp.asarray(obs)[:, node.condition[0]], *node.condition[1:])
            return xp.where(yes, *map(below, node.children))

        return below(self.root)

    def amounts(self, obs: Array, values: Array, xp: ModuleType = np) -> Array:
        """[row]"""
        own = xp.asarray(self.weights, values.dtype)[self.leaves(obs, xp)]
        found = own[:, 0] + xp.where(own[:, 1:] != 0, own[:, 1:] * values, 0).sum(1)
        return found.clip(self.part.values[0], self.part.values[-1])

    def rounded(self, means: np.ndarray, size: float) -> Self:
        """With few digits, so that what is printed is what acts.

        The amount stays as it is at the `means[leaf, variable]`. `size` is that of a usual amount.
        """
        weights = np.array([[_rounded(x, abs(x)) for x in row] for row in self.weights.tolist()])
        constants = self.weights[:, 0] + ((self.weights - weights)[:, 1:] * means).sum(1)
        weights[:, 0] = [_rounded(x, size) for x in constants.tolist()]
        if self.part.is_integer:
            weights[:, 0] = np.where(weights[:, 1:].any(1), weights[:, 0], constants.round())
        return self.weighted(weights)

    def texts(self, names: Sequence[str]) -> list[str]:
        """[leaf]: such as `order = 1.05·forecast - stock + 4`."""

        def text(constant: float, *slopes: float) -> str:
            terms = [(x, name) for x, name in zip(slopes, names, strict=True) if x]
            words = [
                f"{'+-'[x < 0]} {'' if abs(x) == 1 else f'{_number(abs(x))}·'}{name}"
                for x, name in sorted(terms, key=lambda term: term[0] < 0)
            ]
            if constant or not words:
                words.append(f"{'+-'[constant < 0]} {_number(abs(constant))}")
            whole = " ".join(words)
            return f"{self.part.name} = {'-' if whole[0] == '-' else ''}{whole[2:]}"

        return [text(*row) for row in self.weights.tolist()]


def legal_places(part: Part, amounts: Array, legal: Array, xp: ModuleType = np) -> Array:
    """[row]: the places of amounts. Where the nearest level is illegal, the nearest legal one."""
    levels, numbers = xp.asarray(part.values, amounts.dtype), xp.arange(len(part.values))
    places = xp.interp(amounts, levels, numbers.astype(amounts.dtype))
    other = xp.where(legal, abs(levels - amounts[:, None]), np.inf).argmin(1)
    return xp.where(other == xp.rint(places), places, other)
