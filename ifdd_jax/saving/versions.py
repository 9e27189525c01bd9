"""From each earlier format to the next. A file is upgraded in memory, and stays as it is."""

from ..features.base import Snapshot
from ..settings import Plain

VERSION = 2

_INDEXES_OF_1 = {f"model.table.{name}" for name in ("roles", "line", "allowed", "up_to", "index")}


def _from_1(header: Plain, arrays: Snapshot) -> tuple[Plain, Snapshot]:
    """Version 1 also held the search indexes. Every other array has kept its name and meaning."""
    return header, {name: array for name, array in arrays.items() if name not in _INDEXES_OF_1}


_UPGRADES = {1: _from_1}


def upgraded(header: Plain, arrays: Snapshot) -> tuple[Plain, Snapshot]:
    """A file's contents as the current version has them."""
    for version in range(header.get("version", VERSION), VERSION):
        header, arrays = _UPGRADES[version](header, arrays)
    return header | {"version": VERSION}, arrays
