"""From a file, a dict or a Minari dataset to a table, with the row numbers that people see."""

import contextlib
import csv
import io
import itertools
import os
import re
from collections import Counter
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from ..._backend import memory
from ...spaces.forms import Observation, Piece
from ...spaces.standalone import folded

if TYPE_CHECKING:
    from pandas import DataFrame

MAX_ROWS, MAX_BYTES = 50_000_000, 8 << 30
HEAD_LINES = 50  # The header must be among these.
MISSING = ["", "NA", "N/A", "n/a", "#N/A", "nan", "NaN", "NULL", "null"]  # `None` may be an action.

Source = Any
"""A DataFrame, a dict of arrays, the path of a CSV or Parquet file, or a Minari dataset."""


def spread(name: str, value: Observation, rows: int | None = None) -> dict[str, np.ndarray]:
    """A column for each number of a batch of observations, such as `obs[0]` and `obs[1]`."""
    columns: dict[str, np.ndarray] = {}
    for path, leaf in jax.tree.leaves_with_path(value, lambda x: isinstance(x, list)):
        array = np.asarray(leaf)
        keys = tuple(key.key if hasattr(key, "key") else key.idx for key in path)
        names = Piece(keys if name == "obs" else (name, *keys), array.shape[1:], None).names
        columns |= dict(zip(names, array[:rows].reshape(-1, len(names)).T, strict=True))
    return columns


def _header(path: Path, lines: list[str], wanted: Collection[str]) -> tuple[int, str, list[str]]:
    """The line that names a reward, its separator and its names."""
    for number, line in enumerate(lines):
        for separator in ",;\t|":
            names = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
            if len(names) > 2 and any(folded(name) in wanted for name in names):
                return number, separator, names
    raise ValueError(
        f"{path} has no header with a column `{next(iter(wanted))}` in its first {HEAD_LINES} "
        "lines, between commas, semicolons or tabs; name the columns, or say which is the reward "
        "(--reward)"
    )


def _csv(path: Path, rewards: Collection[str], encoding: str, decimal: str | None) -> "DataFrame":
    import pandas

    try:
        with path.open(encoding=encoding) as file:
            lines = [line.rstrip("\n") for line in itertools.islice(file, 2000)]
        if "\0" in "".join(lines[:1]):
            raise UnicodeError
        first, separator, names = _header(path, lines[:HEAD_LINES], rewards)
        sample = "\n".join(lines[first + 1 :])
        cells = [c for row in csv.reader(io.StringIO(sample), delimiter=separator) for c in row]
        commas = [c for c in cells if re.fullmatch(r"\s*[-+]?\d+,\d+([eE][-+]?\d+)?\s*", c)]
        if decimal is None and commas and all(re.search(r",\d{3}\s*$", c) for c in commas):
            raise ValueError(
                f"{path} has {commas[0]!r}, whose comma may mark decimals or thousands; "
                "say which is the decimal mark (--decimal)"
            )
        grouped = [c for c in cells if re.fullmatch(r"\s*[-+]?\d{1,3}([.\s]\d{3})+(,\d+)?\s*", c)]
        if decimal is None and commas and grouped:
            raise ValueError(
                f"{path} has both {commas[0]!r} and {grouped[0]!r}; remove the separators of "
                "thousands, or if they are points, give --decimal ,"
            )
        frame = pandas.read_csv(
            path,
            sep=separator,
            decimal=decimal or ("," if commas else "."),
            thousands={",": ".", ".": ",", None: None}[decimal],
            encoding=encoding,
            skiprows=first + 1,
            header=None,
            names=range(len(names) + 1),  # one to spare, for a separator at the end of a line
            index_col=False,
            skip_blank_lines=False,
            skipinitialspace=True,
            keep_default_na=False,
            na_values=MISSING,
        )
    except (UnicodeError, LookupError):
        raise ValueError(
            f"{path} is not text in {encoding.removesuffix('-sig')}; save it as CSV in UTF-8, or "
            "name its encoding (--encoding cp1252, or utf-16)"
        ) from None
    except (pandas.errors.ParserError, csv.Error) as error:
        raise ValueError(f"{path} cannot be read as a table: {error}") from None
    frame.index += first + 2
    for line in frame.pop(len(names)).dropna().index[:1]:
        raise ValueError(f"line {line} of {path} has more values than the header has names")
    return frame.set_axis(names, axis=1).rename_axis("line")


def _minari(dataset: Source) -> dict[str, np.ndarray]:
    """An episode has one more observation than actions. That row only serves as a next state."""
    _refuse_beyond(dataset.total_steps)
    parts = []
    for episode in dataset.iterate_episodes():
        steps, ended = len(episode.rewards), bool(episode.terminations[-1])
        rows = np.minimum(np.arange(steps + (not ended)), steps - 1)
        columns = spread("obs", episode.observations, len(rows))
        columns |= {"episode": np.full(len(rows), episode.id), "reward": episode.rewards[rows]}
        columns |= {"action": episode.actions[rows], "terminated": episode.terminations[rows]}
        masks = {k: v[: len(rows)] for k, v in (episode.infos or {}).items() if k == "action_mask"}
        parts.append(columns | masks)
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def _from_arrays(arrays: Mapping, masks: Collection[str], actions: Collection[str]) -> "DataFrame":
    import pandas

    columns: dict[str, Any] = {}
    for name, value in arrays.items():
        if not isinstance(value, Mapping) and np.ndim(value) == 0:
            raise ValueError(f"the log's {name!r} is {value!r}; each entry must have a value a row")
        if not isinstance(value, Mapping) and np.ndim(value) == 1:
            columns[name] = value
        elif folded(name) in masks or folded(name) in actions:
            columns[name] = list(map(tuple, np.asarray(value).tolist()))
        else:
            plain = folded(name) in ("obs", "observation", "observations")
            nest = value if isinstance(value, Mapping) else np.asarray(value)
            columns |= spread("obs" if plain else str(name), nest)
    lengths = {name: len(column) for name, column in columns.items()}
    usual = Counter(lengths.values()).most_common(1)[0][0] if lengths else 0
    for name in (name for name in lengths if lengths[name] != usual):
        raise ValueError(f"the log's {name!r} has {lengths[name]:,} rows, and others {usual:,}")
    _refuse_beyond(usual)
    return pandas.DataFrame(
        {name: np.asarray(x) if hasattr(x, "shape") else x for name, x in columns.items()}
    )


def _refuse_beyond(rows: int) -> None:
    if rows > MAX_ROWS:
        raise ValueError(f"the log has {rows:,} rows, and the limit is {MAX_ROWS:,}; use fewer")


def _parquet(path: Path) -> "DataFrame":
    try:
        import pyarrow.parquet
    except ModuleNotFoundError:
        raise ValueError("reading Parquet needs pyarrow: pip install pyarrow") from None
    facts = pyarrow.parquet.read_metadata(path)
    _refuse_beyond(facts.num_rows)
    memory.require({"the rows of the log": 24 * facts.num_rows * facts.num_columns})
    return pyarrow.parquet.read_table(path).to_pandas()


def _open_minari(source: str) -> Source:
    try:
        import minari
    except ModuleNotFoundError:
        raise ValueError(
            f"{source} would be a Minari dataset: pip install 'minari[hdf5]'"
        ) from None
    if source.startswith("minari:"):
        return minari.load_dataset(source.removeprefix("minari:"), download=False)
    data = Path(source, "data")
    return minari.MinariDataset(data if data.is_dir() else source)


def table(
    source: Source,
    names: Mapping[str, Collection[str]],
    encoding: str | None = None,
    decimal: str | None = None,
) -> "DataFrame":
    """`names` has what the columns of each role may be called."""
    import pandas

    if decimal not in (None, ",", "."):
        raise ValueError(f"decimal must be ',' or '.', not {decimal!r}")
    if isinstance(source, str | os.PathLike):
        path = Path(source)
        if path.is_dir() or str(source).startswith("minari:"):
            source = _open_minari(str(source))
        elif (size := path.stat().st_size) > MAX_BYTES:
            raise ValueError(f"{path} has {size:,} bytes, and the limit is {MAX_BYTES:,}")
        elif path.suffix.lower() in (".parquet", ".pq"):
            source = _parquet(path)
        else:
            memory.require({"the rows of the log": 10 * size})
            frame = _csv(path, names["reward"], encoding or "utf-8-sig", decimal)
            _refuse_beyond(len(frame))
            return frame
    if hasattr(source, "iterate_episodes"):
        source = _minari(source)
    if isinstance(source, Mapping):
        source = _from_arrays(source, names["legal"], names["action"])
    if not isinstance(source, pandas.DataFrame):
        raise ValueError(
            "a log must be a DataFrame, a dict of arrays, a CSV or Parquet file or a Minari "
            f"dataset, not {type(source).__name__}"
        )
    _refuse_beyond(len(source))
    with contextlib.suppress(ValueError):  # A named index, such as the episode, is a column too.
        source = source.reset_index([name for name in source.index.names if name] or [])
    return source.reset_index(drop=True).rename_axis("row")
