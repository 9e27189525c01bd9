"""`ifdd explain`: the conjunctions that matter most, and one state's Q-values by feature."""

import argparse
from pathlib import Path

import jax.numpy as jnp
import numpy as np

from .. import envs
from ..loading import load
from ..results.policy import Policy
from ..results.run import Run
from . import flags


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("path", type=Path, help="a folder from `ifdd train`, or a saved run or learner")
    add("--seed", type=flags.integer, default=0, help="which seed of the run, from 0")
    add("--top", type=flags.integer, default=15, help="how many features to list (default: 15)")
    add(
        "--state",
        nargs="+",
        default=[],
        metavar="VALUE",
        help="the state to explain: a value for each variable, or NAME=VALUE for those that differ "
        "from the one in which training ended",
    )


def _observation(policy: Policy, words: list[str], default: np.ndarray) -> np.ndarray:
    names, obs = [variable.name for variable in policy.variables], default.copy()
    if words and not any("=" in word for word in words):
        values = " ".join(words).replace(",", " ").split()
        if len(values) != len(names):
            raise ValueError(
                f"--state has {len(values)} values, for the variables {', '.join(names)}"
            )
        words = [f"{name}={value}" for name, value in zip(names, values, strict=True)]
    for word in words:
        name, _, value = word.partition("=")
        if name not in names:
            raise ValueError(f"--state names {name!r}; the variables are {', '.join(names)}")
        variable = policy.variables[names.index(name)]
        # A name as it is printed wins over a position.
        known = {str(i): i for i in range(-1, variable.size)}
        known |= {label: i for i, label in enumerate(variable.labels or ())}
        if value not in known:
            options = f"0 to {variable.size - 1}" + (", or their labels" if variable.labels else "")
            raise ValueError(f"--state has {value!r} for {name}, whose values are {options}")
        obs[names.index(name)] = known[value]
    return obs


def _legal(policy: Policy, obs: np.ndarray) -> np.ndarray | None:
    """The mask of a state of our discrete domains, whose observation is the state."""
    facts = policy.problem.environment
    for domain in (envs.BlocksWorld, envs.Surveillance, envs.Rescue):
        if facts.get("type") == domain.__name__ and (obs >= 0).all():
            arguments = {name: facts[name] for name in domain.__dataclass_fields__ if name in facts}
            return np.asarray(domain(**arguments).legal_actions(jnp.asarray(obs)))
    return None


def run(args: argparse.Namespace) -> None:
    saved = load(args.path)
    is_run = isinstance(saved, Run)
    policy = saved.policy(args.seed) if is_run else saved.policy()
    last = saved.arrays["model.traces.obs"][args.seed, 0, 0] if is_run else None
    obs = _observation(
        policy, args.state, np.full(len(policy.variables), -1) if last is None else last
    )
    print(f"The features with the largest effect, of {len(policy.weights):,}:")
    print(policy.describe(args.top).to_text())
    if is_run or args.state:
        legal, pairs = _legal(policy, obs), zip(policy.variables, obs.tolist(), strict=True)
        print("\nIn the state", " ".join(f"{v.name}={v.label(x)}" for v, x in pairs if x >= 0))
        print("the best actions" + ("" if legal is not None else ", legal or not,") + " are worth:")
        print(policy.explain(obs, legal, actions=3).to_text())
