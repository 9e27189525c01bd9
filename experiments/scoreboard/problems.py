"""The simulators of the scoreboard.

Settings may be chosen on the problems marked `tuning`. The others are only ever reported.
"""

import functools
import importlib.util
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ... import envs
from ...adapters.gym import from_gymnasium
from ...adapters.gymnax import from_gymnax
from ...experience.python_envs import AnyEnvironment
from ...experience.rollouts import Chooser, PolicyInput

if TYPE_CHECKING:
    from gymnasium import Env

FORCES = 5
SEPSIS = "icu_sepsis:Sepsis/ICU-Sepsis-v2"


class Entry(NamedTuple):
    make: Callable[[], AnyEnvironment]
    tuning: bool
    mark: str  # the optimum, or the best that others have published
    most: int = 1_000_000  # steps
    score: str = "returns"
    episodes: int = 200
    exact: Callable[[Chooser], float] | None = None  # in place of episodes
    package: str = "jax"  # what must be installed
    for_network: Callable[[], AnyEnvironment] | None = None  # if it cannot take the same


def _on_a_grid(name: str) -> AnyEnvironment:
    """With evenly spaced forces, since the network needs discrete actions."""
    import gymnasium

    def make() -> "Env":
        env = gymnasium.make(name, disable_env_checker=True)
        forces = np.linspace(env.action_space.low, env.action_space.high, FORCES)  # type: ignore[attr-defined]
        space: gymnasium.Space = gymnasium.spaces.Discrete(FORCES)
        return gymnasium.wrappers.TransformAction(env, forces.__getitem__, space)

    return from_gymnasium(make)


def _continuous(name: str, tuning: bool, mark: str) -> dict[str, Entry]:
    entry = _gym(functools.partial(from_gymnasium, name), tuning, mark, 100_000)
    return {name: entry._replace(for_network=functools.partial(_on_a_grid, name))}


@functools.cache
def sepsis() -> "Env":
    """ICU-Sepsis (Choudhary, Gupta and Thomas, 2024), which is built from MIMIC-III."""
    import gymnasium

    return gymnasium.make(SEPSIS).unwrapped


def admissible() -> np.ndarray:
    """bool[state, action] of ICU-Sepsis."""
    listed = sepsis().dynamics["admissible_actions"]  # type: ignore[attr-defined]
    return np.array([np.isin(np.arange(25), actions) for actions in listed])


def survival(chances: np.ndarray) -> float:
    """The exact value in ICU-Sepsis of the policy `chances[state, action]`."""
    model = sepsis().dynamics  # type: ignore[attr-defined]
    moves = np.einsum("sa,sat->st", chances, model["tx_mat"])
    pay = np.einsum("sa,sat,sat->s", chances, model["tx_mat"], model["r_mat"])
    values = np.zeros(len(pay))
    for _ in range(500):  # its time limit
        values = pay + moves @ values
    return float(model["d_0"] @ values)


def _survival_of(choose: Chooser) -> float:
    legal = admissible()
    states = PolicyInput(np.arange(len(legal), dtype=np.int32)[:, None], legal, lambda state: state)
    return survival(np.eye(25)[choose(states)])


def _domain(name: str, tuning: bool, mark: str, score: str = "returns") -> dict[str, Entry]:
    return {name: Entry(functools.partial(envs.make, name), tuning, mark, score=score)}


def _gymnax(name: str, tuning: bool, mark: str) -> dict[str, Entry]:
    make = functools.partial(from_gymnax, name)
    return {name: Entry(make, tuning, mark, episodes=100, package="gymnax")}


def _gym(make: Callable, tuning: bool, mark: str, most: int, package: str = "gymnasium") -> Entry:
    return Entry(make, tuning, mark, most, episodes=30, package=package)


PROBLEMS: dict[str, Entry] = {
    **_domain("blocksworld", True, "optimum 0.994"),
    **_domain("surveillance", True, "optimum 91.02", "discounted_returns"),
    **_domain("rescue", True, "optimum 19.93"),
    **_domain("sysadmin", True, "a good rule 1,007"),
    **_gymnax("CartPole-v1", True, "optimum 500"),
    **_gymnax("DeepSea-bsuite", True, "optimum 0.99"),
    "LunarLander-v3": _gym(
        lambda: from_gymnasium("LunarLander-v3"), True, "PPO 242 (1 M)", 100_000, "Box2D"
    ),
    **_continuous("Pendulum-v1", True, "TQC -151 (20,000)"),
    **_domain("inventory", True, "optimum 536.1"),
    **_gymnax("Acrobot-v1", True, "QR-DQN -69 (100,000)"),
    **_gymnax("MountainCar-v0", True, "DQN -101 (120,000)"),
    **_continuous("MountainCarContinuous-v0", True, "SAC 94.7 (50,000)"),
    **_domain("pendulum", False, "optimum 3,000", "lengths"),
    **_gymnax("Breakout-MinAtar", False, "PQN 70 (100 M)"),
    "DoorKey-5x5": _gym(
        lambda: from_gymnasium("MiniGrid-DoorKey-5x5-v0"),
        False,
        "PPO 0.96 (100,000)",
        100_000,
        "minigrid",
    ),
    "ICU-Sepsis": _gym(
        lambda: from_gymnasium(SEPSIS, discount=1, mask="admissible_actions"),
        True,
        "optimum 0.875; clinicians 0.78",
        100_000,
        "icu_sepsis",
    )._replace(exact=_survival_of),
}
QUICK = "surveillance", "rescue", "inventory", "CartPole-v1", "Acrobot-v1", "DeepSea-bsuite"


def require(packages: set[str]) -> None:
    for package in sorted(packages):
        if importlib.util.find_spec(package) is None:
            raise ValueError(f"the scoreboard needs {package}: install the extra `scoreboard`")
