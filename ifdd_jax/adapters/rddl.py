"""RDDL (Sanner, 2010), the language of the planning competitions, compiled by pyRDDLGym-jax."""

import contextlib
import functools
import io
import itertools
import math
import os
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from .._backend.keys import typed
from ..envs.base import MAX_ACTIONS, EnvState, Range, Stepped, Variable, whole
from ..envs.objects import Objects, Relation
from ..experience.in_parts import legal_jointly
from ..saving.archive import PathLike
from ..settings import Plain
from ..spaces.actions import ActionSpace
from ..spaces.parts import Part, PartsSpace
from .compiled import CompiledAdapter
from .entries import ByVariable, Space

Theirs = Any
"""A model, an expression or a compiler of pyRDDLGym."""
MOST_SLOTS = 8  # concurrent actions that are chosen one after another, among all
NOOP = "noop"


def _path(domain: PathLike, instance: PathLike | int) -> tuple[Path, Path]:
    if os.path.isfile(domain):
        if not os.path.isfile(str(instance)):
            raise ValueError(f"the domain is a file, so the instance must be one, not {instance!r}")
        return Path(domain), Path(str(instance))
    from rddlrepository.core.manager import RDDLRepoManager

    manager = RDDLRepoManager()
    if domain not in (known := manager.list_problems()):
        alike = [name for name in known if str(domain).lower()[:6] in name.lower()] or known[:8]
        raise ValueError(
            f"{domain!r} is no file, and none of rddlrepository's, such as {', '.join(alike)}"
        )
    problem = manager.get_problem(domain)
    if os.path.isfile(str(instance)):
        return Path(problem.get_domain()), Path(str(instance))
    if str(instance) not in (known := problem.list_instances()):
        raise ValueError(f"{domain} has no instance {instance!r}; choose from {', '.join(known)}")
    return Path(problem.get_domain()), Path(problem.get_instance(str(instance)))


def _compiled(domain: Path, instance: Path) -> Theirs:
    from pyRDDLGym.core.compiler.model import RDDLLiftedModel
    from pyRDDLGym.core.parser.parser import RDDLParser
    from pyRDDLGym.core.parser.reader import RDDLReader
    from pyRDDLGym_jax.core.compiler import JaxRDDLCompiler

    parser, wide = RDDLParser(lexer=None, verbose=False), bool(jax.config.jax_enable_x64)  # type: ignore[attr-defined]
    try:
        parser.build()
        model = RDDLLiftedModel(parser.parse(RDDLReader(str(domain), str(instance)).rddltxt))
        compiler = JaxRDDLCompiler(model, use64bit=wide)  # It would change that setting.
        compiler.compile()
    except (SyntaxError, ValueError, TypeError, NotImplementedError) as error:
        raise ValueError(f"pyRDDLGym cannot read {domain} with {instance}: {error}") from None
    return compiler


def _factors(expression: Theirs) -> Iterator[Theirs]:
    if expression.etype[0] == "boolean" and expression.etype[1] in "^&":
        for inner in expression.args:
            yield from _factors(inner)
    else:
        yield expression


def _guards(expression: Theirs, action: str, beside: Sequence[Theirs] = ()) -> Iterator[set[str]]:
    """For each mention of an action: the fluents of its arguments that it is conjoined with."""
    if isinstance(expression, list | tuple):
        for inner in expression:
            yield from _guards(inner, action)
    elif getattr(expression, "etype", [""])[0] == "pvar":
        name, arguments = expression.args
        if name == action:
            yield {x.args[0] for x in beside if x.etype[0] == "pvar" and x.args[1] == arguments}
    elif hasattr(expression, "etype"):
        if len(factors := list(_factors(expression))) == 1:
            yield from _guards(expression.args, action)
        for factor in factors if len(factors) > 1 else ():
            yield from _guards(factor, action, factors)


def _effective(compiler: Theirs, action: str) -> np.ndarray:
    """The groundings of an action, without those that a non-fluent bars from any effect."""
    model, values = compiler.rddl, compiler.init_values
    everything = [[x for _, x in model.cpfs.values()], model.reward, model.preconditions]
    kept, guards = np.ones(np.size(values[action]), bool), list(_guards(everything, action))
    for name in set.intersection(*guards or [set()]) & model.non_fluents.keys():
        if model.variable_params[name] == model.variable_params[action]:
            kept &= np.ravel(values[name]) != 0
    return np.flatnonzero(kept)


def _space(compiler: Theirs, fluent: str) -> Space:
    from gymnasium import spaces

    model, shape = compiler.rddl, np.shape(compiler.init_values[fluent])
    if (kind := model.variable_ranges[fluent]) not in ("int", "real"):
        size = 2 if kind == "bool" else len(model.type_to_objects[kind])
        return spaces.MultiDiscrete(np.full(shape, size)) if shape else spaces.Discrete(size)
    low, high = (np.broadcast_to(x, shape) for x in compiler.constraints.bounds[fluent])
    return spaces.Box(low.astype(float), high.astype(float), shape, np.float64)


class RDDLEnvironment(CompiledAdapter):
    """What `from_rddl` returns. Its state is `(fluents,)`, with an array for each by name.

    With one action a step, that is one choice among `action_names`. A few concurrent ones are as
    many parts with those choices. Otherwise each grounding of an action is a part.
    """

    def __init__(self, compiler: Theirs, discount: float | None, binning: Plain) -> None:
        from gymnasium import spaces

        model = self._model = compiler.rddl
        if model.observ_fluents:
            raise ValueError(f"{model.domain_name} is partially observed; take its MDP version")
        self._compiler, self.id = compiler, f"{model.domain_name}:{model.instance_name}"
        self._first, self._fixed = compiler.split_fluent_nonfluent(compiler.init_values)
        self.horizon = whole("the instance's horizon", model.horizon)
        own = model.discount if model.discount < 1 else max(0.5, 1 - 2 / self.horizon)
        self.discount = float(own) if discount is None else discount
        self._kept = {name: _effective(compiler, name) for name in model.action_fluents}
        self._ground = [
            model.variable_groundings[x][i] for x, kept in self._kept.items() for i in kept
        ]
        self._limit = min(model.max_allowed_actions, len(self._ground))
        are_flags = all(model.variable_ranges[name] == "bool" for name in self._kept)
        self._has_slots = are_flags and (
            self._limit == 1 or self._limit < min(len(self._ground), MOST_SLOTS + 1)
        )
        self._choose_among(self._action_space())
        self.action_names, self._dependent = self._actions.names, self._is_masked
        self._amounts = [False] * len(self._actions.parts or ())
        states = [(name, _space(compiler, name)) for name in model.state_fluents]
        names = [x for name in model.state_fluents for x in model.variable_groundings[name]]
        self._read(spaces.Dict(states), names=names, **binning)
        self.variables = self.encoder.variables

    def _parts(self) -> Iterator[Part]:
        names = iter(self._ground)
        for fluent, kept in self._kept.items():
            space, kind = _space(self._compiler, fluent), self._model.variable_ranges[fluent]
            for i in kept:
                if kind in ("int", "real"):
                    bounds = space.low.flat[i], space.high.flat[i]
                    yield Part.of(Range(next(names), *bounds, integer=kind == "int"))
                else:
                    yield Part.of(
                        Variable(
                            next(names),
                            np.ravel(getattr(space, "nvec", 0) if space.shape else space.n)[0],
                        )
                    )

    def _action_space(self) -> ActionSpace:
        if not self._has_slots:
            return ActionSpace.autoregressively(PartsSpace.in_one_array(list(self._parts())))
        count = whole("the number of actions", 1 + len(self._ground), 1, MAX_ACTIONS)
        if self._limit <= 1:
            return ActionSpace([NOOP, *self._ground])
        slots = (Variable(f"action{k}", count, [NOOP, *self._ground]) for k in range(self._limit))
        return ActionSpace.autoregressively(PartsSpace.in_one_array(list(map(Part.of, slots))))

    @property
    def _is_masked(self) -> bool:
        is_limited = self._has_slots or self._limit < len(self._ground)
        return bool(self._model.preconditions or (self._actions.parts and is_limited))

    @functools.cached_property
    def _defaults(self) -> np.ndarray:
        """[grounding]"""
        each = (np.ravel(self._first[name])[kept] for name, kept in self._kept.items())
        return np.concatenate([np.zeros(0), *each], dtype=np.float32)

    def _values(self, taken: jax.Array) -> jax.Array:
        """[grounding], from the values of all parts, or from the choices of all slots."""
        if not self._has_slots:
            return taken.astype(jnp.float32)
        numbers = np.arange(1, len(self._ground) + 1, dtype=np.int32)
        return jnp.where(
            (taken.reshape(-1, 1) == numbers[None]).any(0), 1 - self._defaults, self._defaults
        )

    def _fluents(self, state: EnvState, values: jax.Array) -> Plain:
        found, ends = self._first | state[0], np.cumsum([len(x) for x in self._kept.values()])
        for (name, kept), own in zip(
            self._kept.items(), jnp.split(values, ends[:-1]), strict=False
        ):
            default = jnp.asarray(self._first[name])
            own = own.astype(default.dtype)
            flat = own if len(kept) == default.size else default.ravel().at[kept].set(own)
            found[name] = flat.reshape(default.shape)
        return found

    def _hold(self, conditions: Sequence, fluents: Plain) -> jax.Array:
        key = typed(np.zeros(2, np.uint32))  # Conditions draw nothing.
        given = fluents, self._fixed, self._compiler.model_aux["params"], key
        return jnp.array([condition(*given)[0] for condition in conditions], bool)

    def _allows(self, state: EnvState, values: jax.Array) -> jax.Array:
        is_few = (values != self._defaults).sum() <= self._limit
        return is_few & self._hold(self._compiler.preconditions, self._fluents(state, values)).all()

    def reset(self, key: jax.Array) -> EnvState:
        return ({name: jnp.asarray(self._first[name]) for name in self._model.state_fluents},)

    def step(self, key: jax.Array, state: EnvState, action: jax.Array) -> Stepped:
        compiler, parts = self._compiler, self._actions.parts
        values = self._values(jnp.asarray(parts.of_choice(action) if parts else action))
        if self._is_masked and not self._has_slots:  # An amount between levels may be illegal.
            values = jnp.where(self._allows(state, values), values, self._defaults)
        now, given = self._fluents(state, values), (self._fixed, compiler.model_aux["params"])
        for name in itertools.chain(*compiler.levels.values()):
            now[name], key, *_ = compiler.cpfs[name](now, *given, key)
        reward = compiler.reward(now, *given, key)[0]
        after = {k: now[self._model.next_state[k]].astype(x.dtype) for k, x in state[0].items()}
        return (after,), jnp.float32(reward), self._hold(compiler.terminations, now | after).any()

    def _open(self, state: EnvState, chosen: jax.Array) -> jax.Array:
        """bool[level]: what the next slot may add to those `chosen`."""
        levels = np.arange(1 + len(self._ground), dtype=np.int32)
        found = (levels == 0) | (chosen[:, None] != levels[None]).all(0)
        if self._model.preconditions:
            found &= jax.vmap(lambda x: self._allows(state, self._values(jnp.append(chosen, x))))(
                levels
            )
        return found | ((levels == 0) & ~found.any())

    def _masks_at(self, state: EnvState, chosen: jax.Array) -> jax.Array:
        parts = self._actions.parts
        assert parts
        if self._has_slots or not self._is_masked:
            return parts.exists & (
                self._open(state, chosen)[None] if self._has_slots else jnp.bool_(True)
            )
        table = jnp.array([np.resize(x.values, max(parts.sizes)) for x in parts.parts], jnp.float32)
        values = jnp.where(chosen < 0, self._defaults, table[np.arange(len(parts)), chosen])
        turn = jnp.argmax(chosen < 0)  # The later parts are taken to do nothing.
        found = jax.vmap(lambda x: self._allows(state, values.at[turn].set(x)))(table[turn])
        found &= jnp.asarray(parts.exists)[turn]
        return parts.exists & (
            (np.arange(len(parts)) != turn)[:, None] | (found | ~found.any())[None]
        )

    def legal_actions(self, state: EnvState) -> jax.Array:
        if self._actions.parts and not self._action_shape:
            masks = functools.partial(self._masks_at, state)
            return legal_jointly(self._actions.parts, masks, self._dependent)
        if self._action_shape or not self._is_masked:
            return jnp.ones(self.num_actions, bool)
        return self._open(state, jnp.zeros(0, jnp.int32))

    @functools.cached_property
    def objects(self) -> list[Objects | Relation]:
        """A type for the arguments of each fluent, and as relations what non-fluents link."""
        return list(_declared(self._model, self._compiler.init_values, self._kept))


def _declared(
    model: Theirs, values: Plain, kept: dict[str, np.ndarray]
) -> Iterator[Objects | Relation]:
    signs = {
        name: tuple(model.variable_params[name]) for name in values if name in model.variable_params
    }
    members = dict[tuple, np.ndarray]()  # for each kind of arguments, the groundings that matter
    for name in (*model.state_fluents, *kept):
        if sign := signs[name]:
            own = kept.get(name, np.arange(np.size(values[name])))
            members[sign] = np.union1d(members.get(sign, own), own)
    members = {sign: own for sign, own in members.items() if len(own)}

    def of_kind(fluents: Sequence[str], sign: tuple) -> list[str]:
        return [name for name in fluents if signs[name] == sign]

    for sign, own in members.items():
        grounded = {
            x: [model.variable_groundings[x][i] for i in own]
            for x in of_kind(list(signs), sign)
            if x in model.variable_groundings
        }
        names = list(itertools.product(*(model.type_to_objects[x] for x in sign)))
        yield Objects(
            ",".join(sign),
            {name: grounded[name] for name in of_kind(model.state_fluents, sign)},
            {
                name: grounded[name]
                for name in of_kind(list(kept), sign)
                if len(kept[name]) == len(own)
            },
            {name: np.ravel(values[name])[own] for name in of_kind(model.non_fluents, sign)},
            [",".join(names[i]) for i in own],
        )
        shape = [len(model.type_to_objects[x]) for x in sign]
        for place, (kind, index) in enumerate(zip(sign, np.unravel_index(own, shape), strict=True)):
            if len(sign) > 1 and (kind,) in members:
                links = np.argwhere(index[:, None] == members[kind,])
                yield Relation(
                    f"{kind} {place + 1} of {','.join(sign)}", links, ",".join(sign), kind
                )
    for (a, rows), (b, columns) in itertools.product(members.items(), repeat=2):
        for name in of_kind(model.non_fluents, a + b):
            if model.variable_ranges[name] == "bool" and a + b not in members:
                count = math.prod(len(model.type_to_objects[x]) for x in a)
                links = np.argwhere(np.reshape(values[name], (count, -1))[np.ix_(rows, columns)])
                yield Relation(name, links, ",".join(a), ",".join(b))


def from_rddl(
    domain: PathLike,
    instance: PathLike | int,
    *,
    discount: float | None = None,
    **binning: ByVariable,
) -> RDDLEnvironment:
    """Open a problem that is written in RDDL. It runs compiled, and declares its objects.

    Args:
        domain: a name in `rddlrepository`, such as "SysAdmin_MDP_ippc2011", or a file.
        instance: its name or number there, or a file.
        discount: γ. By default the instance's, or if that is 1, 1 − 2/horizon.
        binning: as for `from_gymnasium`, where some fluents are numbers.

    Returns:
        A JAX environment, whose variables and actions have pyRDDLGym's names.
    """
    try:
        # The parser prints its own grammar's warnings, and the compiler those of its imports.
        with contextlib.redirect_stderr(io.StringIO()), warnings.catch_warnings(action="ignore"):
            compiler = _compiled(*_path(domain, instance))
    except ModuleNotFoundError as error:
        raise ValueError(f"RDDL needs {error.name}: install the extra `rddl`") from None
    return RDDLEnvironment(compiler, discount, binning)
