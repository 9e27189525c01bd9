"""The paper's four domains and two more as pure JAX functions, and the contract for your own."""

from .base import Environment, Variable
from .blocksworld import BlocksWorld
from .inventory import Inventory
from .pendulum import Pendulum
from .rescue import Rescue
from .surveillance import Surveillance
from .sysadmin import SysAdmin

if __name__ != "ifdd_jax.envs":
    # A second import under another name would make a second copy of every class.
    raise ImportError("import this package as ifdd_jax.envs")

__all__ = [
    "DOMAINS",
    "BlocksWorld",
    "Environment",
    "Inventory",
    "Pendulum",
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


def make(name: str, **options: object) -> Environment:
    """Build one of the domains by name; `options` go to its constructor."""
    if name not in DOMAINS:
        raise ValueError(f"unknown domain {name!r}; choose from {', '.join(DOMAINS)}")
    return DOMAINS[name](**options)
