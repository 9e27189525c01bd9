"""From a file, a dict or a Minari dataset to a table with one value in each cell."""

import contextlib
import dataclasses
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from decimal import Decimal
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ..._backend import memory
from ...spaces.masks import KEYS
from ...spaces.standalone import folded
from . import columns
from .csv_files import csv_table
from .datasets import dataset_columns, open_dataset, spread
from .roles import OBSERVATIONS, Reading

if TYPE_CHECKING:
    from pandas import DataFrame, Series

MAX_ROWS, MAX_BYTES = 50_000_000, 8 << 30
PARQUET, COMPRESSED = (".parquet", ".pq"), (".gz", ".bz2", ".xz", ".zip", ".zst")

OPEN_BANDIT = "context", "position", "action", "reward", "pscore"  # what was logged of each round

Source = Any
"""A DataFrame, a dict of arrays, the path of a CSV or Parquet file, or a Minari dataset."""


def _refuse_beyond(rows: int) -> None:
    if rows > MAX_ROWS:
        raise ValueError(f"the log has over {MAX_ROWS:,} rows, which is the limit; use fewer")


def _apart(name: str, value: Source, reading: Reading) -> dict[str, Source]:
    """The columns of an entry whose rows may be vectors or dicts."""
    plain = folded(name) in OBSERVATIONS
    if isinstance(value, Mapping):
        masks = {
            key: list(map(tuple, np.asarray(value[key]).tolist()))
            for key in KEYS[:-1]
            if key in value
        }
        return (
            spread("obs" if plain else name, {k: x for k, x in value.items() if k not in masks})
            | masks
        )
    if (array := np.asarray(value)).ndim == 1 or (array[:1].size == 1 and not plain):
        return {name: array.reshape(-1)}
    if folded(name) in reading.names("action", "legal"):
        return {name: list(map(tuple, array.reshape(len(array), -1).tolist()))}
    return spread("obs" if plain else name, array)


def _from_arrays(arrays: Mapping, reading: Reading) -> "DataFrame":
    import pandas

    found: dict[str, Source] = {}
    if "n_rounds" in arrays and "n_actions" in arrays:
        arrays = {name: x for name, x in arrays.items() if name in OPEN_BANDIT and x is not None}
    for name, value in arrays.items():
        if str(name).startswith("metadata"):  # D4RL's are no columns.
            continue
        if (not isinstance(value, Mapping) and not hasattr(value, "__len__")) or isinstance(
            value, str
        ):
            raise ValueError(f"the log's {name!r} is {value!r}; each entry must have a value a row")
        is_cells = isinstance(value, list | tuple | pandas.Series | pandas.Categorical)
        parts = {name: value} if is_cells else _apart(str(name), value, reading)
        for twice in parts.keys() & found.keys():
            raise ValueError(f"the log has two columns named {twice!r}; rename one")
        found |= parts
    lengths = {name: len(column) for name, column in found.items()}
    usual = Counter(lengths.values()).most_common(1)[0][0] if lengths else 0
    for name in (name for name in lengths if lengths[name] != usual):
        raise ValueError(f"the log's {name!r} has {lengths[name]:,} rows, and others {usual:,}")
    _refuse_beyond(usual)
    return pandas.DataFrame({name: getattr(x, "array", x) for name, x in found.items()})


def _parquet(path: Path) -> "DataFrame":
    """One file, or a folder of partitions."""
    try:
        import pyarrow.dataset
    except ModuleNotFoundError:
        raise ValueError("reading Parquet needs pyarrow: pip install pyarrow") from None
    dataset = pyarrow.dataset.dataset(path, partitioning="hive")
    _refuse_beyond(rows := dataset.count_rows())
    memory.require({"the rows of the log": 24 * rows * len(dataset.schema)})
    return dataset.to_table().to_pandas()


def _opened(path: Path, reading: Reading) -> Source:
    is_dataset = any((folder / "metadata.json").exists() for folder in (path, path / "data"))
    parts = (x.suffix in PARQUET for x in path.rglob("*")) if not is_dataset else ()
    if path.suffix.lower() in PARQUET or any(parts):
        return _parquet(path)
    if path.is_dir():
        return open_dataset(str(path))
    if (size := path.stat().st_size) > MAX_BYTES:
        raise ValueError(f"{path} has {size:,} bytes, and the limit is {MAX_BYTES:,}")
    memory.require({"the rows of the log": size * (50 if path.suffix in COMPRESSED else 10)})
    return csv_table(path, reading, MAX_ROWS)


def _single_valued(name: str, column: "Series", reading: Reading) -> Iterable[tuple[str, "Series"]]:
    import pandas

    if isinstance(column.dtype, pandas.ArrowDtype):
        plain = column.array.__arrow_array__().to_pandas(date_as_object=False)
        column = plain.set_axis(column.index).rename(name)
    first = next(iter(column.dropna()[:1]), None) if column.dtype == object else None
    own = folded(name) in reading.names("ignore", "legal", "labels")
    if isinstance(first, Decimal) and not own and not columns.would_change([str(first)]):
        return [(name, pandas.to_numeric(column))]  # as SQL and Parquet give amounts of money
    if own or not isinstance(first, list | tuple | np.ndarray | Mapping):
        return [(name, column)]
    if isinstance(first, Mapping):
        table = pandas.DataFrame([cell if isinstance(cell, Mapping) else {} for cell in column])
        keys = {k: k if k in KEYS or folded(name) in OBSERVATIONS else f"{name}.{k}" for k in table}
        parts = (_single_valued(keys[k], table[k].set_axis(column.index), reading) for k in table)
        return [part for each in parts for part in each]
    sizes = np.array([np.size(cell) for cell in column])
    if folded(name) in reading.names("action") and sizes.max() > 1:
        return [(name, column)]
    if (sizes != np.size(first)).any():
        columns.refuse(
            column, sizes != np.size(first), f"{np.size(first)} values, as in other rows"
        )
    found = _apart(name, np.array(column.tolist()), reading)
    return [(key, pandas.Series(x, column.index)) for key, x in found.items()]


def _tidied(frame: "DataFrame", reading: Reading) -> "DataFrame":
    """Without empty rows and nameless empty columns, and with one name for each column."""
    import pandas

    def each() -> Iterator[tuple[str, "Series"]]:
        for i, given in enumerate(frame):
            name = " ".join(str(given).split())
            for key, column in _single_valued(name, frame.iloc[:, i].rename(name), reading):
                if key or column.notna().any():
                    yield key, columns.tidied(column)

    named = list(each())
    counts = Counter(folded(name) for name, _ in named)
    for name in (name for name, _ in named if counts[folded(name)] > 1):
        raise ValueError(f"the log has two columns named {name!r}; rename one")
    frame = pandas.DataFrame(dict(named), copy=False)
    empty = frame.isna().all(axis=1)
    return frame[~empty] if empty.any() else frame


def table(source: Source, reading: Reading) -> tuple["DataFrame", Reading]:
    """The table, and `reading` with what the source itself says of its columns."""
    import pandas

    if reading.decimal not in (None, ",", "."):
        raise ValueError(f"decimal must be ',' or '.', not {reading.decimal!r}")
    if is_path := isinstance(source, str | os.PathLike):
        is_id = str(source).startswith("minari:")
        source = open_dataset(str(source)) if is_id else _opened(Path(source), reading)
    if hasattr(source, "iterate_episodes"):
        _refuse_beyond(source.total_steps)
        source, roles = dataset_columns(source)
        observed = [name for name in source if name not in roles.values()]
        reading = dataclasses.replace(reading, keep=observed, **roles)  # type: ignore[arg-type]
    if isinstance(source, Mapping):
        source = _from_arrays(source, reading)
    if not isinstance(source, pandas.DataFrame):
        raise ValueError(
            "a log must be a DataFrame, a dict of arrays, a CSV or Parquet file or a Minari "
            f"dataset, not {type(source).__name__}"
        )
    _refuse_beyond(len(source))
    if not (is_path and source.index.name == "line"):
        with contextlib.suppress(
            ValueError
        ):  # A named index, such as the episode, is a column too.
            source = source.reset_index([name for name in source.index.names if name] or [])
        source = source.reset_index(drop=True).rename_axis("row")
    return _tidied(source, reading), reading
