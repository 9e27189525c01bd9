"""`ifdd explain`: read a saved policy, and hand it over as a file, a tree or a page."""

import argparse
import functools
from pathlib import Path
from typing import Any, cast

import jax.numpy as jnp
import numpy as np

from ... import envs
from ..._backend.pytrees import lane
from ...algorithms.offline.result import FittedRun
from ...experience.in_parts import with_heads_of
from ...experience.python_envs import AnyEnvironment
from ...loading import load
from ...results.policy import Policy, Tree
from ...results.priority import PriorityRule
from ...results.run import Run
from ...spaces.observations import INVALID
from ...spaces.problem import Rows
from ...spaces.standalone import number_of
from . import flags
from .folder import FILES
from .targets import environment, saved_domain, saved_environment


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("path", type=Path, help="a folder of results, or a saved run, learner or policy")
    add("--seed", type=flags.integer, help="from 0 (default: 0; the best if a file is written)")
    add("--top", type=flags.integer, default=15, help="how many features to list (default: 15)")
    add(
        "--state",
        nargs="+",
        default=[],
        metavar="VALUE",
        help="the state to explain: a value for each variable, or NAME=VALUE for those that differ "
        "from the one in which training ended",
    )
    add("--model", action="store_true", help="print the run's model of the problem, and no more")
    add("--problem", help="the environment, as for `ifdd solve`, if it is one of your own")
    flags.add_options(parser)
    add = parser.add_argument_group("handing over").add_argument
    add("--check", action="store_true", help="say how far the result can be trusted")
    add("--simplify", action="store_true", help="make a tree; --save and --export then write it")
    add(
        "--leaves",
        type=flags.integer,
        help="the tree's most leaves (default: few that lose little)",
    )
    add("--steps", type=flags.integer, help="the most real steps that the tree's search may take")
    add("--save", type=Path, metavar="FILE.npz", help="write the policy alone, for ifdd.load")
    add("--export", type=Path, metavar="FILE.py", help="write the policy as plain Python")
    add("--html", type=Path, metavar="FILE.html", help="write one page about the policy")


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
        space, number = policy.problem.observations, names.index(name)
        variable, as_number = space.variables[number], number_of(value)
        is_text = (
            as_number is None or (value in (variable.labels or ())) or space.unseen is not None
        )
        in_units = bool(space.pieces) or not value.lstrip("-").isdigit()  # as in `predict`
        obs[number], known = space.cell(number, value if is_text else as_number, in_units)
        if obs[number] == INVALID or not (known or variable.edges):
            labels = ", ".join(map(variable.label, range(min(12, variable.size))))
            options = "numbers" if variable.is_binned else labels + ", …" * (variable.size > 12)
            raise ValueError(f"--state has {value!r} for {name}, whose values are {options}")
    return obs


def _show_state(args: argparse.Namespace, policy: Policy, run: Run | None, seed: int) -> None:
    last = np.full(len(policy.variables), -1)
    for name in ("model.traces.obs", "view.obs", "log.obs") if run else ():
        if run and name in run.arrays:
            last = np.array(run.arrays[name][seed]).reshape(-1, len(policy.problem.sizes))[
                0, : len(last)
            ]
    obs, legal = _observation(policy, args.state, last), cast(Any, None)
    domain = saved_domain(policy.problem)
    is_observed = not isinstance(domain, envs.Pendulum) and (obs >= 0).all()
    if domain and is_observed:
        seen: Any = with_heads_of(policy.problem.actions, domain)
        state = jnp.asarray(obs)
        legal = (
            functools.partial(seen._masks_at, state) if policy.parts else seen.legal_actions(state)
        )
    pairs = zip(policy.variables, obs.tolist(), strict=True)
    print(
        "\nIn the state",
        *(
            f"{v.name}={v.label(x) if x >= 0 else 'missing'}"
            for v, x in pairs
            if x >= 0 or v.missing
        ),
    )
    actor = policy.actor()
    if not policy.is_linear:
        values = np.asarray(policy.problem.observations.values(obs[None]))
        rows = Rows(obs[None], policy.problem.actions.legal_by_number(legal), ())
        print(policy.reasons(lane(policy.decide(obs[None], rows)[0], 0), values, args.top))
        return
    if policy.has_memory:
        actor.act(obs, legal)
        print("as the first of an episode,", end=" ")
    print("the best actions" + ("" if legal is not None else ", legal or not,") + " are worth:")
    print(actor.explain(obs, legal, actions=3).to_text())


def _refuse_overwriting(args: argparse.Namespace) -> None:
    kept = [args.path / name for name in FILES] if args.path.is_dir() else [args.path]
    for path in filter(None, (args.save, args.export, args.html)):
        if path.resolve() in map(Path.resolve, kept):
            raise ValueError(f"{path} would replace another file of this command; rename it")
        kept.append(path)


def run(args: argparse.Namespace) -> None:
    saved, simplify = load(args.path), args.simplify or args.leaves is not None
    run, handing = saved if isinstance(saved, Run) else None, args.save or args.export or args.html
    _refuse_overwriting(args)
    seed = args.seed or 0
    if run and args.seed is None and (handing or simplify or args.check) and len(run.returns) > 1:
        seed = run.best_seed if run.request["eval_episodes"] else 0
        print(
            f"Seed {seed} of {len(run.returns)}" + ", the best" * bool(run.request["eval_episodes"])
        )
    if args.model:
        if (model := run.model_of(seed) if run else None) is None:
            raise ValueError(f"{args.path} holds no model; give --model to ifdd solve or ifdd fit")
        print(model)
        return
    policy = run.policy(seed) if run else saved if isinstance(saved, Policy) else saved.policy()
    if args.problem:
        env: AnyEnvironment | None = environment(args.problem, dict(args.option), {})
    else:
        env = saved_environment(policy.problem, args.path, dict(args.option))
    has_states = env is not None or isinstance(saved, FittedRun)
    if not has_states and (simplify or args.check):
        raise ValueError(
            f"this needs the environment, which {args.path} does not hold; give --problem, or "
            "for a registered one, each --option that it learned with"
        )

    if isinstance(policy, Tree | PriorityRule):
        print(policy)
    elif not (handing or simplify or args.check):
        if has_states:
            print(f"The features that change the most decisions, of {len(policy.weights):,}:")
            print(policy.rank_features(env, top=args.top).to_text() + "\n")
        print(f"The features with the largest effect, of {len(policy.weights):,}:")
        print(policy.describe(args.top).to_text())
    if args.state or (run and policy.is_linear and not (handing or simplify or args.check)):
        _show_state(args, policy, run, seed)
    checks = None
    if (args.check or args.html) and env is not None:
        print(checks := run.check(env, seed=seed) if run else policy.check(env))
    elif args.check:
        print(saved)
    short = policy
    if simplify or (args.html and has_states and not isinstance(policy, Tree | PriorityRule)):
        print(short := policy.simplify(env, leaves=args.leaves, steps=args.steps))
    handed, tree = short if simplify else policy, short if isinstance(short, Tree) else None
    for path, write in (args.export, handed.export), (args.save, handed.save):
        if path:
            write(path)
            print(f"Wrote {path}")
    if args.html:
        from . import page  # Matplotlib is slow to import.

        facts = page.Facts(args.path.resolve().name, policy, run, seed, env, checks, tree)
        page.write(args.html, facts, has_states, args.top)
        print(f"Wrote {args.html}")
