"""Name what is wrong with an environment."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from .base import (
    MAX_ACTIONS,
    MAX_OBJECT_VARIABLES,
    MAX_VARIABLES,
    Environment,
    Variable,
    as_variables,
    declared_parts,
    real,
    whole,
)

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
    parts = declared_parts(env)
    for name in ("variables", "actions" if parts else "num_actions", "horizon", "discount"):
        if not hasattr(env, name):
            raise ValueError(f"the environment {type(env).__name__} has no `{name}`")
    whole("num_actions", 1 if parts else env.num_actions, 1, MAX_ACTIONS)
    whole("horizon", env.horizon)
    real("discount", env.discount, 0, 1)
    names = getattr(env, "action_names", None)
    if not parts and names is not None and len(names) != env.num_actions:
        raise ValueError(f"action_names has {len(names)} names for {env.num_actions} actions")
    is_wide = hasattr(env.variables, "__len__") and len(env.variables) > MAX_VARIABLES
    has_objects = is_wide and getattr(getattr(env, "_declared", env), "objects", None)
    return as_variables(env.variables, MAX_OBJECT_VARIABLES if has_objects else MAX_VARIABLES)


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


def action_shape(env: object) -> jax.ShapeDtypeStruct:
    """Of the numbers that the learners choose."""
    return jax.ShapeDtypeStruct(getattr(env, "_action_shape", ()), jnp.int32)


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
    result = _trace("step", env.step, key, state, action_shape(env))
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
    if getattr(env, "_action_shape", ()):
        _trace("legal_actions", env._masks_at, state, action_shape(env))
    return variables
