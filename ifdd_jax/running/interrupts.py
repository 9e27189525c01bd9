"""Signals that ask a run to end, held back until it can be saved."""

import contextlib
import signal
import threading
from collections.abc import Iterator, Sequence
from signal import SIGINT, SIGTERM
from types import FrameType


@contextlib.contextmanager
def deferred_signals(sigterm: bool) -> Iterator[list[int]]:
    """Note the first Ctrl-C, or if so asked SIGTERM, in a list. A second has its usual effect."""
    caught: list[int] = []
    if threading.current_thread() is not threading.main_thread():
        yield caught
        return

    def restore() -> None:
        for number, handler in before.items():
            signal.signal(number, handler)

    def note(number: int, frame: FrameType | None) -> None:
        caught.append(number)
        restore()

    if sigterm:  # A signal that the program ignores stays ignored.
        numbers = [n for n in (SIGINT, SIGTERM) if signal.getsignal(n) != signal.SIG_IGN]
    else:  # And with no file to save in, so does a handler of the program's own stay.
        numbers = [SIGINT] * (signal.getsignal(SIGINT) is signal.default_int_handler)
    before = {number: signal.signal(number, note) or signal.SIG_DFL for number in numbers}
    try:
        yield caught
    finally:
        restore()


class Terminated(SystemExit):
    """SIGTERM has ended a run, after a save. Uncaught, it exits as that signal would."""

    def __init__(self) -> None:
        super().__init__(128 + SIGTERM)


def heed(signals: Sequence[int]) -> None:
    if signals:
        raise KeyboardInterrupt if signals[0] == SIGINT else Terminated
