"""Compiled programs on disk, found by what goes into them, so that a process need not trace them.

JAX's own cache is found by the traced program, and tracing takes longer than most short runs.
"""

import contextlib
import functools
import hashlib
import io
import logging
import os
import pickle
import uuid
from collections.abc import Callable
from pathlib import Path
from types import FunctionType

import jax
from jax.experimental import serialize_executable

from .pytrees import is_traced

folder: Path | None = None
"""Where they are kept; the command line sets one for each version of this library's source."""

Jit = Callable[[str], jax.stages.Wrapped]
"""Gives a jitted function whose name ends as asked."""

_KNOWN = "ifdd_jax", "builtins", "copyreg", "jax", "jaxlib", "numpy"
_SWITCHES = "XLA_FLAGS", "IFDD_JAX_LOOPS"


class _Describer(pickle.Pickler):
    """Refuses a user's code, since nothing here would notice an edit of it."""

    def persistent_id(self, thing: object) -> object:
        is_code = isinstance(thing, type | FunctionType)
        if is_code and thing.__module__.partition(".")[0] not in _KNOWN:
            raise pickle.PicklingError(thing)
        return None if is_code else getattr(thing, "computation", None)


@functools.cache
def _machine() -> str:
    from llvmlite import binding

    return binding.get_host_cpu_features().flatten() + jax.lib.__version__


def _path(identity: tuple, arguments: tuple) -> Path | None:
    leaves, structure = jax.tree.flatten(arguments)
    shapes = [repr(jax.typeof(leaf)) for leaf in leaves]
    settings = repr(jax.config.values), [os.environ.get(name) for name in _SWITCHES]
    describer = _Describer(text := io.BytesIO())
    describer.fast = True  # Equal values give equal bytes, whether or not they are one object.
    with contextlib.suppress(pickle.PicklingError, TypeError, AttributeError):
        describer.dump((identity, structure, shapes, settings, _machine()))
        return folder and folder / hashlib.sha256(text.getvalue()).hexdigest()
    return None


@functools.lru_cache(maxsize=32)
def _loaded(path: Path) -> list[Callable]:
    """The executable of a file, once this process has it."""
    return []


def _executable(jit: Jit, path: Path, arguments: tuple) -> Callable:
    try:
        digest, contents = (whole := path.read_bytes())[:32], whole[32:]
        if hashlib.sha256(contents).digest() != digest:
            raise OSError("its checksum is wrong")
        return serialize_executable.deserialize_and_load(*pickle.loads(contents))
    except (OSError, jax.errors.JaxRuntimeError) as error:
        if path.exists():
            logging.getLogger("ifdd_jax").warning(f"{path} is compiled anew, since {error}")
    # What XLA has loaded from JAX's cache, it saves without its code. A new name is not in there.
    compiled = jit(name := uuid.uuid4().hex).lower(*arguments).compile()
    with contextlib.suppress(OSError, NotImplementedError):
        contents = pickle.dumps(serialize_executable.serialize(compiled))
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_name(name)
        partial.write_bytes(hashlib.sha256(contents).digest() + contents)
        partial.replace(path)
    return compiled


def kept(jit: Jit, identity: tuple) -> Callable:
    """`jit("")`, from the disk if it is there. `identity` says what it computes."""
    if folder is None or jax.default_backend() != "cpu" or jax.device_count() > 1:
        return jit("")
    latest: list[Callable] = []

    def call(*arguments: object) -> object:
        if latest:
            with contextlib.suppress(TypeError):  # It was compiled for other shapes.
                return latest[0](*arguments)
        if is_traced(arguments) or not (path := _path(identity, arguments)):
            latest[:] = [jit("")]
        else:
            latest[:] = _loaded(path)[:] = _loaded(path) or [_executable(jit, path, arguments)]
        return latest[0](*arguments)

    return call
