"""From each earlier format to the next. A file is upgraded in memory, and stays as it is."""

import re

import numpy as np

from ..features.base import Snapshot
from ..settings import Plain
from ..spaces.privacy import digests, public

VERSION = 4

_INDEXES_OF_1 = {f"model.table.{name}" for name in ("roles", "line", "allowed", "up_to", "index")}


def _from_1(header: Plain, arrays: Snapshot) -> tuple[Plain, Snapshot]:
    """Version 1 also held the search indexes, and its absent variables added nothing to Q."""
    arrays = {name: array for name, array in arrays.items() if name not in _INDEXES_OF_1}
    if header["agent"]["features"]["type"] in ("Initial", "IFDD", "Random"):
        arrays["model.table.absent"] = np.zeros(arrays["model.table.count"].shape, np.float32)
    problem = header["problem"]
    if problem["environment"].get("type") in ("GymEnvironment", "GymnaxEnvironment"):
        header = header | {"problem": problem | {"interface": _interface(problem)}}
    return header, arrays


def _interface(problem: Plain) -> Plain:
    """Version 1 kept an adapter's own values only as labels, and its actions as their names."""

    def start(variable: Plain) -> list[int] | None:
        first = (variable["labels"] or ["0"])[0]
        return (
            None if variable.get("edges") else [int(first) if re.fullmatch(r"-?\d+", first) else 0]
        )

    parts = [[[i], [], start(variable)] for i, variable in enumerate(problem["variables"])]
    names = problem["action_names"]
    if not all(re.fullmatch(r"-?\d+|\[[-\d ]+\]", name) for name in names):
        return {"parts": parts}
    several = names[0].startswith("[")
    actions = [list(map(int, name.strip("[]").split())) if several else int(name) for name in names]
    return {"parts": parts, "actions": actions, "action_space": "Multi" * several + "Discrete"}


def _from_2(header: Plain, arrays: Snapshot) -> tuple[Plain, Snapshot]:
    """Version 3 only adds entries. Its number keeps an older release from overlooking them."""
    return header, arrays


def _from_3(header: Plain, arrays: Snapshot) -> tuple[Plain, Snapshot]:
    """Version 3 held all attributes and options of the environment in clear.

    Its policies and trees in parts were kinds of their own.
    """
    kind = {"policy in parts": "policy", "trees": "tree"}.get(header["kind"], header["kind"])
    facts = header["problem"]["environment"]
    header = header | {"kind": kind, "problem": header["problem"] | {"environment": public(facts)}}
    if header["kind"] == "run":
        fingerprint = digests(facts) | header["request"].get("fingerprint", {})
        header["request"] = header["request"] | {"fingerprint": fingerprint}
    return header, arrays


_UPGRADES = {1: _from_1, 2: _from_2, 3: _from_3}


def upgraded(header: Plain, arrays: Snapshot) -> tuple[Plain, Snapshot]:
    """A file's contents as the current version has them."""
    for version in range(header.get("version", VERSION), VERSION):
        header, arrays = _UPGRADES[version](header, arrays)
    return header | {"version": VERSION}, arrays
