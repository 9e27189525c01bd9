"""The checks at the boundary with Gymnasium: its interface, its copies and its randomness."""

import contextlib
import copy
import functools
import hashlib
import inspect
import numbers
import random
import warnings
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

import jax
import numpy as np

from ..settings import Plain
from ..status import TrainingWarning

if TYPE_CHECKING:
    from gymnasium import Env

STEPS = 60
_FUNCTION = "give from_gymnasium a function that builds a new environment at each call"

Walk = Callable[["Env", int], Iterator[object]]
"""What a random policy sees in an environment, from a seed."""


def layers(env: "Env") -> list["Env"]:
    """The wrappers from the outside in, and then the environment."""
    import gymnasium

    return [env, *layers(env.env)] if isinstance(env, gymnasium.Wrapper) else [env]


def check_kind(env: "Env") -> None:
    """Refuse what cannot be stepped as one Gymnasium episode."""
    import gymnasium

    if isinstance(env, gymnasium.vector.VectorEnv) or hasattr(env, "num_envs"):
        raise ValueError(
            f"{type(env).__name__} is a vector environment; give a single one, and set num_envs"
        )
    if not isinstance(env, gymnasium.Env):
        raise ValueError(
            f"{type(env).__name__} is not a gymnasium.Env; one for the old Gym, whose reset and "
            "step differ, needs Shimmy's GymV21CompatibilityV0"
        )
    for layer in layers(env):
        if getattr(layer, "update_running_mean", False):
            raise ValueError(
                f"{type(layer).__name__} keeps running statistics, which would differ from copy to "
                "copy; remove it, as nothing here needs scaled values, or set its "
                "update_running_mean = False"
            )
        if isinstance(layer, gymnasium.wrappers.Autoreset):
            raise ValueError("Autoreset hides where episodes end; remove that wrapper")


def _refers_to_itself(env: "Env") -> bool:
    """Whether one of its functions can reach it. A copy would share that function."""
    own = {id(layer) for layer in layers(env)}
    functions = (x for layer in layers(env) for x in vars(layer).values() if inspect.isfunction(x))
    scopes = (scope.nonlocals | scope.globals for scope in map(inspect.getclosurevars, functions))  # type: ignore[operator]
    return any(id(value) in own for scope in scopes for value in scope.values())


def copier(env: "Env") -> Callable[[], "Env"]:
    """What makes copies of an environment, which must share nothing with it."""
    check_kind(env)

    def make() -> "Env":
        try:
            return copy.deepcopy(env)
        except Exception as error:
            raise ValueError(f"the environment cannot be copied ({error}); {_FUNCTION}") from error

    return make


def _numbers(thing: object, prefix: str = "", depth: int = 2) -> Plain:
    """The numbers among the attributes of an environment, and of its configuration objects."""
    found: Plain = {}
    own = thing if isinstance(thing, dict) else vars(type(thing)) | getattr(thing, "__dict__", {})
    for name, value in own.items():
        if not isinstance(name, str) or name.startswith("_") or name in ("spec", "metadata"):
            continue
        if isinstance(value, numbers.Real | np.ndarray | list | tuple):
            leaves = [x for x in jax.tree.leaves(value) if np.asarray(x).dtype.kind in "biuf"]
            found[prefix + name] = _digest(leaves)
        elif depth and not callable(value):
            found |= _numbers(value, f"{prefix}{name}.", depth - 1)
    return found


def _digest(things: object) -> str:
    leaves = (np.asarray(x) for x in jax.tree.leaves(things))
    parts = (x.tobytes() if x.dtype.kind != "O" else b"" for x in leaves)
    return hashlib.sha256(b"".join(parts)).hexdigest()[:12]


def _global_randomness() -> tuple:
    return random.getstate(), _digest(np.random.get_state()[1:3])  # type: ignore[index]


def first_steps(walk: Walk, env: "Env", beside: Iterator[object] | None = None) -> str:
    """A digest of them. Another walk may take a step `beside` each."""
    seen = zip(range(STEPS), walk(env, 0), beside or range(STEPS), strict=False)
    return _digest([copy.deepcopy(x) for _, x, _ in seen])


def probe(make: Callable[[], "Env"], walk: Walk, original: "Env | None") -> Plain:
    """Try two instances for a few steps. Returns what a resume can compare."""
    first, second = make(), make()
    if first.unwrapped is second.unwrapped:
        raise ValueError(f"the function returned the same environment twice; {_FUNCTION}")
    trace = functools.partial(first_steps, walk)
    originally = trace(original) if original is not None and _refers_to_itself(original) else None
    fresh, before = [_numbers(env.unwrapped) for env in (first, second)], _global_randomness()
    alone, again = trace(first), trace(first)
    uses_global = _global_randomness() != before
    used = _numbers(first.unwrapped)
    settings = {k: v for k, v in fresh[0].items() if v == fresh[1].get(k) == used.get(k)}
    repeats = alone == again and not uses_global
    if shared := repeats and trace(first, walk(second, 1)) != alone:
        # Its own earlier episodes may be the cause, as in Box2D. One with the same past tells.
        with contextlib.closing(make()) as control:
            repeats = shared = [trace(control) for _ in range(3)][-1] == alone
    for env in (first, second):
        env.close()

    if original is not None:
        for name, value in _numbers(original.unwrapped).items():
            if settings.get(name, value) != value:
                raise ValueError(f"a copy of the environment loses its {name}; {_FUNCTION}")
    if repeats and originally not in (None, alone):
        raise ValueError(
            "a function of the environment refers to that very environment, so a copy would read "
            f"the original; {_FUNCTION}"
        )
    if shared:
        raise ValueError(
            "two instances of the environment share state, so one's steps change the other's; "
            "keep all state in the instance, and none in its class or in globals"
        )
    if repeats:
        return settings | {"its first steps": alone}
    cause = "uses global randomness" if uses_global else "does not repeat an episode from its seed"
    caveat = (
        f"the environment {cause}, so a key does not repeat its run and a resume may fail; "
        "draw from self.np_random, after super().reset(seed=seed)"
    )
    warnings.warn(caveat, TrainingWarning, stacklevel=5)
    return settings | {"caveat": caveat}
