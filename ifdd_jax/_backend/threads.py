"""Work on the host that is spread over threads. It should spend its time outside Python's lock."""

import contextlib
import operator
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from queue import SimpleQueue
from typing import TypeVar

import jax
from threadpoolctl import threadpool_limits

from .defaults import cores
from .pytrees import T

Item = TypeVar("Item")
Errands = SimpleQueue[tuple[Future, Callable[[], object] | None]]
"""Work for the thread that called `each`, or with None, an item that is done."""

_thread = threading.local()  # Those of `each` have its `errands`.


def _started(
    work: Callable[[Item], T], items: list[Item], threads: int, errands: Errands | None = None
) -> list[Future[T]]:
    pool = ThreadPoolExecutor(threads, initializer=setattr, initargs=(_thread, "errands", errands))
    device = jax.default_device.value  # Each thread has its own.

    def on_that_device(item: Item) -> T:
        with jax.default_device(device):
            return work(item)

    futures = [pool.submit(on_that_device, item) for item in items]
    pool.shutdown(wait=False)
    return futures


class _PlainBlas(contextlib.ContextDecorator):
    """Hold BLAS to one thread a call, in the whole process, until the last holder has left.

    Its own threads would split each sum by the number of cores, so that a result followed the
    machine. They also spin, and take the cores from ours.
    """

    def __init__(self) -> None:
        self._lock, self._holders, self._limits = threading.Lock(), 0, contextlib.ExitStack()

    def __enter__(self) -> None:
        import scipy.linalg  # noqa: F401  It has a BLAS of its own, which must be loaded by now.

        with self._lock:
            if not self._holders:
                self._limits.enter_context(threadpool_limits(1, "blas"))
            self._holders += 1

    def __exit__(self, *error: object) -> None:
        with self._lock:
            self._holders -= 1
            if not self._holders:
                self._limits.close()


plain_blas = _PlainBlas()


def meanwhile(work: Callable[[], T]) -> Future[T]:
    """Start `work`, and go on."""
    return _started(operator.call, [work], 1)[0]


def each(work: Callable[[Item], T], items: Iterable[Item], threads: int | None = None) -> list[T]:
    """`work` on every item, in order; by default with a thread for each core."""
    items = list(items)
    if (threads := min(threads or cores(), len(items))) < 2:
        return [work(item) for item in items]
    futures = _started(work, items, threads, errands := Errands())
    for future in futures:
        future.add_done_callback(lambda done: errands.put((done, None)))
    try:
        while not all(future.done() for future in futures):
            result, errand = errands.get()
            if errand:
                _run(errand, result)
            elif not result.cancelled() and result.exception():
                _cancel(futures)
        return [future.result() for future in futures]
    finally:  # After an interrupt, nothing may still be at work on the caller's data.
        _cancel(futures)
        while not all(future.done() for future in futures):
            errands.get()[0].cancel()


def _cancel(futures: list[Future[T]]) -> None:
    for future in futures:
        future.cancel()


def _run(errand: Callable[[], T], result: Future[T]) -> None:
    try:
        result.set_result(in_caller(errand))
    except BaseException as error:
        result.set_exception(error)


def in_caller(work: Callable[..., T], *arguments: object) -> T:
    """Do `work` in the thread that called `each`, which takes one such errand at a time."""
    if (errands := getattr(_thread, "errands", None)) is None:
        return work(*arguments)
    errands.put((result := Future[T](), lambda: work(*arguments)))
    return result.result()
