"""Numba's compiler, with a cache on disk that no edit can outlive."""

import contextlib
import functools
import hashlib
import inspect
from collections.abc import Callable
from types import ModuleType
from typing import TypeVar, cast

import numba
from numba.core.registry import cpu_target

Function = TypeVar("Function", bound=Callable)

# The first compilation would register more types, which breaks any call in another thread.
cpu_target.target_context.refresh()

_njit: Callable = functools.partial(numba.njit, error_model="numpy")
inlined = _njit(inline="always")
uncached = _njit(nogil=True)
reordered = _njit(fastmath=True)  # Its sums may be taken in any order.


def cached(*sources: ModuleType) -> Callable[[Function], Function]:
    """A decorator for loops that take constants or functions from the modules `sources`.

    Numba only notices edits of a function's own file, so a digest of the others joins the name
    under which it keeps the code.
    """
    if numba.config.DISABLE_JIT:  # type: ignore[attr-defined]
        raise ValueError("discovery needs Numba's compiler; unset NUMBA_DISABLE_JIT")
    text = "".join(inspect.getsource(module) for module in sources)
    digest = hashlib.sha256(text.encode()).hexdigest()[:8]

    def compile_(function: Function) -> Function:
        function.__qualname__ += f"_{digest}"
        loop = uncached(function)
        with contextlib.suppress(RuntimeError):  # No folder can be written, so nothing is kept.
            loop.enable_caching()
        return cast(Function, loop)

    return compile_
