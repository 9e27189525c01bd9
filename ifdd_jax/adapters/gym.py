"""Gymnasium's environments, stepped on the host."""

import contextlib
import copy
import functools
import importlib
import inspect
import itertools
import logging
import math
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, cast

import jax
import numpy as np

from .._backend.sending import packed
from .._backend.workers import RemoteVectorEnv, Workers
from ..envs.base import MAX_VARIABLES, whole
from ..envs.check import MASK_NAMES
from ..envs.objects import Declared
from ..experience.python_envs import PythonEnvironment, Step
from ..settings import Plain
from ..spaces import part_masks
from ..spaces.actions import ActionSpace, within
from ..spaces.forms import Observation, flat_values
from ..spaces.masks import KEYS, MaskOption
from ..spaces.parts import PartsSpace
from . import horizons, probing, proposals
from .adapter import Adapter, action_space, amounts_of
from .entries import ByVariable, kind_of

if TYPE_CHECKING:
    from gymnasium import Env, spaces
    from gymnasium.envs.registration import EnvSpec

MAX_WORKERS = 256
RESETS, TEXT_STEPS = 20, 200  # in which a text must be the same, to be left out
LINK_STEPS = 20  # and in which links must be, to be a relation
_NUMBER = int, float
_OLD_API = "as in Gymnasium, and not in the old Gym"


def _arguments(function: Callable) -> int:
    """How many it needs, or would take as `chosen`."""
    given = inspect.signature(function).parameters.values()
    return sum(
        x.name == "chosen" or (x.default is x.empty and x.kind <= x.POSITIONAL_OR_KEYWORD)
        for x in given
    )


class _Instance:
    """One Gymnasium environment, whose every answer is checked."""

    def __init__(self, adapter: "GymEnvironment", env: "Env") -> None:
        self.adapter, self.env, option = adapter, env, adapter._mask
        self.keys = () if option is False else (option,) if isinstance(option, str) else KEYS
        names = (name for name in self.keys if name in MASK_NAMES or option == name)
        self.has_parts = bool(adapter._actions.parts)
        self.action_space: spaces.Space | None = env.action_space
        self.attributes = [name for name in names if env.has_wrapper_attr(name)]

    def given(self, observation: Observation, info: Mapping) -> tuple[str, Observation]:
        """Where the legal actions are, and they: maybe as a function of the parts chosen so far."""
        option, has_parts = self.adapter._mask, self.has_parts
        if callable(option):
            waits = has_parts and _arguments(option) > 1
            return "from mask=", functools.partial(option, self.env) if waits else option(self.env)
        for name in self.keys if info else ():
            if (found := info.get(name)) is not None:
                return name, found
        for name in self.adapter._mask_keys:  # Its shape is fixed, so it lists no actions.
            return f"mask {name}", observation[name]
        for name in self.attributes:
            found = self.env.get_wrapper_attr(name)
            if has_parts and callable(found) and _arguments(found) == 1:
                return name, found
            try:
                found = found() if callable(found) else found
            except TypeError as error:
                raise ValueError(
                    f"{name}() cannot be called ({error}); give mask=, a function from the "
                    "environment to its legal actions, or mask=False"
                ) from error
            if found is not None:
                return name, found
        if option is None and info:
            self.adapter._masks.refuse_suspects(info, "info")
        elif option:
            raise ValueError(f"mask={option!r} is not in info, the observation or the environment")
        return "", None

    def legal(self, observation: Observation, info: Mapping) -> bytes:
        flags, self._given = self.adapter._masks.of_state(*self.given(observation, info))
        return flags

    def masks(self, chosen: np.ndarray) -> np.ndarray:
        assert self.adapter._actions.parts
        return np.asarray(part_masks.by_part(self.adapter._actions.parts, self._given, chosen))

    def begin(self, seed: int) -> tuple[Observation, Mapping]:
        try:
            result = self.env.reset(seed=seed)
        except TypeError as error:
            if "seed" not in str(error) and "options" not in str(error):
                raise
            raise ValueError(f"reset must take seed= and options=, {_OLD_API}") from error
        if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], Mapping)):
            raise ValueError(f"reset must return (observation, info), {_OLD_API}")
        return result

    def move(self, action: float | list) -> tuple[Observation, float, bool, bool, Mapping]:
        if isinstance(action, list | float):
            own = cast(PartsSpace, self.adapter._actions.parts).of_choice(np.array(action))
        else:
            own = self.adapter.actions[action]
        space = self.env.action_space
        if self.adapter._actions.kind == "Box":  # Its bounds may follow the state.
            own = within(own, space)
        elif space is not self.action_space and not space.contains(own):
            raise ValueError(
                f"the action space has changed to {space}, which lacks the action {own!r}; keep it "
                "fixed, and give the legal actions as action_mask in info"
            )
        result = self.env.step(
            own
            if isinstance(own, int)
            else jax.tree.map(copy.copy, own)
            if isinstance(own, tuple | dict)
            else own.copy()
        )
        if len(result) != 5:
            raise ValueError(
                f"step must return (observation, reward, terminated, truncated, info), {_OLD_API}"
            )
        observation, given, terminated, truncated, info = result
        reward = given if isinstance(given, _NUMBER) else np.asarray(given).squeeze().tolist()
        if not isinstance(reward, _NUMBER) or not math.isfinite(reward):
            raise ValueError(
                f"the environment gave the reward {given!r}; it must be a finite number"
            )
        return observation, float(reward), bool(terminated), bool(truncated), info

    def _check_texts(self) -> None:
        for key, text in self.adapter._texts.items():
            if self.observation[key] != text:
                raise ValueError(
                    f"{key!r} was left out as always {text!r}, and is now "
                    f"{self.observation[key]!r}; turn it into a number, or give ignore=[{key!r}]"
                )

    def reset(self, seed: int) -> Step:
        (self.observation, info), self.has_terminated = self.begin(seed), False
        self._check_texts()
        codes, clipped = self.encoded(self.observation)
        self.seen = Step(codes, self.legal(self.observation, info), clipped)
        return self.seen

    def step(self, action: float | list) -> Step:
        self.observation, reward, terminated, truncated, info = self.move(action)
        self.has_terminated = terminated
        if terminated:
            return Step(*self.seen[:3], reward, True, truncated)
        self._check_texts()
        codes, clipped = self.encoded(self.observation)
        self.seen = Step(
            codes, self.legal(self.observation, info), clipped, reward, False, truncated
        )
        return self.seen

    @functools.cached_property
    def encoded(self) -> Callable[[Observation], tuple[list[int], list[bool]]]:
        return self.adapter.encoder._listed

    def values(self) -> np.ndarray:
        space, codes = self.adapter.encoder, self.seen.codes
        try:
            codes = self.encoded(self.observation)[0] if self.has_terminated else codes
        except (ValueError, TypeError, LookupError):  # A last observation may be anything.
            return np.full(len(space.sizes), np.nan)
        if not space.pieces:
            return np.array(codes)
        return np.where(space.in_units, flat_values(space.pieces, self.observation), codes)

    def episode(
        self, seed: int, generator: np.random.Generator, repeat: float
    ) -> Iterator[tuple[Observation, float]]:
        """The observations of a random policy, each with the reward before it.

        The policy repeats its action with the chance `repeat`.
        """
        (observation, info), reward, action = self.begin(seed), 0.0, cast(int | list[int], -1)
        self.action_space = None  # Each action is checked, since the space may change in place.
        for _ in range(int(self.adapter.horizon)):
            yield observation, reward
            if not len(legal := np.flatnonzero(list(self.legal(observation, info)))):
                raise ValueError("the action mask allows no action, although the episode goes on")
            free = (
                self._given is None and action != -1
                if isinstance(action, list)
                else action in legal
            )
            if not (repeat and free and generator.random() < repeat):
                action = self.adapter._actions.at_random(legal, self._given, generator)
            observation, reward, terminated, truncated, info = self.move(action)
            if terminated or truncated:
                break

    def walk(self, seed: int, repeat: float = 0.0) -> Iterator[tuple[Observation, float]]:
        """Episodes without end, of which every other one repeats actions."""
        generator, steps = np.random.default_rng(seed), seed << 20
        for count in itertools.count():
            for seen in self.episode(steps, generator, repeat * (count % 2)):
                yield seen
                steps += 1

    def first_steps(self, _: None) -> str:
        return probing.first_steps(self.adapter._walk, self.env)

    def close(self) -> None:
        self.env.close()


class GymEnvironment(Adapter, PythonEnvironment):  # type: ignore[override]
    """What `from_gymnasium` returns. `actions[a]` is Gymnasium's form of the learner's action a."""

    def __init__(
        self,
        source: "Env | Callable[[], Env]",
        horizon: int | None,
        discount: float,
        mask: MaskOption,
        binning: Plain,
        workers: int = 0,
        objects: Declared | None = None,
    ) -> None:
        from gymnasium import registry
        from gymnasium.spaces import Dict

        workers = whole("workers", workers, 0, MAX_WORKERS)
        original = None if callable(source) else source
        self.make = source if callable(source) else probing.copier(source)
        probing.check_kind(env := self.make())
        self.id = env.spec.id if env.spec else type(env.unwrapped).__name__
        self.options = env.spec.kwargs if env.spec else {}
        declared = horizons.declared(env) if horizon is None else whole("horizon", horizon)
        self.horizon = declared or horizons.DEFAULT
        self.discount = discount
        spec = env.spec and registry.get(env.spec.id)
        self._aim = (spec.max_episode_steps, spec.reward_threshold) if spec else (0, None)
        self._choose_among(own := action_space(env.action_space))
        self.action_names, self._mask, self._amounts = own.names, mask, amounts_of(env.action_space)
        if (names := getattr(env.unwrapped, "action_names", None)) is not None:
            self._name_actions(list(names))
        space, self._mask_keys, self._texts = env.observation_space, list[str](), dict[str, str]()
        if isinstance(space, Dict) and mask is not False:  # A mask is no variable.
            self._mask_keys = self._masks.keys_in(space.spaces, mask)
            space = Dict(
                [(k, part) for k, part in space.spaces.items() if k not in self._mask_keys]
            )
        env.close()
        self._fingerprint = probing.probe(self._new, self._walk, original)
        if not declared:
            self.horizon = horizons.found(self._episode)
        if self._aim[0] is None and horizon in (None, horizons.DEFAULT):
            self._aim = self.horizon, self._aim[1]
        links = {}
        if "encode" not in binning and proposals.may_have_links(space):
            links = proposals.fixed_links(space, seen := self._some_observations())
            space = proposals.graph_as_dict(space, seen) if kind_of(space) == "Graph" else space
        if isinstance(space, Dict) and "encode" not in binning:
            given = binning.get("ignore", [])
            given = [given] if isinstance(given, str | int) else list(given)
            self._texts = self._constant_texts(space, given)
            large = [
                k
                for k, (count, _) in links.items()
                if k in space.spaces and count**2 > MAX_VARIABLES
            ]
            if ignored := given + list(self._texts) + large:
                binning = binning | {"ignore": ignored}
        self._read(space, **binning)
        pieces = self._entries.pieces if self._entries else ()
        self._arrangements = proposals.proposed(pieces, self._actions, links)
        if objects is not None:
            self._arrangements = [objects] if objects else []
        if workers:
            packed(self)  # Refuse now what cannot be sent.
            self._workers = Workers(workers)

    @property
    def objects(self) -> Declared:
        """Those that were given, or else what its spaces suggest."""
        return self._arrangements[0] if self._arrangements else []

    def _some_observations(self) -> list[Observation]:
        """Of many starts, and of some steps."""
        with contextlib.closing(self.open()) as instance:
            starts = (instance.begin(seed)[0] for seed in range(RESETS))
            steps = (x for x, _ in itertools.islice(instance.walk(0), LINK_STEPS))
            return [copy.deepcopy(x) for x in itertools.chain(starts, steps)]

    def _walk(self, env: "Env", seed: int) -> Iterator[object]:
        return _Instance(self, env).walk(seed)

    def _episode(self, seed: int, repeat: float) -> Iterator[object]:
        unlimited = copy.copy(self)
        unlimited.horizon = horizons.LONGEST + 1
        with contextlib.closing(unlimited.open()) as instance:
            yield from instance.episode(seed, np.random.default_rng(seed), repeat)

    def _vet(self, workers: Workers) -> None:
        """A worker imports modules afresh, so it lacks what this process has changed in them."""
        if "caveat" in self.fingerprint:  # It does not repeat its steps here either.
            return
        with contextlib.closing(RemoteVectorEnv(lambda _: self.open(), 1, workers)) as vector_env:
            (there,) = vector_env.each(_Instance.first_steps, [(0, None)])
        with contextlib.closing(self.open()) as instance:
            if instance.first_steps(None) != there:
                raise ValueError(
                    "the environment takes other steps in a worker, which imports its modules "
                    "afresh; set it up in the function that builds it, or leave workers out"
                )

    def _constant_texts(self, space: "spaces.Dict", given: list) -> dict[str, str]:
        """The entries of the observation that are texts, and the same in every step."""
        if not (keys := [k for k, x in space.items() if x.shape is None and k not in given]):
            return {}
        with contextlib.closing(self.open()) as instance:
            first = instance.begin(0)[0]
            texts = {key: first[key] for key in keys if isinstance(first[key], str)}
            starts = (instance.begin(seed)[0] for seed in range(1, RESETS))
            steps = (x for x, _ in itertools.islice(instance.walk(0), TEXT_STEPS))
            for seen in itertools.chain(starts, steps) if texts else ():
                texts = {key: text for key, text in texts.items() if seen[key] == text}
        for key, text in texts.items():
            logging.getLogger("ifdd_jax").warning(
                f"{key!r} is left out, since it is always {text!r}"
            )
        return texts

    def _choose_among(self, actions: ActionSpace) -> None:
        super()._choose_among(actions)
        self._masks, self.actions = actions.masks, actions.each_for_a_simulator()

    def _first_mask(self) -> tuple[str, Observation]:
        with contextlib.closing(self.open()) as instance:
            return instance.given(*instance.begin(0))

    @functools.cached_property
    def _is_masked(self) -> bool:
        return self._first_mask()[1] is not None

    @functools.cached_property
    def _dependent(self) -> bool:
        """Whether a part's mask may depend on the earlier parts, as a joint mask's does."""
        if not (parts := self._actions.parts):
            return False
        return part_masks.depends_on_chosen(parts, self._masks.as_mask(*self._first_mask()))

    @property
    def reward_threshold(self) -> float | None:
        """The return at which its authors call it solved, unless its time limit was changed."""
        return self._aim[1] if self.horizon == self._aim[0] else None

    @property
    def fingerprint(self) -> Plain:
        return self._fingerprint

    def _new(self) -> "Env":
        env = self.make()
        for layer in horizons.time_limits(env):
            layer._max_episode_steps = int(self.horizon)
        return env

    def _sample(self, count: int, repeat: float = 0.0) -> list[Observation]:
        instance = self.open()
        seen = [copy.deepcopy(x) for x, _ in itertools.islice(instance.walk(0, repeat), count)]
        instance.close()
        return seen

    def open(self) -> _Instance:
        return _Instance(self, self._new())


def from_gymnasium(
    env: "str | EnvSpec | Env | Callable[[], Env]",
    *,
    options: Plain | None = None,
    horizon: int | None = None,
    discount: float = 0.99,
    mask: MaskOption = None,
    workers: int = 0,
    objects: Declared | None = None,
    **binning: ByVariable,
) -> GymEnvironment:
    """Adapt a Gymnasium environment.

    Args:
        env: an ID, a function that makes an environment, or an environment to copy.
        options: for `gymnasium.make`, with an ID.
        horizon: the time limit; by default the environment's own, or 1,000 if it does not end.
        discount: γ.
        mask: where the legal actions are, if not in a usual place: a key or an attribute by name,
            or a function of the environment. False allows every action.
        workers: so many fresh processes step it, with the same results; by default, this one does.
        objects: an `Objects` for each type, and any `Relation`. By default those that its spaces
            suggest; `[]` says that it has none.
        binning: `bins`, `bounds`, `samples` and `names` as for `Discretizer`, where `samples` may
            also be a number of random steps. Or `encode`, your own function from an observation
            to one integer for each of `variables`. `action_names` are for printing, and
            `ignore` lists variables or entries of the observation to leave out.

    Returns:
        An environment for `solve`, `train`, `record` and the methods of a policy.

    Example:
        >>> import ifdd_jax as ifdd
        >>> env = ifdd.from_gymnasium("Blackjack-v1", names=["sum", "dealer", "ace"])
        >>> [(variable.name, variable.size) for variable in env.variables]
        [('sum', 32), ('dealer', 11), ('ace', 2)]
    """
    import gymnasium

    register_gymnasium()
    if not isinstance(env, str | gymnasium.envs.registration.EnvSpec):
        if options:
            raise ValueError("options go to gymnasium.make, so they need an ID, not an environment")
        return GymEnvironment(env, horizon, discount, mask, binning, workers, objects)
    if horizon is not None and (options or {}).get("max_episode_steps", horizon) != horizon:
        raise ValueError("horizon and the option max_episode_steps differ; give one of them")

    if str(env).startswith(("MiniGrid-", "BabyAI-")):
        importlib.import_module("minigrid")  # It registers them.
    if str(env).startswith("ifdd_jax/") and horizon is None:
        horizon = (options or {}).get("horizon")

    wanted = env

    def make() -> "Env":
        nonlocal wanted
        limit: Plain = {} if horizon is None else {"max_episode_steps": whole("horizon", horizon)}
        try:  # Every answer is checked here already, with messages that name the variable.
            made = gymnasium.make(wanted, **{"disable_env_checker": True} | limit | (options or {}))
        except (gymnasium.error.Error, TypeError) as error:
            raise ValueError(f"Gymnasium cannot make {env!r}: {error}") from None
        if isinstance(wanted, str) and made.unwrapped.spec:  # A worker's registry may lack the ID.
            wanted = gymnasium.registry.get(made.unwrapped.spec.id, wanted)
        return made

    return GymEnvironment(make, horizon, discount, mask, binning, workers, objects)


def register_gymnasium() -> None:
    """Register our domains, as `ifdd_jax/Pendulum-v0` and so on."""
    import gymnasium

    from ..envs import DOMAINS

    for name, domain in DOMAINS.items():
        if (env_id := f"ifdd_jax/{domain.__name__}-v0") not in gymnasium.registry:
            entry = "ifdd_jax.adapters.gym_domains:DomainEnv"
            limit = domain().horizon if name != "rescue" else None  # Rescue always terminates.
            gymnasium.register(env_id, entry, max_episode_steps=limit, kwargs={"domain": name})
