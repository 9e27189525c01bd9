"""What tells the code of one run from that of another."""

import functools
import hashlib
from pathlib import Path

import jax

from .. import envs
from ..experience.outcome import Relay
from ..experience.python_envs import AnyEnvironment
from ..experience.simulator import Simulator
from ..settings import Plain
from ..spaces.privacy import digests
from ..spaces.problem import attributes_of


@functools.cache
def code_digest() -> str:
    """Of this library's source, and the version of JAX."""
    folders = Path(__file__).parent.parent, Path(envs.__file__).parent
    sources = sorted({path.read_bytes() for folder in folders for path in folder.rglob("*.py")})
    return hashlib.sha256(b"".join([jax.__version__.encode(), *sources])).hexdigest()[:12]


def fingerprint(env: AnyEnvironment, world: Simulator | Relay) -> Plain:
    """Digests by name. A resume compares those that both runs have."""
    found = digests(attributes_of(env))
    if not isinstance(world, Simulator):
        return found | getattr(env, "fingerprint", {})
    if not world.calls_python:  # Another JAX or library may trace the same environment differently.
        found[f"what it computes (in {code_digest()})"] = world.digest
    return found
