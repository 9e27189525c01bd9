"""Work on the host that is spread over threads. It should spend its time outside Python's lock."""

import operator
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import AbstractContextManager
from typing import TypeVar

from threadpoolctl import threadpool_limits

from .devices import cores
from .pytrees import T

Item = TypeVar("Item")


def _started(work: Callable[[Item], T], items: list[Item], threads: int) -> list[Future[T]]:
    pool = ThreadPoolExecutor(threads)
    futures = [pool.submit(work, item) for item in items]
    pool.shutdown(wait=False)
    return futures


def plain_blas() -> AbstractContextManager:
    """Hold BLAS to one thread a call. Its own threads spin, and would take the cores from ours."""
    return threadpool_limits(1, "blas")


def meanwhile(work: Callable[[], T]) -> Future[T]:
    """Start `work`, and go on."""
    return _started(operator.call, [work], 1)[0]


def each(work: Callable[[Item], T], items: Iterable[Item], threads: int | None = None) -> list[T]:
    """`work` on every item, in order; by default with a thread for each core."""
    items = list(items)
    if (threads := min(threads or cores(), len(items))) < 2:
        return [work(item) for item in items]
    futures = _started(work, items, threads)
    try:
        return [future.result() for future in futures]
    finally:  # After an error, nothing may still be at work on the caller's data.
        wait([future for future in futures if not future.cancel()])
