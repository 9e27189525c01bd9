"""The `ifdd` command."""

import argparse
import atexit
import gc
import importlib
import io
import os
import sys
import warnings
from collections.abc import Collection, Sequence
from typing import NoReturn

from ... import __version__
from ...running.interrupts import Terminated

# Each has a module, which is imported only when it is needed.
COMMANDS = {
    "solve": (".solve", "find a good policy with nothing to tune, and save the results"),
    "fit": (".fit", "learn a policy from a log, and save the results"),
    "train": (".train", "train the paper's iFDD or a baseline, and save the results"),
    "explain": (".explain", "read a saved policy, check it, and hand it over"),
    "tune": (".tune", "search for hyperparameters"),
    "optimum": (".optimum", "solve a domain exactly"),
    "paper": ("..paper.report", "repeat every experiment of the paper"),
    "ablate": ("..paper.ablation", "measure what each option of the best preset adds"),
    "scoreboard": ("..scoreboard.command", "score solve and its rival on many problems"),
    "bench": ("..bench.command", "measure speed and memory"),
}
GO_ON = "; go on with --resume."


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise ValueError(f"{message} (see {self.prog} --help)")


def parser(needed: Collection[str] = COMMANDS) -> argparse.ArgumentParser:
    """All commands, with the flags of the `needed` ones."""
    main = _Parser(prog="ifdd", description="Reinforcement learning that discovers its features.")
    main.add_argument("--version", action="version", version=__version__)
    commands = main.add_subparsers(dest="command", required=True)
    for name, (module, summary) in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        if name in needed:
            code = importlib.import_module(module, __package__)
            code.configure(command)
            command.set_defaults(run=code.run)
    return main


def _say(text: object) -> None:
    print("ifdd:", *str(text).split(), file=sys.stderr)


def _notes(error: BaseException, then: str = "") -> str:
    """Such as where the run was saved."""
    notes = getattr(error, "__notes__", [])
    return "".join(f". {note}" for note in notes) + then * bool(notes)


def _started(argv: Sequence[str] | None) -> argparse.Namespace:
    """Import the command, read its flags and set JAX up. Without `argv`, the process is ours."""
    words = sys.argv[1:] if argv is None else argv
    if argv is None:
        gc.set_threshold(200_000)  # Imports make many objects, and little garbage.
        atexit.register(gc.freeze)  # Nor is there any need to search for it at the end.
    args = parser(words[:1]).parse_args(words)
    from .process import configure_jax

    configure_jax(keep_executables=argv is None)
    if argv is None:
        gc.set_threshold(10_000)
    return args


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit status."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # Windows gives a pipe a code page without ∧.
            stream.reconfigure(encoding="utf-8")
    try:
        args = _started(argv)
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: _say(f"warning: {message}")
            args.run(args)
        sys.stdout.flush()
    except BrokenPipeError:  # The reader has seen enough, as `head` does.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (ValueError, OSError, ImportError) as error:
        _say(f"error: {error}{_notes(error)}")
        return 2
    except KeyboardInterrupt as interrupt:
        _say("interrupted" + _notes(interrupt, GO_ON))
        return 130
    except Terminated as end:
        _say("terminated" + _notes(end, GO_ON))
        return 143
    return 0
