"""Objects that Python steps, which move to processes of their own once they prove slow.

A fork takes each object along as it is, with the user's classes and globals. So nothing has to be
pickled or replayed, no script needs a `__main__` guard, and no result depends on the processes.
"""

import contextlib
import functools
import gc
import logging
import os
import pickle
import select
import signal
import sys
import threading
import time
import traceback
import warnings
from collections.abc import Callable, Sequence
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from typing import Generic, NoReturn, Protocol, TypeVar

import psutil

from .devices import cores
from .pytrees import T

SLOW_STEP, SLOW_ROUND = 1e-4, 5e-4  # seconds of computing, below which a message costs too much
PROOF = 20, 0.2  # So many rounds in a row must be slow, and take so many seconds together.
WAKEFUL = 0.002  # seconds that a process waits without sleeping, since a core is slow to wake
TIMED = 1000  # quick rounds, after which no more are timed
PATIENCE = 5, 300  # seconds in which a worker neither answers nor computes: at first, and later


class Closable(Protocol):
    def close(self) -> None: ...


Member = TypeVar("Member", bound=Closable)
Orders = Sequence[tuple[int, object]]
"""A member's number, and what the work is given with it."""

_forking = threading.Lock()  # No other worker may inherit the far end of a pipe.


class WorkerLost(ChildProcessError):
    """A process that steps a simulator has died, or hangs."""


def _readable(pipe: Connection, seconds: float) -> bool:
    """`Connection.poll`, which is quicker to notice a message that comes soon."""
    waiter, until = select.poll(), time.perf_counter() + WAKEFUL
    waiter.register(pipe, select.POLLIN)
    while not waiter.poll(0) and time.perf_counter() < until:
        os.sched_yield()
    return bool(waiter.poll(1000 * seconds))


class _Worker:
    def __init__(self, do: Callable[[Callable, Orders], list]) -> None:
        with _forking, warnings.catch_warnings():
            # A fork loses JAX's threads. `Crew` notices a simulator that needs them.
            warnings.filterwarnings("ignore", ".*fork")
            self.pipe, far = Pipe()
            for stream in filter(None, (sys.stdout, sys.stderr)):
                stream.flush()
            if not (pid := os.fork()):
                self._serve(far, do)
            far.close()
        self.process = psutil.Process(pid)

    def _serve(self, pipe: Connection, do: Callable[[Callable, Orders], list]) -> NoReturn:
        code = 1
        try:
            self.pipe.close()
            gc.freeze()  # What the parent has left for the collector is not ours to close.
            for number in signal.SIGINT, signal.SIGTERM:  # The run is saved first.
                signal.signal(number, signal.SIG_IGN)
            while True:
                _readable(pipe, 0)  # It stays awake for the next round.
                work, orders = pipe.recv()
                try:
                    answer = do(work, orders), None
                except Exception as error:
                    answer = [], _portable(error)  # type: ignore[assignment]
                if work is _close:
                    sys.stdout.flush()
                pipe.send(answer)
        except (EOFError, ConnectionError):
            code = 0
        finally:
            os._exit(code)

    def ask(self, work: Callable, orders: Orders) -> None:
        with contextlib.suppress(ConnectionError):  # `answer` tells of it.
            self.pipe.send((work, orders))

    def answer(self, patience: int) -> list:
        idle, computed = 0, 0.0
        while not _readable(self.pipe, 1):
            before, computed = computed, sum(self.process.cpu_times()[:4])
            if (idle := 0 if computed > before else idle + 1) >= patience:
                raise WorkerLost(f"a process that steps the simulator did nothing for {patience} s")
        try:
            results, error = self.pipe.recv()
        except (EOFError, ConnectionError):
            code = int(self.process.wait() or 0)
            cause = signal.Signals(-code).name if code < 0 else f"exit status {code}"
            raise WorkerLost(
                f"a process that steps the simulator died ({cause}); look for a crash in it or a "
                "lack of memory. IFDD_JAX_FORK=0 keeps it in this process"
            ) from None
        if error:
            raise error
        return results

    def end(self) -> None:
        self.pipe.close()
        with contextlib.suppress(psutil.NoSuchProcess):
            self.process.kill()
            self.process.wait()


def _portable(error: Exception) -> Exception:
    """With its traceback as a note, and of a plain class if its own cannot be pickled."""
    told = "In the simulator's process:\n" + "".join(traceback.format_exception(error))
    try:
        error = pickle.loads(pickle.dumps(error))
    except Exception:
        error = RuntimeError(f"{type(error).__name__}: {error}")
    error.add_note(told)
    return error


def _close(member: Closable, _: None) -> None:
    member.close()


class Crew(Generic[Member]):
    """At most `size` members, each made from its number when it is first needed.

    `beside` crews share the cores. Unless it is `movable`, it stays in this process.
    """

    def __init__(
        self, make: Callable[[int], Member], size: int, beside: int, movable: bool
    ) -> None:
        self.member, self.made, self.workers = functools.cache(make), set[int](), list[_Worker]()
        self.wanted = min(size, -(-cores() // beside))  # shares of the members
        self.at_home = beside == 1  # Then this process has a core, and takes the last share.
        forks = movable and sys.platform == "linux" and os.environ.get("IFDD_JAX_FORK") != "0"
        self.timed = TIMED if forks and min(cores(), self.wanted * beside) > 1 else 0
        self.slow = list[float]()

    def _do(self, work: Callable[..., T], orders: Orders) -> list[T]:
        member = self.member
        return [work(member(number), given) for number, given in orders]

    def _send(self, work: Callable, orders: Orders, patience: int) -> list:
        count = self.wanted
        shares = [[order for order in orders if order[0] % count == w] for w in range(count)]
        busy = [(w, self.workers[w]) for w in range(len(self.workers)) if shares[w]]
        for w, worker in busy:
            worker.ask(work, shares[w])
        answers, errors = {}, []
        here = [(count - 1, functools.partial(self._do, work, shares[-1]))] * self.at_home
        abroad = [(w, functools.partial(worker.answer, patience)) for w, worker in busy]
        for w, answer in here + abroad:  # All are heard, so that no answer is left in a pipe.
            try:
                answers[w] = iter(answer())
            except Exception as error:
                errors.append(error)
            except BaseException:
                for worker in self.workers:
                    worker.end()
                raise
        if errors:
            raise errors[0]
        return [next(answers[number % count]) for number, _ in orders]

    def each(self, work: Callable[..., T], orders: Orders) -> list[T]:
        """`work(member, given)` for each order. It must be a function of a module or a class."""
        self.made.update(number for number, _ in orders)
        return self._send(work, orders, PATIENCE[1]) if self.workers else self._do(work, orders)

    def step(self, work: Callable[..., T], orders: Orders) -> list[T]:
        """`each`, for members that are made already, and the work whose time counts."""
        if self.workers:
            return self._send(work, orders, PATIENCE[1])
        if not self.timed or not orders:
            return self._do(work, orders)
        if len(self.slow) >= PROOF[0] and sum(self.slow) >= PROOF[1]:
            return self._moved(work, orders)
        began = time.thread_time()
        results = self._do(work, orders)
        if (taken := time.thread_time() - began) > max(SLOW_ROUND, SLOW_STEP * len(orders)):
            self.slow.append(taken)
        else:
            self.slow, self.timed = [], self.timed - 1
        return results

    def _moved(self, work: Callable[..., T], orders: Orders) -> list[T]:
        """The first round in workers. Should it fail, the members here are still as they were."""
        self.timed, last = 0, self.wanted - 1 if self.at_home else -1
        away = [order for order in orders if order[0] % self.wanted != last]
        try:
            self.workers += (_Worker(self._do) for _ in range(self.wanted - self.at_home))
            done = dict(zip(dict(away), self._send(work, away, PATIENCE[0]), strict=True))
        except Exception as error:
            self._dismiss()
            done, cause = {}, str(error).partition(";")[0]
        results = [done[n] if n in done else work(self.member(n), given) for n, given in orders]
        if not self.workers:
            logging.getLogger("ifdd_jax").warning(
                "the simulator stays on one core, since it does not work in a forked process "
                f"({cause})"
            )
        return results

    def _dismiss(self) -> None:
        while self.workers:
            self.workers.pop().end()

    def close(self) -> None:
        orders = [(number, None) for number in sorted(self.made)]
        self.made = set()
        if not self.workers:
            self._do(_close, orders)
            return
        try:
            with contextlib.suppress(OSError):  # They have ended already.
                self._send(_close, orders, PATIENCE[0])
        finally:
            self._dismiss()
