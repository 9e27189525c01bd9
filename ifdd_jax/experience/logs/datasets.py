"""A Minari dataset as the columns of a log."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import jax
import numpy as np

from ...spaces.forms import Observation, Piece
from ...spaces.masks import KEYS

if TYPE_CHECKING:
    from gymnasium import Space
    from minari import MinariDataset


def spread(name: str, value: Observation, rows: int | None = None) -> dict[str, np.ndarray]:
    """A column for each number of a batch of observations, such as `obs[0]` and `obs[1]`."""
    columns: dict[str, np.ndarray] = {}
    for path, leaf in jax.tree.leaves_with_path(value, lambda x: isinstance(x, list)):
        array = np.asarray(leaf)
        keys = tuple(key.key if hasattr(key, "key") else key.idx for key in path)
        names = Piece(keys if name == "obs" else (name, *keys), array.shape[1:], None).names
        columns |= dict(zip(names, array[:rows].reshape(-1, len(names)).T, strict=True))
    return columns


def open_dataset(source: str) -> "MinariDataset":
    """From its folder, or from `minari:ID`."""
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


def _is_discrete(space: "Space") -> Observation:
    """An observation of flags, as a batch of one."""
    if parts := getattr(space, "spaces", None):
        return jax.tree.map(
            _is_discrete,
            dict(parts) if isinstance(parts, Mapping) else parts,
            is_leaf=lambda x: hasattr(x, "sample"),
        )
    return np.full((1, *(space.shape or ())), "Discrete" in type(space).__name__)


def dataset_columns(dataset: "MinariDataset") -> tuple[dict[str, object], dict[str, str]]:
    """The columns, and those of each role. An episode's last observation is only a next state."""
    import pandas

    parts, roles = [], dict[str, str]()
    for episode in dataset.iterate_episodes():
        steps, ended = len(episode.rewards), bool(episode.terminations[-1])
        rows, seen = np.minimum(np.arange(steps + (not ended)), steps - 1), episode.observations
        entries = dict(episode.infos or {}) | dict(seen if isinstance(seen, Mapping) else {})
        masks = [key for key in KEYS[:-1] if key in entries]
        if isinstance(seen, Mapping):
            seen = {key: value for key, value in seen.items() if key not in masks}
        actions = np.stack(list(spread("action", episode.actions).values()), 1)
        rewards = np.append(episode.rewards, np.nan)[: len(rows)]
        own = {"episode": np.full(len(rows), episode.id), "reward": rewards}
        own |= {"action": actions[rows], "terminated": episode.terminations[rows]}
        for mask in (np.asarray(entries[key]) for key in masks[:1]):
            if len(mask) != steps + 1:
                raise ValueError(
                    f"{masks[0]!r} must have an entry for each observation, the first too"
                )
            own["legal"] = mask[: len(rows)] != 0
        columns = spread("obs", seen, len(rows))
        roles = {role: f"logged {role}" if role in columns else role for role in own}
        parts.append(columns | {roles[role]: column for role, column in own.items()})
    if not parts:
        raise ValueError("the dataset has no episode")
    joined = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    discrete = spread("obs", _is_discrete(dataset.observation_space))
    codes = {
        k: pandas.Categorical(joined[k])
        for k, is_code in discrete.items()
        if is_code[0] and k in joined
    }
    return joined | codes, roles
