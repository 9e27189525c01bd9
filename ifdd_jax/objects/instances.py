"""From an environment to its layout, and whether that is like another's."""

import dataclasses

import numpy as np

from ..envs.check import check_attributes
from ..envs.objects import Declared
from ..experience.extended import bare
from ..experience.in_parts import parts_of, with_parts
from ..experience.python_envs import AnyEnvironment
from ..experience.rebinning import Rebinnable
from ..experience.transitions import Transitions
from ..spaces.problem import Problem
from .layout import Layout
from .lifting import attribute_variable


def arrangements(env: AnyEnvironment) -> list[Declared]:
    """What it declares of its objects, or each way in which its spaces might lay them out."""
    env = bare(env)
    env = getattr(env, "_declared", env)
    if hasattr(env, "_arrangements"):
        return list(env._arrangements)
    return [declared] if (declared := getattr(env, "objects", None)) else []


def _refuse_unlike(layout: Layout, problem: Problem, other: Layout, theirs: Problem) -> None:
    for what in "types", "attributes", "fixed", "relations":
        if odd := set(getattr(layout, what)) ^ set(getattr(other, what)):
            names = ", ".join(map(repr, sorted(odd)))
            raise ValueError(f"the instances differ in their {what}: only one has {names}")
    if odd := set(layout.verbs) - set(other.verbs):
        raise ValueError(f"this instance has further actions: {', '.join(map(repr, sorted(odd)))}")
    for name in layout.attributes:
        ours = attribute_variable(name, layout, problem.observations)
        if ours != attribute_variable(name, other, theirs.observations):
            raise ValueError(f"the instances differ in the values of their attribute {name!r}")


def laid_out(
    env: AnyEnvironment, arrangement: int = 0, like: Layout | None = None, of: Problem | None = None
) -> tuple[AnyEnvironment, Layout] | None:
    """As it can be played, with its layout, if it has objects.

    It may have to be `like` the layout `of` another problem, and then numbers its verbs as that.
    """
    env = bare(env)
    check_attributes(env := env.outlined() if isinstance(env, Rebinnable) else env)
    if not (declared := arrangements(env)):
        return None
    env = with_parts(parts, env) if (parts := parts_of(env)) else env
    layout = Layout.of(problem := Problem.of(env), declared[min(arrangement, len(declared) - 1)])
    if like and of:
        _refuse_unlike(layout, problem, like, of)
        numbers = np.array([*map(like.verbs.index, layout.verbs), -1])
        layout = dataclasses.replace(layout, verbs=like.verbs, verb=numbers[layout.verb])
    return env, layout


def plainness(problem: Problem, layout: Layout, real: Transitions) -> float:
    """How far the attributes of the objects that were acted on moved otherwise than the rest."""
    levels = layout.by_head(problem.actions, real.steps.action, real.steps.state.legal)[0]
    t, head = np.nonzero(layout.verb[np.arange(levels.shape[1]), levels] >= 0)
    verb, target = (x[head, levels[t, head]] for x in (layout.verb, layout.target))
    changes, total = np.nan_to_num(real.steps.after.obs - real.steps.state.obs), 0.0
    for where in (x for x in layout.attributes.values() if x[-1] < 0):
        for moved in changes, abs(changes):
            every, own = moved[:, where[where >= 0]], where[target] >= 0
            scaled = (moved[t[own], where[target[own]]] - every.mean()) / (every.std() or 1)
            total += float(
                (np.bincount(verb[own], scaled) ** 2 / np.bincount(verb[own]).clip(1)).sum()
            )
    return total
