"""Signals that ask a run to end, held back until it can be saved."""

import contextlib
import signal
import threading
from collections.abc import Iterator
from types import FrameType


@contextlib.contextmanager
def deferred_signals(wanted: bool) -> Iterator[list[int]]:
    """Note the first Ctrl-C or SIGTERM in a list. A second one has its usual effect."""
    caught: list[int] = []
    if not wanted or threading.current_thread() is not threading.main_thread():
        yield caught
        return

    def restore() -> None:
        for number, handler in before.items():
            signal.signal(number, handler)

    def note(number: int, frame: FrameType | None) -> None:
        caught.append(number)
        restore()

    # A signal that the program ignores stays ignored.
    numbers = [n for n in (signal.SIGINT, signal.SIGTERM) if signal.getsignal(n) != signal.SIG_IGN]
    before = {number: signal.signal(number, note) or signal.SIG_DFL for number in numbers}
    try:
        yield caught
    finally:
        restore()


class Terminated(SystemExit):
    """SIGTERM has ended a run, after a save. Uncaught, it exits as that signal would."""

    def __init__(self, message: str) -> None:
        super().__init__(128 + signal.SIGTERM)
        self.message = message
