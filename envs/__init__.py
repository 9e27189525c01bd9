"""The paper's four domains and three more as pure JAX functions, and the contract for your own."""

from .base import Environment, Range, Variable
from .blocksworld import BlocksWorld
from .depot import Depot
from .inventory import Inventory
from .objects import Objects, Relation
from .pendulum import Pendulum
from .rescue import Rescue, RescueInParts
from .surveillance import Surveillance, SurveillanceInParts
from .sysadmin import SysAdmin

if __name__ != "ifdd_jax.envs":
    # A second import under another name would make a second copy of every class.
    raise ImportError("import this package as ifdd_jax.envs")

__all__ = [
    "DOMAINS",
    "BlocksWorld",
    "Depot",
    "Environment",
    "Inventory",
    "Objects",
    "Pendulum",
    "Range",
    "Relation",
    "Rescue",
    "Surveillance",
    "SysAdmin",
    "Variable",
    "make",
]

DOMAINS: dict[str, type[Environment]] = {
    "pendulum": Pendulum,
    "blocksworld": BlocksWorld,
    "surveillance": Surveillance,
    "rescue": Rescue,
    "inventory": Inventory,
    "sysadmin": SysAdmin,
}
IN_PARTS: dict[str, type[Environment]] = {
    "depot": Depot,
    "surveillance": SurveillanceInParts,
    "rescue": RescueInParts,
}
NAMES = tuple(DOMAINS | IN_PARTS)


def make(name: str, *, parts: bool = False, **options: object) -> Environment:
    """Build one of the domains by name; `options` go to its constructor.

    With `parts`, surveillance and rescue have their action in parts, as the depot always does.
    """
    if name not in NAMES:
        raise ValueError(f"unknown domain {name!r}; choose from {', '.join(NAMES)}")
    if parts and name not in IN_PARTS:
        raise ValueError(f"{name} has no parts; only {', '.join(IN_PARTS)} do")
    return (IN_PARTS if parts or name not in DOMAINS else DOMAINS)[name](**options)
