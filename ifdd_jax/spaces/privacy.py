"""What a file may say of an environment, whose attributes can be passwords or trade secrets.

A result keeps only the `public` facts. A run also has `digests` of all, for a resume to compare.
"""

import dataclasses
import functools
import hashlib
import json

from ..envs import DOMAINS, IN_PARTS
from ..settings import Plain

ROUNDS = 10_000  # of hashing, which make it slow to guess a password from its digest
ADAPTERS = "GymEnvironment", "GymnaxEnvironment", "WrappedGymnax", "RDDLEnvironment"


def public(facts: Plain) -> Plain:
    """Its type, time limit and discount, and what rebuilds a registered one or a domain of ours."""
    names = {"type", "horizon", "discount"}
    if facts.get("type") in ADAPTERS:
        names.add("id")
    for domain in (*DOMAINS.values(), *IN_PARTS.values()):
        fields = {field.name for field in dataclasses.fields(domain)}  # type: ignore[arg-type]
        if facts.get("type") == domain.__name__ and fields <= facts.keys():
            names |= fields
    return {name: value for name, value in facts.items() if name in names}


@functools.lru_cache(maxsize=1024)
def _digest(name: str, text: str) -> str:
    return hashlib.pbkdf2_hmac("sha256", text.encode(), name.encode(), ROUNDS, 4).hex()


def digests(facts: Plain) -> Plain:
    """One for each fact that is not public, by a name as a run's fingerprint has them."""
    shown = public(facts)
    return {
        f"{name} (an attribute)": _digest(name, json.dumps(value, sort_keys=True))
        for name, value in facts.items()
        if name not in shown
    }
