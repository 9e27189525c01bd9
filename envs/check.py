"""Name what is wrong with an environment."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from .base import MAX_ACTIONS, Environment, Variable, as_variables, real, whole

# What legal actions are usually called. Those with "mask" in them are never lists of actions.
MASK_NAMES = (
    *("legal_actions", "action_mask", "action_masks", "valid_action_mask", "legal_action_mask"),
    *("get_action_mask", "valid_actions", "legal_moves", "available_actions", "avail_actions"),
    *("get_legal_actions", "get_valid_actions", "get_avail_actions"),
)


def check_attributes(env: Any) -> tuple[Variable, ...]:
    """Check what an environment declares, and return its variables."""
    if isinstance(env, type | str):
        raise ValueError(f"env must be an instance, such as envs.make('pendulum'), not {env!r}")
    if hasattr(env, "action_space") and not hasattr(env, "variables"):
        raise ValueError("wrap this environment in ifdd.from_gymnasium or ifdd.from_gymnax first")
    for name in ("variables", "num_actions", "horizon", "discount"):
        if not hasattr(env, name):
            raise ValueError(f"the environment {type(env).__name__} has no `{name}`")
    whole("num_actions", env.num_actions, 1, MAX_ACTIONS)
    whole("horizon", env.horizon)
    real("discount", env.discount, 0, 1)
    names = getattr(env, "action_names", None)
    if names is not None and len(names) != env.num_actions:
        raise ValueError(f"action_names has {len(names)} names for {env.num_actions} actions")
    return as_variables(env.variables)


def _trace(name: str, function: Callable, *arguments: Any) -> Any:
    try:
        return jax.eval_shape(lambda *x: function(*x), *arguments)
    except NotImplementedError as error:
        raise ValueError(str(error)) from None
    except (jax.errors.JAXTypeError, jax.errors.JAXIndexError) as error:
        raise ValueError(
            f"{name} cannot be traced by JAX ({type(error).__name__}); use jax.numpy and jnp.where "
            "in place of NumPy and Python's `if`"
        ) from error


def _expect(name: str, value: Any, shape: tuple, kinds: str, wanted: str) -> None:
    if getattr(value, "shape", None) != shape or value.dtype.kind not in kinds:
        found = value
        if hasattr(value, "shape"):
            found = f"{value.dtype} with shape {value.shape}"
        raise ValueError(f"{name} must be {wanted} with shape {shape}, not {found}")


def check_shapes(env: Any) -> tuple[Variable, ...]:
    """Check an environment's functions by tracing them, which compiles nothing."""
    variables = check_attributes(env)
    for name in ("reset", "step", "observe", "legal_actions"):
        if not callable(getattr(env, name, None)):
            raise ValueError(
                f"the environment {type(env).__name__} has no method `{name}`; "
                "subclass ifdd_jax.envs.Environment"
            )
    if getattr(env.legal_actions, "__func__", None) is Environment.legal_actions:
        for name in filter(lambda name: hasattr(env, name), MASK_NAMES[1:]):
            raise ValueError(
                f"the environment has `{name}`, which would be ignored; give its legal actions as "
                "legal_actions(state)"
            )
    key = jax.eval_shape(lambda: jax.random.key(0, impl="threefry2x32"))
    state = _trace("reset", env.reset, key)
    result = _trace("step", env.step, key, state, jax.ShapeDtypeStruct((), jnp.int32))
    if not isinstance(result, tuple) or len(result) != 3:
        raise ValueError("step must return three things: (state, reward, terminated)")

    def layout(tree: Any) -> Any:
        return jax.tree.map(lambda x: f"{x.dtype}{list(x.shape)}", tree)

    if layout(result[0]) != layout(state):
        raise ValueError(
            f"step returns a state of {layout(result[0])}, but reset one of {layout(state)}; "
            "give them the same shape and dtype"
        )
    _expect("the reward", result[1], (), "fiub", "a number")
    _expect("terminated", result[2], (), "b", "a bool")
    obs, legal = (_trace(name, getattr(env, name), state) for name in ("observe", "legal_actions"))
    _expect("observe(state)", obs, (len(variables),), "iub", "one integer a variable,")
    _expect("legal_actions(state)", legal, (int(env.num_actions),), "b", "a bool mask")
    return variables


def check_episodes(env: Environment, episodes: int, steps: int) -> None:
    """Check the shapes, and then the values of random episodes."""
    variables = check_shapes(env)
    steps = min(steps, int(env.horizon))

    def step(carry: tuple, key: jax.Array) -> tuple:
        state, live = carry
        action_key, step_key = jax.random.split(key)
        legal = jnp.asarray(env.legal_actions(state))
        action = jax.random.categorical(action_key, jnp.where(legal, 0.0, -jnp.inf))
        after, reward, terminated = env.step(step_key, state, action.astype(jnp.int32))
        return (after, live & ~jnp.asarray(terminated)), (live, env.observe(state), legal, reward)

    def episode(key: jax.Array) -> tuple:
        keys = jax.random.split(key, steps + 1)
        return jax.lax.scan(step, (env.reset(keys[0]), jnp.bool_(True)), keys[1:])[1]

    keys = jax.random.split(jax.random.key(0, impl="threefry2x32"), episodes)
    live, *seen = jax.device_get(jax.jit(jax.vmap(episode))(keys))
    obs, legal, reward = (x[live] for x in seen)
    for variable, values in zip(variables, obs.astype(np.int64).T, strict=True):
        if len(outside := values[(values < -1) | (values >= variable.size)]):
            raise ValueError(
                f"observe gave {outside[0]} for {variable.name!r}, whose values are 0 to "
                f"{variable.size - 1}, or -1 for absent"
            )
    if not legal.any(axis=1).all():
        raise ValueError(
            f"legal_actions allows nothing at observation {obs[~legal.any(axis=1)][0].tolist()}, "
            "although the episode goes on; allow an action, or terminate"
        )
    if not np.isfinite(reward).all():
        raise ValueError(f"step gave the reward {reward[~np.isfinite(reward)][0]}; keep it finite")
