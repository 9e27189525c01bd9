"""The simulators of the scoreboard.

Settings may be chosen on the problems marked `tuning`. The others are only ever reported.
"""

import functools
import importlib.util
from collections.abc import Callable
from types import ModuleType
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ... import envs
from ...adapters.gym import GymEnvironment, from_gymnasium
from ...adapters.gymnax import from_gymnax
from ...experience.choosing import Chooser, PolicyInput
from ...experience.python_envs import AnyEnvironment

if TYPE_CHECKING:
    from gymnasium import Env

SEPSIS = "icu_sepsis:Sepsis/ICU-Sepsis-v2"


class Entry(NamedTuple):
    make: Callable[[], AnyEnvironment]
    tuning: bool
    mark: str = ""  # the optimum, a good rule, or the best that others have published
    most: int = 1_000_000  # steps
    score: str = "returns"
    episodes: int = 200
    exact: Callable[[Chooser], float] | None = None  # in place of episodes
    package: str = "jax"  # what must be installed
    in_python: Callable[[], GymEnvironment] | None = None  # for the rivals, if `make` is not that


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


def _simulators() -> ModuleType:
    from . import simulators  # It needs Gymnasium.

    return simulators


def _domain(name: str, tuning: bool, mark: str, score: str = "returns") -> dict[str, Entry]:
    def in_python() -> GymEnvironment:
        own = envs.make(name)
        given = f"ifdd_jax/{type(own).__name__}-v0"
        return from_gymnasium(given, horizon=own.horizon, discount=own.discount)

    make = functools.partial(envs.make, name)
    return {name: Entry(make, tuning, mark, score=score, in_python=in_python)}


def _gymnax(name: str, tuning: bool, mark: str = "") -> dict[str, Entry]:
    def in_python() -> GymEnvironment:
        return from_gymnasium(lambda: _simulators().of_gymnax(name), horizon=make().horizon)

    make = functools.partial(from_gymnax, name)
    return {name: Entry(make, tuning, mark, episodes=100, package="gymnax", in_python=in_python)}


def _gym(
    source: str | Callable[[], "Env"],
    tuning: bool,
    mark: str = "",
    package: str = "gymnasium",
    episodes: int = 100,
    **options: Any,
) -> Entry:
    make = functools.partial(from_gymnasium, source, **options)
    return Entry(make, tuning, mark, 100_000, episodes=episodes, package=package)


def _imported(package: str, name: str, tuning: bool, mark: str = "") -> dict[str, Entry]:
    """One that a package registers with Gymnasium."""
    return {name.removeprefix("popgym-"): _gym(f"{package}:{name}", tuning, mark, package)}


PROBLEMS: dict[str, Entry] = {
    **_gymnax("Catch-bsuite", False, "optimum 1"),
    **_gymnax("Reacher-misc", False),
    "CliffWalkingSlippery-v1": _gym("CliffWalkingSlippery-v1", False, horizon=200),
    "Dynamic-Obstacles-5x5": _gym("MiniGrid-Dynamic-Obstacles-5x5-v0", False, "", "minigrid"),
    **_imported("popgym", "popgym-HigherLowerEasy-v0", False),
    **_imported("popgym", "popgym-NoisyPositionOnlyCartPoleEasy-v0", False, "optimum 1"),
    **_imported("or_gymnasium", "PortfolioOpt-v0", False),
    **_imported("or_gymnasium", "VMPacking-v0", False),
    **_imported("or_gymnasium", "InvManagement-v1", True, "a rule 369"),
    **_imported("or_gymnasium", "Newsvendor-v0", True, "a rule 142,000"),
    "BinPacking-v0": _gym(lambda: _simulators().Packing(), True, "best fit -16.7", "or_gymnasium"),
    "Knapsack-v3": _gym(lambda: _simulators().knapsack(), True, "", "or_gymnasium"),
    "reactor": _gym(lambda: _simulators().reactor(), True, "", "pcgym", episodes=2),
    **_imported("popgym", "popgym-RepeatPreviousEasy-v0", True, "optimum 1"),
    "Taxi-v4": _gym("Taxi-v4", True, "optimum 7.9"),
    "2048": _gym(lambda: _simulators().Tiles(), True, "a rule 2,197", "pgx", horizon=5000),
    **_domain("blocksworld", True, "optimum 0.994"),
    **_domain("surveillance", True, "optimum 91.02", "discounted_returns"),
    **_domain("rescue", True, "optimum 19.93"),
    **_domain("sysadmin", True, "a good rule 1,007"),
    **_domain("inventory", True, "optimum 536.1"),
    **_domain("pendulum", True, "optimum 3,000", "lengths"),
    **_gymnax("CartPole-v1", True, "optimum 500"),
    **_gymnax("DeepSea-bsuite", True, "optimum 0.99"),
    **_gymnax("Acrobot-v1", True, "QR-DQN -69 (100,000)"),
    **_gymnax("MountainCar-v0", True, "DQN -101 (120,000)"),
    **_gymnax("Breakout-MinAtar", True, "PQN 70 (100 M)"),
    "LunarLander-v3": _gym("LunarLander-v3", True, "PPO 242 (1 M)", "Box2D", episodes=30),
    "Pendulum-v1": _gym("Pendulum-v1", True, "TQC -151 (20,000)", episodes=30),
    "MountainCarContinuous-v0": _gym(
        "MountainCarContinuous-v0", True, "SAC 94.7 (50,000)", episodes=30
    ),
    "DoorKey-5x5": _gym(
        "MiniGrid-DoorKey-5x5-v0", True, "PPO 0.96 (100,000)", "minigrid", episodes=30
    ),
    "ICU-Sepsis": _gym(
        SEPSIS,
        True,
        "optimum 0.875; clinicians 0.78",
        "icu_sepsis",
        discount=1,
        mask="admissible_actions",
    )._replace(exact=_survival_of),
}
QUICK = "surveillance", "rescue", "inventory", "CartPole-v1", "Acrobot-v1", "DeepSea-bsuite"


def require(packages: set[str]) -> None:
    for package in sorted(packages):
        if importlib.util.find_spec(package) is None:
            raise ValueError(f"the scoreboard needs {package}: install the extra `scoreboard`")
