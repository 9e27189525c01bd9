"""From the name on the command line to an environment."""

import importlib
import os
import sys
from collections.abc import Callable
from typing import Any

from .. import envs
from ..adapters.gym import from_gymnasium
from ..adapters.gymnax import from_gymnax
from ..episodes.python_envs import AnyEnvironment
from ..settings import Plain

ADAPTERS: dict[str, Callable[..., AnyEnvironment]] = {"gym": from_gymnasium, "gymnax": from_gymnax}


def environment(target: str, options: Plain, binning: Plain) -> AnyEnvironment:
    """A domain's name, `gym:ID`, `gymnax:ID`, or `module:name` for a class, function or object."""
    source, colon, name = target.partition(":")
    if colon and os.getcwd() not in sys.path:
        sys.path.insert(0, os.getcwd())
    if colon and source in ADAPTERS:
        try:
            return ADAPTERS[source](name, options=options, **binning)
        except ModuleNotFoundError as error:
            if error.name not in ("gymnasium", "gymnax"):
                raise
            raise ValueError(f"{target} needs {error.name}: pip install {error.name}") from None
    if binning:
        raise ValueError(f"--{next(iter(binning))} is for gym:ID and gymnax:ID, not for {target}")
    if not colon:
        if target not in envs.DOMAINS:
            choices = ", ".join([*envs.DOMAINS, "gym:ID", "gymnax:ID", "module:name"])
            raise ValueError(f"unknown domain {target!r}; choose from {choices}")
        found: Any = envs.DOMAINS[target]
    else:
        found = getattr(importlib.import_module(source.removesuffix(".py")), name, None)
        if found is None:
            raise ValueError(f"the module {source} has no {name!r}")
    if not callable(found) and not options:
        return found
    try:
        return found(**options)
    except TypeError as error:
        raise ValueError(f"cannot make {target} with the options {options}: {error}") from None
