"""Work on the host that is spread over the cores."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from .devices import cores
from .pytrees import T

Item = TypeVar("Item")


def each(work: Callable[[Item], T], items: Iterable[Item]) -> list[T]:
    """`work` on every item, in order. It should spend its time in code that frees Python's lock."""
    items = list(items)
    if (threads := min(cores(), len(items))) < 2:
        return [work(item) for item in items]
    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(work, items))
