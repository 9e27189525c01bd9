"""What `ifdd bench` times. Each function returns the columns of one row."""

import os
import subprocess
import sys
import tempfile
import time

import jax
import numpy as np

from ..._backend.pytrees import select
from ...adapters.gym import GymEnvironment
from ...algorithms.fit.fit import fit
from ...algorithms.paper.agent import Agent
from ...algorithms.paper.functional import RECORDS, functional
from ...algorithms.paper.learner import Learner
from ...algorithms.paper.train import train
from ...algorithms.paper.tuning import quietly
from ...algorithms.solve.solve import solve
from ...analysis.recording import record
from ...envs.base import Environment, EnvState
from ...experience.python_envs import AnyEnvironment
from ...results.run import Run
from ...settings import Plain
from ..cli import flags
from .problems import RandomLog

BARE_STEPS, BARE_SECONDS = 50_000, 2


def _bare_speed(env: GymEnvironment) -> float:
    """Steps a second of random actions, with nothing around the environment."""
    bare, generator = env.make(), np.random.default_rng(0)
    actions = [env.actions[a] for a in generator.integers(env.num_actions, size=BARE_STEPS)]
    bare.reset(seed=0)
    began = time.perf_counter()
    for taken, action in enumerate(actions, 1):
        _, _, terminated, truncated, _ = bare.step(action)
        if terminated or truncated:
            bare.reset()
        if taken % 500 == 0 and time.perf_counter() - began > BARE_SECONDS:
            break
    return taken / (time.perf_counter() - began)


def _columns(run: Run, env: AnyEnvironment) -> Plain:
    speed = len(run.returns) * run.real_steps["learning"] / run.seconds.train
    bare = {"of bare": speed / _bare_speed(env)} if isinstance(env, GymEnvironment) else {}
    return {
        "steps/s": speed,
        **bare,
        "compile s": round(run.seconds.compile, 1),
        "device s": round(run.seconds.device, 2),
        "host s": round(run.seconds.host, 2),
        "features": round(run.feature_counts.mean()),
    }


def _protocol(case: Plain) -> Plain:
    given = {name: case[name] for name in ("steps", "num_envs") if case[name]}
    return given | {"keys": flags.keys_of(0, case["seeds"]), "checkpoints": 1, "eval_episodes": 0}


def of_train(env: AnyEnvironment, agent: Agent, case: Plain) -> Plain:
    with quietly():
        run = train(env, agent, **_protocol(case))
    book = "dictionary" if agent.features.on_host else "model.table.dictionary"
    candidates = round(run.arrays[f"{book}.candidates"].mean())
    return _columns(run, env) | {"candidates": candidates, "full": int(run.full.sum())}


def of_solve(env: AnyEnvironment, agent: Agent, case: Plain) -> Plain:
    """With no model, since planning takes its time by other steps than those that are counted."""
    run = solve(env, model=False, max_features=case["max_features"], **_protocol(case))
    return _columns(run, env)


def of_fit(env: AnyEnvironment | RandomLog, agent: Agent, case: Plain) -> Plain:
    """From a DataFrame of random steps to the estimates."""
    rows = case["steps"]
    log = env.table(rows) if isinstance(env, RandomLog) else record(env, steps=rows)
    began = time.perf_counter()
    run = fit(log, env.discount, max_features=case["max_features"])
    seconds, features = time.perf_counter() - began, int(run.feature_counts[0, -1])
    return {"steps/s": rows / seconds, "seconds": round(seconds, 1), "features": features}


def of_simplify(env: AnyEnvironment, agent: Agent, case: Plain) -> Plain:
    """The first tree of a process, with its compiling, for the policy of `solve`."""
    policy, began = solve(env, model=False, **_protocol(case)).policy(), time.perf_counter()
    tree = policy.simplify(env, progress=False)
    seconds, row = time.perf_counter() - began, next(x for x in tree.sizes if x["chosen"])
    found = {"seconds": round(seconds, 1)} | {k: row[k] for k in ("leaves", "return", "lost")}
    return {"steps/s": tree.real_steps / seconds} | found


def of_command(env: AnyEnvironment, agent: Agent, case: Plain, command: str = "train") -> Plain:
    """The whole process of a command, with empty caches and then with warm ones."""
    seconds = []
    with tempfile.TemporaryDirectory() as folder:
        caches = dict.fromkeys(["JAX_COMPILATION_CACHE_DIR", "NUMBA_CACHE_DIR"], folder)
        for out in "cold", "warm":
            words = [sys.executable, "-m", "ifdd_jax", command, case["domain"]]
            words += [f"--{name}={case[name]}" for name in ("seeds", "steps")]
            words += [f"--out={os.path.join(folder, out)}"]
            began = time.perf_counter()
            done = subprocess.run(words, env=os.environ | caches, capture_output=True)
            seconds.append(round(time.perf_counter() - began, 1))
            if done.returncode:
                raise ValueError(done.stderr.decode(errors="replace").splitlines()[-1])
    speed = case["seeds"] * case["steps"] / seconds[1]
    return {"steps/s": speed, "cold s": seconds[0], "warm s": seconds[1]}


def of_learner(env: Environment, agent: Agent, case: Plain) -> Plain:
    """A user's loop, environment included: one jitted step, `act` and `update` a transition."""

    @jax.jit
    def move(state: EnvState, orders: jax.Array) -> tuple:
        t, action, restart = orders
        key = jax.random.fold_in(jax.random.key(0), t)
        after, reward, terminated = env.step(key, state, action)
        after = jax.numpy.where(restart > 0, env.reset(key), after)
        parts = reward[None], terminated[None], env.observe(after), env.legal_actions(after)
        return after, jax.numpy.concatenate(parts, dtype=np.float32)

    def step(t: int, state: EnvState, action: int, restart: bool) -> tuple:
        state, seen = move(state, np.array([t, action, restart], np.int32))
        seen, split = np.asarray(seen), 2 + len(env.variables)
        return state, seen[0], bool(seen[1]), seen[2:split], seen[split:]

    learner = Learner(env.variables, env.num_actions, agent.replace(discount=env.discount))
    state, age, warm_up, began = env.reset(jax.random.key(0)), 0, 1000, time.perf_counter()
    for t in range(warm_up + case["steps"]):
        if t == warm_up:
            compiled, began = time.perf_counter() - began, time.perf_counter()
        if age == 0:
            state, _, _, obs, legal = step(2 * t, state, 0, True)
            action = learner.act(obs, legal)
        state, reward, terminated, after, legal = step(2 * t + 1, state, action, False)
        then, truncated = None if terminated else learner.act(after, legal), age + 1 == env.horizon
        learner.update(obs, action, reward, after, then, terminated, truncated, legal)
        obs, action, age = after, then, 0 if terminated or truncated else age + 1  # type: ignore[assignment]
    speed = case["steps"] / (time.perf_counter() - began)
    return {"steps/s": speed, "compile s": round(compiled, 1), "features": len(learner.weights)}


def of_scan(env: Environment, agent: Agent, case: Plain) -> Plain:
    """A user's `scan` over the pure functions, and then `train`, which publishes as often."""
    agent = agent.replace(discount=env.discount, every=RECORDS if agent.features.on_host else 1)
    learner = functional(env.variables, env.num_actions, agent, steps=case["steps"])

    def start(key: jax.Array) -> tuple:
        state, now = learner.init(key), env.reset(key)
        return state, now, learner.act(state, key, env.observe(now), env.legal_actions(now)), 0

    def step(carry: tuple, keys: jax.Array) -> tuple[tuple, None]:
        state, now, action, age = carry
        then, reward, terminated = env.step(keys[0], now, action)
        ended = terminated | (age + 1 == env.horizon)
        then = select(ended, env.reset(keys[1]), then)  # A time limit counts as an end.
        coming = learner.act(state, keys[2], env.observe(then), env.legal_actions(then))
        given = env.observe(now), action, reward, env.observe(then), coming, ended
        return (learner.update(state, *given)[0], then, coming, (age + 1) * ~ended), None

    def steps(carry: tuple, key: jax.Array) -> tuple:
        return jax.lax.scan(step, carry, jax.random.split(key, (RECORDS, 3)))[0]

    scan, turns = jax.jit(jax.vmap(steps), donate_argnums=0), max(1, case["steps"] // RECORDS)
    carry, began = jax.jit(jax.vmap(start))(flags.keys_of(0, case["seeds"])), 0.0
    for turn in range(turns + 2):
        began = time.perf_counter() if turn == 2 else began  # Two turns compile.
        state, *rest = scan(carry, flags.keys_of(turn, case["seeds"]))
        carry = jax.block_until_ready((learner.discover(state), *rest))
    speed = case["seeds"] * turns * RECORDS / (time.perf_counter() - began)
    return {"steps/s": speed, "of train": speed / of_train(env, agent, case)["steps/s"]}
