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


@functools.cache
def code_digest() -> str:
    """Of this library's source, and the version of JAX."""
    folders = Path(__file__).parent.parent, Path(envs.__file__).parent
    sources = sorted({path.read_bytes() for folder in folders for path in folder.rglob("*.py")})
    return hashlib.sha256(b"".join([jax.__version__.encode(), *sources])).hexdigest()[:12]


def fingerprint(env: AnyEnvironment, world: Simulator | Relay) -> Plain:
    """Facts by name. A resume compares those that both runs have."""
    if not isinstance(world, Simulator):
        return getattr(env, "fingerprint", {})
    # Another version of JAX or of this library may trace the same environment differently.
    return {} if world.calls_python else {f"what it computes (in {code_digest()})": world.digest}
