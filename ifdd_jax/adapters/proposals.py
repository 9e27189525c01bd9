"""The objects that a Gymnasium environment's spaces suggest, if its actions fit them too."""

import collections
import itertools
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from ..envs.objects import Declared, Objects, Relation
from ..spaces.actions import ActionSpace
from ..spaces.forms import Observation, Piece
from .entries import Space, kind_of

FEWEST, MOST_COLUMNS, MOST_VERBS = 3, 16, 4  # objects; attributes in one array; actions on each


def graph_as_dict(space: Space, seen: Sequence[Observation]) -> Space:
    """The space of a graph's nodes, from some observations, which must share their links."""
    from gymnasium import spaces
    from gymnasium.vector.utils import batch_space

    if any(
        len(x.nodes) != len(seen[0].nodes) or not np.array_equal(x.edge_links, seen[0].edge_links)
        for x in seen
    ):
        raise ValueError(
            "the graph's nodes or links change within one environment; keep them fixed, and give "
            "solve a list with an environment for each graph"
        )
    return spaces.Dict(nodes=batch_space(space.node_space, len(seen[0].nodes)))


def _squares(space: Space) -> list[str]:
    shapes = {k: list(x.shape or ()) for k, x in space.items()} if kind_of(space) == "Dict" else {}
    return [key for key, x in shapes.items() if len(x) == 2 and x[0] == x[1] >= FEWEST]


def may_have_links(space: Space) -> bool:
    return kind_of(space) == "Graph" or bool(_squares(space))


def fixed_links(space: Space, seen: Sequence[Observation]) -> dict[str, tuple[int, np.ndarray]]:
    """By name: the objects and the links of a graph, or of each square entry that never changes."""
    if kind_of(space) == "Graph":
        links = [] if seen[0].edge_links is None else seen[0].edge_links
        return {"edge_links": (len(seen[0].nodes), np.asarray(links, int))}
    return {
        key: (len(first), np.argwhere(first))
        for key in _squares(space)
        if np.isin(first := np.asarray(seen[0][key]), (0, 1)).all()
        and all(np.array_equal(x[key], first) for x in seen)
    }


def _attributes(pieces: Sequence[Piece], count: int, links: Mapping) -> dict[str, list[int]]:
    found, first = dict[str, list[int]](), 0
    for piece in pieces:
        numbers, first = np.arange(first, first + len(piece.names)), first + len(piece.names)
        name = Piece(piece.path, (), None).names[0]
        is_whole = len(numbers) == np.prod(piece.shape) and name not in links
        if is_whole and piece.shape == (count,):
            found[name] = numbers.tolist()
        elif (
            is_whole
            and len(piece.shape) == 2
            and piece.shape[0] == count
            and piece.shape[1] <= MOST_COLUMNS
        ):
            found |= {
                f"{name}[:, {j}]": x.tolist() for j, x in enumerate(numbers.reshape(piece.shape).T)
            }
    return found


def _aims(actions: ActionSpace, count: int) -> Iterator[Mapping[str, Sequence[int]]]:
    """A part for each object, or blocks of actions, before or after one that is aimed at none."""
    if parts := actions.parts:
        if (
            len(parts) == count
            and len({x.labels for x in parts.parts}) == 1
            and not parts.continuous
        ):
            yield {"action": range(count)}
        return
    verbs, rest = divmod(len(actions), count)
    if not 0 < verbs <= MOST_VERBS or rest > 1:
        return
    for first, by_verb in itertools.product(range(rest + 1), (True, False)[: 1 + (verbs > 1)]):
        numbers = first + np.arange(verbs * count)
        each = numbers.reshape(verbs, count) if by_verb else numbers.reshape(count, verbs).T
        yield {"act" + f" {k}" * (verbs > 1): own.tolist() for k, own in enumerate(each)}


def proposed(
    pieces: Sequence[Piece], actions: ActionSpace, links: Mapping[str, tuple[int, np.ndarray]]
) -> list[Declared]:
    """One for each way in which the actions may be aimed. A plain vector suggests no objects."""
    arrays = [
        x
        for x in pieces
        if x.shape and (len(x.shape) > 1 or (x.path[:1] and isinstance(x.path[0], str)))
    ]
    for count, _ in collections.Counter(x.shape[0] for x in arrays).most_common():
        attributes = _attributes(pieces, count, links) if count >= FEWEST else {}
        relations = [Relation(name, own) for name, (size, own) in links.items() if size == count]
        if attributes and (aims := list(_aims(actions, count))):
            return [[Objects("object", attributes, own), *relations] for own in aims]
    return []
