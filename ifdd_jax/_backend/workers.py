"""Objects that Python steps: in the user's own thread, or on request in fresh processes.

Nothing is forked, since a fork shares its parent's open files, buffers and locks. loky starts the
processes and cloudpickle sends the objects, so neither a notebook nor a script needs any guard.
"""

import contextlib
import itertools
import os
import pickle
import select
import signal
import threading
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from multiprocessing.connection import Connection
from multiprocessing.util import Finalize
from typing import Generic, Protocol, TypeVar

import cloudpickle
from loky.backend import get_context
from loky.backend.utils import kill_process_tree

from .pytrees import T
from .sending import packed
from .threads import in_caller

POSIX = os.name == "posix"
WAKEFUL = 0.002  # seconds
LAST_SECONDS = 10  # that a process may take to exit, once its members are closed


class Closable(Protocol):
    def close(self) -> None: ...


Member = TypeVar("Member", bound=Closable)
Orders = Sequence[tuple[int, object]]
"""A member's number, and what the work is given with it."""


class WorkerLost(ChildProcessError):
    """A process that steps a simulator has died."""


class WorkerTraceback(Exception):
    """Where in another process an error was raised."""


class VectorEnv(Generic[Member]):
    """Members in this process, each made from its number when it is first needed.

    They work one at a time and in the user's thread, since they may share a file or a connection.
    """

    def __init__(self, make: Callable[[int], Member]) -> None:
        self._make, self._members = make, dict[int, Member]()
        self.seconds = 0.0  # that they have worked in this process

    def _member(self, number: int) -> Member:
        if number not in self._members:
            self._members[number] = self._make(number)
        return self._members[number]

    def _do(self, work: Callable[..., T], orders: Orders) -> list[T]:
        began = time.perf_counter()
        results = [work(self._member(number), given) for number, given in orders]
        self.seconds += time.perf_counter() - began
        return results

    def each(self, work: Callable[..., T], orders: Orders) -> list[T]:
        """`work(member, given)` for each order. It must be a function of a module or a class."""
        return in_caller(self._do, work, orders)

    def close(self) -> None:
        with contextlib.ExitStack() as stack:  # One that fails leaves no other open.
            while self._members:
                stack.callback(in_caller, self._members.popitem()[1].close)


_vector_envs: dict[int, VectorEnv] = {}  # in a worker: its share of each vector environment


def _join(vector_env: int, make: bytes) -> None:
    try:
        _vector_envs[vector_env] = VectorEnv(pickle.loads(make))
    except Exception as error:
        raise ValueError(
            f"a worker cannot rebuild the simulator ({type(error).__name__}: {error}); make its "
            "modules importable, or leave workers out"
        ) from error


def _work(vector_env: int, work: Callable, orders: Orders) -> list:
    return _vector_envs[vector_env].each(work, orders)


def _leave(vector_env: int) -> None:
    if vector_env in _vector_envs:
        _vector_envs.pop(vector_env).close()


def _portable(error: BaseException) -> BaseException:
    """The error, or one of a plain class if its own does not survive pickling."""
    try:
        return pickle.loads(cloudpickle.dumps(error))
    except Exception:
        return RuntimeError(f"{type(error).__name__}: {error}")


def _stay_awake(pipe: Connection) -> None:
    """Until the next round, if that comes soon. Sleepers are often woken on the same core."""
    waiter, until = select.poll(), time.perf_counter() + WAKEFUL
    waiter.register(pipe, select.POLLIN)
    while not waiter.poll(0) and time.perf_counter() < until:
        os.sched_yield()


def _serve(pipe: Connection) -> None:
    if POSIX:  # A helper of the simulator that held the pipe open would hide our death.
        os.set_inheritable(pipe.fileno(), False)
        os.register_at_fork(after_in_child=pipe.close)
    for number in signal.SIGINT, signal.SIGTERM:  # The run is saved first, which needs us.
        signal.signal(number, lambda *_: None)  # The simulator's helpers would inherit SIG_IGN.
    with contextlib.suppress(EOFError, ConnectionError):  # The user's process is done.
        while True:
            if POSIX:
                _stay_awake(pipe)
            function, *arguments = pickle.loads(pipe.recv_bytes())
            try:
                answer = cloudpickle.dumps((function(*arguments), None, ""))
            except BaseException as error:
                answer = cloudpickle.dumps((None, _portable(error), traceback.format_exc()))
            pipe.send_bytes(answer)


class _Worker:
    def __init__(self) -> None:
        context, self.lock = get_context("loky"), threading.Lock()
        self.pipe, far = context.Pipe()
        self.process = context.Process(target=_serve, args=(far,))
        self.process.start()
        far.close()
        # It is no daemon, which could start no helpers. So it must end before Python waits for it.
        self.dismiss = Finalize(self, self.pipe.close, exitpriority=1)

    def ask(self, request: tuple) -> None:
        with contextlib.suppress(OSError):  # `answer` tells of it.
            self.pipe.send_bytes(pickle.dumps(request))

    def answer(self) -> tuple[list, BaseException | None]:
        try:
            message = self.pipe.recv_bytes()
        except (EOFError, OSError):
            self.end(LAST_SECONDS)
            code = self.process.exitcode
            cause = signal.Signals(-code).name if code < 0 else f"exit status {code}"
            return [], WorkerLost(
                f"a process that steps the simulator died ({cause}); look for a crash in it or a "
                "lack of memory"
            )
        results, error, place = pickle.loads(message)
        if error is not None:
            error.__cause__ = WorkerTraceback(f"\n{place}")
        return results, error

    def end(self, seconds: float) -> None:
        self.dismiss()
        self.process.join(seconds)
        if self.process.is_alive():
            kill_process_tree(self.process)


class Workers:
    """So many processes, which run while anything has `hired` them."""

    def __init__(self, count: int) -> None:
        self.count, self._running, self._users = count, list[_Worker](), 0
        self._lock, self._numbers, self._seats = threading.Lock(), itertools.count(), 0
        self.vetted = False  # whether those that run now have passed their owner's check

    def __reduce__(self) -> tuple:
        return Workers, (self.count,)

    @contextlib.contextmanager
    def hired(self) -> Iterator[None]:
        """It returns at once, so the processes start up while this one does something else."""
        try:
            with self._lock:
                self._users += 1
                self._running += (_Worker() for _ in range(self.count - len(self._running)))
            yield
        finally:
            with self._lock:
                self._users -= 1
                if not self._users:
                    self._end(LAST_SECONDS)
                    self._running, self._seats, self.vetted = [], 0, False

    def _end(self, seconds: float) -> None:
        for worker in self._running:
            worker.dismiss()
        for worker in self._running:
            worker.end(seconds)

    def enrolled(self, size: int) -> tuple[int, int]:
        """A new vector environment's number and first seat, which follows the last one's."""
        with self._lock:
            self._seats += size
            return next(self._numbers), self._seats - size

    def call(self, requests: dict[int, tuple]) -> dict[int, list]:
        """Have each of these workers call a function on its arguments, side by side."""
        asked = {w: self._running[w] for w in sorted(requests)}
        with contextlib.ExitStack() as stack:
            try:
                for w, worker in asked.items():
                    stack.enter_context(worker.lock)
                    worker.ask(requests[w])
                answers = {w: worker.answer() for w, worker in asked.items()}
            except BaseException:  # An answer that is left in a pipe would pass for the next one.
                self._end(0)
                raise
        for _, error in answers.values():
            if error is not None:
                raise error
        return {w: results for w, (results, _) in answers.items()}


class RemoteVectorEnv(VectorEnv[Member]):
    """At most `size` members, each of which stays in one of the workers."""

    def __init__(self, make: Callable[[int], Member], size: int, workers: Workers) -> None:
        super().__init__(make)
        self._workers, sent = workers, packed(make)
        with contextlib.ExitStack() as stack:
            stack.enter_context(workers.hired())
            self._number, self._first = workers.enrolled(size)
            self._hosts = set(map(self._host, range(size)))
            stack.callback(self._leave)
            workers.call(dict.fromkeys(self._hosts, (_join, self._number, sent)))
            self._stack = stack.pop_all()

    def _host(self, member: int) -> int:
        return (self._first + member) % self._workers.count

    def each(self, work: Callable[..., T], orders: Orders) -> list[T]:
        hosts, shares = [self._host(number) for number, _ in orders], dict[int, list]()
        for host, order in zip(hosts, orders, strict=True):
            shares.setdefault(host, []).append(order)
        found = self._workers.call({w: (_work, self._number, work, x) for w, x in shares.items()})
        answers = {w: iter(results) for w, results in found.items()}
        return [next(answers[host]) for host in hosts]

    def _leave(self) -> None:
        with contextlib.suppress(WorkerLost):
            self._workers.call(dict.fromkeys(self._hosts, (_leave, self._number)))

    def close(self) -> None:
        self._stack.close()
