"""Functions frozen as they were traced, so that no later change of a global can reach them."""

import hashlib
import os
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, Literal, jaxpr_as_fun

from .pytrees import is_traced


def _bytes(value: jax.Array) -> bytes:
    if is_traced(value):
        return os.urandom(16)
    is_key = jax.dtypes.issubdtype(getattr(value, "dtype", float), jax.dtypes.prng_key)
    with jax.ensure_compile_time_eval():
        return np.asarray(jax.random.key_data(value) if is_key else value).tobytes()


def _contents(jaxpr: Jaxpr | ClosedJaxpr) -> Iterator[bytes]:
    """What the text of a jaxpr leaves out or rounds."""
    yield from map(_bytes, getattr(jaxpr, "consts", ()))
    plain = jaxpr if isinstance(jaxpr, Jaxpr) else jaxpr.jaxpr
    for atoms in (plain.outvars, *(equation.invars for equation in plain.eqns)):
        yield from (_bytes(atom.val) for atom in atoms if isinstance(atom, Literal))
    for equation in plain.eqns:
        for inner in jax.tree.leaves(list(equation.params.values())):
            if hasattr(inner, "eqns"):
                yield from _contents(inner)


class Frozen:
    """A function for arguments of fixed shapes. Equal digests mean equal computations."""

    def __init__(self, function: Callable, *shapes: object) -> None:
        # JAX keeps traces by the function's identity, so it gets a new one.
        jaxpr, self.result = jax.make_jaxpr(lambda *x: function(*x), return_shape=True)(*shapes)
        consts = [np.array(x) if isinstance(x, np.ndarray) else x for x in jaxpr.consts]
        self._jaxpr = jaxpr.replace(consts=consts)
        text = f"{jaxpr}{jax.tree.structure(self.result)}"
        self.calls_python = "callback" in text or "debug_print" in text
        self.digest = hashlib.sha256(b"".join([text.encode(), *_contents(jaxpr)])).digest()

    def __call__(self, *arguments: object) -> Any:
        results = jaxpr_as_fun(self._jaxpr)(*jax.tree.leaves(arguments))
        return jax.tree.unflatten(jax.tree.structure(self.result), results)
