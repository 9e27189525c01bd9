"""Progress bars, which show in a terminal or a notebook and nowhere else."""

import sys
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from .._backend.pytrees import T

if TYPE_CHECKING:
    from tqdm import tqdm


def progress_bar(total: int, unit: str, wanted: bool = True, initial: int = 0) -> "tqdm":
    from tqdm import tqdm  # Plain text, since `tqdm.auto` needs ipywidgets in a notebook.

    in_notebook = type(sys.stderr).__module__.startswith("ipykernel")
    quiet = (False if in_notebook else None) if wanted else True  # None asks for a terminal.
    return tqdm(total=total, unit=unit, unit_scale=total > 9999, initial=initial, disable=quiet)


def counted(items: Sequence[T], unit: str) -> Iterator[T]:
    with progress_bar(len(items), unit) as bar:
        for item in items:
            yield item
            bar.update()
