"""How any policy is asked for an action: by one head after another."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..spaces.actions import ActionSpace, Legal
from ..spaces.forms import Observation
from .steps import View


class PolicyInput(NamedTuple):
    """The episodes that are under way, at the turn of one `head`."""

    obs: np.ndarray  # [row, variable], and then the `trailing` levels, with -1 for those to come
    legal: np.ndarray  # [row, level] of this head
    own: Callable[[int], Observation]  # a row as the environment gives it, until it moves on
    episodes: np.ndarray = np.zeros(0, int)  # [row]: their numbers
    t: int = 0
    head: int = 0
    others: np.ndarray | None = None  # `masks`, if there are several heads
    values: Callable[[], np.ndarray] | None = None  # [row, observed variable], in their units

    @property
    def masks(self) -> np.ndarray:
        """[row, head, level], as far as the levels so far settle them."""
        return self.legal[:, None] if self.others is None else self.others


Chooser = Callable[[PolicyInput], np.ndarray]
"""The level of the head whose turn it is, for each row; in a range, maybe a place between two."""


def nearest(places: np.ndarray) -> np.ndarray:
    """The levels."""
    return np.rint(places).astype(np.int32)


def decided(
    actions: ActionSpace, choose: Chooser, sight: PolicyInput, legal: Legal
) -> tuple[View, np.ndarray]:
    """The states with their trailing levels and the masks that applied, and `levels[row, head]`.

    A single head goes by the mask that `sight` has.
    """
    if not actions.trailing:
        return View(sight.obs, sight.legal), np.asarray(choose(sight))[:, None]
    heads = actions.heads
    obs = np.hstack([sight.obs, np.full((len(sight.obs), len(heads)), -1, np.int32)])
    chosen, places = obs[:, -len(heads) :], []
    applied = np.array(latest := np.asarray(legal.after(chosen)))
    for p, size in enumerate(heads.sizes):
        latest = np.asarray(legal.after(chosen)) if p and legal.dependent else latest
        applied[:, p] = latest[:, p]
        if not applied[:, p].any(1).all():
            heads.refuse_stuck(p)
        turn = sight._replace(obs=obs, legal=applied[:, p, :size], head=p, others=latest)
        places.append(np.asarray(choose(turn)))
        chosen[:, p] = nearest(places[-1])
    is_between = places[0].dtype.kind == "f"
    return View(obs, applied.reshape(len(obs), -1)), np.stack(places, 1) if is_between else chosen


def decided_in(
    actions: ActionSpace,
    choose: Chooser,
    obs: np.ndarray,
    legal: Legal,
    values: Callable[[], np.ndarray] | None = None,
) -> tuple[View, np.ndarray]:
    """`decided`, for the codes `obs[row, variable]` of states that are in no episode."""
    first = legal.after(np.full((len(obs), len(actions.heads)), -1, np.int32))[:, 0]
    sight = PolicyInput(obs, np.asarray(first), obs.__getitem__, values=values)
    return decided(actions, choose, sight, legal)


def states_of_head(states: View, actions: ActionSpace, head: int) -> View:
    """States that have been `decided`, as they were at this head's turn."""
    if not actions.trailing:
        return states
    obs = states.obs.copy()
    obs[:, head - actions.trailing :] = -1
    return View(obs, states.legal[:, actions.flags_of(head)])


def at_random(seed: np.ndarray | int) -> Chooser:
    """Every legal action is as likely."""
    generator = np.random.default_rng(seed)
    return lambda sight: (sight.legal * generator.uniform(1, 2, sight.legal.shape)).argmax(-1)


def exploring(choose: Chooser, key: np.ndarray, epsilon: float, every: int = 1) -> Chooser:
    """With the chance `epsilon` of a random level, in one of `every` so many episodes.

    A random level may use up what was meant for a later head, which is then random too.
    """
    explore, coin = at_random(key), np.random.default_rng([*key, 1])

    def mixed(sight: PolicyInput) -> np.ndarray:
        explores = coin.random(len(sight.obs)) < epsilon * (sight.episodes % every == every - 1)
        other, chosen = explore(sight), choose(sight)
        is_legal = sight.legal[np.arange(len(chosen)), nearest(chosen)]
        return np.where(explores | ~is_legal, other, chosen)

    return mixed


def repeating(choose: Chooser, seed: int, chance: float) -> Chooser:
    """In every other episode, a head repeats its level with this chance, where that is legal."""
    coin, latest = np.random.default_rng(seed), dict[tuple[int, int], int]()

    def sticky(sight: PolicyInput) -> np.ndarray:
        chosen = choose(sight)
        repeats = (sight.episodes % 2 == 1) & (coin.random(len(chosen)) < chance) & (sight.t > 0)
        for i, episode in enumerate(sight.episodes.tolist()):
            if repeats[i] and sight.legal[i, latest[episode, sight.head]]:
                chosen[i] = latest[episode, sight.head]
            latest[episode, sight.head] = chosen[i]
        return chosen

    return sticky
