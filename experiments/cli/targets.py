"""From the name on the command line to an environment."""

import dataclasses
import functools
import importlib
import importlib.util
import json
import os
import re
import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType

import cloudpickle

from ... import envs
from ...adapters.gym import from_gymnasium
from ...adapters.gymnax import Theirs, from_gymnax
from ...adapters.rddl import from_rddl
from ...experience.python_envs import AnyEnvironment
from ...settings import Plain
from ...spaces.privacy import public
from ...spaces.problem import Problem
from .folder import SUMMARY_FILE

ADAPTERS: dict[str, Callable[..., AnyEnvironment]] = {"gym": from_gymnasium, "gymnax": from_gymnax}


def _module(source: str) -> ModuleType:
    """By its name, or by the path of its file."""
    path = Path(source).expanduser()
    if path.suffix != ".py" or not (path.is_file() or len(path.parts) > 1):
        return importlib.import_module(source.removesuffix(".py"))
    sys.path.insert(0, str(path.resolve().parent))  # for the modules beside it
    name = path.stem if path.stem not in sys.modules else f"{path.stem}_{len(sys.modules)}"
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec and spec.loader
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    if name != path.stem:  # A worker could not import it by that name.
        cloudpickle.register_pickle_by_value(module)
    return module


def _through(library: str, env: Theirs, arguments: Plain) -> AnyEnvironment:
    if library == "gymnax" and "workers" in arguments:
        raise ValueError("--workers is for Gymnasium; a gymnax environment is compiled")
    return ADAPTERS[library](env, **arguments)


def _adapted(env: Theirs, binning: Plain) -> AnyEnvironment:
    """A user's module may also hold an environment of Gymnasium or gymnax."""
    if hasattr(env, "action_space") and not hasattr(env, "variables"):
        return _through("gymnax" if callable(env.action_space) else "gym", env, binning)
    if binning:
        raise ValueError(f"--{next(iter(binning))} is for environments of Gymnasium and gymnax")
    return env


def _rddl(names: str, arguments: Plain) -> AnyEnvironment:
    if not (found := re.fullmatch(r"(.{2,}?):(.+)", names)):  # A path may have a drive's colon.
        raise ValueError("give rddl:DOMAIN:INSTANCE, such as rddl:SysAdmin_MDP_ippc2011:1")
    return from_rddl(found[1], found[2], **arguments)


def environment(target: str, options: Plain, binning: Plain) -> AnyEnvironment:
    """A domain's name, `gym:ID`, `gymnax:ID`, `rddl:DOMAIN:INSTANCE`, or `module:name`."""
    source, colon, name = target.partition(":")
    if source == "rddl":
        return _rddl(name, options | binning)
    if source not in ADAPTERS:  # A path may have a drive's colon.
        source, colon, name = target.rpartition(":")
    if colon and os.getcwd() not in sys.path:
        sys.path.insert(0, os.getcwd())
    if colon and source in ADAPTERS:
        try:
            return _through(source, name, binning | {"options": options})
        except ModuleNotFoundError as error:
            if error.name not in ("gymnasium", "gymnax", "minigrid"):
                raise
            raise ValueError(f"{target} needs {error.name}: pip install {error.name}") from None
    if not colon:
        if target not in envs.NAMES:
            choices = ", ".join(
                [*envs.NAMES, "gym:ID", "gymnax:ID", "rddl:DOMAIN:INSTANCE", "module:name"]
            )
            raise ValueError(f"unknown domain {target!r}; choose from {choices}")
        found: Theirs = functools.partial(envs.make, target)
    else:
        found = getattr(_module(source), name, None)
        if found is None:
            raise ValueError(f"the module {source} has no {name!r}")
    if not callable(found) and not options:
        return _adapted(found, binning)
    try:
        made = found(**options)
    except TypeError as error:
        raise ValueError(f"cannot make {target} with the options {options}: {error}") from None
    if "workers" in binning and hasattr(made, "unwrapped"):  # Each worker builds its own.
        made.close()
        return _through("gym", functools.partial(found, **options), binning)
    return _adapted(made, binning)


def saved_domain(problem: Problem) -> envs.Environment | None:
    """The one of our domains that a run learned on, if any."""
    facts = problem.environment
    for domain in (*envs.DOMAINS.values(), *envs.IN_PARTS.values()):
        if facts.get("type") == domain.__name__:
            names = {field.name for field in dataclasses.fields(domain)}  # type: ignore[arg-type]
            found = domain(**{name: facts[name] for name in names & facts.keys()})
            ours = Problem.of(found)
            return (
                found
                if (ours.variables, ours.environment) == (problem.observations.variables, facts)
                else None
            )
    return None


def saved_environment(problem: Problem, path: Path, options: Plain) -> AnyEnvironment | None:
    """A run's environment, if that can be had without running any code that a file names.

    The user must give its `options` again, unless the summary is of a release that stored them.
    """
    summary = (path if path.is_dir() else path.parent) / SUMMARY_FILE
    facts = json.loads(summary.read_bytes()) if summary.exists() else {}
    # Gymnasium imports a module that an ID names, and an option's text may be a path.
    registered = re.fullmatch(r"(gym|gymnax):[\w/-]+|rddl:\w+:\w+", facts.get("domain", ""))
    if not registered or public(facts.get("environment", {})) != problem.environment:
        return saved_domain(problem)
    stored = facts.get("options", {})
    options = {k: x for k, x in stored.items() if isinstance(x, bool | int | float)} | options
    if not {*stored, *facts.get("option_names", ())} <= options.keys():
        return None
    names = ("horizon", "discount") if registered[1] else ("discount",)  # RDDL has its own horizon.
    return environment(facts["domain"], options, {x: problem.environment[x] for x in names})
