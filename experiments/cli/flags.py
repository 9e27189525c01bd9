"""The flags that commands share, one for each setting, and how they are read."""

import argparse
import ast
import dataclasses
from collections.abc import Collection

import jax

from ...algorithms.paper.agent import Agent
from ...envs import NAMES
from ...envs.base import whole
from ...experience.in_parts import as_in_the_paper
from ...experience.python_envs import AnyEnvironment
from ...settings import Plain, Settings, spelled
from ..presets import METHODS, PRESETS, Preset, preset
from .targets import environment

MAX_SEEDS = 1_000_000


def fields_of(cls: type[Settings]) -> dict[str, dataclasses.Field]:
    return {field.name: field for field in dataclasses.fields(cls) if "doc" in field.metadata}


_CLASSES: list[type[Settings]] = [Agent, *reversed(METHODS.values())]
SETTINGS = {k: v for cls in _CLASSES for k, v in fields_of(cls).items()}


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def integer(text: str) -> int:
    """Also in the forms 1e6 and 1_000_000."""
    if not float(text).is_integer():
        raise ValueError(text)
    return int(float(text))


def integer_or_none(text: str) -> int | None:
    return None if text.lower() == "none" else integer(text)


def number(text: str) -> float | None:
    """`none` switches off an option that the preset has."""
    return None if text.lower() == "none" else float(text)


def assignment(text: str) -> tuple[str, object]:
    """NAME=VALUE, where the value is a Python literal, true or false, or else text."""
    name, value = text.split("=", 1)
    try:
        return name, ast.literal_eval(
            {"true": "True", "false": "False", "none": "None"}.get(value.lower(), value)
        )
    except (ValueError, SyntaxError):
        return name, value


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--option",
        action="append",
        default=[],
        type=assignment,
        metavar="NAME=VALUE",
        help="an argument of the environment, such as num_uavs=4; may be repeated",
    )


def add_model(parser: argparse.ArgumentParser, default: str) -> None:
    text = f"learn a model of the problem, and plan in it (default: {default})"
    parser.add_argument("--model", action=argparse.BooleanOptionalAction, help=text)


def add_problem(parser: argparse.ArgumentParser) -> None:
    """The flags that choose an environment and a budget."""
    add = parser.add_argument
    add("domain", help=f"{', '.join(NAMES)}, gym:ID, gymnax:ID, module:name or file.py:name")
    add("--steps", type=integer, help="transitions for each seed")
    add("--num-envs", type=integer, help="parallel episodes for each seed")
    add("--eval-episodes", type=integer, help="greedy episodes at each checkpoint")
    add_options(parser)

    add = parser.add_argument_group("for gym:ID and gymnax:ID").add_argument
    add(
        "--bins",
        type=integer,
        help="bins for each continuous variable (default: 8; solve fits its own)",
    )
    add("--bounds", action="append", type=assignment, metavar="NAME=LOW,HIGH", help="by variable")
    add("--ignore", nargs="+", metavar="NAME", help="variables to leave out")
    add("--samples", type=integer, help="fit the bins to this many random steps")
    add("--horizon", type=integer, help="the time limit of an episode")
    add("--workers", type=integer, help="processes that step a slow Gymnasium simulator")


def add_experiment(parser: argparse.ArgumentParser) -> None:
    """Those flags, and the ones that choose an agent."""
    add_problem(parser)
    add = parser.add_argument
    add("--method", default="ifdd", help=f"one of {', '.join(METHODS)} (default: ifdd)")
    add("--preset", help=f"one of {', '.join(PRESETS)} (default: paper, or general for the rest)")
    parser.set_defaults(num_envs=1)
    add_settings(parser, SETTINGS, "These override the preset; 'none' unsets one.")


def add_settings(
    parser: argparse.ArgumentParser, settings: dict[str, dataclasses.Field], description: str
) -> None:
    group = parser.add_argument_group("settings", description)
    for name, field in settings.items():
        kind, extra = field.metadata["kind"], Plain()
        if kind is bool:
            extra["action"] = argparse.BooleanOptionalAction
        elif kind is str:
            extra.update(choices=field.metadata["options"], type=spelled)
        else:
            extra.update(
                type=number if kind is float else integer_or_none,
                metavar="X" if kind is float else "N",
            )
        group.add_argument(
            flag(name), default=argparse.SUPPRESS, help=field.metadata["doc"], **extra
        )


def given_settings(args: argparse.Namespace, settings: Collection[str] = SETTINGS) -> Plain:
    return {name: value for name, value in vars(args).items() if name in settings}


def read_problem(args: argparse.Namespace) -> AnyEnvironment:
    names = "bins", "samples", "horizon", "ignore", "workers"
    binning = {name: getattr(args, name) for name in names}
    if args.bounds:
        binning["bounds"] = {int(k) if k.isdigit() else k: pair for k, pair in args.bounds}
    binning = {name: value for name, value in binning.items() if value is not None}
    return environment(args.domain, dict(args.option), binning)


def read_experiment(args: argparse.Namespace) -> tuple[AnyEnvironment, Preset]:
    """The environment, and the preset with the flags applied."""
    env = as_in_the_paper(read_problem(args))
    steps = None if args.steps is None else whole("steps", args.steps)
    chosen = preset(args.domain, args.preset, method=args.method, steps=steps)

    changes = given_settings(args)
    taken = fields_of(Agent) | fields_of(
        METHODS["ifdd" if args.method == "random" else args.method]
    )
    for name in changes.keys() - taken.keys():
        raise ValueError(f"the method {args.method} does not take {flag(name)}")
    if changes.get("temperature") is not None:
        if "epsilon" in changes:
            raise ValueError("--temperature explores in place of --epsilon; give one of them")
        changes.setdefault("final_epsilon", None)
    episodes = chosen.eval_episodes if args.eval_episodes is None else args.eval_episodes
    if changes.get("trace_decay", 0) is None:
        changes.setdefault("trace_length", None)
    agent = chosen.agent.replace(**changes)
    return env, dataclasses.replace(chosen, agent=agent, eval_episodes=episodes)


def keys_of(seed: int, seeds: int) -> jax.Array:
    """The keys of `--seed` and `--seeds`. More seeds add keys, and keep the first ones."""
    key = jax.random.key(whole("seed", seed, 0, 2**31 - 1))
    return jax.random.split(key, whole("seeds", seeds, 1, MAX_SEEDS))
