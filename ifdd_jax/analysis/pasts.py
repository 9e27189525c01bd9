"""A user's function may keep state from call to call. Each episode then needs its own.

The state is in the *places* that the function can reach: its closure, the globals that it names,
the attributes of its objects, and the lists and dicts among those. Episodes that run side by side
take turns in those places, and afterwards the function is as it was given.
"""

import collections
import contextlib
import dataclasses
import dis
import functools
import inspect
import itertools
import logging
import numbers
import operator
import random
import sys
import sysconfig
from collections.abc import Callable, Iterator
from types import CellType, CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import NamedTuple

import jax
import numpy as np

from ..policy.linear import LinearPolicy

MOST_ITEMS = 2000  # in all places together, since each call compares them
BYTES_AN_ITEM = 256  # of an array, which take as long to compare
_UNSET = object()
_INSTALLED = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
_NO_PAST = (
    *(type(None), numbers.Number, np.generic, str, bytes, range, slice, frozenset, np.dtype),
    *(jax.Array, jax.stages.Wrapped, LinearPolicy, logging.Logger),
    *(random.Random, np.random.Generator, np.random.RandomState),  # Episodes draw on, as they must.
)


class _Place(NamedTuple):
    read: Callable[[], list]
    write: Callable[[list], object]


def _is_users(thing: object) -> bool:
    """Whether a function, class or module is from neither an installed library nor this one."""
    name = thing.__name__ if isinstance(thing, ModuleType) else getattr(thing, "__module__", None)
    name = name or "__main__"
    if name.partition(".")[0] in {*sys.stdlib_module_names, "ifdd_jax"}:
        return False
    file = getattr(sys.modules.get(name), "__file__", None) or ""
    return name == "__main__" or not file.startswith(_INSTALLED)


def _uses(code: CodeType) -> Iterator[tuple[str, bool]]:
    """Each use of a name in the code, and whether it is to append to that."""
    for step, then in itertools.pairwise(dis.get_instructions(code)):
        if isinstance(step.argval, CodeType):
            yield from _uses(step.argval)
        elif isinstance(step.argval, str) and step.argval in code.co_names + code.co_freevars:
            yield step.argval, then.argval in ("append", "add")


def _cell(cell: CellType) -> _Place:
    def read() -> list:
        with contextlib.suppress(ValueError):  # It has no value yet.
            return [cell.cell_contents]
        return []

    def write(values: list) -> None:
        if values:
            cell.cell_contents = values[0]
        else:
            del cell.cell_contents

    return _Place(read, write)


def _entries(space: dict, names: list[str]) -> _Place:
    def write(values: list) -> None:
        for name, value in zip(names, values, strict=True):
            if value is _UNSET:
                space.pop(name, None)
            else:
                space[name] = value

    return _Place(lambda: [space.get(name, _UNSET) for name in names], write)


def _attributes(owner: type, names: list[str]) -> _Place:
    def write(values: list) -> None:
        for name, value in zip(names, values, strict=True):
            setattr(owner, name, value)

    return _Place(lambda: [vars(owner)[name] for name in names], write)


def _container(held: dict | list | set | collections.deque) -> _Place:
    def write(values: list) -> None:
        held.clear()
        if isinstance(held, dict):
            for key, value in zip(
                values[: len(values) // 2], values[len(values) // 2 :], strict=True
            ):
                held[key] = value
        else:
            (held.update if isinstance(held, set) else held.extend)(values)

    return _Place(lambda: [*held, *held.values()] if isinstance(held, dict) else [*held], write)


def _array(array: np.ndarray) -> _Place:
    latest = [array.tobytes()]

    def read() -> list:
        """Equal contents are the same object, as in every other place."""
        latest[0] = latest[0] if (now := array.tobytes()) == latest[0] else now
        return [*latest]

    def write(values: list) -> None:
        latest[:], array[...] = values, np.frombuffer(values[0], array.dtype).reshape(array.shape)

    return _Place(read, write)


class Pasts:
    """Calls a function with the state that the same episode's last call left."""

    def __init__(self, function: Callable) -> None:
        self._function, self._places, self._resets = function, list[_Place](), list[Callable]()
        self._pasts: dict[int, list[list]] = {}
        self._met: dict[int, object] = {}
        self._room = MOST_ITEMS
        self.side_by_side = True  # False if some state may be out of our reach
        if reset := own_reset(function):
            self._resets, self.side_by_side = [reset], False
        else:
            waiting: list[object] = [function]
            while waiting:
                if id(thing := waiting.pop()) not in self._met:
                    self._met[id(thing)] = thing
                    waiting += self._reached_from(thing)

    def _has_room(self, items: int) -> bool:
        self.side_by_side &= (fits := items <= self._room)
        self._room -= items * fits
        return fits

    def _add(self, place: _Place) -> list:
        if not self._has_room(len(values := place.read())):
            return []
        self._places.append(place)
        return values

    def _of_function(self, function: FunctionType) -> Iterator[object]:
        uses, space = set(_uses(function.__code__)), function.__globals__
        names = sorted({name for name, _ in uses})
        found = dict(zip(names, self._add(_entries(space, names)), strict=False))
        for name, cell in zip(
            function.__code__.co_freevars, function.__closure__ or (), strict=True
        ):
            found |= dict.fromkeys([name], *self._add(_cell(cell)))
        # A list that is only appended to is a record of the calls, which the user will want whole.
        named = [x for k, x in found.items() if (k, False) in uses or type(x) not in (list, set)]
        for module in [x for x in named if isinstance(x, ModuleType) and _is_users(x)]:
            named += self._add(_entries(vars(module), names))
        yield from (*named, function.__defaults__, function.__kwdefaults__, vars(function))

    def _reached_from(self, thing: object) -> list:
        """Note the places that it has, and return what is in them."""
        if thing is _UNSET or isinstance(thing, (*_NO_PAST, ModuleType)):
            return []
        if isinstance(thing, FunctionType) and _is_users(thing):
            return list(self._of_function(thing))
        if isinstance(thing, MethodType):
            return [thing.__self__, thing.__func__]
        if isinstance(thing, functools.partial):
            return [thing.func, thing.args, thing.keywords]
        if isinstance(thing, staticmethod | classmethod | property):
            return [thing.fget if isinstance(thing, property) else thing.__func__]
        if isinstance(thing, type):
            names = [x for x in vars(thing) if x == "__call__" or not x.startswith("__")]
            own = _is_users(thing)
            return [*self._add(_attributes(thing, names)), *thing.__bases__] if own else []
        if isinstance(thing, tuple):
            return list(thing)
        if isinstance(thing, dict | list | set | collections.deque):
            return self._add(_container(thing))
        if isinstance(thing, np.ndarray) and not thing.dtype.hasobject:
            if thing.flags.writeable and self._has_room(thing.nbytes // BYTES_AN_ITEM):
                self._places.append(_array(thing))
            return []
        if hasattr(thing, "_acts_for"):  # one of our actors
            self._resets.append(thing.reset)  # type: ignore[attr-defined]
            return [vars(thing)]
        is_plain = isinstance(thing, SimpleNamespace) or dataclasses.is_dataclass(thing)
        if hasattr(thing, "__dict__") and (is_plain or _is_users(type(thing))):
            return [vars(thing), type(thing)]
        if inspect.isbuiltin(thing):
            return [thing.__self__]
        self.side_by_side &= isinstance(thing, FunctionType | np.ufunc)
        return []

    def _read(self) -> list[list]:
        return [place.read() for place in self._places]

    def _write(self, wanted: list[list], now: list[list]) -> None:
        for place, new, old in (
            zip(self._places, wanted, now, strict=True) if wanted is not now else ()
        ):
            if not _same(new, old):
                place.write(new)

    def forget(self) -> None:
        """All episodes so far have ended."""
        self._pasts.clear()

    def each(self, episodes: list[int], calls: Iterator[tuple]) -> list:
        """The function's result for each tuple of arguments, as the next step of its episode."""
        results, given = [], self._read()
        now = given
        try:
            for episode, arguments in zip(episodes, calls, strict=True):
                self._write(wanted := self._pasts.get(episode, given), now)
                for reset in () if episode in self._pasts else self._resets:
                    reset()
                results.append(self._function(*arguments))
                left = self._read()
                now = self._pasts[episode] = wanted if all(map(_same, left, wanted)) else left
        finally:
            self._write(given, self._read())
        return results


def _same(first: list, second: list) -> bool:
    return len(first) == len(second) and all(map(operator.is_, first, second))


def own_reset(function: Callable) -> Callable | None:
    """That of the function, or of the object whose method it is, if it needs no argument."""
    reset = getattr(getattr(function, "__self__", function), "reset", None)
    try:
        inspect.signature(reset).bind()  # type: ignore[arg-type]
    except (TypeError, ValueError):
        return None
    return reset
