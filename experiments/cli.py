"""The `ifdd` command."""

import argparse
import io
import os
import sys
import warnings
from collections.abc import Sequence
from types import ModuleType
from typing import NoReturn

from .. import __version__
from ..running.interrupts import Terminated
from . import (
    ablation,
    bench,
    explain_command,
    fit_command,
    optimum_command,
    paper,
    solve_command,
    train_command,
    tune_command,
)
from .process import configure_jax

COMMANDS: dict[str, tuple[ModuleType, str]] = {
    "solve": (solve_command, "find a good policy with nothing to tune, and save the results"),
    "fit": (fit_command, "learn a policy from a log, and save the results"),
    "train": (train_command, "train the paper's iFDD or a baseline, and save the results"),
    "explain": (explain_command, "read a saved policy, check it, and hand it over"),
    "tune": (tune_command, "search for hyperparameters"),
    "optimum": (optimum_command, "solve a domain exactly"),
    "paper": (paper, "repeat every experiment of the paper"),
    "ablate": (ablation, "measure what each option of the best preset adds"),
    "bench": (bench, "measure speed and memory"),
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise ValueError(f"{message} (see {self.prog} --help)")


def parser() -> argparse.ArgumentParser:
    main = _Parser(prog="ifdd", description="Reinforcement learning that discovers its features.")
    main.add_argument("--version", action="version", version=__version__)
    commands = main.add_subparsers(dest="command", required=True)
    for name, (module, summary) in COMMANDS.items():
        module.configure(
            commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        )
    return main


def _say(text: object) -> None:
    print("ifdd:", *str(text).split(), file=sys.stderr)


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit status."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # Windows gives a pipe a code page without ∧.
            stream.reconfigure(encoding="utf-8")
    try:
        args = parser().parse_args(argv)
        configure_jax()
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: _say(f"warning: {message}")
            COMMANDS[args.command][0].run(args)
        sys.stdout.flush()
    except BrokenPipeError:  # The reader has seen enough, as `head` does.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (ValueError, OSError, ImportError) as error:
        _say(f"error: {error}")
        return 2
    except KeyboardInterrupt as interrupt:
        _say("interrupted" + (f"; {interrupt}. Go on with --resume." if str(interrupt) else ""))
        return 130
    except Terminated as end:
        _say(f"terminated; {end.message}. Go on with --resume.")
        return 143
    return 0
